//! Requests as OTLP sees them, for both encodings.

use std::time::{Duration, Instant, SystemTime};

use crate::trace::Record;
use crate::{Name, Value};

pub(super) const SCOPE: &str = env!("CARGO_PKG_NAME");
pub(super) const STATUS_ERROR: u64 = 2;
const KIND_INTERNAL: u64 = 1;
const KIND_SERVER: u64 = 2;
const KIND_CLIENT: u64 = 3;

/// Less than this between the two clocks is the noise of reading them on a busy machine.
const MIN_STEP: Duration = Duration::from_millis(500);

pub(crate) struct Export<'a> {
    pub(super) resource: &'a [(Name, Value)],
    pub(super) records: &'a [Record],
    pub(super) clock: Clock,
}

pub(super) struct WireSpan<'a> {
    pub trace_id: u128,
    pub id: u64,
    pub parent_id: Option<u64>,
    pub name: &'a str,
    pub kind: u64,
    pub start: u64,
    pub end: u64,
    pub attributes: &'a [(Name, Value)],
    pub error: Option<&'a str>,
}

impl Export<'_> {
    pub(super) fn spans(&self) -> impl Iterator<Item = WireSpan<'_>> {
        self.records.iter().flat_map(move |Record { ids, spans, .. }| {
            spans.iter().enumerate().map(move |(index, span)| WireSpan {
                trace_id: ids.trace,
                id: ids.span(index),
                parent_id: span.parent.map(|parent| ids.span(parent)).or(ids.remote_parent),
                name: &span.name,
                kind: match span.parent {
                    None => KIND_SERVER,
                    Some(_) if span.is_call => KIND_CLIENT,
                    Some(_) => KIND_INTERNAL,
                },
                start: self.clock.unix_nanos(span.start),
                end: self.clock.unix_nanos(span.end.unwrap_or(span.start)),
                attributes: &span.tags,
                error: span.error.as_deref(),
            })
        })
    }
}

/// Ties the monotonic clock to the wall clock. One tie serves all requests, so that their times can
/// be compared to the nanosecond.
#[derive(Clone, Copy)]
pub(super) struct Clock {
    instant: Instant,
    since_epoch: Duration,
}

impl Clock {
    pub(super) fn now() -> Clock {
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Clock { instant: Instant::now(), since_epoch }
    }

    /// Ties them anew after the wall clock was set or the machine slept.
    pub(super) fn follow_steps(&mut self) {
        let now = Clock::now();
        if self.since_epoch_at(now.instant).abs_diff(now.since_epoch) >= MIN_STEP {
            *self = now;
        }
    }

    fn since_epoch_at(&self, instant: Instant) -> Duration {
        match instant.checked_duration_since(self.instant) {
            Some(later) => self.since_epoch.saturating_add(later),
            None => self.since_epoch.saturating_sub(self.instant - instant),
        }
    }

    fn unix_nanos(&self, instant: Instant) -> u64 {
        self.since_epoch_at(instant).as_nanos().try_into().unwrap_or(u64::MAX)
    }
}
