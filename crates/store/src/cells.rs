//! Cells in the database: the summary and the sample of one second, minute or hour.
//!
//! A minute or an hour that exists is up to date, as writing a cell deletes those around it.

use std::collections::BTreeMap;
use std::ops::Range;

use prost::Message;
use rusqlite::{Connection, OptionalExtension, Transaction, params};
use tailsight_model::Nanos;

use crate::batch::{Second, compress, decompress};
use crate::database::rows;
use crate::lost::Loss;
use crate::sample::{Pick, Picks, thin};
use crate::{Error, Summary};

pub(crate) const MINUTE: Second = 60;
pub(crate) const HOUR: Second = 3600;
/// The spans of a cell's sample. Sixty of them are about what one diagnosis reads.
const SAMPLE_COST: u64 = 4000;
/// Where traces are large, a sample grows until it has this many, or costs the next.
const MIN_SAMPLE_TRACES: u64 = 100;
pub(crate) const MAX_SAMPLE_COST: u64 = 50_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub start: Second,
    pub width: Second,
}

impl Place {
    pub(crate) fn around(second: Second, width: Second) -> Place {
        Place { start: second - second % width, width }
    }

    pub(crate) fn seconds(self) -> Range<Second> {
        self.start..self.start + self.width
    }

    fn key(self) -> [Second; 2] {
        [self.width, self.start]
    }
}

#[derive(Default)]
pub(crate) struct Cell {
    pub reach: Second,
    pub has_orphans: bool,
    pub summary: Summary,
    pub sample: SampledTraces,
}

#[derive(Default)]
pub(crate) struct SampledTraces {
    /// How many spans it stands for.
    pub spans: u64,
    pub picks: Vec<Pick>,
    pub traces: Vec<u8>,
}

pub(crate) fn sample_cost<T>(picks: &[(Pick, T)]) -> u64 {
    let mean = picks.iter().map(|(pick, _)| pick.cost).sum::<u64>() / picks.len().max(1) as u64;
    (MIN_SAMPLE_TRACES * mean).clamp(SAMPLE_COST, MAX_SAMPLE_COST)
}

/// A cell as it is stored. Making it takes long enough to be kept out of the transaction.
pub(crate) struct Packed {
    place: Place,
    reach: Second,
    has_orphans: bool,
    spans: u64,
    blobs: [Vec<u8>; 3],
}

impl Packed {
    pub(crate) fn new(place: Place, cell: &Cell) -> Packed {
        let Cell { reach, has_orphans, summary, sample } = cell;
        let picks = Picks { all: sample.picks.clone() }.encode_to_vec();
        let blobs = [&summary.encode_to_vec(), &picks, &sample.traces].map(|it| compress(it));
        Packed { place, reach: *reach, has_orphans: *has_orphans, spans: sample.spans, blobs }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.blobs.iter().map(Vec::len).sum()
    }

    pub(crate) fn write(&self, transaction: &Transaction, now: Nanos) -> Result<(), Error> {
        let Packed { place, reach, has_orphans, spans, blobs: [summary, picks, traces] } = self;
        let Place { width, start } = place;
        let mut replace = transaction.prepare_cached(
            "REPLACE INTO cells
                 (width, start, reach, has_orphans, updated, spans, summary, picks, traces)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        )?;
        let spans = *spans as i64;
        replace.execute(params![
            width,
            start,
            reach,
            has_orphans,
            now,
            spans,
            summary,
            picks,
            traces
        ])?;
        outdate_around(transaction, *place, now)
    }
}

pub(crate) fn outdate_around(
    transaction: &Transaction,
    place: Place,
    now: Nanos,
) -> Result<(), Error> {
    for width in [MINUTE, HOUR].into_iter().filter(|width| *width > place.width) {
        let outer = Place::around(place.start, width);
        delete(transaction, outer)?;
        let mut mark = transaction.prepare_cached("REPLACE INTO stale VALUES (?, ?, ?)")?;
        mark.execute([outer.width, outer.start, now])?;
    }
    Ok(())
}

pub(crate) fn delete(transaction: &Transaction, place: Place) -> Result<(), Error> {
    let query = "DELETE FROM cells WHERE width = ? AND start = ?";
    transaction.prepare_cached(query)?.execute(place.key())?;
    Ok(())
}

/// Whether any of these seconds has lost batches.
pub(crate) fn any_sealed(connection: &Connection, seconds: &Range<Second>) -> Result<bool, Error> {
    let mut query = connection.prepare_cached(
        "SELECT 1 FROM cells INDEXED BY sealed_cells
         WHERE is_sealed AND width = ?1 AND start > ?2 - ?1 AND start < ?3",
    )?;
    let mut any = |width| query.exists([width, seconds.start, seconds.end]);
    Ok(any(1)? || any(MINUTE)?)
}

/// The fewest cells of up to `widest` that cover these seconds, in order. A sealed minute has no
/// seconds, and so is among them even if it is wider, or sticks out.
pub(crate) fn tiles(
    connection: &Connection,
    seconds: &Range<Second>,
    widest: Second,
) -> Result<Vec<Place>, Error> {
    let (mut tiles, mut gaps) = (Vec::new(), vec![seconds.clone()]);
    for width in [HOUR, MINUTE, 1] {
        for gap in std::mem::take(&mut gaps).into_iter().filter(|gap| !gap.is_empty()) {
            let found: Vec<(Second,)> = rows(
                connection,
                "SELECT start FROM cells WHERE width = ?1 AND start > ?2 - ?1 AND start < ?3
                     AND (?1 <= ?4 AND start >= ?2 AND start + ?1 <= ?3 OR is_sealed)
                 ORDER BY start",
                [width, gap.start, gap.end, widest],
            )?;
            let mut covered_to = gap.start;
            for (start,) in found {
                tiles.push(Place { start, width });
                gaps.push(covered_to..start);
                covered_to = start + width;
            }
            gaps.push(covered_to..gap.end);
        }
    }
    tiles.sort_unstable();
    Ok(tiles)
}

/// Empty if there is no such cell.
pub(crate) fn summary(connection: &Connection, place: Place) -> Result<Summary, Error> {
    let mut summary = Summary::decode(&blob(connection, place, "summary")?[..])?;
    summary.withhold_names();
    Ok(summary)
}

pub(crate) fn totals(connection: &Connection, places: &[Place]) -> Result<Summary, Error> {
    let mut totals = Summary::default();
    for &place in places {
        totals.absorb(summary(connection, place)?);
    }
    totals.fold_names();
    Ok(totals)
}

/// What `read` makes of those of these cells that are not damaged, and the spans of the others.
pub(crate) fn of_the_sound<T>(
    connection: &Connection,
    places: &[Place],
    read: impl Fn(&[Place]) -> Result<T, Error>,
) -> Result<(T, u64), Error> {
    match read(places) {
        Err(Error::Damaged(_)) => {}
        outcome => return Ok((outcome?, 0)),
    }
    let (sound, damaged): (Vec<_>, Vec<_>) =
        places.iter().partition(|&&it| !is_damaged(connection, it));
    let spans = damaged.into_iter().map(|place| spans_of(connection, place));
    Ok((read(&sound)?, spans.sum::<Result<_, _>>()?))
}

pub(crate) fn is_damaged(connection: &Connection, place: Place) -> bool {
    let is_unreadable = |column| matches!(blob(connection, place, column), Err(Error::Damaged(_)));
    ["summary", "picks", "traces"].into_iter().any(is_unreadable)
}

/// A minute or an hour is made again from the cells inside it. A sealed cell was all that was left
/// of its time, and is emptied. Says whether it is a second that has to be digested again.
pub(crate) fn mend(transaction: &Transaction, place: Place, now: Nanos) -> Result<bool, Error> {
    let query = "SELECT is_sealed FROM cells WHERE width = ? AND start = ?";
    if transaction.query_row(query, place.key(), |row| row.get(0))? {
        Loss::Damaged.add(transaction, place.start, spans_of(transaction, place)?)?;
        Packed::new(place, &Cell::default()).write(transaction, now)?;
        transaction
            .execute("UPDATE cells SET is_sealed = 1 WHERE width = ? AND start = ?", place.key())?;
    } else if place.width > 1 {
        outdate_around(transaction, Place { width: place.width - 1, ..place }, now)?;
    } else {
        return Ok(true);
    }
    Ok(false)
}

fn spans_of(connection: &Connection, place: Place) -> Result<u64, Error> {
    let mut query =
        connection.prepare_cached("SELECT spans FROM cells WHERE width = ? AND start = ?")?;
    Ok(query.query_row(place.key(), |row| row.get::<_, i64>(0))? as u64)
}

/// One sample of the wanted picks of these cells. `max_cost` gets the picks that are to be thinned.
pub(crate) fn sample(
    connection: &Connection,
    places: &[Place],
    is_wanted: impl Fn(Place, &Pick) -> bool,
    max_cost: impl Fn(&[(Pick, (Place, usize))]) -> u64,
) -> Result<SampledTraces, Error> {
    /// More picks than this are thinned on the way.
    const MAX_HELD: usize = 400_000;
    let (mut sample, mut picks) = (SampledTraces::default(), Vec::new());
    for (nth, &place) in places.iter().enumerate() {
        sample.spans += spans_of(connection, place)?;
        let mut offset = 0;
        for pick in Picks::decode(&blob(connection, place, "picks")?[..])?.all {
            picks.extend(is_wanted(place, &pick).then_some((pick, (place, offset))));
            offset += pick.len as usize;
        }
        if picks.len() > MAX_HELD || nth + 1 == places.len() {
            let max_cost = max_cost(&picks);
            thin(&mut picks, max_cost);
        }
    }
    let mut by_place = BTreeMap::<Place, Vec<(Pick, usize)>>::new();
    for (pick, (place, offset)) in picks {
        by_place.entry(place).or_default().push((pick, offset));
    }
    for (place, picks) in by_place {
        let traces = blob(connection, place, "traces")?;
        for (pick, offset) in picks {
            let trace = traces.get(offset..).and_then(|rest| rest.get(..pick.len as usize));
            sample.traces.extend(trace.ok_or(Error::Damaged("a sample is cut short".into()))?);
            sample.picks.push(pick);
        }
    }
    Ok(sample)
}

fn blob(connection: &Connection, place: Place, column: &str) -> Result<Vec<u8>, Error> {
    let query = format!("SELECT {column} FROM cells WHERE width = ? AND start = ?");
    let mut query = connection.prepare_cached(&query)?;
    let blob: Option<Vec<u8>> = query.query_row(place.key(), |row| row.get(0)).optional()?;
    Ok(blob.map(|blob| decompress(&blob)).transpose()?.unwrap_or_default())
}
