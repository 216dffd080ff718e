//! The traces that a search found, and how an OTLP JSON reply is taken apart into them.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::{Value, json};
use tailsight_model::Nanos;

/// A trace that a search found.
pub(super) struct Hit {
    pub id: u128,
    pub start: Nanos,
    pub duration: Nanos,
    /// How many of its spans the search matched.
    pub matches: usize,
    /// `None` where a search gives summaries.
    pub trace: Option<Trace>,
}

pub(super) struct Trace {
    /// One line, in a format that the readers know.
    pub json: Vec<u8>,
    pub spans: u64,
}

/// `documents` hold lists of resources. A span matches if it starts in `window`.
pub(super) fn otlp_traces(documents: Vec<Value>, window: &Range<Nanos>) -> Vec<Hit> {
    let mut by_trace = BTreeMap::<u128, Vec<Value>>::new();
    for mut resource in documents.into_iter().flat_map(|it| list(it, &["resourceSpans", "batches"]))
    {
        let described = resource.get_mut("resource").map(Value::take);
        let mut spans = BTreeMap::<u128, Vec<Value>>::new();
        let scopes = list(resource, &["scopeSpans", "instrumentationLibrarySpans"]);
        for span in scopes.into_iter().flat_map(|scope| list(scope, &["spans"])) {
            let id = span["traceId"].as_str().unwrap_or_default();
            spans.entry(tailsight_formats::trace_id(id.as_bytes()).0).or_default().push(span);
        }
        for (id, spans) in spans {
            let mut resource = json!({"resource": described, "scopeSpans": [{}]});
            resource["scopeSpans"][0]["spans"] = Value::Array(spans);
            by_trace.entry(id).or_default().push(resource);
        }
    }
    let hit = |(id, resources): (u128, Vec<Value>)| {
        let spans = resources.iter().filter_map(|it| it["scopeSpans"][0]["spans"].as_array());
        let times: Vec<[Nanos; 2]> = (spans.flatten())
            .map(|span| {
                ["startTimeUnixNano", "endTimeUnixNano"].map(|key| integer(&span[key]).unwrap_or(0))
            })
            .collect();
        let json = format!("{{\"resourceSpans\":{}}}", Value::Array(resources));
        Hit::of_spans(id, &times, window, json)
    };
    by_trace.into_iter().map(hit).collect()
}

impl Hit {
    /// `times` has each span's start and end.
    pub(super) fn of_spans(
        id: u128,
        times: &[[Nanos; 2]],
        window: &Range<Nanos>,
        json: String,
    ) -> Hit {
        let start = times.iter().map(|time| time[0]).min().unwrap_or(0);
        let end = times.iter().map(|time| time[1]).max().unwrap_or(0);
        Hit {
            id,
            start,
            duration: end.saturating_sub(start),
            matches: times.iter().filter(|time| window.contains(&time[0])).count(),
            trace: Some(Trace { json: json.into_bytes(), spans: times.len() as u64 }),
        }
    }
}

/// The first of these members that has anything in it.
fn list(mut object: Value, keys: &[&str]) -> Vec<Value> {
    let taken = keys.iter().find_map(|key| match object.get_mut(key)?.take() {
        Value::Array(items) if !items.is_empty() => Some(items),
        _ => None,
    });
    taken.unwrap_or_default()
}

/// JSON from protobuf writes a 64-bit number as text, or as a number.
pub(super) fn integer(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.parse().ok())
}
