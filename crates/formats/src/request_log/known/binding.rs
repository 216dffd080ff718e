//! Ties a file's columns to the fields of a known layout.

use tailsight_model::time::{SECOND, Unit};
use tailsight_model::{Clock, Nanos};

use super::LAYOUTS;
use super::layout::{COLLECTED_AT, Layout, Records, Use};
use crate::request_log::header::Header;
use crate::request_log::meaning::{Edge, Meaning};
use crate::request_log::numbers::DecimalMark;
use crate::request_log::stamps::{self, LastDate};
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
    /// The columns of the timings and the gauges, each with its use and its unit.
    pub(super) measures: Vec<(usize, &'static Use, Unit)>,
    pub(super) columns: Columns,
}

/// The columns with each use, the best first.
pub(super) struct Columns {
    pub start: Vec<usize>,
    pub end: Vec<usize>,
    pub first_token: Vec<usize>,
    pub offset: Vec<usize>,
    pub uptime: Vec<usize>,
    pub attempts: Vec<usize>,
    pub connected: Vec<usize>,
    pub headers_came: Vec<usize>,
    pub peer: Vec<usize>,
    pub peer_status: Vec<usize>,
    pub method: Vec<usize>,
    pub name: Vec<usize>,
    pub writer: Vec<usize>,
}

/// The first of `columns` that has a value.
#[inline]
pub(super) fn first<'a>(row: &'a Row, columns: &[usize]) -> Option<&'a [u8]> {
    columns.iter().find_map(|&column| row.value(column))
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
        // The names of a tool's timings need not have shown them to be times.
        let timings = [total, layout.column("value")].into_iter().flatten();
        let cells = timings.flat_map(|column| rows.iter().filter_map(move |row| row.value(column)));
        let mark = match source.decimal_mark {
            DecimalMark::Unproven => {
                DecimalMark::settle(cells, false).unwrap_or(DecimalMark::Unproven)
            }
            proven => proven,
        };
        let table = table(layout, others, rows, mark, notes);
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
        let uses = || layout.columns().map(|(_, usage)| usage).enumerate();
        let measures = uses().filter(|(_, usage)| usage.is_measure()).map(|(column, usage)| {
            (column, usage, table.columns[column].header.unit.unwrap_or(layout.unit))
        });
        let with =
            |is_such: fn(&Use) -> bool| uses().filter(|it| is_such(it.1)).map(|it| it.0).collect();
        let columns = Columns {
            start: with(|it| matches!(it, Use::Start)),
            end: with(|it| matches!(it, Use::End)),
            first_token: with(|it| matches!(it, Use::FirstToken)),
            offset: with(|it| matches!(it, Use::Offset)),
            uptime: with(|it| matches!(it, Use::Uptime)),
            attempts: with(|it| matches!(it, Use::Attempts(_))),
            connected: with(|it| matches!(it, Use::Connected)),
            headers_came: with(|it| matches!(it, Use::HeadersCame)),
            peer: with(|it| matches!(it, Use::Peer)),
            peer_status: with(|it| matches!(it, Use::PeerStatus)),
            method: with(|it| matches!(it, Use::Method)),
            name: with(|it| matches!(it, Use::Name)),
            writer: with(|it| matches!(it, Use::Writer)),
        };
        let (measures, clock) = (measures.collect(), Clock::Absent);
        let mut binding = Binding { layout, measures, columns, table, clock, renaming };
        let has = |test: &dyn Fn(&Row) -> bool| binding.table.rows.iter().any(test);
        binding.clock = if has(&|row| binding.dates(row, &mut LastDate::default()) != [None; 2]) {
            Clock::Wall
        } else if has(&|row| first(row, &binding.columns.offset).is_some())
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
        let uses = self.layout.columns().enumerate();
        uses.filter(|(_, (_, usage))| !matches!(usage, Use::Is(_))).map(|it| it.0).collect()
    }

    pub(super) fn measures_any(&self, row: &Row) -> bool {
        self.measures.iter().any(|&(column, ..)| row.value(column).is_some())
    }

    /// Whether a request's rows must be put together.
    pub(in crate::request_log) fn is_in_parts(&self) -> bool {
        matches!(self.layout.records, Records::Lines | Records::Metrics)
    }

    #[inline]
    pub(super) fn date(&self, cell: &[u8], last: &mut LastDate) -> Option<Nanos> {
        let whole = || stamps::date_or_epoch(cell, self.table.decimal_mark);
        match self.renaming {
            Some(_) => whole(),
            None => stamps::last_date_in(cell, last).or_else(whole),
        }
    }

    /// The start and the end. A collector's stamp stands in for an end that is missing or coarse.
    #[inline]
    pub(super) fn dates(&self, row: &Row, last: &mut LastDate) -> [Option<Nanos>; 2] {
        let mut date = |cell: Option<&[u8]>| self.date(cell?, last);
        let (start, end) =
            (date(first(row, &self.columns.start)), date(first(row, &self.columns.end)));
        match end {
            Some(end) if end % SECOND == 0 => {
                let is_near = |at: &Nanos| (end..end.saturating_add(COLLECTOR_LAG)).contains(at);
                [start, date(row.value(COLLECTED_AT)).filter(is_near).or(Some(end))]
            }
            None if start.is_none() => [None, date(row.value(COLLECTED_AT))],
            _ => [start, end],
        }
    }

    pub(super) fn uptime(&self, row: &Row) -> Option<Nanos> {
        stamps::uptime(first(row, &self.columns.uptime)?)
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
