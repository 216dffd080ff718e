//! The tags in which Jaeger and Zipkin carry what OTLP has fields for.

use tailsight_model::{NewSpan, Recording, SpanKind, Status, Sym};

use crate::json::Scalar;
use crate::sampling::add_tracestate_weight;

/// Applies a tag that stands for a field of the next span, and says whether it was one.
pub(crate) fn apply_field_tag(
    key: &[u8],
    value: &Scalar,
    span: &mut NewSpan,
    recording: &mut Recording,
) -> bool {
    let text = value.bytes();
    match key {
        b"span.kind" => span.kind = SpanKind::from_name(text),
        // Zipkin's holds the error's message, which may be empty.
        b"error" => {
            let is_denied =
                matches!(value, Scalar::Bool(false) | Scalar::Null | Scalar::Number(b"0"));
            if !is_denied && !text.eq_ignore_ascii_case(b"false") {
                span.status = Status::Failed;
            }
        }
        b"otel.status_code" => {
            if text.eq_ignore_ascii_case(b"error") {
                span.status = Status::Failed;
            }
        }
        b"w3c.tracestate" => add_tracestate_weight(recording, text),
        _ => return false,
    }
    true
}

/// A log or an annotation is free text, so a long one is not kept as its event's name.
pub(crate) fn event_name(text: &Scalar, recording: &mut Recording) -> Sym {
    match text.value(recording) {
        Some(value) => recording.as_sym(value),
        None => recording.strings.intern("log"),
    }
}
