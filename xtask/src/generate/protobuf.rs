//! OTLP protobuf, as an SDK sends it.

use std::io::{self, Write};

use tailsight_formats::encode::{self, AnyValue, Request};
use tailsight_model::{Nanos, SpanId, SpanKind, TraceId};

use super::{SERVICE, SPANS_PER_EXPORT, Span, Value};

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

#[derive(Default)]
pub struct ProtobufExport {
    resource: Vec<u8>,
    request: Request,
    count: u64,
    scratch: Vec<u8>,
}

impl ProtobufExport {
    pub fn new(host: &str) -> ProtobufExport {
        let attributes = [("service.name", Value::Text(SERVICE)), ("host.name", Value::Text(host))];
        let resource = encode::resource(attributes.iter().map(attribute));
        ProtobufExport { resource, ..ProtobufExport::default() }
    }

    pub fn add(&mut self, span: &Span) {
        let fields = encode::Span {
            trace: TraceId(span.trace),
            id: SpanId(span.id),
            parent: span.parent.map_or(SpanId::NONE, SpanId),
            name: span.name.as_bytes(),
            kind: if span.parent.is_some() { SpanKind::Internal } else { SpanKind::Server },
            start: span.start as Nanos,
            end: span.end as Nanos,
            ..encode::Span::default()
        };
        fields.encode(span.attributes.iter().map(attribute), [], [], &mut self.scratch);
        self.request.add(&self.resource, &self.scratch);
        self.count += 1;
    }

    /// The request that exports the spans added since the last call.
    pub fn take(&mut self) -> Vec<u8> {
        self.count = 0;
        std::mem::take(&mut self.request).finish()
    }
}

fn attribute<'a>(&(key, value): &(&'a str, Value<'a>)) -> (&'a [u8], AnyValue<'a>) {
    match value {
        Value::Text(text) => (key.as_bytes(), AnyValue::Text(text.as_bytes())),
        Value::Int(int) => (key.as_bytes(), AnyValue::Int(int as i64)),
    }
}
