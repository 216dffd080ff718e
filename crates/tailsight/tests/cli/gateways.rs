//! Streaming gateways, their replicas, and advice in a server's own settings.

use serde_json::Value;

use crate::support::spans::{Span, otlp, requests, span};
use crate::support::*;

/// A reply of ten chunks from 300 ms on, after one at 20 ms. The sixth is 90 ms late.
fn chat(rest: Vec<Span>) -> Vec<Span> {
    let times = [1.0, 20.0].into_iter().chain(
        (0..10).map(|nth| 300.0 + 10.0 * f64::from(nth) + if nth >= 5 { 90.0 } else { 0.0 }),
    );
    let sends = times.zip(10..).map(|(at, id)| span(id, 1, "POST /chat http send", at - 0.1, at));
    let listener = span(9, 1, "POST /chat http receive", 1.0, 481.0);
    [span(1, 0, "POST /chat", 0.0, 481.0), listener].into_iter().chain(sends).chain(rest).collect()
}

#[test]
fn an_asgi_streams_sends_are_its_chunk_times() {
    let streams = |rest: Vec<Span>| {
        let report = analyze_text(&otlp(&requests(20, |_| chat(rest.clone()))), &[]);
        let group = report["groups"][0].clone();
        assert!(names(&group["stages"]).iter().all(|it| !it.contains("http")), "{group}");
        group
    };
    let alone = streams(Vec::new());
    assert_eq!(alone["streams"]["ttft_ms"]["p50"], 20.0);
    assert_eq!(named(&alone["stages"], "streaming")["typical_ms"], 461.0);

    let model = span(3, 2, "generate", 3.0, 479.0).kind("server").service("model");
    let call = span(2, 1, "POST", 2.0, 8.0).kind("client");
    let relayed = streams(vec![call, model.with("tailsight.ttft_ms", 295)]);
    assert_eq!(relayed["streams"]["ttft_ms"]["p50"], 300.0);
    assert_eq!(relayed["streams"]["longest_stall_ms"]["p50"], 100.0);
    assert!(items(&relayed["stages"]).iter().all(|it| it["id"] != "streaming"));
}

#[test]
fn chunks_that_are_sent_inside_a_span_are_still_the_requests() {
    let spans = requests(20, |_| {
        let mut spans = chat(vec![span(2, 1, "decode", 290.0, 480.5)]);
        spans.iter_mut().filter(|it| it.id >= 12).for_each(|it| it.parent = 2);
        spans.retain(|it| it.id != 11);
        spans
    });
    let group = &analyze_text(&otlp(&spans), &[])["groups"][0];
    assert_eq!(group["streams"]["ttft_ms"]["p50"], 300.0);
    assert_eq!(named(&group["stages"], "decode")["typical_ms"], 190.5);
}

#[test]
fn only_what_brings_the_first_token_delays_it() {
    let ttft = |stated: f64| {
        let spans = requests(20, |_| {
            vec![
                span(1, 0, "chat", 0.0, 500.0).with("tailsight.ttft_ms", stated),
                span(2, 1, "audit", 0.0, 200.0).kind("client"),
                span(3, 1, "generate", 1.0, 480.0).with("tailsight.ttft_ms", 99),
                span(4, 3, "prefill", 1.0, 100.0),
                span(5, 3, "decode", 100.0, 480.0),
            ]
        });
        analyze_text(&otlp(&spans), &["--metric", "ttft"])["groups"][0].take()
    };
    let passed_on = ttft(101.0);
    assert_eq!(named(&passed_on["stages"], "audit")["typical_ms"], 0.0);
    assert!(!passed_on["caveats"].to_string().contains("buffers"));
    let buffered = ttft(490.0);
    assert_eq!(named(&buffered["stages"], "decode")["typical_ms"], 380.0);
    assert_contains(&buffered["caveats"].to_string(), "buffers the stream");
}

#[test]
fn balancing_two_replicas_removes_the_queue_at_one() {
    // Each second two requests of 100 ms come to one replica at once. Now and then one comes to the other.
    let mut spans = Vec::new();
    for (nth, second) in (0..200_u32).flat_map(|it| [(0, it), (1, it), (2, it)]) {
        let at = 1000.0 * f64::from(second) + if nth == 2 { 500.0 } else { f64::from(nth) };
        let start = at + if nth == 1 && second % 10 == 0 { 99.0 } else { 0.1 };
        if (nth == 1 && second % 10 != 0) || (nth == 2 && second % 4 != 0) {
            continue;
        }
        let url = format!("http://model-{}/infer", u32::from(nth == 2));
        let request = [
            span(1, 0, "request", at, start + 100.0).kind("client").with("url.full", url),
            span(2, 1, "infer", at, start + 100.0).kind("server").service("model"),
            span(3, 2, "queue", at, start).service("model"),
            span(4, 2, "forward", start, start + 100.0).service("model"),
        ];
        spans.extend(request.map(|it| Span { trace: u64::from(3 * second + nth + 1), ..it }));
    }
    let report = piped(&["whatif", "-", "--balance", "--json"], otlp(&spans).as_bytes()).json();
    assert_close(&report["predictions"][0]["latency_ms"]["p99"], 100.0, 3.0);

    let refusal = tailsight(&["whatif", EMBEDDING, "--balance"]);
    assert_contains(&(refusal.stdout + &refusal.stderr), "--balance needs several replicas");
}

fn case(name: &str, flags: &[&str]) -> Value {
    let folder = shared(&format!("cases/llm/{name}"));
    analyze(&[&[folder.as_str()], flags].concat())["groups"][0].take()
}

#[test]
#[ignore = "needs ../shared"]
fn sticky_routing_to_real_engines_is_an_imbalance() {
    for metric in ["latency", "ttft"] {
        let group = case("gateway-sticky-routing", &["--metric", metric]);
        assert_eq!(findings(&group)[0], "imbalance in queue");
        let counts = items(&group["replicas"]).iter().map(|it| number(&it["requests"]));
        assert_eq!(Vec::from_iter(counts), [126.0, 25.0]);
        assert_contains(group["findings"][0]["whatif"].as_str().unwrap(), "--balance");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn a_full_engine_gets_its_own_setting_and_is_not_ruled_out() {
    for (name, setting) in
        [("vllm-max-num-seqs-bursts", "--max-num-seqs"), ("llamacpp-one-slot-overload", "-np")]
    {
        let group = case(name, &[]);
        assert_contains(group["findings"][0]["remedy"].as_str().unwrap(), setting);
        assert_eq!(group["workers"][0]["engine"]["limit"], 1);
        assert!(!causes(&group["ruled_out"]).contains(&"saturation"));
    }
    assert!(case("vllm-kv-preemption", &[])["workers"][0]["engine"]["limit"].is_null());
    let group = case("vllm-long-prompts-quiet", &[]);
    assert_eq!(findings(&group), ["long_input in prefill", "head_of_line in before queue"]);
}

#[test]
#[ignore = "needs ../shared"]
fn an_agents_time_goes_to_its_model_and_not_to_the_loop_that_relays_events() {
    let report = analyze(&[shared("public/stacks/otel/kagent-helm.jaeger.json.gz")]);
    let group = &report["groups"][0];
    let calls =
        items(&group["stages"]).iter().filter(|it| it["id"].to_string().contains("call_llm"));
    let time: f64 = calls.map(|it| number(&it["typical_ms"])).sum();
    assert!(time > 0.9 * number(&group["latency_ms"]["p50"]), "{time}");
}
