//! Settles a log's layout from its head, and then reads its rows on all cores.

use tailsight_model::{Clock, Nanos, Recording, Repair, SourceId};

use super::fields::{FieldReader, Fields};
use super::known::{Binding, Joiner, KnownRows, Parts, Renaming};
use super::meaning::{Edge, Meaning};
use super::place::Place;
use super::request_layout::{RequestLayout, name_columns};
use super::request_rows::RequestRows;
use super::span_rows::SpanLayout;
use super::table::{Column, Table};
use super::time_column::RowResult;
use super::{nesting, stamp_edge};
use crate::chunks::{Chunk, Cutter, map_chunks};
use crate::input::Input;
use crate::row::Row;
use crate::{ReadError, ReadOptions};

/// More than the log shows of one file.
const MAX_NOTES: usize = 20;

enum Layout {
    Requests(Box<RequestLayout>),
    Spans(Box<SpanLayout>),
    Known(Box<Binding>),
}

enum Rows<'a> {
    Requests(RequestRows<'a>),
    Spans(&'a SpanLayout, Vec<Option<Nanos>>),
    Known(KnownRows<'a>),
    Parts(&'a Binding),
}

/// Reads the log whose head is `table`.
pub(super) fn read(
    input: &mut Input,
    options: &ReadOptions,
    table: &Table,
    cutter: &mut impl Cutter,
    recording: &mut Recording,
    split: impl Fn(&Chunk, &mut RowReader) + Sync,
) -> Result<(), ReadError> {
    let mut notes = Vec::new();
    match Binding::of_table(table, &mut notes).filter(|_| !table.rows.is_empty()) {
        Some(binding) => read_known(input, binding, notes, cutter, recording, split),
        None => read_unknown(input, options, table, cutter, recording, split),
    }
}

pub(super) fn read_known(
    input: &mut Input,
    binding: Binding,
    mut notes: Vec<String>,
    cutter: &mut impl Cutter,
    recording: &mut Recording,
    split: impl Fn(&Chunk, &mut RowReader) + Sync,
) -> Result<(), ReadError> {
    let (used, clock) = (binding.used_columns(), binding.clock);
    let mut fields = Fields::settle(&binding.table, &used, clock, &input.name, &mut notes);
    fields.default_service = binding.layout.service;
    input.format = Some(binding.layout.name);
    let layout = Layout::Known(binding.into());
    let mut log = read_rows(input, (&layout, &fields), notes, cutter, recording, split)?;
    if clock == Clock::Absent {
        nesting::order_by_row(&mut log.spans);
    }
    recording.absorb(log);
    Ok(())
}

/// Reads a log whose columns are known only by their names and their cells.
pub(super) fn read_unknown(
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
    let restamped = options.stamp.map(|stamp| table.stamped_at(stamp));
    let table = restamped.as_ref().unwrap_or(table);
    let (mut notes, unit) = (Vec::new(), options.unit);
    let unusable = |message| input.unusable(message);
    let (used, timeline, layout) =
        match SpanLayout::settle(table, unit, &mut notes).map_err(unusable)? {
            Some(it) => (it.used_columns(), it.timeline.clone(), Layout::Spans(it.into())),
            None => {
                let it = RequestLayout::settle(table, unit, &mut notes).map_err(unusable)?;
                (it.used_columns(), it.timeline.clone(), Layout::Requests(it.into()))
            }
        };
    let fields = Fields::settle(table, &used, timeline.clock, &input.name, &mut notes);
    let mut log = read_rows(input, (&layout, &fields), notes, cutter, recording, split)?;

    match (&layout, &timeline.anchor) {
        (Layout::Spans(layout), _) if layout.links.is_none() => {
            let names = name_columns(table);
            let keys = Vec::from_iter(names.into_iter().filter_map(|column| fields.key(column)));
            nesting::nest(&mut log, input.source, layout, &keys);
        }
        (Layout::Requests(_), Some(anchor))
            if anchor.edge == Edge::Stamp && timeline.clock != Clock::Absent =>
        {
            let (title, step) = (&anchor.column.title, anchor.column.resolution(table));
            if let Some(note) = stamp_edge::settle(&mut log, title, step) {
                log.log.problem(input.source, || note);
            }
        }
        _ => {}
    }
    if timeline.clock == Clock::Absent {
        nesting::order_by_row(&mut log.spans);
    }
    recording.absorb(log);
    Ok(())
}

/// The log is kept apart until the end, since a late line can still show all of it to be unusable.
fn read_rows(
    input: &mut Input,
    (layout, fields): (&Layout, &Fields),
    mut notes: Vec<String>,
    cutter: &mut impl Cutter,
    recording: &Recording,
    split: impl Fn(&Chunk, &mut RowReader) + Sync,
) -> Result<Recording, ReadError> {
    let (mut log, source, file) = (recording.apart(), input.source, input.name.clone());
    notes.iter().for_each(|note| log.log.problem(source, || note.clone()));
    let mut joiner = match layout {
        Layout::Known(binding) if binding.is_in_parts() => {
            Some(Joiner::new(binding, fields, &file))
        }
        _ => None,
    };
    let mut refusal = None;
    let parse = |chunk: &Chunk| {
        let mut reader = RowReader::new(layout, fields, chunk, &file);
        split(chunk, &mut reader);
        if let Rows::Known(rows) = &reader.rows {
            reader.notes.extend(rows.note.map(str::to_owned));
        }
        (reader.piece, reader.parts, reader.notes, reader.refusal)
    };
    map_chunks(input, cutter, parse, |(piece, parts, late_notes, late_refusal)| {
        log.absorb(piece);
        if let Some(joiner) = &mut joiner {
            log.absorb(joiner.add(parts));
        }
        refusal = refusal.take().or(late_refusal);
        for note in late_notes {
            if !notes.contains(&note) && notes.len() < MAX_NOTES {
                log.log.problem(source, || note.clone());
                notes.push(note);
            }
        }
    })?;
    if let Some(joiner) = &mut joiner {
        log.absorb(joiner.finish());
        joiner.rows.note.into_iter().for_each(|it| log.log.problem(source, || it.to_owned()));
    }
    if let Some(message) = refusal {
        return Err(input.unusable(message));
    }
    if log.spans.is_empty() && log.series.is_empty() {
        let problem = log.log.problems().next().map(|problem| problem.message);
        let problem = problem.unwrap_or("none is of a request that was timed".to_owned());
        return Err(input.unusable(format!("no row could be used; {problem}")));
    }
    Ok(log)
}

/// Counts a row that was skipped, or of which a part was.
#[inline]
pub(super) fn report_row(
    result: RowResult,
    row: &Row,
    piece: &mut Recording,
    source: SourceId,
    line: impl FnOnce() -> u64,
) {
    let (repair, fault, effect) = match result {
        Ok(None) => return,
        Ok(Some(flaw)) => {
            (Repair::BadValue, flaw, "request was kept with less detail. Correct the row")
        }
        Err(fault) => (Repair::BadRecord, fault, "row was skipped. Correct or remove it"),
    };
    let message = || format!("line {}: {}, so the {effect}", line(), fault.describe(row));
    piece.log.repaired(repair, source, message);
}

/// Takes the rows of one chunk. Each `at` is an offset into that chunk.
pub(super) struct RowReader<'a> {
    chunk: &'a Chunk,
    rows: Rows<'a>,
    /// For a table in a known layout, with the row that it fills.
    renaming: Option<(Renaming, Row)>,
    fields: FieldReader,
    piece: Recording,
    parts: Parts,
    notes: Vec<String>,
    refusal: Option<String>,
}

impl<'a> RowReader<'a> {
    fn new(layout: &'a Layout, fields: &Fields, chunk: &'a Chunk, file: &'a str) -> RowReader<'a> {
        let (mut piece, mut renaming) = (Recording::default(), None);
        let rows = match layout {
            Layout::Requests(layout) => Rows::Requests(RequestRows::new(layout, &mut piece)),
            Layout::Spans(layout) => Rows::Spans(layout, Vec::new()),
            Layout::Known(binding) => {
                renaming = binding.renaming.clone().map(|it| (it, Row::default()));
                match binding.is_in_parts() {
                    true => Rows::Parts(binding),
                    false => Rows::Known(KnownRows::new(binding, file)),
                }
            }
        };
        let fields = FieldReader::new(fields, chunk.source, &mut piece);
        let (parts, notes) = Default::default();
        RowReader { chunk, rows, renaming, fields, piece, parts, notes, refusal: None }
    }

    #[inline]
    pub(super) fn push(&mut self, row: &Row, at: usize) {
        self.push_part(row, 0, at);
    }

    /// `part` says which of a request's lines it is, where a request has several.
    #[inline]
    pub(super) fn push_part(&mut self, row: &Row, part: usize, at: usize) {
        let (chunk, fields, piece) = (self.chunk, &mut self.fields, &mut self.piece);
        let place = Place { source: chunk.source, byte: chunk.byte(at) };
        let row = match &mut self.renaming {
            Some((renaming, renamed)) => {
                renaming.apply(row, renamed);
                renamed
            }
            None => row,
        };
        let result = match &mut self.rows {
            Rows::Requests(rows) => rows.push(row, place, fields, piece),
            Rows::Spans(layout, instants) => layout.push(row, place, instants, fields, piece),
            Rows::Known(rows) => rows.push(row, place, fields, piece),
            Rows::Parts(binding) => return self.parts.add(binding, row, part, (chunk, at)),
        };
        report_row(result, row, piece, chunk.source, || chunk.line(at));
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
        if let Some((renaming, _)) = &mut self.renaming {
            renaming.add(column);
            return;
        }
        if let Rows::Requests(rows) = &mut self.rows
            && rows.add_timing(column, &mut self.piece)
        {
            return;
        }
        if column.meaning.is_time() && column.meaning != Meaning::BareStage {
            self.notes.push(format!(
                "`{}` does not occur in the first records, which settle the layout, and was not \
                 used. Write it in every record, as null where it has no value",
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
