//! Rows of spans, and the OTLP that they become, so that every dialect applies as it does to a file.

use std::borrow::Cow;

use foldhash::HashMap;
use serde_json::Value;
use tailsight_formats::encode::{self, AnyValue, Request};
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

    fn encode(&self, out: &mut Vec<u8>) {
        let span = encode::Span {
            trace: trace_id(self.trace),
            id: span_id(self.id),
            parent: span_id(self.parent),
            trace_state: self.trace_state,
            name: self.name,
            kind: match self.kind {
                &[digit @ b'0'..=b'5'] => SpanKind::from_number((digit - b'0').into()),
                name => SpanKind::from_name(name),
            },
            start: self.start,
            end: self.end,
            has_failed: self.has_failed,
        };
        let links = self.links.iter().map(|&(trace, span)| (trace_id(trace), span_id(span)));
        span.encode(as_text(&self.attributes), self.events.iter().copied(), links, out);
    }
}

fn as_text<'a>(pairs: &'a Pairs) -> impl Iterator<Item = (&'a [u8], AnyValue<'a>)> {
    pairs.iter().map(|(key, value)| (&**key, AnyValue::Text(value)))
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
    /// One for each resource, in the order in which they came.
    requests: Vec<Request>,
    places: HashMap<Vec<u8>, usize>,
    scratch: Vec<u8>,
}

impl Record {
    pub(super) fn add(&mut self, span: &Span) {
        let key = vocabulary::SERVICE.as_bytes();
        // The column wins, since it is what `--service` was matched against.
        let service = (!span.service.is_empty()).then_some((key, AnyValue::Text(span.service)));
        let others = as_text(&span.resource).filter(|it| service.is_none() || it.0 != key);
        let resource = encode::resource(service.into_iter().chain(others));
        let place = *self.places.entry(resource.clone()).or_insert_with(|| {
            self.requests.push(Request::default());
            self.requests.len() - 1
        });
        span.encode(&mut self.scratch);
        self.requests[place].add(&resource, &self.scratch);
    }

    pub(super) fn append_to(self, file: &mut Vec<u8>) {
        let request = Vec::from_iter(self.requests.into_iter().map(Request::finish)).concat();
        if !request.is_empty() {
            let compressed = compress(&request);
            file.extend((compressed.len() as u32).to_be_bytes());
            file.extend(compressed);
        }
    }
}
