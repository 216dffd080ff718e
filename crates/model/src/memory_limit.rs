//! How much memory a recording will need, and when it is thinned to need less.

use std::sync::{Arc, Mutex, PoisonError};

use crate::downsampling::{BYTES_A_SERIES, Downsampler, SignalOf};
use crate::thinning::Thinner;
use crate::{Recording, SampleReason, SampleSize, Strings, Sym};

/// What each takes at the peak of an analysis, with the stages that dialects make of attributes
/// and events.
const BYTES_A_SPAN: usize = 110;
const BYTES_A_TRACE: usize = 200;
const BYTES_AN_ATTRIBUTE: usize = 30;
const BYTES_AN_EVENT: usize = 100;
const BYTES_A_STRING: usize = 30;

impl Recording {
    /// One that is thinned whenever it absorbs more than can be analysed in so many bytes.
    pub fn with_memory_limit(bytes: u64, signal_of: SignalOf) -> Recording {
        let thinner = Some(Arc::new(Mutex::new(Thinner::new(bytes))));
        Recording {
            thinner,
            downsampler: Some(Downsampler::new(signal_of)),
            ..Recording::default()
        }
    }

    /// An empty one under the same limit, to be absorbed by this one.
    pub fn apart(&self) -> Recording {
        Recording { thinner: self.thinner.clone(), ..Recording::default() }
    }

    /// Gives the thinned traces their weights.
    pub fn lift_memory_limit(&mut self) {
        self.fit_series(true);
        self.downsampler = None;
        let Some(thinner) = self.thinner.take() else { return };
        let mut thinner = thinner.lock().unwrap_or_else(PoisonError::into_inner);
        if thinner.dropped_spans.is_empty() {
            return;
        }
        let weights = thinner.thin(self, true);
        self.log.coverage.trace_weights.extend(weights);
        let mut kept = vec![0; self.resources().len()];
        self.spans.resource.iter().for_each(|resource| kept[resource.index()] += 1);
        for (&source, dropped) in &thinner.dropped_spans {
            let own = self.resources().iter().zip(&kept).filter(|(it, _)| it.source == source);
            let kept_spans = own.map(|(_, spans)| spans).sum();
            let (reason, spans) = (SampleReason::MemoryLimit, kept_spans + dropped);
            self.log.coverage.of_mut(source).sample =
                Some(SampleSize { reason, spans, kept_spans });
        }
    }

    /// Whether they would need more than so many bytes, however few points each kept.
    pub fn has_too_many_series(&self, bytes: u64) -> bool {
        (BYTES_A_SERIES * self.series.all().len()) as u64 > bytes
    }

    /// For a reader that adds points itself. Each [`Sym`] and series keeps its number.
    #[inline]
    pub fn keep_series_within_limit(&mut self) {
        if self.downsampler.as_ref().is_some_and(|it| it.is_due(&self.series)) {
            self.fit_series(false);
        }
    }

    /// Spans and metrics may each have half of the limit, and whatever the other leaves.
    fn fit_series(&mut self, is_last: bool) {
        let Some((thinner, mut downsampler)) = self.thinner.clone().zip(self.downsampler.take())
        else {
            return;
        };
        let mut thinner = thinner.lock().unwrap_or_else(PoisonError::into_inner);
        let half = thinner.limit / 2;
        downsampler.fit(self, thinner.limit - self.footprint().min(half), is_last);
        thinner.reserved = downsampler.bytes.min(half);
        self.downsampler = Some(downsampler);
    }

    pub(crate) fn keep_within_limit(&mut self) {
        self.keep_series_within_limit();
        let Some(thinner) = self.thinner.clone() else { return };
        let mut thinner = thinner.lock().unwrap_or_else(PoisonError::into_inner);
        if self.footprint() + thinner.reserved > thinner.next_at {
            thinner.thin(self, false);
        }
    }

    pub(crate) fn footprint(&self) -> u64 {
        let (spans, strings) = (&self.spans, &self.strings);
        let bytes = BYTES_A_SPAN * spans.len()
            + BYTES_A_TRACE * spans.trace_ids().len()
            + BYTES_AN_ATTRIBUTE * spans.attribute_keys().len()
            + BYTES_AN_EVENT * (spans.all_events().len() + spans.all_links().len())
            + BYTES_A_STRING * strings.count()
            + 2 * strings.bytes();
        bytes as u64
    }

    /// `is_kept` has an entry for each trace. The text that only the others used goes with them.
    pub(crate) fn retain_traces(&mut self, is_kept: &[bool]) {
        self.spans.retain_traces(is_kept);
        let (old, mut new) = (std::mem::take(&mut self.strings), Strings::default());
        let mut syms = vec![Sym::EMPTY; old.count()];
        let mut renamed = |sym: Sym| {
            if syms[sym.index()].is_empty() {
                syms[sym.index()] = new.intern(old.get(sym));
            }
            syms[sym.index()]
        };
        self.spans.rename(&mut renamed);
        let of_resources = self.resources.all.iter().flat_map(|resource| resource.syms());
        of_resources.chain(self.series.syms()).for_each(|sym| _ = renamed(sym));
        self.resources.all.iter_mut().for_each(|resource| *resource = resource.remapped(&syms));
        self.resources.reindex();
        let series = std::mem::take(&mut self.series);
        self.series.absorb(series, &syms);
        self.strings = new;
    }
}
