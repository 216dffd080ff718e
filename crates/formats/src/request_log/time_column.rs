//! Reads one column of instants or durations.

use tailsight_model::Nanos;
use tailsight_model::quantile::upper_median;
use tailsight_model::time::{MAX_DURATION, MAX_INSTANT, SECOND, Unit};
use tailsight_report::Flag;

use super::meaning::Meaning;
use super::numbers::DecimalMark;
use super::statistics::most;
use super::table::{Column, Content, Table, UNITS};
use crate::row::{Row, quoted};
use crate::timestamp::{DateOrder, parse_date_and_time};

/// An epoch time before 2000 is in another unit than its column.
const MIN_EPOCH: Nanos = 946_684_800 * SECOND;

/// An error if the row was skipped; else the first value that was left out, if any was.
pub(super) type RowResult<'a> = Result<Option<Fault<'a>>, Fault<'a>>;

/// Why a row or one of its values cannot be used. It is put into words only if it is shown.
#[derive(Clone, Copy, Debug)]
pub(super) enum Fault<'a> {
    Unreadable(&'a TimeColumn),
    Missing(&'a TimeColumn),
    Backwards(&'a TimeColumn),
    Other(&'static str),
}

impl Fault<'_> {
    pub(super) fn describe(self, row: &Row) -> String {
        match self {
            Fault::Unreadable(column) => {
                let cell = quoted(row.cell(column.idx));
                format!("{cell} in `{}` is not a usable time", column.title)
            }
            Fault::Missing(column) => format!("`{}` has no value", column.title),
            Fault::Backwards(column) => format!("`{}` is out of order", column.title),
            Fault::Other(text) => text.to_owned(),
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct TimeColumn {
    pub idx: usize,
    pub title: String,
    /// Of cells that are bare numbers.
    pub unit: Option<Unit>,
    pub content: Content,
    /// The dates could have their day or their month first.
    pub has_doubtful_dates: bool,
    is_instant: bool,
    date_order: DateOrder,
    decimal_mark: DecimalMark,
}

impl TimeColumn {
    pub(super) fn new(table: &Table, column: &Column) -> TimeColumn {
        let (date_order, has_doubtful_dates) = match column.content {
            Content::Dates => date_order(table, column.idx),
            _ => (DateOrder::MonthFirst, false),
        };
        TimeColumn {
            idx: column.idx,
            title: column.header.title.clone(),
            unit: match column.content {
                Content::Epoch(unit) => Some(unit),
                _ => column.header.unit,
            },
            content: column.content,
            has_doubtful_dates,
            is_instant: matches!(column.meaning, Meaning::Instant(_)),
            date_order,
            decimal_mark: table.decimal_mark,
        }
    }

    /// A JSON key of which no cell has been seen.
    pub(super) fn of_late_key(column: &Column, unit: Unit) -> TimeColumn {
        let table =
            Table { columns: Vec::new(), rows: Vec::new(), decimal_mark: DecimalMark::Point };
        TimeColumn { unit: Some(unit), ..TimeColumn::new(&table, column) }
    }

    pub(super) fn lacks_unit(&self) -> bool {
        self.unit.is_none() && self.content == Content::Numbers
    }

    #[inline]
    pub(super) fn read(&self, row: &Row) -> Result<Option<Nanos>, Fault<'_>> {
        let Some(cell) = row.value(self.idx) else { return Ok(None) };
        let amount = || self.decimal_mark.duration(cell, self.unit);
        let (time, range) = match self.content {
            Content::Dates => (parse_date_and_time(cell, self.date_order), MIN_EPOCH..=MAX_INSTANT),
            Content::Epoch(_) => match amount() {
                Some(..=0) => return Ok(None),
                time => (time, MIN_EPOCH..=MAX_INSTANT),
            },
            _ if self.is_instant => (amount(), -MAX_INSTANT..=MAX_INSTANT),
            _ => (amount().or_else(|| self.sum_of_list(cell)), 0..=MAX_DURATION),
        };
        time.filter(|time| range.contains(time)).map(Some).ok_or(Fault::Unreadable(self))
    }

    /// A proxy lists the time of each attempt, as in `0.521, 0.016`.
    #[cold]
    fn sum_of_list(&self, cell: &[u8]) -> Option<Nanos> {
        let items = str::from_utf8(cell).ok().filter(|cell| cell.contains(", "))?.split(", ");
        let mut times = items.map(|it| DecimalMark::Point.duration(it.as_bytes(), self.unit));
        times.try_fold(0, |sum: Nanos, time| sum.checked_add(time?))
    }

    #[inline]
    pub(super) fn require(&self, row: &Row) -> Result<Nanos, Fault<'_>> {
        self.read(row)?.ok_or(Fault::Missing(self))
    }

    pub(super) fn get(&self, row: &Row) -> Option<Nanos> {
        self.read(row).ok().flatten()
    }

    pub(super) fn times<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = Nanos> + 'a {
        table.rows.iter().filter_map(|row| self.get(row))
    }

    /// The step to which the column was rounded: a power of ten, at most a second.
    pub(super) fn resolution(&self, table: &Table) -> Nanos {
        let coarsest = self.unit.filter(|_| !self.is_instant).map_or(SECOND, Unit::nanos);
        self.times(table).fold(coarsest.min(SECOND), |mut step, time| {
            while time % step != 0 {
                step /= 10;
            }
            step
        })
    }
}

/// The unit in which bare numbers come to between `low` and `high` times their known lengths.
/// Units are a thousand apart, so at most one fits.
pub(super) fn unit_that_fits(pairs: &[(f64, Nanos)], low: f64, high: f64) -> Option<Unit> {
    UNITS.into_iter().find(|unit| {
        let pairs = pairs.iter().filter(|&&(_, known)| known > 0);
        most(pairs.map(|&(bare, known)| {
            (low..=high).contains(&(bare * unit.nanos() as f64 / known as f64))
        }))
    })
}

pub(super) fn ambiguous_unit<'a>(columns: impl Iterator<Item = &'a TimeColumn>) -> String {
    format!(
        "the unit of {} is ambiguous. Give it with {} ms|us|ns|s, or put it in the name, as in \
         `latency_ms`",
        titles(columns),
        Flag::Unit
    )
}

pub(super) fn titles<'a>(columns: impl Iterator<Item = &'a TimeColumn>) -> String {
    columns.map(|column| format!("`{}`", column.title)).collect::<Vec<_>>().join(", ")
}

/// The order in which more dates are valid, else the one that keeps them closer together; and
/// whether the other order would do as well and give other dates.
fn date_order(table: &Table, column: usize) -> (DateOrder, bool) {
    let read = |order| -> Vec<Nanos> {
        table.values(column).filter_map(|cell| parse_date_and_time(cell, order)).collect()
    };
    let (month_first, day_first) = (read(DateOrder::MonthFirst), read(DateOrder::DayFirst));
    let badness = |times: &[Nanos]| {
        let middle = upper_median(times.iter().copied()).unwrap_or(0);
        (std::cmp::Reverse(times.len()), times.iter().map(|time| time.abs_diff(middle)).max())
    };
    let is_day_first = badness(&day_first) < badness(&month_first);
    let is_doubtful = month_first.len() == day_first.len() && month_first != day_first;
    (if is_day_first { DateOrder::DayFirst } else { DateOrder::MonthFirst }, is_doubtful)
}
