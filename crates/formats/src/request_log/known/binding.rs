//! Ties a file's columns to the fields of a known layout.

use tailsight_model::time::{SECOND, Unit};
use tailsight_model::{Clock, Nanos};

use super::LAYOUTS;
use super::layout::{COLLECTED_AT, Layout, Records, Use};
use crate::request_log::header::Header;
use crate::request_log::meaning::{Edge, Meaning};
use crate::request_log::numbers::DecimalMark;
use crate::request_log::stamps;
use crate::request_log::statistics::most;
use crate::request_log::table::{Column, Table};
use crate::row::Row;

/// A log collector stamps a line within this time of the second in which it was written.
const COLLECTOR_LAG: Nanos = 2 * SECOND;

pub(in crate::request_log) struct Binding {
    pub layout: &'static Layout,
    /// The head of the file, with a column for each field and then the user's own.
    pub table: Table,
    pub clock: Clock,
    /// `None` for text, whose rows have those columns already.
    pub renaming: Option<Renaming>,
    /// Each column that is no attribute, with its use and its unit.
    pub(super) fields: Vec<(usize, &'static Use, Unit)>,
}

/// Where each of a table's columns goes.
#[derive(Clone)]
pub(in crate::request_log) struct Renaming {
    layout: &'static Layout,
    /// The rank of the name, and the two columns. The best name comes last, to overwrite the rest.
    moves: Vec<(usize, usize, usize)>,
}

/// The layout of a table with these columns.
pub(in crate::request_log) fn layout_of(columns: &[Column]) -> Option<&'static Layout> {
    let has = |names: &&str| columns.iter().any(|column| rank(names, column).is_some());
    let is_clients_time = |layout: &Layout, column: &Column| {
        use Meaning::*;
        // `done` and `stop` are flags.
        let is_end = column.meaning == Instant(Edge::End) && column.content.is_wall_time();
        (is_end || matches!(column.meaning, Total | Ttft))
            && !layout.fields.iter().any(|(names, _)| rank(names, column).is_some())
    };
    LAYOUTS.iter().copied().find(|layout| {
        !layout.signature.is_empty()
            && layout.signature.iter().all(has)
            && !(layout.is_reply && columns.iter().any(|column| is_clients_time(layout, column)))
    })
}

/// Which of `names` the column has, in any case and with any punctuation.
fn rank(names: &str, column: &Column) -> Option<usize> {
    fn letters(text: &str) -> impl Iterator<Item = u8> {
        text.bytes().filter(u8::is_ascii_alphanumeric).map(|byte| byte.to_ascii_lowercase())
    }
    names.split('|').position(|name| letters(name).eq(letters(&column.header.title)))
}

impl Renaming {
    /// Says whether the column is one of the layout's fields.
    pub(in crate::request_log) fn add(&mut self, column: &Column) -> bool {
        let n_before = self.moves.len();
        for (to, (names, _)) in self.layout.columns().enumerate() {
            self.moves.extend(rank(names, column).map(|rank| (rank, column.idx, to)));
        }
        self.moves.sort_unstable_by(|a, b| b.cmp(a));
        self.moves.len() > n_before
    }

    #[inline]
    pub(in crate::request_log) fn apply(&self, row: &Row, renamed: &mut Row) {
        renamed.clear();
        for &(_, from, to) in &self.moves {
            renamed.set(to, row.cell(from));
        }
    }
}

impl Binding {
    /// `None` if the table is in no known layout.
    pub(in crate::request_log) fn of_table(
        source: &Table,
        notes: &mut Vec<String>,
    ) -> Option<Binding> {
        let layout = layout_of(&source.columns)?;
        let mut renaming = Renaming { layout, moves: Vec::new() };
        let mut others = source.columns.clone();
        others.retain(|column| !renaming.add(column) && layout.keeps_others);
        let places = others.iter().zip(layout.columns().count()..);
        renaming.moves.extend(places.map(|(column, to)| (0, column.idx, to)));
        let rename = |row| {
            let mut renamed = Row::default();
            renaming.apply(row, &mut renamed);
            renamed
        };
        let rows: Vec<Row> = source.rows.iter().map(rename).collect();
        let total = layout.columns().position(|(_, usage)| matches!(usage, Use::Total));
        let totals = || rows.iter().filter_map(|row| row.value(total?)).filter(|&it| it != b"0");
        if totals().next().is_some() && !most(totals().map(layout.is_total)) {
            return None;
        }
        let table = table(layout, others, rows, source.decimal_mark, notes);
        Some(Binding::new(layout, table, Some(renaming)))
    }

    pub(super) fn of_text(
        layout: &'static Layout,
        others: Vec<Column>,
        rows: Vec<Row>,
        notes: &mut Vec<String>,
    ) -> Binding {
        Binding::new(layout, table(layout, others, rows, DecimalMark::Point, notes), None)
    }

    fn new(layout: &'static Layout, table: Table, renaming: Option<Renaming>) -> Binding {
        let fields = layout.columns().enumerate().filter_map(|(column, (_, usage))| {
            let unit = table.columns[column].header.unit.unwrap_or(layout.unit);
            (!matches!(usage, Use::Is(_))).then_some((column, usage, unit))
        });
        let mut binding =
            Binding { layout, fields: fields.collect(), table, clock: Clock::Absent, renaming };
        let has = |test: &dyn Fn(&Row) -> bool| binding.table.rows.iter().any(test);
        binding.clock = if has(&|row| binding.dates(row) != [None; 2]) {
            Clock::Wall
        } else if has(&|row| binding.cell(row, |it| matches!(it, Use::Offset)).is_some())
            || has(&|row| binding.uptime(row).is_some())
        {
            Clock::Monotonic
        } else {
            Clock::Absent
        };
        binding
    }

    /// The columns that make spans, and are no attributes.
    pub(in crate::request_log) fn used_columns(&self) -> Vec<usize> {
        self.fields.iter().map(|&(column, ..)| column).collect()
    }

    /// Whether a request's rows must be put together.
    pub(in crate::request_log) fn is_in_parts(&self) -> bool {
        matches!(self.layout.records, Records::Lines | Records::Metrics)
    }

    /// Of the first field with such a use that has a value.
    #[inline]
    pub(super) fn cell<'a>(
        &self,
        row: &'a Row,
        is_such: impl Fn(&Use) -> bool,
    ) -> Option<&'a [u8]> {
        let mut such = self.fields.iter().filter(|(_, usage, _)| is_such(usage));
        such.find_map(|&(column, ..)| row.value(column))
    }

    #[inline]
    pub(super) fn date(&self, cell: &[u8]) -> Option<Nanos> {
        let whole = || stamps::date_or_epoch(cell, self.table.decimal_mark);
        match self.renaming {
            Some(_) => whole(),
            None => stamps::last_date_in(cell).or_else(whole),
        }
    }

    /// The start and the end. A collector's stamp stands in for an end that is missing or coarse.
    #[inline]
    pub(super) fn dates(&self, row: &Row) -> [Option<Nanos>; 2] {
        let start = self.cell(row, |it| matches!(it, Use::Start)).and_then(|it| self.date(it));
        let end = self.cell(row, |it| matches!(it, Use::End)).and_then(|it| self.date(it));
        let collected = || self.date(row.value(COLLECTED_AT)?);
        let refined = |end: Nanos| {
            collected().filter(|at| (end..end.saturating_add(COLLECTOR_LAG)).contains(at))
        };
        match end {
            Some(end) if end % SECOND == 0 => [start, refined(end).or(Some(end))],
            None if start.is_none() => [None, collected()],
            _ => [start, end],
        }
    }

    pub(super) fn uptime(&self, row: &Row) -> Option<Nanos> {
        stamps::uptime(self.cell(row, |it| matches!(it, Use::Uptime))?)
    }
}

fn table(
    layout: &Layout,
    others: Vec<Column>,
    rows: Vec<Row>,
    decimal_mark: DecimalMark,
    notes: &mut Vec<String>,
) -> Table {
    let is_timing = |column: &&Column| {
        matches!(column.meaning, Meaning::Total | Meaning::Duration | Meaning::Ttft)
    };
    let unused = Vec::from_iter(others.iter().filter(is_timing).map(|it| &*it.header.title));
    if !unused.is_empty() {
        notes.push(format!(
            "the layout of the {} has no place for `{}`, so no stage was made of that. To use it, \
             convert the log to a request log",
            layout.name,
            unused.join("`, `")
        ));
    }
    notes.extend(layout.caveat.map(str::to_owned));
    let own = layout.columns().map(|(names, usage)| {
        let column = Column::new(0, Header::new(names.split('|').next().unwrap_or(names)));
        Column {
            meaning: if let Use::Is(meaning) = usage { *meaning } else { Meaning::Aside },
            ..column
        }
    });
    let columns = own.chain(others).enumerate().map(|(idx, column)| Column { idx, ..column });
    Table { columns: columns.collect(), rows, decimal_mark }
}
