//! The spans of one request, which all its handles share.
//!
//! They stay together until the last one ends, so that a request is sampled, buffered and dropped
//! whole. A span is known by its index; a parent's is lower than its children's.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::buffer::Buffer;
use crate::ids::Ids;
use crate::value::shorten;
use crate::{Name, Value, keys, lock};

pub(crate) const ROOT: usize = 0;
/// The index of a stage that is not recorded.
pub(crate) const NOWHERE: usize = usize::MAX;

const MAX_SPANS: usize = 4096;
const MAX_TAGS: usize = 64;
const USUAL_SPANS: usize = 8;

pub(crate) struct Trace {
    buffer: Arc<Buffer>,
    /// Among the open requests.
    key: u64,
    state: Mutex<State>,
}

pub(crate) struct State {
    pub ids: Ids,
    /// Empty once they have gone to the buffer.
    pub spans: Vec<SpanData>,
    pub start: Instant,
    pub budget: Option<Duration>,
    /// It was refused: no error of this service, but not to be sampled away either.
    pub is_refused: bool,
    open: usize,
    dropped_stages: u64,
}

pub(crate) struct SpanData {
    pub name: Name,
    pub parent: Option<usize>,
    pub start: Instant,
    pub end: Option<Instant>,
    pub tags: Vec<(Name, Value)>,
    pub error: Option<Name>,
    pub is_call: bool,
    /// It times a future that has yielded, so a wait for the executor may lie inside it.
    pub is_polled: bool,
    is_cancelled: bool,
}

/// A finished request.
pub(crate) struct Record {
    pub ids: Ids,
    pub spans: Vec<SpanData>,
    pub is_failure: bool,
    pub dropped_stages: u64,
}

impl Trace {
    pub(crate) fn new(buffer: Arc<Buffer>, name: Name) -> Arc<Trace> {
        let start = Instant::now();
        let mut spans = Vec::with_capacity(USUAL_SPANS);
        spans.push(SpanData::new(name, None, start));
        let state = State {
            ids: Ids::random(),
            spans,
            start,
            budget: None,
            is_refused: false,
            open: 1,
            dropped_stages: 0,
        };
        let trace =
            Arc::new(Trace { buffer, key: state.ids.trace as u64, state: Mutex::new(state) });
        trace.buffer.open.add(trace.key, &trace);
        trace
    }

    /// Hands the request to the buffer if `change` ended the last of its spans.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.state);
        let result = change(&mut state);
        if state.open == 0 && !state.spans.is_empty() {
            let record = Record {
                ids: state.ids,
                is_failure: state.is_refused || state.spans[ROOT].error.is_some(),
                spans: std::mem::take(&mut state.spans),
                dropped_stages: state.dropped_stages,
            };
            drop(state);
            self.buffer.open.remove(self.key);
            self.buffer.offer(record);
        }
        result
    }
}

impl State {
    pub(crate) fn open(&mut self, parent: usize, name: Name, start: Instant) -> usize {
        if self.spans.get(parent).is_none_or(|parent| parent.is_cancelled) {
            return NOWHERE;
        }
        if self.spans.len() == MAX_SPANS {
            self.dropped_stages += 1;
            return NOWHERE;
        }
        self.spans.push(SpanData::new(name, Some(parent), start));
        self.open += 1;
        self.spans.len() - 1
    }

    /// Whether it was still open.
    pub(crate) fn close(&mut self, index: usize, end: Instant) -> bool {
        let Some(span) = self.spans.get_mut(index).filter(|span| span.end.is_none()) else {
            return false;
        };
        span.end = Some(end.max(span.start));
        self.open -= 1;
        true
    }

    /// Ends a stage, and opens its next sibling at the same instant.
    pub(crate) fn follow(&mut self, index: usize, name: Name, at: Instant) -> usize {
        self.close(index, at);
        match self.spans.get(index) {
            Some(&SpanData { parent: Some(parent), start, .. }) => {
                self.open(parent, name, at.max(start))
            }
            _ => NOWHERE,
        }
    }

    /// Cuts short a span, and all that is still open inside it.
    pub(crate) fn cancel(&mut self, index: usize, at: Instant) {
        if self.spans.get(index).is_none_or(|span| span.end.is_some()) {
            return;
        }
        if index == ROOT {
            self.spans[ROOT].error.get_or_insert("cancelled".into());
        }
        for other in index..self.spans.len() {
            let is_inside = |parent: usize| parent >= index && self.spans[parent].is_cancelled;
            if other == index || self.spans[other].parent.is_some_and(is_inside) {
                self.spans[other].is_cancelled = true;
                if self.close(other, at) {
                    self.spans[other].set(keys::CANCELLED.into(), true.into());
                }
            }
        }
    }
}

impl SpanData {
    fn new(name: Name, parent: Option<usize>, start: Instant) -> SpanData {
        SpanData {
            name: shorten(name),
            parent,
            start,
            end: None,
            tags: Vec::new(),
            error: None,
            is_call: false,
            is_polled: false,
            is_cancelled: false,
        }
    }

    pub(crate) fn tag(&mut self, key: Name, value: Value) {
        if self.tags.len() < MAX_TAGS || self.tags.iter().any(|tag| tag.0 == key) {
            self.set(shorten(key), value);
        }
    }

    /// For the tags that must not be lost to the limit.
    pub(crate) fn set(&mut self, key: Name, value: Value) {
        match self.tags.iter().position(|tag| tag.0 == key) {
            Some(at) => self.tags[at].1 = value,
            // Most stages have one tag at most, and a first `push` would make room for four.
            None if self.tags.capacity() == 0 => self.tags = vec![(key, value)],
            None => self.tags.push((key, value)),
        }
    }

    pub(crate) fn duration(&self) -> Duration {
        self.end.map_or(Duration::ZERO, |end| end - self.start)
    }
}
