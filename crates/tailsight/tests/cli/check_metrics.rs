//! `tailsight check` on metrics alone: only what means and buckets decide.

use serde_json::Value;

use crate::check::{report, run, with_outcome};
use crate::support::scrapes::{histogram, of_model, triton};

#[track_caller]
fn check(budget: &str, scrape: &str) -> Value {
    report(run(budget, scrape, &["--json"]))
}

/// 900 requests took under 100 ms, and 100 between 500 ms and 1 s.
fn buckets() -> String {
    histogram("vllm:e2e_request_latency_seconds", &[0.1, 0.5, 1.0], &[(900, 0.05), (100, 0.75)])
}

#[test]
fn buckets_decide_only_limits_that_lie_outside_them() {
    let budget = "latency = { p90 = '100ms', p91 = '499ms', p97 = '750ms', 'p99.9' = '1s' }";
    let report = check(budget, &buckets());
    assert_eq!(report["basis"], "metrics");
    assert_eq!(with_outcome(&report, "passed"), ["latency p90", "latency p99.9"]);
    assert_eq!(with_outcome(&report, "failed"), ["latency p91"]);
    assert_eq!(with_outcome(&report, "not_checked"), ["latency p97"]);
}

#[test]
fn buckets_can_show_too_many_timeouts_but_not_rule_out_uncounted_ones() {
    assert_eq!(with_outcome(&check("timeout = '400ms'", &buckets()), "failed"), ["timeout rate"]);
    let report = check("timeout = '2s'", &buckets());
    assert_eq!(with_outcome(&report, "not_checked"), ["timeout rate"]);
    assert_eq!(report["verdict"], "failed");
}

#[test]
fn a_mean_within_a_percentile_limit_does_not_pass_it() {
    let failures = of_model("nv_inference_request_failure", "bert", 50.0);
    let scrape = triton("bert", 950, 9500.0, 19_000.0) + &failures;
    let budget = "[[group]]\nname = 'bert'\nlatency = { mean = '31ms', p99 = '100ms' }\n\
                  max_error_rate = '4%'\nmax_fallback_rate = '1%'\n[group.stages]\n\
                  'call > bert queue' = { mean = '9ms' }\n'kind:compute' = { mean = '21ms' }\n\
                  tokenize = { mean = '1ms' }";
    let report = check(budget, &scrape);
    assert_eq!(with_outcome(&report, "passed"), ["latency mean", "kind:compute mean"]);
    assert_eq!(with_outcome(&report, "failed"), ["error rate", "call > bert queue mean"]);
    let rest = ["latency p99", "fallback rate", "tokenize mean", "unknown stages"];
    assert_eq!(with_outcome(&report, "not_checked"), rest);
}
