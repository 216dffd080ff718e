//! Jaeger, Tempo, Parquet and ClickHouse as inputs: the same spans must give the same answer.

mod otel_traces;
mod parquet_files;
mod rows;
mod sample_faults;
mod samples;
mod search_faults;
mod searches;
mod served;
mod servers;
mod shards;

use std::process::Command;

use serde_json::Value;

use crate::support::{Run, analyze, assert_close, number, repository};

/// The day on which every made-up recording starts.
const DAY: [&str; 4] = ["--from", "2026-01-01T00:00:00Z", "--to", "2026-01-02T00:00:00Z"];
const HOSTILE: &str = r#"it's a \'service\\ "x" `y` {z}; -- \"#;

#[track_caller]
fn analyze_day(url: &str, flags: &[&str]) -> Value {
    analyze(&[&[url], &DAY[..], flags].concat())
}

fn run_on_day(command: &str, url: &str, flags: &[&str], variables: &[(&str, &str)]) -> Run {
    let mut tailsight = Command::new(env!("CARGO_BIN_EXE_tailsight"));
    tailsight.args([command, url]).args(DAY).args(flags).envs(variables.iter().copied());
    let output = tailsight.current_dir(repository()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Run { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

/// The largest group of each has as many requests, the same top stage and first cause, and
/// percentiles within 1%.
#[track_caller]
fn assert_same_diagnosis(actual: &Value, expected: &Value) {
    let [actual, expected] = [actual, expected].map(|report| &report["groups"][0]);
    for pointer in ["/name", "/stages/0/name", "/findings/0/cause", "/findings/0/stage"] {
        assert!(expected.pointer(pointer).is_some(), "the file has no {pointer}");
        assert_eq!(actual.pointer(pointer), expected.pointer(pointer), "{}", actual["caveats"]);
    }
    assert_close(&actual["estimated_requests"], number(&expected["estimated_requests"]), 1e-3);
    for percentile in ["p50", "p95", "p99", "max"] {
        let exact = number(&expected["latency_ms"][percentile]);
        assert_close(&actual["latency_ms"][percentile], exact, 0.01 * exact);
    }
}
