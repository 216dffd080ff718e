//! Each real server's dialect, on recordings that are small enough to keep in the repository.
//!
//! The expected figures come from the files' own numbers, read without the product: a time is the
//! difference of two timestamps or a field of a reply, and a percentile is the nearest rank.

use serde_json::Value;

use crate::support::*;

/// Times are given to a tenth of a microsecond.
const TOLERANCE_MS: f64 = 1e-4;

fn fixture(name: &str) -> String {
    format!("crates/tailsight/tests/fixtures/dialects/{name}")
}

/// The one group of a file that reads without a problem. `latency` and each stage give p50 and p99.
#[track_caller]
fn check_requests(
    file: &str,
    (name, requests): (&str, u64),
    latency: [f64; 2],
    stages: &[(&str, [f64; 2])],
) -> Value {
    let mut report = analyze(&[fixture(file)]);
    assert_eq!(report["input"]["problems"].to_string(), "[]");
    assert_eq!(names(&report["groups"]), [name]);
    let group = report["groups"][0].take();
    assert_eq!(group["requests"], requests);
    let stages =
        stages.iter().map(|(name, ms)| (&named(&group["stages"], name)["duration_ms"], ms));
    for (times, [p50, p99]) in stages.chain([(&group["latency_ms"], &latency)]) {
        assert_close(&times["p50"], *p50, TOLERANCE_MS);
        assert_close(&times["p99"], *p99, TOLERANCE_MS);
    }
    group
}

/// The series of this name. Each stage gives its total in milliseconds, and what that is over.
#[track_caller]
fn check_counters(input: &str, name: &str, stages: &[(&str, f64, u32)]) -> Value {
    let report = tailsight(&["metrics", &fixture(input), "--json"]).json();
    assert_eq!(repairs(&report), [""; 0]);
    let series = named(&report["series"], name);
    for &(name, total_ms, count) in stages {
        let stage = named(&series["stages"], name);
        assert_eq!(stage["count"], count, "{name}");
        assert_close(&stage["mean_ms"], total_ms / f64::from(count), TOLERANCE_MS);
    }
    series.clone()
}

#[test]
fn tritons_trace_file_blames_the_step_that_was_slowed() {
    let stages = [
        ("preprocess queue", [0.0672, 0.9817]),
        ("preprocess compute_infer", [2.5686, 102.5256]),
        ("encoder compute_infer", [18.6723, 21.7188]),
        ("features compute_infer", [4.5973, 6.0303]),
        ("postprocess compute_infer", [1.4895, 4.9635]),
    ];
    let group =
        check_requests("triton/trace.json.gz", ("pipeline", 150), [24.0424, 124.3897], &stages);
    assert_eq!(group["stages"][0]["name"], "preprocess compute_infer");
}

#[test]
fn tritons_opentelemetry_events_become_the_same_stages() {
    let stages = [
        ("preprocess compute_infer", [2.4832, 2.9502]),
        ("encoder queue", [0.0753, 0.3975]),
        ("encoder compute_infer", [18.5347, 20.742]),
        ("features compute_infer", [4.4915, 4.9078]),
    ];
    check_requests("triton/otel.jsonl.gz", ("pipeline", 80), [23.2944, 25.7115], &stages);
}

#[test]
fn tritons_scrapes_and_statistics_give_each_stages_mean() {
    for (input, [queue, infer, output]) in [
        ("triton/metrics", [44.737, 8196.145, 63.428]),
        ("triton/stats.json.gz", [45.102, 8196.482, 63.789]),
    ] {
        let stages =
            [("queue", queue, 718), ("compute_infer", infer, 718), ("compute_output", output, 718)];
        let series = check_counters(input, "classifier v1", &stages);
        assert_eq!((&series["server"], &series["requests"]), (&"Triton".into(), &718.into()));
    }
}

#[test]
fn vllms_spans_and_its_replies_give_the_same_stages() {
    let stages = [
        ("queue", [2772.6975, 6378.1392]),
        ("prefill", [342.5518, 493.6898]),
        ("decode", [1567.6057, 2233.1654]),
    ];
    for (file, name, latency) in [
        ("vllm/traces.pb.gz", "llm_request", [4819.8782, 8084.2308]),
        ("vllm/requests.jsonl.gz", "/v1/chat/completions", [4822.413, 8086.468]),
    ] {
        let group = check_requests(file, (name, 24), latency, &stages);
        assert_eq!(group["stages"][0]["name"], "queue", "{file}");
        assert_eq!(group["findings"][0]["cause"], "saturation", "{file}");
    }
}

#[test]
fn vllms_scrapes_give_each_stages_mean_and_the_tokens() {
    let stages = [("queue", 62_670.185, 24), ("prefill", 8494.295, 24), ("decode", 37_717.453, 24)];
    let series = check_counters("vllm/metrics", "smol", &stages);
    let counts = ["requests", "input_tokens", "output_tokens"].map(|key| number(&series[key]));
    assert_eq!(counts, [24.0, 1706.0, 509.0]);
}

#[test]
fn llama_cpps_timings_leave_the_wait_for_its_slot() {
    let stages = [("prefill", [477.986, 882.819]), ("decode", [661.021, 1233.085])];
    let (file, name) = ("llama.cpp/requests.jsonl.gz", "/v1/chat/completions");
    let group = check_requests(file, (name, 20), [2619.109, 4495.252], &stages);
    assert_eq!(group["stages"][0]["name"], "before prefill");
    assert_eq!(group["findings"][0]["cause"], "saturation");
}

#[test]
fn llama_cpps_scrapes_give_the_time_of_a_token() {
    let stages = [("prefill", 9852.0, 922), ("decode", 13_912.0, 423)];
    assert!(check_counters("llama.cpp/metrics", "llama.cpp", &stages)["requests"].is_null());
}

#[test]
fn ollamas_durations_include_loading_the_model() {
    let stages = [
        ("model load", [134.2261, 1134.4822]),
        ("prefill", [120.512, 133.4306]),
        ("decode", [469.4985, 510.7486]),
    ];
    check_requests("ollama/requests.jsonl.gz", ("/api/chat", 7), [1894.341, 3734.08], &stages);
}

#[test]
fn plain_spans_of_a_batching_service_are_its_stages() {
    let stages = [
        ("tokenize", [0.2355, 1.3415]),
        ("queue", [20.2161, 74.9626]),
        ("forward", [8.0416, 105.8433]),
    ];
    let file = "opentelemetry/embedder.jsonl.gz";
    check_requests(file, ("POST /embed", 150), [26.7742, 122.6484], &stages);
}

#[test]
fn parallel_reads_are_a_feature_fetch() {
    let stages = [("feature_fetch", [11.2597, 149.4888]), ("model", [0.8074, 1.0361])];
    let file = "opentelemetry/fraud.jsonl.gz";
    let group = check_requests(file, ("POST /score", 40), [15.7756, 154.06], &stages);
    assert_eq!(group["stages"][0]["name"], "GET");
    assert_eq!(group["stages"][0]["kind"], "feature_fetch");
}
