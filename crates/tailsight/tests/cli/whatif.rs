//! `whatif` on services whose behaviour under each change can be worked out by hand.

use serde_json::Value;

use crate::support::spans::{Span, otlp, pipeline, requests, span};
use crate::support::*;

const EMBEDDING: &str = "examples/embedding-service.otlp.jsonl.gz";
const ENSEMBLE: &str = "examples/triton-ensemble.json.gz";

fn run(spans: &[Span], flags: &[&str]) -> Run {
    piped(&[&["whatif", "-"], flags].concat(), otlp(spans).as_bytes())
}

fn whatif(spans: &[Span], flags: &str) -> Value {
    run(spans, &Vec::from_iter(flags.split(' ').chain(["--json"]))).json()
}

#[track_caller]
fn assert_predicts(report: &Value, p50: f64, p99: f64) {
    let latency = &report["predictions"][0]["latency_ms"];
    assert!(!latency.is_null(), "{}", report["refused"]);
    assert_close(&latency["p50"], p50, 0.2);
    assert_close(&latency["p99"], p99, 0.2);
}

/// Each second three requests arrive at once. One worker takes 10 ms for each.
fn bursts() -> Vec<Span> {
    let request = |nth: u64| {
        let wait = 10.0 * (nth % 3) as f64;
        let stages = [("tokenize", 2.0), ("queue", wait), ("forward", 10.0)];
        let early = (nth - nth / 3) as i64 * 1_000_000 - (nth % 3) as i64;
        let tier = if nth % 3 == 2 { "gold" } else { "free" };
        let place =
            |it: Span| Span { start_us: it.start_us - early, end_us: it.end_us - early, ..it };
        pipeline("POST /infer", &stages)
            .into_iter()
            .map(|it| place(it).with("tier", tier))
            .collect()
    };
    requests(120, request)
}

/// Five reads of 2 ms in turn; in one request of twenty the third takes 50.
fn reads() -> Vec<Span> {
    requests(200, |nth| {
        let third = if nth % 20 == 7 { 50.0 } else { 2.0 };
        let mut stages = [2.0, 2.0, third, 2.0, 2.0].map(|ms| ("redis GET", ms)).to_vec();
        stages.push(("postprocess", 4.0));
        pipeline("POST /score", &stages)
    })
}

#[test]
fn a_faster_stage_shortens_the_waits_behind_it() {
    let report = whatif(&bursts(), "--speedup forward=2");
    assert_close(&report["baseline"]["simulated_ms"]["p99"], 32.0, 0.2);
    assert_predicts(&report, 12.0, 17.0);
    assert_close(&report["predictions"][0]["throughput_limit"], 200.0, 2.0);
    assert_predicts(&whatif(&bursts(), "--remove tokenize"), 20.0, 30.0);
}

#[test]
fn more_instances_are_marked_as_a_guess() {
    let report = whatif(&bursts(), "--instances 3");
    assert_predicts(&report, 12.0, 12.0);
    let prediction = &report["predictions"][0];
    assert_contains(prediction["unseen"][0].as_str().unwrap(), "hardware of their own");
    assert!(number(&prediction["interval_ms"]["p99"][1]) > 20.0, "{prediction}");
}

#[test]
fn admission_control_and_priority_name_who_loses() {
    let admitted = whatif(&bursts(), "--admit 1");
    assert_close(&admitted["predictions"][0]["refused_share"], 1.0 / 3.0, 0.001);
    assert_close(&admitted["predictions"][0]["latency_ms"]["p99"], 22.0, 0.2);

    let report = whatif(&bursts(), "--priority tier=gold");
    let cohorts = &report["predictions"][0]["cohorts"];
    assert_close(&named(cohorts, "requests with tier=gold")["latency_ms"]["p50"], 22.0, 0.2);
    assert_eq!(named(cohorts, "requests without tier=gold")["loses"], true);
}

#[test]
fn traffic_beyond_the_limit_is_called_an_overload() {
    assert_predicts(&whatif(&bursts(), "--traffic 20"), 22.0, 32.0);
    let text = run(&bursts(), &["--traffic", "50"]).text();
    assert_contains(&text, "would overload it: it serves 100 requests a second at most");
}

#[test]
fn calls_can_be_batched_cached_or_given_up_on() {
    assert_predicts(&whatif(&reads(), "--batch-calls GET"), 6.0, 54.0);
    assert_predicts(&whatif(&reads(), "--cache GET=1"), 4.0, 4.0);
    let report = whatif(&reads(), "--timeout GET=5ms");
    assert_predicts(&report, 14.0, 17.0);
    assert_close(&report["predictions"][0]["defaulted_share"], 0.05, 0.001);
    assert_predicts(&whatif(&reads(), "--timeout GET=5ms --batch-calls GET"), 6.0, 9.0);
}

#[test]
fn the_next_branch_takes_over_from_one_that_gets_faster() {
    let spans = requests(50, |_| {
        vec![span(1, 0, "GET /", 0.0, 30.0), span(2, 1, "a", 0.0, 30.0), span(3, 1, "b", 0.0, 22.0)]
    });
    assert_predicts(&whatif(&spans, "--speedup a=3"), 22.0, 22.0);
}

#[test]
fn the_inputs_of_one_request_are_jobs_of_their_own() {
    let inputs = |_| {
        let turn = |nth: u64| {
            let start = 10.0 * nth as f64;
            [
                span(2 + 2 * nth, 1, "queue", 0.0, start),
                span(3 + 2 * nth, 1, "forward", start, start + 10.0),
            ]
        };
        [span(1, 0, "POST /embed", 0.0, 30.0)].into_iter().chain((0..3).flat_map(turn)).collect()
    };
    assert_predicts(&whatif(&requests(50, inputs), "--instances 2"), 20.0, 20.0);
}

#[test]
fn a_stage_does_not_borrow_the_batch_of_the_next() {
    // Two requests are prepared in turn, and then run as one batch.
    let request = |nth: u64| {
        // Starts on whole seconds would look like a log that rounds them.
        let early = (nth % 2) as i64 * 1_000_000 - (nth / 2) as i64;
        let wait = 5.0 * (nth % 2) as f64;
        let stages =
            [("pool wait", wait), ("preprocess", 5.0), ("queue", 5.0 - wait), ("forward", 8.0)];
        let mut spans = pipeline("POST /infer", &stages);
        spans[4] = spans[4].clone().with("batch.id", nth / 2).with("batch.size", 2);
        let place =
            |it: Span| Span { start_us: it.start_us - early, end_us: it.end_us - early, ..it };
        spans.into_iter().map(place).collect()
    };
    // A window of 5 ms would explain these batches as well as a limit of two.
    let flags = "--speedup preprocess=5 --current max-batch=forward=2";
    assert_predicts(&whatif(&requests(100, request), flags), 10.0, 10.0);
}

#[test]
fn a_stray_wait_does_not_make_the_trace_look_sampled() {
    // Pairs run as one batch. One of each pair then waits for the executor, with nothing after it.
    let request = |nth: u64| {
        let early = (nth % 2) as i64 * 1_000_000 - (nth / 2) as i64;
        let stages = [("queue", 5.0), ("forward", 8.0), ("executor wait", 1.0)];
        let mut spans = pipeline("POST /infer", &stages[..2 + nth as usize % 2]);
        spans[2] = spans[2].clone().with("batch.id", nth / 2).with("batch.size", 2);
        let place =
            |it: Span| Span { start_us: it.start_us - early, end_us: it.end_us - early, ..it };
        spans.into_iter().map(place).collect()
    };
    assert_predicts(&whatif(&requests(100, request), "--speedup forward=2"), 9.0, 10.0);
}

#[test]
fn a_wait_that_comes_anywhere_makes_no_second_model() {
    // The first request also waits for the executor on its way to the queue.
    let request = |nth: u64| {
        let early = ("executor wait", 1.0);
        let stages = [early, ("queue", 5.0), ("forward", 8.0), early, ("postprocess", 1.0)];
        pipeline("POST /infer", &stages[usize::from(nth > 0)..])
    };
    let report = whatif(&requests(100, request), "--instances 2");
    assert_contains(report["predictions"][0]["change"].as_str().unwrap(), "--instances 2");
}

#[test]
fn a_closed_loop_is_not_replayed_as_open_traffic() {
    // Two clients share a worker, so each always waits for the other's 10 ms.
    let request = |nth: u64| {
        let early = nth as i64 * 990_000;
        let place =
            |it: Span| Span { start_us: it.start_us - early, end_us: it.end_us - early, ..it };
        pipeline("POST /infer", &[("queue", 10.0), ("forward", 10.0)])
            .into_iter()
            .map(place)
            .collect()
    };
    let report = whatif(&requests(300, request), "--speedup forward=0.5");
    assert_predicts(&report, 40.0, 40.0);
    assert_contains(&report["caveats"].to_string(), "closed loop of 2 clients");
}

#[test]
fn it_refuses_what_the_trace_cannot_answer() {
    let reason = |spans: &[Span], flags| {
        let report = whatif(spans, flags);
        assert!(items(&report["predictions"]).is_empty(), "{report}");
        report["refused"].as_str().unwrap().to_owned()
    };
    let sampled = Vec::from_iter(bursts().into_iter().map(|it| it.with("sampleRate", 20)));
    assert_contains(&reason(&sampled, "--instances 2"), "sampled too thinly");
    assert_contains(&reason(&bursts()[..20], "--instances 2"), "Too few requests");
    assert_contains(&reason(&bursts(), "--instances 2 --current instances=3"), "--current");
    assert_contains(&reason(&bursts(), "--buckets 32"), "the requests state none");
    assert_contains(&reason(&bursts(), "--speedup queue=2"), "follows from the work in front");
    assert_contains(&reason(&bursts(), "--kv-tokens 4096"), "generates tokens");
    assert_contains(&reason(&reads(), "--traffic 2"), "acts on a queue");

    // Nothing says that these are a sample, but whoever they waited behind is missing.
    let thinned = Vec::from_iter(bursts().into_iter().filter(|it| it.trace % 4 == 0));
    assert_contains(&reason(&thinned, "--instances 2"), "sampled too thinly");
}

#[test]
fn a_slip_in_the_question_gets_a_remedy() {
    assert_contains(
        &run(&bursts(), &["--speedup", "forwrd=2"]).error(),
        "Did you mean \"forward\"?",
    );
    assert_contains(&run(&bursts(), &["--window", "5"]).error(), "with its unit, such as 5ms");
    let several = tailsight(&["whatif", ENSEMBLE, "--instances", "2"]).error();
    assert_contains(&several, "say which is meant: --instances encoder=2");
}

#[test]
fn the_same_seed_gives_the_same_answer() {
    let answer = |seed| {
        tailsight(&["whatif", EMBEDDING, "--buckets", "32,128", "--json", "--seed", seed]).json()
    };
    let first = answer("1");
    assert!(first == answer("1") && first != answer("2"));
    crate::support::check_schema::<tailsight_report::WhatIf>("whatif", &first);
}

#[test]
fn the_command_that_a_finding_gives_runs_as_the_manual_shows() {
    let report = analyze(&[EMBEDDING]);
    let command = report["groups"][0]["findings"][0]["whatif"].as_str().unwrap();
    let output = tailsight(&Vec::from_iter(command.split(' ').skip(1))).text();
    let manual = std::fs::read_to_string(repository().join("docs/whatif.md")).unwrap();
    assert!(
        manual.contains(command) && manual.contains(&output),
        "the manual should show:\n{output}"
    );
}

#[test]
fn a_search_weighs_a_sample_that_keeps_the_tail() {
    // Half of those kept are slow, but only 2% of all.
    let request = |nth: u64| {
        let (read, weight) = if nth.is_multiple_of(2) { (80.0, 1) } else { (2.0, 49) };
        let mut spans = pipeline("POST /score", &[("redis GET", read), ("postprocess", 4.0)]);
        spans[0] = spans[0].clone().with("sampleRate", weight);
        spans
    };
    let report = run(&requests(200, request), &["--json"]).json();
    assert_contains(report["predictions"][0]["change"].as_str().unwrap(), "--timeout");
    assert_predicts(&report, 6.0, 7.0);
}

#[test]
fn a_search_ranks_its_changes_and_recommends_bucket_edges() {
    let report = tailsight(&["whatif", EMBEDDING, "--json"]).json();
    let found = items(&report["predictions"]);
    let today = number(&report["baseline"]["measured_ms"]["p99"]);
    assert!(found.iter().all(|it| number(&it["latency_ms"]["p99"]) < 0.9 * today), "{report}");
    assert!(found.iter().any(|it| it["change"].as_str().unwrap().starts_with("--buckets ")));
}

#[test]
fn a_log_whose_stages_are_rounded_apart_from_their_total_keeps_its_batches() {
    let mut log = "request_id,arrival_time,queue_ms,forward_ms,total_ms,batch_size\n".to_owned();
    for nth in 0..900u32 {
        let (batch, place) = (f64::from(nth / 3), f64::from(nth % 3));
        let (arrival, forward) = (100.0 * batch + 2.0 * place, 30.1 + batch % 7.0);
        let queue = 5.0 - 2.0 * place;
        let total = queue + forward - if nth % 4 == 1 { 0.1 } else { 0.0 };
        log += &format!(
            "r{nth},{:.3},{queue:.1},{forward:.1},{total:.1},3\n",
            1_772_000_000.0 + arrival / 1e3
        );
    }
    let report = piped(&["whatif", "-", "--instances", "2", "--json"], log.as_bytes()).json();
    assert_eq!(report["refused"], Value::Null);
    assert_contains(report["queues"][0]["cost"].as_str().unwrap(), "Batches were all of 3");
}
