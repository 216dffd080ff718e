//! Finds the header of a delimited log, below whatever titles and comments come first.

use tailsight_model::time::Unit;

use super::header::Header;
use super::known::{layout_of, titles_of_headless};
use super::meaning::Meaning;
use super::stamps::is_clock;
use super::table::{Column, has_times_of_requests, is_value};
use crate::csv_rows::{CsvRows, Line, with_quotes_first};
use crate::row::Row;

const DELIMITERS: [u8; 4] = *b",\t;|";
const MAX_LINES_ABOVE: usize = 50;
/// How far below a header its first usable row may lie.
const MAX_ROWS_TO_DATA: usize = 20;
/// Enough rows to judge a header by.
const MAX_BYTES_OF_ROWS: usize = 16 << 10;
/// Even a short table may have a row of units, a rule and a footer.
const MAX_STRAY_LINES: usize = 4;
/// Longer ones are prose.
const MAX_TITLE_WORDS: usize = 10;
pub(super) const MAX_COLUMNS: usize = 1024;

pub(super) struct CsvHeader {
    pub delimiter: u8,
    pub columns: Vec<Column>,
    /// Where the rows start in the file.
    pub end: usize,
}

impl CsvHeader {
    /// `None` if the file does not look meant as a request log.
    pub(super) fn find(head: &[u8]) -> Option<CsvHeader> {
        if matches!(head.trim_ascii_start(), [b'{' | b'<', ..]) {
            return None;
        }
        if let Some(header) = CsvHeader::of_headless(head) {
            return Some(header);
        }
        let mut without_times = None;
        let mut start = 0;
        let lines = head.split_inclusive(|byte| matches!(byte, b'\n' | b'\r'));
        let lines = lines.map(|line| {
            start += line.len();
            (start - line.len(), line)
        });
        let lines = lines.filter(|(_, line)| !line.trim_ascii().is_empty());
        for (n_above, (start, line)) in lines.take(MAX_LINES_ABOVE).enumerate() {
            // A table further down a Markdown page is an example, not a log.
            let is_markdown = n_above > 0 && (line.starts_with(b"```") || line.starts_with(b"|"));
            if is_markdown || line.contains(&0) {
                break;
            }
            let Some(mut header) = CsvHeader::of_line(line, start + line.len()) else { continue };
            if !header.heads_a_table(head) {
                continue;
            }
            let is_timed =
                has_times_of_requests(&header.columns) || layout_of(&header.columns).is_some();
            if is_timed && header.leads_to_data(head) {
                return Some(header);
            }
            if without_times.is_none() && header.is_meant_as_log(is_timed, n_above) {
                without_times = Some(header);
            }
        }
        without_times
    }

    /// Whether `row` is this header again, as in files that were joined.
    pub(super) fn is_repeated_by(&self, row: &Row) -> bool {
        let titles = titles(row);
        let is_same = |(column, header): (&Column, Header)| {
            let is_same_unit = header.unit.is_none_or(|unit| Some(unit) == column.header.unit);
            header.words == column.header.words && is_same_unit
        };
        row.width() == self.columns.len() && self.columns.iter().zip(titles).all(is_same)
    }

    /// Whether a column of times holds one.
    #[inline]
    pub(super) fn has_a_time(&self, row: &Row) -> bool {
        let times = self.columns.iter().filter(|column| column.meaning.is_time());
        times
            .map(|column| row.cell(column.idx))
            .any(|cell| cell.iter().any(u8::is_ascii_digit) && !is_name(cell))
    }

    fn of_line(line: &[u8], end: usize) -> Option<CsvHeader> {
        let delimiters = DELIMITERS.into_iter().filter(|mark| *mark == b',' || line.contains(mark));
        let headers = delimiters.filter_map(|delimiter| {
            let mut row = Row::default();
            CsvRows::new(&with_quotes_first(line, delimiter), 0, delimiter).next(&mut row)?;
            Some(CsvHeader { delimiter, columns: header_columns(&row)?, end })
        });
        headers.max_by_key(|header| (n_understood(&header.columns), header.columns.len()))
    }

    fn of_headless(head: &[u8]) -> Option<CsvHeader> {
        let mut row = Row::default();
        let line = head.split(|&byte| byte == b'\n').next()?;
        DELIMITERS.into_iter().find_map(|delimiter| {
            CsvRows::new(line, 0, delimiter).next(&mut row)?;
            let titles = titles_of_headless(&row)?.iter().enumerate();
            let columns = titles.map(|(idx, title)| Column::new(idx, Header::new(title))).collect();
            Some(CsvHeader { delimiter, columns, end: 0 })
        })
    }

    /// A line of some other text may have commas and telling words, but the lines below it then
    /// have neither its number of cells nor a time under its times.
    fn heads_a_table(&self, head: &[u8]) -> bool {
        let below = &head[self.end..head.len().min(self.end + MAX_BYTES_OF_ROWS)];
        let (mut rows, mut row) = (CsvRows::new(below, 0, self.delimiter), Row::default());
        let (mut n_fitting, mut n_others) = (0, 0);
        while n_fitting + n_others < MAX_LINES_ABOVE
            && let Some((_, Line::Cells { n_cells, .. })) = rows.next(&mut row)
        {
            let n_columns = self.columns.len();
            if (n_cells == n_columns && n_cells > 1) || self.holds_a_time(&row) {
                n_fitting += 1;
            } else if row.width() > 0 && !row.cell(0).starts_with(b"#") {
                n_others += 1;
            }
        }
        n_others <= MAX_STRAY_LINES.max(n_fitting)
    }

    fn holds_a_time(&self, row: &Row) -> bool {
        let holds_time = |it: &Column| it.meaning.is_time() && is_value(row.cell(it.idx));
        row.width() <= self.columns.len() && self.columns.iter().any(holds_time)
    }

    /// Whether rows follow before a better header does. It takes in a row of units on the way.
    fn leads_to_data(&mut self, head: &[u8]) -> bool {
        let mut rows = CsvRows::new(head, self.end, self.delimiter);
        let mut row = Row::default();
        for n_rows in 0..MAX_ROWS_TO_DATA {
            if rows.next(&mut row).is_none() {
                break;
            }
            if self.holds_a_time(&row) {
                return true;
            }
            if n_rows == 0 && self.take_units(&row) {
                self.end = rows.position();
                continue;
            }
            let is_better = |other: Vec<Column>| {
                has_times_of_requests(&other) && n_understood(&other) > n_understood(&self.columns)
            };
            let is_title = self.columns.len() == 1 && row.width() > 0;
            if is_title || header_columns(&row).is_some_and(is_better) {
                break;
            }
        }
        false
    }

    fn take_units(&mut self, row: &Row) -> bool {
        let unit = |cell: &[u8]| {
            Unit::parse(str::from_utf8(cell).ok()?.trim_matches(['(', ')', '[', ']']))
        };
        let is_units_row =
            row.cells().any(|cell| unit(cell).is_some()) && !row.cells().any(is_value);
        for column in self.columns.iter_mut().filter(|_| is_units_row) {
            if let Some(unit) = unit(row.cell(column.idx)).filter(|&unit| unit <= Unit::Seconds) {
                column.header.unit.get_or_insert(unit);
                column.meaning = Meaning::of(&column.header);
            }
        }
        is_units_row
    }

    /// Whether a header that leads to no times deserves to be told so.
    fn is_meant_as_log(&self, is_timed: bool, n_above: usize) -> bool {
        let has =
            |test: fn(Meaning) -> bool| self.columns.iter().any(|column| test(column.meaning));
        let has_id = has(|meaning| matches!(meaning, Meaning::RequestId | Meaning::TraceId));
        let has_call = has(|meaning| matches!(meaning, Meaning::Endpoint(_)))
            && has(|meaning| matches!(meaning, Meaning::Outcome(_)));
        let is_terse = self.columns.iter().all(|column| column.header.words.len() <= 4);
        let is_clear = n_above == 0 || n_understood(&self.columns) >= 3;
        self.columns.len() > 1 && is_terse && is_clear && (has_id || has_call || is_timed)
    }
}

/// Whether `row` is the header of some request log.
pub(super) fn is_a_header(row: &Row) -> bool {
    header_columns(row)
        .is_some_and(|columns| n_understood(&columns) > 1 && has_times_of_requests(&columns))
}

fn header_columns(row: &Row) -> Option<Vec<Column>> {
    // A line of a log has a time of day in it, and a listing an `=`.
    let is_no_title = |cell: &[u8]| {
        is_value(cell) || cell.windows(8).any(is_clock) || cell.windows(3).any(|it| it == b" = ")
    };
    if row.width() > MAX_COLUMNS || row.cells().any(is_no_title) {
        return None;
    }
    let columns: Vec<Column> =
        titles(row).enumerate().map(|(idx, header)| Column::new(idx, header)).collect();
    columns.iter().all(|column| column.header.words.len() <= MAX_TITLE_WORDS).then_some(columns)
}

fn titles(row: &Row) -> impl Iterator<Item = Header> {
    row.cells().map(|cell| Header::new(&String::from_utf8_lossy(cell)))
}

fn n_understood(columns: &[Column]) -> usize {
    columns.iter().filter(|column| column.meaning != Meaning::Unknown).count()
}

/// Such as `e2e_ms`, in spite of its digit.
#[inline]
fn is_name(cell: &[u8]) -> bool {
    cell.first().is_some_and(u8::is_ascii_alphabetic) && !cell.contains(&b':')
}
