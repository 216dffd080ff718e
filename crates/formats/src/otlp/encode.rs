//! Writes OTLP protobuf from borrowed parts, with no allocation for a span.
//!
//! Field numbers are those of `opentelemetry/proto/trace/v1`.

use prost::encoding::{encode_varint, encoded_len_varint};
use tailsight_model::{Nanos, SpanId, SpanKind, Strings, TraceId, Value};

/// The field of a span that holds a link.
pub const LINK: u8 = 13;
/// Readers share out whole resources among their threads.
const MAX_RESOURCE_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
pub enum AnyValue<'a> {
    Text(&'a [u8]),
    Bool(bool),
    Int(i64),
    Float(f64),
}

impl<'a> AnyValue<'a> {
    pub fn of(value: Value, strings: &'a Strings) -> AnyValue<'a> {
        match value {
            Value::Text(text) => AnyValue::Text(strings.get(text).as_bytes()),
            Value::Bool(truth) => AnyValue::Bool(truth),
            Value::Int(int) => AnyValue::Int(int),
            Value::Float(float) => AnyValue::Float(float),
        }
    }
}

#[derive(Default)]
pub struct Span<'a> {
    pub trace: TraceId,
    pub id: SpanId,
    pub parent: SpanId,
    pub trace_state: &'a [u8],
    pub name: &'a [u8],
    pub kind: SpanKind,
    pub start: Nanos,
    pub end: Nanos,
    pub has_failed: bool,
}

impl Span<'_> {
    /// Replaces `out`. The trace id and the links come first, since the store sorts spans by them
    /// without parsing the rest.
    pub fn encode<'a>(
        &self,
        attributes: impl IntoIterator<Item = (&'a [u8], AnyValue<'a>)>,
        events: impl IntoIterator<Item = (&'a [u8], Nanos)>,
        links: impl IntoIterator<Item = (TraceId, SpanId)>,
        out: &mut Vec<u8>,
    ) {
        out.clear();
        put_bytes(out, 1, &self.trace.0.to_be_bytes());
        for (trace, span) in links {
            put_header(out, LINK, field_len(16) + field_len(8));
            put_bytes(out, 1, &trace.0.to_be_bytes());
            put_bytes(out, 2, &span.0.to_be_bytes());
        }
        put_bytes(out, 2, &self.id.0.to_be_bytes());
        if !self.trace_state.is_empty() {
            put_bytes(out, 3, self.trace_state);
        }
        if !self.parent.is_none() {
            put_bytes(out, 4, &self.parent.0.to_be_bytes());
        }
        put_bytes(out, 5, self.name);
        let kind = (1..=5).find(|&number| SpanKind::from_number(number) == self.kind);
        put_varint(out, 6, kind.unwrap_or_default());
        put_fixed64(out, 7, self.start as u64);
        put_fixed64(out, 8, self.end as u64);
        attributes.into_iter().for_each(|(key, value)| put_attribute(out, 9, key, value));
        for (name, time) in events {
            put_header(out, 11, FIXED64_FIELD_LEN + field_len(name.len()));
            put_fixed64(out, 1, time as u64);
            put_bytes(out, 2, name);
        }
        if self.has_failed {
            // Field 3, the code: 2, an error.
            put_bytes(out, 15, &[3 << 3, 2]);
        }
    }
}

pub fn resource<'a>(attributes: impl IntoIterator<Item = (&'a [u8], AnyValue<'a>)>) -> Vec<u8> {
    let mut out = Vec::new();
    attributes.into_iter().for_each(|(key, value)| put_attribute(&mut out, 1, key, value));
    out
}

/// An export request that is being written. Two of them back to back are again one.
#[derive(Default)]
pub struct Request {
    written: Vec<u8>,
    resource: Vec<u8>,
    spans: Vec<u8>,
}

impl Request {
    /// Both are encoded already. Spans in a row that have the same resource share it.
    pub fn add(&mut self, resource: &[u8], span: &[u8]) {
        if self.resource != resource || self.spans.len() > MAX_RESOURCE_BYTES {
            self.close_resource();
            resource.clone_into(&mut self.resource);
        }
        put_bytes(&mut self.spans, 2, span);
    }

    /// About how many bytes it has so far.
    pub fn size(&self) -> usize {
        self.written.len() + self.spans.len()
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.close_resource();
        self.written
    }

    fn close_resource(&mut self) {
        if !self.spans.is_empty() {
            let len = field_len(self.resource.len()) + field_len(self.spans.len());
            put_header(&mut self.written, 1, len);
            put_bytes(&mut self.written, 1, &self.resource);
            put_bytes(&mut self.written, 2, &self.spans);
            self.spans.clear();
        }
    }
}

fn put_attribute(out: &mut Vec<u8>, number: u8, key: &[u8], value: AnyValue) {
    let value_len = match value {
        AnyValue::Text(text) => field_len(text.len()),
        AnyValue::Bool(_) => 2,
        AnyValue::Int(int) => 1 + encoded_len_varint(int as u64),
        AnyValue::Float(_) => FIXED64_FIELD_LEN,
    };
    put_header(out, number, field_len(key.len()) + field_len(value_len));
    put_bytes(out, 1, key);
    put_header(out, 2, value_len);
    match value {
        AnyValue::Text(text) => put_bytes(out, 1, text),
        AnyValue::Bool(truth) => put_varint(out, 2, truth.into()),
        AnyValue::Int(int) => put_varint(out, 3, int as u64),
        AnyValue::Float(float) => put_fixed64(out, 4, float.to_bits()),
    }
}

// Every field number here is under 16, and so takes one byte with its type.

const FIXED64_FIELD_LEN: usize = 1 + 8;

#[inline]
fn field_len(content_len: usize) -> usize {
    1 + encoded_len_varint(content_len as u64) + content_len
}

#[inline]
fn put_header(out: &mut Vec<u8>, number: u8, len: usize) {
    out.push(number << 3 | 2);
    encode_varint(len as u64, out);
}

#[inline]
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
