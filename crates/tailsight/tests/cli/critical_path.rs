//! Which stage owns which millisecond, and what the tail is blamed on.

use crate::support::spans::{Span, otlp, pipeline, requests, span};
use crate::support::*;

/// The critical path of one request, as `stage=ms` in order of name.
fn path(spans: &[Span]) -> Vec<String> {
    let report = analyze_text(&otlp(spans), &[]);
    let stages =
        items(&report["groups"][0]["stages"]).iter().filter(|stage| stage["typical_ms"] != 0.0);
    let mut path: Vec<_> = stages
        .map(|stage| {
            format!("{}={}", stage["name"].as_str().unwrap(), number(&stage["typical_ms"]))
        })
        .collect();
    path.sort();
    path
}

fn root(end_ms: f64) -> Span {
    span(1, 0, "request", 0.0, end_ms)
}

#[test]
fn siblings_that_touch_or_overlap_slightly_are_sequential() {
    // a |------|
    // b        |------|
    // c              |-------|
    let spans = [
        root(100.0),
        span(2, 1, "a", 0.0, 30.0),
        span(3, 1, "b", 30.0, 62.0),
        span(4, 1, "c", 60.0, 100.0),
    ];
    assert_eq!(path(&spans), ["a=30", "b=30", "c=40"]);
}

#[test]
fn of_parallel_branches_only_the_blocking_one_counts() {
    // slow |------------|
    // fast |------|
    // join               |--|
    let spans = [
        root(100.0),
        span(2, 1, "slow", 0.0, 80.0),
        span(3, 1, "fast", 0.0, 50.0),
        span(4, 1, "join", 85.0, 100.0),
    ];
    assert_eq!(path(&spans), ["join=15", "slow=80", "unobserved between slow and join=5"]);
}

#[test]
fn a_fan_out_owns_the_time_in_which_its_calls_are_started() {
    let call = |id, start, end| span(id, 1, "GET", start, end);
    let spans = [root(50.0), call(2, 2.0, 20.0), call(3, 6.0, 21.0), call(4, 10.0, 50.0)];
    assert_eq!(path(&spans), ["GET=48", "unobserved before GET=2"]);
}

#[test]
fn work_that_nobody_awaited_counts_for_nothing() {
    let with = |other: Span| path(&[root(100.0), span(2, 1, "model", 0.0, 90.0), other]);
    let expected = ["model=90", "unobserved after model=10"];
    assert_eq!(with(span(3, 1, "publish", 10.0, 99.0).kind("producer")), expected);
    assert_eq!(with(span(3, 1, "audit", 10.0, 99.0).kind("consumer")), expected);
    assert_eq!(with(span(3, 1, "upload", 10.0, 500.0)), expected);
}

#[test]
fn a_call_that_was_given_up_on_counts_until_the_request_moved_on() {
    let spans = [root(35.0), span(2, 1, "fetch", 0.0, 200.0), span(3, 1, "model", 30.0, 35.0)];
    assert_eq!(path(&spans), ["fetch=30", "model=5"]);
}

#[test]
fn only_durations_are_compared_across_clocks() {
    for skew in [0.0, 3.0, -5000.0, 86_400_000.0] {
        let spans = [
            root(100.0),
            span(2, 1, "call", 0.0, 100.0).kind("client"),
            span(3, 2, "serve", skew + 10.0, skew + 80.0).kind("server").service("model"),
            span(4, 3, "forward", skew + 10.0, skew + 80.0).service("model"),
        ];
        assert_eq!(path(&spans), ["forward=70", "unobserved around serve=30"]);
        let shifted = if skew.abs() > 20.0 { vec!["shifted=1"] } else { vec![] };
        assert_eq!(repairs(&analyze_text(&otlp(&spans), &[])), shifted);
    }
}

#[test]
fn stages_with_one_name_stay_apart_under_the_shortest_unique_name() {
    let spans = [
        root(60.0),
        span(2, 1, "GET", 0.0, 10.0).kind("client").with("db.system", "redis"),
        span(3, 1, "GET", 10.0, 30.0).kind("client").with("peer.service", "rules"),
        span(4, 1, "before", 30.0, 35.0),
        span(5, 4, "copy", 30.0, 35.0),
        span(6, 1, "after", 35.0, 60.0),
        span(7, 6, "copy", 35.0, 60.0),
    ];
    assert_eq!(
        path(&spans),
        ["GET (redis)=10", "GET (rules)=20", "copy in after=25", "copy in before=5"]
    );
}

#[test]
fn a_stage_that_runs_many_times_lasts_as_long_as_their_union() {
    let call = |id, start, end| span(id, 1, "GET", start, end);
    let report = analyze_text(
        &otlp(&[root(50.0), call(2, 0.0, 20.0), call(3, 5.0, 25.0), call(4, 40.0, 50.0)]),
        &[],
    );
    assert_eq!(named(&report["groups"][0]["stages"], "GET")["duration_ms"]["p50"], 35.0);
}

#[test]
fn a_displaced_branch_has_a_negative_excess_and_blocks_again_once_the_other_is_fixed() {
    let spans = requests(1000, |nth| {
        let features = if nth % 50 == 0 { 100.0 } else { 10.0 };
        vec![
            root(f64::max(features, 30.0)),
            span(2, 1, "encoder", 0.0, 30.0),
            span(3, 1, "features", 0.0, features),
        ]
    });
    let group = &analyze_text(&otlp(&spans), &[])["groups"][0];
    assert_eq!(names(&group["stages"]), ["features", "encoder"]);
    let [features, encoder] = ["features", "encoder"].map(|name| named(&group["stages"], name));
    assert_eq!(
        [&features["tail_excess_ms"], &encoder["tail_excess_ms"], &group["tail_excess_ms"]],
        [100.0, -30.0, 70.0]
    );
    assert_eq!([&features["if_fixed_ms"], &encoder["if_fixed_ms"]], [30.0, 100.0]);
    assert_contains(&group["caveats"].to_string(), "encoder has a negative excess");
}

#[test]
fn an_outlier_is_capped_and_reported() {
    let spans = requests(1000, |nth| match nth {
        500 => pipeline("request", &[("parse", 5000.0), ("model", 10.0)]),
        _ => pipeline(
            "request",
            &[("parse", 1.0), ("model", if nth % 100 == 1 { 110.0 } else { 10.0 })],
        ),
    });
    let group = &analyze_text(&otlp(&spans), &[])["groups"][0];
    assert_eq!(
        (names(&group["stages"]), &group["tail_requests"]),
        (vec!["model", "parse"], &11.into())
    );
    assert_close(&group["stages"][1]["tail_excess_ms"], 300.0 / 11.0, 1e-9);
    assert_close(&group["outliers_ms"], (4999.0 - 300.0) / 11.0, 1e-9);
    assert_eq!(
        (&group["outliers"][0]["latency_ms"], &group["outliers"][0]["stage"]),
        (&5010.0.into(), &"parse".into())
    );
}

#[test]
fn few_requests_get_no_intervals_and_say_so() {
    let spans =
        |count| otlp(&requests(count, |nth| pipeline("request", &[("model", 10.0 + nth as f64)])));
    for (count, tail) in [(1, 1), (4, 1), (30, 6), (99, 10)] {
        let group = &analyze_text(&spans(count), &[])["groups"][0];
        assert_eq!(group["tail_requests"], tail);
        assert!(group["stages"][0]["tail_excess_interval_ms"].is_null());
    }
    let text = piped(&["analyze", "-"], spans(30).as_bytes()).text();
    assert_contains(&text, "The slowest 6 of 30 take");
    assert_contains(&text, "Too few requests (30) for a p99");
    let stage = &analyze_text(&spans(100), &[])["groups"][0]["stages"][0];
    let [low, high] = [0, 1].map(|end| number(&stage["tail_excess_interval_ms"][end]));
    assert!(low < number(&stage["tail_excess_ms"]) && number(&stage["tail_excess_ms"]) < high);
}

#[test]
fn a_healthy_service_is_not_given_a_culprit() {
    let spans =
        requests(200, |nth| pipeline("request", &[("model", 20.0 + (nth % 10) as f64 / 10.0)]));
    assert_contains(
        &piped(&["analyze", "-"], otlp(&spans).as_bytes()).text(),
        "there is no tail to speak of",
    );
}

#[test]
fn sampling_weights_restore_the_true_percentiles() {
    // Of 10,000 requests, all 50 slow ones were kept, and one in 64 of the others.
    let sampled = |weigh: fn(Span) -> Span| {
        let spans = requests(205, |nth| match nth < 50 {
            true => vec![root(500.0)],
            false => vec![weigh(root(10.0))],
        });
        let report = analyze_text(&otlp(&spans), &[]);
        (
            number(&report["groups"][0]["latency_ms"]["p99"]),
            number(&report["input"]["sampling"]["estimated_requests"]),
        )
    };
    assert_eq!(sampled(|span| span), (500.0, 205.0));
    assert_eq!(sampled(|span| span.with("SampleRate", "64")), (10.0, 9970.0));
    assert_eq!(sampled(|span| Span { tracestate: "ot=th:fc".into(), ..span }), (10.0, 9970.0));
    let jaeger =
        |span: Span| span.with("sampler.type", "probabilistic").with("sampler.param", 1.0 / 64.0);
    assert_eq!(sampled(jaeger), (10.0, 9970.0));
}
