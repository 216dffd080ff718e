//! `tailsight explain`.

use crate::support::spans::{otlp, pipeline, requests, span};
use crate::support::*;

/// One request in twenty waits long, and one is a freak in another stage.
fn service() -> String {
    otlp(&requests(200, |nth| {
        let (queue, model) =
            (if nth % 20 == 0 { 90.0 } else { 2.0 }, if nth == 77 { 5000.0 } else { 8.0 });
        let mut spans = pipeline("request", &[("queue", queue), ("model", model)]);
        spans[0] = spans[0]
            .clone()
            .with("request.id", format!("r{nth}"))
            .with("gen_ai.prompt", "my secret plan");
        spans
    }))
}

#[test]
fn the_default_request_is_like_the_tail_and_the_control_is_typical() {
    let report = piped(&["explain", "-", "--json"], service().as_bytes()).json();
    assert_eq!([&report["request"]["latency_ms"], &report["control"]["latency_ms"]], [98.0, 10.0]);
    assert_eq!(
        (&report["stages"][0]["name"], &report["stages"][0]["difference_ms"]),
        (&"queue".into(), &88.0.into())
    );
}

#[test]
fn a_request_is_found_by_its_own_id_or_its_traces() {
    let explain = |id| piped(&["explain", "-", "--json", "--request", id], service().as_bytes());
    for id in ["r77", "0000000000000000000000000000004E", "4e"] {
        assert_eq!(explain(id).json()["request"]["latency_ms"], 5002.0);
    }
    assert_contains(&explain("r999").error(), "no request has the id \"r999\"");
}

#[test]
fn a_withheld_value_still_explains_a_tail() {
    let spans = crate::support::spans::requests(500, |nth| {
        let (ms, user) = if nth % 25 == 7 { (300.0, "ZZalice") } else { (10.0, "bob") };
        let mut spans = crate::support::spans::pipeline("request", &[("forward", ms)]);
        spans[0] = spans[0].clone().with("owner", format!("{user}@example.com"));
        spans
    });
    let input = crate::support::spans::otlp(&spans);
    let report = analyze_text(&input, &[]).to_string();
    assert_contains(&report, "had owner=(withheld ");
    let explained = piped(&["explain", "-", "--json"], input.as_bytes()).text();
    assert!(!(report + &explained).contains("ZZalice"));
}

#[test]
fn prompts_are_not_shown() {
    let report = piped(&["explain", "-", "--json"], service().as_bytes()).text();
    assert!(report.contains("request") && !report.contains("secret"));
}

#[test]
fn each_row_says_where_its_times_come_from() {
    let report = tailsight(&["explain", "examples/triton-ensemble.json.gz", "--json"]).json();
    let row = named(&report["request"]["rows"], "encoder queue");
    let fields = ["source", "clock", "basis", "model", "parent", "origin"].map(|key| &row[key]);
    let source = "examples/triton-ensemble.json.gz";
    assert_eq!(
        fields,
        [source, "monotonic", "QUEUE_START to COMPUTE_START", "encoder", "encoder", "observed"]
    );
    assert_eq!(
        named(&report["request"]["rows"], "pipeline frontend before REQUEST_START")["origin"],
        "unobserved"
    );
}

#[test]
fn overlapping_spans_are_never_summed() {
    let spans = [
        span(1, 0, "request", 0.0, 50.0),
        span(2, 1, "slow", 0.0, 50.0),
        span(3, 1, "fast", 0.0, 40.0),
    ];
    let report = piped(&["explain", "-", "--json"], otlp(&spans).as_bytes()).json();
    let rows = &report["request"]["rows"];
    assert_eq!(
        ["request", "slow", "fast"].map(|name| &named(rows, name)["critical_ms"]),
        [0.0, 50.0, 0.0]
    );
    assert!(report["control"].is_null());
}
