//! SGLang, TGI and TEI, on spans shaped as their source writes them.

use serde_json::{Value, json};
use tailsight_model::vocabulary::*;

use crate::support::llm::*;
use crate::support::spans::*;
use crate::support::*;

/// One span as OTLP, with a field that [`Span`] lacks.
fn with_field(span: Span, field: &str, value: Value) -> String {
    let mut line: Value = serde_json::from_str(&otlp(&[span])).unwrap();
    line["resourceSpans"][0]["scopeSpans"][0]["spans"][0][field] = value;
    format!("{line}\n")
}

fn sglang_request(nth: u64) -> Vec<Span> {
    let rid = format!("req{}", ["a", "b", "c"][nth as usize]);
    let mut spans = vec![
        (span(1, 0, &format!(" Req {rid}"), 0.0, 100.0).kind("internal").with("rid", rid))
            .with("gen_ai.usage.completion_tokens", 3)
            .with("gen_ai.latency.time_to_first_token", 0.04),
        span(2, 1, "Tokenizer(host:ab12cd34 | pid:7)", 0.0, 100.0),
        span(3, 2, "tokenize", 0.0, 5.0),
    ];
    for rank in 0..2 {
        let id = 10 + 10 * rank;
        let name = format!("Scheduler [TP {rank}] (host:ab12cd34 | pid:{id})");
        spans.extend([
            span(id, 1, &name, 5.0, 100.0).with("tp_rank", rank),
            span(id + 1, id, "prefill_waiting", 5.0, 15.0),
            span(id + 2, id, "prefill_forward", 15.0, 40.0),
            span(id + 3, id, "decode_forward", 40.0, 100.0),
            span(id + 4, id + 3, "decode_loop", 40.0, 50.0),
            span(id + 5, id + 3, "decode_loop", 90.0, 100.0),
        ]);
    }
    spans
}

#[test]
fn sglang_is_one_group_whose_ranks_run_in_parallel() {
    let input = otlp(&requests(3, sglang_request));
    let report = analyze_text(&input.repeat(2), &[]);
    assert_eq!(sizes(&report), ["request=3"]);
    assert_eq!(
        typical(&report["groups"][0]),
        [
            "decode_loop: decode 20",
            "prefill_forward: prefill 25",
            "prefill_waiting: queue 10",
            "tokenize: tokenize 5",
            "unobserved in decode_forward between calls of decode_loop: unobserved 40",
        ]
    );
    assert_eq!(values(&input, "request", "request.id"), ["reqa", "reqb", "reqc"]);
    assert_eq!(values(&input, "request", TTFT_MS), ["40"; 3]);
    assert_eq!(values(&input, "request", STALL_MS), ["50"; 3]);
    assert_eq!(values(&input, "request", PREEMPTIONS), ["0"; 3]);
}

#[test]
fn sglang_counts_a_retraction_once_however_many_ranks_report_it() {
    let retract = json!([{"name": "retract", "timeUnixNano": (EPOCH_US + 55_000) * 1000}]);
    let write = |span: Span| match span.name.as_str() {
        "decode_forward" => with_field(span, "events", retract.clone()),
        _ => otlp(&[span]),
    };
    let input: String = sglang_request(0).into_iter().map(write).collect();
    assert_eq!(values(&input, "request", PREEMPTIONS), ["1"]);
}

fn tgi_handler() -> Span {
    (span(1, 0, "generate_stream", 0.0, 100.0).kind("internal"))
        .with("total_time", "100ms")
        .with("validation_time", "2000µs")
        .with("queue_time", "8ms")
        .with("inference_time", "0.09s")
        .with("time_per_token", "30ms")
}

#[test]
fn tgi_steps_become_prefill_and_decode_and_its_batches_are_no_requests() {
    let mut input = otlp(&[
        tgi_handler(),
        span(2, 1, "async_stream", 0.0, 100.0),
        span(3, 2, "validate", 0.0, 2.0),
        span(4, 2, "schedule", 2.0, 100.0),
        span(5, 4, "queued", 2.0, 10.0),
        span(6, 4, "waiting", 50.0, 90.0),
    ]);
    // The first step is a chunk of the prefill, and sends no token.
    let steps = [(10, 10.0, 25.0), (11, 25.0, 40.0), (12, 40.0, 50.0), (13, 90.0, 100.0)];
    for (id, start, end) in steps {
        let batch = span(id + 10, 0, "batch", start, end).kind("internal").with("batch_size", id);
        let link =
            json!([{"traceId": format!("{id:032x}"), "spanId": format!("{:016x}", id + 10)}]);
        input += &with_field(span(id, 4, "infer", start, end), "links", link);
        input += &otlp(&[Span { trace: id, ..batch }]);
        if id > 10 {
            input += &otlp(&[span(id + 20, id, "send_generation", end - 1.0, end)]);
        }
    }
    let report = analyze_text(&input, &[]);
    assert_eq!(sizes(&report), ["generate_stream=1"]);
    assert_eq!(
        typical(&report["groups"][0]),
        [
            "decode: decode 20",
            "paused for a prefill: queue 40",
            "prefill: prefill 30",
            "queue: queue 8",
            "validate: tokenize 2",
        ]
    );
    let of_request = |key| values(&input, "generate_stream", key).concat();
    assert_eq!([TTFT_MS, STALL_MS, OUTPUT_TOKENS[0]].map(of_request), ["39", "50", "3"]);
    assert_eq!(values(&input, "decode", BATCH_SIZE), ["12", "13"]);
    assert_eq!(values(&input, "prefill", BATCH_ID), ["0000000000000014", "0000000000000015"]);
}

#[test]
fn tgi_without_its_steps_does_not_tell_prefill_from_decode() {
    let input = otlp(&[tgi_handler()]);
    assert_eq!(
        typical(&analyze_text(&input, &[])["groups"][0]),
        ["prefill and decode: compute 90", "queue: queue 8", "validate: tokenize 2"]
    );
    assert_eq!(values(&input, "generate_stream", TTFT_MS), ["-"]);
}

fn tei_handler(total_ms: f64) -> Span {
    (span(1, 0, "embed", 0.0, total_ms).kind("internal"))
        .with("total_time", format!("{total_ms}ms"))
        .with("tokenization_time", "1ms")
        .with("queue_time", "29ms")
        .with("inference_time", "30ms")
}

#[test]
fn tei_phases_of_one_input_are_stages_and_the_backends_batches_are_no_requests() {
    let batch = |id| Span { trace: 9, ..span(id, 77, "embed", 30.0, 60.0) };
    let input =
        otlp(&[tei_handler(60.0), span(2, 1, "embed_pooled", 0.0, 60.0), batch(1), batch(2)]);
    let report = analyze_text(&input, &[]);
    assert_eq!(sizes(&report), ["embed=1"]);
    assert_eq!(
        typical(&report["groups"][0]),
        ["inference: compute 30", "queue: queue 29", "tokenize: tokenize 1"]
    );
}

/// Three inputs run in three batches of 30 ms. Their means add up to 60 ms of a 90 ms request.
#[test]
fn tei_means_over_inputs_are_not_passed_off_as_stages() {
    const UNDIVIDED: &str = "queue or inference (several inputs): unobserved";
    let mut spans = vec![tei_handler(90.0)];
    let alone = otlp(&spans);
    for nth in 1..=3 {
        spans.push(span(10 + nth, 1, "embed_pooled", 0.0, 30.0 * nth as f64));
        spans.push(span(20 + nth, 10 + nth, "encode", 0.0, 1.0));
    }
    let stages = |input: &str| typical(&analyze_text(input, &[])["groups"][0]);
    assert_eq!(stages(&otlp(&spans)), [&format!("{UNDIVIDED} 89"), "tokenize: tokenize 1"]);
    assert_eq!(stages(&alone), [format!("{UNDIVIDED} 90")]);
    assert_eq!(values(&otlp(&spans), "embed", INPUTS), ["3"]);
    assert_eq!(values(&alone, "embed", "tailsight.mean_queue_ms"), ["29"]);
}

#[test]
fn a_cycle_among_a_servers_spans_does_not_hang() {
    let mut spans = sglang_request(0);
    spans[0].parent = 3;
    assert_eq!(analyze_text(&otlp(&spans), &[])["input"]["requests"], 1);
}

#[test]
fn sglangs_aborts_fail_and_its_health_checks_are_no_requests() {
    let input = otlp(&requests(3, |nth| {
        let mut spans = sglang_request(nth);
        let (id, reason) =
            [("a", "stop"), ("b", "abort"), ("HEALTH_CHECK_c", "length")][nth as usize];
        spans[0] = (spans[0].clone().with("gen_ai.request.id", id))
            .with("gen_ai.response.finish_reasons", json!([reason]).to_string());
        spans
    }));
    let report = analyze_text(&input, &[]);
    assert_eq!(sizes(&report), ["request=2"]);
    assert_eq!(report["groups"][0]["failures"]["total"], 1);
}

#[test]
fn tgi_queues_a_long_reply_again_and_it_is_still_one_prompt() {
    let request = |second_queued: f64| {
        otlp(&[
            tgi_handler(),
            span(2, 1, "schedule", 2.0, 40.0),
            span(3, 2, "queued", 2.0, 10.0),
            span(4, 2, "infer", 10.0, 40.0),
            span(5, 1, "schedule", second_queued, 100.0),
            span(6, 5, "queued", second_queued, 70.0),
            span(7, 5, "infer", 70.0, 100.0),
        ])
    };
    let figures = |input: String| {
        [INPUTS, OUTPUT_TOKENS[0], STALL_MS]
            .map(|key| values(&input, "generate_stream", key).concat())
    };
    assert_eq!(figures(request(41.0)), ["-", "3", "60"]);
    assert_eq!(figures(request(2.0)), ["2", "-", "-"]);
}

#[test]
fn a_grpc_status_may_be_a_name() {
    let statuses = [
        ("rpc.status_code", "RESOURCE_EXHAUSTED"),
        ("rpc.response.status_code", "DEADLINE_EXCEEDED"),
        ("rpc.response.status_code", "internal"),
        ("rpc.response.status_code", "NOT_FOUND"),
        ("rpc.status_code", "OK"),
    ];
    let input = otlp(&requests(5, |nth| {
        let (key, status) = statuses[nth as usize];
        vec![span(1, 0, "Infer", 0.0, 5.0).with(key, status)]
    }));
    let failures = &analyze_text(&input, &[])["groups"][0]["failures"];
    assert_eq!(
        ["rejected", "timed_out", "errors", "total"].map(|key| &failures[key]),
        [1, 1, 1, 3]
    );
}

#[test]
fn teis_other_routes_are_checked_against_its_counters() {
    for route in ["embed_sparse", "embed_all"] {
        let traces = requests(50, |_| vec![Span { name: route.to_owned(), ..tei_handler(60.0) }]);
        let scrape = |count| scrapes::histogram("te_request_duration", &[1.0], &[(count, 0.06)]);
        let files = [
            (format!("metrics/{}.prom", EPOCH_US / 1000), scrape(0)),
            (format!("metrics/{}.prom", EPOCH_US / 1000 + 50_000), scrape(50)),
            ("traces.jsonl".to_owned(), otlp(&traces)),
        ];
        let report = scrapes::run_on("analyze", &files, &["--json"]).json();
        assert_eq!(report["groups"][0]["counters"]["verdict"], "complete", "{route}");
    }
}
