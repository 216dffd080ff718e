//! Which seconds some batches have a part in.

use std::collections::{BTreeMap, BTreeSet};

use rusqlite::Connection;
use tailsight_model::Nanos;

use crate::Error;
use crate::batch::{Second, second_of};
use crate::database::rows;
use crate::gather::MAX_REACH;
use crate::index::{self, entries};

/// How far back a batch may hold the missing caller of a span.
const MAX_CALL: Second = 600;

/// Where the spans of some batches lie.
#[derive(Default)]
pub(crate) struct Listing {
    pub last_id: i64,
    pub batches: i64,
    /// The cost of the spans that start in each second.
    pub starts: BTreeMap<Second, u64>,
    extents: BTreeSet<(Second, Second)>,
}

impl Listing {
    pub(crate) fn after(connection: &Connection, id: i64, limit: i64) -> Result<Listing, Error> {
        let mut listing = Listing { last_id: id, ..Listing::default() };
        let batches: Vec<(i64, i64, Nanos, Vec<u8>)> = rows(
            connection,
            "SELECT id, cost, last_end, traces FROM batches WHERE id > ? ORDER BY id LIMIT ?",
            [id, limit],
        )?;
        for (id, cost, last_end, index) in batches {
            (listing.last_id, listing.batches) = (id, listing.batches + 1);
            // Whoever reads its time is told of a batch that is past repair.
            let index = match index::checked(connection, id, last_end, &index) {
                Err(Error::Damaged(_)) => continue,
                index => index?,
            };
            let seconds: Vec<Second> = entries(&index).map(|(_, second)| second).collect();
            for same in seconds.chunk_by(|a, b| a == b) {
                let cost = cost as usize * same.len() / seconds.len();
                *listing.starts.entry(same[0]).or_default() += cost as u64;
            }
            listing.extents.extend(seconds.first().map(|&first| (first, second_of(last_end))));
        }
        Ok(listing)
    }

    /// The seconds in which they start, those whose requests ran on into one of these, and those
    /// that may have been missing them as callers.
    pub(crate) fn touched(&self, connection: &Connection) -> Result<BTreeSet<Second>, Error> {
        let mut touched: BTreeSet<Second> = self.starts.keys().copied().collect();
        for &(first, last) in &self.extents {
            let cells: Vec<(Second, Second, bool)> = rows(
                connection,
                "SELECT start, reach, has_orphans FROM cells INDEXED BY seconds_by_reach
                 WHERE width = 1 AND reach BETWEEN ?1 AND ?2 + ?3 AND start <= ?2",
                [first, last, MAX_REACH],
            )?;
            for (start, reach, has_orphans) in cells {
                let may_be_called = has_orphans && start >= first.max(last - MAX_CALL);
                if may_be_called || self.starts.range(start..=reach.max(start)).next().is_some() {
                    touched.insert(start);
                }
            }
        }
        Ok(touched)
    }
}
