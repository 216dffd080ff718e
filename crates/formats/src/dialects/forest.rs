//! The spans of one kind of server, each once, with their children.

use foldhash::{HashMap, HashSet};
use tailsight_model::time::MICROSECOND;
use tailsight_model::{Nanos, Recording, Repair, SpanId, SpanIdx, Sym, Value};

/// Jaeger and Zipkin round to microseconds, so a span exported both ways may differ by this.
pub(super) const SAME_INSTANT: Nanos = 2 * MICROSECOND;

/// A trace's index, and a span's id within it.
type Key = (u32, SpanId);

#[derive(Default)]
pub(super) struct SpanForest {
    /// In the order in which they were read.
    pub members: Vec<SpanIdx>,
    by_id: HashMap<Key, SpanIdx>,
    children: HashMap<Key, Vec<SpanIdx>>,
}

impl SpanForest {
    /// The spans of every service that has a span with text under `telltale`.
    pub(super) fn of_services_with(recording: &mut Recording, telltale: &str) -> SpanForest {
        let Some(key) = recording.strings.find(telltale) else { return SpanForest::default() };
        let spans = &recording.spans;
        let is_telltale =
            |&span: &SpanIdx| matches!(spans.attribute(span, key), Some(Value::Text(_)));
        let service = |span| recording.resource_of(span).service;
        let services: HashSet<Sym> = (spans.indices().filter(is_telltale).map(service))
            .filter(|service| !service.is_empty())
            .collect();
        SpanForest::of(recording, |recording, span| {
            services.contains(&recording.resource_of(span).service)
        })
    }

    /// Retires and counts the duplicates among the members, so that none is rewritten twice.
    pub(super) fn of(
        recording: &mut Recording,
        is_member: impl Fn(&Recording, SpanIdx) -> bool,
    ) -> SpanForest {
        let mut forest = SpanForest::default();
        for span in recording.spans.indices() {
            let (spans, at) = (&recording.spans, span as usize);
            if spans.retired[at] || !is_member(recording, span) {
                continue;
            }
            let first = *forest.by_id.entry(key(recording, span)).or_insert(span) as usize;
            let is_copy = first != at
                && spans.name[first] == spans.name[at]
                && (spans.start[first] - spans.start[at]).abs() <= SAME_INSTANT;
            if is_copy {
                recording.spans.retired[at] = true;
                recording.log.repairs.count(Repair::Duplicate);
                continue;
            }
            forest.members.push(span);
            if !spans.parent[at].is_none() {
                let parent = (spans.trace[at], spans.parent[at]);
                forest.children.entry(parent).or_default().push(span);
            }
        }
        forest
    }

    pub(super) fn parent(&self, recording: &Recording, span: SpanIdx) -> Option<SpanIdx> {
        let (spans, at) = (&recording.spans, span as usize);
        let parent = Some(spans.parent[at]).filter(|parent| !parent.is_none())?;
        self.by_id.get(&(spans.trace[at], parent)).copied()
    }

    /// The members whose parent is not one.
    pub(super) fn tops(&self, recording: &Recording) -> Vec<SpanIdx> {
        let is_top = |&span: &SpanIdx| self.parent(recording, span).is_none();
        self.members.iter().copied().filter(is_top).collect()
    }

    pub(super) fn children(&self, recording: &Recording, span: SpanIdx) -> &[SpanIdx] {
        let key = key(recording, span);
        // Of spans that share an id only the first has children.
        let children = self.children.get(&key).filter(|_| self.by_id.get(&key) == Some(&span));
        children.map_or(&[], Vec::as_slice)
    }

    /// Parents before their children.
    pub(super) fn descendants(&self, recording: &Recording, span: SpanIdx) -> Vec<SpanIdx> {
        let mut found = self.children(recording, span).to_vec();
        let mut next = 0;
        while let Some(&parent) = found.get(next) {
            // Each span has one parent, so a cycle can only lead back to where the walk began.
            if parent != span {
                found.extend(self.children(recording, parent));
            }
            next += 1;
        }
        found.retain(|&other| other != span);
        found
    }
}

fn key(recording: &Recording, span: SpanIdx) -> Key {
    (recording.spans.trace[span as usize], recording.spans.id[span as usize])
}
