//! Questions that the tests of LLM servers and their clients share.

use serde_json::Value;
use tailsight_formats::{ReadOptions, load_bytes};

use super::{items, number};

/// Each stage that the typical request spends time in, as `name kind ms`, sorted.
pub fn typical(group: &Value) -> Vec<String> {
    let describe = |stage: &Value| {
        let [name, kind] = ["name", "kind"].map(|key| stage[key].as_str().unwrap());
        let ms = (number(&stage["typical_ms"]) * 100.0).round() / 100.0;
        (ms > 0.0).then(|| format!("{name}: {kind} {ms}"))
    };
    let mut stages: Vec<String> = items(&group["stages"]).iter().filter_map(describe).collect();
    stages.sort();
    stages
}

/// The value of `key` on every span called `name`, once the dialects have run; `-` for none.
pub fn values(input: &str, name: &str, key: &str) -> Vec<String> {
    let recording = load_bytes(&[("input", input.as_bytes())], &ReadOptions::default()).unwrap();
    let (spans, keys) = (&recording.spans, recording.keys(&[key]));
    let value = |span| match spans.first_attribute(span, &keys) {
        Some(value) => value.text(&recording.strings).into_owned(),
        None => "-".to_owned(),
    };
    let live = spans.indices().filter(|&span| !spans.retired[span as usize]);
    live.filter(|&span| recording.name_of(span) == name).map(value).collect()
}

pub fn problems(report: &Value) -> String {
    report["input"]["problems"].to_string()
}

/// The groups of a report, as `name=requests`.
pub fn sizes(report: &Value) -> Vec<String> {
    let size = |group: &Value| format!("{}={}", group["name"].as_str().unwrap(), group["requests"]);
    items(&report["groups"]).iter().map(size).collect()
}
