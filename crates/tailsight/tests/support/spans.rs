//! Spans made by hand, and written in each format.

use serde_json::{Value, json};

/// Microseconds since the epoch at which every made-up recording starts: 2026-01-01T00:00:00Z.
pub const EPOCH_US: i64 = 1_767_225_600_000_000;

#[derive(Clone, Debug)]
pub struct Span {
    pub trace: u64,
    pub id: u64,
    pub parent: u64,
    pub name: String,
    pub service: String,
    /// As Jaeger spells it.
    pub kind: &'static str,
    pub start_us: i64,
    pub end_us: i64,
    pub attributes: Vec<(String, Value)>,
    pub tracestate: String,
    /// (trace, span)
    pub links: Vec<(u64, u64)>,
    /// Each with its milliseconds from the span's start.
    pub events: Vec<(&'static str, f64)>,
    pub resource: Vec<(&'static str, Value)>,
}

/// Span 1 is by custom the root. Times are milliseconds from the request's start.
pub fn span(id: u64, parent: u64, name: &str, start_ms: f64, end_ms: f64) -> Span {
    Span {
        trace: 1,
        id,
        parent,
        name: name.to_owned(),
        service: "api".to_owned(),
        kind: if parent == 0 { "server" } else { "internal" },
        start_us: (start_ms * 1000.0).round() as i64,
        end_us: (end_ms * 1000.0).round() as i64,
        attributes: Vec::new(),
        tracestate: String::new(),
        links: Vec::new(),
        events: Vec::new(),
        resource: Vec::new(),
    }
}

impl Span {
    pub fn kind(self, kind: &'static str) -> Span {
        Span { kind, ..self }
    }

    pub fn service(self, service: &str) -> Span {
        Span { service: service.to_owned(), ..self }
    }

    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Span {
        self.attributes.push((key.to_owned(), value.into()));
        self
    }
}

/// `count` requests, one a second, each in a trace of its own.
pub fn requests(count: u64, request: impl Fn(u64) -> Vec<Span>) -> Vec<Span> {
    let place = |nth: u64, span: Span| {
        let offset = nth as i64 * 1_000_000;
        Span {
            trace: nth + 1,
            start_us: span.start_us + offset,
            end_us: span.end_us + offset,
            ..span
        }
    };
    (0..count).flat_map(|nth| request(nth).into_iter().map(move |span| place(nth, span))).collect()
}

/// A request whose stages follow one another without a gap.
pub fn pipeline(name: &str, stages: &[(&str, f64)]) -> Vec<Span> {
    let mut spans = vec![span(1, 0, name, 0.0, stages.iter().map(|stage| stage.1).sum())];
    let mut at = 0.0;
    for &(stage, length) in stages {
        spans.push(span(spans.len() as u64 + 1, 1, stage, at, at + length));
        at += length;
    }
    spans
}

fn hex(id: u64) -> String {
    format!("{id:016x}")
}

/// One span a line.
pub fn otlp(spans: &[Span]) -> String {
    let attribute = |key: &str, value: &Value| {
        let typed = match value {
            Value::String(_) => "stringValue",
            Value::Bool(_) => "boolValue",
            _ if value.is_i64() => "intValue",
            _ => "doubleValue",
        };
        json!({"key": key, "value": {typed: value}})
    };
    let line = |span: &Span| {
        let attributes: Vec<_> =
            span.attributes.iter().map(|(key, value)| attribute(key, value)).collect();
        let links: Vec<_> = span
            .links
            .iter()
            .map(|&(trace, id)| json!({"traceId": hex(trace), "spanId": hex(id)}))
            .collect();
        let events = Vec::from_iter(span.events.iter().map(|&(name, ms)| {
            json!({"name": name, "timeUnixNano": (EPOCH_US + span.start_us + (ms * 1000.0) as i64) * 1000})
        }));
        let written = json!({
            "events": events, "links": links, "traceId": format!("{:032x}", span.trace), "spanId": hex(span.id),
            "parentSpanId": if span.parent == 0 { String::new() } else { hex(span.parent) },
            "name": span.name, "kind": format!("SPAN_KIND_{}", span.kind.to_uppercase()),
            "startTimeUnixNano": format!("{}000", EPOCH_US + span.start_us),
            "endTimeUnixNano": format!("{}000", EPOCH_US + span.end_us),
            "attributes": attributes, "traceState": span.tracestate,
        });
        let mut described = vec![attribute("service.name", &json!(span.service))];
        described.extend(span.resource.iter().map(|(key, value)| attribute(key, value)));
        let resource = json!({"attributes": described});
        format!(
            "{}\n",
            json!({"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": [written]}]}]})
        )
    };
    spans.iter().map(line).collect()
}

pub fn jaeger(spans: &[Span]) -> String {
    let trace = |span: &Span| {
        let parent =
            json!({"refType": "CHILD_OF", "traceID": hex(span.trace), "spanID": hex(span.parent)});
        let mut tags = vec![json!({"key": "span.kind", "value": span.kind})];
        tags.extend(span.attributes.iter().map(|(key, value)| json!({"key": key, "value": value})));
        json!({"traceID": hex(span.trace), "processes": {"p": {"serviceName": span.service}}, "spans": [{
            "traceID": hex(span.trace), "spanID": hex(span.id), "operationName": span.name,
            "references": if span.parent == 0 { vec![] } else { vec![parent] }, "processID": "p",
            "startTime": EPOCH_US + span.start_us, "duration": span.end_us - span.start_us, "tags": tags,
        }]})
    };
    json!({"data": spans.iter().map(trace).collect::<Vec<_>>()}).to_string()
}

pub fn zipkin(spans: &[Span]) -> String {
    let written = |span: &Span| {
        json!({
            "traceId": hex(span.trace), "id": hex(span.id), "name": span.name,
            "parentId": (span.parent != 0).then(|| hex(span.parent)),
            "kind": (span.kind != "internal").then(|| span.kind.to_uppercase()),
            "timestamp": EPOCH_US + span.start_us, "duration": span.end_us - span.start_us,
            "localEndpoint": {"serviceName": span.service},
        })
    };
    Value::from_iter(spans.iter().map(written)).to_string()
}

pub fn csv(spans: &[Span]) -> String {
    let row = |span: &Span| {
        let parent = if span.parent == 0 { String::new() } else { hex(span.parent) };
        let [start, end] = [span.start_us, span.end_us].map(|time| EPOCH_US + time);
        let Span { name, service, kind, .. } = span;
        format!(
            "{:032x},{},{parent},{name},{service},{kind},{start},{end}\n",
            span.trace,
            hex(span.id)
        )
    };
    let header = "trace_id,span_id,parent_span_id,name,service,kind,start_us,end_us\n";
    header.to_owned() + &spans.iter().map(row).collect::<String>()
}
