//! Request logs as CSV and its relatives, with whatever a spreadsheet puts between the rows.

use tailsight_model::{Recording, Repair};

use super::csv_header::{CsvHeader, is_a_header};
use super::meaning::Meaning;
use super::reader::{self, RowReader};
use super::table::{MAX_SAMPLE_ROWS, Table};
use crate::chunks::Chunk;
use crate::csv_rows::{CsvRows, Line, LineFeeds, last_row_end, with_quotes_first};
use crate::input::Input;
use crate::row::{Row, is_one_of, quoted};
use crate::{ReadError, ReadOptions};

/// Only the start of a file settles its encoding.
const MIXED_ENCODING: &str = "its start reads as UTF-8 and later rows do not, so some of their \
                              characters were replaced. Save the file as UTF-8";
const SUMMARY_LABELS: &[&str] = &[
    "total",
    "totals",
    "grand total",
    "subtotal",
    "sum",
    "summary",
    "count",
    "mean",
    "avg",
    "average",
    "median",
    "min",
    "minimum",
    "max",
    "maximum",
    "std",
    "stdev",
    "stddev",
    "p50",
    "p90",
    "p95",
    "p99",
    "p99.9",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum RowKind {
    Data,
    /// Blank, a comment or a rule.
    Filler,
    RepeatedHeader,
    OtherHeader,
    Summary,
    TooWide,
    CutShort,
    UnclosedQuote,
}

pub(super) fn read(
    input: &mut Input,
    options: &ReadOptions,
    recording: &mut Recording,
) -> Result<(), ReadError> {
    let header =
        CsvHeader::find(input.head()).ok_or_else(|| ReadError::unrecognised(&input.name))?;
    let delimiter = header.delimiter;
    let first_time = header.columns.iter().position(|column| column.meaning.is_time());
    let mut file = Delimited { header, first_time, has_summaries: true };
    let head_len = input.head().len();
    let is_whole = input.peek(head_len + 1).len() == head_len;
    let rows = file.sample(input.head(), is_whole);
    let table = Table::new(file.header.columns.clone(), rows, delimiter == b';')
        .map_err(|message| input.unusable(message))?;
    if !input.head().contains(&b'\n') {
        input.decode(|raw| Ok(Box::new(LineFeeds(raw))));
    }
    let mut cutter = |bytes: &[u8]| last_row_end(bytes, delimiter);
    reader::read(input, options, &table, &mut cutter, recording, |chunk, reader| {
        file.split(chunk, reader);
    })
}

struct Delimited {
    header: CsvHeader,
    /// The first column of times.
    first_time: Option<usize>,
    /// False if words such as `mean` are ordinary values here.
    has_summaries: bool,
}

impl Delimited {
    fn sample(&mut self, head: &[u8], is_whole: bool) -> Vec<Row> {
        let delimiter = self.header.delimiter;
        let len = if is_whole { None } else { last_row_end(head, delimiter) };
        let bytes = with_quotes_first(&head[..len.unwrap_or(head.len())], delimiter);
        let mut rows = CsvRows::new(&bytes, self.header.end, delimiter);
        let (mut row, mut sample) = (Row::default(), Vec::new());
        while sample.len() < MAX_SAMPLE_ROWS
            && let Some((_, line)) = rows.next(&mut row)
        {
            let kind = self.kind(&row, line);
            if matches!(kind, RowKind::Data | RowKind::Summary | RowKind::RepeatedHeader) {
                sample.push((kind, row.clone()));
            }
        }
        // Summaries come last, or just before the next header.
        let kinds = || sample.iter().map(|(kind, _)| *kind);
        let is_mixed_in =
            kinds().zip(kinds().skip(1)).any(|pair| pair == (RowKind::Summary, RowKind::Data));
        self.has_summaries = !is_mixed_in && kinds().next() != Some(RowKind::Summary);
        sample.retain(|(kind, row)| *kind != RowKind::RepeatedHeader && !self.is_summary(row));
        sample.into_iter().map(|(_, row)| row).collect()
    }

    fn split(&self, chunk: &Chunk, reader: &mut RowReader) {
        let delimiter = self.header.delimiter;
        let start = (self.header.end as u64).saturating_sub(chunk.byte(0)) as usize;
        let bytes = with_quotes_first(&chunk.bytes, delimiter);
        let mut rows = CsvRows::new(&bytes, start, delimiter);
        let mut row = Row::default();
        if !rows.is_utf8() {
            reader.note(MIXED_ENCODING.to_owned());
        }
        while let Some((at, line)) = rows.next(&mut row) {
            match self.kind(&row, line) {
                RowKind::Data => reader.push(&row, at),
                RowKind::Filler | RowKind::RepeatedHeader => {}
                RowKind::OtherHeader => reader.refuse(
                    at,
                    "a second header names other columns than the first. Split the file there, and \
                     give both parts",
                ),
                RowKind::Summary => reader.report(Repair::BadRecord, at, || {
                    let label = quoted(label(&row).map_or(&[], |(_, label)| label));
                    format!("the summary row {label} was skipped. Remove it to silence this")
                }),
                RowKind::TooWide => reader.report(Repair::BadRecord, at, || {
                    format!(
                        "the row has {} cells and the header {}, so it was skipped. Put quotes \
                         around cells that hold {:?}",
                        row.width(),
                        self.header.columns.len(),
                        delimiter as char
                    )
                }),
                RowKind::CutShort => reader.report(Repair::CutShort, at, || {
                    "the file ends inside this row, which was skipped. Copy the file again"
                        .to_owned()
                }),
                RowKind::UnclosedQuote => reader.report(Repair::BadRecord, at, || {
                    "a quote is never closed, so the row was skipped. Close or remove it".to_owned()
                }),
            }
        }
    }

    #[inline]
    fn kind(&self, row: &Row, line: Line) -> RowKind {
        let Line::Cells { n_cells, is_ended } = line else { return RowKind::UnclosedQuote };
        let n_columns = self.header.columns.len();
        let first = row.cell(0);
        let is_comment =
            first.starts_with(b"#") && (n_cells != n_columns || first.starts_with(b"# "));
        let is_timed =
            self.first_time.is_some_and(|idx| matches!(row.cell(idx), [b'0'..=b'9', ..]));
        if !is_timed && !self.header.has_a_time(row) {
            let is_rule = |cell: &[u8]| {
                cell.iter().all(|byte| matches!(byte, b'-' | b'=' | b':' | b'+' | 0x1a))
            };
            if self.header.is_repeated_by(row) {
                return RowKind::RepeatedHeader;
            } else if is_comment || row.cells().all(is_rule) {
                return RowKind::Filler;
            } else if is_a_header(row) {
                return RowKind::OtherHeader;
            }
        }
        if is_comment {
            RowKind::Filler
        } else if self.is_summary(row) {
            RowKind::Summary
        } else if row.width() > n_columns {
            RowKind::TooWide
        } else if n_cells < n_columns && !is_ended {
            RowKind::CutShort
        } else {
            RowKind::Data
        }
    }

    #[inline]
    fn is_summary(&self, row: &Row) -> bool {
        let Some((idx, label)) = label(row) else { return false };
        let could_be = label.len() <= "grand total:".len() && label[0].is_ascii_alphabetic();
        if !could_be || !is_one_of(label.strip_suffix(b":").unwrap_or(label), SUMMARY_LABELS) {
            return false;
        }
        let is_id =
            |meaning| matches!(meaning, Meaning::Id | Meaning::RequestId | Meaning::TraceId);
        let columns = &self.header.columns;
        match columns.iter().find(|column| is_id(column.meaning)) {
            _ if columns.get(idx).is_some_and(|column| column.meaning.is_time()) => true,
            Some(id) => id.idx == idx || row.value(id.idx).is_none(),
            None => self.has_summaries,
        }
    }
}

/// The first cell that is not empty, and its column.
#[inline]
fn label(row: &Row) -> Option<(usize, &[u8])> {
    row.cells().enumerate().find(|(_, cell)| !cell.is_empty())
}
