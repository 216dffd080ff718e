//! The rows of a table of spans, a row group to a thread.

use tailsight_model::time::Unit;
use tailsight_model::{Nanos, NewSpan, Recording, SourceId, SpanKind, Sym, Value, vocabulary};

use super::columns::{Cell, Columns};
use super::layout::{Attributes, Layout, Length};
use super::{Fault, File, guarded};
use crate::ids::{span_id, trace_id};
use crate::json::{Cursor, Parsed};
use crate::parallel::map_in_order;
use crate::parse_timestamp;
use crate::request_log::OutcomeKind;
use crate::sampling::add_tracestate_weight;
use crate::skipped::skip_span;

/// Objects nested deeper are passed over.
const MAX_DEPTH: usize = 8;

pub(super) fn read(
    file: &File,
    layout: &Layout,
    source: SourceId,
    recording: &mut Recording,
    faults: &mut Vec<Fault>,
) {
    read_rows(file, &layout.leaves, recording, faults, |row, piece| {
        Row { layout, columns: row.columns, at: row.at, source }.push(piece, || row.place());
    });
}

/// A row of the batch that `columns` hold.
pub(super) struct BatchRow<'a> {
    pub columns: &'a Columns,
    pub at: usize,
    rows_before: usize,
    group: usize,
}

impl BatchRow<'_> {
    pub(super) fn place(&self) -> String {
        format!("row {} of row group {}", self.rows_before + self.at + 1, self.group + 1)
    }
}

pub(super) fn read_rows(
    file: &File,
    leaves: &[usize],
    recording: &mut Recording,
    faults: &mut Vec<Fault>,
    read_row: impl Fn(BatchRow, &mut Recording) + Sync,
) {
    let read_group = |group: usize| {
        let mut piece = Recording::default();
        let outcome = guarded(|| {
            let (mut columns, mut rows_before) = (Columns::open(file, group, leaves)?, 0);
            while let rows @ 1.. = columns.advance()? {
                for at in 0..rows {
                    read_row(BatchRow { columns: &columns, at, rows_before, group }, &mut piece);
                }
                rows_before += rows;
            }
            Ok(())
        });
        piece.spans.discard_pending();
        (piece, outcome.err().map(|cause| (group, cause)))
    };
    map_in_order(0..file.group_count(), read_group, |(piece, fault)| {
        recording.absorb(piece);
        faults.extend(fault);
    });
}

struct Row<'a> {
    layout: &'a Layout,
    columns: &'a Columns,
    at: usize,
    source: SourceId,
}

impl Row<'_> {
    fn push(&self, piece: &mut Recording, place: impl FnOnce() -> String) {
        let layout = self.layout;
        let cell = |leaf: usize| self.columns[leaf].cell(self.at);
        let text = |leaf: Option<usize>| leaf.map(|leaf| cell(leaf).text()).unwrap_or_default();
        let trace = cell(layout.trace).id();
        if trace.is_empty() {
            return skip_span(piece, self.source, place, "has no trace id");
        }
        let mut described = self.attributes(&layout.resource, piece);
        let service = (piece.strings.intern(vocabulary::SERVICE), text(layout.service));
        if !service.1.is_empty() && described.iter().all(|(key, _)| *key != service.0) {
            described.push((service.0, Value::Text(piece.strings.intern_bytes(&service.1))));
        }
        for (key, value) in self.attributes(&layout.attributes, piece) {
            piece.spans.add_attribute(key, value);
        }
        add_tracestate_weight(piece, &text(layout.trace_state));
        for (name, time) in self.pairs(layout.events) {
            if let Some(time) = instant(time) {
                let name = piece.strings.intern_bytes(&name.text());
                piece.spans.add_event(name, time);
            }
        }
        for (trace, span) in self.pairs(layout.links).filter(|(it, _)| !matches!(it, Cell::Null)) {
            piece.spans.add_link(trace_id(&trace.id()), span_id(&span.id()));
        }
        let start = instant(cell(layout.start));
        let span = NewSpan {
            trace: trace_id(&trace),
            id: span_id(&cell(layout.id).id()),
            parent: span_id(&cell(layout.parent).id()),
            name: piece.strings.intern_bytes(&cell(layout.name).text()),
            resource: piece.add_described_resource(self.source, described),
            start,
            end: match layout.length {
                Length::End(leaf) => instant(cell(leaf)),
                Length::Duration(leaf, unit) => {
                    nanos(cell(leaf), unit).and_then(|length| start?.checked_add(length))
                }
            },
            kind: match layout.kind.map(cell) {
                Some(&Cell::Int(number)) => SpanKind::from_number(number as u64),
                _ => SpanKind::from_name(&text(layout.kind)),
            },
            status: OutcomeKind::SpanCode.status(&text(layout.status)),
            role: None,
        };
        piece.push(&span);
    }

    fn pairs(&self, leaves: Option<[usize; 2]>) -> impl Iterator<Item = (&Cell, &Cell)> {
        let entries = |leaf: usize| self.columns[leaf].entries(self.at);
        leaves
            .into_iter()
            .flat_map(move |[first, second]| entries(first).iter().zip(entries(second)))
    }

    fn attributes(&self, sources: &[Attributes], piece: &mut Recording) -> Vec<(Sym, Value)> {
        let mut found = Vec::new();
        let entries = |leaf: usize| self.columns[leaf].entries(self.at);
        for source in sources {
            match source {
                Attributes::One { key, leaf } => {
                    let value = value(&entries(*leaf)[0], piece);
                    found.extend(value.map(|value| (piece.strings.intern(key), value)));
                }
                Attributes::Pairs { keys, values } => {
                    for (nth, key) in entries(*keys).iter().enumerate() {
                        let value =
                            values.iter().find_map(|&it| value(entries(it).get(nth)?, piece));
                        found.extend(value.map(|it| (piece.strings.intern_bytes(&key.text()), it)));
                    }
                }
                Attributes::Json(leaf) => {
                    let text = entries(*leaf)[0].text();
                    // What came before a fault is kept, and a span needs no attributes.
                    let _ = flatten(&mut Cursor::new(&text, 0), &[], 0, piece, &mut found);
                }
            }
        }
        found
    }
}

/// `{"a": {"b": 1}}` has the attribute `a.b`.
fn flatten(
    cursor: &mut Cursor,
    prefix: &[u8],
    depth: usize,
    piece: &mut Recording,
    found: &mut Vec<(Sym, Value)>,
) -> Parsed {
    cursor.object(|cursor, key| {
        if cursor.peek() == Some(b'{') && depth < MAX_DEPTH {
            return flatten(cursor, &[prefix, key, b"."].concat(), depth + 1, piece, found);
        }
        let value = cursor.scalar()?.value(piece);
        found.extend(value.map(|it| (piece.strings.intern_bytes(&[prefix, key].concat()), it)));
        Ok(())
    })
}

fn value(cell: &Cell, piece: &mut Recording) -> Option<Value> {
    match cell {
        Cell::Null | Cell::Instant(_) => None,
        &Cell::Bool(truth) => Some(Value::Bool(truth)),
        &Cell::Int(int) => Some(Value::Int(int)),
        &Cell::Float(float) => Some(Value::Float(float)),
        Cell::Bytes(text) => piece.text_value(text.data()),
    }
}

fn nanos(cell: &Cell, unit: Unit) -> Option<Nanos> {
    match cell {
        Cell::Int(int) => int.checked_mul(unit.nanos()),
        &Cell::Float(float) => unit.times(float),
        Cell::Bytes(text) if !text.is_empty() => unit.decimal(text.data()),
        _ => None,
    }
}

/// A number counts from 1970, in the unit that first puts it after 1973.
fn instant(cell: &Cell) -> Option<Nanos> {
    const PLAUSIBLE_FROM: Nanos = 100_000_000_000_000_000;
    let units = [Unit::Nanoseconds, Unit::Microseconds, Unit::Milliseconds, Unit::Seconds];
    let counted =
        units.into_iter().filter_map(|unit| nanos(cell, unit)).find(|&it| it >= PLAUSIBLE_FROM);
    match cell {
        &Cell::Instant(time) => Some(time),
        Cell::Bytes(text) => counted.or_else(|| parse_timestamp(text.as_utf8().ok()?)),
        _ => counted,
    }
}
