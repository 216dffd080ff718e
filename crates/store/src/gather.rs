//! Puts traces together from the batches, in whatever order their spans arrived.

use std::ops::{ControlFlow, Range};

use foldhash::HashSet;
use rusqlite::Connection;
use tailsight_formats::encode::Request;
use tailsight_model::Nanos;
use tailsight_model::time::SECOND;

use crate::batch::{Second, cost, second_of};
use crate::index::{self, entries, trace_key};
use crate::{Error, otlp};

/// Hosts' clocks are taken to differ by less.
const SKEW: Second = 2;
/// Spans are looked for until this long after their request's start.
pub(crate) const MAX_REACH: Second = 3600;

/// The traces that have a span which starts in some seconds.
pub(crate) struct TraceSelection {
    pub keys: HashSet<u32>,
    /// Of the spans in those seconds, roughly.
    pub cost: u64,
    /// Where the rest of them may be.
    seconds: Range<Second>,
}

impl TraceSelection {
    /// `None` as soon as the cost is over `max_cost`.
    pub(crate) fn of(
        connection: &Connection,
        seconds: &Range<Second>,
        max_cost: u64,
        is_wanted: impl Fn(u32) -> bool,
    ) -> Result<Option<TraceSelection>, Error> {
        let mut selection =
            TraceSelection { keys: HashSet::default(), cost: 0, seconds: seconds.clone() };
        each_batch(connection, seconds, |batch| {
            let (mut found, all) = (0, entries(batch.index).len().max(1) as u64);
            for (key, second) in entries(batch.index) {
                if seconds.contains(&second) && is_wanted(key) {
                    selection.keys.insert(key);
                    found += 1;
                }
            }
            if found > 0 {
                selection.cost += (batch.cost * found).div_ceil(all);
                selection.seconds.end = selection.seconds.end.max(second_of(batch.time.end) + 1);
            }
            Ok(if selection.cost > max_cost { ControlFlow::Break(()) } else { NEXT })
        })?;
        let end = selection.seconds.end.min(seconds.end + MAX_REACH);
        selection.seconds = seconds.start - SKEW..end + SKEW;
        Ok((selection.cost <= max_cost).then_some(selection))
    }

    /// For a stretch that is no whole seconds, which the indexes cannot tell from the rest of them.
    pub(crate) fn exactly(
        connection: &Connection,
        range: &Range<Nanos>,
        mut is_wanted: impl FnMut(u32) -> bool,
    ) -> Result<TraceSelection, Error> {
        let seconds = second_of(range.start)..second_of(range.end) + 1;
        let (mut keys, mut cost, mut end) = (HashSet::default(), 0, seconds.end);
        each_batch(connection, &seconds, |batch| {
            if batch.time.end < range.start || batch.time.start >= range.end {
                return Ok(NEXT);
            }
            let body = index::body(connection, batch.id)?;
            for span in otlp::spans(&body).filter(|span| range.contains(&span.start())) {
                keys.extend(Some(trace_key(span.trace)).filter(|&key| is_wanted(key)));
                (cost, end) = (cost + 1, end.max(second_of(batch.time.end) + 1));
            }
            Ok(NEXT)
        })?;
        let seconds = seconds.start - SKEW..end.min(seconds.end + MAX_REACH) + SKEW;
        Ok(TraceSelection { keys, cost, seconds })
    }

    /// The spans of those traces that `is_wanted` takes, and the spans that link to them, as one
    /// export request, and how many spans are in damaged batches that may have had more. `max_cost`
    /// is for a trace that never ends.
    pub(crate) fn gather(
        &self,
        connection: &Connection,
        max_cost: u64,
        is_wanted: impl Fn(u32) -> bool,
    ) -> Result<(Vec<u8>, u64), Error> {
        let is_wanted = |key| self.keys.contains(&key) && is_wanted(key);
        let (mut request, mut spans) = (Request::default(), 0);
        let damaged = each_batch(connection, &self.seconds, |batch| {
            if !entries(batch.index).any(|(key, _)| is_wanted(key)) {
                return Ok(NEXT);
            }
            for span in otlp::spans(&index::body(connection, batch.id)?) {
                let mut traces = [span.trace].into_iter().chain(span.linked_traces());
                if traces.any(|trace| is_wanted(trace_key(trace))) {
                    request.add(span.resource, span.bytes);
                    spans += 1;
                }
            }
            Ok(if cost(spans, request.size()) > max_cost { ControlFlow::Break(()) } else { NEXT })
        })?;
        Ok((request.finish(), damaged))
    }
}

const NEXT: ControlFlow<()> = ControlFlow::Continue(());

struct Listed<'a> {
    id: i64,
    cost: u64,
    /// From its first start to its last end.
    time: Range<Nanos>,
    index: &'a [u8],
}

/// Those with a span that runs during these seconds, or with spans on both sides. Says how many
/// spans those have that turn out to be damaged.
fn each_batch(
    connection: &Connection,
    seconds: &Range<Second>,
    mut visit: impl FnMut(Listed) -> Result<ControlFlow<()>, Error>,
) -> Result<u64, Error> {
    let mut statement = connection.prepare_cached(
        "SELECT id, cost, last_end, traces, spans, first_start
         FROM batches INDEXED BY batches_by_time
         WHERE last_end >= ? AND first_start < ?",
    )?;
    let mut rows = statement.query([seconds.start * SECOND, seconds.end * SECOND])?;
    let mut damaged = 0;
    while let Some(row) = rows.next()? {
        let (id, cost, last_end) = (row.get(0)?, row.get::<_, i64>(1)? as u64, row.get(2)?);
        let time = row.get(5)?..last_end;
        let stored = row.get_ref(3)?.as_blob().unwrap_or_default();
        let outcome = index::checked(connection, id, last_end, stored)
            .and_then(|index| visit(Listed { id, cost, time, index: &index }));
        match outcome {
            Err(Error::Damaged(_)) => damaged += row.get::<_, i64>(4)? as u64,
            Ok(NEXT) => {}
            outcome => return outcome.map(|_| damaged),
        }
    }
    Ok(damaged)
}
