//! Spans as the store keeps them: OTLP protobuf with only what the readers take from it, so with
//! no long text. A span starts with its trace id and its links, by which it is sorted unparsed.

use tailsight_formats::encode::LINK;
use tailsight_formats::wire::{Field, fields};
use tailsight_model::{Nanos, SpanId, TraceId};

pub(crate) struct Span<'a> {
    pub trace: TraceId,
    pub bytes: &'a [u8],
    pub resource: &'a [u8],
}

impl<'a> Span<'a> {
    pub(crate) fn new(resource: &'a [u8], bytes: &'a [u8]) -> Option<Span<'a>> {
        Some(Span { trace: trace_of(bytes)?, bytes, resource })
    }

    pub(crate) fn start(&self) -> Nanos {
        let start = fields(self.bytes).find_map(|field| match field {
            Ok((7, Field::Fixed64(time))) => Some(time as Nanos),
            _ => None,
        });
        start.unwrap_or_default()
    }

    /// Its own id, and its parent's if it has one.
    pub(crate) fn ids(&self) -> [Option<SpanId>; 2] {
        [2, 4].map(|number| {
            let id = nested(self.bytes, number).next()?.first_chunk()?;
            Some(SpanId(u64::from_be_bytes(*id)))
        })
    }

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
        spans.filter_map(move |bytes| Span::new(resource, bytes))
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
