//! Writes simulated requests as the collector's file exporter would.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use serde_json::Value;

use super::dice::Dice;
use super::request::{Request, Span};

/// 2026-03-02T09:00:00Z, the start of every recording.
const START_UNIX_MS: u64 = 1_772_442_000_000;
const TRACES_PER_FLUSH: usize = 64;

pub fn unix_ms(time: f64) -> u64 {
    START_UNIX_MS + time as u64
}

pub fn host_name(service: &str, host: usize) -> String {
    format!("{service}-{host}")
}

pub fn write(folder: &Path, service: &str, requests: &[Request]) -> io::Result<()> {
    let mut out = BufWriter::new(File::create(folder.join("traces.jsonl"))?);
    for (flush_idx, flush) in requests.chunks(TRACES_PER_FLUSH).enumerate() {
        let mut by_process = BTreeMap::<_, Vec<String>>::new();
        for (offset, request) in flush.iter().enumerate() {
            let trace = flush_idx * TRACES_PER_FLUSH + offset;
            // Children first, since a span is exported when it ends.
            for (place, span) in request.spans.iter().enumerate().rev() {
                if request.is_unsampled || span.is_lost {
                    continue;
                }
                let process = span.remote_service.map_or((service, request.host), |name| (name, 0));
                let text = encode(span, trace, place, request.trace_state);
                by_process.entry(process).or_default().push(text);
            }
        }
        for ((service, host), spans) in by_process {
            let host = host_name(service, host);
            let resource = attributes(&[
                ("service.name", service.into()),
                ("host.name", host.as_str().into()),
                ("k8s.pod.name", host.into()),
            ]);
            writeln!(
                out,
                r#"{{"resourceSpans":[{{"resource":{{"attributes":[{resource}]}},"scopeSpans":[{{"spans":[{}]}}]}}]}}"#,
                spans.join(",")
            )?;
        }
    }
    out.flush()
}

fn encode(span: &Span, trace: usize, place: usize, trace_state: Option<&str>) -> String {
    let nanoseconds = |time: f64| START_UNIX_MS as i64 * 1_000_000 + (time * 1e6) as i64;
    let mut text = format!(
        r#"{{{},"name":"{}","kind":{},"startTimeUnixNano":"{}","endTimeUnixNano":"{}","attributes":[{}]"#,
        ids(trace, place),
        span.name,
        span.kind as u8,
        nanoseconds(span.start),
        nanoseconds(span.end),
        attributes(&span.attributes),
    );
    if place > 0 {
        text += &format!(r#","parentSpanId":"{:016x}""#, span_id(trace, span.parent));
    }
    if let Some(state) = trace_state {
        text += &format!(r#","traceState":"{state}""#);
    }
    if let Some(linked) = span.link {
        text += &format!(r#","links":[{{{}}}]"#, ids(linked, 0));
    }
    if span.has_failed {
        text += r#","status":{"code":2}"#;
    }
    text + "}"
}

fn ids(trace: usize, place: usize) -> String {
    let (high, low) = (span_id(trace, usize::MAX), trace + 1);
    format!(r#""traceId":"{high:016x}{low:016x}","spanId":"{:016x}""#, span_id(trace, place))
}

fn span_id(trace: usize, place: usize) -> u64 {
    Dice::new(trace as u64, "", place).bits()
}

fn attributes(pairs: &[(&str, Value)]) -> String {
    let encode = |(key, value): &(&str, Value)| {
        let typed = match value {
            Value::Bool(_) => format!(r#""boolValue":{value}"#),
            Value::Number(number) if number.is_f64() => format!(r#""doubleValue":{value}"#),
            Value::Number(_) => format!(r#""intValue":"{value}""#),
            _ => format!(r#""stringValue":{value}"#),
        };
        format!(r#"{{"key":"{key}","value":{{{typed}}}}}"#)
    };
    pairs.iter().map(encode).collect::<Vec<_>>().join(",")
}
