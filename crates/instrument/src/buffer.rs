//! Finished requests on their way to the export thread. Its lock is never held during I/O.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::open_requests::OpenRequests;
use crate::sampler::Sampler;
use crate::trace::{ROOT, Record};
use crate::{keys, lock};

/// The export thread also looks for hung stages.
const MAX_IDLE: Duration = Duration::from_secs(1);

/// What has become of the finished requests: `requests` is the sum of the next four.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// All that have finished.
    pub requests: u64,
    /// Written, or accepted by the collector.
    pub exported: u64,
    /// Waiting for export, or being exported.
    pub pending: u64,
    /// Left out on purpose: by sampling, or because export is switched off.
    pub sampled_out: u64,
    /// Lost, because the buffer was full, the export failed or the tracer was gone.
    pub dropped: u64,
    /// Stages that were not recorded because their request had 4,096 spans already.
    pub dropped_stages: u64,
}

/// Sizes are in spans.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub capacity: usize,
    pub export_size: usize,
    pub delay: Duration,
    /// After a quiet `delay`, the next request is exported at once.
    pub is_prompt: bool,
}

pub(crate) enum Keep {
    All,
    Some(Sampler),
    Nothing,
}

pub(crate) struct Buffer {
    pub open: OpenRequests,
    limits: Limits,
    state: Mutex<State>,
    has_work: Condvar,
    has_settled: Condvar,
}

struct State {
    keep: Keep,
    records: VecDeque<Record>,
    spans: usize,
    stats: Stats,
    /// Requests that came in, and those of them whose export has failed.
    accepted: u64,
    failed: u64,
    overflowed: u64,
    /// Somebody waits for the export of this many.
    wanted: u64,
    is_closed: bool,
    /// The export thread wants to be woken by the next request.
    is_idle: bool,
}

impl State {
    fn settled(&self) -> u64 {
        self.stats.exported + self.failed
    }
}

impl Buffer {
    pub(crate) fn new(limits: Limits, keep: Keep) -> Buffer {
        let state = State {
            keep,
            records: VecDeque::new(),
            spans: 0,
            stats: Stats::default(),
            accepted: 0,
            failed: 0,
            overflowed: 0,
            wanted: 0,
            is_closed: false,
            is_idle: false,
        };
        let export_size = limits.export_size.min(limits.capacity.div_ceil(2));
        Buffer {
            open: OpenRequests::default(),
            limits: Limits { export_size, ..limits },
            state: Mutex::new(state),
            has_work: Condvar::new(),
            has_settled: Condvar::new(),
        }
    }

    pub(crate) fn offer(&self, mut record: Record) {
        let mut state = lock(&self.state);
        state.stats.requests += 1;
        state.stats.dropped_stages += record.dropped_stages;
        if !state.keep.admits(&mut record) {
            state.stats.sampled_out += 1;
            return;
        }
        let before = state.spans;
        let after = before + record.spans.len();
        if state.is_closed || after > self.limits.capacity {
            state.overflowed += 1;
            return;
        }
        state.spans = after;
        state.accepted += 1;
        state.records.push_back(record);
        let was_idle = std::mem::take(&mut state.is_idle);
        drop(state);
        // Waking a thread costs more than all the rest, so it is done once an export.
        if was_idle || (before < self.limits.export_size && after >= self.limits.export_size) {
            self.has_work.notify_one();
        }
    }

    /// Waits until an export is due. It may be empty; `None` means that no more will come.
    pub(crate) fn take(&self) -> Option<Vec<Record>> {
        let can_wait = |state: &mut State| {
            state.spans < self.limits.export_size
                && state.wanted <= state.settled()
                && !state.is_closed
        };
        let mut state = wait(&self.has_work, lock(&self.state), self.limits.delay, can_wait);
        if self.limits.is_prompt && state.records.is_empty() {
            state.is_idle = true;
            state = wait(&self.has_work, state, MAX_IDLE, |it| it.is_idle && !it.is_closed);
            state.is_idle = false;
        }
        let (mut records, mut spans) = (Vec::new(), 0);
        while spans < self.limits.export_size
            && let Some(record) = state.records.pop_front()
        {
            spans += record.spans.len();
            records.push(record);
        }
        state.spans -= spans;
        (!records.is_empty() || !state.is_closed).then_some(records)
    }

    pub(crate) fn settle(&self, requests: usize, lost: usize) {
        let mut state = lock(&self.state);
        state.stats.exported += (requests - lost) as u64;
        state.failed += lost as u64;
        self.has_settled.notify_all();
    }

    /// Sleeps between two attempts. Returns early, and false, once the tracer is gone.
    pub(crate) fn pause(&self, time: Duration) -> bool {
        !wait(&self.has_work, lock(&self.state), time, |state| !state.is_closed).is_closed
    }

    /// Whether all that was pending has been delivered.
    pub(crate) fn flush(&self, timeout: Duration) -> bool {
        let mut state = lock(&self.state);
        let (wanted, failed) = (state.accepted, state.failed);
        state.wanted = wanted;
        self.has_work.notify_one();
        let state = wait(&self.has_settled, state, timeout, |state| state.settled() < wanted);
        state.settled() >= wanted && state.failed == failed
    }

    pub(crate) fn close(&self) {
        lock(&self.state).is_closed = true;
        self.has_work.notify_one();
    }

    pub(crate) fn overflowed(&self) -> u64 {
        lock(&self.state).overflowed
    }

    pub(crate) fn stats(&self) -> Stats {
        let state = lock(&self.state);
        Stats {
            pending: state.accepted - state.settled(),
            dropped: state.overflowed + state.failed,
            ..state.stats
        }
    }
}

fn wait<'a>(
    signal: &Condvar,
    state: MutexGuard<'a, State>,
    timeout: Duration,
    goes_on: impl FnMut(&mut State) -> bool,
) -> MutexGuard<'a, State> {
    signal.wait_timeout_while(state, timeout, goes_on).unwrap_or_else(PoisonError::into_inner).0
}

impl Keep {
    /// Gives a sampled request its weight.
    fn admits(&mut self, record: &mut Record) -> bool {
        let Keep::Some(sampler) = self else { return matches!(self, Keep::All) };
        let request = &mut record.spans[ROOT];
        let dice = record.ids.trace as u64;
        let weight = sampler.weigh(&request.name, request.duration(), record.is_failure, dice);
        weight.map(|weight| request.set(keys::WEIGHT.into(), weight.into())).is_some()
    }
}
