//! What is kept, what is not, and that keeping it never harms the traffic.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::json;

use super::{Proxy, read_until};
use crate::client::post;
use crate::load::server::Server;
use crate::mock::{Mock, busy_triton, status};
use crate::process::Recorder;
use crate::support::*;

const ROUTE: &str = "/v1/chat/completions";

fn chat_server() -> Server {
    Server::answering(|request, replier| {
        if request.header("x-fail").is_some() {
            return replier.whole("401 No", json!({"error": "bad key hush"}));
        }
        let timings = json!({"cache_n": 3, "prompt_n": 4, "prompt_ms": 2.0, "predicted_n": 2, "predicted_ms": 1.0});
        replier.events(&[
            (3, json!({"choices": [{"delta": {"content": "hush"}}]})),
            (2, json!({"choices": [{"delta": {"content": "hush"}, "finish_reason": "stop"}], "timings": timings})),
        ]);
    })
}

fn chat(proxy: &Proxy, headers: &[(&str, &str)]) -> u16 {
    let body =
        json!({"model": "smol", "user": "hush", "messages": [{"role": "hush", "content": "hush"}]});
    post(&proxy.at(&format!("{ROUTE}?key=hush")), headers, body.to_string()).status
}

#[test]
fn the_folder_has_the_timings_and_no_content_and_is_its_owners() {
    let server = chat_server();
    let mut proxy = Proxy::start(&server.url, &[]);
    let secrets = [("authorization", "Bearer hush"), ("cookie", "a=hush"), ("traceparent", "hush")];
    assert_eq!([chat(&proxy, &secrets), chat(&proxy, &[("x-fail", "1")])], [200, 401]);
    post(&proxy.at("/users/hush%40example.com"), &[], r#"{"model": "hush@example.com"}"#);
    let run = proxy.process.stop(rustix::process::Signal::INT);

    let found = Command::new("grep").args(["-r", "hush", &proxy.out]).output().unwrap();
    assert_eq!(found.status.code(), Some(1), "{found:?}");
    assert!(!(run.stdout.contains("hush") || run.stderr.contains("hush")));
    assert_eq!(std::fs::metadata(&proxy.out).unwrap().permissions().mode() & 0o777, 0o700);
    let lines = proxy.lines();
    let kept = ["name", "model", "input_tokens", "output_tokens"].map(|key| &lines[0][key]);
    assert_eq!(json!(kept), json!([format!("POST {ROUTE}"), "smol", 7, 2]));
    assert_eq!(lines[1]["error"], "http_401");
    let report = analyze(&[&proxy.out]);
    let stages = &named(&report["groups"], &format!("POST {ROUTE}"))["stages"];
    assert_close(&named(stages, "prefill")["duration_ms"]["mean"], 2.0, 0.01);
}

#[test]
fn the_upstreams_metrics_are_found() {
    let server = Mock::start(busy_triton());
    let mut proxy = Proxy::start(&server.url, &[]);
    proxy.stop();
    let report = tailsight(&["metrics", &proxy.out, "--json"]).json();
    assert_eq!(report["series"][0]["labels"]["model"], "embed");
}

#[test]
fn with_a_full_disk_and_a_refusing_receiver_requests_go_through_and_no_gate_passes() {
    const REQUESTS: u64 = 80;
    let (server, receiver) = (chat_server(), Mock::start(|_| status("400 No", "")));
    // In blocks of 512 bytes: room for the summary, the report and some of the requests.
    let flags = ["--otlp", &receiver.url, "--no-diagnosis"];
    let mut proxy = Proxy::start_after("ulimit -f 24", &server.url, &flags);
    assert!((0..REQUESTS).all(|_| chat(&proxy, &[]) == 200));
    let counts = &proxy.stop()["run"]["requests"];
    assert_eq!([&counts["ok"], &counts["unexported"]], [REQUESTS; 2]);
    let unwritten = REQUESTS - proxy.lines().len() as u64;
    assert!(unwritten > 0 && counts["unwritten"] == unwritten, "{counts}");
    assert_contains(&proxy.process.stderr(), "Requests still go through");

    let budget = Folder::with(&[("budget.toml", b"version = 1\nlatency = { p50 = \"10s\" }\n")]);
    let gate = tailsight(&["check", "--budget", &budget.path("budget.toml"), &proxy.out]);
    assert_eq!(gate.code, Some(1), "{}", gate.stderr);
    assert_contains(&gate.stdout, &format!("the proxy did not record {unwritten} requests"));
}

#[test]
fn a_receiver_gets_spans_with_the_same_stages() {
    let (server, mut receiver) = (chat_server(), Recorder::start(&[]));
    let mut proxy =
        Proxy::start(&server.url, &["--otlp", &receiver.url(""), "--service-name", "llm"]);
    assert!((0..3).all(|_| chat(&proxy, &[]) == 200));
    assert_eq!(proxy.stop()["run"]["requests"]["unexported"], 0);
    receiver.interrupt().text();
    let group = &analyze(&[&receiver.out])["groups"][0];
    assert_eq!((&group["service"], &group["requests"]), (&json!("llm"), &json!(3)));
    assert_close(&named(&group["stages"], "prefill")["duration_ms"]["mean"], 2.0, 0.01);
}

#[test]
#[cfg(target_os = "linux")]
fn huge_bodies_and_a_reader_that_stalls_take_little_memory() {
    const BYTES: usize = 48 << 20;
    let server = Server::answering(|request, replier| {
        replier.json(format!(
            "{{\"got\":{},\"data\":\"{}\"}}",
            request.body.len(),
            "x".repeat(BYTES)
        ));
    });
    let mut proxy = Proxy::start(&server.url, &["--no-diagnosis"]);
    let status = format!("/proc/{}/status", proxy.process.id());
    let peak_mib = || {
        let status = std::fs::read_to_string(&status).unwrap();
        let peak = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
        peak.parse::<usize>().unwrap() >> 10
    };
    let before = peak_mib();
    let mut stalled = [(); 3].map(|()| proxy.send("POST /v1/embeddings HTTP/1.1", "{}"));
    stalled.iter_mut().for_each(|socket| drop(read_until(socket, "\"got\":2")));
    let body = format!("{{\"input\":\"{}\"}}", "y".repeat(BYTES));
    let reply = post(&proxy.at("/v1/embeddings"), &[], body.clone());
    assert!(reply.body.starts_with(format!("{{\"got\":{},", body.len()).as_bytes()));
    assert!(reply.body.len() > BYTES && peak_mib() - before < 48, "{} MiB", peak_mib() - before);
    drop(stalled);
    let counts = &proxy.stop()["run"]["requests"];
    assert_eq!([&counts["ok"], &counts["cancelled"]], [1, 3]);
    assert!(number(&counts["unread"]) >= 1.0);
}
