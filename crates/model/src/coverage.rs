//! The one record of what the data lacks. Readers and samplers write it; causes and gates read it.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;

use crate::{Nanos, SourceId, SpanId, TraceId};

#[derive(Clone, Debug, Default)]
pub struct Coverage {
    sources: BTreeMap<SourceId, SourceCoverage>,
    /// How many traces each stands for, where a sampler of ours has made that other than one. It is
    /// no attribute, which would be taken for a cause of the tail.
    pub trace_weights: HashMap<TraceId, f64>,
    /// The memory limit left about one scrape in each stretch of this length.
    pub scrape_interval: Option<Nanos>,
}

/// What one file or store lacks. The default lacks nothing.
#[derive(Clone, Debug, Default)]
pub struct SourceCoverage {
    /// It may hold requests, and nothing of it was used.
    pub is_refused: bool,
    /// It ends in the middle of a record.
    pub is_cut_short: bool,
    /// Why the run that wrote it measured its own client, and not the server.
    pub invalid_because: Vec<String>,
    /// The requests that a proxy relayed and could not write down.
    pub unrecorded_requests: u64,
    /// At most this many spans arrived too recently to be in it.
    pub pending_spans: u64,
    /// Spans that a store was sent and cannot give: they came too late, or are damaged.
    pub lost_spans: u64,
    /// `None` if no sampler of ours has been over it.
    pub sample: Option<SampleSize>,
    /// `None` unless a store was asked for a part of its traces.
    pub selection: Option<Selection>,
}

#[derive(Clone, Copy, Debug)]
pub struct SampleSize {
    pub reason: SampleReason,
    /// How many spans it stands for, and how many it has.
    pub spans: u64,
    pub kept_spans: u64,
}

/// What would have to change for all requests to be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SampleReason {
    MemoryLimit,
    /// A shorter range would be read whole.
    LongRange,
    /// The other spans are gone.
    Retention,
}

/// The requests that were fetched from a store. Those that it gives no weight are context: they are
/// in no figure, but they shared queues and batches with those that are.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// A sample of the requests, by their outermost span, with how many each stands for. Without
    /// it, the requests of the slices are the sample.
    pub drawn: Option<HashMap<(TraceId, SpanId), f64>>,
    /// In order of time.
    pub slices: Vec<Slice>,
}

/// A stretch of time of which every trace was fetched.
#[derive(Clone, Debug, PartialEq)]
pub struct Slice {
    /// The requests that start here had all their neighbours fetched too.
    pub core: Range<Nanos>,
    /// With the margins that those neighbours started in.
    pub whole: Range<Nanos>,
    /// How many such stretches it stands for.
    pub weight: f64,
}

impl Coverage {
    /// For a caller who knows that the load generator's delays are too small to matter to it.
    pub fn forgive_clients(&mut self) {
        self.sources.values_mut().for_each(|it| it.invalid_because.clear());
    }

    #[inline]
    pub fn of(&self, source: SourceId) -> Option<&SourceCoverage> {
        self.sources.get(&source)
    }

    pub fn of_mut(&mut self, source: SourceId) -> &mut SourceCoverage {
        self.sources.entry(source).or_default()
    }

    /// Only those that something was noted of.
    pub fn sources(&self) -> impl Iterator<Item = (SourceId, &SourceCoverage)> {
        self.sources.iter().map(|(&source, coverage)| (source, coverage))
    }

    pub fn unrecorded_requests(&self) -> u64 {
        self.sources.values().fold(0, |sum, it| sum.saturating_add(it.unrecorded_requests))
    }

    pub fn selections(&self) -> impl Iterator<Item = &Selection> {
        self.sources.values().filter_map(|source| source.selection.as_ref())
    }

    /// The spans that the memory limit dropped, for each source that lost any.
    pub fn dropped_spans(&self) -> impl Iterator<Item = (SourceId, u64)> {
        self.sources().filter_map(|(source, coverage)| {
            let sample = coverage.sample.filter(|it| it.reason == SampleReason::MemoryLimit)?;
            Some((source, sample.spans - sample.kept_spans)).filter(|&(_, spans)| spans > 0)
        })
    }

    /// Takes over what the readers noted in another piece. Samplers see only the joined recording.
    pub(crate) fn absorb(&mut self, piece: &Coverage) {
        for (source, theirs) in piece.sources() {
            let ours = self.of_mut(source);
            ours.is_refused |= theirs.is_refused;
            ours.is_cut_short |= theirs.is_cut_short;
            ours.unrecorded_requests += theirs.unrecorded_requests;
            ours.invalid_because.extend_from_slice(&theirs.invalid_because);
        }
    }
}

impl Selection {
    /// Whether requests of the range that was asked for are missing.
    pub fn is_partial(&self) -> bool {
        self.drawn.is_some() || self.slices.iter().any(|slice| slice.weight != 1.0)
    }

    /// How many requests the one with this span and start stands for.
    pub fn weight_of(&self, span: (TraceId, SpanId), start: Nanos) -> Option<f64> {
        match &self.drawn {
            Some(drawn) => drawn.get(&span).copied(),
            None => self.slice_at(start).map(|slice| slice.weight),
        }
    }

    /// The slice whose core holds `time`.
    pub fn slice_at(&self, time: Nanos) -> Option<&Slice> {
        let next = self.slices.partition_point(|slice| slice.core.end <= time);
        self.slices.get(next).filter(|slice| slice.core.start <= time)
    }

    /// Whether every span that started at `time` is there.
    pub fn is_whole_at(&self, time: Nanos) -> bool {
        let next = self.slices.partition_point(|slice| slice.whole.end <= time);
        self.slices.get(next).is_some_and(|slice| slice.whole.start <= time)
    }
}
