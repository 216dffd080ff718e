//! `analyze` checks traces against counters.

use serde_json::{Value, json};

use crate::support::scrapes::*;
use crate::support::*;

const REQUESTS: u64 = 2000;
const PER_SCRAPE: u64 = 100;

fn infer_ms(nth: u64) -> u64 {
    if nth.is_multiple_of(19) { 200 } else { 10 }
}

/// Triton's trace file for the chosen ones of 100 requests a second.
fn trace(keep: impl Fn(u64) -> bool) -> String {
    let records = (0..REQUESTS).filter(|&nth| keep(nth)).flat_map(|nth| {
        let end = 1 + infer_ms(nth);
        let stamps = [
            ("REQUEST_START", 0),
            ("QUEUE_START", 0),
            ("COMPUTE_START", 1),
            ("COMPUTE_END", end),
            ("REQUEST_END", end),
        ];
        let stamps = stamps
            .map(|(name, ms)| json!({"name": name, "ns": (5000 + nth * 10 + ms) * 1_000_000}));
        [
            json!({"id": nth + 1, "model_name": "ranker", "model_version": 1}),
            json!({"id": nth + 1, "timestamps": stamps}),
        ]
    });
    Value::from_iter(records).to_string()
}

/// The check of the traces against the first `scrapes` scrapes, a second apart.
fn check(scrapes: u64, keep: impl Fn(u64) -> bool) -> Value {
    group(scrapes, keep)["counters"].clone()
}

fn group(scrapes: u64, keep: impl Fn(u64) -> bool) -> Value {
    let scrape = |nth: u64| {
        let requests = nth * PER_SCRAPE;
        triton("ranker", requests, requests as f64, (0..requests).map(infer_ms).sum::<u64>() as f64)
    };
    let mut files = every(1, "metrics", (0..scrapes).map(scrape));
    files.push(("trace.json".to_owned(), trace(keep)));
    let group = &run_on("analyze", &files, &["--json"]).json()["groups"][0];
    assert_contains(&caveats(group), group["counters"]["summary"].as_str().unwrap());
    group.clone()
}

#[test]
fn the_sampling_rate_is_estimated() {
    assert_eq!(check(21, |_| true)["verdict"], "complete");
    let sampled = check(21, |nth| nth % 10 == 0);
    assert_eq!(
        (&sampled["verdict"], &sampled["traced_share"]),
        (&json!("representative"), &json!(0.1))
    );
}

#[test]
fn a_sample_that_lost_or_favoured_the_slow_requests_is_called_out() {
    assert_eq!(check(21, |nth| infer_ms(nth) < 100)["verdict"], "lost_slow");
    assert_eq!(check(21, |nth| infer_ms(nth) > 100 || nth % 10 == 0)["verdict"], "favoured_slow");
}

#[test]
fn scrapes_of_another_stretch_of_time_give_a_rate_but_no_charge_of_bias() {
    let short = check(6, |nth| infer_ms(nth) < 100 && nth % 10 == 1);
    assert_eq!(short["verdict"], "cannot_tell");
    assert_close(&short["traced_share"], 0.1, 0.01);
}

#[test]
fn counters_of_another_model_are_not_compared() {
    let mut files =
        every(1, "metrics", [0, 100].map(|requests| triton("other", requests, 9.0, 90.0)));
    files.push(("trace.json".to_owned(), trace(|nth| nth < 50)));
    assert!(run_on("analyze", &files, &["--json"]).json()["groups"][0]["counters"].is_null());
}

#[test]
fn counters_give_a_tail_sample_its_weights() {
    let (whole, sample) =
        (group(21, |_| true), group(21, |nth| infer_ms(nth) > 100 || nth % 30 == 0));
    assert_eq!(sample["tail_sampling"]["is_corrected"], true);
    assert_eq!(sample["latency_ms"]["p50"], whole["latency_ms"]["p50"]);
    assert_close(&sample["latency_ms"]["mean"], number(&whole["latency_ms"]["mean"]), 0.1);
    assert_close(&sample["estimated_requests"], 2000.0, 20.0);
}
