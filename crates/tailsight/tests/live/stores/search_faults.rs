//! What a search API, or a proxy in front of it, must not get away with.

use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::json;

use super::rows::embedding_service;
use super::run_on_day;
use super::searches::{old_jaeger, parameter, small_service, tempo};
use crate::mock::{Mock, Request, ok, status};
use crate::support::spans::{EPOCH_US, Span};
use crate::support::{Folder, analyze, assert_close, assert_contains, tailsight};

#[test]
fn only_jaeger_s_own_not_found_means_no_traces() {
    let searches = AtomicU64::new(0);
    let server = Mock::start(move |request| match request.path() {
        "/api/v3/services" => ok(json!({"services": ["api"]})),
        _ if parameter(request, "query.service_name") == "gone"
            || searches.fetch_add(1, Ordering::Relaxed) == 2 =>
        {
            status("404 Not Found\r\nretry-after: 0", "no such route")
        }
        _ => status("404 Not Found", json!({"error": {"httpCode": 404, "message": "None"}})),
    });
    let error = |service| run_on_day("analyze", &server.url, &["--service", service], &[]).error();
    assert_contains(&error("api"), "has no traces of \"api\"");
    assert_contains(&error("gone"), "answered 404: no such route");
}

#[test]
fn tempo_is_never_asked_about_its_newest_half_minute() {
    let now = || tailsight_collect::now() / 1_000_000_000;
    let shift = (now() - 300) * 1_000_000 - EPOCH_US;
    let recent = |it: Span| Span { start_us: it.start_us + shift, end_us: it.end_us + shift, ..it };
    let answer = tempo(&Vec::from_iter(small_service(300).into_iter().map(recent)));
    let server = Mock::start(move |request| match parameter(request, "end").parse::<i64>() {
        Ok(end) if request.path() == "/api/search" && end > now() - 30 => status("400 No", ""),
        _ => answer(request),
    });
    let flags = |since| [server.url.as_str(), "--service", "api", "--since", since];
    let report = analyze(&flags("10m"));
    assert_close(&report["groups"][0]["requests"], 275.0, 11.0);
    assert_contains(&report["input"]["problems"].to_string(), "the newest 35 s");
    let too_recent = tailsight(&[&["analyze"], &flags("20s")[..]].concat()).error();
    assert_contains(&too_recent, "Take a longer range");
}

#[test]
fn the_neighbours_of_slices_do_not_crowd_out_their_tail() {
    let server = Mock::start(old_jaeger(&embedding_service(), usize::MAX));
    let range = ["--from", "2026-01-01T00:00:00Z", "--to", "2026-01-01T00:00:52Z"];
    let report = analyze(&[&[server.url.as_str(), "--max-spans", "4000"], &range[..]].concat());
    assert_contains(&report["input"]["problems"].to_string(), "slices of time");
    assert_eq!(report["groups"][0]["findings"][0]["cause"], "padding");
}

#[test]
fn credentials_that_a_server_quotes_are_not_shown_in_any_spelling() {
    let quoting = |request: &Request| {
        let header = request.head.lines().find(|line| line.starts_with("authorization"));
        // So long that a token would be cut in two.
        let words = format!("{} {}", "x".repeat(268), header.unwrap_or_default());
        status("400 Bad Request", json!({"error": words}))
    };
    let server = Mock::start(move |request| match request.path() {
        "/jaeger/api/services" => ok(json!({"data": ["api"]})),
        "/clickhouse/ping" => ok("Ok.\n"),
        _ => quoting(request),
    });
    let token = [("TAILSIGHT_HEADERS", "Authorization: Bearer s3cret-token-of-some-length")];
    let login = [("CLICKHOUSE_USER", "me"), ("CLICKHOUSE_PASSWORD", "s3cret-words")];
    let mut runs = vec![(server.at("/clickhouse"), &login[..])];
    for url in ["/other", "/jaeger", "/clickhouse"].map(|path| server.at(path)) {
        runs.extend([(url.replace("//", "//me:s3cret-words@"), &[][..]), (url, &token[..])]);
    }
    for (url, variables) in runs {
        let error = run_on_day("analyze", &url, &[], variables).error();
        assert_contains(&error, "xxx authorization: B");
        assert!(!error.contains("s3cret") && !error.contains("bWU6czNj"), "{error}");
    }
}

#[test]
fn slices_of_time_cannot_show_that_a_limit_holds() {
    let server = Mock::start(old_jaeger(&small_service(3600), usize::MAX));
    for (limit, verdict) in [("200ms", "may be broken between them"), ("50ms", "is over")] {
        let budget = format!("version = 1\n[[group]]\nname = 'GET /'\nlatency.p99 = '{limit}'");
        let folder = Folder::with(&[("budget.toml", budget.as_bytes())]);
        let hour = ["--from", "2026-01-01T00:00:00Z", "--to", "2026-01-01T01:00:00Z"];
        let budget = ["--budget", &folder.path("budget.toml"), "--max-spans", "3000", "--json"];
        let run = tailsight(&[&["check", server.url.as_str()], &hour[..], &budget[..]].concat());
        assert_eq!(run.code, Some(1), "{}", run.stderr);
        assert_contains(&run.stdout, verdict);
    }
}

#[test]
fn a_trace_over_tempos_size_limit_loses_no_other() {
    let answer = tempo(&small_service(100));
    let server = Mock::start(move |request| match request.path() {
        path if [1, 50].iter().any(|id| path == format!("/api/traces/{id:032x}")) => {
            status("422 Unprocessable Entity", "trace exceeds max size (max bytes: 5000000)")
        }
        _ => answer(request),
    });
    let report = super::analyze_day(&server.url, &["--service", "api"]);
    assert_eq!(report["groups"][0]["requests"], 98);
    assert_contains(&report["input"]["problems"].to_string(), "2 traces of up to");
}
