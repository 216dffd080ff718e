//! Pauses that a process records itself, and waits for a connection inside a call.

use serde_json::Value;

use crate::support::spans::{Span, otlp, pipeline, requests, span};
use crate::support::{findings, *};

const PAUSE_MS: f64 = 200.0;

fn group(spans: &[Span]) -> Value {
    analyze_text(&otlp(spans), &[])["groups"][0].clone()
}

fn pause(kind: &str, start_ms: f64, end_ms: f64) -> Span {
    span(9, 0, kind, start_ms, end_ms)
        .kind("internal")
        .with("tailsight.pause", kind)
        .with("tailsight.set_aside", "pause")
}

/// One request at a time, of which every fiftieth has `slow` stages and meets `pause`.
fn alone(slow: &[(&str, f64)], pause: &Span) -> Vec<Span> {
    let request = |nth: u64| match nth % 50 {
        25 => pipeline("request", slow),
        _ => pipeline("request", &[("db", 5.0), ("forward", 5.0)]),
    };
    let pauses = requests(500, |nth| Vec::from_iter((nth % 50 == 25).then(|| pause.clone())));
    let apart = pauses.into_iter().map(|pause| Span { trace: pause.trace + 1000, ..pause });
    requests(500, request).into_iter().chain(apart).collect()
}

#[test]
fn a_recorded_collection_explains_a_request_that_was_alone() {
    let spans = alone(&[("db", PAUSE_MS + 5.0), ("forward", 5.0)], &pause("gc", 2.0, 202.0));
    let group = group(&spans);
    assert_eq!(findings(&group), ["global_pause in db"]);
    let summary = group["findings"][0]["summary"].as_str().unwrap();
    assert_contains(summary, "10 garbage collections of about 200 ms");
}

#[test]
fn a_call_that_outlasts_a_pause_was_not_held_up_by_it() {
    let spans = alone(&[("db", 600.0), ("forward", 5.0)], &pause("gc", 2.0, 202.0));
    assert_eq!(findings(&group(&spans)), ["slow_dependency in db"]);
}

#[test]
fn a_pause_of_another_service_explains_nothing() {
    let elsewhere = pause("gc", 2.0, 202.0).service("other");
    let spans = alone(&[("db", PAUSE_MS + 5.0), ("forward", 5.0)], &elsewhere);
    assert_eq!(findings(&group(&spans)), ["slow_dependency in db"]);
}

#[test]
fn a_model_that_blocks_the_loop_is_not_its_own_victim() {
    let stall = pause("event_loop", 5.0, 205.0).with("tailsight.pause.stage", "forward");
    let spans = alone(&[("db", 5.0), ("forward", PAUSE_MS)], &stall);
    assert_eq!(findings(&group(&spans)), ["unexplained in forward"]);
}

/// A caller sends every 20 ms to a server whose loop is blocked four times.
fn stalled_server(has_send_stage: bool) -> Vec<Span> {
    let mut spans = Vec::new();
    for nth in 0..1000_u32 {
        let (sent, into_stall) = (f64::from(nth) * 20.0, f64::from(nth % 250) * 20.0 - 2000.0);
        let is_held = (0.0..PAUSE_MS).contains(&into_stall);
        let taken = if is_held { sent - into_stall + PAUSE_MS + 1.0 } else { sent + 1.0 };
        let end = taken + if is_held { 80.0 } else { 5.0 };
        let request = [
            span(1, 0, "call", sent, end + 1.0).kind("client").service("caller"),
            span(2, 1, "request", taken, end).kind("server"),
            span(3, 2, "db", taken, end),
        ];
        let send = has_send_stage.then(|| span(4, 1, "send", sent, sent + 0.5).service("caller"));
        let trace = u64::from(nth) + 1;
        spans.extend(request.into_iter().chain(send).map(|span| Span { trace, ..span }));
        if into_stall == 0.0 {
            let stall =
                pause("event_loop", sent, sent + PAUSE_MS).with("tailsight.pause.stage", "audit");
            spans.push(Span { trace: u64::from(nth) + 5000, ..stall });
        }
    }
    spans
}

#[test]
fn the_wait_outside_a_stalled_server_and_the_pile_after_it_are_the_stalls() {
    for has_send_stage in [false, true] {
        let group = group(&stalled_server(has_send_stage));
        let [finding] = items(&group["findings"]) else { panic!("{:?}", findings(&group)) };
        assert_eq!(finding["cause"], "global_pause");
        assert_contains(
            finding["summary"].as_str().unwrap(),
            "stalls of about 200 ms while audit ran",
        );
        assert!(number(&finding["explains_ms"]) > 0.95 * number(&group["tail_excess_ms"]));
    }
}

#[test]
fn an_unrecorded_stall_is_told_from_the_networks_by_the_requests_inside() {
    let finding = |holds_one_inside: bool| {
        let mut spans = stalled_server(true);
        spans.retain(|span| span.name != "event_loop");
        for span in spans.iter_mut().filter(|span| holds_one_inside && span.trace % 250 == 100) {
            span.end_us += if span.name == "send" { 0 } else { 216_000 };
        }
        let finding = group(&spans)["findings"][0].take();
        assert_eq!(finding["cause"], "global_pause");
        finding
    };
    assert_eq!(finding(true)["evidence"], "direct");
    assert_eq!(finding(false)["evidence"], "correlated");
    assert_contains(&finding(false)["summary"].to_string(), "Either it or the network to it");
}

#[test]
fn a_call_owns_the_time_after_its_wait_for_a_connection() {
    let spans = requests(500, |nth| {
        let end = if nth % 50 == 25 { 100.0 } else { 5.0 };
        let call = span(2, 1, "GET", 0.0, end).kind("client");
        vec![span(1, 0, "request", 0.0, end), call, span(3, 2, "acquire", 0.0, 1.0)]
    });
    let group = group(&spans);
    assert_eq!(findings(&group), ["slow_dependency in GET"]);
    assert_close(&named(&group["stages"], "GET")["if_fixed_ms"], 5.0, 0.01);
}
