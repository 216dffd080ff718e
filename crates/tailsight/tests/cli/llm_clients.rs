//! The results of load generators, and request logs that hold a server's timings.

use serde_json::{Value, json};
use tailsight_model::vocabulary::{INPUT_TOKENS, OUTPUT_TOKENS, STALL_MS, TTFT_MS};

use crate::support::llm::*;
use crate::support::*;

const START_NS: i64 = 1_767_225_600_000_000_001;

fn lines(records: &[Value]) -> String {
    records.iter().map(|record| format!("{record}\n")).collect()
}

fn aiperf(id: &str, phase: &str) -> Value {
    json!({
        "metadata": {"x_request_id": id, "request_start_ns": START_NS, "benchmark_phase": phase,
                     "request_end_ns": START_NS + 400_000_000},
        "metrics": {
            "request_latency": {"value": 0.4, "unit": "s"},
            "time_to_first_token": {"value": 100_000, "unit": "us"},
            "inter_chunk_latency": {"value": [50, 200, 50], "unit": "ms"},
            "input_sequence_length": {"value": 20, "unit": "tokens"},
            "output_sequence_length": {"value": 12, "unit": "tokens"},
            "usage_completion_tokens": {"value": 13, "unit": "tokens"},
        },
        "error": null,
    })
}

#[test]
fn aiperf_is_read_in_its_own_units_without_its_warm_up() {
    let input = lines(&[aiperf("w", "warmup"), aiperf("a", "profiling")]);
    let report = analyze_text(&input, &[]);
    assert_eq!(sizes(&report), ["aiperf=1"]);
    assert_eq!(
        typical(&report["groups"][0]),
        ["streaming: decode 300", "until first token: unobserved 100"]
    );
    let keys = ["request.id", TTFT_MS, STALL_MS, INPUT_TOKENS[0], OUTPUT_TOKENS[0]];
    let found = keys.map(|key| values(&input, "aiperf", key).remove(1));
    assert_eq!(found, ["a", "100", "200", "20", "13"]);
}

#[test]
fn aiperf_keeps_failures_and_reads_on_past_a_bad_line() {
    let mut refused = aiperf("r", "profiling");
    (refused["metrics"], refused["error"]) = (json!({}), json!({"code": 429, "type": "Busy"}));
    let early = |id, metrics, error| {
        json!({"metadata": {"x_request_id": id, "timestamp_ns": START_NS, "credit_phase": "profiling"},
               "metrics": metrics, "error": error})
    };
    let ms = |value| json!({"value": value, "unit": "ms"});
    let served = early("s", json!({"request_latency": ms(9), "ttft": ms(4)}), Value::Null);
    let cancelled = early("c", json!({}), json!({"code": 499}));
    let input = lines(&[refused]) + "{\"metadata\": oops\n" + &lines(&[served, cancelled]);
    let report = analyze_text(&input, &["--by", "outcome"]);
    assert_eq!(
        sizes(&report),
        [
            "aiperf [outcome=ok]=1",
            "aiperf [outcome=rejected]=1",
            "aiperf (failed, not timed) [outcome=timed_out]=1",
        ]
    );
    assert_eq!(repairs(&report), ["bad_record=1"]);
    assert_eq!(values(&input, "aiperf", TTFT_MS), ["-", "4"]);
}

fn guidellm() -> String {
    let request = |id: &str| {
        json!({"request_id": "own", "response_id": id, "output": "a secret reply",
               "prompt_tokens": 20, "output_tokens": 9, "info": {"timings": {
                   "queued": 1767225500.0, "request_start": 1767225600.0,
                   "first_token_iteration": 1767225600.25, "request_end": 1767225601.0}}})
    };
    json!({"metadata": {"guidellm_version": "0.6.0"}, "benchmarks": [
        {"config": {"strategy": {"type_": "synchronous"}},
         "metrics": {"request_totals": {"successful": 40}},
         "requests": {"successful": [request("cmpl-a")]}},
        {"config": {"strategy": {"type_": "constant", "rate": 2.499}},
         "requests": {"successful": [request("cmpl-b")], "errored": [request("cmpl-c")],
                      "incomplete": [request("cmpl-d")], "total": null}},
    ]})
    .to_string()
}

#[test]
fn guidellm_has_a_group_for_each_benchmark_and_keeps_what_failed() {
    let (input, constant) = (guidellm(), "benchmark 2: constant 2.5/s");
    let report = analyze_text(&input, &[]);
    assert_eq!(sizes(&report), [&format!("{constant}=3"), "benchmark 1: synchronous=1"]);
    assert_contains(&problems(&report), "lists 1 of its 40 successful requests");
    assert_eq!(analyze_text(&input, &["--where", "outcome!=ok"])["groups"][0]["requests"], 2);
    assert_eq!(values(&input, "benchmark 1: synchronous", "request.id"), ["cmpl-a"]);
    assert_eq!(values(&input, constant, TTFT_MS), ["250"; 3]);
    assert_eq!(values(&input, constant, "output"), ["-"; 3]);
}

#[test]
fn a_guidellm_report_that_is_cut_short_keeps_its_whole_requests() {
    let input = guidellm();
    let cut = input.rfind("request_end").unwrap();
    let input = format!("{{\"guidellm_version\": \"0.6.0\", {}", &input[1..cut]);
    let report = analyze_text(&input, &[]);
    assert_eq!(
        (&report["input"]["requests"], repairs(&report)),
        (&json!(3), vec!["cut_short=1".into()])
    );
}

#[test]
fn guidellms_first_layout_reads() {
    let report = |requests: Value| {
        json!({"benchmarks": [{"type_": "generative_benchmark", "requests": {"successful": requests},
                               "args": {"strategy": {"type_": "concurrent", "streams": 8}}}]})
        .to_string()
    };
    let request = json!({"start_time": 1767225600.0, "first_token_time": 1767225600.5, "end_time": 1767225602.0});
    let group = &analyze_text(&report(json!([request])), &[])["groups"][0];
    assert_eq!(group["name"], "benchmark 1: concurrent 8");
    assert_eq!(typical(group), ["streaming: decode 1500", "until first token: unobserved 500"]);
    let error = piped(&["analyze", "-"], report(json!([])).as_bytes()).error();
    assert_contains(&error, "lists no requests");
}

fn bench(details: Value) -> String {
    let mut run = json!({"date": "20260101-000000", "backend": "openai-chat", "model_id": "m",
                         "request_rate": "inf", "burstiness": 1.0, "completed": 1, "p99_ttft_ms": 5});
    run.as_object_mut().unwrap().extend(details.as_object().unwrap().clone());
    run.to_string()
}

/// A chunk that only names the role comes at 0.9 s, and the first token 1.3 s later.
#[test]
fn the_first_token_is_the_first_with_content() {
    let gaps = json!([[1.3, 0.02, 0.02, 0.02]]);
    let input = bench(json!({"ttfts": [0.9], "itls": gaps, "output_lens": [4]}));
    assert_eq!([TTFT_MS, STALL_MS].map(|key| values(&input, "m", key).concat()), ["2200", "20"]);
    assert_contains(&problems(&analyze_text(&input, &[])), "more chunks than tokens");

    // With a token in every chunk, the same gap is a stall.
    let input = bench(json!({"ttfts": [0.9], "itls": gaps, "output_lens": [5]}));
    assert_eq!([TTFT_MS, STALL_MS].map(|key| values(&input, "m", key).concat()), ["900", "1300"]);
}

/// Under speculation, twelve tokens follow the first in three chunks, 20 ms apart.
#[test]
fn chunks_are_not_tokens() {
    let input = bench(json!({"ttfts": [0.1], "itls": [[0.02, 0.02, 0.02]], "output_lens": [13.0]}));
    let text = piped(&["analyze", "-"], input.as_bytes()).text();
    assert_contains(&text, "5.0 time per output token");
    assert_contains(&text, "20 longest stall");
}

#[test]
fn vllm_bench_is_on_a_monotonic_clock_and_needs_its_details() {
    let input = bench(json!({"ttfts": [0.1, 0.0], "itls": [[0.2], []], "errors": ["", "refused"],
                             "start_times": [5012.5, 5013.0]}));
    assert_eq!(sizes(&analyze_text(&input, &[])), ["m=1", "m (failed, not timed)=1"]);
    assert_contains(&piped(&["explain", "-"], input.as_bytes()).text(), "monotonic");
    let error = piped(&["analyze", "-"], bench(json!({})).as_bytes()).error();
    assert_contains(&error, "--save-detailed");
}

fn logged(ttft_ms: Option<f64>, key: &str, timings: Value) -> String {
    lines(
        &["r1", "r2"]
            .map(|id| json!({"id": id, "e2e_ms": 1000.0, "ttft_ms": ttft_ms, key: timings})),
    )
}

#[test]
fn a_servers_timings_in_a_log_become_stages_and_the_rest_is_unobserved() {
    let stages = |input: &str| typical(&analyze_text(input, &[])["groups"][0]);
    let timings = json!({"prompt_ms": 100, "predicted_ms": 400, "cache_n": 5, "prompt_n": 7});
    let llama = logged(Some(600.0), "timings", timings.clone());
    assert_eq!(
        stages(&llama),
        ["before prefill: unobserved 500", "decode: decode 400", "prefill: prefill 100"]
    );
    assert_eq!(values(&llama, "request", INPUT_TOKENS[0]), ["12"; 2]);
    assert_eq!(
        stages(&logged(None, "timings", timings))[1],
        "outside the server's timings: unobserved 500"
    );

    let durations = json!({"load_duration": 450_000_000, "prompt_eval_duration": 100_000_000,
                           "eval_duration": 400_000_000, "eval_count": 9});
    let ollama = logged(Some(600.0), "reply", durations);
    assert_eq!(
        stages(&ollama),
        [
            "before prefill: unobserved 50",
            "decode: decode 400",
            "model load: other 450",
            "prefill: prefill 100",
        ]
    );
    assert_eq!(values(&ollama, "request", OUTPUT_TOKENS[0]), ["9"; 2]);

    let metrics =
        json!({"queue_time_ms": 300, "time_to_first_token_ms": 100, "generation_time_ms": 400});
    assert_eq!(
        stages(&logged(Some(600.0), "metrics", metrics)),
        [
            "before queue: unobserved 200",
            "decode: decode 400",
            "prefill: prefill 100",
            "queue: queue 300",
        ]
    );
}

#[test]
fn timings_longer_than_the_request_are_left_out() {
    let input = logged(Some(600.0), "timings", json!({"prompt_ms": 900, "predicted_ms": 400}));
    let report = analyze_text(&input, &[]);
    assert_eq!(
        typical(&report["groups"][0]),
        ["streaming: decode 400", "until first token: unobserved 600"]
    );
    assert_contains(&problems(&report), "request r1: the server's timings add up to more");
}
