//! Traces that were chosen by their latency are called so, and natural tails are not.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::check;
use crate::support::scrapes::{every, run_on};
use crate::support::spans::{Span, otlp, pipeline};
use crate::support::*;

type Dice = Xoshiro256PlusPlus;

fn exponential(dice: &mut Dice, mean: f64) -> f64 {
    -mean * (1.0 - dice.random::<f64>()).ln()
}

fn shifted(stages: &[(&str, f64)], nth: i64) -> impl Iterator<Item = Span> + use<> {
    let at = nth * 50_000;
    pipeline("POST /a", stages).into_iter().map(move |it| Span {
        trace: nth as u64 + 1,
        start_us: it.start_us + at,
        end_us: it.end_us + at,
        ..it
    })
}

/// Of 12,000 requests with the wait that `wait` draws: those of `from_ms` on, and one in 20.
fn sampled(seed: u64, from_ms: f64, wait: impl Fn(&mut Dice) -> f64) -> Vec<Span> {
    let dice = &mut Dice::seed_from_u64(seed);
    let mut kept = Vec::new();
    for nth in 0..if from_ms > 0.0 { 12_000 } else { 1500 } {
        let stages = [("queue", wait(dice)), ("forward", dice.random_range(15.0..25.0))];
        if stages[0].1 + stages[1].1 >= from_ms || dice.random_bool(0.05) {
            kept.extend(shifted(&stages, nth));
        }
    }
    kept
}

fn recognised(traces: &str) -> Value {
    run_on("analyze", &[("t".to_owned(), traces.to_owned())], &["--json"]).json()["groups"][0]["tail_sampling"].clone()
}

#[test]
fn a_threshold_shows_in_the_latencies_and_no_gate_passes() {
    let traces = otlp(&sampled(1, 100.0, |dice| exponential(dice, 25.0)));
    assert_eq!(
        recognised(&traces),
        json!({"evidence": "shape", "threshold_ms": 100.0, "is_corrected": false})
    );
    for flags in [&[][..], &["--since", "3m"]] {
        let checked = check::run("latency = { p99 = '9s' }", &traces, flags);
        assert_eq!(checked.code, Some(1));
        assert_contains(&checked.stdout, "sampler");
    }
    let whole = otlp(&sampled(2, 0.0, |dice| exponential(dice, 25.0)));
    let folder = Folder::with(&[("whole", whole.as_bytes()), ("sample", traces.as_bytes())]);
    let diff = tailsight(&["diff", &folder.path("whole"), &folder.path("sample"), "--json"]).json();
    assert_eq!(diff["groups"][0]["verdict"], "inconclusive");
    analyze(&[&folder.path("sample"), "--html", &folder.path("page.html")]);
    assert_contains(&std::fs::read_to_string(folder.path("page.html")).unwrap(), "over 100 ms");
}

#[test]
fn the_samplers_own_counts_correct_the_figures() {
    let spans = sampled(1, 100.0, |dice| exponential(dice, 25.0));
    let scrape = |counts: [usize; 2]| {
        let name = "otelcol_processor_tail_sampling_global_count_traces_sampled_total";
        format!(
            "{name}{{sampled=\"true\"}} {}\n{name}{{sampled=\"false\"}} {}\n",
            counts[0], counts[1]
        )
    };
    let mut files =
        every(600, "collector", [[0, 0], [spans.len() / 3, 12_000 - spans.len() / 3]].map(scrape));
    files.push(("traces".to_owned(), otlp(&spans)));
    let group = &run_on("analyze", &files, &["--json"]).json()["groups"][0];
    assert_close(&group["estimated_requests"], 12_000.0, 1.0);
    // 20 ms of the model, and ln(100) mean waits.
    assert_close(&group["latency_ms"]["p99"], 135.0, 7.0);
}

#[test]
fn sleeps_and_timeouts_of_round_length_are_no_sampler() {
    let sometimes = |slow: fn(&mut Dice) -> f64| {
        move |dice: &mut Dice| {
            if dice.random_bool(0.3) { slow(dice) } else { exponential(dice, 25.0) }
        }
    };
    let waits: [fn(&mut Dice) -> f64; 5] = [
        |dice| 150.0 * (dice.random::<f64>() + dice.random::<f64>()).exp(),
        |dice| 80.0 + exponential(dice, 60.0),
        |dice| 100.0 + exponential(dice, 60.0),
        |dice| dice.random_range(180.0..400.0),
        |_| 980.0,
    ];
    for (seed, wait) in (0..10).zip(waits.into_iter().cycle()) {
        assert_eq!(recognised(&otlp(&sampled(seed, 0.0, sometimes(wait)))), Value::Null, "{seed}");
    }
}

#[test]
fn pauses_that_meet_any_stage_are_no_sampler() {
    for seed in 0..5 {
        let dice = &mut Dice::seed_from_u64(seed);
        let mut spans = Vec::new();
        for nth in 0..1500 {
            let mut stages = [("rules", 90.0), ("search", 40.0), ("forward", 20.0)]
                .map(|(name, usual)| (name, usual + dice.random_range(0.0..1.0)));
            if nth % 10 == 0 {
                stages[dice.random_range(0..3)].1 += dice.random_range(450.0..600.0);
            }
            spans.extend(shifted(&stages, nth));
        }
        assert_eq!(recognised(&otlp(&spans)), Value::Null, "{seed}");
    }
}

#[test]
fn the_collectors_mark_on_the_scope_counts_unless_there_are_weights() {
    let mark = r#"{"scope":{"attributes":[{"key":"tailsampling.policy","value":{"stringValue":"p"}}]},"spans""#;
    let marked = |spans: &[Span]| otlp(spans).replace(r#"{"spans""#, mark);
    let spans = &sampled(1, 0.0, |_| 1.0)[..300];
    assert_eq!(recognised(&marked(spans))["evidence"], "marks");
    let weighted = spans.iter().map(|it| it.clone().with("sampleRate", 1 + it.trace % 2));
    assert_eq!(recognised(&marked(&Vec::from_iter(weighted))), Value::Null);
}
