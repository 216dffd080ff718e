//! Ways in which a part of a ClickHouse table could say what the whole does not.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::rows::analyze_file;
use super::samples::queueing_service;
use super::servers::Chdb;
use super::{analyze_day, assert_same_diagnosis, run_on_day};
use crate::support::spans::{Span, pipeline, requests, span};
use crate::support::{Folder, assert_close, assert_contains, items, tailsight};

#[test]
#[ignore = "needs chDB"]
fn batches_that_another_service_links_to_a_request_are_fetched() {
    let (mut spans, mut dice) = (Vec::new(), Xoshiro256PlusPlus::seed_from_u64(3));
    for trace in 1..=2000 {
        let at = trace as f64 * 200.0;
        let work = dice.random_range(10.0..14.0f64) * if trace % 33 == 0 { 9.0 } else { 1.0 };
        spans.push(Span { trace, ..span(1, 0, "POST /score", at, at + work + 3.0) });
        let batch = span(1, 0, "forward", at + 2.0, at + 2.0 + work).kind("internal");
        spans.push(Span { trace: trace + 10_000, links: vec![(trace, 1)], ..batch.service("gpu") });
    }
    let server = Chdb::start();
    server.insert("otel_traces", &spans, false);
    let whole = analyze_file(&spans, &["--service", "api"]);
    for size in ["500000", "1000"] {
        let report = analyze_day(&server.url, &["--service", "api", "--max-spans", size]);
        assert_same_diagnosis(&report, &whole);
    }
}

#[test]
#[ignore = "needs chDB"]
fn rare_failures_that_only_a_code_shows_are_drawn() {
    let request = |nth: u64| {
        let mut spans = pipeline("POST /rank", &[("infer", 10.0 + (nth % 7) as f64)]);
        spans[0] = match nth % 600 {
            7 => spans[0].clone().with("http.response.status_code", 429),
            307 => spans[0].clone().with("rpc.grpc.status_code", 14),
            _ => spans[0].clone().with("http.response.status_code", 200),
        };
        spans
    };
    let server = Chdb::start();
    server.insert("otel_traces", &requests(6000, request), false);
    let failures = &analyze_day(&server.url, &["--max-spans", "1200"])["groups"][0]["failures"];
    assert_eq!(failures["rejected"], 20);
    assert_close(&failures["share"], 20.0 / 6000.0, 0.001);
}

#[test]
#[ignore = "needs chDB"]
fn a_few_slices_of_slow_moments_do_not_stand_for_the_calm_ones() {
    let mut dice = Xoshiro256PlusPlus::seed_from_u64(4);
    let (mut arrived, mut free, mut spans) = (1000.0f64, 0.0f64, Vec::new());
    for trace in 1..=6000 {
        arrived += dice.random_range(0.0..60.0);
        let began = free.max(arrived);
        free = began + dice.random_range(8.0..10.0) + (200.0 - began % 10_000.0).max(0.0);
        let stages = [
            span(1, 0, "POST /rank", arrived, free),
            span(2, 1, "queue", arrived, began),
            span(3, 1, "infer", began, free),
        ];
        spans.extend(stages.map(|it| Span { trace, ..it }));
    }
    let server = Chdb::start();
    server.insert("otel_traces", &spans, false);
    for size in ["1000", "1050", "1100", "1200", "1400"] {
        let group = &analyze_day(&server.url, &["--max-spans", size])["groups"][0];
        assert!(items(&group["findings"]).iter().all(|it| it["cause"] != "idle_wakeup"), "{size}");
        items(&group["workers"]).iter().for_each(|it| assert_close(&it["busy_share"], 0.32, 0.2));
    }
}

#[test]
#[ignore = "needs chDB"]
fn an_offset_splits_a_sample_as_its_date_does_and_cannot_end_it() {
    let server = Chdb::start();
    server.insert("otel_traces", &queueing_service(3000, true), false);
    let run = |command, to, flags: &[&str]| {
        let range = ["--from", "2026-01-01T00:00:00Z", "--to", to, "--max-spans", "2000"];
        tailsight(&[&[command, server.url.as_str(), "--json"], &range[..], flags].concat())
    };
    let split = |at| run("diff", "2026-01-01T00:01:30Z", &["--split", at]).json()["groups"].take();
    let by_date = split("2026-01-01T00:00:40Z");
    assert_eq!([&split("40s"), &split("-50s")], [&by_date; 2]);
    assert_contains(&run("analyze", "20s", &[]).error(), "--to cannot be an offset");
}

#[test]
#[ignore = "needs chDB"]
fn a_request_is_found_by_its_full_id_in_a_column_of_integers() {
    let server = Chdb::start();
    server.insert("otel_traces", &queueing_service(3000, true), false);
    server.run(
        "CREATE TABLE own ENGINE = MergeTree ORDER BY Timestamp AS SELECT *, \
         reinterpretAsUInt64(reverse(unhex(right(TraceId, 16)))) AS trace FROM otel_traces",
    );
    let mapping = "[clickhouse]\ntable = 'own'\n[clickhouse.columns]\ntrace_id = 'trace'\n\
                   span_id = 'SpanId'\nparent_id = 'ParentSpanId'\nname = 'SpanName'\n\
                   start = 'Timestamp'\nduration = 'Duration'\nduration_unit = 'ns'";
    let folder = Folder::with(&[("config", mapping.as_bytes())]);
    for trace in [77, 1234] {
        let (config, id) = (folder.path("config"), format!("{trace:032x}"));
        let flags = ["--config", &config, "--max-spans", "1000", "--json", "--request", &id];
        let request = &run_on_day("explain", &server.url, &flags, &[]).json()["request"];
        assert_eq!(request["trace_id"], id[16..]);
    }
}
