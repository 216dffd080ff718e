//! `whatif` on servers that generate tokens, with traffic whose right answer can be worked out.

use serde_json::{Value, json};

use crate::support::spans::{otlp, requests, span};
use crate::support::{Run, assert_close, assert_contains, items, named, number, piped};

/// With one slot, 100 ms of prefill and 20 steps of 20 ms. Requests come in pairs, `gap_ms` apart,
/// and a client logs llama.cpp's timings.
fn one_slot(gap_ms: u64, change: impl Fn(u64, &mut Value)) -> String {
    let line = |nth: u64| {
        let wait = 500 * (nth % 2);
        let mut line = json!({
            "start_unix_ns": 1_800_000_000_000_000_000 + nth / 2 * gap_ms * 1_000_000 + nth % 2,
            "ttft_ms": wait + 100,
            "e2e_ms": wait + 500,
            "tier": if nth % 2 == 1 { "gold" } else { "free" },
            "timings": {
                "cache_n": 0, "prompt_n": 200, "prompt_ms": 100,
                "predicted_n": 21, "predicted_ms": 400,
            },
        });
        change(nth, &mut line);
        line.to_string() + "\n"
    };
    (0..40).map(line).collect()
}

fn pairs() -> String {
    one_slot(4000, |_, _| {})
}

fn whatif(input: &str, flags: &str) -> Run {
    let flags: Vec<&str> = flags.split_whitespace().collect();
    piped(&[&["whatif", "-", "--json"], &flags[..]].concat(), input.as_bytes())
}

#[track_caller]
fn predict(input: &str, flags: &str) -> Value {
    let report = whatif(input, flags).json();
    assert_eq!(report["refused"], Value::Null);
    report["predictions"][0].clone()
}

#[track_caller]
fn refusal(input: &str, flags: &str) -> String {
    let report: Value = serde_json::from_str(&whatif(input, flags).stdout).unwrap();
    report["refused"].as_str().unwrap().to_owned()
}

/// As `4 (inferred)`.
pub fn setting(report: &Value, name: &str) -> String {
    let setting = named(&report["queues"][0]["settings"], name);
    format!("{} ({})", setting["value"].as_str().unwrap(), setting["source"].as_str().unwrap())
}

#[test]
fn todays_settings_are_inferred_or_bounded_or_given() {
    let report = whatif(&pairs(), "--traffic 1").json();
    assert_eq!(setting(&report, "max-batch"), "1 (inferred)");
    assert_eq!(setting(&report, "kv-tokens"), "221 (lower_bound)");
    assert_close(&report["baseline"]["simulated_ms"]["p99"], 1000.0, 5.0);
    assert_close(&report["baseline"]["time_per_token"]["simulated_ms"]["p50"], 20.0, 0.1);
    assert_close(&report["baseline"]["throughput_limit"], 2.0, 0.02);
    let report = whatif(&pairs(), "--traffic 1 --current kv-tokens=4096").json();
    assert_eq!(setting(&report, "kv-tokens"), "4096 (flag)");
}

#[test]
fn a_faster_stage_shortens_the_wait_behind_it_too() {
    let faster = predict(&pairs(), "--speedup decode=2");
    assert_close(&faster["latency_ms"]["p99"], 600.0, 5.0);
    assert_close(&faster["ttft"]["predicted_ms"]["p99"], 400.0, 5.0);
    assert_close(&predict(&pairs(), "--remove prefill")["latency_ms"]["p99"], 800.0, 5.0);
    assert_close(&predict(&pairs(), "--cache prefill=0.5")["latency_ms"]["p99"], 920.0, 10.0);
    assert_close(&predict(&pairs(), "--instances 2")["latency_ms"]["p99"], 500.0, 5.0);
}

#[test]
fn steps_that_were_never_seen_gain_nothing_and_come_with_a_run_to_make() {
    for (flags, vllm) in [
        ("--max-batch 4", "--max-num-seqs 4"),
        ("--speculative 4,1", "\"num_speculative_tokens\": 4"),
    ] {
        let prediction = predict(&pairs(), flags);
        assert!(number(&prediction["latency_ms"]["p99"]) > 950.0, "{prediction}");
        assert!(number(&prediction["interval_ms"]["p99"][0]) < 700.0, "{prediction}");
        assert_contains(&prediction["unseen"].to_string(), "is unknown");
        assert_contains(&prediction["calibration"]["command"].to_string(), "--output-tokens 21");
        assert_contains(prediction["server_settings"][0]["setting"].as_str().unwrap(), vllm);
    }
}

#[test]
fn overload_is_named_and_admission_and_priority_say_who_pays() {
    assert_eq!(predict(&pairs(), "--traffic 2")["is_overloaded"], false);
    assert_eq!(predict(&pairs(), "--traffic 8")["is_overloaded"], true);
    let admitted = predict(&pairs(), "--traffic 8 --admit 1");
    assert_close(&admitted["refused_share"], 0.48, 0.05);
    assert!(number(&admitted["latency_ms"]["p99"]) < 1020.0, "{admitted}");
    let lanes = predict(&pairs(), "--traffic 8 --priority tier=gold");
    let p95 = |name| number(&named(&lanes["cohorts"], name)["latency_ms"]["p95"]);
    assert!(p95("requests with tier=gold") < 1100.0 && p95("requests without tier=gold") > 9000.0);
}

#[test]
fn a_closed_loop_does_not_pile_up_behind_a_slower_server() {
    let in_turn = one_slot(0, |nth, line| {
        line["start_unix_ns"] = json!(1_800_000_000_000_000_000 + nth * 501_000_000);
        (line["ttft_ms"], line["e2e_ms"]) = (json!(100), json!(500));
    });
    assert_close(&predict(&in_turn, "--speedup decode=0.5")["latency_ms"]["p99"], 900.0, 5.0);
}

#[test]
fn a_clients_first_token_is_enough() {
    let log = one_slot(4000, |_, line| {
        line["timings"].take();
        (line["input_tokens"], line["output_tokens"]) = (json!(200), json!(21));
    });
    let report = whatif(&log, "--speedup prefill=2").json();
    assert_eq!(setting(&report, "max-batch"), "1 (inferred)");
    assert_close(&report["predictions"][0]["latency_ms"]["p99"], 900.0, 5.0);
    assert_contains(&report["caveats"].to_string(), "estimated from the first tokens");
}

#[test]
fn the_stages_around_the_engine_stay_and_can_be_changed() {
    let traces = otlp(&requests(30, |nth| {
        let search = if nth % 10 == 0 { 400.0 } else { 100.0 };
        vec![
            span(1, 0, "answer", 0.0, search + 530.0)
                .with("gen_ai.usage.input_tokens", 200)
                .with("gen_ai.usage.output_tokens", 21),
            span(2, 1, "search", 0.0, search),
            span(3, 1, "prefill", search, search + 100.0),
            span(4, 1, "decode", search + 100.0, search + 500.0),
            span(5, 1, "moderate", search + 500.0, search + 530.0),
        ]
    }));
    let after = predict(&traces, "--timeout search=150ms --remove moderate");
    assert_close(&after["latency_ms"]["p99"], 650.0, 5.0);
    assert_close(&after["ttft"]["predicted_ms"]["p50"], 200.0, 5.0);
    assert_close(&after["defaulted_share"], 0.1, 0.001);
}

#[test]
fn what_does_not_apply_is_refused_with_the_reason() {
    assert_contains(&refusal(&pairs(), "--window 5ms"), "generates tokens");
    assert_contains(&refusal(&pairs(), "--timeout decode=1s"), "the engine's own work");
    assert_contains(&refusal(&pairs(), "--kv-tokens 100"), "No request would fit");
    assert_contains(&whatif(&pairs(), "--speedup decod=2").error(), "Did you mean \"decode\"?");
    let uncounted = one_slot(4000, |_, line| drop(line["timings"].take()));
    assert_contains(&refusal(&uncounted, "--max-batch 2"), "how many tokens");
}

#[test]
fn the_search_offers_no_gain_that_the_data_does_not_show() {
    let report = whatif(&pairs(), "").json();
    let best = &items(&report["predictions"])[0];
    assert_eq!(best["change"], "--instances 2");
}

#[test]
fn an_objective_is_judged_today_and_after_and_its_figure_leads() {
    let report = whatif(&pairs(), "--slo ttft.p95<200ms").json();
    assert_eq!(
        (&report["metric"], &report["baseline"]["slo"]["holds"]),
        (&json!("ttft"), &json!(false))
    );
    assert_close(&report["baseline"]["slo"]["figures"][0], 600.0, 1.0);
    assert_eq!(report["predictions"][0]["slo"]["holds"], true);
    assert!(number(&report["predictions"][0]["slo"]["chance"]) > 0.9);
    assert_eq!(predict(&pairs(), "--slo ttft.p95<200ms --speedup decode=2")["slo"]["holds"], false);
    let text =
        piped(&["whatif", "-", "--metric", "ttft", "--instances", "2"], pairs().as_bytes()).text();
    assert_contains(&text, "would cut the first token's p99 by 83%");
    assert!(text.find("first token (ms)") < text.find("latency (ms)"), "{text}");
}

#[test]
fn each_stage_is_checked_and_a_change_that_gains_nothing_is_not_spelled_out() {
    let report = whatif(&pairs(), "--kv-tokens 9000").json();
    for (stage, mean) in [("the wait", 250.0), ("prefill", 100.0), ("decode", 400.0)] {
        let checked = named(&report["baseline"]["stages"], stage);
        ["measured_ms", "simulated_ms"].iter().for_each(|it| assert_close(&checked[it], mean, 2.0));
    }
    assert_eq!(report["predictions"][0]["server_settings"], json!([]));
}
