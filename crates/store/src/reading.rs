//! The embedded store as a [`Source`].

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::PoisonError;

use rusqlite::Connection;
use tailsight_model::time::{MAX_INSTANT, SECOND};
use tailsight_model::{Nanos, SampleReason, SampleSize, SourceCoverage, TraceId};

use crate::batch::{Second, second_of};
use crate::cells::{self, HOUR, MINUTE, Place};
use crate::database::{DIGESTED, setting};
use crate::gather::TraceSelection;
use crate::index::trace_key;
use crate::locate::locate;
use crate::lost::Loss;
use crate::{
    Detail, Ended, Error, Extract, Query, Source, Step, Store, Summary, otlp, scrapes, slices,
};

/// A range is read with this much on either side, for the queues that its requests met.
const CONTEXT: Second = 5;
/// More of a sample adds little but time.
const MAX_SAMPLE_SPANS: u64 = 200_000;
/// Where slices come with it, they get the rest of that time.
const MAX_SAMPLE_SPANS_WITH_SLICES: u64 = 50_000;
/// A sample is made of at least about this many cells, as each has only so many traces.
const MIN_CELLS: Second = 5;

/// Whether a sample comes with whole slices, where their spans are still there.
#[derive(Clone, Copy, PartialEq)]
enum Slices {
    With,
    Without,
}

impl Source for Store {
    fn extent(&self) -> Result<Option<Range<Nanos>>, Error> {
        Ok(self.read(extent)?.map(|[first, last]| first..last))
    }

    fn extract(&self, query: &Query) -> Result<Extract, Error> {
        self.read(|connection| Ok(extract(connection, query, Slices::With)?.0))
    }

    fn extract_unbroken(&self, query: &Query) -> Result<Extract, Error> {
        self.read(|connection| Ok(extract(connection, query, Slices::Without)?.0))
    }

    fn locate(&self, trace: TraceId, range: Range<Nanos>) -> Result<Option<Nanos>, Error> {
        self.read(|connection| locate(connection, trace, &within_time(&range)))
    }

    fn extract_ended(&self, query: &Query) -> Result<Extract, Error> {
        self.read(|connection| {
            let (mut extract, from) = extract(connection, query, Slices::Without)?;
            let range = within_time(&query.range);
            extract.ended = Some(Ended::read(connection, range, from, &mut extract.otlp)?);
            Ok(extract)
        })
    }

    fn history(
        &self,
        range: Range<Nanos>,
        step: Nanos,
        detail: Detail,
    ) -> Result<Vec<Step>, Error> {
        let step = (step / SECOND).max(1);
        let widest = [HOUR, MINUTE].into_iter().find(|width| step % width == 0).unwrap_or(1);
        self.read(|connection| {
            let mut steps: Vec<Step> = Vec::new();
            let tiles = cells::tiles(connection, &seconds_of(&within_time(&range)), widest)?;
            for &tile in &tiles {
                let mut summary = self.reporting(&tiles, cells::summary(connection, tile))?;
                match detail {
                    Detail::Endpoints => {
                        summary.endpoints.iter_mut().for_each(|it| it.stages = Vec::new())
                    }
                    Detail::Endpoint(name) => summary.endpoints.retain(|it| it.answers_to(name)),
                }
                let start = tile.start - tile.start % step;
                let range = start * SECOND..(start + step).max(tile.seconds().end) * SECOND;
                match steps.last_mut().filter(|last| last.range.end > range.start) {
                    _ if summary.endpoints.is_empty() => {}
                    Some(last) => {
                        last.summary.absorb(summary);
                        last.range.end = last.range.end.max(range.end);
                    }
                    None => steps.push(Step { range, summary }),
                }
            }
            Ok(steps)
        })
    }

    fn totals(&self, range: Range<Nanos>) -> Result<Summary, Error> {
        self.read(|connection| {
            let tiles = tiles_of(connection, &range)?;
            self.reporting(&tiles, cells::totals(connection, &tiles))
        })
    }

    /// Alerts must not go blind for a day over one damaged cell.
    fn usual(&self, range: Range<Nanos>) -> Result<Summary, Error> {
        self.read(|connection| {
            let totals = |tiles: &[_]| cells::totals(connection, tiles);
            Ok(cells::of_the_sound(connection, &tiles_of(connection, &range)?, totals)?.0)
        })
    }
}

impl Store {
    fn reporting<T>(&self, places: &[Place], outcome: Result<T, Error>) -> Result<T, Error> {
        let Err(Error::Damaged(_)) = outcome else { return outcome };
        self.suspect(places);
        Err(Error::DamagedSummary)
    }

    /// Has the upkeep look for damage in these cells.
    pub(crate) fn suspect(&self, places: &[Place]) {
        self.suspects.lock().unwrap_or_else(PoisonError::into_inner).extend(places);
    }
}

fn tiles_of(connection: &Connection, range: &Range<Nanos>) -> Result<Vec<Place>, Error> {
    cells::tiles(connection, &seconds_of(&within_time(range)), HOUR)
}

/// With the first second whose requests it stands for.
fn extract(
    connection: &Connection,
    query: &Query,
    slices: Slices,
) -> Result<(Extract, Second), Error> {
    let range = within_time(&query.range);
    let seconds = seconds_of(&range);
    let (scrapes, extent) = (scrapes::read(connection, &range)?, extent(connection)?);
    let blank = Extract { scrapes, extent, ..Extract::default() };
    let is_final = cells::any_sealed(connection, &seconds)?;
    for context in [CONTEXT, 0].into_iter().filter(|_| !is_final) {
        let widened = seconds.start - context..seconds.end + context;
        if let Some(selection) =
            TraceSelection::of(connection, &widened, query.max_spans, |_| true)?
        {
            let (otlp, damaged) = selection.gather(connection, 2 * query.max_spans, |_| true)?;
            return Ok((Extract { otlp, ..blank }.lacking(damaged, Loss::Damaged), widened.start));
        }
    }
    let reason = if is_final { SampleReason::Retention } else { SampleReason::LongRange };
    let Extract { scrapes, extent, .. } = blank;
    // One request is read with its own spans, which would count as no part of the sample.
    let has_slices = slices == Slices::With && !is_final && query.trace.is_none();
    let unsettled = extent.filter(|_| has_slices).map(|[_, last]| second_of(last) - CONTEXT);
    let sample = sample(connection, &seconds, query, reason, unsettled)?;
    Ok((Extract { scrapes, extent, ..sample }, seconds.start))
}

fn within_time(range: &Range<Nanos>) -> Range<Nanos> {
    range.start.clamp(0, MAX_INSTANT)..range.end.clamp(0, MAX_INSTANT)
}

fn seconds_of(range: &Range<Nanos>) -> Range<Second> {
    second_of(range.start)..second_of(range.end - 1) + 1
}

/// Cells know only whole seconds, and batches may be newer or older than all of them.
fn extent(connection: &Connection) -> Result<Option<[Nanos; 2]>, Error> {
    let (first, last): (Option<Nanos>, Option<Nanos>) = connection.query_row(
        "SELECT min(first), max(last) FROM (
             SELECT (SELECT first_start FROM batches ORDER BY last_end LIMIT 1) AS first,
                    (SELECT max(last_end) FROM batches) AS last
             UNION ALL SELECT (SELECT min(start) FROM cells WHERE width = 1) * ?1,
                    (SELECT max(start) + 1 FROM cells WHERE width = 1) * ?1
             UNION ALL SELECT min(start) * ?1, (max(start) + 60) * ?1
                    FROM cells INDEXED BY sealed_cells WHERE is_sealed AND width = 60)",
        [SECOND],
        |row| row.try_into(),
    )?;
    Ok(first.zip(last).map(Into::into))
}

/// With `unsettled`, slices are taken from the time before that second.
fn sample(
    connection: &Connection,
    seconds: &Range<Second>,
    query: &Query,
    reason: SampleReason,
    unsettled: Option<Second>,
) -> Result<Extract, Error> {
    let coarsest = cells::tiles(connection, seconds, HOUR)?;
    let length: Second = coarsest.iter().map(|tile| tile.width).sum();
    let tiles = cells::tiles(connection, seconds, (length / MIN_CELLS).max(1))?;
    let most = if unsettled.is_some() { MAX_SAMPLE_SPANS_WITH_SLICES } else { MAX_SAMPLE_SPANS };
    let max_spans = query.max_spans.min(most);
    let draw = |tiles: &[_]| cells::sample(connection, tiles, |_, _| true, |_| max_spans);
    let (sample, damaged) = cells::of_the_sound(connection, &tiles, draw)?;
    let drawn_spans = otlp::spans(&sample.traces).count() as u64;
    let room = query.max_spans - max_spans;
    let slices = (unsettled.filter(|_| room > 0))
        .map(|unsettled| slices::read(connection, (&sample, &tiles), unsettled, room));
    let (in_slices, selection) = slices.transpose()?.flatten().unzip();
    let mut otlp = sample.traces;
    otlp.extend(in_slices.unwrap_or_default());
    let is_picked = |trace: &TraceId| sample.picks.iter().any(|pick| pick.trace() == *trace);
    if let Some(key) = query.trace.filter(|trace| !is_picked(trace)).map(trace_key)
        && let Some(selection) =
            TraceSelection::of(connection, seconds, u64::MAX, |other| other == key)?
    {
        otlp.extend(selection.gather(connection, query.max_spans, |_| true)?.0);
    }
    let digested: i64 = setting(connection, DIGESTED)?.unwrap_or(0);
    let pending_spans: i64 = connection.query_row(
        "SELECT coalesce(sum(spans), 0) FROM batches NOT INDEXED
         WHERE id > ? AND last_end >= ? AND first_start < ?",
        [digested, seconds.start * SECOND, seconds.end * SECOND],
        |row| row.get(0),
    )?;
    let weighted = sample.picks.iter().filter(|pick| pick.factor != 1.0);
    let weights = BTreeMap::from_iter(weighted.map(|pick| (pick.trace(), pick.factor)));
    let (spans, pending_spans) = (sample.spans, pending_spans as u64);
    // The sample of a quiet service has all its requests.
    let kept_spans = if weights.is_empty() { spans } else { drawn_spans };
    let sample = Some(SampleSize { reason, spans, kept_spans });
    // A selection carries the weights itself.
    let weights = if selection.is_some() { BTreeMap::new() } else { weights };
    let coverage = SourceCoverage { sample, selection, pending_spans, ..SourceCoverage::default() };
    Ok(Extract { otlp, coverage, weights, ..Extract::default() }
        .lacking(Loss::Late.count(connection, seconds)?, Loss::Late)
        .lacking(Loss::Damaged.count(connection, seconds)?.max(damaged), Loss::Damaged))
}
