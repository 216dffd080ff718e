//! Spans as the store keeps them: OTLP protobuf with only what the readers take from it, so with
//! no long text. A span starts with its trace id and its links, by which it is sorted unparsed.

use prost::encoding::{encode_varint, encoded_len_varint};
use tailsight_formats::wire::{Field, fields};
use tailsight_model::{
    Recording, Resource, SpanIdx, SpanKind, Status, Strings, Sym, TraceId, Value,
};

/// Readers share out whole resources among their threads.
const MAX_RESOURCE_BYTES: usize = 256 << 10;
/// A resource is written again in every batch and sample, so its size needs a limit.
const MAX_RESOURCE_ATTRIBUTES: usize = 256;
const MAX_RESOURCE_KEY_BYTES: usize = 256;
const LINK: u8 = 13;

pub(crate) struct Span<'a> {
    pub trace: TraceId,
    pub bytes: &'a [u8],
    pub resource: &'a [u8],
}

impl Span<'_> {
    pub(crate) fn linked_traces(&self) -> impl Iterator<Item = TraceId> {
        fields(self.bytes).skip(1).map_while(|field| match field {
            Ok((number, Field::Bytes(link))) if number == u64::from(LINK) => trace_of(link),
            _ => None,
        })
    }
}

/// The spans of what [`Request`] wrote.
pub(crate) fn spans(request: &[u8]) -> impl Iterator<Item = Span<'_>> {
    nested(request, 1).flat_map(|resource_spans| {
        let resource = nested(resource_spans, 1).next().unwrap_or_default();
        let spans = nested(resource_spans, 2).flat_map(|scope| nested(scope, 2));
        spans.filter_map(move |bytes| Some(Span { trace: trace_of(bytes)?, bytes, resource }))
    })
}

fn nested(message: &[u8], wanted: u64) -> impl Iterator<Item = &[u8]> {
    fields(message).filter_map(move |field| match field {
        Ok((number, Field::Bytes(inner))) if number == wanted => Some(inner),
        _ => None,
    })
}

fn trace_of(span_or_link: &[u8]) -> Option<TraceId> {
    let id = span_or_link.strip_prefix(&[0x0a, 16])?.first_chunk()?;
    Some(TraceId(u128::from_be_bytes(*id)))
}

/// An export request that is being written. Two of them back to back are again one.
#[derive(Default)]
pub(crate) struct Request {
    written: Vec<u8>,
    resource: Vec<u8>,
    spans: Vec<u8>,
}

impl Request {
    pub(crate) fn add(&mut self, span: &Span) {
        if self.resource != span.resource || self.spans.len() > MAX_RESOURCE_BYTES {
            self.close_resource();
            span.resource.clone_into(&mut self.resource);
        }
        put_bytes(&mut self.spans, 2, span.bytes);
    }

    pub(crate) fn len(&self) -> usize {
        self.written.len() + self.spans.len()
    }

    pub(crate) fn finish(mut self) -> Vec<u8> {
        self.close_resource();
        self.written
    }

    fn close_resource(&mut self) {
        if !self.spans.is_empty() {
            put_header(&mut self.written, 1, field_len(&self.resource) + field_len(&self.spans));
            put_bytes(&mut self.written, 1, &self.resource);
            put_bytes(&mut self.written, 2, &self.spans);
            self.spans.clear();
        }
    }
}

/// Writes the spans of a recording that no dialect has changed.
pub(crate) struct Encoder<'a> {
    recording: &'a Recording,
    resources: Vec<Vec<u8>>,
    span: Vec<u8>,
    part: Vec<u8>,
}

impl<'a> Encoder<'a> {
    pub(crate) fn new(recording: &'a Recording) -> Encoder<'a> {
        let mut part = Vec::new();
        let describe = |resource: &Resource| {
            let mut message = Vec::new();
            let is_short =
                |(key, _): &&_| recording.strings.get(*key).len() <= MAX_RESOURCE_KEY_BYTES;
            for &pair in resource.attributes.iter().filter(is_short).take(MAX_RESOURCE_ATTRIBUTES) {
                put_attribute(&mut message, 1, pair, &recording.strings, &mut part);
            }
            message
        };
        let resources = recording.resources().iter().map(describe).collect();
        Encoder { recording, resources, span: Vec::new(), part }
    }

    pub(crate) fn encode(&mut self, idx: SpanIdx) -> Span<'_> {
        let Encoder { recording: Recording { spans, strings, .. }, span: out, part, .. } = self;
        let (at, trace) = (idx as usize, spans.trace_id(idx));
        out.clear();
        put_bytes(out, 1, &trace.0.to_be_bytes());
        for link in spans.links(idx) {
            part.clear();
            put_bytes(part, 1, &link.to_trace.0.to_be_bytes());
            put_bytes(part, 2, &link.to_span.0.to_be_bytes());
            put_bytes(out, LINK, part);
        }
        put_bytes(out, 2, &spans.id[at].0.to_be_bytes());
        if !spans.parent[at].is_none() {
            put_bytes(out, 4, &spans.parent[at].0.to_be_bytes());
        }
        put_bytes(out, 5, strings.get(spans.name[at]).as_bytes());
        put_varint(out, 6, kind_number(spans.kind[at]));
        put_fixed64(out, 7, spans.start[at] as u64);
        put_fixed64(out, 8, spans.end[at] as u64);
        spans.attributes(idx).for_each(|pair| put_attribute(out, 9, pair, strings, part));
        for event in spans.events(idx) {
            part.clear();
            put_fixed64(part, 1, event.time as u64);
            put_bytes(part, 2, strings.get(event.name).as_bytes());
            put_bytes(out, 11, part);
        }
        if spans.status[at] != Status::Ok {
            // Field 3, the code: 2, an error.
            put_bytes(out, 15, &[3 << 3, 2]);
        }
        Span { trace, bytes: &self.span, resource: &self.resources[spans.resource[at].index()] }
    }
}

fn kind_number(kind: SpanKind) -> u64 {
    (1..=5).find(|&number| SpanKind::from_number(number) == kind).unwrap_or_default()
}

fn put_attribute(
    out: &mut Vec<u8>,
    number: u8,
    (key, value): (Sym, Value),
    strings: &Strings,
    any_value: &mut Vec<u8>,
) {
    any_value.clear();
    match value {
        Value::Text(text) => put_bytes(any_value, 1, strings.get(text).as_bytes()),
        Value::Bool(truth) => put_varint(any_value, 2, truth.into()),
        Value::Int(int) => put_varint(any_value, 3, int as u64),
        Value::Float(float) => put_fixed64(any_value, 4, float.to_bits()),
    }
    let key = strings.get(key).as_bytes();
    put_header(out, number, field_len(key) + field_len(any_value));
    put_bytes(out, 1, key);
    put_bytes(out, 2, any_value);
}

// Every field number here is under 16, and so takes one byte with its type.

fn field_len(content: &[u8]) -> usize {
    1 + encoded_len_varint(content.len() as u64) + content.len()
}

fn put_header(out: &mut Vec<u8>, number: u8, len: usize) {
    out.push(number << 3 | 2);
    encode_varint(len as u64, out);
}

fn put_bytes(out: &mut Vec<u8>, number: u8, content: &[u8]) {
    put_header(out, number, content.len());
    out.extend_from_slice(content);
}

fn put_varint(out: &mut Vec<u8>, number: u8, value: u64) {
    out.push(number << 3);
    encode_varint(value, out);
}

fn put_fixed64(out: &mut Vec<u8>, number: u8, value: u64) {
    out.push(number << 3 | 1);
    out.extend_from_slice(&value.to_le_bytes());
}
