//! Scrapes and GPU samples, as the text that they came in.

use std::collections::BTreeMap;
use std::ops::Range;

use rusqlite::Connection;
use tailsight_model::Nanos;
use tailsight_model::time::{MILLISECOND, SECOND};

use crate::batch::{compress, decompress};
use crate::database::{Growth, rows};
use crate::{Error, Writer};

/// The target of GPU samples, whose lines have times of their own.
pub const GPU_TARGET: &str = "";
const MINUTE: Nanos = 60 * SECOND;
/// Counters are cumulative, so a long range needs only some of its scrapes.
const MAX_PER_TARGET: usize = 720;
const MAX_BYTES: usize = 24 << 20;

impl Writer {
    pub fn add_scrape(&self, target: &str, time: Nanos, text: &[u8]) -> Result<(), Error> {
        let body = compress(text);
        self.grow(body.len(), Growth::Intake, |transaction| {
            transaction.execute(
                "REPLACE INTO scrapes SELECT ?1, ?2,
                     NOT EXISTS (SELECT 1 FROM scrapes WHERE time BETWEEN ?3 AND ?2 AND target = ?1),
                     ?4, ?5",
                (target, time, time - time % MINUTE, text.len() as i64, body),
            )?;
            Ok(())
        })
    }
}

/// Those of a range and one on either side, named as `record` names them.
pub(crate) fn read(
    connection: &Connection,
    range: &Range<Nanos>,
) -> Result<BTreeMap<String, String>, Error> {
    let found: Vec<(String, Nanos, i64)> = rows(
        connection,
        "SELECT target, time, rowid FROM scrapes WHERE time BETWEEN ? AND ? ORDER BY time",
        [range.start - MINUTE, range.end + MINUTE],
    )?;
    let mut by_target = BTreeMap::<String, Vec<(Nanos, i64)>>::new();
    for (target, time, row) in found {
        by_target.entry(target).or_default().push((time, row));
    }
    let mut text_of = connection.prepare("SELECT len, body FROM scrapes WHERE rowid = ?")?;
    let mut scrapes = BTreeMap::<String, String>::new();
    for (target, all) in &by_target {
        let [first, end] = [range.start, range.end].map(|at| all.partition_point(|it| it.0 < at));
        let all = &all[first.saturating_sub(1)..all.len().min(end + 1)];
        let Some(&(_, last_row)) = all.last().filter(|_| first < end || all.len() > 1) else {
            continue;
        };
        let len: u32 = text_of.query_row([last_row], |row| row.get(0))?;
        let affordable = MAX_BYTES / by_target.len() / (len as usize).max(1);
        let count = affordable.clamp(2, MAX_PER_TARGET).min(all.len());
        for nth in 0..count {
            let (time, row) = all[nth * (all.len() - 1) / (count - 1).max(1)];
            let body: Vec<u8> = text_of.query_row([row], |row| row.get(1))?;
            let name = match target.as_str() {
                GPU_TARGET => "gpu.prom".to_owned(),
                _ => format!("metrics/{target}/{}.prom", time / MILLISECOND),
            };
            *scrapes.entry(name).or_default() += &String::from_utf8_lossy(&decompress(&body)?);
        }
    }
    Ok(scrapes)
}
