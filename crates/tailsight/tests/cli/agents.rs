//! Agent and RAG traces, in the attributes of OpenInference, OpenLLMetry and the GenAI conventions.

use serde_json::Value;
use tailsight_model::vocabulary::{STALL_MS, TTFT_MS};

use crate::support::llm::*;
use crate::support::spans::*;
use crate::support::*;

const KIND: &str = "openinference.span.kind";
const FIRST_TOKEN: &str = "First Token Stream Event";
const CHUNK: &str = "gen_ai.content.completion.chunk";

fn group(spans: &[Span]) -> Value {
    analyze_text(&otlp(spans), &[])["groups"][0].clone()
}

fn around(call: Span) -> Vec<Span> {
    vec![span(1, 0, "POST /ask", 0.0, call.end_us as f64 / 1000.0), call]
}

#[test]
fn each_convention_says_which_span_is_the_model_and_which_a_tool() {
    for [model, tool] in [
        [(KIND, "LLM"), (KIND, "RETRIEVER")],
        [("llm.request.type", "chat"), ("traceloop.span.kind", "tool")],
        [("gen_ai.operation.name", "chat"), ("gen_ai.operation.name", "execute_tool")],
    ] {
        let mut spans = around(span(2, 1, "Oracle", 7.0, 100.0).with(model.0, model.1));
        spans.push(span(3, 1, "score_documents", 0.0, 7.0).with(tool.0, tool.1));
        assert_eq!(
            typical(&group(&spans)),
            ["Oracle: compute 93", "score_documents: downstream 7"]
        );
    }
}

#[test]
fn the_first_token_divides_a_call_whose_http_span_ends_at_the_headers() {
    let call =
        || span(2, 1, "chat", 0.0, 100.0).with(KIND, "LLM").with("llm.token_count.completion", 8);
    for call in [
        Span { events: vec![(FIRST_TOKEN, 30.0)], ..call() },
        Span { events: vec![(CHUNK, 30.0), (CHUNK, 90.0)], ..call() },
        call().with("gen_ai.response.time_to_first_chunk", 0.03),
    ] {
        let mut spans = around(call);
        spans.push(span(3, 2, "POST", 0.0, 10.0).kind("client"));
        let group = group(&spans);
        assert_eq!(
            typical(&group),
            [
                "POST: compute 10",
                "chat (streaming): decode 70",
                "chat (until first token): compute 20"
            ]
        );
        assert_close(&group["streams"]["ttft_ms"]["p50"], 30.0, 1e-6);
        assert_close(&group["streams"]["time_per_output_token_ms"]["p50"], 10.0, 1e-6);
    }
}

#[test]
fn an_agents_first_token_is_that_of_its_last_call_and_lost_chunks_give_none() {
    let call = |id, start: f64, chunks: u32| Span {
        events: (0..chunks).map(|nth| (CHUNK, 20.0 + f64::from(nth) / 2.0)).collect(),
        ..span(id, 1, "chat", start, start + 100.0).with("llm.request.type", "chat")
    };
    let input = |chunks| {
        otlp(&[span(1, 0, "agent", 0.0, 200.0), call(2, 0.0, chunks), call(3, 100.0, chunks)])
    };
    assert_eq!(values(&input(5), "chat", STALL_MS), ["-", "0.5"]);
    assert_close(
        &analyze_text(&input(5), &[])["groups"][0]["streams"]["ttft_ms"]["p50"],
        120.0,
        1e-6,
    );
    assert_eq!(values(&input(128), "chat", TTFT_MS), ["-", "-"]);
}

#[test]
fn a_call_alone_is_the_model_and_one_to_a_traced_server_is_not() {
    let alone = span(1, 0, "chat", 0.0, 100.0).kind("client").with("gen_ai.operation.name", "chat");
    assert_eq!(typical(&group(&[alone])), ["chat (model call): compute 100"]);

    let mut spans = around(span(2, 1, "chat", 0.0, 100.0).kind("client").with(KIND, "LLM"));
    spans.push(span(3, 2, "serve", 40.0, 100.0).kind("server").service("engine"));
    spans.push(span(4, 3, "forward", 40.0, 100.0).service("engine"));
    assert_close(&group(&spans)["typical_split"]["model_ms"], 60.0, 1e-6);
}

#[test]
fn a_slow_call_is_a_long_reply_or_else_a_slow_dependency() {
    let found = |is_long: bool| {
        findings(&group(&requests(400, |nth| {
            let (tokens, is_slow) = (40 + nth * 7 % 20, nth * 37 % 101 < 4);
            let [stated, spent] =
                [is_slow && is_long, is_slow].map(|it| if it { 8 * tokens } else { tokens });
            let call = span(2, 1, "chat", 0.0, 2.0 * spent as f64).with(KIND, "LLM");
            around(call.with("llm.token_count.completion", stated))
        })))
    };
    assert_eq!(found(true), ["long_input in chat"]);
    assert_eq!(found(false), ["slow_dependency in chat"]);
}

#[test]
fn whatif_takes_no_hosted_model_for_an_engine() {
    let input = otlp(&requests(300, |nth| {
        let call = span(2, 1, "chat", 0.0, 100.0 + (nth % 7) as f64).with(KIND, "LLM");
        let call = call.with("llm.token_count.prompt", 50).with("llm.token_count.completion", 8);
        around(Span { events: vec![(FIRST_TOKEN, 30.0)], ..call })
    }));
    let report = piped(&["whatif", "-", "--json"], input.as_bytes()).json();
    assert!(items(&report["queues"]).is_empty(), "{report:#}");
}

#[test]
#[ignore = "needs ../shared"]
fn a_public_agent_spends_its_time_in_the_model() {
    let group = &analyze(&[shared("public/stacks/otel/agent-search.otlp.json.gz")])["groups"][0];
    let share = number(&group["typical_split"]["model_ms"]) / number(&group["latency_ms"]["p50"]);
    assert!((0.92..0.94).contains(&share), "{share}");
}
