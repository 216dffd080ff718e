//! Request logs as JSON objects, one after another or in one array.
//!
//! This finds its own records, because each chunk needs state that outlives a record.

use std::io::Read;

use memchr::memmem;
use tailsight_model::{Recording, Repair};

use super::csv_header::MAX_COLUMNS;
use super::durations::breakdown;
use super::json_rows::Flattener;
use super::known::layout_of;
use super::lines::{JsonOfLines, lines};
use super::meaning::Meaning;
use super::numbers::DecimalMark;
use super::reader::{self, RowReader};
use super::table::{
    Column, MAX_SAMPLE_ROWS, Table, find_nested_total, has_times_of_requests, is_value,
};
use super::wrapped::{self, OnlyArrays};
use crate::chunks::Chunk;
use crate::input::Input;
use crate::json::Cursor;
use crate::row::Row;
use crate::{ReadError, ReadOptions};

/// A program's start-up output may come first.
const MAX_LINES_ABOVE: usize = 50;

pub(super) fn recognises(head: &[u8]) -> bool {
    let mut lines = lines(head).map(|(_, line)| line).take(MAX_LINES_ABOVE);
    let Some(first) = lines.find(|line| is_array(line) || line.trim_ascii().starts_with(b"{"))
    else {
        return false;
    };
    let (mut flattener, rows) = sample(head, MAX_SAMPLE_ROWS);
    if !rows.is_empty() && layout_of(&flattener.columns).is_some() {
        return true;
    }
    find_nested_total(&mut flattener.columns);
    let table = Table { columns: flattener.columns, rows, decimal_mark: DecimalMark::Point };
    let n_rows = table.rows.len();
    let n_filled = |column: &Column| table.values(column.idx).count();
    let has_id = table.columns.iter().any(|column| {
        matches!(column.meaning, Meaning::RequestId | Meaning::TraceId)
            && n_filled(column) == n_rows
    });
    // One object alone is more often a reply, a summary or settings.
    let is_one_line = first.trim_ascii() == head.trim_ascii();
    if n_rows == 0 || n_rows == 1 && !(has_id && (is_one_line || is_array(head))) {
        return false;
    }
    // A streamed reply has its timings in the last object only; a log has other messages between.
    let is_usual = |column: &&Column| match column.header.unit {
        Some(_) => 10 * n_filled(column) >= n_rows && n_filled(column) >= n_rows.min(2),
        None => 2 * n_filled(column) > n_rows || n_filled(column) >= 5,
    };
    let mut usual: Vec<Column> = table.columns.iter().filter(is_usual).cloned().collect();
    usual.retain(|column| !column.meaning.is_time() || table.values(column.idx).any(is_value));
    usual.extend(
        breakdown(&table)
            .filter(is_usual)
            .map(|column| Column::new(column.idx, column.header.leaf())),
    );
    has_times_of_requests(&usual)
        || has_id && first.trim_ascii().ends_with(b"}") && !is_array(head) && n_rows > 1
}

pub(super) fn read(
    input: &mut Input,
    options: &ReadOptions,
    recording: &mut Recording,
) -> Result<(), ReadError> {
    let is_array = is_array(input.head());
    let (flattener, rows) = sample(input.head(), MAX_SAMPLE_ROWS);
    let table = Table::new(flattener.columns.clone(), rows, false)
        .map_err(|message| input.unusable(message))?;
    let mut cutter =
        |bytes: &[u8]| if is_array { last_element_start(bytes) } else { last_line_start(bytes) };
    reader::read(input, options, &table, &mut cutter, recording, |chunk, reader| {
        split(chunk, is_array, flattener.clone(), reader);
    })
}

/// The key and the depth of the one array in an object that holds a log's rows.
pub(super) fn wrapped_rows(head: &[u8]) -> Option<(Vec<u8>, usize)> {
    let mut cursor = Cursor::new(head, 0);
    // Objects that follow each other are rows themselves, unless nothing shows them to be.
    if cursor.peek() != Some(b'{') || cursor.skip().is_ok() && recognises(head) {
        return None;
    }
    let mut arrays = wrapped::arrays(head);
    arrays.retain(|array| {
        let mut rows = Vec::new();
        OnlyArrays::new(head, array.clone()).read_to_end(&mut rows).is_ok() && are_identified(&rows)
    });
    arrays.pop().filter(|_| arrays.is_empty())
}

/// A summary or a report has lists of timed things too, but they are not dated.
fn are_identified(rows: &[u8]) -> bool {
    let is_instant = |column: &Column| matches!(column.meaning, Meaning::Instant(_));
    let is_id = |column: &Column| matches!(column.meaning, Meaning::RequestId | Meaning::TraceId);
    let columns = sample(rows, 1).0.columns;
    (columns.iter().any(|it| is_instant(it) || is_id(it)) || layout_of(&columns).is_some())
        && recognises(rows.trim_ascii_start())
}

pub(super) fn read_wrapped(
    input: &mut Input,
    options: &ReadOptions,
    recording: &mut Recording,
) -> Result<(), ReadError> {
    let array = wrapped_rows(input.head()).ok_or_else(|| ReadError::unrecognised(&input.name))?;
    input.decode_head(|raw| Box::new(OnlyArrays::new(raw, array)));
    read(input, options, recording)
}

pub(super) fn recognises_prefixed(head: &[u8]) -> bool {
    let (mut lines, mut json) = (JsonOfLines::new(head), Vec::new());
    lines.read_to_end(&mut json).is_ok() && lines.has_prefixes && recognises(&json)
}

pub(super) fn read_prefixed(
    input: &mut Input,
    options: &ReadOptions,
    recording: &mut Recording,
) -> Result<(), ReadError> {
    input.decode_head(|raw| Box::new(JsonOfLines::new(raw)));
    read(input, options, recording)
}

fn is_array(head: &[u8]) -> bool {
    let mut cursor = Cursor::new(head, 0);
    cursor.eat(b'[') && matches!(cursor.peek(), Some(b'{') | None)
}

fn sample(head: &[u8], max_rows: usize) -> (Flattener, Vec<Row>) {
    let mut records = Records { bytes: head, at: 0, is_array: is_array(head) };
    let (mut flattener, mut row, mut rows) = (Flattener::default(), Row::default(), Vec::new());
    while rows.len() < max_rows
        && let Some((_, is_sound)) = records.next(&mut flattener, &mut row)
    {
        rows.extend(is_sound.then(|| row.clone()));
    }
    (flattener, rows)
}

fn split(chunk: &Chunk, is_array: bool, mut flattener: Flattener, reader: &mut RowReader) {
    let mut records = Records { bytes: &chunk.bytes, at: 0, is_array };
    let mut row = Row::default();
    let mut n_columns = flattener.columns.len();
    let mut is_cut = false;
    while let Some((at, is_sound)) = records.next(&mut flattener, &mut row) {
        flattener.columns[n_columns..].iter().for_each(|column| reader.add_column(column));
        n_columns = flattener.columns.len();
        is_cut = !is_sound
            && chunk.is_last
            && !chunk.bytes[at..].ends_with(b"\n")
            && records.at == chunk.bytes.len();
        if is_sound {
            reader.push(&row, at);
        } else if is_cut {
            reader.report(Repair::CutShort, at, || {
                "the file ends inside this record, which was skipped. Copy the file again"
                    .to_owned()
            });
        } else {
            reader.report(Repair::BadRecord, at, || {
                "not valid JSON, so the record was skipped. Correct or remove it".to_owned()
            });
        }
    }
    if is_array && chunk.is_last && !is_cut && !chunk.bytes.trim_ascii_end().ends_with(b"]") {
        reader.report(Repair::CutShort, chunk.bytes.len(), || {
            "the file ends before its closing bracket. Later records may be missing".to_owned()
        });
    }
    if flattener.is_full {
        reader.note(format!("keys beyond the first {MAX_COLUMNS} were left out. Log fewer kinds"));
    }
}

struct Records<'a> {
    bytes: &'a [u8],
    at: usize,
    is_array: bool,
}

impl Records<'_> {
    /// Fills `row`, and says where its record starts and whether that is valid JSON.
    fn next(&mut self, flattener: &mut Flattener, row: &mut Row) -> Option<(usize, bool)> {
        loop {
            let mut cursor = Cursor::new(self.bytes, self.at);
            while cursor.eat(b',') || self.is_array && (cursor.eat(b'[') || cursor.eat(b']')) {}
            let is_object = cursor.peek()? == b'{';
            let start = cursor.position();
            if is_object && flattener.flatten(&mut cursor, row).is_ok() {
                self.at = cursor.position();
                return Some((start, true));
            }
            let rest = &self.bytes[start..];
            let line = &rest[..memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len())];
            self.at = start + if is_object { self.next_record(rest, line) } else { line.len() };
            // A line with no trace of JSON is a program's other output.
            if is_object || memmem::find(line, b"\":").is_some() {
                return Some((start, false));
            }
        }
    }

    /// Where to go on after the broken record with which `rest` starts.
    fn next_record(&self, rest: &[u8], line: &[u8]) -> usize {
        let mut cursor = Cursor::new(rest, 1);
        let first_key = cursor.key().ok().map(|_| &rest[..cursor.position()]);
        let same_start = first_key.and_then(|start| memmem::find(&rest[1..], start));
        let same_start = same_start.map(|at| at + 1);
        if self.is_array {
            return same_start.unwrap_or(rest.len());
        }
        let mut breaks = memchr::memchr2_iter(b'\n', b'\r', rest).map(|at| at + 1);
        let next_line = breaks.find(|&at| rest[at..].starts_with(b"{"));
        let is_indented = line.trim_ascii() == b"{";
        let next_line = if is_indented { next_line.unwrap_or(rest.len()) } else { line.len() };
        same_start.map_or(next_line, |at| at.min(next_line))
    }
}

fn last_line_start(bytes: &[u8]) -> Option<usize> {
    memmem::rfind(bytes, b"\n{").or_else(|| memmem::rfind(bytes, b"\r{")).map(|at| at + 1)
}

fn last_element_start(bytes: &[u8]) -> Option<usize> {
    let mut cursor = Cursor::new(bytes, 0);
    cursor.eat(b'[');
    let mut start = None;
    while cursor.skip().is_ok() && cursor.eat(b',') && cursor.peek() == Some(b'{') {
        start = Some(cursor.position());
    }
    start
}
