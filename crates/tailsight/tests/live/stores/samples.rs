//! Tables that are too large to fetch: a sample and a few slices must say what all of it would.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::rows::analyze_file;
use super::servers::Chdb;
use super::{analyze_day, assert_same_diagnosis, run_on_day};
use crate::support::spans::{Span, span};
use crate::support::{
    Folder, analyze, assert_close, assert_contains, items, named, number, tailsight,
};

/// One worker, whose queue grows either behind rare long jobs or in one short burst of arrivals.
pub fn queueing_service(count: u64, has_long_jobs: bool) -> Vec<Span> {
    let mut dice = Xoshiro256PlusPlus::seed_from_u64(1);
    let (mut arrived, mut free, mut spans) = (1000.0f64, 0.0f64, Vec::new());
    for trace in 1..=count {
        let is_burst =
            !has_long_jobs && (count * 7 / 10..count * 7 / 10 + count / 80).contains(&trace);
        arrived += dice.random_range(0.0..if is_burst { 12.0 } else { 60.0 });
        let is_long = has_long_jobs && dice.random_bool(0.002);
        let began = free.max(arrived);
        free = began + if is_long { 400.0 } else { dice.random_range(8.0..10.0) };
        let stages = [
            (1, 0, "POST /rank", arrived, free),
            (2, 1, "queue", arrived, began),
            (3, 1, "infer", began, free),
        ];
        spans.extend(stages.map(|(id, parent, name, from, to)| Span {
            trace,
            ..span(id, parent, name, from, to)
        }));
    }
    spans
}

#[test]
#[ignore = "needs chDB"]
fn a_fleet_s_sample_finds_the_padding_and_serves_every_command() {
    let budget = b"version = 1\n[[group]]\nname = 'POST /embed'\nlatency = { p99 = '20ms' }";
    let (server, folder) = (Chdb::start(), Folder::with(&[("budget.toml", budget)]));
    server.insert_fleet(40_000, 2);
    server.write_parquet("SELECT * FROM otel_traces", &folder.path("all.parquet"), "zstd");
    let whole = analyze(&[folder.path("all.parquet")]);
    let report = analyze_day(&server.url, &["--max-spans", "12000"]);
    assert_same_diagnosis(&report, &whole);
    let (group, whole) = (&report["groups"][0], &whole["groups"][0]);
    assert_eq!(
        (&group["findings"][0]["cause"], &group["findings"][0]["evidence"]),
        (&json!("padding"), &json!("direct"))
    );
    assert!(number(&report["input"]["spans"]) < 15_000.0, "{}", report["input"]);
    assert_close(&group["tail_excess_ms"], number(&whole["tail_excess_ms"]), 1.0);
    assert_close(
        &group["workers"][0]["busy_share"],
        number(&whole["workers"][0]["busy_share"]),
        0.05,
    );

    let run = |command, flags: &[&str]| {
        run_on_day(
            command,
            &server.url,
            &[&["--max-spans", "12000", "--json"], flags].concat(),
            &[],
        )
    };
    let ordinary =
        String::from_utf8(server.run("SELECT lower(hex(sipHash128(toUInt64(12345))))")).unwrap();
    let explained = run("explain", &["--request", &ordinary[..12]]).json();
    assert_eq!(explained["request"]["trace_id"], ordinary.trim());
    assert_eq!(items(&explained["request"]["company"][0]["batch_mates"]).len(), 3);

    let halves = run("diff", &["--split", "2026-01-01T00:02:24Z"]).json();
    let of_all = tailsight(&[
        "diff",
        &folder.path("all.parquet"),
        "--json",
        "--split",
        "2026-01-01T00:02:24Z",
    ]);
    let change = number(&of_all.json()["groups"][0]["change_ms"]["p99"]);
    assert_close(&halves["groups"][0]["change_ms"]["p99"], change, 0.3);
    let checked = run("check", &["--budget", &folder.path("budget.toml")]);
    assert_eq!(checked.code, Some(1));
    assert_contains(&checked.stdout, "These requests are a sample");
    let predicted = run("whatif", &["--speedup", "forward=2"]).json();
    assert_contains(
        &predicted["input"]["problems"].to_string(),
        "only the requests from 2026-01-01T00:0",
    );
    assert_eq!(predicted["input"]["sampling"]["weighted_requests"], 0);
    assert!(
        number(&predicted["predictions"][0]["latency_ms"]["p50"])
            < number(&whole["latency_ms"]["p50"])
    );
}

#[test]
#[ignore = "needs chDB"]
fn queues_are_explained_from_slices_even_after_one_short_burst() {
    let server = Chdb::start();
    for (has_long_jobs, cause) in [(true, "head_of_line"), (false, "saturation")] {
        let spans = queueing_service(20_000, has_long_jobs);
        server.create(cause);
        server.insert(cause, &spans, false);
        let whole = analyze_file(&spans, &[]);
        assert_eq!(whole["groups"][0]["findings"][0]["cause"], cause);
        for size in ["3500", "12000"] {
            assert_same_diagnosis(
                &analyze_day(&server.url, &["--table", cause, "--max-spans", size]),
                &whole,
            );
        }
    }
}

#[test]
#[ignore = "needs chDB"]
fn requests_inside_other_services_traces_keep_their_linked_batches() {
    let (mut spans, mut dice) = (Vec::new(), Xoshiro256PlusPlus::seed_from_u64(2));
    for trace in 1..=3000 {
        let at = trace as f64 * 500.0;
        let work =
            dice.random_range(10.0..14.0f64) * if dice.random_bool(0.03) { 9.0 } else { 1.0 };
        let calls =
            [(2, "POST /score", 0.0, work), (3, "GET /flags", 200.0, dice.random_range(1.0..2.0))];
        spans.push(Span { trace, ..span(1, 0, "GET /page", at, at + 300.0).service("web") });
        for (id, name, after, length) in calls.into_iter().take(if trace % 50 == 0 { 2 } else { 1 })
        {
            spans.push(Span {
                trace,
                ..span(id, 1, name, at + after + 1.0, at + after + length + 3.0).kind("server")
            });
        }
        let batch = span(1, 0, "forward", at + 2.0, at + 2.0 + work).kind("internal");
        spans.push(Span { trace: trace + 10_000, links: vec![(trace, 2)], ..batch });
    }
    let server = Chdb::start();
    server.insert("otel_traces", &spans, false);
    let whole = analyze_file(&spans, &["--service", "api"]);
    let report = analyze_day(&server.url, &["--service", "api", "--max-spans", "2000"]);
    assert_same_diagnosis(&report, &whole);
    assert_eq!(report["groups"][0]["stages"][0]["name"], "forward");
    assert_close(&named(&report["groups"], "GET /flags")["estimated_requests"], 60.0, 1e-6);
}
