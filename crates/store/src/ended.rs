//! The requests that an alert judges: those that end in its window, and those that arrive in it but
//! are dated elsewhere. Chosen by their start, requests that outlast the window would never be seen,
//! nor those of a host whose clock or exporter is behind.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use foldhash::HashSet;
use rusqlite::Connection;
use tailsight_model::time::SECOND;
use tailsight_model::{Nanos, Recording, SpanKind, TraceId};

use crate::Error;
use crate::batch::{Second, second_of};
use crate::cells::{self, HOUR, MAX_SAMPLE_COST, MINUTE, Place};
use crate::database::rows;
use crate::gather::MAX_REACH;
use crate::index::{self, entries, trace_key};
use crate::sample::Pick;

/// A wrong time zone is less. What is further off is taken for a replay.
const MAX_OFFSET: Second = 24 * HOUR;
/// A request that is less far ahead soon ends in a window.
const MIN_LEAD: Second = MINUTE;

/// Which traces of an extract count.
#[derive(Default)]
pub struct Ended {
    pub range: Range<Nanos>,
    /// The extract stands for all requests that start from here on.
    pub read_from: Nanos,
    /// The traces that stand for the others, each for so many.
    pub others: BTreeMap<TraceId, f64>,
    /// Those among them that count whenever they ended.
    pub arrived: BTreeSet<TraceId>,
    /// The keys of those that are dated in the range, but arrived, and were judged, long before.
    pub early: HashSet<u32>,
    /// Some requests count that are dated about this far from their arrival.
    pub offset: Option<Nanos>,
    /// Some are left out for being this far.
    pub ignored_offset: Option<Nanos>,
}

/// What has arrived since some time, and lies outside the seconds that were read.
#[derive(Default)]
struct Arrivals {
    keys: HashSet<u32>,
    seconds: BTreeSet<Second>,
    ignored_offset: Option<Nanos>,
}

impl Arrivals {
    fn since(connection: &Connection, time: Nanos, read_from: Second) -> Result<Arrivals, Error> {
        let mut newest_first = connection
            .prepare("SELECT id, received, first_start, last_end FROM batches ORDER BY id DESC")?;
        let (mut arrivals, mut rows) = (Arrivals::default(), newest_first.query([])?);
        while let Some(row) = rows.next()? {
            let (id, received, first_start, last_end): (i64, Nanos, Nanos, Nanos) =
                row.try_into()?;
            if received < time {
                break;
            }
            if second_of(first_start) >= read_from && last_end <= received + MIN_LEAD * SECOND {
                continue;
            }
            for (key, second) in entries(&index_of(connection, id, last_end)?) {
                let offset = second - second_of(received);
                if offset.abs() > MAX_OFFSET {
                    arrivals.ignored_offset = Some(offset * SECOND);
                } else if second < read_from || offset > MIN_LEAD {
                    arrivals.keys.insert(key);
                    arrivals.seconds.insert(second);
                }
            }
        }
        Ok(arrivals)
    }
}

fn early_keys(connection: &Connection, range: &Range<Nanos>) -> Result<HashSet<u32>, Error> {
    let batches: Vec<(i64, Nanos, Nanos)> = rows(
        connection,
        "SELECT id, received, last_end FROM batches INDEXED BY batches_by_time
         WHERE last_end >= ? AND first_start < ? AND last_end > received + ?",
        [range.start, range.end, MIN_LEAD * SECOND],
    )?;
    let mut keys = HashSet::default();
    for (id, received, last_end) in batches {
        let index = index_of(connection, id, last_end)?;
        let early = entries(&index).filter(|(_, second)| second - second_of(received) > MIN_LEAD);
        keys.extend(early.map(|(key, _)| key));
    }
    Ok(keys)
}

/// Empty if it is past repair.
fn index_of(connection: &Connection, id: i64, last_end: Nanos) -> Result<Vec<u8>, Error> {
    let mut query = connection.prepare_cached("SELECT traces FROM batches WHERE id = ?")?;
    let stored: Vec<u8> = query.query_row([id], |row| row.get(0))?;
    Ok(index::checked(connection, id, last_end, &stored).unwrap_or_default().into())
}

impl Ended {
    /// Adds to `otlp` the requests that did not start between `read_from` and the range's end. They
    /// come from the samples of their seconds, which keep the slowest, since their batches may be an
    /// hour's.
    pub(crate) fn read(
        connection: &Connection,
        range: Range<Nanos>,
        read_from: Second,
        otlp: &mut Vec<u8>,
    ) -> Result<Ended, Error> {
        let Arrivals { keys, seconds, ignored_offset } =
            Arrivals::since(connection, range.start, read_from)?;
        let mut starts: Vec<(Second,)> = rows(
            connection,
            "SELECT start FROM cells INDEXED BY seconds_by_reach
             WHERE width = 1 AND reach BETWEEN ?1 AND ?2 + ?3 AND start < ?2",
            [second_of(range.start), read_from, MAX_REACH],
        )?;
        for second in seconds {
            starts.extend(rows::<(Second,)>(
                connection,
                "SELECT start FROM cells WHERE width = 1 AND start = ?",
                [second],
            )?);
        }
        let places = BTreeSet::from_iter(starts.into_iter().map(|(it,)| Place::around(it, 1)));
        let earliest_end =
            |place: Place, pick: &Pick| (place.start * SECOND).saturating_add(pick.latency);
        let has_arrived = |trace: TraceId| keys.contains(&trace_key(trace));
        let offset = std::cell::Cell::new(None);
        let may_count = |place: Place, pick: &Pick| {
            // Every request ends before it arrives, and any SDK takes a few seconds.
            let end = earliest_end(place, pick);
            if has_arrived(pick.trace())
                && (end - end.clamp(range.start, range.end)).abs() > MIN_LEAD * SECOND
            {
                offset.set(Some(end - range.end));
            }
            has_arrived(pick.trace()) || (range.start - SECOND..range.end).contains(&end)
        };
        let sample =
            cells::sample(connection, &Vec::from_iter(places), may_count, |_| MAX_SAMPLE_COST)?;
        otlp.extend(sample.traces);
        let (early, offset) = (early_keys(connection, &range)?, offset.get());
        let others = sample.picks.iter().map(|pick| (pick.trace(), pick.factor)).collect();
        let arrived = sample.picks.iter().map(Pick::trace).filter(|&it| has_arrived(it)).collect();
        Ok(Ended {
            range,
            read_from: read_from * SECOND,
            others,
            arrived,
            early,
            offset,
            ignored_offset,
        })
    }

    /// Says in which range to choose requests by their start. The others in it lose their weight.
    pub fn choose(&self, recording: &mut Recording) -> Range<Nanos> {
        let spans = &recording.spans;
        let count = spans.trace_ids().len();
        // A trace's requests are its roots, or without any its servers' spans, or else any span.
        let rank = |at: usize| match spans.parent[at].is_none() {
            true => 2,
            false => u8::from(spans.kind[at] == SpanKind::Server),
        };
        let mut highest = vec![0; count];
        for (at, &trace) in spans.trace.iter().enumerate() {
            highest[trace as usize] = rank(at).max(highest[trace as usize]);
        }
        let (mut starts, mut counts, mut last_start) =
            (self.range.clone(), vec![false; count], vec![Nanos::MIN; count]);
        for at in (0..spans.len()).filter(|&at| rank(at) == highest[spans.trace[at] as usize]) {
            let (trace, start) = (spans.trace[at] as usize, spans.start[at]);
            let id = &spans.trace_ids()[trace];
            last_start[trace] = last_start[trace].max(start);
            let is_read = start >= self.read_from || self.others.contains_key(id);
            let has_ended =
                self.range.contains(&spans.end[at]) && !self.early.contains(&trace_key(*id));
            if (is_read && has_ended) || self.arrived.contains(id) {
                (starts, counts[trace]) =
                    (starts.start.min(start)..starts.end.max(start + 1), true);
            }
        }
        let weights = &mut recording.log.coverage.trace_weights;
        weights.extend(self.others.iter().filter(|(_, factor)| **factor != 1.0));
        let unjudged =
            (0..count).filter(|&trace| !counts[trace] && last_start[trace] >= starts.start);
        weights.extend(unjudged.map(|trace| (spans.trace_ids()[trace], 0.0)));
        starts
    }
}
