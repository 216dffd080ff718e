//! Finds a trace by its id alone.

use std::ops::Range;

use rusqlite::Connection;
use tailsight_model::time::SECOND;
use tailsight_model::{Nanos, TraceId};

use crate::cells::{self, Place};
use crate::database::rows;
use crate::index::{self, entries, trace_key};
use crate::{Error, otlp};

/// The newest batches are tried first, and then the samples of the time that has none left.
pub(crate) fn locate(
    connection: &Connection,
    trace: TraceId,
    range: &Range<Nanos>,
) -> Result<Option<Nanos>, Error> {
    let start_in = |spans: &[u8]| {
        let own = otlp::spans(spans).filter(|span| span.trace == trace);
        own.map(|span| span.start()).min().filter(|start| range.contains(start))
    };
    let mut statement = connection.prepare_cached(
        "SELECT id, traces FROM batches INDEXED BY batches_by_time
         WHERE last_end >= ? AND first_start < ? ORDER BY last_end DESC",
    )?;
    let (mut batches, key) = (statement.query([range.start, range.end])?, trace_key(trace));
    while let Some(row) = batches.next()? {
        // Other traces may have the same key.
        if entries(row.get_ref(1)?.as_blob().unwrap_or_default()).any(|entry| entry.0 == key)
            && let Some(start) = start_in(&unless_damaged(index::body(connection, row.get(0)?))?)
        {
            return Ok(Some(start));
        }
    }
    let sealed: Vec<(i64, i64)> = rows(
        connection,
        "SELECT start, width FROM cells INDEXED BY sealed_cells
         WHERE is_sealed AND start + width > ? AND start <= ?",
        [range.start / SECOND, range.end / SECOND],
    )?;
    for (start, width) in sealed {
        let places = [Place { start, width }];
        let own = cells::sample(connection, &places, |_, it| it.trace() == trace, |_| u64::MAX);
        if let Some(start) = start_in(&unless_damaged(own)?.traces) {
            return Ok(Some(start));
        }
    }
    Ok(None)
}

/// Damage elsewhere must not hide a trace that is sound.
fn unless_damaged<T: Default>(outcome: Result<T, Error>) -> Result<T, Error> {
    if let Err(Error::Damaged(_)) = outcome { Ok(T::default()) } else { outcome }
}
