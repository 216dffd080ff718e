//! Spans that come for a sealed second. It cannot be digested again, so they are in no figure, and
//! their count is kept for each minute in order that a report can say so.

use std::collections::BTreeMap;
use std::ops::Range;

use rusqlite::{Connection, Transaction};

use crate::batch::{Second, second_of};
use crate::cells::{MINUTE, any_sealed};
use crate::{Batch, Error, otlp};

/// Among the settings, in order of time.
fn key(second: Second) -> String {
    format!("late {:010}", second.max(0) / MINUTE)
}

/// Notes those of a new batch, and says how many they are.
pub(crate) fn note(transaction: &Transaction, batch: &Batch) -> Result<u64, Error> {
    if !any_sealed(transaction, &batch.seconds())? {
        return Ok(0);
    }
    let (mut by_second, mut late) = (BTreeMap::<Second, i64>::new(), 0);
    otlp::spans(&batch.request()?)
        .for_each(|it| *by_second.entry(second_of(it.start())).or_default() += 1);
    for (second, spans) in by_second {
        if any_sealed(transaction, &(second..second + 1))? {
            add(transaction, second, spans)?;
            late += spans as u64;
        }
    }
    Ok(late)
}

fn add(transaction: &Transaction, second: Second, spans: i64) -> Result<(), Error> {
    let query = "INSERT INTO settings VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = value + ?2";
    transaction.prepare_cached(query)?.execute((key(second), spans))?;
    Ok(())
}

/// Of the minutes that these seconds touch.
pub(crate) fn count(connection: &Connection, seconds: &Range<Second>) -> Result<u64, Error> {
    let query = "SELECT coalesce(sum(value), 0) FROM settings WHERE key BETWEEN ? AND ?";
    let keys = [key(seconds.start), key(seconds.end - 1)];
    Ok(connection.query_row(query, keys, |row| row.get::<_, i64>(0))? as u64)
}

pub(crate) fn forget(transaction: &Transaction, minute: Second) -> Result<(), Error> {
    transaction.execute("DELETE FROM settings WHERE key = ?", [key(minute)])?;
    Ok(())
}
