//! `record`, `analyze` and `metrics` against a real Triton, Prometheus and OpenTelemetry SDK.

use std::process::Command;

use serde_json::Value;

use super::process::{Process, Recorder};
use super::servers::{ENCODER_MS, Prometheus, SLOW_MS, Triton, free_addresses, installed};
use crate::support::*;

const REQUESTS: usize = 150;

#[track_caller]
fn assert_blames_preprocess(report: &Value) {
    let group = named(&report["groups"], "pipeline");
    assert_eq!(group["requests"], REQUESTS);
    let stage = &group["stages"][0];
    assert_contains(stage["name"].as_str().unwrap(), "preprocess");
    assert_eq!(stage["kind"], "compute");
    // The tail is the six requests that were made slow, and no ordinary one.
    assert_close(&stage["tail_excess_ms"], SLOW_MS, 0.2 * SLOW_MS);
}

/// The requests that a model served, and their mean time in it.
#[track_caller]
fn counted(report: &Value, model: &str) -> (f64, f64) {
    let series = items(&report["series"]).iter().find(|it| it["labels"]["model"] == model).unwrap();
    let compute = items(&series["stages"]).iter().find(|stage| stage["kind"] == "compute");
    (number(&series["requests"]), number(&compute.unwrap()["mean_ms"]))
}

/// A busy machine makes a sleep longer, never shorter.
#[track_caller]
fn assert_counts(report: &Value, requests: usize) {
    for (model, least_ms) in [("preprocess", 2.0 + SLOW_MS / 25.0), ("encoder", ENCODER_MS)] {
        let (count, mean_ms) = counted(report, model);
        assert_eq!(count, requests as f64);
        assert!((least_ms..2.0 * least_ms).contains(&mean_ms), "{model}: {mean_ms} ms");
    }
}

#[test]
#[ignore = "needs Triton and Prometheus: run .ci/install-servers"]
fn tritons_trace_files_its_page_and_prometheus_all_show_the_slow_stage() {
    let logs = Folder::with(&[]);
    let triton = Triton::start(&[&format!("triton,file={}", logs.path("trace.json"))]);
    let mut prometheus = Prometheus::start(&triton.metrics_address);
    prometheus.wait_for_requests(0);
    let (settings, page) = (triton.trace_settings(), triton.metrics_url());
    assert_eq!(settings["trace_level"][0], "OFF");

    let mut recorder = Recorder::start(&["--scrape", &page, "--trace-triton", &triton.url]);
    triton.serve(REQUESTS);
    let text = recorder.interrupt().text();
    assert_eq!(triton.trace_settings(), settings);

    // The next command works as printed, while Triton still runs. It needs the clock anchor.
    let next = text.split_once("Next  tailsight ").unwrap().1.trim();
    let script = format!("\"$0\" {next} --json");
    let shell = &mut Command::new("sh");
    let report = Process::start(shell.args(["-c", &script, env!("CARGO_BIN_EXE_tailsight")]))
        .finish()
        .json();
    assert_blames_preprocess(&report);
    assert!(items(&report["input"]["problems"]).is_empty(), "{}", report["input"]);

    let recorded = tailsight(&["metrics", "--json", &recorder.out]).json();
    assert_counts(&recorded, REQUESTS);
    prometheus.wait_for_requests(REQUESTS);
    let stored = tailsight(&["metrics", "--json", &prometheus.url, "--since", "5m"]).json();
    assert_eq!(counted(&stored, "preprocess"), counted(&recorded, "preprocess"));
    assert!(number(&stored["input"]["formats"][0]["files"]) > 1.0, "the range was not split");

    let mut watcher = Command::new(env!("CARGO_BIN_EXE_tailsight"));
    let mut watcher =
        Process::start(watcher.args(["metrics", "--json", &page, "--duration", "6s"]));
    watcher.wait_for("Watching");
    triton.serve(25);
    assert_counts(&watcher.finish().json(), 25);

    // The first goes on when the second has ended, and is undone though it is killed.
    let mut killed = Recorder::start(&["--trace-triton", &triton.url]);
    triton.serve(5);
    assert_eq!(triton.trace_settings()["trace_count"], "199995");
    Recorder::start(&["--trace-triton", &triton.url]).interrupt();
    killed.process.wait_until(|_| triton.trace_settings()["trace_count"] == "200000");
    killed.process.stop(rustix::process::Signal::KILL);
    Process::start(Command::new("sleep").arg("60"))
        .wait_until(|_| triton.trace_settings() == settings);
}

#[test]
#[ignore = "needs Triton: run .ci/install-servers"]
fn a_triton_that_sends_otlp_is_recorded_to_its_last_request() {
    let [address] = free_addresses();
    let url = format!("opentelemetry,url=http://{address}/v1/traces");
    let triton = Triton::start(&["mode=opentelemetry", &url]);
    let settings = triton.trace_settings();
    assert_eq!(settings["trace_rate"], "1000");

    let flags = ["--scrape", &triton.metrics_url(), "--trace-triton", &triton.url];
    let mut recorder = Recorder::start_on(&address, &flags);
    triton.serve(REQUESTS);
    assert_contains(&recorder.interrupt().text(), &format!("tailsight analyze {}", recorder.out));
    assert_eq!(triton.trace_settings(), settings);
    assert_blames_preprocess(&analyze(&[&recorder.out]));
}

#[test]
#[ignore = "needs the OpenTelemetry SDK for Python: run .ci/install-servers"]
fn the_python_sdk_exports_over_http_and_grpc() {
    let mut recorder = Recorder::start(&[]);
    let mut python = Command::new(installed("python/bin/python"));
    python.arg(repository().join("crates/tailsight/tests/servers/sdk_export.py"));
    let run = Process::start(python.arg(&recorder.address).env("no_proxy", "127.0.0.1")).finish();
    assert_eq!((run.code, run.stderr.as_str()), (Some(0), ""));
    assert_contains(&recorder.interrupt().text(), "Recorded 2,400 spans");

    let report = analyze(&[&recorder.out]);
    for way in ["http", "http-gzip", "grpc", "grpc-gzip"] {
        let group = named(&report["groups"], way);
        assert_eq!((&group["requests"], names(&group["stages"])[0]), (&200.into(), "tokenize"));
        assert_close(&group["stages"][0]["tail_excess_ms"], 88.0, 0.001);
    }
}
