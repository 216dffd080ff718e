//! Spans that the cells lack for good. Their count is kept for each minute, so that a report can
//! say so.

use std::collections::BTreeMap;
use std::ops::Range;

use rusqlite::{Connection, Transaction};

use crate::batch::{Second, second_of};
use crate::cells::{MINUTE, any_sealed};
use crate::{Batch, Error, otlp};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Loss {
    /// They came for a sealed second, which cannot be digested again.
    Late,
    Damaged,
}

impl Loss {
    pub(crate) const ALL: [Loss; 2] = [Loss::Late, Loss::Damaged];

    /// It completes a sentence about the spans.
    pub(crate) fn why(self) -> &'static str {
        match self {
            Loss::Late => {
                "came too late, after their time had been thinned. Check the senders' clocks and queues"
            }
            Loss::Damaged => {
                "are damaged on disk. Restore the store from a copy, or take another range"
            }
        }
    }

    /// Among the settings, in order of time.
    fn key(self, second: Second) -> String {
        let name = if matches!(self, Loss::Late) { "late" } else { "damaged" };
        format!("{name} {:010}", second.max(0) / MINUTE)
    }

    pub(crate) fn add(
        self,
        transaction: &Transaction,
        second: Second,
        spans: u64,
    ) -> Result<(), Error> {
        let query =
            "INSERT INTO settings VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = value + ?2";
        transaction.prepare_cached(query)?.execute((self.key(second), spans as i64))?;
        Ok(())
    }

    /// Of the minutes that these seconds touch.
    pub(crate) fn count(
        self,
        connection: &Connection,
        seconds: &Range<Second>,
    ) -> Result<u64, Error> {
        let query = "SELECT coalesce(sum(value), 0) FROM settings WHERE key BETWEEN ? AND ?";
        let keys = [self.key(seconds.start), self.key(seconds.end - 1)];
        Ok(connection.query_row(query, keys, |row| row.get::<_, i64>(0))? as u64)
    }
}

/// Notes those of a new batch, and says how many they are.
pub(crate) fn note_late(transaction: &Transaction, batch: &Batch) -> Result<u64, Error> {
    if !any_sealed(transaction, &batch.seconds())? {
        return Ok(0);
    }
    let (mut by_second, mut late) = (BTreeMap::<Second, u64>::new(), 0);
    otlp::spans(&batch.request()?)
        .for_each(|it| *by_second.entry(second_of(it.start())).or_default() += 1);
    for (second, spans) in by_second {
        if any_sealed(transaction, &(second..second + 1))? {
            Loss::Late.add(transaction, second, spans)?;
            late += spans;
        }
    }
    Ok(late)
}

pub(crate) fn forget(transaction: &Transaction, minute: Second) -> Result<(), Error> {
    transaction
        .execute("DELETE FROM settings WHERE key IN (?, ?)", Loss::ALL.map(|it| it.key(minute)))?;
    Ok(())
}
