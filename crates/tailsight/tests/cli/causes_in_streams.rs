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

#[test]
fn a_wait_with_free_slots_is_for_the_long_prompt_under_way() {
    let line = |start_ms: u64, [wait, prefill, tokens]: [u64; 3]| {
        let server = json!({"timings.prompt_n": tokens, "timings.prompt_ms": prefill,
                            "timings.predicted_n": 6, "timings.predicted_ms": 200});
        let line = json!({"id": format!("r{start_ms}"), "start_ns": (1_800_000_000_000 + start_ms) * 1_000_000,
            "latency_ms": wait + prefill + 200, "sent_ms": 0.1, "first_token_ms": wait + prefill,
            "input_tokens": tokens, "output_tokens": 6, "server": server});
        format!("{line}\n")
    };
    let mut log = "{\"tailsight_proxy\":1}\n".to_owned();
    for nth in 0..120 {
        let at = 3000 * nth;
        if nth % 40 == 20 {
            log += &line(at, [5, 1500, 400]);
            log.extend([100, 200, 300].map(|after| line(at + after, [1505 - after, 190, 23])));
        } else {
            log.extend(
                [0, 150, 160, 170, 180].map(|after| line(at + after, [5, 180 + nth % 20, 23])),
            );
        }
    }
    let findings = analyze_text(&log, &[])["groups"][0]["findings"].take();
    assert_eq!(findings[0]["cause"], "head_of_line", "{findings:#}");
    assert!(!findings.to_string().contains("untraced"), "{findings:#}");
}
