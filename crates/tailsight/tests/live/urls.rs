//! A live page or a Prometheus server as an input.

use serde_json::{Value, json};

use super::mock::{Answer, Mock, Request, busy_triton, ok, status};
use crate::support::*;

const START: i64 = 1_767_225_600;

fn watch(url: &str, flags: &[&str]) -> Run {
    tailsight(&[&["metrics", "--json", url, "--duration", "100ms"], flags].concat())
}

#[track_caller]
fn assert_queue_is_3_ms(report: &Value) {
    assert_close(&named(&report["series"][0]["stages"], "queue")["mean_ms"], 3.0, 1e-9);
}

fn form_value(request: &Request, key: &str) -> String {
    let url = reqwest::Url::parse(&format!("form:?{}", request.body)).unwrap();
    url.query_pairs().find(|(name, _)| name == key).unwrap().1.into_owned()
}

/// Has a sample every 15 s, of one request a second, and refuses windows of over 20 minutes.
fn prometheus(request: &Request) -> Answer {
    let success =
        |data| ok(json!({"status": "success", "data": data, "warnings": ["one store is down"]}));
    let names = ["nv_inference_request_success", "nv_inference_queue_duration_us"];
    if request.path() == "/prom/api/v1/label/__name__/values" {
        return success(json!([names[0], names[1], "go_goroutines", "process_start_time_seconds"]));
    } else if request.body.is_empty() {
        return success(json!({"resultType": "scalar", "result": [0, "1"]}));
    }
    let query = form_value(request, "query");
    let window_ms: f64 = query.rsplit('[').next()?.trim_end_matches("ms]").parse().ok()?;
    if window_ms > 1_200_000.0 {
        return status("422 No", json!({"status": "error", "error": "too many samples"}));
    }
    let end: f64 = form_value(request, "time").parse().ok()?;
    let is_asked = |second: &i64| (0.0..window_ms / 1e3).contains(&(end - (START + second) as f64));
    let series = |(name, each): (&str, i64)| {
        let seconds = (0..20_000).step_by(15).filter(is_asked);
        let values: Vec<_> =
            seconds.map(|at| json!([START + at, (at * each).to_string()])).collect();
        let labels = json!({"__name__": name, "model": "embed", "instance": "10.0.0.1:8002"});
        json!({"metric": labels, "values": values})
    };
    let result = names.into_iter().zip([1, 3000]).filter(|(name, _)| query.contains(name));
    success(json!({"resultType": "matrix", "result": result.map(series).collect::<Vec<_>>()}))
}

#[test]
fn a_live_page_is_scraped_a_few_times_and_mixes_with_files() {
    let target = Mock::start(busy_triton());
    let report = watch(&target.at("/metrics"), &[]).json();
    assert_queue_is_3_ms(&report);
    assert_close(
        &report["series"][0]["requests"],
        10.0 * (target.requests().len() - 1) as f64,
        0.0,
    );

    let traces = "examples/embedding-service.otlp.jsonl.gz";
    let report = analyze(&[traces, &target.at("/metrics"), "--duration", "100ms"]);
    assert_eq!(items(&report["input"]["formats"]).len(), 2);
}

#[test]
fn a_page_may_have_any_path_but_must_not_be_a_web_page() {
    let page = busy_triton();
    let target = Mock::start(move |request| match request.path() {
        "/stats" => page(request),
        "/login" => ok("<!doctype html>"),
        _ => status("404 No", ""),
    });
    assert_queue_is_3_ms(&watch(&target.at("/stats"), &[]).json());
    assert_contains(&watch(&target.at("/login"), &[]).error(), "a web page, not with metrics");
    assert_contains(&watch(&target.at("/metrics"), &[]).error(), "answered 404 Not Found");
}

#[test]
fn a_private_authority_is_trusted_only_with_its_file() {
    let (target, authority) = Mock::with_tls(busy_triton());
    let (_, stranger) = Mock::with_tls(busy_triton());
    let files = Folder::with(&[
        ("ca", authority.as_bytes()),
        ("other", stranger.as_bytes()),
        ("text", b"x"),
    ]);
    let with = |file| watch(&target.at("/metrics"), &["--ca-file", &files.path(file)]);
    assert_contains(&watch(&target.at("/metrics"), &[]).error(), "--ca-file");
    assert_contains(&with("other").error(), "certificate");
    assert_contains(&with("text").error(), "holds no certificate");
    assert!(target.requests().is_empty());
    assert_queue_is_3_ms(&with("ca").json());
}

#[test]
fn a_redirect_is_followed_only_within_its_origin() {
    let elsewhere = Mock::start(busy_triton());
    let (page, away) = (busy_triton(), elsewhere.at("/metrics"));
    let target = Mock::start(move |request| match request.path() {
        // As vLLM does.
        "/metrics" => status("307 Moved\r\nlocation: /metrics/", ""),
        "/metrics/" if request.head.contains("x-key: 1") => page(request),
        _ => status(&format!("302 Moved\r\nlocation: {away}"), ""),
    });
    assert_queue_is_3_ms(&watch(&target.at("/metrics"), &["--header", "X-Key: 1"]).json());
    let message = watch(&target.at("/old/metrics"), &["--header", "X-Key: 1"]).error();
    assert_contains(&message, &format!("It redirects to {}/metrics", elsewhere.url));
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn a_range_is_split_until_prometheus_takes_it_and_nothing_is_lost() {
    let server = Mock::start(prometheus);
    let range = ["--from", "2026-01-01T00:00:00Z", "--to", "2026-01-01T03:00:01Z"];
    let run = watch(&server.at("/prom/"), &range);
    assert_contains(&run.stderr, "may have left samples out. It says: one store is down");
    let report = run.json();
    assert_queue_is_3_ms(&report);
    assert_close(&report["series"][0]["requests"], 10_800.0, 0.0);

    let requests = server.requests();
    let queries =
        requests.iter().filter(|it| !it.body.is_empty()).map(|it| form_value(it, "query"));
    let queries = queries.collect::<String>();
    assert!(!queries.contains("go_goroutines"), "{queries}");
    assert_contains(&queries, r#"process_start_time_seconds",instance=~"10\\.0\\.0\\.1:8002"}"#);
}

#[test]
fn prometheus_needs_a_range_and_its_refusal_is_passed_on() {
    let server = Mock::start(prometheus);
    assert_contains(&watch(&server.at("/prom"), &[]).error(), "Give --since 1h");
    let overloaded = Mock::start(|request| match request.body.as_str() {
        "" => prometheus(request),
        _ => status("422 No", json!({"error": "too many samples"})),
    });
    let message = watch(&overloaded.at("/prom"), &["--since", "1h"]).error();
    assert_contains(&message, "It says: too many samples");
}
