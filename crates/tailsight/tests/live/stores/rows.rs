//! Spans as each store takes them.

use std::io::Read;

use serde_json::{Map, Value, json};

use crate::support::spans::{EPOCH_US, Span, otlp, span};
use crate::support::{analyze_text, items, repository};

/// A real recording, whose cause is padding, moved to the start of [`super::DAY`].
pub fn embedding_service() -> Vec<Span> {
    let file = std::fs::File::open(repository().join("examples/embedding-service.otlp.jsonl.gz"));
    let mut text = String::new();
    flate2::read::MultiGzDecoder::new(file.unwrap()).read_to_string(&mut text).unwrap();
    let mut spans = Vec::new();
    for line in text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let scopes = items(&line["resourceSpans"]).iter().flat_map(|it| items(&it["scopeSpans"]));
        spans.extend(scopes.flat_map(|scope| items(&scope["spans"])).map(from_otlp));
    }
    let first = spans.iter().map(|span| span.start_us).min().unwrap() - 1_000_000;
    let moved = |it: Span| Span { start_us: it.start_us - first, end_us: it.end_us - first, ..it };
    spans.into_iter().map(moved).collect()
}

fn from_otlp(written: &Value) -> Span {
    let text = |key: &str| written[key].as_str().unwrap_or("0");
    let id = |key| u128::from_str_radix(text(key), 16).unwrap_or(0) as u64;
    let time = |key| text(key).parse::<i64>().unwrap() / 1000;
    let attribute = |pair: &Value| {
        let value = pair["value"].as_object().unwrap().values().next().unwrap();
        (pair["key"].as_str().unwrap().to_owned(), value.clone())
    };
    Span {
        trace: id("traceId"),
        start_us: time("startTimeUnixNano"),
        end_us: time("endTimeUnixNano"),
        attributes: written["attributes"].as_array().into_iter().flatten().map(attribute).collect(),
        ..span(id("spanId"), id("parentSpanId"), text("name"), 0.0, 0.0)
    }
}

/// What every store must agree with.
pub fn analyze_file(spans: &[Span], flags: &[&str]) -> Value {
    analyze_text(&otlp(spans), flags)
}

pub fn of_service(spans: &[Span], name: &str) -> Vec<Span> {
    let renamed = |it: &Span| Span { trace: it.trace ^ (0x5555 << 40), ..it.clone().service(name) };
    spans.iter().map(renamed).collect()
}

pub fn texts(span: &Span) -> Map<String, Value> {
    let text = |value: &Value| value.as_str().map_or(value.to_string(), str::to_owned).into();
    span.attributes.iter().map(|(key, value)| (key.clone(), text(value))).collect()
}

/// For `otel_traces`, whose older writers spell a kind `SPAN_KIND_SERVER`.
pub fn otel_row(span: &Span, is_old: bool) -> Value {
    let kind = match is_old {
        true => format!("SPAN_KIND_{}", span.kind.to_uppercase()),
        false => span.kind[..1].to_uppercase() + &span.kind[1..],
    };
    let has_failed = span.attributes.iter().any(|(key, _)| key == "error");
    let statuses = [["Unset", "Error"], ["STATUS_CODE_UNSET", "STATUS_CODE_ERROR"]];
    let start = EPOCH_US + span.start_us;
    let (traces, ids): (Vec<_>, Vec<_>) = span
        .links
        .iter()
        .map(|(trace, id)| (format!("{trace:032x}"), format!("{id:016x}")))
        .unzip();
    json!({
        "Timestamp": format!("{}.{:06}000", start / 1_000_000, start % 1_000_000),
        "Duration": 1000 * (span.end_us - span.start_us),
        "TraceId": format!("{:032x}", span.trace), "SpanId": format!("{:016x}", span.id),
        "ParentSpanId": if span.parent == 0 { String::new() } else { format!("{:016x}", span.parent) },
        "TraceState": span.tracestate, "ServiceName": span.service, "SpanName": span.name,
        "SpanKind": kind, "StatusCode": statuses[usize::from(is_old)][usize::from(has_failed)],
        "ResourceAttributes": {"service.name": span.service}, "SpanAttributes": texts(span),
        "Links.TraceState": vec![""; ids.len()], "Links.Attributes": vec![json!({}); ids.len()],
        "Links.TraceId": traces, "Links.SpanId": ids,
    })
}
