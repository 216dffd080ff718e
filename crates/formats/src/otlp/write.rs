//! Writes a recording as OTLP again, with all that the readers take from it and nothing else.

use std::fmt::Write;
use std::iter::repeat_n;

use serde_json::json;
use tailsight_model::{
    Nanos, Recording, Repair, Resource, SpanIdx, SpanKind, Status, Strings, Sym, Value,
};

use super::OtlpEncoding;
use super::encode::{self, AnyValue, Request};

/// A store writes a resource again in every batch and sample, so its size needs a limit.
const MAX_RESOURCE_ATTRIBUTES: usize = 256;
const MAX_RESOURCE_KEY_BYTES: usize = 256;

/// One export request, of spans that no dialect has changed.
pub fn write_otlp_export(recording: &Recording, encoding: OtlpEncoding) -> Vec<u8> {
    if encoding == OtlpEncoding::Json {
        return to_json(recording).into_bytes();
    }
    let (mut encoder, mut request) = (Encoder::new(recording), Request::default());
    for span in recording.spans.indices() {
        let (resource, span) = encoder.encode(span);
        request.add(resource, span);
    }
    for [start, end] in unusable_times(recording) {
        let mut span = Vec::new();
        encode::Span { start, end, ..encode::Span::default() }.encode([], [], [], &mut span);
        request.add(&[], &span);
    }
    request.finish()
}

/// Those of a blank span for each that could not be read, so that a report still counts the loss.
fn unusable_times(recording: &Recording) -> impl Iterator<Item = [Nanos; 2]> {
    let count = |repair| recording.log.repairs.get(repair) as usize;
    repeat_n([0, 0], count(Repair::Untimed) + count(Repair::BadRecord))
        .chain(repeat_n([2, 1], count(Repair::NegativeDuration)))
}

/// Writes the spans of a recording that no dialect has changed.
pub struct Encoder<'a> {
    recording: &'a Recording,
    resources: Vec<Vec<u8>>,
    span: Vec<u8>,
}

impl<'a> Encoder<'a> {
    pub fn new(recording: &'a Recording) -> Encoder<'a> {
        let strings = &recording.strings;
        let describe = |resource: &Resource| {
            let attributes = resource.attributes.iter().map(|&pair| attribute(pair, strings));
            let short = attributes.filter(|(key, _)| key.len() <= MAX_RESOURCE_KEY_BYTES);
            encode::resource(short.take(MAX_RESOURCE_ATTRIBUTES))
        };
        let resources = recording.resources().iter().map(describe).collect();
        Encoder { recording, resources, span: Vec::new() }
    }

    /// Its resource and itself, for [`Request::add`].
    pub fn encode(&mut self, idx: SpanIdx) -> (&[u8], &[u8]) {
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
        (&self.resources[spans.resource[at].index()], &self.span)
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

/// In the collector's spelling and order, which the reader is quickest at.
fn to_json(recording: &Recording) -> String {
    let (spans, strings) = (&recording.spans, &recording.strings);
    let all = Vec::from_iter(spans.indices());
    let runs = all.chunk_by(|&a, &b| spans.resource[a as usize] == spans.resource[b as usize]);
    let described = runs.map(|run| {
        let pairs = recording.resource_of(run[0]).attributes.iter();
        (list(pairs, |&it| attribute_json(it, strings)), list(run, |&it| span_json(recording, it)))
    });
    let blanks = list(unusable_times(recording), |[start, end]| {
        format!(
            r#"{{"traceId":"{:032x}","startTimeUnixNano":"{start}","endTimeUnixNano":"{end}"}}"#,
            0
        )
    });
    let blanks = (blanks != "[]").then(|| ("[]".to_owned(), blanks));
    let resources = list(described.chain(blanks), |(attributes, spans)| {
        format!(
            r#"{{"resource":{{"attributes":{attributes}}},"scopeSpans":[{{"spans":{spans}}}]}}"#
        )
    });
    format!(r#"{{"resourceSpans":{resources}}}"#)
}

fn span_json(Recording { spans, strings, .. }: &Recording, span: SpanIdx) -> String {
    let at = span as usize;
    let mut out =
        format!(r#"{{"traceId":"{:032x}","spanId":"{}""#, spans.trace_id(span).0, spans.id[at]);
    if !spans.parent[at].is_none() {
        let _ = write!(out, r#","parentSpanId":"{}""#, spans.parent[at]);
    }
    let _ = write!(
        out,
        r#","name":{},"kind":{},"startTimeUnixNano":"{}","endTimeUnixNano":"{}","attributes":{}"#,
        json!(strings.get(spans.name[at])),
        (1..=5).find(|&it| SpanKind::from_number(it) == spans.kind[at]).unwrap_or_default(),
        spans.start[at],
        spans.end[at],
        list(spans.attributes(span), |pair| attribute_json(pair, strings)),
    );
    if !spans.events(span).is_empty() {
        out += r#","events":"#;
        out += &list(spans.events(span), |it| {
            format!(r#"{{"timeUnixNano":"{}","name":{}}}"#, it.time, json!(strings.get(it.name)))
        });
    }
    if !spans.links(span).is_empty() {
        out += r#","links":"#;
        out += &list(spans.links(span), |it| {
            format!(r#"{{"traceId":"{:032x}","spanId":"{}"}}"#, it.to_trace.0, it.to_span)
        });
    }
    out + if spans.status[at] == Status::Ok {
        r#","status":{}}"#
    } else {
        r#","status":{"code":2}}"#
    }
}

fn attribute_json((key, value): (Sym, Value), strings: &Strings) -> String {
    let (kind, value) = match value {
        Value::Text(text) => ("string", json!(strings.get(text))),
        Value::Bool(truth) => ("bool", json!(truth)),
        Value::Int(int) => ("int", json!(int.to_string())),
        Value::Float(float) => ("double", json!(float)),
    };
    format!(r#"{{"key":{},"value":{{"{kind}Value":{value}}}}}"#, json!(strings.get(key)))
}

fn list<T>(items: impl IntoIterator<Item = T>, json: impl Fn(T) -> String) -> String {
    format!("[{}]", Vec::from_iter(items.into_iter().map(json)).join(","))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::read_otlp_export;

    #[test]
    fn what_is_written_reads_the_same_in_either_encoding_with_its_losses() {
        let sent = r#"{"resourceSpans":[{"resource":{"attributes":[{"key":"a","value":{"boolValue":true}}]},
            "scopeSpans":[{"spans":[{"traceId":"07","spanId":"02","parentSpanId":"01","name":"x\"y","kind":3,
            "startTimeUnixNano":"5","endTimeUnixNano":"9","status":{"code":2},"traceState":"ot=th:c",
            "events":[{"name":"e","timeUnixNano":"6"}],"links":[{"traceId":"08","spanId":"03"}]},
            {"traceId":"07"},{"traceId":"07","startTimeUnixNano":"9","endTimeUnixNano":"5"}]}]}]}"#;
        let first = read_otlp_export(sent.as_bytes(), OtlpEncoding::Json).unwrap();
        let canonical = |it: &Recording| write_otlp_export(it, OtlpEncoding::Protobuf);
        for encoding in [OtlpEncoding::Json, OtlpEncoding::Protobuf] {
            let again = read_otlp_export(&write_otlp_export(&first, encoding), encoding).unwrap();
            assert_eq!((again.log.spans_read, &again.log.repairs), (3, &first.log.repairs));
            assert_eq!(canonical(&again), canonical(&first));
        }
    }
}
