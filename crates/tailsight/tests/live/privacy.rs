//! What `record`, `serve` and `load` keep, who may read it, and who gets which header.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use base64::Engine;
use rustix::process::Signal;

use crate::client::post;
use crate::mock::{Mock, ok};
use crate::process::Recorder;
use crate::serve::served::*;
use crate::support::spans::{Span, otlp, requests, span};
use crate::support::*;

/// One user's requests are slow. Every secret has `hush` in it.
fn traffic() -> String {
    let request = |nth: u64| {
        let (user, took) =
            if nth % 20 == 7 { (0, 200.0) } else { (nth % 9 + 1, 10.0 + nth as f64 / 100.0) };
        let root = span(1, 0, "GET /inbox/hush@example.com?key=hush", 0.0, took + 2.0)
            .with("user.email", format!("hush{user}@example.com"))
            .with("gen_ai.response.id", format!("chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ{nth}"))
            .with("llm.token_count.prompt", "17")
            .with("payment.card_number", 4111111111111111u64)
            .with("gen_ai.prompt", "hush");
        let call = span(3, 1, "GET", took + 1.0, took + 2.0).kind("client");
        vec![
            Span { resource: vec![("api_key", "hush".into())], ..root },
            Span {
                events: vec![("login as hush@example.com", 0.5)],
                ..span(2, 1, "forward", 1.0, took + 1.0)
            },
            call.with("url.full", "http://me:hush@crm:80/find?q=hush"),
            span(4, 1, "SELECT a WHERE b = 'hush'", 0.0, 1.0)
                .kind("client")
                .with("db.statement", "SELECT hush"),
        ]
    };
    export(&otlp(&requests(400, request)))
}

fn scraped() -> Mock {
    Mock::start(|_| ok("calls_total{user=\"hush@example.com\"} 1\n"))
}

/// The text of all its files, each of which must be its owner's alone.
fn private_text(path: &str) -> String {
    assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0, "{path}");
    match fs::read(path) {
        Ok(bytes) => String::from_utf8_lossy(&bytes).into(),
        Err(_) => entries(path).iter().map(|it| private_text(it)).collect(),
    }
}

#[test]
fn a_recording_holds_no_secret_and_gives_the_same_diagnosis() {
    let target = scraped();
    let record = |more: &[&str]| {
        let mut recorder = Recorder::start(&[&["--scrape", &target.at("/metrics")], more].concat());
        assert_eq!(post(&recorder.url("/v1/traces"), &[JSON], traffic()).status, 200);
        recorder.interrupt();
        let traces = format!("{}/traces.jsonl", recorder.out);
        let shown = tailsight(&["explain", &traces, "--json"]).text();
        assert!(!shown.contains("hush") && !shown.contains("41111111"), "{shown}");
        let finding = analyze(&[&traces])["groups"][0]["findings"][0]["summary"].to_string();
        let pasted = format!("user.email={}", &finding[finding.find("(withheld").unwrap()..][..15]);
        assert_eq!(analyze(&[&traces, "--where", &pasted])["groups"][0]["requests"], 20);
        (private_text(&recorder.out), without_commands(analyze(&[&traces])))
    };
    let ((raw, of_raw), (kept, of_kept)) = (record(&["--keep-content"]), record(&[]));
    assert!(raw.contains("SELECT hush") && raw.contains("user=\"hush"));
    assert!(raw.contains("41111111") && !kept.contains("41111111"));
    assert!(!kept.contains("hush") && kept.contains("calls_total{user=\"(withheld "));
    for needed in
        ["chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ7\"", "\"17\"", "http://crm:80/find", "\"select "]
    {
        assert_contains(&kept, needed);
    }
    assert_eq!(of_kept, of_raw);
    let finding = of_kept["groups"][0]["findings"][0]["summary"].as_str().unwrap();
    assert!(finding.contains("user.email") && finding.contains("(withheld "), "{finding}");
}

fn extract(served: &Served) -> String {
    let reply = served.api("extract");
    let base64 = base64::engine::general_purpose::STANDARD;
    let packed = base64.decode(reply["otlp_zstd_base64"].as_str().unwrap()).unwrap();
    let spans = zstd::decode_all(&packed[..]).unwrap();
    format!("{}{}", String::from_utf8_lossy(&spans), reply["scrapes"])
}

#[test]
fn a_server_stores_no_secret_and_shows_none_that_its_store_holds() {
    let (target, folder) = (scraped(), Folder::with(&[]));
    let scrape = ["--scrape", &target.at("/metrics"), "--interval", "50ms"];
    let keep = &["--keep-content"][..];
    for (store, writing, reading, shows) in
        [("a", &[][..], keep, false), ("b", keep, &[], false), ("b", keep, keep, true)]
    {
        let mut served = Served::on(&folder.path(store), &[&scrape, writing].concat());
        assert_eq!(served.post(traffic()).status, 200);
        served.wait_for("extract", |it| it["scrapes"].to_string().contains("calls_total"));
        private_text(&served.store);
        served.process.stop(Signal::TERM);

        let served = Served::on(&folder.path(store), reading);
        assert_eq!(extract(&served).contains("hush"), shows, "{writing:?} {reading:?}");
        assert_eq!(
            served.text(&format!("/api/v1/analyze?{DAY}&by=user.email")).contains("hush"),
            shows
        );
        for view in ["/", "/endpoint", "/request", "/api/v1/endpoints"] {
            assert!(shows || !served.text(&format!("{view}?{DAY}")).contains("hush"), "{view}");
        }
        let own = served.api(&format!("analyze?{DAY}&where=user.email=hush0@example.com"));
        assert_eq!(own["groups"][0]["requests"], 20);
    }
}

#[test]
fn a_header_goes_only_to_the_server_that_it_is_for() {
    let (model, page, parent) = (Mock::start(|_| ok("{}")), scraped(), Folder::with(&[]));
    let (out, url, metrics) = (parent.path("run"), model.at("/x"), page.at("/metrics"));
    let headers = ["--header", "X-Key: for-the-model", "--scrape-header", "X-Key: for-the-page"];
    let load =
        ["load", &url, "--rate", "100", "--requests", "3", "--out", &out, "--scrape", &metrics];
    tailsight(&[&load[..], &headers].concat());
    for (mock, own, other) in
        [(&model, "for-the-model", "for-the-page"), (&page, "for-the-page", "for-the-model")]
    {
        let heads: String = mock.requests().into_iter().map(|it| it.head).collect();
        assert!(heads.contains(own) && !heads.contains(other), "{heads}");
    }
    assert_contains(&private_text(&out), "tailsight_load");

    let either = ["--header", "X-Key: whose", "--scrape", &metrics, "--listen", "127.0.0.1:0"];
    let other = parent.path("other");
    for (command, flag) in [
        (&["record", "--out", &other, "--trace-triton", &url][..], "--triton-header"),
        (
            &["serve", "--store", &other, "--budget", "b", "--alertmanager", &url],
            "--alertmanager-header",
        ),
    ] {
        assert_contains(&tailsight(&[command, &either].concat()).error(), flag);
    }
}
