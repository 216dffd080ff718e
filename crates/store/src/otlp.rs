//! Spans as the store keeps them: OTLP protobuf with only what the readers take from it, so with
//! no long text. A span starts with its trace id and its links, by which it is sorted unparsed.

use tailsight_formats::encode::{self, AnyValue, LINK};
use tailsight_formats::wire::{Field, fields};
use tailsight_model::{Recording, Resource, SpanIdx, Status, Strings, Sym, TraceId, Value};

/// A resource is written again in every batch and sample, so its size needs a limit.
const MAX_RESOURCE_ATTRIBUTES: usize = 256;
const MAX_RESOURCE_KEY_BYTES: usize = 256;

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

/// The spans of a request that the store wrote.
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

/// Writes the spans of a recording that no dialect has changed.
pub(crate) struct Encoder<'a> {
    recording: &'a Recording,
    resources: Vec<Vec<u8>>,
    span: Vec<u8>,
}

impl<'a> Encoder<'a> {
    pub(crate) fn new(recording: &'a Recording) -> Encoder<'a> {
        let strings = &recording.strings;
        let describe = |resource: &Resource| {
            let attributes = resource.attributes.iter().map(|&pair| attribute(pair, strings));
            let short = attributes.filter(|(key, _)| key.len() <= MAX_RESOURCE_KEY_BYTES);
            encode::resource(short.take(MAX_RESOURCE_ATTRIBUTES))
        };
        let resources = recording.resources().iter().map(describe).collect();
        Encoder { recording, resources, span: Vec::new() }
    }

    pub(crate) fn encode(&mut self, idx: SpanIdx) -> Span<'_> {
        let Recording { spans, strings, .. } = self.recording;
        let (at, trace) = (idx as usize, spans.trace_id(idx));
        let span = encode::Span {
            trace,
            id: spans.id[at],
            parent: spans.parent[at],
            trace_state: &[],
            name: strings.get(spans.name[at]).as_bytes(),
            kind: spans.kind[at],
            start: spans.start[at],
            end: spans.end[at],
            has_failed: spans.status[at] != Status::Ok,
        };
        span.encode(
            spans.attributes(idx).map(|pair| attribute(pair, strings)),
            spans.events(idx).iter().map(|event| (strings.get(event.name).as_bytes(), event.time)),
            spans.links(idx).iter().map(|link| (link.to_trace, link.to_span)),
            &mut self.span,
        );
        Span { trace, bytes: &self.span, resource: &self.resources[spans.resource[at].index()] }
    }
}

fn attribute((key, value): (Sym, Value), strings: &Strings) -> (&[u8], AnyValue<'_>) {
    let value = match value {
        Value::Text(text) => AnyValue::Text(strings.get(text).as_bytes()),
        Value::Bool(truth) => AnyValue::Bool(truth),
        Value::Int(int) => AnyValue::Int(int),
        Value::Float(float) => AnyValue::Float(float),
    };
    (strings.get(key).as_bytes(), value)
}
