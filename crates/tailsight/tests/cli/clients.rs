//! A client's log joined to a server's traces, and the figures of streams.

use crate::support::spans::{EPOCH_US, Span, otlp, pipeline, requests};
use crate::support::*;

/// Each request queues for 5 ms, has its first token 20 ms later, and streams ten more in 100 ms.
/// Every tenth queues for 200 ms.
fn server(count: u64) -> Vec<Span> {
    requests(count, |nth| {
        let queue = if nth % 10 == 0 { 200.0 } else { 5.0 };
        let decode = if nth % 10 == 1 { 900.0 } else { 100.0 };
        let mut spans =
            pipeline("generate", &[("queue", queue), ("prefill", 20.0), ("decode", decode)]);
        let root = spans[0].clone().with("request.id", format!("r{nth}")).with("output_tokens", 11);
        spans[0] = root.with("tailsight.ttft_ms", queue + 20.0);
        spans
    })
}

/// The same requests by a clock that is an hour off, each `outside(nth)` ms slower.
fn client(count: u64, outside: impl Fn(u64) -> f64) -> String {
    let roots = server(count).into_iter().filter(|span| span.parent == 0);
    let row = |(nth, root): (u64, Span)| {
        let total = (root.end_us - root.start_us) as f64 / 1000.0 + outside(nth);
        let ttft = if nth % 10 == 0 { 220.0 } else { 25.0 } + outside(nth);
        format!("r{nth},{},{total},{ttft}\n", EPOCH_US + 3_600_000_000 + root.start_us)
    };
    "request_id,start_us,latency_ms,ttft_ms\n".to_owned()
        + &(0..).zip(roots).map(row).collect::<String>()
}

fn both(client: &str, server: &[Span]) -> Folder {
    Folder::with(&[("client.csv", client.as_bytes()), ("server.jsonl", otlp(server).as_bytes())])
}

#[test]
fn streams_have_their_own_figures_and_their_own_tail() {
    let input = otlp(&server(200));
    let group = &analyze_text(&input, &[])["groups"][0];
    assert_eq!(group["stages"][0]["name"], "decode");
    let streams = &group["streams"];
    assert_eq!([&streams["ttft_ms"]["p50"], &streams["ttft_ms"]["p99"]], [25.0, 220.0]);
    assert_eq!(streams["time_per_output_token_ms"]["p50"], 10.0);
    assert!(streams["longest_stall_ms"].is_null());

    let report = analyze_text(&input, &["--metric", "ttft"]);
    let group = &report["groups"][0];
    assert_eq!((&report["metric"], &group["latency_ms"]["p99"]), (&"ttft".into(), &220.0.into()));
    assert_eq!(names(&group["stages"]), ["queue", "prefill"]);
    assert_eq!(
        [&group["stages"][0]["tail_excess_ms"], &group["stages"][0]["if_fixed_ms"]],
        [195.0, 25.0]
    );
}

#[test]
fn ttft_is_refused_where_nothing_states_it() {
    let run = tailsight(&["analyze", "examples/triton-ensemble.json.gz", "--metric", "ttft"]);
    assert_contains(&run.error(), "no request says when its first token came");
}

/// The client's TTFT is high while the server's is low.
#[test]
fn time_outside_the_server_is_a_stage_whatever_the_clocks_say() {
    let folder = both(&client(200, |nth| if nth % 10 == 5 { 3000.0 } else { 4.0 }), &server(200));
    for metric in ["latency", "ttft"] {
        let report = analyze(&[&folder.path(""), "--metric", metric]);
        assert_eq!([&report["input"]["requests"], &report["input"]["joined_requests"]], [200, 200]);
        assert_eq!((names(&report["groups"]), repairs(&report).len()), (vec!["generate"], 0));
        let top = &report["groups"][0]["stages"][0];
        assert_eq!([&top["name"], &top["kind"]], ["outside the server", "unobserved"]);
        assert_eq!([&top["typical_ms"], &top["tail_excess_ms"]], [4.0, 2996.0]);
    }
}

#[test]
fn requests_that_only_one_side_saw_are_kept_apart() {
    let sampled: Vec<Span> = server(100).into_iter().filter(|span| span.trace % 4 == 0).collect();
    let report = analyze(&[both(&client(100, |_| 4.0), &sampled).path("")]);
    assert_eq!(names(&report["groups"]), ["request (client only)", "generate"]);
    assert_eq!([&report["groups"][0]["requests"], &report["groups"][1]["requests"]], [75, 25]);
}

#[test]
fn two_runs_that_merely_reuse_ids_are_not_joined() {
    let unrelated = client(100, |nth| if nth % 2 == 0 { 15.0 } else { -15.0 });
    let input = &analyze(&[both(&unrelated, &server(100)).path("")])["input"];
    assert_eq!([&input["requests"], &input["joined_requests"]], [200, 0]);
    assert_contains(&input["problems"].to_string(), "Check that both are from one run");
}

#[test]
fn a_gateways_stage_holds_the_server_that_it_called() {
    let rows = (0..20).map(|nth| format!("r{nth},3,2000,7\n")).collect::<String>();
    let folder = both(&format!("request_id,auth_ms,upstream_ms,render_ms\n{rows}"), &server(20));
    let stages = &analyze(&[folder.path("")])["groups"][0]["stages"];
    let medians = ["auth", "outside the server", "prefill"]
        .map(|name| &named(stages, name)["duration_ms"]["p50"]);
    assert_eq!(medians, [3.0, 1875.0, 20.0]);
}

#[test]
#[ignore = "needs ../shared"]
fn real_client_logs_join_their_servers_traces() {
    for (run, joined) in [
        ("triton/13_grpc_failures_client_batches", 780),
        ("triton/10_ensemble_otel", 697),
        ("llm/vllm/embed-mixed", 120),
    ] {
        let input = &analyze(&[shared(&format!("recordings/{run}"))])["input"];
        assert_eq!([&input["joined_requests"], &input["requests"]], [joined, joined], "{run}");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn guidellms_results_join_their_spans() {
    let runs = entries(&shared("public/llm/otel-traces"));
    let joined = runs.iter().map(|run| number(&analyze(&[run])["input"]["joined_requests"]));
    assert_eq!(joined.filter(|&count| count > 0.0).collect::<Vec<_>>(), [200.0, 197.0]);
}
