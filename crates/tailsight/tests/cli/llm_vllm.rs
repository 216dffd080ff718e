//! vLLM's spans, whose stages are attributes.

use tailsight_model::vocabulary::{INPUT_TOKENS, OUTPUT_TOKENS, TTFT_MS};

use crate::support::llm::*;
use crate::support::spans::*;
use crate::support::*;

/// Its phases are the wait before the queue, the queue, prefill and decode, in milliseconds.
fn prompt(span_id: u64, id: &str, start: f64, [before, queue, prefill, decode]: [f64; 4]) -> Span {
    let ttft = before + queue + prefill;
    span(span_id, 0, "llm_request", start, start + ttft + decode)
        .with("gen_ai.request.id", id)
        .with("gen_ai.usage.prompt_tokens", 10 * span_id)
        .with("gen_ai.usage.completion_tokens", if decode > 0.0 { 5 } else { 0 })
        .with("gen_ai.latency.time_to_first_token", ttft / 1000.0)
        .with("gen_ai.latency.time_in_queue", queue / 1000.0)
        .with("gen_ai.latency.time_in_model_prefill", prefill / 1000.0)
        .with("gen_ai.latency.time_in_model_decode", decode / 1000.0)
}

#[test]
fn the_wait_before_the_queue_is_an_unobserved_stage() {
    let input = otlp(&requests(200, |nth| {
        let before = if nth % 20 == 0 { 600.0 } else { 5.0 };
        vec![prompt(1, &format!("cmpl-r{nth}-0"), 0.0, [before, 1.0, 20.0, 80.0])]
    }));
    let group = &analyze_text(&input, &[])["groups"][0];
    assert_eq!(
        typical(group),
        [
            "before queue: unobserved 5",
            "decode: decode 80",
            "prefill: prefill 20",
            "queue: queue 1"
        ]
    );
    assert_eq!(group["stages"][0]["name"], "before queue");
    assert_close(&group["stages"][0]["tail_excess_ms"], 595.0, 1e-6);
    assert_eq!(values(&input, "llm_request", "request.id")[1], "cmpl-r1");
    assert_eq!(values(&input, "llm_request", TTFT_MS)[..2], ["621", "26"]);
    assert_eq!(values(&input, "llm_request", OUTPUT_TOKENS[0])[0], "5");
}

#[test]
fn the_inputs_of_one_request_become_one_even_if_duplicated_or_in_traces_of_their_own() {
    let first = prompt(1, "embd-job-7-0", 0.0, [4.0, 0.0, 25.0, 0.0]);
    let second = Span { trace: 2, ..prompt(2, "embd-job-7-1", 1.0, [3.0, 30.0, 50.0, 0.0]) };
    let input = otlp(&[first.clone(), second.clone(), second, first]);
    let report = analyze_text(&input, &[]);
    assert_eq!(sizes(&report), ["llm_request=1"]);
    assert_eq!(repairs(&report), ["duplicate=2"]);
    assert_eq!(
        typical(&report["groups"][0]),
        ["before queue: unobserved 4", "forward: compute 50", "queue: queue 30"]
    );
    assert_eq!(values(&input, "llm_request", "request.id"), ["embd-job-7"]);
    assert_eq!(values(&input, "llm_request", INPUT_TOKENS[0]), ["30"]);
    assert_eq!(values(&input, "forward", INPUT_TOKENS[0]), ["10", "20"]);
    assert_eq!(values(&input, "llm_request", TTFT_MS), ["-"]);
}

#[test]
fn samples_of_one_prompt_count_its_tokens_once() {
    let sample = |span_id| Span { id: span_id, ..prompt(1, "chatcmpl-a", 0.0, [1.0; 4]) };
    let input = otlp(&[sample(1), sample(2)]);
    assert_eq!(values(&input, "llm_request", INPUT_TOKENS[0]), ["10"]);
    assert_eq!(values(&input, "llm_request", OUTPUT_TOKENS[0]), ["10"]);
}

#[test]
fn requests_that_share_a_traceparent_or_reuse_an_id_stay_apart() {
    let ids = ["chatcmpl-job-1", "chatcmpl-job-2", "cmpl-same-0", "cmpl-same-0"];
    let called = |(id, nth): (&str, u64)| Span {
        parent: 99,
        ..prompt(nth, id, nth as f64, [1.0, 1.0, 20.0, 80.0])
    };
    let spans: Vec<Span> = ids.into_iter().zip(1..).map(called).collect();
    assert_eq!(sizes(&analyze_text(&otlp(&spans), &[])), ["llm_request=4"]);
}

#[test]
fn it_stays_under_a_caller_that_is_in_the_data() {
    let served = Span { parent: 1, ..prompt(2, "chatcmpl-a", 10.0, [5.0, 1.0, 20.0, 64.0]) };
    let report = analyze_text(&otlp(&[span(1, 0, "POST /ask", 0.0, 100.0), served]), &[]);
    assert_eq!(sizes(&report), ["POST /ask=1"]);
    assert_close(&named(&report["groups"][0]["stages"], "decode")["typical_ms"], 64.0, 1e-6);
}

#[test]
fn times_that_do_not_fit_the_span_give_no_stages() {
    let aborted = Span { end_us: 50_000, ..prompt(1, "chatcmpl-a", 0.0, [5.0, 900.0, 1.0, 1.0]) };
    let report = analyze_text(&otlp(&[aborted]), &[]);
    assert_eq!(typical(&report["groups"][0]), ["unobserved: unobserved 50"]);
    assert_eq!(repairs(&report), ["bad_value=1"]);
}

#[test]
fn the_v0_engine_has_no_wait_before_its_queue() {
    let mut old = prompt(1, "cmpl-a-0", 0.0, [0.0, 7.0, 20.0, 80.0]);
    old.attributes.retain(|(key, _)| !key.contains("in_model"));
    assert_eq!(
        typical(&analyze_text(&otlp(&[old]), &[])["groups"][0]),
        ["decode: decode 80", "prefill: prefill 20", "queue: queue 7"]
    );
}

#[test]
fn start_up_is_set_aside_even_when_its_root_is_missing() {
    let loading = |id, name| {
        (span(id, 77, name, 0.0, 9000.0).with("code.namespace", "vllm.v1.worker"))
            .with("vllm.process_id", "1")
    };
    let request = Span { trace: 2, ..prompt(1, "chatcmpl-a", 9000.0, [1.0; 4]) };
    let input = otlp(&[loading(1, "Load model"), loading(2, "Load model"), request]);
    assert_eq!(sizes(&analyze_text(&input, &[])), ["llm_request=1"]);
}

#[test]
fn the_inputs_of_a_pooling_request_become_one() {
    let input = |nth: u64| Span {
        trace: nth,
        ..prompt(1, &format!("pooling-ab-{nth}"), 0.0, [4.0, 1.0, 15.0, 0.0])
    };
    assert_eq!(sizes(&analyze_text(&otlp(&[input(1), input(2)]), &[])), ["llm_request=1"]);
}

/// A request of which one in twenty was aborted, and so has no span.
fn unless_aborted(nth: u64) -> Option<Span> {
    (nth % 20 != 7).then(|| prompt(3, &format!("chatcmpl-{nth}"), 1.0, [4.0, 1.0, 15.0, 70.0]))
}

#[test]
fn traces_that_match_the_counters_may_still_lack_aborted_requests() {
    let scrape = |count: u64| {
        scrapes::histogram("vllm:e2e_request_latency_seconds", &[1.0], &[(count, 0.09)])
    };
    let traces = otlp(&requests(100, |nth| Vec::from_iter(unless_aborted(nth))));
    let files = [
        (format!("metrics/{}.prom", EPOCH_US / 1000), scrape(0)),
        (format!("metrics/{}.prom", EPOCH_US / 1000 + 100_000), scrape(95)),
        ("traces.jsonl".to_owned(), traces),
    ];
    let group = &scrapes::run_on("analyze", &files, &["--json"]).json()["groups"][0];
    assert_eq!(group["counters"]["verdict"], "finished_only");
    assert_contains(&scrapes::caveats(group), "whose client gave up");
}

#[test]
fn a_caller_shows_the_requests_that_the_engine_left_out() {
    let gateway = otlp(&requests(100, |nth| {
        let served = unless_aborted(nth).map(|it| Span { parent: 2, ..it.service("engine") });
        let end = if served.is_some() { 92.0 } else { 900.0 };
        let own = [span(1, 0, "POST /chat", 0.0, end), span(2, 1, "POST", 0.0, end).kind("client")];
        own.into_iter().chain(served).collect()
    }));
    assert_contains(
        &scrapes::caveats(&analyze_text(&gateway, &[])["groups"][0]),
        "In 5 requests (5 in the tail), POST has no span of the engine",
    );

    let row = |nth| match unless_aborted(nth) {
        Some(_) => format!("chatcmpl-{nth},92,200\n"),
        None => format!("chatcmpl-{nth},900,408\n"),
    };
    let log = "request_id,latency_ms,status\n".to_owned() + &(0..100).map(row).collect::<String>();
    let traces = otlp(&requests(100, |nth| Vec::from_iter(unless_aborted(nth))));
    let report =
        scrapes::run_on("analyze", &[("client.csv", log), ("traces.jsonl", traces)], &["--json"]);
    assert_contains(
        &scrapes::caveats(&report.json()["groups"][0]),
        "leave out 5 requests that failed after up to 900 ms",
    );
}
