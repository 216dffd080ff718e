//! `serve` on ClickHouse.

use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::servers::Chdb;
use super::{analyze_day, assert_same_diagnosis};
use crate::client::{get, post};
use crate::process::Process;
use crate::serve::served::{now_us, placed};
use crate::support::spans::{EPOCH_US, Span, pipeline};
use crate::support::{Folder, assert_close, assert_contains, items, number};

const DAY: &str = "from=2026-01-01T00:00:00Z&to=2026-01-02T00:00:00Z";

/// With its URL.
pub fn serve(clickhouse: &str, flags: &[&str]) -> (Process, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tailsight"));
    command.args(["serve", "--listen", "127.0.0.1:0", "--clickhouse", clickhouse]).args(flags);
    let mut process = Process::start(&mut command);
    process.wait_for("The page is at");
    let url = process.stderr().split_once("The page is at ").unwrap().1.to_owned();
    (process, url.lines().next().unwrap().trim_end_matches('/').to_owned())
}

fn text(url: &str) -> String {
    String::from_utf8(get(url).unwrap().body).unwrap()
}

#[test]
#[ignore = "needs chDB"]
fn the_api_has_the_engine_s_counts_and_the_diagnosis_of_analyze() {
    let server = Chdb::start();
    let (_process, url) = serve(&server.url, &[]);
    assert_contains(&text(&url), "is empty. Point the OpenTelemetry Collector");
    // 72 s, and more spans than the server reads whole for its totals.
    server.insert_fleet(30_000, 6);
    let api = |route: &str| get(&format!("{url}/api/v1/{route}")).unwrap().json();
    let whole = analyze_day(&server.url, &[]);
    assert_same_diagnosis(&api(&format!("analyze?{DAY}")), &whole);

    server.run(
        "INSERT INTO otel_traces (Timestamp, TraceId, SpanId) VALUES ('2090-01-01', 'a', 'b')",
    );
    assert_close(&api("endpoints")["endpoints"][0]["requests"], 30_000.0, 1e-3);

    let (endpoints, p99) =
        (api(&format!("endpoints?{DAY}")), &whole["groups"][0]["latency_ms"]["p99"]);
    assert_close(&endpoints["endpoints"][0]["requests"], 30_000.0, 1e-3);
    assert_close(&endpoints["endpoints"][0]["p99_ms"], number(p99), 0.02 * number(p99));
    assert_eq!(endpoints["endpoints"][0]["tail_stage"], "forward");

    let range = "from=2026-01-01T00:00:00Z&to=2026-01-01T00:02:00Z";
    let history = api(&format!("history?{range}&step=10s&endpoint=POST%20/embed"));
    let counts = server.run(
        "SELECT count() FROM otel_traces WHERE SpanName = 'POST /embed' \
         GROUP BY intDiv(toUInt32(Timestamp), 10) AS step ORDER BY step",
    );
    let counts = String::from_utf8(counts).unwrap();
    assert_eq!(items(&history["steps"]).len(), counts.lines().count());
    for (step, count) in items(&history["steps"]).iter().zip(counts.lines()) {
        assert_close(&step["requests"], count.parse().unwrap(), 1e-3);
    }
    assert_eq!(post(&format!("{url}/v1/traces"), &[], "{}").status, 404);
}

#[test]
#[ignore = "needs chDB"]
fn alerts_name_the_stage_and_say_when_clickhouse_is_down() {
    let mut server = Chdb::start();
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros() as i64 - EPOCH_US;
    // Written ahead, so that a busy machine leaves no gap.
    let request = |nth: i64| {
        let (tokenize, at) = (if nth % 8 == 0 { 30.0 } else { 1.0 }, now + (nth - 600) * 50_000);
        let placed = move |it: Span| Span {
            trace: nth as u64,
            start_us: it.start_us + at,
            end_us: it.end_us + at,
            ..it
        };
        pipeline("embed", &[("tokenize", tokenize), ("forward", 9.0)]).into_iter().map(placed)
    };
    server.insert("otel_traces", &(1..4000).flat_map(request).collect::<Vec<_>>(), false);
    let budget = b"version = 1\n[[group]]\nname = 'embed'\nstages = { tokenize = { p99 = '20ms' }, forward = {} }";
    let folder = Folder::with(&[("budget.toml", budget)]);
    let flags = ["--budget", &folder.path("budget.toml"), "--window", "10s", "--hold", "1s"];
    let (mut process, url) = serve(&server.url, &flags);
    let mut wait_for_alert = |labels: Value| {
        process.wait_until(|_| {
            let reply = get(&format!("{url}/api/v1/alerts")).unwrap().json();
            items(&reply["alerts"]).iter().any(|alert| {
                let mut wanted = labels.as_object().unwrap().iter();
                alert["status"] == "firing" && wanted.all(|(key, it)| alert["labels"][key] == *it)
            })
        });
    };
    wait_for_alert(json!({"alertname": "TailsightStageSlow", "stage": "tokenize"}));
    assert!(!text(&format!("{url}/api/v1/alerts")).contains("TailsightNoData"));

    server.process.stop(Signal::KILL);
    wait_for_alert(json!({"alertname": "TailsightNoData"}));
    let page = text(&url);
    assert_contains(&page, "The store cannot be read");
    assert_contains(&page, &format!("cannot get a reply from {}", server.url));
    assert_eq!(get(&format!("{url}/api/v1/endpoints")).unwrap().status, 503);
    let stopped = process.stop(Signal::TERM);
    assert!(stopped.code == Some(0) && !stopped.stderr.contains("panicked"), "{}", stopped.stderr);
}

#[test]
#[ignore = "needs chDB"]
fn alerts_and_metrics_take_in_long_and_late_requests() {
    let server = Chdb::start();
    let insert = |name: &str, first_trace: u64, ago_s: i64, ms: f64| {
        let start = now_us() - ago_s * 1_000_000;
        let one =
            |nth| placed(pipeline(name, &[("forward", ms)]), first_trace + nth, start + nth as i64);
        server.insert("otel_traces", &Vec::from_iter((0..100).flat_map(one)), false);
    };
    insert("past", 1, 900, 500.0);
    let folder = Folder::with(&[("budget.toml", b"version = 1\nlatency = { p99 = '100ms' }")]);
    let (mut process, url) =
        serve(&server.url, &["--budget", &folder.path("budget.toml"), "--window", "20s"]);
    let alerts = || text(&format!("{url}/api/v1/alerts"));
    process.wait_until(|_| !alerts().contains(r#""evaluated_at":null"#));
    insert("long", 1000, 310, 300_000.0);
    insert("late", 2000, 600, 500.0);
    for name in ["long", "late"] {
        process.wait_until(|_| alerts().contains(&format!(r#""endpoint":"{name}""#)));
    }
    assert!(!alerts().contains("past"), "{}", alerts());
    let count = r#"request_duration_seconds_count{service="api",endpoint="long"} 100"#;
    process.wait_until(|_| text(&format!("{url}/metrics")).contains(count));
}
