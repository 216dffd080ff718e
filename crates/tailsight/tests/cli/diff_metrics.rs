//! `tailsight diff` on counters and histograms alone.

use serde_json::Value;

use crate::diff::{assert_verdict, diff_of};
use crate::support::scrapes::{every, histogram, run_on, triton};
use crate::support::spans::{otlp, pipeline, requests};
use crate::support::*;

/// Ten intervals of each `(requests, queue_ms, infer_ms)`, and the group that compares the two.
fn compared(halves: [(u64, f64, f64); 2]) -> Value {
    let mut totals = (0, 0.0, 0.0);
    let mut scrapes = vec![triton("ranker", 0, 0.0, 0.0)];
    for nth in 0..20 {
        let (requests, queue_ms, infer_ms) = halves[nth / 10];
        let work = requests as f64 * (1.0 + (nth % 3) as f64 / 100.0);
        totals = (totals.0 + requests, totals.1 + work * queue_ms, totals.2 + work * infer_ms);
        scrapes.push(triton("ranker", totals.0, totals.1, totals.2));
    }
    split(scrapes, "100s")
}

fn split(scrapes: Vec<String>, time: &str) -> Value {
    let run = run_on("diff", &every(10, "scrapes", scrapes), &["--split", time, "--json"]);
    run.json()["groups"][0].clone()
}

#[test]
fn more_work_is_told_from_slower_work() {
    let busier = compared([(100, 1.0, 9.0), (200, 1.0, 9.0)]);
    assert_verdict(&busier, "unchanged", "more traffic (10/s to 20/s)");
    let slower = compared([(100, 1.0, 9.0), (100, 1.0, 14.0)]);
    assert_verdict(&slower, "regressed", "The largest rise is in compute_infer");
    assert!(slower["change_ms"]["p99"].is_null());
    assert_verdict(
        &compared([(100, 6.0, 9.0), (100, 1.0, 14.0)]),
        "moved",
        "queue takes 5.0 ms less",
    );
}

#[test]
fn one_scrape_of_each_run_is_inconclusive() {
    let [before, after] = [9e3, 18e3].map(|infer_ms| triton("ranker", 1000, 10.0, infer_ms));
    let group = &diff_of(&before, &after, &["--json"]).json()["groups"][0];
    assert_verdict(group, "inconclusive", "too few scrapes");
    assert_close(&group["change_ms"]["mean"], 9.0, 1e-9);
}

#[test]
fn a_steady_mean_does_not_hide_a_tail_that_the_buckets_show() {
    let scrape = |nth: u64| {
        let (early, late) = (nth.min(10), nth.saturating_sub(10));
        let observations = [(100 * early, 0.1), (98 * late, 0.08), (2 * late, 1.08)];
        histogram("vllm:e2e_request_latency_seconds", &[0.2, 1.0, 2.0], &observations)
    };
    let group = split((0..=20).map(scrape).collect(), "100s");
    assert_verdict(&group, "inconclusive", "p99 went from at most 200 ms to at least 1,000 ms");
}

#[test]
fn traces_are_not_compared_with_metrics() {
    let traces = otlp(&requests(3, |_| pipeline("ranker", &[("model", 9.0)])));
    let message = diff_of(&traces, &triton("ranker", 1000, 10.0, 9e3), &[]).error();
    assert_contains(&message, "Give traces for both runs, or metrics for both");
}
