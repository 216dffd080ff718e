//! Prefill and decode on separate pools: recordings of Dynamo, and the other stacks' layouts.

use std::io::Read;

use serde_json::{Value, json};

use crate::support::llm::{problems, sizes, typical};
use crate::support::scrapes::{every, histogram, metrics};
use crate::support::spans::{Span, otlp, requests, span};
use crate::support::*;

const HANDOVER: &str = "KV transfer and decode queue";

fn fixture(run: &str) -> String {
    format!("crates/tailsight/tests/fixtures/dynamo/{run}.jsonl.gz")
}

fn lines(run: &str) -> Vec<String> {
    let mut text = String::new();
    let mut file = tailsight_formats::open_text(&repository().join(fixture(run))).unwrap();
    file.read_to_string(&mut text).unwrap();
    text.lines().map(|line| format!("{line}\n")).collect()
}

fn summary(group: &Value) -> &str {
    group["findings"][0]["summary"].as_str().unwrap_or_default()
}

fn ttft(report: &Value) -> &Value {
    &report["groups"][0]["streams"]["ttft_ms"]
}

#[track_caller]
fn assert_whatif_refuses(input: &str) {
    let report = piped(&["whatif", "-", "--json"], input.as_bytes()).json();
    assert_contains(report["refused"].as_str().unwrap(), "separate pools");
    assert!(items(&report["predictions"]).is_empty());
}

#[test]
fn dynamo_names_a_slow_link_or_the_pool_that_is_short() {
    let runs = [
        ("slow-link", format!("kv_transfer in {HANDOVER}"), "it is the transfer and no queue"),
        ("short-decode", format!("saturation in {HANDOVER}"), "The decode pool is short"),
        ("short-prefill", "saturation in prefill queue".to_owned(), "The prefill pool is short"),
    ];
    for (run, finding, words) in runs {
        for metric in ["latency", "ttft"] {
            let report = analyze(&[&fixture(run), "--metric", metric]);
            let group = &report["groups"][0];
            assert_eq!(findings(group).first(), Some(&finding), "{run}, {metric}");
            assert_contains(summary(group), words);
            assert_eq!(causes(&group["findings"]).contains(&"kv_transfer"), run == "slow-link");
            assert!(group["findings"][0]["whatif"].is_null());
        }
    }
    assert_eq!(findings(&analyze(&[fixture("healthy")])["groups"][0]), [""; 0]);
    // Half of its time to the first token is a handover, which is a decode step and no transfer.
    let strict = analyze(&[&fixture("healthy"), "--metric", "ttft", "--slo", "5ms"]);
    assert!(!causes(&strict["groups"][0]["findings"]).contains(&"kv_transfer"));
}

#[test]
fn a_sample_of_a_decode_queue_is_never_surely_a_transfer() {
    let runs = [lines("short-decode"), short_of_memory()];
    for (run, step) in (0..2).flat_map(|run| [(run, 1), (run, 2), (run, 3), (run, 5)]) {
        let sample: String = runs[run].iter().step_by(step).cloned().collect();
        let report = analyze_text(&sample, &["--metric", "ttft", "--slo", "50ms"]);
        let found = items(&report["groups"][0]["findings"]);
        let is_sure = |it: &&Value| it["cause"] == "kv_transfer" && it["evidence"] != "hypothesis";
        assert_eq!(found.iter().find(is_sure), None, "{run}, 1 in {step}");
    }
}

#[test]
fn dynamos_first_token_is_the_clients() {
    let [server, client] = ["slow-link", "slow-link.client"].map(|run| analyze(&[fixture(run)]));
    for percentile in ["p50", "p99"] {
        assert_close(&ttft(&server)[percentile], number(&ttft(&client)[percentile]), 5.0);
    }
    let both = analyze(&[fixture("slow-link"), fixture("slow-link.client")]);
    assert_eq!(items(&both["groups"]).len(), 1);
    assert_eq!(causes(&both["groups"][0]["findings"])[0], "kv_transfer");
    assert_whatif_refuses(&lines("slow-link").concat());
}

/// With times in milliseconds: arrival, prefill, handover and decode.
fn dynamo(worker: u64, [at, prefill, handover, decode]: [f64; 4]) -> String {
    let request = json!({
        "request_id": format!("r{at}"), "input_tokens": 500, "output_tokens": 20,
        "request_received_ms": 1.8e12 + at, "prefill_wait_time_ms": 1.0, "ttft_ms": 1.0 + prefill,
        "kv_transfer_estimated_latency_ms": handover, "total_time_ms": 1.0 + prefill + handover + decode,
        "worker": {"prefill_worker_id": u64::MAX - worker, "decode_worker_id": 7},
    });
    let event = json!({"schema": "dynamo.request.trace.v1", "event_type": "request_end", "request": request});
    format!("{event}\n")
}

/// A decode worker that takes requests in turn while their prompts fit into 6,000 tokens.
fn short_of_memory() -> Vec<String> {
    let (mut running, mut admitted) = (Vec::<(f64, u32)>::new(), 0.0_f64);
    let request = |nth: u32| {
        let at = f64::from(nth * 200 + nth * 71 % 170);
        let tokens = if nth * 37 % 100 < 6 { 5000 } else { 300 + nth * 53 % 700 };
        admitted = admitted.max(at + 21.0);
        running.retain(|it| it.0 > admitted);
        running.sort_by(|a, b| b.0.total_cmp(&a.0));
        while running.iter().map(|it| it.1).sum::<u32>() + tokens > 6000 {
            admitted = running.pop().unwrap().0;
        }
        let decode = f64::from(400 + nth * 97 % 500);
        running.push((admitted + 10.0 + decode, tokens));
        let line = dynamo(0, [at, 20.0, admitted - at - 11.0, decode]);
        line.replace("\"input_tokens\":500", &format!("\"input_tokens\":{tokens}"))
    };
    (0..1000).map(request).collect()
}

#[test]
fn long_prompts_that_wait_for_memory_are_no_slow_link() {
    let report = analyze_text(&short_of_memory().concat(), &["--metric", "ttft"]);
    assert_contains(summary(&report["groups"][0]), "The decode pool is short");
}

#[test]
fn a_link_that_is_slow_for_a_while_is_found_without_prompt_lengths() {
    let request = |nth: u32| {
        let handover = if nth % 200 >= 190 { 900.0 + f64::from(nth * 37 % 300) } else { 10.0 };
        dynamo(0, [f64::from(nth * 200 + nth * 71 % 170), 20.0, handover, 500.0])
    };
    let report = analyze_text(&String::from_iter((0..600).map(request)), &[]);
    assert_eq!(causes(&report["groups"][0]["findings"]), ["kv_transfer"]);
    assert_contains(summary(&report["groups"][0]), "had room");
}

#[test]
fn a_queue_at_one_prefill_worker_is_no_short_pool() {
    let steady = (0..400).map(|nth| dynamo(nth % 2, [nth as f64 * 250.0, 50.0, 10.0, 100.0]));
    let burst = |at: f64| {
        (1..=15)
            .map(move |nth| dynamo(0, [at + f64::from(nth), 49.0 * f64::from(nth), 10.0, 100.0]))
    };
    let is_in_burst = |nth: usize| [40, 42, 240, 242].contains(&nth);
    let steady = steady.enumerate().filter(|it| !is_in_burst(it.0)).map(|it| it.1);
    let input: String = steady.chain(burst(9_700.0)).chain(burst(59_700.0)).collect();
    let report = analyze_text(&input, &[]);
    assert_eq!(findings(&report["groups"][0])[0], "imbalance in prefill queue");
}

#[test]
fn a_bad_record_of_dynamo_loses_no_other() {
    let good = |at| dynamo(0, [at, 20.0, 10.0, 50.0]);
    let tool = r#"{"schema":"dynamo.request.trace.v1","event_type":"tool_end","tool":{}}"#;
    let input = [good(0.0), dynamo(0, [1.0, 20.0, 10.0, -25.0]), dynamo(0, [2.0, 9e12, 9e12, 1.0])];
    let report =
        analyze_text(&format!("{}{tool}\n{{\"timestamp\":\n{}", input.concat(), good(500.0)), &[]);
    assert_eq!(
        (sizes(&report), repairs(&report)),
        (vec!["request=2".into()], vec!["bad_record=3".into()])
    );
    assert_contains(&problems(&report), "line 2: a request was skipped");
}

#[test]
#[ignore = "needs ../shared"]
fn a_public_trace_of_dynamo_without_pools() {
    let report = analyze(&[shared("public/stacks/dynamo/pi_request_trace.jsonl.gz")]);
    assert_eq!(sizes(&report), ["request=17"]);
    assert_close(&report["groups"][0]["latency_ms"]["p50"], 11505.1, 0.1);
}

/// The logs of both servers. `waits` gives a request's wait for memory and its transfer.
fn sglang(is_old: bool, waits: impl Fn(u32) -> [f64; 2]) -> Folder {
    let (mut prefill, mut decode) =
        ("[2026-01-01 00:00:00] server_args=...\n".to_owned(), String::new());
    for nth in 0..200 {
        let ([memory, transfer], at) = (waits(nth), 1_767_225_600 + nth);
        let (forward, speed) = (40.0 + transfer, 1e3 / transfer);
        let (handshake, wait) = (2.0 + memory, 6.0 + forward);
        let head = |side: &str, output: u32| match is_old {
            true => format!(
                "Req Time Stats(rid={side}{nth}, bootstrap_room={nth}, input len=900, output len={output}, type={side})"
            ),
            false => format!(
                "[2026-01-01 00:00:00 TP0] ReqTimeStats(rid={side}{nth}, bootstrap_room={nth}, input_len=900, cached_input_len=0, output_len={output}, type={side})"
            ),
        };
        let [first, second] = match is_old {
            true => [
                format!(
                    "bootstrap_queue_duration({handshake}ms) = bootstrap({handshake}ms) + alloc_wait(0.00ms); queue_duration=5.00ms, forward_duration={forward}ms, start={}.5, transfer_speed={speed}GB/s, transfer_total=1024.00MB, #retries=0",
                    nth + 77
                ),
                format!(
                    "prealloc_queue_duration({handshake}ms) = bootstrap(2.00ms) + alloc_wait({memory}ms); transfer_duration={wait}ms; queue_duration=3.00ms, forward_duration=100.00ms, start={}.1",
                    nth + 9000
                ),
            ],
            false => [
                format!(
                    "bootstrap_duration={handshake}ms, queue_duration=5.00ms, forward_duration={forward}ms, entry_time={at}.000, transfer_speed={speed} GB/s, transfer_total=1024.00 MB, #retries=0"
                ),
                format!(
                    "bootstrap_duration=2.00ms, alloc_wait_duration={memory}ms, transfer_duration={wait}ms, queue_duration=3.00ms, forward_duration=100.00ms, entry_time={at}.000"
                ),
            ],
        };
        prefill += &format!("{}: {first}\n", head("prefill", 1));
        decode += &format!("{}: {second}\nDecode batch, #running-req: 1\n", head("decode", 20));
    }
    decode += "ReqTimeStats(rid=HEALTH_CHECK_1, input_len=1, output_len=1, type=decode): queue_duration=0.00ms\n";
    decode += "ReqTimeStats(rid=x, input_len=1, output_len=1, type=unified): queue_duration=0.00ms, forward_duration=1759654443392.38ms, start_time=0.0\n";
    Folder::with(&[("prefill.log", prefill.as_bytes()), ("decode.log", decode.as_bytes())])
}

#[test]
fn sglangs_two_logs_are_joined_and_no_time_counts_twice() {
    for is_old in [false, true] {
        let logs = sglang(is_old, |nth| [1.0, if nth * 7 % 23 == 0 { 500.0 } else { 10.0 }]);
        let report = analyze(&[logs.path("")]);
        let group = &report["groups"][0];
        assert_eq!(
            (sizes(&report), repairs(&report)),
            (vec!["request=200".into()], vec!["bad_record=1".into()])
        );
        assert_eq!(
            typical(group),
            [
                "KV transfer: kv_transfer 10",
                "between the servers: network 1",
                "bootstrap: network 2",
                "decode admission: queue 1",
                "decode queue: queue 3",
                "decode: decode 100",
                "prefill queue: queue 5",
                "prefill: prefill 40",
            ]
        );
        assert_close(&ttft(&report)["p50"], 62.0, 0.01);
        assert_eq!(findings(group), ["kv_transfer in KV transfer"]);
        assert_eq!(sizes(&analyze(&[logs.path("prefill.log")])), ["prefill request=200"]);
        assert_whatif_refuses(&std::fs::read_to_string(logs.path("decode.log")).unwrap());
    }
}

#[test]
fn sglangs_wait_for_decode_memory_is_the_decode_pools() {
    let logs = sglang(false, |nth| [if nth * 7 % 23 == 0 { 700.0 } else { 0.0 }, 10.0]);
    let report = analyze(&[logs.path("")]);
    assert_eq!(findings(&report["groups"][0]), ["saturation in decode admission"]);
    assert_contains(summary(&report["groups"][0]), "The decode pool is short");
}

#[test]
fn tensorrt_llm_needs_no_common_clock() {
    let side = |at: f64, times: &[(&str, f64)]| {
        let times = times.iter().map(|&(key, ms)| (key.to_owned(), json!(at + ms / 1e3)));
        json!({"request_id": 3, "perf_metrics": {"timing_metrics": Value::Object(times.collect())}})
    };
    let opening = [("server_arrival_time", 0.0), ("arrival_time", 2.0)];
    let context =
        [("first_scheduled_time", 7.0), ("first_token_time", 47.0), ("last_token_time", 47.0)];
    let generation = [
        ("kv_cache_transfer_start", 3.0),
        ("kv_cache_transfer_end", 13.0),
        ("first_scheduled_time", 16.0),
        ("first_token_time", 26.0),
        ("last_token_time", 116.0),
    ];
    for (skew, router, relay) in [(0.0, 4, 5), (5000.0, 7, 2)] {
        let record = |nth: u32| {
            let at = f64::from(100 + nth);
            json!({
                "ctx_server": "a:1", "gen_server": "b:1",
                "disagg_server_arrival_time": at, "disagg_server_first_token_time": at + 0.080,
                "ctx_perf_metrics": side(at + 0.004 + skew, &[&opening[..], &context].concat()),
                "gen_perf_metrics": side(at + 0.054, &[&opening[..], &generation].concat()),
            })
        };
        let input = Value::from_iter((0..20).map(record)).to_string();
        let report = analyze_text(&input, &[]);
        let expected = [
            "KV transfer: kv_transfer 10",
            "before queue: unobserved 2",
            "decode admission: queue 1",
            "decode queue: queue 3",
            "decode: decode 100",
            "prefill queue: queue 5",
            "prefill: prefill 40",
            &format!("relay: unobserved {relay}"),
            &format!("router: unobserved {router}"),
        ];
        assert_eq!(typical(&report["groups"][0]), expected);
        assert_close(&ttft(&report)["p50"], 80.0, 0.01);
        assert_whatif_refuses(&input);
    }
    let alone =
        format!("{}\n{{\"request_id\":4}}\n", side(9.0, &[&opening[..], &context].concat()));
    let report = analyze_text(&alone, &[]);
    let expected = ["before queue: unobserved 2", "prefill: prefill 40", "queue: queue 5"];
    assert_eq!(typical(&report["groups"][0]), expected);
    assert_eq!(repairs(&report), ["bad_record=1"]);
}

/// vLLM's spans for both halves of the `nth` request, under these parents.
fn engines(nth: u64, parents: [u64; 2]) -> [Span; 2] {
    let engine = |id, parent, start: f64, output: u32, [queue, prefill, decode]: [f64; 3]| {
        span(id, parent, "llm_request", start, start + 1.0 + queue + prefill + decode)
            .kind("server")
            .service("vllm")
            .with("gen_ai.request.id", format!("chatcmpl-{nth}"))
            .with("gen_ai.usage.prompt_tokens", 900)
            .with("gen_ai.usage.completion_tokens", output)
            .with("gen_ai.latency.time_to_first_token", (1.0 + queue + prefill) / 1e3)
            .with("gen_ai.latency.time_in_queue", queue / 1e3)
            .with("gen_ai.latency.time_in_model_prefill", prefill / 1e3)
            .with("gen_ai.latency.time_in_model_decode", decode / 1e3)
    };
    [
        engine(8, parents[0], 3.0, 1, [5.0, 40.0, 0.0]),
        engine(9, parents[1], 53.0, 20, [30.0, 10.0, 90.0]),
    ]
}

#[track_caller]
fn check_two_engines(spans: &[Span], first_token: f64) {
    let report = analyze_text(&otlp(spans), &[]);
    assert_eq!((items(&report["groups"]).len(), &report["groups"][0]["requests"]), (1, &json!(20)));
    let stages = typical(&report["groups"][0]);
    let handover = format!("{HANDOVER}: kv_transfer 30");
    for stage in ["prefill queue: queue 5", "prefill: prefill 40", &handover, "decode: decode 100"]
    {
        assert!(stages.iter().any(|it| it.ends_with(stage)), "{stage} is not in {stages:?}");
    }
    assert_close(&ttft(&report)["p50"], first_token, 0.01);
    assert_whatif_refuses(&otlp(spans));
}

#[test]
fn llm_ds_decode_call_counts_although_its_parent_has_ended() {
    for parents in [[2, 3], [1, 1]] {
        let call = |span: Span| span.with("llm_d.pd_proxy.connector", "nixlv2");
        let spans = requests(20, |nth| {
            let root = span(1, 0, "forward_request", 0.0, 186.0);
            let calls = [span(2, 1, "prefill", 2.0, 50.0), span(3, 2, "decode", 52.0, 185.0)];
            [&[root][..], &calls.map(call), &engines(nth, parents)].concat()
        });
        check_two_engines(&spans, 94.0);
    }
}

#[test]
fn two_engines_behind_an_untraced_proxy_are_one_request() {
    let mut spans = requests(20, |nth| engines(nth, [0, 0]).to_vec());
    spans.iter_mut().for_each(|span| span.trace += 100 * span.id);
    check_two_engines(&spans, 91.0);
}

#[test]
fn nixls_counters_tell_a_transfer_from_the_rest_of_the_queue() {
    let first_cause = |transfer: f64| {
        let scrape = |nth: u64| {
            let timed = |name: &str, count, seconds| {
                histogram(&format!("vllm:{name}_seconds"), &[1.0], &[(nth * count, seconds)])
            };
            // Each of two ranks counts its own transfer.
            timed("nixl_xfer_time", 100, transfer)
                + &timed("request_queue_time", 50, 0.9)
                + &timed("request_decode_time", 50, 0.5)
                + &timed("e2e_request_latency", 50, 1.4)
        };
        let series = &metrics(&every(10, "scrapes", (0..6).map(scrape)), &[])["series"][0];
        assert_close(&named(&series["latencies"], "KV transfer")["mean_ms"], 1e3 * transfer, 0.01);
        causes(&series["findings"]).first().map(|it| it.to_string())
    };
    assert_eq!(first_cause(0.8).as_deref(), Some("kv_transfer"));
    assert_ne!(first_cause(0.01).as_deref(), Some("kv_transfer"));
}

#[test]
fn a_prefill_server_is_no_replica_of_the_decode_servers() {
    let server = |name: &str, requests: u64, transfers: u64, queue: f64| {
        let scrape = |nth: u64| {
            let timed = |name: &str, count, seconds| {
                histogram(&format!("vllm:{name}_seconds"), &[1.0], &[(nth * count, seconds)])
            };
            timed("nixl_xfer_time", transfers, 0.01)
                + &timed("request_queue_time", requests, queue)
                + &timed("request_prefill_time", requests, 0.2)
                + &timed("e2e_request_latency", requests, 0.2 + queue)
        };
        every(10, name, (0..6).map(scrape))
    };
    let is_uneven = |transfers: u64| {
        let servers = [
            server("a", 100, transfers, 0.9),
            server("b", 50, 50, 0.02),
            server("c", 50, 50, 0.02),
        ];
        causes(&metrics(&servers.concat(), &[])["series"][0]["findings"]).contains(&"imbalance")
    };
    assert_eq!([0, 100].map(is_uneven), [false, true]);
}
