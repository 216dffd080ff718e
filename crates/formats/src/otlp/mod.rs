//! OTLP traces, as collectors, SDKs, Tempo and Jaeger's v3 API write them.

mod json;
mod protobuf;

pub(crate) use json::JSON;
pub(crate) use protobuf::PROTOBUF;
use tailsight_model::{NewSpan, Recording};

/// Zero is how OTLP leaves a time out. A test's clock may well start there, but cannot end there.
fn push_span(recording: &mut Recording, mut span: NewSpan) {
    span.start = span.start.or(Some(0));
    span.end = span.end.filter(|&end| end != 0);
    recording.push(&span);
}
