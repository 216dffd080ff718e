//! Recordings of real LLM servers, and other people's traces and client results.

use std::path::Path;

use crate::support::llm::*;
use crate::support::*;

#[test]
#[ignore = "needs ../shared"]
fn every_recording_has_as_many_requests_as_were_sent() {
    let servers = ["vllm", "llama.cpp", "ollama"];
    let runs = servers.iter().flat_map(|name| entries(&shared(&format!("recordings/llm/{name}"))));
    let mut compared = 0;
    for run in runs.filter(|run| !run.ends_with("startup")) {
        let log = format!("{run}/requests.jsonl");
        let sent = std::fs::read_to_string(&log).unwrap().lines().count();
        for view in [log, format!("{run}/otlp")].iter().filter(|view| Path::new(view).exists()) {
            let report = analyze(&[view]);
            assert_eq!(report["input"]["requests"], sent, "{view}");
            assert!(!repairs(&report).concat().contains("bad_"), "{view}: {}", problems(&report));
            compared += 1;
        }
    }
    assert_eq!(compared, 32);
    assert_eq!(sizes(&analyze(&[shared("recordings/llm/vllm/startup/otlp")])), ["llm_request=2"]);
}

#[test]
#[ignore = "needs ../shared"]
fn vllms_spans_and_its_replies_agree_on_the_stages() {
    let stages = |view: &str| {
        analyze(&[shared(&format!("recordings/llm/vllm/load-seqs2/{view}"))])["groups"][0]["stages"]
            .take()
    };
    let (traced, logged) = (stages("otlp"), stages("requests.jsonl"));
    assert_eq!(traced[0]["name"], "queue");
    for stage in ["queue", "prefill", "decode"] {
        let median = |stages| &named(stages, stage)["duration_ms"]["p50"];
        assert_close(median(&traced), number(median(&logged)), 1.0);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn public_traces_and_client_results_read_whole() {
    let count = |paths: &[String]| {
        let report = analyze(paths);
        assert_eq!(problems(&report), "[]", "{paths:?}");
        report["input"]["requests"].as_u64().unwrap()
    };
    let (mut spans, mut joined) = (0, 0);
    for run in entries(&shared("public/llm/otel-traces")) {
        let files = ["traces.jsonl.gz", "guidellm-results.json.gz"].map(|f| format!("{run}/{f}"));
        spans += count(&files[..1]);
        if Path::new(&files[1]).exists() {
            joined += count(&files[..1]) + count(&files[1..]) - count(&files);
        }
    }
    assert_eq!((spans, joined), (959, 397));
    for (path, requests) in [
        ("guidellm", 609),
        ("aiperf/early-layout-with-errors.jsonl.gz", 100),
        ("aiperf/qwen-c1", 10),
        ("aiperf/qwen-c2", 10),
        ("aiperf/qwen-c4", 10),
    ] {
        assert_eq!(count(&[shared(&format!("public/llm/{path}"))]), requests, "{path}");
    }
}
