//! A server's slots and its prompt cache, as the proxy's log shows them.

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

#[test]
fn a_prompt_is_said_to_differ_where_most_of_them_do() {
    // A time in a prompt differs further ahead when the minute turns, whichever request that is.
    for turn in 1..6 {
        let line = |nth: u64| {
            let at = if nth == turn { 40 } else { 48 };
            let (at, repeated) = if nth == 0 { (0, 0) } else { (at, 600) };
            let prefill = 500 + 10 * nth;
            let server = json!({"timings.cache_n": at / 4, "timings.prompt_n": 170 - at / 4,
                "timings.prompt_ms": prefill, "timings.predicted_n": 4, "timings.predicted_ms": 100});
            let line = json!({"id": format!("r{nth}"), "start_ns": (1_800_000_000 + nth) * 1_000_000_000,
                "latency_ms": prefill + 102, "sent_ms": 0.1, "first_token_ms": prefill + 2,
                "input_tokens": 170, "output_tokens": 4, "server": server,
                "prompt_chars": 680, "shared_chars": at, "repeated_chars": repeated,
                "departs_in": "system message", "departs_at": at});
            format!("{line}\n")
        };
        let log = "{\"tailsight_proxy\":1}\n".to_owned() + &String::from_iter((0..6).map(line));
        let findings = analyze_text(&log, &[])["groups"][0]["findings"].to_string();
        assert_contains(&findings, "differs from about character 48 in 83% of the requests");
    }
}
