//! The head of a log: its columns, what each holds, and the rows from which the layout is settled.

use tailsight_model::time::Unit;

use super::clocks;
use super::header::Header;
use super::meaning::{self, Edge, Meaning};
use super::numbers::{DecimalMark, is_duration, is_number};
use super::statistics::nearly_all;
use crate::Stamp;
use crate::row::Row;
use crate::timestamp::{DateOrder, parse_date_and_time};

pub(super) const MAX_SAMPLE_ROWS: usize = 2000;
/// From 2001 to 2039. Times of seconds, milliseconds, microseconds and nanoseconds do not overlap.
pub(super) const EPOCH_SECONDS: std::ops::Range<f64> = 1e9..2.2e9;
pub(super) const UNITS: [Unit; 4] =
    [Unit::Seconds, Unit::Milliseconds, Unit::Microseconds, Unit::Nanoseconds];

/// What most of a column's cells are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Content {
    Empty,
    Numbers,
    /// Numbers of this unit since 1970.
    Epoch(Unit),
    /// Each cell has its own unit.
    Durations,
    Dates,
    Text,
}

impl Content {
    pub(super) fn is_wall_time(self) -> bool {
        matches!(self, Content::Epoch(_) | Content::Dates)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Column {
    pub idx: usize,
    pub header: Header,
    pub meaning: Meaning,
    pub content: Content,
}

impl Column {
    pub(super) fn new(idx: usize, header: Header) -> Column {
        Column { idx, meaning: Meaning::of(&header), header, content: Content::Empty }
    }
}

#[derive(Clone)]
pub(super) struct Table {
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
    pub decimal_mark: DecimalMark,
}

impl Table {
    /// Checks what the names say against what the cells hold.
    pub(super) fn new(
        mut columns: Vec<Column>,
        rows: Vec<Row>,
        commas_are_likely: bool,
    ) -> Result<Table, String> {
        find_nested_total(&mut columns);
        let times = columns.iter().filter(|column| column.meaning.is_time());
        let cells = times.flat_map(|column| rows.iter().filter_map(|row| row.value(column.idx)));
        let decimal_mark = DecimalMark::settle(cells, commas_are_likely)?;
        let mut table = Table { columns, rows, decimal_mark };
        for idx in 0..table.columns.len() {
            table.columns[idx].content = table.content(&table.columns[idx]);
            table.columns[idx].meaning = meaning_given_content(&table.columns[idx]);
        }
        table.prefer_plain_ids();
        table.settle_bare_id();
        table.settle_bare_time();
        table.find_instants_among_durations();
        clocks::find_among_durations(&mut table);
        clocks::settle_bookkeeping(&mut table);
        Ok(table)
    }

    /// With its plain timestamp as a start or an end, unless another column is that.
    pub(super) fn stamped_at(&self, stamp: Stamp) -> Table {
        let edge = Meaning::Instant(if stamp == Stamp::Start { Edge::Start } else { Edge::End });
        let mut table = self.clone();
        if let (Some(idx), None) = (self.first(Meaning::Instant(Edge::Stamp)), self.first(edge)) {
            table.columns[idx].meaning = edge;
        }
        table
    }

    pub(super) fn all(&self, meaning: Meaning) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(move |column| column.meaning == meaning)
    }

    pub(super) fn first(&self, meaning: Meaning) -> Option<usize> {
        self.all(meaning).next().map(|column| column.idx)
    }

    pub(super) fn values(&self, column: usize) -> impl Iterator<Item = &[u8]> {
        self.rows.iter().filter_map(move |row| row.value(column))
    }

    pub(super) fn number(&self, row: &Row, column: usize) -> Option<f64> {
        self.decimal_mark.number(row.value(column)?)
    }

    pub(super) fn numbers(&self, column: usize) -> impl Iterator<Item = f64> {
        self.rows.iter().filter_map(move |row| self.number(row, column))
    }

    fn content(&self, column: &Column) -> Content {
        let n_values = self.values(column.idx).count();
        let count = |test: fn(&[u8]) -> bool| self.values(column.idx).filter(|c| test(c)).count();
        let (n_numbers, n_durations) = (count(is_number), count(is_duration));
        if n_values == 0 {
            Content::Empty
        } else if 2 * (n_numbers + n_durations) < n_values {
            if 2 * count(is_date) >= n_values { Content::Dates } else { Content::Text }
        } else if n_durations > self.numbers(column.idx).filter(|&number| number != 0.0).count() {
            Content::Durations
        } else {
            self.epoch_unit(column).map_or(Content::Numbers, Content::Epoch)
        }
    }

    fn epoch_unit(&self, column: &Column) -> Option<Unit> {
        let header = &column.header;
        let may_be_instant = match column.meaning {
            Meaning::Instant(_) => !header.has_any(&["mono", "monotonic"]),
            Meaning::Unknown | Meaning::Aside if header.parent().is_none() => {
                meaning::mentions_time(header) || is_event(header)
            }
            other => other.is_time() && !header.has_any(meaning::LENGTH),
        };
        let numbers = || self.numbers(column.idx).filter(|&number| number > 0.0);
        UNITS.into_iter().filter(|&unit| header.unit.is_none_or(|own| own == unit)).find(|unit| {
            let seconds = numbers().map(|number| number * unit.nanos() as f64 / 1e9);
            let n_in_range = seconds.filter(|seconds| EPOCH_SECONDS.contains(seconds)).count();
            let n_needed = match column.meaning {
                Meaning::Instant(_) => numbers().count() / 2 + 1,
                _ => numbers().count().max(1),
            };
            may_be_instant && n_in_range >= n_needed
        })
    }

    /// `upstream.request_id` beside `request_id` is of some other request.
    fn prefer_plain_ids(&mut self) {
        let is_qualified = |column: &Column| meaning::qualified_id(&column.header).is_some();
        let plain =
            Vec::from_iter(self.columns.iter().filter(|it| !is_qualified(it)).map(|it| it.meaning));
        for column in &mut self.columns {
            if is_qualified(column) && plain.contains(&column.meaning) {
                column.meaning = Meaning::Aside;
            }
        }
    }

    fn settle_bare_id(&mut self) {
        let has = |meaning| self.first(meaning).is_some();
        let has_request = has(Meaning::RequestId) || has(Meaning::TraceId);
        let meaning = if has_request && has(Meaning::ParentId) && !has(Meaning::SpanId) {
            // A client logs the span id that it sent as a parent, and then `id` is the request's.
            let (ids, parents) = (self.first(Meaning::Id), self.first(Meaning::ParentId));
            let is_linked = ids.zip(parents).is_some_and(|(ids, parents)| {
                let ids: foldhash::HashSet<_> = self.values(ids).collect();
                self.values(parents).any(|parent| ids.contains(parent))
            });
            if is_linked { Meaning::SpanId } else { Meaning::RequestId }
        } else {
            Meaning::RequestId
        };
        if !has(meaning)
            && let Some(idx) = self.first(Meaning::Id)
        {
            self.columns[idx].meaning = meaning;
        }
    }

    /// `time` is how long a request took, or when it came.
    fn settle_bare_time(&mut self) {
        let Some(time) = self.all(Meaning::Total).find(|column| column.header.words == ["time"])
        else {
            return;
        };
        let is_duration =
            |column: &&Column| matches!(column.meaning, Meaning::Total | Meaning::Duration);
        let has_other_durations = self.columns.iter().filter(is_duration).count() > 1;
        let has_stamp = self.columns.iter().any(|column| column.content.is_wall_time());
        let numbers: Vec<f64> = self.numbers(time.idx).collect();
        let rises = nearly_all(numbers.windows(2).map(|pair| pair[0] <= pair[1]));
        let is_time_of_day = self.values(time.idx).any(|cell| {
            cell.contains(&b':') && !cell.starts_with(b"0:00") && !cell.starts_with(b"00:00")
        });
        let has_other_total = self.all(Meaning::Total).count() > 1;
        if is_time_of_day || !has_stamp && (has_other_total || has_other_durations && rises) {
            let idx = time.idx;
            self.columns[idx].meaning = Meaning::Instant(Edge::Stamp);
        }
    }

    /// `first_token_time` is an instant if it keeps pace with a start on a monotonic clock.
    fn find_instants_among_durations(&mut self) {
        let on_own_clock = |column: &&Column| column.content == Content::Numbers;
        let Some(start) = self.all(Meaning::Instant(Edge::Start)).find(on_own_clock).cloned()
        else {
            return;
        };
        let advances = self.numbers(start.idx).any(|number| number > 0.0);
        for idx in 0..self.columns.len() {
            let column = &self.columns[idx];
            let follows = self
                .rows
                .iter()
                .filter_map(|row| Some(self.number(row, idx)? >= self.number(row, start.idx)?));
            use Meaning::*;
            if matches!(column.meaning, Duration | Ttft | BareStage | Aside | Unknown)
                && advances
                && is_event(&column.header)
                && column.header.unit == start.header.unit
                && nearly_all(follows)
            {
                self.columns[idx].meaning = Instant(Edge::Event);
            }
        }
    }
}

/// In dated rows with no other duration, the one nested key such as `timing.total_ms` is the total.
pub(super) fn find_nested_total(columns: &mut [Column]) {
    let count = |test: fn(Meaning) -> bool| columns.iter().filter(|it| test(it.meaning)).count();
    let n_instants = count(|it| matches!(it, Meaning::Instant(_)));
    let is_row = n_instants + count(|it| matches!(it, Meaning::RequestId | Meaning::TraceId)) > 0;
    if !is_row || n_instants > 1 || count(|it| matches!(it, Meaning::Total | Meaning::Duration)) > 0
    {
        return;
    }
    let mut totals = columns.iter_mut().filter(|column| {
        let leaf = column.header.leaf();
        Meaning::of(&leaf) == Meaning::Total && leaf.has_any(meaning::LENGTH)
    });
    if let (Some(total), None) = (totals.next(), totals.next()) {
        total.meaning = Meaning::Total;
    }
}

/// Whether a cell could be a time.
pub(super) fn is_value(cell: &[u8]) -> bool {
    is_number(cell) || is_duration(cell) || is_date(cell)
}

fn is_date(cell: &[u8]) -> bool {
    let orders = [DateOrder::MonthFirst, DateOrder::DayFirst];
    orders.iter().any(|&order| parse_date_and_time(cell, order).is_some())
}

/// Whether the names alone show a log of requests. Folders are read whole, so a stray column of
/// seconds is not enough.
pub(super) fn has_times_of_requests(columns: &[Column]) -> bool {
    let count = |meaning| columns.iter().filter(|column| column.meaning == meaning).count();
    let has_id = count(Meaning::RequestId) + count(Meaning::TraceId) > 0;
    let has_both = |start, end| count(Meaning::Instant(start)) * count(Meaning::Instant(end)) > 0;
    let durations = || columns.iter().filter(|column| column.meaning == Meaning::Duration);
    let n_with_unit = durations().filter(|column| column.header.unit.is_some()).count();
    let n_instants = columns.iter().filter(|c| matches!(c.meaning, Meaning::Instant(_))).count();
    let is_bare_time =
        |column: &Column| column.header.words == ["time"] && column.header.unit.is_none();
    let has_total = columns.iter().any(|c| c.meaning == Meaning::Total && !is_bare_time(c));
    if has_id {
        return n_instants > 1
            || count(Meaning::Total) + count(Meaning::Duration) + count(Meaning::BareStage) > 0;
    }
    count(Meaning::Statistic) == 0
        && (has_total
            || has_both(Edge::Start, Edge::End)
            || has_both(Edge::StageStart, Edge::StageEnd)
            || durations().any(|column| meaning::names_a_stage(&column.header))
            || count(Meaning::BareStage) >= 3 && 2 * count(Meaning::BareStage) >= columns.len()
            || n_instants >= 3 && 3 * n_instants >= columns.len()
            || n_with_unit >= 1 && count(Meaning::Id) + count(Meaning::Endpoint(0)) > 0
            || n_with_unit >= 2 && 3 * n_with_unit >= columns.len())
}

fn is_event(header: &Header) -> bool {
    let is_participle =
        |word: &String| word.ends_with("ed") && !["embed", "speed"].contains(&&**word);
    meaning::is_output_milestone(header) && !header.has_any(&["to", "latency"])
        || header.words.iter().any(is_participle) && !header.has_any(&["tokens", "bytes", "offset"])
        || header.words.first().is_some_and(|word| word == "t")
}

fn meaning_given_content(column: &Column) -> Meaning {
    use Meaning::*;
    let header = &column.header;
    let is_plain_time = header.words_except(&[&["time", "t", "request"]]).is_empty();
    match (column.meaning, column.content) {
        (Instant(edge), content) if content != Content::Text => Instant(edge),
        _ if header.parent().is_some() && !column.meaning.is_time() => column.meaning,
        (_, Content::Epoch(_) | Content::Dates) if is_plain_time => Instant(Edge::Stamp),
        (_, Content::Epoch(_) | Content::Dates) => Instant(Edge::Event),
        (Unknown | BareStage, Content::Durations) => Duration,
        (Duration | Total, Content::Empty) if header.unit.is_none() => Aside,
        (BareStage, Content::Empty | Content::Text) => Aside,
        (meaning, _) => meaning,
    }
}
