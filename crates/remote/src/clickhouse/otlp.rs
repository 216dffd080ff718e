//! Rows of spans, and the OTLP that they become, so that every dialect applies as it does to a file.

use std::borrow::Cow;

use foldhash::HashMap;
use prost::encoding::{WireType, encode_key, encode_varint};
use serde_json::Value;
use tailsight_formats::{span_id, trace_id};
use tailsight_model::{Nanos, SpanKind, vocabulary};

use super::rows::{Read, Row};
use super::table::{Attributes, Table};
use crate::compress;

type Pairs<'a> = Vec<(Cow<'a, [u8]>, Cow<'a, [u8]>)>;

pub(super) struct Span<'a> {
    pub trace: &'a [u8],
    pub id: &'a [u8],
    pub parent: &'a [u8],
    pub service: &'a [u8],
    name: &'a [u8],
    kind: &'a [u8],
    trace_state: &'a [u8],
    pub start: Nanos,
    pub end: Nanos,
    has_failed: bool,
    attributes: Pairs<'a>,
    resource: Pairs<'a>,
    events: Vec<(&'a [u8], Nanos)>,
    pub links: Vec<(&'a [u8], &'a [u8])>,
}

impl Table {
    /// What [`Span::read`] takes.
    pub(super) fn span_columns(&self) -> String {
        let Table { trace, span, parent, service, operation, kind, trace_state, .. } = self;
        let mut columns = format!(
            "{trace}, {span}, {parent}, {service}, {operation}, {kind}, {trace_state}, {}, {}, toUInt8({})",
            self.start.nanos(),
            self.duration,
            self.has_failed
        );
        let attributes = self.attributes.iter().chain(&self.resource).map(Attributes::selected);
        let arrays = self.events.iter().chain(&self.links).flatten().map(String::as_str);
        attributes.chain(arrays).for_each(|column| columns.extend([", ", column]));
        columns
    }
}

impl<'a> Span<'a> {
    pub(super) fn read(table: &'a Table, row: &mut Row<'a>) -> Read<Span<'a>> {
        let (trace, id, parent, service) = (row.bytes()?, row.bytes()?, row.bytes()?, row.bytes()?);
        let (name, kind, trace_state) = (row.bytes()?, row.bytes()?, row.bytes()?);
        let (start, duration, has_failed) = (row.int()?, row.int()?, row.truth()?);
        let (attributes, resource) = (pairs(&table.attributes, row)?, pairs(&table.resource, row)?);
        let (mut events, mut links) = (Vec::new(), Vec::new());
        if table.events.is_some() {
            events.extend(row.array(Row::bytes)?.into_iter().zip(row.array(Row::int)?));
        }
        if table.links.is_some() {
            links.extend(row.array(Row::bytes)?.into_iter().zip(row.array(Row::bytes)?));
        }
        let end = start + duration;
        Ok(Span {
            trace,
            id,
            parent,
            service,
            name,
            kind,
            trace_state,
            start,
            end,
            has_failed,
            attributes,
            resource,
            events,
            links,
        })
    }

    /// Field numbers are those of `opentelemetry/proto/trace/v1`.
    fn encode(&self, out: &mut Vec<u8>) {
        field(out, 1, &trace_id(self.trace).0.to_be_bytes());
        field(out, 2, &span_id(self.id).0.to_be_bytes());
        field(out, 3, self.trace_state);
        field(out, 4, &span_id(self.parent).0.to_be_bytes());
        field(out, 5, self.name);
        encode_key(6, WireType::Varint, out);
        out.push(match (self.kind, SpanKind::from_name(self.kind)) {
            (&[digit @ b'0'..=b'5'], _) => digit - b'0',
            (_, SpanKind::Server) => 2,
            (_, SpanKind::Client) => 3,
            (_, SpanKind::Producer) => 4,
            (_, SpanKind::Consumer) => 5,
            (_, SpanKind::Internal | SpanKind::Detached) => 1,
        });
        time(out, 7, self.start);
        time(out, 8, self.end);
        self.attributes.iter().for_each(|(key, value)| attribute(out, 9, key, value));
        for &(name, at) in &self.events {
            nested(out, 11, |out| {
                time(out, 1, at);
                field(out, 2, name);
            });
        }
        for &(trace, span) in &self.links {
            nested(out, 13, |out| {
                field(out, 1, &trace_id(trace).0.to_be_bytes());
                field(out, 2, &span_id(span).0.to_be_bytes());
            });
        }
        if self.has_failed {
            const STATUS_ERROR: &[u8] = &[3 << 3, 2];
            field(out, 15, STATUS_ERROR);
        }
    }
}

fn pairs<'a>(sources: &'a [Attributes], row: &mut Row<'a>) -> Read<Pairs<'a>> {
    let mut pairs = Pairs::new();
    for source in sources {
        match source {
            Attributes::Map { .. } => {
                let entries = row.array(Row::bytes)?.into_iter().zip(row.array(Row::bytes)?);
                pairs.extend(entries.map(|(key, value)| (key.into(), value.into())));
            }
            Attributes::One { key, .. } => {
                let value = Some(row.bytes()?).filter(|value| !value.is_empty());
                pairs.extend(value.map(|value| (key.as_bytes().into(), value.into())));
            }
            Attributes::Json(_) => {
                flatten(
                    String::new(),
                    serde_json::from_slice(row.bytes()?).unwrap_or_default(),
                    &mut pairs,
                );
            }
        }
    }
    Ok(pairs)
}

/// A JSON column nests the key `a.b` as `{"a": {"b": ...}}`. The parser limits the depth.
fn flatten(key: String, value: Value, pairs: &mut Pairs) {
    let text = match value {
        Value::Object(members) => {
            let prefix = if key.is_empty() { key } else { key + "." };
            return members
                .into_iter()
                .for_each(|(key, it)| flatten(prefix.clone() + &key, it, pairs));
        }
        Value::Null | Value::Array(_) => return,
        Value::String(text) => text,
        scalar => scalar.to_string(),
    };
    pairs.push((key.into_bytes().into(), text.into_bytes().into()));
}

/// Spans on their way to one record, as the Collector's file exporter writes it with compression.
#[derive(Default)]
pub(super) struct Record {
    /// Each resource with its spans, in the order in which they came.
    resources: Vec<(Vec<u8>, Vec<u8>)>,
    places: HashMap<Vec<u8>, usize>,
}

impl Record {
    pub(super) fn add(&mut self, span: &Span) {
        let (mut resource, service) = (Vec::new(), vocabulary::SERVICE.as_bytes());
        // The column wins, since it is what `--service` was matched against.
        if !span.service.is_empty() {
            attribute(&mut resource, 1, service, span.service);
        }
        for (key, value) in
            span.resource.iter().filter(|it| span.service.is_empty() || *it.0 != *service)
        {
            attribute(&mut resource, 1, key, value);
        }
        let place = *self.places.entry(resource).or_insert_with_key(|resource| {
            self.resources.push((resource.clone(), Vec::new()));
            self.resources.len() - 1
        });
        nested(&mut self.resources[place].1, 2, |out| span.encode(out));
    }

    pub(super) fn append_to(self, file: &mut Vec<u8>) {
        let mut request = Vec::new();
        for (resource, spans) in self.resources {
            nested(&mut request, 1, |out| {
                field(out, 1, &resource);
                field(out, 2, &spans);
            });
        }
        if !request.is_empty() {
            let compressed = compress(&request);
            file.extend((compressed.len() as u32).to_be_bytes());
            file.extend(compressed);
        }
    }
}

fn field(out: &mut Vec<u8>, number: u32, bytes: &[u8]) {
    encode_key(number, WireType::LengthDelimited, out);
    encode_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

fn nested(out: &mut Vec<u8>, number: u32, write: impl FnOnce(&mut Vec<u8>)) {
    let mut message = Vec::with_capacity(128);
    write(&mut message);
    field(out, number, &message);
}

fn time(out: &mut Vec<u8>, number: u32, time: Nanos) {
    encode_key(number, WireType::SixtyFourBit, out);
    out.extend(time.to_le_bytes());
}

fn attribute(out: &mut Vec<u8>, number: u32, key: &[u8], text: &[u8]) {
    nested(out, number, |out| {
        field(out, 1, key);
        nested(out, 2, |out| field(out, 1, text));
    });
}
