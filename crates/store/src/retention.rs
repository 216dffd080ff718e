//! What is dropped, and when. Age counts from arrival, so that an old recording can be replayed.

use std::ops::RangeInclusive;

use rusqlite::Connection;
use tailsight_model::Nanos;
use tailsight_model::time::SECOND;

use crate::batch::Second;
use crate::cells::{self, MINUTE, Place};
use crate::clock::Clock;
use crate::database::{DIGESTED, PAGE_BYTES, rows, setting};
use crate::listing::Listing;
use crate::{Error, Store, Writer, lost};

/// A second must stay open for its stragglers, however little room there is.
const MIN_AGE: Nanos = 10 * SECOND;
const ROWS_PER_STEP: i64 = 256;
/// Dropping starts at this share of the size, so that the store seldom has to refuse spans.
const NEARLY_FULL: f64 = 0.9;
/// From this share on, history goes even if it has less than its half.
const URGENT: f64 = 0.95;

#[derive(Clone, Copy)]
pub struct Retention {
    /// Every span is kept for this long.
    pub whole: Nanos,
    /// The cells, and one scrape a minute, are kept for this long.
    pub thinned: Nanos,
    pub max_bytes: u64,
}

pub(crate) struct Freed {
    pub has_dropped: bool,
    pub is_full: bool,
}

/// What the upkeep knows that the store does not.
pub(crate) struct Progress<'a> {
    pub clock: &'a Clock,
    /// Whether any of these seconds is yet to be digested, for the batches up to `scanned`.
    pub is_dirty: &'a dyn Fn(RangeInclusive<Second>) -> bool,
    pub scanned: i64,
}

impl Progress<'_> {
    /// A batch that was taken for one of these seconds just now would be lost by sealing it.
    fn has_unscanned(
        &self,
        transaction: &Connection,
        is_among: impl Fn(&Second) -> bool,
    ) -> Result<bool, Error> {
        Ok(Listing::after(transaction, self.scanned, i64::MAX)?.starts.keys().any(is_among))
    }
}

impl Retention {
    /// Drops a little of what is due.
    pub(crate) fn enforce(
        &self,
        writer: &Writer,
        now: Nanos,
        progress: &Progress,
    ) -> Result<Freed, Error> {
        let whole_from = progress.clock.time_before(now, self.whole.min(self.thinned).max(MIN_AGE));
        let kept_from = progress.clock.time_before(now, self.thinned);
        let mut has_dropped = drop_batches(writer, whole_from, progress)?
            | seal_minutes(writer, progress)?
            | drop_scrapes(writer, whole_from, Scrapes::Spare)?
            | drop_scrapes(writer, kept_from, Scrapes::All)?
            | drop_minute(writer, kept_from, now)?;
        let (used, free) = writer.store.read(used_and_free)?;
        if used as f64 > NEARLY_FULL * self.max_bytes as f64 {
            // History may have half of the room, and whatever the others leave. The rest is not
            // only batches: their seconds' cells can be as large again.
            let [batches, history] = writer.store.read(batch_and_history_bytes)?;
            let (half, recent) = (used as f64 / 2.0, now - MIN_AGE);
            // Dropped batches give back their seconds' room only some time later.
            let is_urgent = used as f64 > URGENT * self.max_bytes as f64;
            has_dropped |= batches < half && drop_scrapes(writer, recent, Scrapes::Spare)?
                || history > half && drop_minute(writer, Nanos::MAX, now)?
                || drop_batches(writer, recent, progress)?
                || is_urgent
                    && (drop_minute(writer, Nanos::MAX, now)?
                        || drop_scrapes(writer, recent, Scrapes::All)?);
        }
        // Unless the limit was lowered or the disk has filled, free pages are soon used again.
        if free > 0
            && (used + free > self.max_bytes || writer.disk.free() < 2 * writer.disk.reserve)
        {
            // Each page that is moved goes through the log.
            let pages = (writer.disk.free() / 4 / PAGE_BYTES).clamp(1, 1024);
            writer.write(|transaction| {
                let mut vacuum =
                    transaction.prepare(&format!("PRAGMA incremental_vacuum({pages})"))?;
                Ok(vacuum.query_map([], |_| Ok(()))?.try_for_each(|page| page)?)
            })?;
            has_dropped = true;
        }
        Ok(Freed { has_dropped, is_full: used > self.max_bytes })
    }
}

impl Store {
    /// What its data takes on disk.
    pub fn bytes(&self) -> Result<u64, Error> {
        self.read(used_and_free).map(|(used, _)| used)
    }
}

fn used_and_free(connection: &Connection) -> Result<(u64, u64), Error> {
    let number = |name| connection.pragma_query_value(None, name, |row| row.get::<_, u32>(0));
    let (page, free) = (u64::from(number("page_size")?), u64::from(number("freelist_count")?));
    Ok(((u64::from(number("page_count")?) - free) * page, free * page))
}

/// Estimated from the newest and the oldest, since they may be millions.
fn batch_and_history_bytes(connection: &Connection) -> Result<[f64; 2], Error> {
    let batches: f64 = connection.query_row(
        "SELECT coalesce(avg(bytes) *
             ((SELECT max(id) FROM batches) - (SELECT min(id) FROM batches) + 1), 0.0)
         FROM (SELECT * FROM (SELECT bytes FROM batches ORDER BY id LIMIT ?1) UNION ALL
               SELECT * FROM (SELECT bytes FROM batches ORDER BY id DESC LIMIT ?1))",
        [ROWS_PER_STEP],
        |row| row.get(0),
    )?;
    let history: f64 = connection.query_row(
        "WITH minutes AS NOT MATERIALIZED (
             SELECT start, length(summary) + length(picks) + length(traces) AS bytes
             FROM cells INDEXED BY sealed_cells WHERE is_sealed AND width = 60)
         SELECT coalesce(avg(bytes) * (SELECT count(*) FROM minutes), 0.0)
         FROM (SELECT * FROM (SELECT bytes FROM minutes ORDER BY start LIMIT ?1) UNION ALL
               SELECT * FROM (SELECT bytes FROM minutes ORDER BY start DESC LIMIT ?1))",
        [ROWS_PER_STEP],
        |row| row.get(0),
    )?;
    Ok([batches, history])
}

/// The oldest that were received `before` then, once all that they touch is digested.
fn drop_batches(writer: &Writer, before: Nanos, progress: &Progress) -> Result<bool, Error> {
    let (last_id, touched) = writer.store.read(|connection| {
        let digested: i64 = setting(connection, DIGESTED)?.unwrap_or(0);
        let oldest: Vec<(i64, Nanos)> = rows(
            connection,
            "SELECT id, received FROM batches ORDER BY id LIMIT ?",
            [ROWS_PER_STEP],
        )?;
        let due = oldest.iter().take_while(|&&(id, received)| {
            id <= digested && progress.clock.arrival_of(id, received) < before
        });
        let listing = Listing::after(connection, 0, due.count() as i64)?;
        Ok((listing.last_id, listing.touched(connection)?))
    })?;
    if last_id == 0 || touched.iter().any(|&second| (progress.is_dirty)(second..=second)) {
        return Ok(false);
    }
    writer.write(|transaction| {
        if progress.has_unscanned(transaction, |second| touched.contains(second))? {
            return Ok(false);
        }
        let mut seal = transaction.prepare_cached(
            "UPDATE cells SET is_sealed = 1 WHERE width = 1 AND start = ? AND NOT is_sealed",
        )?;
        touched.iter().try_for_each(|second| seal.execute([second]).map(drop))?;
        transaction.execute("DELETE FROM batches WHERE id <= ?", [last_id])?;
        Ok(true)
    })
}

/// A minute whose seconds are all sealed takes their place.
fn seal_minutes(writer: &Writer, progress: &Progress) -> Result<bool, Error> {
    let mut minutes: Vec<(Second,)> = writer.store.read(|connection| {
        let query = "
            SELECT minute FROM (
                SELECT start / 60 * 60 AS minute, count(*) AS sealed
                FROM cells INDEXED BY sealed_cells WHERE is_sealed AND width = 1 GROUP BY minute)
            WHERE EXISTS (SELECT 1 FROM cells WHERE width = 60 AND start = minute) AND sealed =
                (SELECT count(*) FROM cells WHERE width = 1 AND start BETWEEN minute AND minute + 59)
            LIMIT 8";
        rows(connection, query, [])
    })?;
    minutes.retain(|&(start,)| !(progress.is_dirty)(start..=start + MINUTE - 1));
    for &(start,) in &minutes {
        writer.write(|transaction| {
            if progress
                .has_unscanned(transaction, |second| (start..start + MINUTE).contains(second))?
            {
                return Ok(());
            }
            transaction.execute(
                "DELETE FROM cells WHERE width = 1 AND start BETWEEN ?1 AND ?1 + 59",
                [start],
            )?;
            transaction.execute(
                "UPDATE cells SET is_sealed = 1 WHERE width = 60 AND start = ?",
                [start],
            )?;
            Ok(())
        })?;
    }
    Ok(!minutes.is_empty())
}

/// The sealed minute that was made first, if that was `before` then, and the scrapes of its time.
fn drop_minute(writer: &Writer, before: Nanos, now: Nanos) -> Result<bool, Error> {
    let oldest: Vec<(Second, Nanos)> = writer.store.read(|connection| {
        let query = "SELECT start, updated FROM cells INDEXED BY sealed_cells
                     WHERE is_sealed AND width = 60 AND updated < ? ORDER BY updated, start LIMIT 1";
        rows(connection, query, [before])
    })?;
    let Some(&(start, _)) = oldest.first() else { return Ok(false) };
    writer.write(|transaction| {
        let place = Place { start, width: MINUTE };
        cells::delete(transaction, place)?;
        lost::forget(transaction, start)?;
        cells::outdate_around(transaction, place, now)?;
        let times = [place.seconds().start * SECOND, place.seconds().end * SECOND];
        transaction.execute("DELETE FROM scrapes WHERE time >= ? AND time < ?", times)?;
        Ok(true)
    })
}

enum Scrapes {
    /// All but the first of each minute.
    Spare,
    All,
}

fn drop_scrapes(writer: &Writer, before: Nanos, which: Scrapes) -> Result<bool, Error> {
    let filter = match which {
        Scrapes::Spare => "AND NOT is_first_of_minute",
        Scrapes::All => "",
    };
    let oldest = format!("SELECT rowid FROM scrapes WHERE time < ? {filter} ORDER BY time LIMIT ?");
    let parameters = [before, ROWS_PER_STEP];
    if !writer.store.read(|connection| Ok(connection.prepare(&oldest)?.exists(parameters)?))? {
        return Ok(false);
    }
    let delete = format!("DELETE FROM scrapes WHERE rowid IN ({oldest})");
    writer.write(|transaction| Ok(transaction.execute(&delete, parameters)? > 0))
}
