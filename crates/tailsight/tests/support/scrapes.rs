//! Small scrapes, and runs of `tailsight metrics` on them.

use serde_json::Value;

use super::{Folder, Run, items, tailsight};

pub const START_MS: u64 = 1_800_000_000_000;

/// Triton's counters for one model, with times as totals in milliseconds.
pub fn triton(model: &str, requests: u64, queue_ms: f64, infer_ms: f64) -> String {
    let counters = [
        ("request_success", requests as f64),
        ("request_duration_us", (queue_ms + infer_ms) * 1000.0),
        ("queue_duration_us", queue_ms * 1000.0),
        ("compute_input_duration_us", 0.0),
        ("compute_infer_duration_us", infer_ms * 1000.0),
        ("compute_output_duration_us", 0.0),
    ];
    counters.map(|(name, value)| of_model(&format!("nv_inference_{name}"), model, value)).concat()
}

pub fn of_model(metric: &str, model: &str, value: f64) -> String {
    format!("{metric}{{model=\"{model}\",version=\"1\"}} {value}\n")
}

/// A histogram of these observations, each `(how many, seconds)`.
pub fn histogram(name: &str, bounds: &[f64], observations: &[(u64, f64)]) -> String {
    let count =
        |bound: f64| -> u64 { observations.iter().filter(|o| o.1 <= bound).map(|o| o.0).sum() };
    let sum: f64 = observations.iter().map(|&(many, seconds)| many as f64 * seconds).sum();
    let buckets: String =
        bounds.iter().map(|&le| format!("{name}_bucket{{le=\"{le}\"}} {}\n", count(le))).collect();
    let all = count(f64::INFINITY);
    format!("{buckets}{name}_bucket{{le=\"+Inf\"}} {all}\n{name}_sum {sum}\n{name}_count {all}\n")
}

/// The files of a folder with a scrape every `seconds`.
pub fn every(
    seconds: u64,
    folder: &str,
    scrapes: impl IntoIterator<Item = String>,
) -> Vec<(String, String)> {
    let name = |nth: u64| format!("{folder}/{}.prom", START_MS + nth * seconds * 1000);
    (0..).map(name).zip(scrapes).collect()
}

/// Runs a command on a folder with these files.
pub fn run_on(command: &str, files: &[(impl AsRef<str>, String)], flags: &[&str]) -> Run {
    let files: Vec<_> = files.iter().map(|(name, text)| (name.as_ref(), text.as_bytes())).collect();
    let folder = Folder::with(&files);
    tailsight(&[&[command, &folder.path("")], flags].concat())
}

#[track_caller]
pub fn metrics(files: &[(impl AsRef<str>, String)], flags: &[&str]) -> Value {
    run_on("metrics", files, &[flags, &["--json"]].concat()).json()
}

/// The one series of scrapes taken every `seconds`.
#[track_caller]
pub fn only_series(seconds: u64, scrapes: impl IntoIterator<Item = String>) -> Value {
    let report = metrics(&every(seconds, "scrapes", scrapes), &[]);
    assert_eq!(items(&report["series"]).len(), 1, "{report:#}");
    report["series"][0].clone()
}

pub fn caveats(series: &Value) -> String {
    items(&series["caveats"]).iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" ")
}
