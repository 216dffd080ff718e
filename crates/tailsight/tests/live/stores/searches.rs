//! Jaeger and Tempo, whose searches are cut off at a limit.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};

use super::rows::{analyze_file, embedding_service, of_service};
use super::servers::Jaeger;
use super::{HOSTILE, analyze_day, assert_same_diagnosis, run_on_day};
use crate::client::get;
use crate::mock::{Answer, Mock, Request, ok, status};
use crate::support::spans::{EPOCH_US, Span, jaeger, otlp, pipeline, requests};
use crate::support::{Folder, analyze, assert_close, assert_contains, number, repairs, tailsight};

pub fn parameter(request: &Request, name: &str) -> String {
    let url = format!("http://host{}", request.head.split(' ').nth(1).unwrap());
    let url = reqwest::Url::parse(&url).unwrap();
    url.query_pairs().find(|(key, _)| key == name).map_or(String::new(), |(_, it)| it.into())
}

fn by_trace(spans: &[Span]) -> BTreeMap<u64, Vec<Span>> {
    let mut traces = BTreeMap::<u64, Vec<Span>>::new();
    spans.iter().for_each(|span| traces.entry(span.trace).or_default().push(span.clone()));
    traces
}

/// Of the traces that ran between `start` and `end`, the quickest: as unfair a part as can be.
fn found<'a>(
    traces: &'a BTreeMap<u64, Vec<Span>>,
    request: &Request,
    unit_us: i64,
    cap: usize,
) -> Vec<(&'a Span, &'a [Span])> {
    let [start, end, limit] =
        ["start", "end", "limit"].map(|it| parameter(request, it).parse::<i64>().unwrap());
    let window = start * unit_us - EPOCH_US..=end * unit_us - EPOCH_US;
    let rooted =
        traces.values().map(|it| (it.iter().find(|span| span.parent == 0).unwrap(), &it[..]));
    let mut found: Vec<_> = rooted.filter(|(root, _)| window.contains(&root.start_us)).collect();
    found.sort_by_key(|(root, _)| root.end_us - root.start_us);
    found.truncate(cap.min(limit as usize));
    found
}

/// It returns at most `cap` traces, whatever it is asked for.
pub fn old_jaeger(spans: &[Span], cap: usize) -> impl Fn(&Request) -> Answer + Send + 'static {
    let traces = by_trace(spans);
    let written = |(root, spans): (&Span, &[Span])| {
        let parts: Value = serde_json::from_str(&jaeger(spans)).unwrap();
        let spans: Vec<_> =
            parts["data"].as_array().unwrap().iter().map(|it| &it["spans"][0]).collect();
        json!({"traceID": format!("{:x}", root.trace), "spans": spans, "processes": parts["data"][0]["processes"]})
    };
    move |request| match request.path() {
        "/api/services" => ok(json!({"data": ["api", "jaeger-query"]})),
        "/api/traces" => {
            let data: Vec<_> = found(&traces, request, 1, cap).into_iter().map(written).collect();
            ok(json!({"data": data, "errors": null}))
        }
        _ => ok("<!doctype html>"),
    }
}

pub fn tempo(spans: &[Span]) -> impl Fn(&Request) -> Answer + Send + 'static {
    let traces = by_trace(spans);
    move |request| match request.path() {
        "/api/echo" => ok("echo"),
        "/api/search" => {
            let traceql = parameter(request, "q");
            let name = traceql.strip_prefix("{resource.service.name=").unwrap().strip_suffix('}');
            let name: String = serde_json::from_str(name.unwrap()).unwrap();
            let found = found(&traces, request, 1_000_000, usize::MAX).into_iter();
            let summary = |(root, _): (&Span, _)| {
                let start = format!("{}000", EPOCH_US + root.start_us);
                json!({"traceID": format!("{:x}", root.trace), "startTimeUnixNano": start})
            };
            ok(
                json!({"traces": found.filter(|it| it.0.service == name).map(summary).collect::<Vec<_>>()}),
            )
        }
        path => {
            let id =
                path.strip_prefix("/api/traces/").and_then(|id| u64::from_str_radix(id, 16).ok());
            let Some(spans) = id.and_then(|id| traces.get(&id)) else {
                return status("404 Not Found", "");
            };
            let batch =
                |line| serde_json::from_str::<Value>(line).unwrap()["resourceSpans"][0].take();
            ok(json!({"batches": otlp(spans).lines().map(batch).collect::<Vec<_>>()}))
        }
    }
}

/// One in twenty is slow in `fetch`.
pub fn small_service(count: u64) -> Vec<Span> {
    let fetch_ms = |nth: u64| if nth % 20 == 7 { 90.0 } else { 5.0 + (nth % 7) as f64 };
    requests(count, |nth| pipeline("GET /", &[("fetch", fetch_ms(nth)), ("infer", 10.0)]))
}

#[test]
#[ignore = "needs Jaeger"]
fn a_real_jaeger_gives_the_diagnosis_of_the_file_through_either_api() {
    let spans = embedding_service();
    let server = Jaeger::start_with(&[&spans[..], &of_service(&spans[..500], HOSTILE)].concat());
    let (expected, report) =
        (analyze_file(&spans, &[]), analyze_day(&server.url, &["--service", "api"]));
    assert_same_diagnosis(&report, &expected);
    assert_eq!((&report["input"]["spans"], repairs(&report)), (&json!(6000), repairs(&expected)));

    let url = server.url.clone();
    let without_v3 = Mock::start(move |request| match request.head.split(' ').nth(1).unwrap() {
        path if path.starts_with("/api/v3") => status("404 Not Found", ""),
        path => ok(String::from_utf8(get(&format!("{url}{path}")).unwrap().body).unwrap()),
    });
    assert_same_diagnosis(&analyze_day(&without_v3.url, &["--service", "api"]), &expected);
    assert!(without_v3.requests().iter().any(|request| request.path() == "/api/traces"));

    for url in [&server.url, &without_v3.url] {
        assert_eq!(analyze_day(url, &["--service", HOSTILE])["input"]["spans"], 500);
    }
    assert_contains(
        &run_on_day("analyze", &server.url, &[], &[]).error(),
        "Give --service NAME. It has: api",
    );
    let unknown = run_on_day("analyze", &server.url, &["--service", "apii"], &[]).error();
    assert_contains(&unknown, "has no traces of \"apii\" from 2026-01-01");
}

#[test]
fn a_limit_that_the_server_keeps_quiet_about_loses_no_trace() {
    let spans = small_service(700);
    let report = analyze_day(&Mock::start(old_jaeger(&spans, 60)).url, &[]);
    assert_same_diagnosis(&report, &analyze_file(&spans, &[]));
    assert_eq!((&report["input"]["spans"], repairs(&report)), (&json!(2100), vec![]));
}

#[test]
fn a_moment_that_no_search_can_cover_is_an_error() {
    let at_once =
        |it: Span| Span { start_us: it.start_us % 1_000_000, end_us: it.end_us % 1_000_000, ..it };
    let mut spans = small_service(200);
    spans.extend(of_service(&small_service(100), "api").into_iter().map(at_once));
    let error = run_on_day("analyze", &Mock::start(old_jaeger(&spans, 60)).url, &[], &[]).error();
    assert_contains(&error, "than one search returns, and a part of them would be no fair sample");
}

#[test]
fn too_many_traces_are_read_in_weighted_slices() {
    let server = Mock::start(old_jaeger(&small_service(3600), usize::MAX));
    let hour = ["--from", "2026-01-01T00:00:00Z", "--to", "2026-01-01T01:00:00Z"];
    let report = analyze(&[&[server.url.as_str(), "--max-spans", "3000"], &hour[..]].concat());
    let group = &report["groups"][0];
    assert!(number(&report["input"]["spans"]) < 3500.0, "{}", report["input"]);
    assert_close(&group["estimated_requests"], 3600.0, 100.0);
    assert_eq!(
        (&group["latency_ms"]["p99"], &group["stages"][0]["name"]),
        (&json!(100.0), &json!("fetch"))
    );
    assert_contains(&group["caveats"].to_string(), "estimates from a part of the time");
    assert_contains(&report["input"]["problems"].to_string(), "between them are not seen");
}

#[test]
fn tempo_is_searched_by_an_escaped_service_and_busy_answers_are_retried() {
    let spans = of_service(&small_service(600), HOSTILE);
    let (answer, calls) = (tempo(&spans), AtomicU64::new(0));
    let server = Mock::start(move |request| match calls.fetch_add(1, Ordering::Relaxed) {
        0 | 30 => status("429 Too Many Requests\r\nretry-after: 0", ""),
        200 => status("500 Internal Server Error", ""),
        400 => None,
        _ => answer(request),
    });
    let report = analyze_day(&server.url, &["--service", HOSTILE]);
    assert_same_diagnosis(&report, &analyze_file(&spans, &[]));
    assert_eq!(report["input"]["formats"][0]["format"], "Tempo");
}

#[test]
fn a_partial_answer_is_an_error() {
    let server = Mock::start(|request| match request.path() {
        "/api/v3/services" => ok(json!({"services": ["api"]})),
        _ => ok(json!({"result": {}}).to_string()
            + &json!({"error": {"message": "shard lost"}}).to_string()),
    });
    assert_contains(
        &run_on_day("analyze", &server.url, &[], &[]).error(),
        "only a part of its answer",
    );
    assert_contains(
        &tailsight(&["analyze", &server.url]).error(),
        "is a Jaeger, which needs a time range",
    );
    assert_contains(&run_on_day("metrics", &server.url, &[], &[]).error(), "only traces are read");
}

#[test]
fn headers_come_from_a_file_or_the_environment_and_are_never_shown() {
    let answer = old_jaeger(&small_service(200), usize::MAX);
    let server = Mock::start(move |request| match parameter(request, "service").as_str() {
        _ if !request.head.contains("authorization: Bearer s3cret-token") => {
            status("401 Unauthorized", "")
        }
        "echo" => status("400 Bad Request", &request.head),
        _ => answer(request),
    });
    let saved = "\u{feff}# The token\r\nAuthorization: Bearer s3cret-token\r\n\r\n";
    let folder = Folder::with(&[("headers", saved.as_bytes()), ("bare", b"\ns3cret-token")]);
    let [file, bare] = ["headers", "bare"].map(|name| format!("@{}", folder.path(name)));
    let variable = [("TAILSIGHT_HEADERS", "X-Scope-OrgID: a\nAuthorization: Bearer s3cret-token")];
    let run = |flags: &[&str], variables| run_on_day("analyze", &server.url, flags, variables);
    let outputs = [
        (run(&["--header", &file], &[]).text(), "200 requests"),
        (run(&[], &variable).text(), "200 requests"),
        (run(&["--service", "echo"], &variable).error(), "answered 400"),
        (run(&["--header", &bare], &[]).error(), "line 2 of"),
        (run(&[], &[]).error(), "Check the credentials"),
    ];
    for (output, expected) in outputs {
        assert_contains(&output, expected);
        assert!(!output.contains("s3cret"), "{output}");
    }
}
