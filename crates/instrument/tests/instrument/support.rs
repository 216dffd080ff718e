//! A tracer whose output can be read back.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
use tailsight_instrument::{Builder, Tracer};
use tempfile::NamedTempFile;

pub const PATIENCE: Duration = Duration::from_secs(60);
pub const TRACE_ID: &str = "0123456789abcdef0123456789abcdef";
pub const TRACEPARENT: &str = "00-0123456789abcdef0123456789abcdef-00000000000000a1-01";

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub struct Probe {
    pub tracer: Tracer,
    file: NamedTempFile,
}

impl Probe {
    pub fn new() -> Probe {
        Probe::with(|builder| builder)
    }

    pub fn with(set_up: impl FnOnce(Builder) -> Builder) -> Probe {
        let file = NamedTempFile::new().unwrap();
        Probe { tracer: set_up(Tracer::builder("test").file(file.path())).build().unwrap(), file }
    }

    pub fn spans(&self) -> Spans {
        assert!(self.tracer.flush(PATIENCE));
        Spans::parse(&std::fs::read_to_string(self.file.path()).unwrap())
    }
}

#[derive(Debug)]
pub struct Seen {
    pub name: String,
    pub start: u64,
    pub end: u64,
    pub tags: BTreeMap<String, Value>,
    pub json: Value,
}

impl Seen {
    pub fn duration(&self) -> Duration {
        Duration::from_nanos(self.end - self.start)
    }

    pub fn is_cancelled(&self) -> bool {
        self.tags.get("tailsight.cancelled") == Some(&Value::Bool(true))
    }

    pub fn error(&self) -> Option<&str> {
        self.json["status"]["message"].as_str().filter(|_| self.json["status"]["code"] == 2)
    }
}

#[derive(Debug)]
pub struct Spans(pub Vec<Seen>);

impl Spans {
    pub fn parse(lines: &str) -> Spans {
        let spans = lines.lines().flat_map(|line| {
            let export: Value = serde_json::from_str(line).unwrap();
            export["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap().clone()
        });
        let time = |time: &Value| time.as_str().unwrap().parse().unwrap();
        let seen = |json: Value| Seen {
            name: json["name"].as_str().unwrap().to_owned(),
            start: time(&json["startTimeUnixNano"]),
            end: time(&json["endTimeUnixNano"]),
            tags: json["attributes"].as_array().into_iter().flatten().map(tag).collect(),
            json,
        };
        Spans(spans.map(seen).collect())
    }

    pub fn all(&self, name: &str) -> Vec<&Seen> {
        self.0.iter().filter(|span| span.name == name).collect()
    }

    #[track_caller]
    pub fn one(&self, name: &str) -> &Seen {
        let [span] = self.all(name)[..] else { panic!("not one {name} in {:?}", self.paths()) };
        span
    }

    pub fn path(&self, span: &Seen) -> String {
        match self.0.iter().find(|other| other.json["spanId"] == span.json["parentSpanId"]) {
            Some(parent) => format!("{} > {}", self.path(parent), span.name),
            None => span.name.clone(),
        }
    }

    /// Without waits for the executor, which a busy machine adds anywhere.
    pub fn paths(&self) -> Vec<String> {
        let spans = self.0.iter().filter(|span| span.name != "executor wait");
        spans.map(|span| self.path(span)).collect()
    }
}

fn tag(attribute: &Value) -> (String, Value) {
    let (kind, value) = attribute["value"].as_object().unwrap().iter().next().unwrap();
    let value = match kind.as_str() {
        "intValue" => value.as_str().unwrap().parse::<i64>().unwrap().into(),
        _ => value.clone(),
    };
    (attribute["key"].as_str().unwrap().to_owned(), value)
}
