//! The requests that end in a range. Chosen by their start, those that outlast the range would
//! never be seen by a window that follows the present.

use std::collections::BTreeMap;
use std::ops::Range;

use rusqlite::Connection;
use tailsight_model::time::SECOND;
use tailsight_model::{Nanos, Recording, SpanKind, TraceId};

use crate::Error;
use crate::batch::{Second, second_of};
use crate::cells::{self, MAX_SAMPLE_COST, Place};
use crate::database::rows;
use crate::sample::Pick;

/// Which traces of an extract count.
pub struct Ended {
    range: Range<Nanos>,
    /// The extract stands for all requests that start from here on.
    read_from: Nanos,
    /// The traces that stand for the older ones, each for so many.
    older: BTreeMap<TraceId, f64>,
}

impl Ended {
    /// Adds to `otlp` the requests that started before `read_from`. They come from the samples of
    /// their seconds, which keep the slowest, since their batches may be an hour's.
    pub(crate) fn read(
        connection: &Connection,
        range: Range<Nanos>,
        read_from: Second,
        otlp: &mut Vec<u8>,
    ) -> Result<Ended, Error> {
        let seconds: Vec<(Second,)> = rows(
            connection,
            "SELECT start FROM cells INDEXED BY seconds_by_reach
             WHERE width = 1 AND reach >= ? AND start < ?",
            [second_of(range.start), read_from],
        )?;
        let places: Vec<_> = seconds.into_iter().map(|(it,)| Place::around(it, 1)).collect();
        let may_end_there = |place: Place, pick: &Pick| {
            let earliest = (place.start * SECOND).saturating_add(pick.latency);
            (range.start - SECOND..range.end).contains(&earliest)
        };
        let sample = cells::sample(connection, &places, may_end_there, |_| MAX_SAMPLE_COST)?;
        otlp.extend(sample.traces);
        let older = sample.picks.iter().map(|pick| (pick.trace(), pick.factor)).collect();
        Ok(Ended { range, read_from: read_from * SECOND, older })
    }

    /// Says from when to choose requests by their start. Those from then on that do not end in the
    /// range lose their weight.
    pub fn choose(&self, recording: &mut Recording) -> Nanos {
        let spans = &recording.spans;
        let count = spans.trace_ids().len();
        // A trace's requests are its roots, or without any its servers' spans, or else any span.
        let rank = |at: usize| match spans.parent[at].is_none() {
            true => 2,
            false => u8::from(spans.kind[at] == SpanKind::Server),
        };
        let mut highest = vec![0; count];
        for (at, &trace) in spans.trace.iter().enumerate() {
            highest[trace as usize] = rank(at).max(highest[trace as usize]);
        }
        let (mut from, mut counts, mut last_start) =
            (self.range.start, vec![false; count], vec![Nanos::MIN; count]);
        for at in (0..spans.len()).filter(|&at| rank(at) == highest[spans.trace[at] as usize]) {
            let (trace, start) = (spans.trace[at] as usize, spans.start[at]);
            last_start[trace] = last_start[trace].max(start);
            if self.range.contains(&spans.end[at])
                && (start >= self.read_from || self.older.contains_key(&spans.trace_ids()[trace]))
            {
                (from, counts[trace]) = (from.min(start), true);
            }
        }
        recording
            .log
            .coverage
            .trace_weights
            .extend(self.older.iter().filter(|(_, factor)| **factor != 1.0));
        let others = (0..count).filter(|&trace| !counts[trace] && last_start[trace] >= from);
        recording
            .log
            .coverage
            .trace_weights
            .extend(others.map(|trace| (spans.trace_ids()[trace], 0.0)));
        from
    }
}
