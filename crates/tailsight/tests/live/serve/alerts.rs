//! Each kind of alert, from planted faults to a webhook.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Signal;
use serde_json::Value;

use super::served::*;
use crate::mock::{Mock, busy_triton, ok, status};
use crate::support::spans::{Span, otlp, pipeline};
use crate::support::*;

const BUDGET: &str = r#"version = 1
[[group]]
name = "slow"
stages = { tokenize = { p99 = "20ms" }, forward = {} }
[[group]]
name = "late"
timeout = "100ms"
max_timeout_rate = "5%"
[[group]]
name = "fallback"
max_fallback_rate = "5%"
[[group]]
name = "new"
stages = { tokenize = {}, forward = {} }
[[group]]
name = "drifts"
latency = { p50 = "1s" }
[[group]]
name = "stops"
latency = { p50 = "1s" }
[[group]]
name = "rare"
latency = { p50 = "1ms" }
[[group]]
name = "healthy"
latency = { p50 = "20ms" }
"#;
const QUICKLY: [&str; 6] = ["--window", "3s", "--hold", "1s", "--min-requests", "20"];
const GAP_US: i64 = 100_000;
const SECRET_PATH: &str = "/hooks/T0-SECRET";

/// The requests of one moment. Only the fault in `drifts` is large enough to be a drift.
fn requests(nth: i64, is_faulty: bool) -> Vec<Vec<Span>> {
    let is_hit = is_faulty && nth % 8 == 0;
    let usual = |name| pipeline(name, &[("tokenize", 1.0), ("forward", 9.0)]);
    let mut fallback = usual("fallback");
    fallback[0] = fallback[0].clone().with("fallback.used", is_hit);
    let mut all = vec![
        pipeline("slow", &[("tokenize", if is_hit { 30.0 } else { 1.0 }), ("forward", 200.0)]),
        fallback,
        pipeline("drifts", &[("tokenize", if is_faulty { 30.0 } else { 1.0 }), ("forward", 9.0)]),
        usual("healthy"),
    ];
    all.push(match is_faulty {
        true => pipeline("new", &[("tokenize", 1.0), ("moderate", 1.0), ("forward", 90.0)]),
        false => pipeline("new", &[("tokenize", 1.0), ("forward", 90.0)]),
    });
    // A finding takes a hundred requests.
    let late = pipeline("late", &[("forward", if is_hit { 300.0 } else { 9.0 })]);
    all.extend(vec![late; 4]);
    all.extend((!is_faulty).then(|| usual("stops")));
    all.extend((nth % 10 == 0).then(|| usual("rare")));
    all
}

/// Sends each request a little before its time, so that a busy machine leaves no gap.
struct Traffic {
    next: i64,
}

impl Traffic {
    fn catch_up(&mut self, address: &str, is_faulty: bool) {
        let now = now_us() / GAP_US;
        let due = self.next.max(now - 50)..now + 30;
        let place = |nth: i64| {
            let numbered = (1..).zip(requests(nth, is_faulty));
            numbered
                .flat_map(move |(own, spans)| placed(spans, nth as u64 * 20 + own, nth * GAP_US))
        };
        if due.end - due.start >= 5 {
            let spans: Vec<_> = due.clone().flat_map(place).collect();
            exchange(address, EXPORT_HEAD, &export(&otlp(&spans))).unwrap();
            self.next = due.end;
        }
    }
}

fn delivered(webhook: &Mock, status: &str) -> Vec<Value> {
    let bodies = webhook.requests().into_iter().map(|it| it.body.parse::<Value>().unwrap());
    bodies.filter(|body| body["status"] == status).map(|body| body["alerts"][0].clone()).collect()
}

/// Such as `TailsightStageSlow slow tokenize`.
fn identities(alerts: &[Value]) -> Vec<String> {
    let identity = |alert: &Value| {
        let parts = [
            &alert["labels"]["alertname"],
            &alert["labels"]["endpoint"],
            &alert["annotations"]["stage"],
        ];
        parts.iter().filter_map(|part| part.as_str()).collect::<Vec<_>>().join(" ")
    };
    let mut identities: Vec<_> = alerts.iter().map(identity).collect();
    identities.sort();
    identities
}

#[test]
fn each_fault_fires_once_with_its_stage_and_is_resolved() {
    let (webhook, files) =
        (Mock::start(|_| ok("")), Folder::with(&[("budget", BUDGET.as_bytes())]));
    let flags = ["--budget", &files.path("budget"), "--webhook", &webhook.at(SECRET_PATH)];
    let mut served = Served::start(&[&flags[..], &QUICKLY].concat());
    // A healthy past, to drift from.
    let past =
        (0..1500).map(|nth| (nth, pipeline("drifts", &[("tokenize", 1.0), ("forward", 9.0)])));
    let start_us = now_us() - 60_000_000;
    served.send(
        &past.flat_map(|(nth, it)| placed(it, nth + 1, start_us + nth as i64)).collect::<Vec<_>>(),
    );
    let (address, mut traffic) = (served.address.clone(), Traffic { next: 0 });
    let expected = [
        "TailsightFallbacks fallback",
        "TailsightNewStage new moderate",
        "TailsightNoData stops",
        "TailsightStageDrift drifts tokenize",
        "TailsightStageSlow slow tokenize",
        "TailsightTimeouts late forward",
    ];
    let has_all = |status| {
        let seen = BTreeSet::from_iter(identities(&delivered(&webhook, status)));
        expected.iter().all(|alert| seen.contains(*alert))
    };
    served.process.wait_until(|_| (traffic.catch_up(&address, true), has_all("firing")).1);
    let firing = delivered(&webhook, "firing");
    let late = firing.iter().find(|alert| alert["labels"]["endpoint"] == "late").unwrap();
    assert_contains(late["annotations"]["summary"].as_str().unwrap(), "extra time is in forward");
    assert_contains(late["annotations"]["finding"].as_str().unwrap(), " in forward: ");
    let link = late["generatorURL"].as_str().unwrap().strip_prefix(&served.url).unwrap();
    assert_contains(&served.text(link), "of that is in forward");
    assert_contains(&served.text("/"), "over budget");

    served.process.wait_until(|_| (traffic.catch_up(&address, false), has_all("resolved")).1);
    for status in ["firing", "resolved"] {
        assert_eq!(identities(&delivered(&webhook, status)), expected, "{status}");
    }
    let endpoints = served.api("endpoints")["endpoints"].clone();
    let states = ["healthy", "rare"].map(|name| named(&endpoints, name)["budget"].clone());
    assert_eq!(states, ["within", "not_checked"]);
}

#[test]
fn silence_is_announced_once_through_a_failing_webhook_and_a_restart() {
    let has_failed = AtomicBool::new(false);
    let webhook = Mock::start(move |_| match has_failed.swap(true, Ordering::Relaxed) {
        false => status("503 Busy", ""),
        true => ok(""),
    });
    let files = Folder::with(&[("budget", b"version = 1\nlatency = { p50 = \"1s\" }")]);
    let flags = ["--budget", &files.path("budget"), "--webhook", &webhook.at(SECRET_PATH)];
    let flags = [&flags[..], &QUICKLY, &["--external-url", "http://localhost"]].concat();
    let mut served = Served::on(&files.path("store"), &flags);
    served.process.wait_until(|_| webhook.requests().len() == 2);
    let log = served.process.stop(Signal::TERM).stderr;
    assert!(log.contains("cannot send alerts") && !log.contains("SECRET"), "{log}");

    let mut served = Served::on(&files.path("store"), &flags);
    let (address, mut traffic) = (served.address.clone(), Traffic { next: now_us() / GAP_US });
    let is_resolved = || !delivered(&webhook, "resolved").is_empty();
    served.process.wait_until(|_| (traffic.catch_up(&address, false), is_resolved()).1);
    assert_eq!(identities(&delivered(&webhook, "firing")), ["TailsightNoData"; 2]);
    assert_eq!(identities(&delivered(&webhook, "resolved")), ["TailsightNoData"]);
    assert!(webhook.requests().iter().all(|request| request.path() == SECRET_PATH));
}

#[test]
fn scrapes_that_decide_no_limit_are_no_data_and_their_secret_stays_theirs() {
    let (target, webhook) = (Mock::start(busy_triton()), Mock::start(|_| ok("")));
    let files = Folder::with(&[("budget", b"version = 1\nlatency = { p95 = \"50ms\" }")]);
    let flags = ["--budget", &files.path("budget"), "--webhook", &webhook.at(SECRET_PATH)];
    let scrape = ["--scrape", &target.at("/metrics"), "--interval", "100ms"];
    let headers =
        ["--scrape-header", "X-Key: for-the-target", "--webhook-header", "X-Key: for-the-hook"];
    let mut served = Served::start(&[&flags[..], &scrape, &headers, &QUICKLY].concat());
    served.wait_for("alerts", |reply| {
        let alert = &reply["alerts"][0];
        let summary = alert["annotations"]["summary"].as_str().unwrap_or_default();
        alert["status"] == "firing" && summary.contains("the metrics leave limits unchecked")
    });
    served.process.wait_until(|_| !webhook.requests().is_empty());
    assert_eq!(identities(&delivered(&webhook, "firing")), ["TailsightNoData"]);
    let has = |mock: &Mock| {
        ["for-the-target", "for-the-hook"].map(|it| mock.requests()[0].head.contains(it))
    };
    assert_eq!([has(&target), has(&webhook)], [[true, false], [false, true]]);
}
