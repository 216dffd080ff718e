//! OTLP protobuf, as an SDK sends it.

use std::io::{self, Write};

use prost::encoding::{WireType, encode_key, encode_varint, fixed64, uint64};

use super::{HOST, SERVICE, SPANS_PER_EXPORT, Span, Value};

/// As the collector's file exporter writes it: each export after its length.
pub(super) fn write(
    out: &mut impl Write,
    span: &Span,
    export: &mut ProtobufExport,
    is_last: bool,
) -> io::Result<()> {
    export.add(span);
    if export.count < SPANS_PER_EXPORT && !is_last {
        return Ok(());
    }
    let body = export.take();
    out.write_all(&(body.len() as u32).to_be_bytes())?;
    out.write_all(&body)
}

pub struct ProtobufExport {
    resource: Vec<u8>,
    spans: Vec<u8>,
    count: u64,
    scratch: Vec<u8>,
}

impl Default for ProtobufExport {
    fn default() -> Self {
        ProtobufExport::new(HOST)
    }
}

impl ProtobufExport {
    pub fn new(host: &str) -> ProtobufExport {
        let mut resource = Vec::new();
        attribute(1, &("service.name", Value::Text(SERVICE)), &mut resource);
        attribute(1, &("host.name", Value::Text(host)), &mut resource);
        ProtobufExport { resource, spans: Vec::new(), count: 0, scratch: Vec::new() }
    }

    pub fn add(&mut self, span: &Span) {
        encode(span, &mut self.scratch);
        field(2, &self.scratch, &mut self.spans);
        self.count += 1;
    }

    /// The request that exports the spans added since the last call.
    pub fn take(&mut self) -> Vec<u8> {
        let (mut resource_spans, mut body) = (Vec::new(), Vec::new());
        field(1, &self.resource, &mut resource_spans);
        field(2, &self.spans, &mut resource_spans);
        field(1, &resource_spans, &mut body);
        self.spans.clear();
        self.count = 0;
        body
    }
}

fn encode(span: &Span, out: &mut Vec<u8>) {
    out.clear();
    field(1, &span.trace.to_be_bytes(), out);
    field(2, &span.id.to_be_bytes(), out);
    span.parent.iter().for_each(|parent| field(4, &parent.to_be_bytes(), out));
    field(5, span.name.as_bytes(), out);
    uint64::encode(6, if span.parent.is_some() { &1 } else { &2 }, out);
    fixed64::encode(7, &span.start, out);
    fixed64::encode(8, &span.end, out);
    span.attributes.iter().for_each(|pair| attribute(9, pair, out));
}

/// Keys and values are short, so that each length takes one byte.
fn attribute(number: u32, (key, value): &(&str, Value), out: &mut Vec<u8>) {
    let nested = |number, out: &mut Vec<u8>, content: &dyn Fn(&mut Vec<u8>)| {
        field(number, &[], out);
        let start = out.len();
        content(out);
        out[start - 1] = (out.len() - start) as u8;
    };
    nested(number, out, &|out| {
        field(1, key.as_bytes(), out);
        nested(2, out, &|out| match value {
            Value::Text(text) => field(1, text.as_bytes(), out),
            Value::Int(int) => uint64::encode(3, int, out),
        });
    });
}

fn field(number: u32, content: &[u8], out: &mut Vec<u8>) {
    encode_key(number, WireType::LengthDelimited, out);
    encode_varint(content.len() as u64, out);
    out.extend_from_slice(content);
}
