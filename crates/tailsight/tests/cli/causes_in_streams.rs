//! A server's slots, where only its client timed anything.

use serde_json::{Value, json};

use crate::support::*;

/// A request each second, and twelve at once after 100 s. `serve` gives the first token of the nth
/// of those, in ms. A stream lasts for 100 ms.
fn diagnose(serve: fn(u64) -> u64) -> Value {
    let steady =
        (0..200).filter(|nth| !(99..110).contains(nth)).map(|nth| (1000 * nth, 300 + nth % 5));
    let requests = steady.chain((0..12).map(|nth| (100_000 + nth, serve(nth))));
    let line = |(start_ms, ttft): (u64, u64)| {
        let start_ns = (1_800_000_000_000 + start_ms) * 1_000_000;
        let line = json!({"id": format!("r{start_ms}"), "start_ns": start_ns, "latency_ms": ttft + 100, "first_token_ms": ttft});
        format!("{line}\n")
    };
    let log = "{\"tailsight_proxy\":1}\n".to_owned() + &String::from_iter(requests.map(line));
    analyze_text(&log, &[])["groups"][0]["findings"].take()
}

#[test]
fn streams_that_begin_as_others_end_show_the_slots() {
    for (findings, words) in [
        (diagnose(|nth| 300 + 410 * nth), "no more than one reply"),
        (diagnose(|nth| 300 + 410 * (nth / 3)), "no more than 3 replies"),
    ] {
        assert_eq!(findings[0]["cause"], "saturation", "{findings:#}");
        assert_contains(findings[0]["summary"].as_str().unwrap(), words);
    }
}

#[test]
fn a_stall_and_slow_prompts_are_no_wait_for_a_slot() {
    for findings in [diagnose(|_| 3000), diagnose(|nth| 2000 + 2000 * nth)] {
        assert!(!findings.to_string().contains("for a slot"), "{findings:#}");
    }
}
