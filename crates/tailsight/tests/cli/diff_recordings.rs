//! `tailsight diff` on recordings of real servers.

use serde_json::Value;

use crate::diff::assert_verdict;
use crate::support::*;

fn group(before: &str, after: &str) -> Value {
    let [before, after] = [before, after].map(|path| shared(&format!("recordings/{path}")));
    let report = tailsight(&["diff", &before, &after, "--json"]).json();
    assert_eq!(items(&report["groups"]).len(), 1);
    report["groups"][0].clone()
}

/// From the whole folders, from the traces alone, and from the metrics alone.
fn triton(scenario: &str) -> [Value; 3] {
    ["", "trace.json.gz", "metrics"].map(|part| {
        let [before, after] =
            ["before", "after"].map(|run| format!("triton/{scenario}/{run}/{part}"));
        group(&before, &after)
    })
}

#[test]
#[ignore = "needs ../shared"]
fn a_larger_batch_moves_the_wait_into_compute() {
    for group in triton("07_batch_size_moves_wait") {
        assert_verdict(&group, "moved", "queue takes 8.0 ms less");
        assert_verdict(&group, "moved", "compute_infer takes 7.5 ms more");
        let sum: f64 = items(&group["stages"]).iter().map(|it| number(&it["mean_change_ms"])).sum();
        assert_close(&group["change_ms"]["mean"], sum, 1e-6);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn twice_the_traffic_is_no_regression() {
    for group in triton("08_traffic_doubles") {
        assert_verdict(&group, "unchanged", "more traffic");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn length_buckets_improve_the_tail_and_a_rerun_does_not_change_it() {
    for part in ["", "traces.otlp.jsonl.gz"] {
        let against = |run| {
            group(&format!("pipelines/embed-fifo/{part}"), &format!("pipelines/{run}/{part}"))
        };
        assert_verdict(&against("embed-bucket"), "improved", "p99 fell from 285 ms to 99 ms");
        let rerun = against("embed-fifo-again");
        assert_verdict(&rerun, "inconclusive", "could be noise");
        assert_eq!(named(&rerun["figures"], "p99")["is_significant"], false);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn a_short_pair_of_llm_runs_gets_a_verdict() {
    let [before, after] = ["before", "after"]
        .map(|run| shared(&format!("cases/pairs/vllm-one-sequence/{run}.pb.gz")));
    let verdict = |runs: [&str; 2]| tailsight(&["diff", runs[0], runs[1], "--json"]).json();
    assert_verdict(&verdict([&before, &after])["groups"][0], "regressed", "rise is in queue");
    assert_verdict(&verdict([&after, &before])["groups"][0], "improved", "fall is in queue");
}
