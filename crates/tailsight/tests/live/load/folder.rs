//! The folder of a run: its format, and its use by `analyze` and `diff` and beside a server's traces.

use serde_json::json;

use super::server::{Server, sleep};
use super::*;
use crate::servers::free_addresses;
use crate::support::spans::{otlp, requests, span};
use crate::support::*;
use crate::{client, mock};

/// Written by the first version of the format. Every later Tailsight must read it.
const VERSION_1: &str = "crates/tailsight/tests/fixtures/load-v1";

#[test]
fn the_first_version_of_the_format_stays_readable_and_a_newer_one_is_refused() {
    let report = analyze(&[VERSION_1]);
    let group = named(&report["groups"], "POST /v1/chat/completions");
    let summary = read_json(repository().join(VERSION_1).join("load.json").to_str().unwrap());
    assert_eq!(group["requests"], summary["run"]["requests"]["total"]);
    let p50 = number(&summary["run"]["latency_ms"]["p50"]);
    assert_close(&group["latency_ms"]["p50"], p50, p50 / 500.0);
    for stage in ["send lag", "connect", "before prefill", "prefill", "decode"] {
        named(&group["stages"], stage);
    }
    assert!(repairs(&report).is_empty() && items(&report["input"]["passed_over"]).is_empty());

    let newer = piped(&["analyze", "-"], b"{\"tailsight_load\":2,\"name\":[]}\n");
    assert_contains(&newer.error(), "format version 2");
}

#[test]
fn a_damaged_line_loses_only_its_request() {
    let log = std::fs::read_to_string(repository().join(VERSION_1).join("requests.jsonl")).unwrap();
    let whole = analyze_text(&log, &[])["input"]["requests"].as_u64().unwrap();
    let (before, last) = log.trim_end().rsplit_once('\n').unwrap();
    let damaged = format!("{before}\n{}\n{}", last.replace("latency_ms", "x"), &last[..90]);
    let report = analyze_text(&damaged, &[]);
    assert_eq!(report["input"]["requests"], whole - 1);
    assert_eq!(repairs(&report).len(), 2, "{:?}", repairs(&report));
}

/// Every request left 5 ms late and took 2 ms to connect, and the server 4 ms of the last 5.
#[test]
fn a_servers_trace_is_joined_by_either_id_and_the_clients_steps_stay() {
    let id = |nth: u64| format!("{:016x}{:016x}", nth + 1, nth + 1);
    let line = |nth: u64| {
        let times = r#""latency_ms":12,"lag_ms":5,"connected_ms":7,"sent_ms":7,"first_byte_ms":12"#;
        format!(
            "{{\"id\":\"{}\",\"n\":{nth},\"start_ns\":{},{times}}}\n",
            id(nth),
            1e18 as u64 + nth * 1_000_000_000
        )
    };
    let log = "{\"tailsight_load\":1,\"name\":\"POST /x\"}\n".to_owned()
        + &(0..20).map(line).collect::<String>();
    let served = |nth| {
        vec![
            span(100, 0, "POST /x", 0.0, 4.0).with("request.id", id(nth)),
            span(101, 100, "model", 0.0, 4.0),
        ]
    };
    let by_request_id = otlp(&requests(20, served));
    let mut by_traceparent = otlp(&requests(20, |nth| {
        vec![
            span(100, nth + 1, "POST /x", 0.0, 4.0).kind("server"),
            span(101, 100, "model", 0.0, 4.0),
        ]
    }));
    for nth in 0..20 {
        by_traceparent = by_traceparent.replace(&format!("{:032x}", nth + 1), &id(nth));
    }
    for traces in [by_request_id, by_traceparent] {
        let files =
            Folder::with(&[("requests.jsonl", log.as_bytes()), ("traces", traces.as_bytes())]);
        let report = analyze(&[files.path("")]);
        assert_eq!([&report["input"]["requests"], &report["input"]["joined_requests"]], [20, 20]);
        let stages = &report["groups"][0]["stages"];
        for (name, ms) in [("send lag", 5.0), ("connect", 2.0), ("model", 4.0)] {
            assert_close(&named(stages, name)["typical_ms"], ms, 0.001);
        }
        assert!(!names(stages).contains(&"until first byte"));
    }
}

#[test]
fn record_runs_alongside_and_the_diagnosis_sees_the_servers_spans() {
    let [receiver] = free_addresses();
    let traces = format!("http://{receiver}/v1/traces");
    let server = Server::answering(move |request, replier| {
        let id = request.header("x-request-id").unwrap();
        let root = span(1, 0, "GET /x", 0.0, 2.0).with("request.id", id);
        let trace = u64::from_str_radix(&id[16..], 16).unwrap();
        let spans = [root, span(2, 1, "rank", 0.0, 2.0)]
            .map(|it| crate::support::spans::Span { trace, ..it });
        let spans: Vec<Value> = otlp(&spans)
            .lines()
            .map(|it| serde_json::from_str::<Value>(it).unwrap()["resourceSpans"][0].take())
            .collect();
        let headers = [("content-type", "application/json")];
        client::post(&traces, &headers, json!({"resourceSpans": spans}).to_string());
        sleep(2);
        replier.json("{}");
    });
    let (page, out) = (mock::Mock::start(mock::busy_triton()), Out::new());
    let flags = format!(
        "--rate 50 --requests 10 --json --listen {receiver} --scrape {}",
        page.at("/metrics")
    );
    let mut process = out.start(&server.at("/x"), &flags);
    process.wait_for("last spans");
    let report = process.stop(rustix::process::Signal::INT).json();
    let input = &report["diagnosis"]["input"];
    assert_eq!([&input["requests"], &input["joined_requests"]], [10, 10]);
    assert!(number(&input["series"]) > 0.0 && items(&input["passed_over"]).is_empty());
    assert_close(&named(stages(&report), "rank")["typical_ms"], 2.0, 0.001);
    assert_eq!(report["run"]["stopped_early"], false);
}

#[test]
fn two_runs_can_be_compared_and_the_report_has_its_schema() {
    let [before, after] = [300, 1].map(|ms| {
        let server = Server::answering(move |_, replier| {
            sleep(ms);
            replier.whole(&format!("200 OK\r\nserver-timing: model;dur={ms}"), "");
        });
        load(&server.at("/x"), "--rate 150 --requests 150")
    });
    let diff = tailsight(&["diff", &before.1.path, &after.1.path, "--json"]).json();
    let model = named(&named(&diff["groups"], "GET /x")["stages"], "model");
    assert_close(&model["mean_change_ms"], -299.0, 0.01);
    crate::support::check_schema::<tailsight_report::Load>("load", &before.0);
}

#[test]
fn an_invalid_or_unfinished_run_passes_no_gate() {
    // It accepts connections and never answers.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let folder = Folder::with(&[]);
    let (url, out) = (format!("http://{}/x", silent.local_addr().unwrap()), folder.path("run"));
    let flags = "--protocol http --rate 200 --requests 40 --max-in-flight 1 --timeout 100ms";
    let args = ["load", &url, "--out", &out].into_iter().chain(flags.split(' '));
    let run = tailsight(&Vec::from_iter(args));
    assert_eq!(run.code, Some(1), "{}", run.stderr);
    assert_contains(&run.stdout, "INVALID RUN");

    let log = format!("{out}/requests.jsonl");
    for reason in ["--max-in-flight", "did not finish"] {
        let gate = tailsight(&["diff", &log, &log, "--fail-on", "regressed", "--json"]);
        assert_eq!(gate.code, Some(1));
        assert_contains(&gate.stdout, "the load run is invalid after");
        assert_contains(&gate.stderr, reason);
        let _ = std::fs::remove_file(format!("{out}/load.json"));
    }
}
