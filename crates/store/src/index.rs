//! A batch's index: for each trace, and each that is linked to, the seconds in which a span starts.
//!
//! The entries are in order, eight bytes each. Four more bytes are their checksum, which the first
//! stores lack. A damaged index would hide its traces in silence, and so is made again.

use std::borrow::Cow;

use rusqlite::Connection;
use tailsight_model::{Nanos, TraceId};
use xxhash_rust::xxh3::xxh3_64;

use crate::batch::{Second, decompress, second_of};
use crate::{Error, otlp};

/// Two traces that share a key only make a read fetch one too many.
pub(crate) fn trace_key(trace: TraceId) -> u32 {
    xxh3_64(&trace.0.to_le_bytes()) as u32
}

pub(crate) fn entries(index: &[u8]) -> impl ExactSizeIterator<Item = (u32, Second)> {
    index.as_chunks::<8>().0.iter().map(|entry| {
        let entry = u64::from_le_bytes(*entry);
        (entry as u32, (entry >> 32) as Second)
    })
}

#[derive(Default)]
pub(crate) struct IndexBuilder(Vec<u64>);

impl IndexBuilder {
    pub(crate) fn add(&mut self, span: &otlp::Span, start: Nanos) {
        let second = (second_of(start) as u64) << 32;
        let traces = [span.trace].into_iter().chain(span.linked_traces());
        self.0.extend(traces.map(|trace| second | u64::from(trace_key(trace))));
    }

    pub(crate) fn finish(mut self) -> Vec<u8> {
        self.0.sort_unstable();
        self.0.dedup();
        let mut index: Vec<u8> = self.0.into_iter().flat_map(u64::to_le_bytes).collect();
        index.extend(checksum(&index));
        index
    }
}

fn checksum(entries: &[u8]) -> [u8; 4] {
    (xxh3_64(entries) as u32).to_le_bytes()
}

/// That of the batch `id`, whose spans end by `last_end`.
pub(crate) fn checked<'a>(
    connection: &Connection,
    id: i64,
    last_end: Nanos,
    stored: &'a [u8],
) -> Result<Cow<'a, [u8]>, Error> {
    let (whole, rest) = stored.as_chunks::<8>();
    let is_sound = match rest {
        [] => {
            whole.is_sorted_by(|a, b| u64::from_le_bytes(*a) < u64::from_le_bytes(*b))
                && entries(stored).last().is_some_and(|(_, it)| it <= second_of(last_end))
        }
        sum => sum == checksum(whole.as_flattened()),
    };
    if is_sound {
        return Ok(stored.into());
    }
    let mut index = IndexBuilder::default();
    otlp::spans(&body(connection, id)?).for_each(|span| index.add(&span, span.start()));
    Ok(index.finish().into())
}

/// The export request of a batch.
pub(crate) fn body(connection: &Connection, id: i64) -> Result<Vec<u8>, Error> {
    let mut query = connection.prepare_cached("SELECT body FROM batches WHERE id = ?")?;
    Ok(decompress(&query.query_row([id], |row| row.get::<_, Vec<u8>>(0))?)?)
}
