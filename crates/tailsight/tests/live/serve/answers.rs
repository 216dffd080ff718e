//! The API, and a store or a server as an input, against the same spans in a file.

use rustix::process::Signal;
use serde_json::Value;
use tailsight_server::api;

use super::served::*;
use crate::client::{get, post};
use crate::support::spans::{Span, otlp, pipeline, requests, span};
use crate::support::{EMBEDDING, check_schema, *};

const BUDGET: &[u8] =
    b"version = 1\nlatency = { p50 = \"50ms\" }\n[stages]\n\"*\" = {}\nqueue = { p99 = \"1s\" }";

/// Backwards, and every third export once more together with its neighbour.
fn with_embedding(flags: &[&str]) -> Served {
    let (served, file) = (Served::start(flags), unzipped(EMBEDDING));
    let lines: Vec<&str> = file.lines().rev().collect();
    let again = lines.chunks(3).map(|three| export(&three[..three.len().min(2)].join("\n")));
    for body in lines.iter().map(|line| line.to_string()).chain(again) {
        assert_eq!(served.post(body).status, 200);
    }
    served
}

#[test]
fn a_window_gets_the_answers_of_the_same_spans_in_a_file() {
    let budget = Folder::with(&[("budget.toml", BUDGET)]);
    let budget = budget.path("budget.toml");
    let mut served = with_embedding(&["--budget", &budget]);
    let slow = tailsight(&["explain", EMBEDDING, "--json"]).json();
    let first: i64 = served.api("extract")["extent_ns"][0].as_i64().unwrap() / 1_000_000;
    let [start, from, middle, to, end] =
        [-5000, 7300, 25_000, 41_100, 90_000].map(|ms| (first + ms).to_string());

    for (from, to) in [(&start, &end), (&from, &to)] {
        let range = ["--from", from, "--to", to, "--json"];
        for (command, flags, query) in [
            ("analyze", &[][..], ""),
            (
                "analyze",
                &["--percentile", "95", "--where", "batch.size>1"],
                "&percentile=95&where=batch.size>1",
            ),
            ("explain", &[], ""),
            ("whatif", &["--buckets", "32,128"], "&buckets=32,128"),
            ("check", &["--budget", &budget], ""),
        ] {
            let run = |input: &str| {
                without_commands(tailsight(&[&[command, input], flags, &range].concat()).json())
            };
            let of_file = run(EMBEDDING);
            let of_api = served.api(&format!("{command}?from={from}&to={to}{query}"));
            assert_eq!(without_commands(of_api), of_file, "{command} {flags:?}");
            assert_eq!(run(&served.url), of_file, "{command} {flags:?}");
            assert_eq!(run(&served.store), of_file, "{command} {flags:?}");
        }
    }
    let diff = |input: &str| tailsight(&["diff", input, "--split", &middle, "--json"]).json();
    let query = format!("diff?baseline_from={start}&baseline_to={middle}&from={middle}&to={end}");
    for report in [diff(&served.url), diff(&served.store), served.api(&query)] {
        assert_eq!(report["groups"], diff(EMBEDDING)["groups"]);
    }
    let id = slow["request"]["trace_id"].as_str().unwrap();
    let by_id = served.api(&format!("explain?request={id}"));
    assert_eq!(without_commands(by_id)["request"], without_commands(slow)["request"]);

    assert_eq!(served.process.stop(Signal::TERM).code, Some(0));
    let [of_store, of_file] = [&served.store, EMBEDDING].map(|input| analyze(&[input]));
    assert_eq!(of_file["groups"][0]["findings"][0]["cause"], "padding");
    assert_eq!(without_commands(of_store), without_commands(of_file));
}

#[test]
#[ignore = "needs ../shared"]
fn real_servers_spans_keep_their_meaning_in_the_store() {
    for recording in ["triton/10_ensemble_otel", "llm/vllm/baseline", "llm/vllm/prefill-stall"] {
        let (served, folder) =
            (Served::start(&[]), shared(&format!("recordings/{recording}/otlp")));
        for path in entries(&folder) {
            let content_type =
                if path.ends_with(".pb") { "application/x-protobuf" } else { JSON.1 };
            let encoding = if path.ends_with(".gz") { "gzip" } else { "identity" };
            let headers = [(JSON.0, content_type), ("content-encoding", encoding)];
            let reply =
                post(&format!("{}/v1/traces", served.url), &headers, std::fs::read(&path).unwrap());
            assert_eq!(reply.status, 200, "{path}");
        }
        let [of_store, of_files] = [&served.store, &folder].map(|input| analyze(&[input]));
        assert!(number(&of_files["input"]["requests"]) > 0.0);
        assert_eq!(without_commands(of_store), without_commands(of_files), "{recording}");
    }
}

#[test]
fn the_totals_and_the_metrics_count_each_request_once() {
    let mut served = with_embedding(&[]);
    let exact = &analyze(&[EMBEDDING])["groups"][0];
    let endpoints = served.wait_for_requests("", 1200);
    let endpoint = &endpoints["endpoints"][0];
    for key in ["p50", "p99"] {
        let exact = number(&exact["latency_ms"][key]);
        assert_close(&endpoint[format!("{key}_ms")], exact, 0.016 * exact);
    }
    assert_eq!([&endpoint["tail_stage"], &endpoint["budget"]], ["forward", "none"]);
    let history = served.api("history?endpoint=POST+/embed&step=1d");
    let mean: f64 = items(&history["steps"][0]["mean_ms"]).iter().map(number).sum();
    assert_close(&exact["latency_ms"]["mean"], mean, 1e-3);

    let value = |page: &str, name: &str| -> f64 {
        let lines = page.lines().filter(|line| line.starts_with(&format!("tailsight_{name}")));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    };
    let url = format!("{}/metrics", served.url);
    let page = || String::from_utf8(get(&url).unwrap().body).unwrap();
    served.process.wait_until(|_| value(&page(), "request_duration_seconds_count") == 1200.0);
    assert_close(
        &value(&page(), "stage_critical_path_seconds_sum").into(),
        1.2 * mean,
        0.02 * mean,
    );

    check_schema::<api::Endpoints>("serve-endpoints", &endpoints);
    check_schema::<api::History>("serve-history", &history);
    check_schema::<api::Status>("serve-status", &served.api("status"));
    check_schema::<api::Alerts>("serve-alerts", &served.api("alerts"));
}

#[test]
fn a_batch_that_is_a_trace_of_its_own_stays_with_its_requests() {
    let mut spans = requests(30, |_| pipeline("embed", &[("wait", 20.0)]));
    let batch = |nth: u64| Span { links: vec![(nth + 1, 1)], ..span(1, 0, "forward", 5.0, 15.0) };
    let batches = (0..30).map(|nth| (nth, batch(nth).kind("internal")));
    spans.extend(batches.flat_map(|(nth, it)| placed(vec![it], 100 + nth, nth as i64 * 1_000_000)));
    let mut served = Served::start(&[]);
    served.send(&spans);
    assert_eq!(served.wait_for_requests(DAY, 30)["endpoints"][0]["name"], "embed");
    let stages = served.api(&format!("history?{DAY}&endpoint=embed"))["stages"].clone();
    assert!(names(&stages).contains(&"forward"), "{stages}");
    let of_file = analyze_text(&otlp(&spans), &[]);
    assert_eq!(without_commands(served.api("analyze")), without_commands(of_file));
}

#[test]
fn a_question_without_an_answer_says_why() {
    let served = Served::start(&[]);
    assert_contains(&tailsight(&["analyze", &served.url]).error(), "has no spans yet");
    let secret = "a prompt that is long ".repeat(20);
    served.send(&[span(1, 0, "embed", 0.0, 10.0).with("prompt", secret)]);
    assert!(served.text("/api/v1/extract").len() < 400, "long text is not kept");
    for input in [&served.url, &served.store] {
        let message = tailsight(&["analyze", input, "--since", "1h"]).error();
        assert_contains(&message, "no spans in that time. It has some from 2026-01-01T00:00:00");
    }
    for (route, status, words) in [
        ("analyze?since=1h", 404, "no spans in that time"),
        ("analyze?sinse=1h", 400, "Did you mean since?"),
        ("analyze?from=yesterday", 400, "from cannot be \"yesterday\""),
        ("analyze?from=1767225700&to=1767225600", 400, "before the end"),
        ("analyze?percentile=100", 400, "just under 100"),
        ("analyze?service=apx", 400, "Did you mean \"api\"?"),
        ("explain?request=nobody", 404, "no request has the id"),
        ("history?endpoint=embed&since=1d&step=1s", 400, "longer step"),
        ("diff", 404, "in the baseline"),
        ("check", 400, "--budget"),
        ("traces", 404, "no route"),
        ("", 404, "no route"),
        ("history?endpoint=nope", 404, "has no requests"),
        ("history?endpoint=embed&step=1500ms", 400, "whole seconds"),
        ("status?x=1", 400, "takes none"),
        ("whatif?endpoint=embed&service=api", 400, "not both"),
    ] {
        let reply = served.get(&format!("/api/v1/{route}"));
        assert_eq!(reply.status, status, "{route}");
        assert_contains(reply.json()["error"].as_str().unwrap(), words);
    }
    let untimed: Value = served.post(export(&otlp(&[span(1, 0, "embed", 5.0, 1.0)]))).json();
    assert_eq!(untimed["partialSuccess"]["rejectedSpans"], "1");
}

#[test]
fn a_span_of_next_year_does_not_move_the_default_range() {
    let mut served = Served::start(&[]);
    let at = |trace, seconds: i64| {
        placed(pipeline("a", &[("forward", 5.0)]), trace, now_us() + seconds * 1_000_000)
    };
    served
        .send(&Vec::from_iter((1..=20).flat_map(|nth| at(nth, -2000)).chain(at(99, 365 * 86_400))));
    served.wait_for_requests("since=1h", 20);
    assert_eq!(served.api("analyze")["groups"][0]["requests"], 20);
}
