//! Settles a log's layout from its head, and then reads its rows on all cores.

use tailsight_model::{Clock, Nanos, Recording, Repair};

use super::fields::{FieldReader, Fields};
use super::meaning::Meaning;
use super::nesting;
use super::place::Place;
use super::request_layout::{RequestLayout, name_columns};
use super::request_rows::RequestRows;
use super::span_rows::SpanLayout;
use super::table::{Column, Table};
use crate::chunks::{Chunk, Cutter, map_chunks};
use crate::input::Input;
use crate::row::Row;
use crate::{ReadError, ReadOptions};

/// More than the log shows of one file.
const MAX_NOTES: usize = 20;

enum Layout {
    Requests(Box<RequestLayout>),
    Spans(Box<SpanLayout>),
}

enum Rows<'a> {
    Requests(RequestRows<'a>),
    Spans(&'a SpanLayout, Vec<Option<Nanos>>),
}

/// Reads the log whose head is `table`. `split` finds the rows of one chunk.
pub(super) fn read(
    input: &mut Input,
    options: &ReadOptions,
    table: &Table,
    cutter: &mut impl Cutter,
    recording: &mut Recording,
    split: impl Fn(&Chunk, &mut RowReader) + Sync,
) -> Result<(), ReadError> {
    if table.rows.is_empty() {
        return Err(input.unusable(
            "the log has a header but no rows that fit it. Check that the service has written and \
             flushed it, and that cells which hold the separator are in quotes",
        ));
    }
    let mut notes = Vec::new();
    let layout = settle(table, options, &mut notes).map_err(|message| input.unusable(message))?;
    let (used, clock) = match &layout {
        Layout::Requests(layout) => (layout.used_columns(), layout.timeline.clock),
        Layout::Spans(layout) => (layout.used_columns(), layout.timeline.clock),
    };
    let fields = Fields::settle(table, &used, clock, &input.name, &mut notes);

    // Kept apart until the end, since a late line can still show the whole file to be unusable.
    let mut log = recording.apart();
    let source = input.source;
    notes.iter().for_each(|note| log.log.problem(source, || note.clone()));
    let mut refusal = None;
    let parse = |chunk: &Chunk| {
        let mut reader = RowReader::new(&layout, &fields, chunk);
        split(chunk, &mut reader);
        (reader.piece, reader.notes, reader.refusal)
    };
    map_chunks(input, cutter, parse, |(piece, late_notes, late_refusal)| {
        log.absorb(piece);
        refusal = refusal.take().or(late_refusal);
        for note in late_notes {
            if !notes.contains(&note) && notes.len() < MAX_NOTES {
                log.log.problem(source, || note.clone());
                notes.push(note);
            }
        }
    })?;
    if let Some(message) = refusal {
        return Err(input.unusable(message));
    }
    if log.spans.is_empty() {
        let first = log.log.problems().next().map(|problem| problem.message);
        return Err(input.unusable(format!("no row could be used; {}", first.unwrap_or_default())));
    }

    if let Layout::Spans(layout) = &layout
        && layout.links.is_none()
    {
        let names = name_columns(table);
        let keys: Vec<&str> = names.into_iter().filter_map(|column| fields.key(column)).collect();
        nesting::nest(&mut log, source, layout, &keys);
    }
    if clock == Clock::Absent {
        nesting::order_by_row(&mut log.spans);
    }
    recording.absorb(log);
    Ok(())
}

fn settle(table: &Table, options: &ReadOptions, notes: &mut Vec<String>) -> Result<Layout, String> {
    Ok(match SpanLayout::settle(table, options.unit, notes)? {
        Some(layout) => Layout::Spans(layout.into()),
        None => Layout::Requests(RequestLayout::settle(table, options.unit, notes)?.into()),
    })
}

/// Takes the rows of one chunk. Each `at` is an offset into that chunk.
pub(super) struct RowReader<'a> {
    chunk: &'a Chunk,
    rows: Rows<'a>,
    fields: FieldReader,
    piece: Recording,
    notes: Vec<String>,
    refusal: Option<String>,
}

impl<'a> RowReader<'a> {
    fn new(layout: &'a Layout, fields: &Fields, chunk: &'a Chunk) -> RowReader<'a> {
        let mut piece = Recording::default();
        let rows = match layout {
            Layout::Requests(layout) => Rows::Requests(RequestRows::new(layout, &mut piece)),
            Layout::Spans(layout) => Rows::Spans(layout, Vec::new()),
        };
        let fields = FieldReader::new(fields, chunk.source, &mut piece);
        RowReader { chunk, rows, fields, piece, notes: Vec::new(), refusal: None }
    }

    #[inline]
    pub(super) fn push(&mut self, row: &Row, at: usize) {
        let place = Place { source: self.chunk.source, byte: self.chunk.byte(at) };
        let (fields, piece) = (&mut self.fields, &mut self.piece);
        let result = match &mut self.rows {
            Rows::Requests(rows) => rows.push(row, place, fields, piece),
            Rows::Spans(layout, instants) => layout.push(row, place, instants, fields, piece),
        };
        match result {
            Ok(None) => {}
            Ok(Some(flaw)) => self.report(Repair::BadValue, at, || {
                let flaw = flaw.describe(row);
                format!("{flaw}, so the request was kept with less detail. Correct the row")
            }),
            Err(fault) => self.report(Repair::BadRecord, at, || {
                format!("{}, so the row was skipped. Correct or remove it", fault.describe(row))
            }),
        }
    }

    pub(super) fn report(&mut self, repair: Repair, at: usize, message: impl FnOnce() -> String) {
        let chunk = self.chunk;
        let placed = || format!("line {}: {}", chunk.line(at), message());
        self.piece.log.repaired(repair, chunk.source, placed);
    }

    /// Gives up the whole file.
    pub(super) fn refuse(&mut self, at: usize, message: &str) {
        self.refusal.get_or_insert_with(|| format!("line {}: {message}", self.chunk.line(at)));
    }

    /// Takes in a JSON key that the head of the file did not have.
    pub(super) fn add_column(&mut self, column: &Column) {
        if column.meaning.is_time() && column.meaning != Meaning::BareStage {
            self.notes.push(format!(
                "`{}` does not occur in the first records, which settle the stages, so it is not \
                 one. Write it in every record, as null where it has no value",
                column.header.title
            ));
        }
        self.fields.add(column, &mut self.piece);
    }

    /// Says something about the whole file, once.
    pub(super) fn note(&mut self, note: String) {
        self.notes.push(note);
    }
}
