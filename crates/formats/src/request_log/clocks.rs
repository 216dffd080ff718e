//! Columns whose cells overrule their names: clocks that are named as durations are, and dates that
//! say only when a row was stored.

use tailsight_model::Nanos;
use tailsight_model::quantile::upper_median;

use super::instants::MAX_USUAL_GAP;
use super::meaning::{self, Edge, Meaning};
use super::statistics::{most, nearly_all};
use super::table::{Column, Content, EPOCH_SECONDS, Table, UNITS};
use super::time_column::{TimeColumn, unit_that_fits};

/// Fewer rows may rise by chance.
const MIN_RISING_ROWS: usize = 20;
/// In the units of any epoch time, this share of it is some weeks.
const MAX_EPOCH_SPREAD: f64 = 0.002;
/// How many times a request's length a run must have lasted for its clock to be told from one.
const MIN_RUN_LENGTHS: Nanos = 5;

pub(super) fn find_among_durations(table: &mut Table) {
    for idx in 0..table.columns.len() {
        let column = &table.columns[idx];
        if !matches!(column.meaning, Meaning::Total | Meaning::Duration)
            || column.content != Content::Numbers
        {
            continue;
        }
        if let Some(content) = as_epoch(table, column) {
            let is_plain = column.header.words_except(&[&["time"]]).is_empty();
            let edge = Meaning::Instant(if is_plain { Edge::Stamp } else { Edge::Event });
            (table.columns[idx].meaning, table.columns[idx].content) = (edge, content);
        } else if is_time_since_launch(table, column) {
            table.columns[idx].meaning = Meaning::Instant(Edge::Stamp);
        }
    }
}

/// nginx's `msec` holds seconds since 1970.
fn as_epoch(table: &Table, column: &Column) -> Option<Content> {
    let numbers = || table.numbers(column.idx).filter(|&number| number > 0.0);
    let usual = upper_median(numbers())?;
    let unit =
        UNITS.into_iter().find(|it| EPOCH_SECONDS.contains(&(usual * it.nanos() as f64 / 1e9)))?;
    // Nanoseconds of a second or two have that size too.
    let is_too_long = match column.header.unit {
        Some(stated) => usual * stated.nanos() as f64 > MAX_USUAL_GAP as f64,
        None => usual > MAX_USUAL_GAP as f64 || rises(table, column),
    };
    let is_steady = nearly_all(numbers().map(|it| (it / usual - 1.0).abs() < MAX_EPOCH_SPREAD));
    (is_too_long && is_steady).then_some(Content::Epoch(unit))
}

/// An `elapsed` that keeps pace with the dates, or that outgrows the total beside it. A log that was
/// sorted by latency does neither.
fn is_time_since_launch(table: &Table, column: &Column) -> bool {
    if !rises(table, column) {
        return false;
    }
    if let Some(dates) = table.columns.iter().find(|it| it.content.is_wall_time()) {
        let dates = TimeColumn::new(table, dates);
        let rows = table.rows.iter().zip(&table.rows[table.rows.len() / 2..]);
        let advances = rows.filter_map(|(early, late)| {
            let advance = table.number(late, column.idx)? - table.number(early, column.idx)?;
            Some((advance, dates.get(late)? - dates.get(early)?))
        });
        let has_other = table.columns.iter().any(|other| is_other_duration(other, column));
        let is_pace = |unit| column.header.unit.is_none_or(|stated| stated == unit);
        return has_other
            && unit_that_fits(&Vec::from_iter(advances), 0.98, 1.02).is_some_and(is_pace)
            && !table.columns.iter().any(|it| is_other_duration(it, column) && rises(table, it));
    }
    let usual = |it: &Column| upper_median(TimeColumn::new(table, it).times(table));
    table.all(Meaning::Total).any(|other| {
        let outgrows =
            usual(column).zip(usual(other)).map(|(own, total)| own / MIN_RUN_LENGTHS > total);
        other.idx != column.idx && !rises(table, other) && outgrows.unwrap_or(true)
    })
}

fn is_other_duration(other: &Column, column: &Column) -> bool {
    other.idx != column.idx && matches!(other.meaning, Meaning::Total | Meaning::Duration)
}

fn rises(table: &Table, column: &Column) -> bool {
    let numbers = Vec::from_iter(table.numbers(column.idx));
    numbers.len() >= MIN_RISING_ROWS
        && nearly_all(numbers.windows(2).map(|pair| pair[0] <= pair[1]))
        && most(numbers.windows(MIN_RISING_ROWS / 2).map(|run| run[0] < run[run.len() - 1]))
}

/// A `created_at` shortly before a stated start is when the request arrived. Otherwise it is when the
/// row was stored, and with no other instant it may be a start or an end.
pub(super) fn settle_bookkeeping(table: &mut Table) {
    let instants = table.columns.iter().filter(|column| {
        matches!(column.meaning, Meaning::Instant(_)) && column.content != Content::Text
    });
    let (stored, stated): (Vec<&Column>, Vec<&Column>) =
        instants.partition(|column| meaning::is_bookkeeping(&column.header));
    let start = stated.iter().find(|column| column.meaning == Meaning::Instant(Edge::Start));
    let edge = |column: &Column| match start {
        None if stated.is_empty() && stored.len() == 1 => Some(Meaning::Instant(Edge::Stamp)),
        None => None,
        Some(start) => {
            let [own, start] = [column, start].map(|it| TimeColumn::new(table, it));
            let waits = table.rows.iter().filter_map(|row| Some(start.get(row)? - own.get(row)?));
            let waits = Vec::from_iter(waits);
            // A queue is now and then short beside the work.
            let work = |end: &&Column| {
                let end = TimeColumn::new(table, end);
                table.rows.iter().filter_map(|row| Some(end.get(row)? - start.get(row)?)).max()
            };
            let end = stated.iter().find(|column| column.meaning == Meaning::Instant(Edge::End));
            let is_ever_short =
                end.and_then(work).is_none_or(|work| waits.iter().any(|&it| it <= work));
            let is_arrival = nearly_all(waits.iter().map(|&wait| wait >= 0)) && is_ever_short;
            (!is_arrival).then_some(Meaning::Stored)
        }
    };
    let changes =
        Vec::from_iter(stored.iter().filter_map(|column| Some((column.idx, edge(column)?))));
    changes.into_iter().for_each(|(idx, meaning)| table.columns[idx].meaning = meaning);
}
