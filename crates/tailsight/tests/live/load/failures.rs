//! Errors, timeouts and Ctrl-C: every request is a result, and none is sent twice.

use rustix::process::Signal;
use serde_json::json;

use super::server::{Server, sleep};
use super::*;
use crate::servers::free_addresses;
use crate::support::*;

#[test]
fn every_way_to_fail_is_logged_once_and_never_retried() {
    let stream = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\ndata: a\n\n";
    let server =
        Server::answering(move |request, replier| match request.json().as_u64().unwrap() {
            0 => replier.json("{}"),
            1 => replier.hang_up(),
            2 => replier.whole("503 Busy", "{}"),
            3 => replier.raw("SSH-2.0\r\n\r\n"),
            4 => replier.events(&[(0, json!({"error": "no memory"}))]),
            5 => {}
            6 => replier.raw(stream),
            _ => replier.json("{}"),
        });
    let flags = "--concurrency 1 --requests 8 --timeout 1500ms --body {{n}}";
    let (report, out) = load(&server.at("/x"), flags);
    let lines = out.lines();
    let errors: Vec<_> = lines.iter().map(|line| line["error"].as_str().unwrap_or("ok")).collect();
    assert_eq!(errors.join(" "), "ok closed http_503 bad_reply reply_error timeout timeout ok");
    assert_eq!(server.requests().len(), 8);
    assert!(number(&lines[5]["latency_ms"]) >= 1500.0 && lines[6]["first_token_ms"].is_number());
    let counts = &report["run"]["requests"];
    assert_eq!(["total", "ok", "failed", "timed_out"].map(|key| &counts[key]), [8, 2, 4, 2]);

    let by_outcome = analyze(&[&out.path, "--by", "outcome"]);
    let sizes = items(&by_outcome["groups"]).iter().map(|group| number(&group["requests"]));
    assert_eq!(Vec::from_iter(sizes), [3.0, 2.0, 2.0, 1.0]);
}

#[test]
fn quick_refusals_do_not_improve_the_latency() {
    let server = Server::answering(|request, replier| match request.json().as_u64().unwrap() {
        0 => {
            sleep(200);
            replier.json("{}");
        }
        _ => replier.whole("429 Busy", "{}"),
    });
    let out = Out::new();
    let flags = "--concurrency 1 --requests 9 --body {{n}} --slo p99<200ms";
    assert_contains(&out.run(&server.at("/x"), flags, &[]).text(), "without the 8 failed");
    let summary = read_json(&format!("{}/load.json", out.path));
    assert!(number(&summary["run"]["latency_ms"]["p50"]) >= 199.0, "{summary}");
}

#[test]
fn a_connection_that_the_server_closed_while_idle_costs_no_request() {
    let server = Server::answering(|_, replier| {
        replier.json("{}");
        replier.hang_up();
    });
    let (report, _) = load(&server.at("/x"), "--rate 1 --requests 2 --arrivals constant");
    assert_eq!(report["run"]["requests"]["ok"], 2);
}

#[test]
fn ctrl_c_keeps_what_was_measured_and_what_was_in_flight() {
    let server = Server::answering(|request, replier| match request.json().as_u64().unwrap() {
        3 => sleep(60_000),
        _ => replier.json("{}"),
    });
    let out = Out::new();
    let mut process = out.start(&server.at("/x"), "--rate 100 --duration 50s --body {{n}} --json");
    process.wait_until(|_| out.lines().len() >= 20);
    let report = process.stop(Signal::INT).json();
    let (run, lines) = (&report["run"], out.lines());
    assert_eq!(run["stopped_early"], true);
    assert!(number(&run["duration_ms"]) < 40_000.0);
    assert_eq!(lines[3]["error"], "cancelled");
    assert!(number(&lines[3]["latency_ms"]) >= 2000.0);
    assert_eq!(lines.len(), server.requests().len());
    assert_eq!(run["requests"]["total"], lines.len());
    assert_eq!(report["diagnosis"]["input"]["requests"], lines.len());
}

#[test]
fn a_killed_run_can_still_be_read() {
    let (server, out) = (Server::answering(|_, replier| replier.json("{}")), Out::new());
    let mut process = out.start(&server.at("/x"), "--rate 200 --duration 50s");
    process.wait_until(|_| out.lines().len() >= 20);
    process.stop(Signal::KILL);
    assert_eq!(analyze(&[&out.path])["input"]["requests"], out.lines().len());
}

#[test]
fn a_run_that_cannot_start_says_why_and_leaves_no_folder() {
    let server = Server::answering(|_, replier| replier.json("{}"));
    let [nobody] = free_addresses().map(|address| format!("http://{address}"));
    let cases = [
        (&*nobody, "--rate 1", "Check the address, and that the server is up"),
        (&server.url, "", "--rate <N>|--concurrency <N>|--replay <INPUT>"),
        (&server.url, "--rate 0", "above 0"),
        (&server.url, "--rate 1 --concurrency 1", "cannot be used with"),
        (&server.url, "--rate 1 --input-tokens 9-2", "smaller end"),
        (&server.url, "--rate 1 --slo ttft.p95<1s", "--metric ttft"),
        (&server.url, "--rate 1 --extra [1]", "not a JSON object"),
        (&server.url, "--rate 1 --shape a=1", "--shape is for KServe"),
        (&server.url, "--rate 1 --body @missing.json", "cannot read missing.json"),
    ];
    for (url, flags, words) in cases {
        let out = Out::new();
        assert_contains(&out.run(url, flags, &[]).error(), words);
        assert!(!std::path::Path::new(&out.path).exists(), "{flags}");
    }
    let (_, used) = load(&server.url, "--rate 100 --requests 1");
    assert_contains(&used.run(&server.url, "--rate 1", &[]).error(), "is not empty");
    assert_eq!(server.requests().len(), 1);
}
