//! Everything that was read. Readers fill one for each piece of input, and the pieces are joined.

use std::sync::{Arc, Mutex};

use crate::downsampling::Downsampler;
use crate::resources::Resources;
use crate::thinning::Thinner;
use crate::time::{MAX_DURATION, MAX_INSTANT};
use crate::{
    Clock, Coverage, Nanos, NewSpan, ReadLog, Repair, Resource, ResourceId, SavedAnchor, SeriesSet,
    SpanIdx, Spans, Strings, Sym, Value, vocabulary,
};

/// Longer attribute text is a prompt, a query or a stack trace: costly, and no use for grouping.
const MAX_ATTRIBUTE_BYTES: usize = 256;

/// An index into [`Recording::sources`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SourceId(pub u32);

/// A file or stream that was given as input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub name: String,
    /// `None` if it was passed over.
    pub format: Option<&'static str>,
}

#[derive(Clone, Debug, Default)]
pub struct Recording {
    pub strings: Strings,
    pub spans: Spans,
    pub series: SeriesSet,
    pub profiles: Vec<Arc<crate::profile::Profile>>,
    pub anchors: Vec<SavedAnchor>,
    pub log: ReadLog,
    /// Filled in last, in the joined recording only.
    pub sources: Vec<Source>,
    pub(crate) resources: Resources,
    /// Shared with the recordings that are read apart from this one.
    pub(crate) thinner: Option<Arc<Mutex<Thinner>>>,
    pub(crate) downsampler: Option<Downsampler>,
}

impl Recording {
    /// Adds a span that the input holds. One without usable times is counted and dropped.
    #[inline]
    pub fn push(&mut self, span: &NewSpan) -> Option<SpanIdx> {
        self.log.spans_read += 1;
        self.push_derived(span)
    }

    /// Adds a span that a dialect made from one already counted as read.
    #[inline]
    pub fn push_derived(&mut self, span: &NewSpan) -> Option<SpanIdx> {
        let plausible = |time: &i64| (-MAX_INSTANT..=MAX_INSTANT).contains(time);
        let fault = match (span.start.filter(plausible), span.end.filter(plausible)) {
            (Some(start), Some(end)) if (0..=MAX_DURATION).contains(&(end - start)) => {
                self.spans.push(span, start, end);
                return Some(self.spans.len() as SpanIdx - 1);
            }
            (Some(start), Some(end)) if (-MAX_DURATION..0).contains(&(end - start)) => {
                Repair::NegativeDuration
            }
            _ => Repair::Untimed,
        };
        self.log.repairs.count(fault);
        self.spans.intern_trace(span.trace);
        self.spans.discard_pending();
        None
    }

    /// Text as an attribute value, unless it is too long to keep.
    #[inline]
    pub fn text_value(&mut self, text: &[u8]) -> Option<Value> {
        (text.len() <= MAX_ATTRIBUTE_BYTES).then(|| Value::Text(self.strings.intern_bytes(text)))
    }

    /// Gives the next span an attribute.
    pub fn add_attribute(&mut self, key: &str, value: Value) {
        let key = self.strings.intern_bytes(key.as_bytes());
        self.spans.add_attribute(key, value);
    }

    pub fn add_resource(&mut self, resource: Resource) -> ResourceId {
        self.resources.intern(resource)
    }

    /// Adds a wall-clock resource, taking its service and instance from its attributes.
    pub fn add_described_resource(
        &mut self,
        source: SourceId,
        attributes: Vec<(Sym, Value)>,
    ) -> ResourceId {
        let mut resource =
            Resource { source, clock: Clock::Wall, attributes, ..Resource::default() };
        let mut first_of = |keys: &[&str]| {
            let value = self.keys(keys).into_iter().find_map(|key| resource.attribute(key));
            value.map_or(Sym::EMPTY, |value| self.as_sym(value))
        };
        (resource.service, resource.instance) =
            (first_of(&[vocabulary::SERVICE]), first_of(vocabulary::INSTANCE));
        self.add_resource(resource)
    }

    /// Any value as interned text.
    pub fn as_sym(&mut self, value: Value) -> Sym {
        if let Value::Text(sym) = value {
            return sym;
        }
        let text = value.text(&self.strings).into_owned();
        self.strings.intern(&text)
    }

    #[inline]
    pub fn coverage(&self) -> &Coverage {
        &self.log.coverage
    }

    /// The samples of a host say something only beside requests, so they do not count.
    pub fn has_metrics(&self) -> bool {
        let mut names = self.series.all().iter().map(|it| self.strings.get(it.key.name));
        names.any(|name| !name.starts_with(vocabulary::HOST_SAMPLES))
    }

    pub fn resources(&self) -> &[Resource] {
        &self.resources.all
    }

    #[inline]
    pub fn resource_of(&self, span: SpanIdx) -> &Resource {
        &self.resources.all[self.spans.resource[span as usize].index()]
    }

    pub fn name_of(&self, span: SpanIdx) -> &str {
        self.strings.get(self.spans.name[span as usize])
    }

    pub fn source_name(&self, source: SourceId) -> &str {
        self.sources.get(source.0 as usize).map_or("", |source| &source.name)
    }

    /// Those of `keys` that occur anywhere in the recording, in the same order.
    pub fn keys(&self, keys: &[&str]) -> Vec<Sym> {
        keys.iter().filter_map(|key| self.strings.find(key)).collect()
    }

    /// Those of all spans and resources, each once.
    pub fn attribute_keys(&self) -> Vec<Sym> {
        let mut is_key = vec![false; self.strings.count()];
        let of_resources = self.resources().iter().flat_map(|resource| resource.attributes.iter());
        let keys = self.spans.attribute_keys().iter().chain(of_resources.map(|(key, _)| key));
        keys.for_each(|key| is_key[key.index()] = true);
        (0..is_key.len() as u32).map(Sym).filter(|key| is_key[key.index()]).collect()
    }

    /// Adds to the monotonic times of each instance what `shift_of` gives for it, if anything. The
    /// caller sees to it that they stay within [`MAX_INSTANT`].
    pub fn move_to_wall_clock(&mut self, shift_of: impl Fn(Sym) -> Option<Nanos>) {
        let mut shifts = vec![0; self.resources.all.len()];
        for (resource, shift) in self.resources.all.iter_mut().zip(&mut shifts) {
            if let (Clock::Monotonic, Some(found)) = (resource.clock, shift_of(resource.instance)) {
                (resource.clock, *shift) = (Clock::Wall, found);
            }
        }
        self.resources.reindex();
        self.spans.shift(&shifts);
    }

    /// Under a memory limit it may drop spans and scrapes, and no [`Sym`] from before the call holds after it.
    pub fn absorb(&mut self, mut piece: Recording) {
        if self.strings.count() == 1 && self.spans.trace_ids().is_empty() {
            // Taking a large first piece over, not copying it, halves the peak memory.
            std::mem::swap(self, &mut piece);
            std::mem::swap(&mut self.log, &mut piece.log);
            std::mem::swap(&mut self.profiles, &mut piece.profiles);
            std::mem::swap(&mut self.thinner, &mut piece.thinner);
            std::mem::swap(&mut self.downsampler, &mut piece.downsampler);
            self.spans.discard_pending();
        }
        let syms = self.strings.absorb(&piece.strings);
        let resources: Vec<ResourceId> = (piece.resources.all.iter())
            .map(|resource| self.resources.intern(resource.remapped(&syms)))
            .collect();
        self.spans.absorb(&piece.spans, &syms, &resources);
        self.series.absorb(piece.series, &syms);
        self.anchors.extend(piece.anchors);
        self.profiles.extend(piece.profiles);
        self.log.absorb(&piece.log);
        drop(piece.spans);
        self.keep_within_limit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::TraceId;

    fn piece(name: &str, tenant: &str, times: (Option<i64>, Option<i64>)) -> Recording {
        let mut piece = Recording::default();
        let tenant = piece.text_value(tenant.as_bytes()).unwrap();
        piece.add_attribute("tenant", tenant);
        let span = NewSpan {
            trace: TraceId(7),
            name: piece.strings.intern(name),
            resource: piece.add_resource(Resource::default()),
            start: times.0,
            end: times.1,
            ..NewSpan::default()
        };
        piece.push(&span);
        piece
    }

    #[test]
    fn joined_pieces_keep_their_text_and_count_what_they_dropped() {
        let mut all = Recording::default();
        all.absorb(piece("a", "x", (Some(1), Some(2))));
        all.absorb(piece("backwards", "lost", (Some(2), Some(1))));
        all.absorb(piece("open", "lost", (Some(2), None)));
        all.absorb(piece("b", "y", (Some(3), Some(4))));

        let rows: Vec<String> = (all.spans.indices())
            .flat_map(|span| all.spans.attributes(span).map(move |(_, value)| (span, value)))
            .map(|(span, value)| format!("{} {}", all.name_of(span), value.text(&all.strings)))
            .collect();
        assert_eq!(rows, ["a x", "b y"]);
        assert_eq!((all.log.spans_read, all.spans.trace_ids().len()), (4, 1));
        assert_eq!(all.log.repairs.get(Repair::NegativeDuration), 1);
        assert_eq!(all.log.repairs.get(Repair::Untimed), 1);
    }
}
