//! Puts together a request that has several lines or rows. They may lie in different chunks, so
//! each thread only collects them, and they are joined in the order of the file.

use std::collections::BTreeMap;

use tailsight_model::Recording;

use super::binding::{Binding, first};
use super::layout::{COLLECTED_AT, HOST, POD, Records, Use};
use super::rows::KnownRows;
use crate::chunks::Chunk;
use crate::request_log::fields::{FieldReader, Fields};
use crate::request_log::place::Place;
use crate::request_log::reader::report_row;
use crate::row::Row;

struct Part {
    row: Row,
    /// Its place in the order in which a request's parts are written.
    rank: usize,
    place: Place,
    line: u64,
}

/// Those of one chunk.
#[derive(Default)]
pub(in crate::request_log) struct Parts {
    all: Vec<Part>,
    /// The offset up to which lines have been counted, and how many there were.
    counted: (usize, u64),
}

impl Parts {
    pub(in crate::request_log) fn add(
        &mut self,
        binding: &Binding,
        row: &Row,
        mut rank: usize,
        (chunk, at): (&Chunk, usize),
    ) {
        let (layout, mut timing) = (binding.layout, None);
        if layout.records == Records::Metrics {
            let cell = |name| layout.column(name).map_or(&[][..], |column| row.cell(column));
            let named = str::from_utf8(cell("metric")).ok().and_then(|name| layout.column(name));
            let is_timing = |column: &usize| {
                let usage = layout.columns().nth(*column).map(|(_, usage)| usage);
                matches!(usage, Some(Use::Total | Use::Stage(_) | Use::Outside(_)))
            };
            let Some(column) = named.filter(|it| is_timing(it) && !cell("value").is_empty()) else {
                return;
            };
            (rank, timing) = (column, Some(cell("value")));
        }
        let mut row = row.clone();
        timing.into_iter().for_each(|value| row.set(rank, value));
        let n_lines = memchr::memchr_iter(b'\n', &chunk.bytes[self.counted.0..at]).count();
        self.counted = (at, self.counted.1 + n_lines as u64);
        let place = Place { source: chunk.source, byte: chunk.byte(at) };
        self.all.push(Part { row, rank, place, line: chunk.line(0) + self.counted.1 });
    }
}

pub(in crate::request_log) struct Joiner<'a> {
    binding: &'a Binding,
    fields: &'a Fields,
    pub rows: KnownRows<'a>,
    /// Each writer's latest request.
    open: BTreeMap<[Vec<u8>; 3], Part>,
}

impl<'a> Joiner<'a> {
    pub(in crate::request_log) fn new(
        binding: &'a Binding,
        fields: &'a Fields,
        file: &'a str,
    ) -> Joiner<'a> {
        Joiner { binding, fields, rows: KnownRows::new(binding, file), open: BTreeMap::new() }
    }

    /// Returns the requests that are now known to be complete.
    pub(in crate::request_log) fn add(&mut self, parts: Parts) -> Recording {
        let mut complete = Vec::new();
        for part in parts.all {
            let row = &part.row;
            let writer = first(row, &self.binding.columns.writer);
            let key = [row.cell(POD), row.cell(HOST), writer.unwrap_or(&[])].map(<[u8]>::to_vec);
            match self.open.get_mut(&key) {
                // Another request came between, as a quick one does while a model loads.
                Some(open) if open.rank < part.rank && self.rows.outlasts(&open.row, row) => {
                    complete.push(part);
                }
                Some(open) if open.rank < part.rank => {
                    let is_dated = first(row, &self.binding.columns.end).is_some();
                    for (column, cell) in row.cells().enumerate() {
                        if column != COLLECTED_AT || is_dated || open.row.cell(column).is_empty() {
                            open.row.set(column, cell);
                        }
                    }
                    open.rank = part.rank;
                }
                // Another request's line that times nothing came between.
                Some(open) if open.rank == part.rank && !self.binding.measures_any(row) => {}
                _ => complete.extend(self.open.insert(key, part)),
            }
        }
        self.push(complete)
    }

    pub(in crate::request_log) fn finish(&mut self) -> Recording {
        let mut rest = Vec::from_iter(std::mem::take(&mut self.open).into_values());
        rest.sort_by_key(|part| part.line);
        self.push(rest)
    }

    fn push(&mut self, complete: Vec<Part>) -> Recording {
        let mut piece = Recording::default();
        let Some(source) = complete.first().map(|part| part.place.source) else { return piece };
        let mut fields = FieldReader::new(self.fields, source, &mut piece);
        for Part { row, place, line, .. } in complete {
            let result = self.rows.push(&row, place, &mut fields, &mut piece);
            report_row(result, &row, &mut piece, source, || line);
        }
        piece
    }
}
