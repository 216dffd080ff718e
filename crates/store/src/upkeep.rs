//! Keeps the cells in step with the batches, and the store within its limits.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, PoisonError};

use tailsight_analysis::KindRules;
use tailsight_model::Nanos;
use tailsight_model::time::{MILLISECOND, SECOND};
use tailsight_report::number::counted;

use crate::batch::{BYTES_PER_SPAN, Second, second_of};
use crate::cells::{self, Cell, MINUTE, Packed, Place, sample_cost};
use crate::clock::Clock;
use crate::database::{self, DIGESTED, Growth, rows};
use crate::digest::{Digested, digest};
use crate::listing::Listing;
use crate::lost::Loss;
use crate::retention::Progress;
use crate::{Error, Retention, Summary, Writer};

const DIGESTED_BY: &str = "digested_by";
/// A second is digested once no span has come for it in this time, or else after the next.
const QUIET: Nanos = 1300 * MILLISECOND;
const LONGEST_WAIT: Nanos = 10 * SECOND;
const QUIET_BEFORE_ROLL_UP: Nanos = 10 * SECOND;
const RETENTION_INTERVAL: Nanos = SECOND;
/// Seconds are digested together up to these limits.
const MAX_RUN_COST: u64 = 250_000;
const MAX_RUN_SECONDS: Second = 300;
/// With more seconds waiting, the newest take turns with the oldest.
const BACKLOG_SECONDS: usize = 120;
const MAX_DIRTY_SECONDS: usize = 100_000;
const BATCHES_PER_SCAN: i64 = 4000;

/// A second's summary, before and after it was digested.
pub struct Change {
    pub second: i64,
    pub old: Summary,
    pub new: Summary,
}

struct Dirty {
    first_batch: i64,
    since: Nanos,
    touched: Nanos,
    cost: u64,
}

pub struct Upkeep {
    writer: Arc<Writer>,
    retention: Retention,
    clock: Clock,
    /// The most that the disk has had room for.
    best_capacity: u64,
    kinds: KindRules,
    dirty: BTreeMap<Second, Dirty>,
    scanned: i64,
    takes_newest: bool,
    nothing_to_drop_at: Option<Nanos>,
    /// The store is over its size, and nothing in it can be dropped yet.
    pub is_full: bool,
    /// Seconds that got spans after they had been thinned. Those spans are not counted.
    pub late_seconds: u64,
}

impl Upkeep {
    /// After an upgrade or with other `kinds`, whatever still has its batches is digested again.
    pub fn new(
        writer: Arc<Writer>,
        retention: Retention,
        kinds: KindRules,
    ) -> Result<Upkeep, Error> {
        let rules = kinds.0.iter().map(|(pattern, kind)| format!(" {pattern:?}={}", kind.name()));
        let digester = env!("CARGO_PKG_VERSION").to_owned() + &rules.collect::<String>();
        if writer.setting(DIGESTED_BY)?.as_ref() != Some(&digester) {
            writer.write(|transaction| {
                database::set(transaction, DIGESTED, 0)?;
                database::set(transaction, DIGESTED_BY, digester)
            })?;
        }
        let scanned = writer.setting(DIGESTED)?.unwrap_or(0);
        // A start on a full disk deletes no more than a store at its limit does.
        let best_capacity = 2 * (writer.store.bytes()? + 4 * writer.disk.reserve);
        Ok(Upkeep {
            clock: Clock::load(&writer)?,
            best_capacity,
            writer,
            retention,
            kinds,
            dirty: BTreeMap::new(),
            scanned,
            takes_newest: false,
            nothing_to_drop_at: None,
            is_full: false,
            late_seconds: 0,
        })
    }

    /// Call it before each step, so that a jump of the wall clock makes nothing older.
    pub fn read_clock(&mut self, now: Nanos) -> Result<(), Error> {
        self.clock.read(&self.writer, now, self.retention.thinned)
    }

    /// Does a little of what is due at `now`, and says whether there may be more.
    pub fn step(&mut self, now: Nanos, on_change: impl FnMut(Change)) -> Result<bool, Error> {
        let has_scanned_all = self.scan(now)?;
        self.mend_suspects(now)?;
        // First, since digesting needs room.
        let has_dropped = self.enforce_retention(now)?;
        let is_due =
            |it: &Dirty| (now - it.touched).abs() >= QUIET || now - it.since >= LONGEST_WAIT;
        let has_digested = self.digest_run(now, is_due, on_change);
        match has_digested.and_then(|has_digested| Ok(self.roll_up(now)? || has_digested)) {
            Err(Error::DiskFull) if has_dropped => Ok(true),
            outcome => Ok(outcome? || has_dropped || !has_scanned_all),
        }
    }

    /// Digests some seconds without waiting for more spans, and says whether there were any.
    pub fn hurry(&mut self, now: Nanos) -> Result<bool, Error> {
        self.scan(now)?;
        self.digest_run(now, |_| true, drop)
    }

    /// How long the oldest span has waited to be digested.
    pub fn lag(&self, now: Nanos) -> Nanos {
        self.dirty.values().map(|dirty| now - dirty.since).max().unwrap_or(0)
    }

    fn enforce_retention(&mut self, now: Nanos) -> Result<bool, Error> {
        if self.nothing_to_drop_at.is_some_and(|time| (now - time).abs() < RETENTION_INTERVAL) {
            return Ok(false);
        }
        let is_dirty = |seconds: RangeInclusive<Second>| self.dirty.range(seconds).next().is_some();
        let progress = Progress { clock: &self.clock, is_dirty: &is_dirty, scanned: self.scanned };
        self.writer.disk.tend_reserve();
        // A small disk is a limit like any other. But whatever else fills it may take all that is
        // freed, and so gets only half.
        let capacity = self.writer.disk.capacity();
        self.best_capacity = self.best_capacity.max(capacity);
        let max_bytes = self.retention.max_bytes.min(capacity.max(self.best_capacity / 2));
        let freed =
            Retention { max_bytes, ..self.retention }.enforce(&self.writer, now, &progress)?;
        (self.is_full, self.nothing_to_drop_at) =
            (freed.is_full, (!freed.has_dropped).then_some(now));
        Ok(freed.has_dropped)
    }

    fn mend_suspects(&mut self, now: Nanos) -> Result<(), Error> {
        let store = &self.writer.store;
        let mut damaged =
            std::mem::take(&mut *store.suspects.lock().unwrap_or_else(PoisonError::into_inner));
        if !damaged.is_empty() {
            store.read(|connection| {
                damaged.retain(|&place| cells::is_damaged(connection, place));
                Ok(())
            })?;
        }
        for place in damaged {
            // Mending one deletes those around it.
            if self
                .writer
                .write(|it| Ok(cells::is_damaged(it, place) && cells::mend(it, place, now)?))?
            {
                let dirty = Dirty {
                    first_batch: self.scanned + 1,
                    since: now,
                    touched: now - QUIET,
                    cost: 0,
                };
                self.dirty.entry(place.start).or_insert(dirty);
            }
        }
        Ok(())
    }

    /// Notes the seconds that new batches change.
    fn scan(&mut self, now: Nanos) -> Result<bool, Error> {
        if self.dirty.len() > MAX_DIRTY_SECONDS {
            return Ok(false);
        }
        let (listing, touched) = self.writer.store.read(|connection| {
            let listing = Listing::after(connection, self.scanned, BATCHES_PER_SCAN)?;
            let touched = listing.touched(connection)?;
            Ok((listing, touched))
        })?;
        let first_batch = self.scanned + 1;
        for second in touched {
            let blank = Dirty { first_batch, since: now, touched: now, cost: 0 };
            let dirty = self.dirty.entry(second).or_insert(blank);
            dirty.touched = now;
            dirty.cost += listing.starts.get(&second).unwrap_or(&0);
        }
        self.scanned = listing.last_id;
        Ok(listing.batches < BATCHES_PER_SCAN)
    }

    fn digest_run(
        &mut self,
        now: Nanos,
        is_due: impl Fn(&Dirty) -> bool,
        on_change: impl FnMut(Change),
    ) -> Result<bool, Error> {
        self.takes_newest = !self.takes_newest && self.dirty.len() > BACKLOG_SECONDS;
        let due = || self.dirty.iter().filter(|(_, dirty)| is_due(dirty));
        let first = match self.takes_newest {
            true => due().next_back(),
            false => due().min_by_key(|(_, dirty)| dirty.since),
        };
        let Some((&first, _)) = first else { return Ok(false) };
        let near = self.dirty.range(first - MAX_RUN_SECONDS..first + MAX_RUN_SECONDS);
        let mut near: Vec<_> = near.filter(|(_, dirty)| is_due(dirty)).collect();
        near.sort_by_key(|(second, _)| second.abs_diff(first));
        let (mut run, mut cost) = (BTreeSet::new(), 0);
        let max_cost = MAX_RUN_COST.min(self.writer.disk.free() / (4 * BYTES_PER_SPAN));
        for (&second, dirty) in near {
            cost += dirty.cost;
            // A gap is read too, whatever it holds.
            let is_apart = run.range(second - 2..=second + 2).next().is_none() && cost > 1000;
            if !run.is_empty() && (cost > max_cost || is_apart) {
                break;
            }
            run.insert(second);
        }
        match self.digest(&run, now, on_change) {
            // Trying again would hold up all that is sound.
            outcome @ (Ok(()) | Err(Error::Damaged(_))) => {
                self.dirty.retain(|second, _| !run.contains(second));
                outcome.map(|()| true)
            }
            Err(error) => Err(error),
        }
    }

    fn digest(
        &mut self,
        run: &BTreeSet<Second>,
        now: Nanos,
        on_change: impl FnMut(Change),
    ) -> Result<(), Error> {
        let mut old = BTreeMap::new();
        self.writer.store.read(|connection| {
            for &second in run {
                if !cells::any_sealed(connection, &(second..second + 1))? {
                    // What a damaged cell held has been counted, and is not told again.
                    old.insert(second, cells::summary(connection, Place::around(second, 1)).ok());
                }
            }
            Ok(())
        })?;
        let open = old.keys().copied().collect();
        // Spans that trip up the analysis are on disk, and would end every later start too.
        let Digested { cells: new, damaged_spans } =
            catch_unwind(AssertUnwindSafe(|| digest(&self.writer.store, &open, &self.kinds)))
                .unwrap_or_else(|_| Err(Error::Damaged("some spans cannot be analysed".into())))?;
        let pack = |(&second, cell)| Packed::new(Place::around(second, 1), cell);
        let packed: Vec<_> = new.iter().map(pack).collect();
        let left = self.dirty.iter().filter(|(second, _)| !run.contains(second));
        let digested = left.map(|(_, dirty)| dirty.first_batch - 1).min().unwrap_or(self.scanned);
        self.writer.grow(
            packed.iter().map(Packed::bytes).sum(),
            Growth::Upkeep,
            |transaction| {
                packed.iter().try_for_each(|cell| cell.write(transaction, now))?;
                database::set(transaction, DIGESTED, digested)
            },
        )?;
        self.late_seconds += (run.len() - old.len()) as u64;
        let change = |((second, old), new): ((_, Option<_>), Cell)| {
            Some(Change { second, old: old?, new: new.summary })
        };
        old.into_iter().zip(new.into_values()).filter_map(change).for_each(on_change);
        match damaged_spans {
            0 => Ok(()),
            spans => Err(Error::Damaged(format!("{} cannot be read", counted(spans, "span")))),
        }
    }

    /// Makes a minute or an hour that is over from the cells inside it.
    fn roll_up(&self, now: Nanos) -> Result<bool, Error> {
        let made = self.writer.store.read(|connection| {
            let due: Vec<(Second, Second)> = rows(
                connection,
                "SELECT width, start FROM stale WHERE abs(?1 - changed) >= ?3 AND ?2 NOT BETWEEN start AND
                     start + width ORDER BY width, start LIMIT 1",
                [now, second_of(now), QUIET_BEFORE_ROLL_UP],
            )?;
            let Some(&(width, start)) = due.first() else { return Ok(None) };
            let place = Place { start, width };
            let inside = cells::tiles(connection, &place.seconds(), width - 1)?;
            let merge = |inside: &[Place]| {
                let sample = cells::sample(connection, inside, |_, _| true, sample_cost)?;
                Ok(Cell { sample, summary: cells::totals(connection, inside)?, ..Cell::default() })
            };
            // A minute must be made, or its seconds would never be dropped. An hour is only a shortcut.
            let (cell, damaged) = cells::of_the_sound(connection, &inside, merge)?;
            let is_made = !inside.is_empty() && (damaged == 0 || width == MINUTE);
            if !is_made {
                self.writer.store.suspect(&inside);
            }
            Ok(Some((place, is_made.then(|| Packed::new(place, &cell)), damaged)))
        })?;
        let Some((Place { width, start }, packed, damaged)) = made else { return Ok(false) };
        self.writer.grow(packed.iter().map(Packed::bytes).sum(), Growth::Upkeep, |transaction| {
            packed.iter().try_for_each(|cell| cell.write(transaction, now))?;
            if damaged > 0 && width == MINUTE {
                let known = Loss::Damaged.count(transaction, &(start..start + MINUTE))?;
                Loss::Damaged.add(transaction, start, damaged.saturating_sub(known))?;
            }
            transaction
                .execute("DELETE FROM stale WHERE width = ? AND start = ?", [width, start])?;
            Ok(true)
        })
    }
}
