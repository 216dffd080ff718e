//! `whatif` against changes that were really made.

use serde_json::Value;

use crate::support::*;

fn whatif(inputs: &[&str], flags: &str) -> Value {
    let inputs = Vec::from_iter(inputs.iter().map(|input| shared(&format!("recordings/{input}"))));
    let words = inputs.iter().map(String::as_str).chain(flags.split(' '));
    tailsight(&Vec::from_iter(["whatif", "--json"].into_iter().chain(words))).json()
}

fn settings(report: &Value, queue: &str) -> String {
    let settings = items(&named(&report["queues"], queue)["settings"]).iter();
    let text = |it: &Value, key: &str| it[key].as_str().unwrap().to_owned();
    Vec::from_iter(settings.map(|it| format!("{}={}", text(it, "name"), text(it, "value"))))
        .join(" ")
}

#[test]
#[ignore = "needs ../shared"]
fn first_come_first_served_predicts_buckets_and_priority() {
    let changes =
        [("bucket", "--buckets 32,128"), ("priority", "--priority request.priority=interactive")];
    for (run, change) in changes {
        let report = whatif(&["pipelines/embed-fifo"], change);
        assert_eq!(settings(&report, "forward"), "instances=1 max-batch=8 window=20ms");
        let truth = read_json(&shared(&format!("recordings/pipelines/embed-{run}/truth.json")));
        let (real, predicted) =
            (|rank| number(&truth["latency_ms"][rank]), &report["predictions"][0]);
        for rank in ["p50", "p95"] {
            assert_close(&predicted["latency_ms"][rank], real(rank), 0.1 * real(rank));
        }
        let [low, high] = [0, 1].map(|end| number(&predicted["interval_ms"]["p99"][end]));
        assert!((low..=high).contains(&real("p99")), "{run}: {low} to {high}");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn lanes_that_are_there_already_are_found() {
    let today = |run| settings(&whatif(&[run], "--traffic 1"), "forward");
    assert_contains(&today("pipelines/embed-bucket"), "window=20ms buckets=32");
    assert_contains(&today("pipelines/embed-priority"), "priority=request.priority=interactive");
    assert!(today("pipelines/embed-fifo-again").ends_with("window=20ms"));
}

#[test]
#[ignore = "needs ../shared"]
fn batches_of_one_leave_the_cost_unknown_until_a_run_shows_it() {
    let [before, after] =
        ["before", "after"].map(|run| format!("triton/07_batch_size_moves_wait/{run}"));
    let report = whatif(&[&before], "--max-batch 8");
    let guess = &report["predictions"][0];
    assert_contains(guess["unseen"][0].as_str().unwrap(), "The cost of a batch is unknown");
    assert!(
        guess["calibration"]["command"].as_str().unwrap().starts_with("tailsight load URL --rate")
    );

    let calibrated = &whatif(&[&before, &after], "--max-batch 8")["predictions"][0];
    let real = &analyze(&[shared(&format!("recordings/{after}"))])["groups"][0]["latency_ms"];
    assert!(items(&calibrated["unseen"]).is_empty(), "{calibrated}");
    for rank in ["p50", "p95", "p99"] {
        assert_close(
            &calibrated["latency_ms"][rank],
            number(&real[rank]),
            0.1 * number(&real[rank]),
        );
    }
}

#[test]
#[ignore = "needs ../shared"]
fn settings_come_from_the_trace_or_from_the_config() {
    let inferred = whatif(&["triton/02_queue_bursts/trace.json.gz"], "--instances ranker=2");
    assert_eq!(settings(&inferred, "ranker"), "instances=1 max-batch=2 window=0.5ms");
    let configured = whatif(&["triton/01_healthy"], "--traffic 2");
    assert_eq!(settings(&configured, "classifier"), "instances=3 max-batch=8 window=2ms");
    assert_eq!(configured["queues"][0]["settings"][0]["source"], "config");
}

#[test]
#[ignore = "needs ../shared"]
fn every_kind_of_triton_run_is_reproduced() {
    let runs = [
        "02_queue_bursts",
        "03_ensemble_slow_preprocess",
        "05_response_cache",
        "06_versions_restart",
        "09a_decoupled_stream",
        "09b_bls",
        "10_ensemble_otel",
        "13_grpc_failures_client_batches",
        "14_large_json_payload",
    ];
    for run in runs {
        let report = whatif(&[&format!("triton/{run}")], "--traffic 1");
        let errors = &report["baseline"]["error"];
        let is_close = |rank: &&str| errors[*rank].as_f64().is_some_and(|error| error.abs() < 0.12);
        assert!(
            ["p50", "p95", "p99"].iter().all(is_close),
            "{run}: {errors} {}",
            report["refused"]
        );
    }
}
