//! A row's instants: which share a clock, in what order they come, and which dates the row.

use foldhash::HashSet;
use tailsight_model::time::{SECOND, Unit};
use tailsight_model::{Clock, Nanos};

use super::meaning::{self, Edge, Meaning};
use super::row::{Row, quoted};
use super::statistics::{median, most, nearly_all};
use super::table::{Column, Content, Table};
use super::time_column::{Fault, TimeColumn, ambiguous_unit, titles, unit_that_fits};

/// Instants of one request that usually lie further apart are on different clocks.
const MAX_USUAL_GAP: Nanos = 3600 * SECOND;
/// Ordering them takes time quadratic in their number.
const MAX_INSTANTS: usize = 128;
pub(super) const QUEUED: &[&str] = &["queued", "enqueued", "enqueue"];

#[derive(Clone, Debug)]
pub(super) struct Mark {
    pub column: TimeColumn,
    pub edge: Edge,
    pub label: String,
    /// The other end of a stage that has both, as an index into the series.
    pub partner: Option<usize>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Timeline {
    /// None, or two or more on one clock, in their usual order.
    pub series: Vec<Mark>,
    /// Dates the row, if the series does not.
    pub anchor: Option<Mark>,
    /// On the series' clock.
    pub first_output: Option<TimeColumn>,
    pub clock: Clock,
}

/// What is known before the timeline is settled.
pub(super) struct Hints<'a> {
    pub unit: Option<Unit>,
    /// A total with a known unit.
    pub total: Option<&'a TimeColumn>,
    pub has_durations: bool,
}

impl Timeline {
    pub(super) fn settle(
        table: &Table,
        hints: &Hints,
        notes: &mut Vec<String>,
    ) -> Result<Timeline, String> {
        let marks = table.columns.iter().filter_map(|column| mark(table, column, notes));
        let (wall, mut own): (Vec<Mark>, Vec<Mark>) =
            marks.partition(|mark| mark.column.content.is_wall_time());
        settle_units(table, &mut own, &wall, hints, notes)?;

        let (wall_series, own_series) = (series(table, &wall, notes), series(table, &own, notes));
        let is_on_wall = !wall_series.is_empty() && wall_series.len() >= own_series.len();
        let mut series = if is_on_wall { wall_series } else { own_series };
        let earliest = |marks: &[Mark]| {
            let key = |mark: &&Mark| (mark.edge, median(mark.column.times(table)));
            marks.iter().min_by_key(key).cloned()
        };
        own.retain(|mark| series.is_empty() && mark.edge <= Edge::End);
        let anchor = earliest(&wall).filter(|_| !is_on_wall).or_else(|| earliest(&own));

        let is_first_token = |mark: &Mark| mark.label == "first_token";
        let first_output = series.iter().find(|mark| is_first_token(mark) || is_first_reply(mark));
        let first_output = first_output.map(|mark| mark.column.clone());
        if series.len() > 2 {
            series.retain(|mark| !is_first_reply(mark));
        }
        pair_up(&mut series);
        let mut timeline = Timeline { series, anchor, first_output, clock: Clock::Absent };
        timeline.clock = timeline.settle_clock(table, notes)?;
        timeline.check_length(table, hints)?;
        Ok(timeline)
    }

    /// The column that says when a row happened.
    pub(super) fn dating_column(&self) -> Option<&TimeColumn> {
        self.anchor.as_ref().or(self.series.first()).map(|mark| &mark.column)
    }

    /// The first and last instants of the series, each on its own clock. `times` gets all of them.
    #[inline]
    pub(super) fn read_series(
        &self,
        row: &Row,
        times: &mut Vec<Option<Nanos>>,
    ) -> Result<(Nanos, Result<Nanos, Fault<'_>>), Fault<'_>> {
        times.clear();
        let [first, .., last] = &self.series[..] else {
            return Ok((0, Err(Fault::Other("no time is given"))));
        };
        for mark in &self.series {
            // Zero, long after the clock started, stands for "never".
            let has_started = times.first().is_some_and(|time| *time > Some(0));
            times.push(mark.column.read(row)?.filter(|&time| time > 0 || !has_started));
        }
        let present = || times.iter().flatten().copied();
        let start = if first.partner.is_some() { present().min() } else { times[0] };
        let is_open = |(idx, mark): &(usize, &Mark)| {
            times[*idx].is_none() && mark.partner.is_some_and(|other| times[other].is_some())
        };
        let end = match self.series.iter().enumerate().find(is_open) {
            _ if last.partner.is_none() => times[times.len() - 1].ok_or(&last.column),
            Some((_, mark)) => Err(&mark.column),
            None => present().max().ok_or(&last.column),
        };
        let start = start.ok_or(Fault::Missing(&first.column))?;
        let end = end.map_err(Fault::Missing);
        Ok((
            start,
            end.and_then(
                |end| if end < start { Err(Fault::Backwards(&last.column)) } else { Ok(end) },
            ),
        ))
    }

    /// From the first instant to the last.
    pub(super) fn length(&self, row: &Row) -> Option<Nanos> {
        let (start, end) = self.read_series(row, &mut Vec::new()).ok()?;
        Some(end.ok()? - start)
    }

    /// When a row of this `length` starts, given the first instant of its series.
    #[inline]
    pub(super) fn start(
        &self,
        row: &Row,
        origin: Nanos,
        length: Nanos,
    ) -> Result<Nanos, Fault<'_>> {
        match &self.anchor {
            Some(mark) if mark.edge == Edge::End => {
                Ok(mark.column.require(row)?.saturating_sub(length))
            }
            Some(mark) => mark.column.require(row),
            None => Ok(origin),
        }
    }

    pub(super) fn resolution(&self, table: &Table) -> Nanos {
        self.series.iter().map(|mark| mark.column.resolution(table)).max().unwrap_or(0)
    }

    /// Whether the series is in whole seconds, and most rows last only a few.
    pub(super) fn is_too_coarse(&self, table: &Table) -> bool {
        let lengths = table.rows.iter().filter_map(|row| self.length(row));
        let is_in_seconds = |mark: &Mark| {
            mark.column.content.is_wall_time() && mark.column.resolution(table) == SECOND
        };
        self.series.iter().all(is_in_seconds) && most(lengths.map(|length| length < 3 * SECOND))
    }

    fn settle_clock(&self, table: &Table, notes: &mut Vec<String>) -> Result<Clock, String> {
        let doubt = |column: &TimeColumn| {
            let example = quoted(table.values(column.idx).next().unwrap_or(b""));
            format!("{example} in `{}` may have its day or its month first", column.title)
        };
        let remedy = "Write dates as 2026-03-14 10:00:00";
        if let Some(mark) = self.series.iter().find(|mark| mark.column.has_doubtful_dates) {
            return Err(format!("{}. {remedy}", doubt(&mark.column)));
        }
        let Some(column) = self.dating_column() else { return Ok(Clock::Absent) };
        if column.has_doubtful_dates {
            notes.push(format!("{}, so the dates only order the rows. {remedy}", doubt(column)));
            return Ok(Clock::Monotonic);
        }
        Ok(if column.content.is_wall_time() {
            Clock::Wall
        } else if table.rows.len() > 1 && column.times(table).all(|time| time == 0) {
            Clock::Absent
        } else {
            Clock::Monotonic
        })
    }

    /// Nanoseconds since boot can have the size of milliseconds since 1970.
    fn check_length(&self, table: &Table, hints: &Hints) -> Result<(), String> {
        let is_inferred = |mark: &Mark| {
            matches!(mark.column.content, Content::Epoch(_))
                && table.columns[mark.column.idx].header.unit.is_none()
        };
        let usual = median(table.rows.iter().filter_map(|row| self.length(row)));
        if hints.total.is_none()
            && usual > Some(MAX_USUAL_GAP)
            && self.series.iter().any(is_inferred)
        {
            return Err(format!(
                "the unit of {} is ambiguous: as epoch times they make requests last for hours. \
                 Put it in the names, as in `start_ns`",
                titles(self.series.iter().map(|mark| &mark.column))
            ));
        }
        if !hints.has_durations && usual == Some(0) {
            return Err(format!(
                "{} are equal in most rows, so they are too coarse to give durations. Export them \
                 in full: a spreadsheet rounds long numbers and hides fractions of a second",
                titles(self.series.iter().map(|mark| &mark.column))
            ));
        }
        Ok(())
    }
}

fn mark(table: &Table, column: &Column, notes: &mut Vec<String>) -> Option<Mark> {
    let Meaning::Instant(edge) = column.meaning else { return None };
    let example = table.values(column.idx).next()?;
    if column.content == Content::Text {
        if example.contains(&b':') {
            notes.push(format!(
                "{} in `{}` is not a date and time that Tailsight reads, so the column was not \
                 used. Write it as 2026-03-14T10:00:00.120Z",
                quoted(example),
                column.header.title
            ));
        }
        return None;
    }
    let label = meaning::instant_label(&column.header, edge);
    Some(Mark { column: TimeColumn::new(table, column), edge, label, partner: None })
}

/// Finds the unit of instants that are bare numbers on a clock of their own, or leaves them out.
fn settle_units(
    table: &Table,
    own: &mut Vec<Mark>,
    wall: &[Mark],
    hints: &Hints,
    notes: &mut Vec<String>,
) -> Result<(), String> {
    let bare: Vec<&Mark> = own.iter().filter(|mark| mark.column.lacks_unit()).collect();
    let Some(first) = bare.first() else { return Ok(()) };
    let against_total = table.rows.iter().filter_map(|row| {
        let numbers = bare.iter().filter_map(|mark| table.number(row, mark.column.idx));
        Some((spread(numbers)?, hints.total?.get(row)?))
    });
    // Two clocks advance alike from row to row.
    let against_wall = table.rows.iter().zip(table.rows.iter().skip(table.rows.len() / 2));
    let against_wall = against_wall.filter_map(|(early, late)| {
        let (wall, idx) = (&wall.first()?.column, first.column.idx);
        let advance = table.number(late, idx)? - table.number(early, idx)?;
        Some((advance, wall.get(late)? - wall.get(early)?))
    });
    let unit = unit_that_fits(&against_total.collect::<Vec<_>>(), 0.5, 2.0)
        .or_else(|| unit_that_fits(&against_wall.collect::<Vec<_>>(), 0.5, 2.0))
        .or(hints.unit);
    if unit.is_none() {
        let message = ambiguous_unit(bare.iter().map(|mark| &mark.column));
        let is_needed = bare.len() > 1 && hints.total.is_none();
        if is_needed || !hints.has_durations && wall.len() < 2 {
            return Err(message);
        }
        if wall.is_empty() || bare.len() > 1 {
            notes.push(format!("some timestamps were not used: {message}"));
        }
        own.retain(|mark| !mark.column.lacks_unit());
    }
    own.iter_mut().for_each(|mark| mark.column.unit = mark.column.unit.or(unit));
    Ok(())
}

/// A milestone, and no boundary between stages.
fn is_first_reply(mark: &Mark) -> bool {
    mark.label == "first_response"
}

fn spread(numbers: impl Iterator<Item = f64> + Clone) -> Option<f64> {
    Some(numbers.clone().reduce(f64::max)? - numbers.reduce(f64::min)?)
}

/// Those of one clock's `marks` that belong to the request, in their usual order.
fn series(table: &Table, marks: &[Mark], notes: &mut Vec<String>) -> Vec<Mark> {
    let precedes_the_rest = |stamp: &Mark| {
        nearly_all(table.rows.iter().filter_map(|row| {
            let others = marks.iter().filter(|mark| mark.edge != Edge::Stamp);
            Some(stamp.column.get(row)? <= others.filter_map(|mark| mark.column.get(row)).min()?)
        }))
    };
    // A plain timestamp beside a start, or coarser than the rest, says when the line was written.
    let opens = |stamp: &Mark| {
        let has_start = marks.iter().any(|mark| mark.edge == Edge::Start);
        let finest = marks.iter().map(|mark| mark.column.resolution(table)).min();
        let is_coarse = stamp.column.resolution(table) == SECOND && finest < Some(SECOND);
        let has_stage_start = marks.iter().any(|mark| mark.edge == Edge::StageStart);
        !(has_start || is_coarse && has_stage_start) && precedes_the_rest(stamp)
    };
    let mut seen = HashSet::default();
    let mut kept: Vec<&Mark> = marks.iter().filter(|m| m.edge != Edge::Stamp || opens(m)).collect();
    kept.retain(|mark| seen.insert((mark.edge as u8, &mark.label)));
    kept.truncate(MAX_INSTANTS);

    // Instants are compared in the rows that have both: some occur only in the slow requests.
    let times: Vec<Vec<Option<Nanos>>> = kept
        .iter()
        .map(|mark| table.rows.iter().map(|row| mark.column.get(row)).collect())
        .collect();
    let gaps = |from: usize, to: usize| {
        times[from].iter().zip(&times[to]).filter_map(|(&from, &to)| Some(to? - from?))
    };
    let precedes = |early, late| most(gaps(early, late).map(|gap| gap > 0));
    let all = || 0..kept.len();
    let with_edge = |edges: &'static [Edge]| {
        let kept = &kept;
        all().filter(move |&idx| edges.contains(&kept[idx].edge))
    };
    let Some(reference) = all().min_by_key(|&idx| kept[idx].edge) else { return Vec::new() };
    let belongs = |&idx: &usize| {
        let mark = kept[idx];
        let lies_beyond = |edges, is_beyond: &dyn Fn(usize) -> bool| {
            with_edge(edges).next().is_some() && with_edge(edges).all(is_beyond)
        };
        let is_early = lies_beyond(&[Edge::Start, Edge::Stamp], &|start| precedes(idx, start));
        let may_be_early = mark.edge != Edge::Event || QUEUED.contains(&&*mark.label);
        let is_late = lies_beyond(&[Edge::End], &|end| precedes(end, idx));
        let is_far = most(gaps(reference, idx).map(|gap| gap.abs() > MAX_USUAL_GAP));
        mark.edge <= Edge::End || (may_be_early || !is_early) && !is_late && !is_far
    };
    let (mut inside, outside): (Vec<usize>, Vec<usize>) = all().partition(belongs);
    if !outside.is_empty() {
        notes.push(format!(
            "{} mostly lies outside the request, or on another clock, and was not used. Log all \
             instants of a request from one clock",
            titles(outside.iter().map(|&idx| &kept[idx].column))
        ));
    }
    if inside.len() < 2 {
        return Vec::new();
    }
    // Of instants that coincide, starts come first and the end last.
    inside.sort_by_cached_key(|&idx| {
        let n_before = all().filter(|&other| precedes(other, idx)).count();
        (n_before, kept[idx].edge > Edge::Stamp, kept[idx].edge == Edge::End)
    });
    let mut series: Vec<Mark> = inside.into_iter().map(|idx| kept[idx].clone()).collect();
    // An end that mostly comes before its start is an error to report, and no reason to swap them.
    if series[0].edge == Edge::End {
        series.sort_by_key(|mark| mark.edge == Edge::End);
    }
    series
}

fn pair_up(series: &mut [Mark]) {
    for idx in 0..series.len() {
        let wanted = match series[idx].edge {
            Edge::StageStart => Edge::StageEnd,
            Edge::StageEnd => Edge::StageStart,
            _ => continue,
        };
        let is_partner = |other: &Mark| other.edge == wanted && other.label == series[idx].label;
        series[idx].partner = series.iter().position(is_partner);
    }
}
