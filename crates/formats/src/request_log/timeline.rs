//! A row's instants: which share a clock, which dates the row, and what a row says of them.

use tailsight_model::quantile::upper_median;
use tailsight_model::time::SECOND;
use tailsight_model::{Clock, Nanos};

use super::instants::{
    Hints, InstantColumn, MAX_USUAL_GAP, instant, is_first_reply, pair_up, series, settle_units,
};
use super::meaning::Edge;
use super::statistics::most;
use super::table::{Content, Table};
use super::time_column::{Fault, TimeColumn, titles};
use crate::row::{Row, quoted};

#[derive(Clone, Debug, Default)]
pub(super) struct Timeline {
    /// None, or two or more on one clock, in their usual order.
    pub series: Vec<InstantColumn>,
    /// Dates the row, if the series does not.
    pub anchor: Option<InstantColumn>,
    /// On the series' clock.
    pub first_output: Option<TimeColumn>,
    pub clock: Clock,
}

impl Timeline {
    pub(super) fn settle(
        table: &Table,
        hints: &Hints,
        notes: &mut Vec<String>,
    ) -> Result<Timeline, String> {
        let instants = table.columns.iter().filter_map(|column| instant(table, column, notes));
        let (wall, mut own): (Vec<InstantColumn>, Vec<InstantColumn>) =
            instants.partition(|instant| instant.column.content.is_wall_time());
        settle_units(table, &mut own, &wall, hints, notes)?;

        let (wall_series, own_series) = (series(table, &wall, notes), series(table, &own, notes));
        let is_on_wall = !wall_series.is_empty() && wall_series.len() >= own_series.len();
        let mut series = if is_on_wall { wall_series } else { own_series };
        let earliest = |instants: &[InstantColumn]| {
            let key = |instant: &&InstantColumn| {
                (instant.edge, upper_median(instant.column.times(table)))
            };
            instants.iter().min_by_key(key).cloned()
        };
        own.retain(|instant| series.is_empty() && instant.edge <= Edge::End);
        let anchor = earliest(&wall).filter(|_| !is_on_wall).or_else(|| earliest(&own));

        let is_first_token = |instant: &InstantColumn| instant.label == "first_token";
        let first_output =
            series.iter().find(|instant| is_first_token(instant) || is_first_reply(instant));
        let first_output = first_output.map(|instant| instant.column.clone());
        if series.len() > 2 {
            series.retain(|instant| !is_first_reply(instant));
        }
        pair_up(&mut series);
        let mut timeline = Timeline { series, anchor, first_output, clock: Clock::Absent };
        timeline.clock = timeline.settle_clock(table, notes)?;
        timeline.check_length(table, hints)?;
        Ok(timeline)
    }

    /// The column that says when a row happened.
    pub(super) fn dating_column(&self) -> Option<&TimeColumn> {
        self.anchor.as_ref().or(self.series.first()).map(|instant| &instant.column)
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
        for instant in &self.series {
            // Zero, long after the clock started, stands for "never".
            let has_started = times.first().is_some_and(|time| *time > Some(0));
            times.push(instant.column.read(row)?.filter(|&time| time > 0 || !has_started));
        }
        let present = || times.iter().flatten().copied();
        let start = if first.partner.is_some() { present().min() } else { times[0] };
        let is_open = |(idx, instant): &(usize, &InstantColumn)| {
            times[*idx].is_none() && instant.partner.is_some_and(|other| times[other].is_some())
        };
        let end = match self.series.iter().enumerate().find(is_open) {
            _ if last.partner.is_none() => times[times.len() - 1].ok_or(&last.column),
            Some((_, instant)) => Err(&instant.column),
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
            Some(instant) if instant.edge == Edge::End => {
                Ok(instant.column.require(row)?.saturating_sub(length))
            }
            Some(instant) => instant.column.require(row),
            None => Ok(origin),
        }
    }

    pub(super) fn resolution(&self, table: &Table) -> Nanos {
        self.series.iter().map(|instant| instant.column.resolution(table)).max().unwrap_or(0)
    }

    /// Whether the series is in whole seconds, and most rows last only a few.
    pub(super) fn is_too_coarse(&self, table: &Table) -> bool {
        let lengths = table.rows.iter().filter_map(|row| self.length(row));
        let is_in_seconds = |instant: &InstantColumn| {
            instant.column.content.is_wall_time() && instant.column.resolution(table) == SECOND
        };
        self.series.iter().all(is_in_seconds) && most(lengths.map(|length| length < 3 * SECOND))
    }

    fn settle_clock(&self, table: &Table, notes: &mut Vec<String>) -> Result<Clock, String> {
        let doubt = |column: &TimeColumn| {
            let example = quoted(table.values(column.idx).next().unwrap_or(b""));
            format!("{example} in `{}` may have its day or its month first", column.title)
        };
        let remedy = "Write dates as 2026-03-14 10:00:00";
        if let Some(instant) = self.series.iter().find(|instant| instant.column.has_doubtful_dates)
        {
            return Err(format!("{}. {remedy}", doubt(&instant.column)));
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
        let is_inferred = |instant: &InstantColumn| {
            matches!(instant.column.content, Content::Epoch(_))
                && table.columns[instant.column.idx].header.unit.is_none()
        };
        let usual = upper_median(table.rows.iter().filter_map(|row| self.length(row)));
        if hints.total.is_none()
            && usual > Some(MAX_USUAL_GAP)
            && self.series.iter().any(is_inferred)
        {
            return Err(format!(
                "the unit of {} is ambiguous: as epoch times they make requests last for hours. \
                 Put it in the names, as in `start_ns`",
                titles(self.series.iter().map(|instant| &instant.column))
            ));
        }
        if !hints.has_durations && usual == Some(0) {
            return Err(format!(
                "{} are equal in most rows, so they are too coarse to give durations. Export them \
                 in full: a spreadsheet rounds long numbers and hides fractions of a second",
                titles(self.series.iter().map(|instant| &instant.column))
            ));
        }
        Ok(())
    }
}
