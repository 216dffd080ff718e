//! The part of a store's traces that was fetched, and what it stands for.

use std::ops::Range;

use foldhash::HashMap;

use crate::{Nanos, SourceId, SpanId, TraceId};

/// Requests of its source that it gives no weight are context: they are in no figure, but they
/// shared queues and batches with those that are.
#[derive(Clone, Debug, Default)]
pub struct Excerpt {
    pub source: SourceId,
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

impl Excerpt {
    /// Whether requests of the range that was asked for are missing.
    pub fn is_thinned(&self) -> bool {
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
