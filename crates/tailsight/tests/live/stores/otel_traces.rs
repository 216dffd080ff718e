//! The Collector's table, on the current ClickHouse engine.

use serde_json::json;

use super::rows::{analyze_file, embedding_service, of_service};
use super::servers::Chdb;
use super::{HOSTILE, analyze_day, assert_same_diagnosis, run_on_day};
use crate::mock::{Mock, ok};
use crate::support::spans::{pipeline, requests};
use crate::support::{Folder, assert_contains, items, tailsight};

#[test]
#[ignore = "needs chDB"]
fn every_form_of_the_table_gives_the_diagnosis_of_the_file() {
    let (spans, server) = (embedding_service(), Chdb::start());
    let expected = analyze_file(&spans, &[]);
    server.insert("otel_traces", &spans, false);
    server.run("CREATE DATABASE `old one`");
    server.create("`old one`.traces");
    server.insert("`old one`.traces", &[&spans[..], &spans[..2000]].concat(), true);
    server.run(
        "CREATE TABLE as_json ENGINE = MergeTree ORDER BY Timestamp AS SELECT * REPLACE (\
         CAST(toJSONString(SpanAttributes), 'JSON') AS SpanAttributes, \
         CAST(toJSONString(ResourceAttributes), 'JSON') AS ResourceAttributes) FROM otel_traces",
    );
    for table in [&[][..], &["--table", "old one.traces"], &["--table", "as_json"]] {
        for size in ["500000", "4000"] {
            let report = analyze_day(&server.url, &[table, &["--max-spans", size]].concat());
            assert_same_diagnosis(&report, &expected);
            assert_eq!(items(&report["groups"][0]["findings"]).len(), 1, "duplicates are no cause");
        }
    }
}

#[test]
#[ignore = "needs chDB"]
fn a_table_with_nulls_and_raw_ids_is_read_through_a_mapping() {
    let (spans, server) = (embedding_service(), Chdb::start());
    server.insert("otel_traces", &spans, false);
    server.run(
        "CREATE TABLE own ENGINE = MergeTree ORDER BY t AS SELECT toFixedString(unhex(TraceId), 16) AS t, \
         toFixedString(unhex(SpanId), 8) AS s, CAST(nullIf(unhex(ParentSpanId), ''), 'Nullable(FixedString(8))') AS p, \
         toNullable(SpanName) AS n, toDateTime64(Timestamp, 6, 'Asia/Tokyo') AS began, \
         toNullable(Duration / 1e6) AS took, SpanAttributes AS tags FROM otel_traces",
    );
    let mapping = "[clickhouse]\ntable = 'own'\n[clickhouse.columns]\ntrace_id = 't'\nspan_id = 's'\n\
                   parent_id = 'p'\nname = 'n'\nstart = 'began'\nduration = 'took'\nattributes = ['tags']\n";
    let files = [
        ("good", format!("{mapping}duration_unit = 'ms'")),
        ("no unit", mapping.to_owned()),
        ("no column", mapping.replace("'began'", "'begun'")),
        ("no key", format!("{mapping}servce = 'x'")),
    ];
    let folder = Folder::with(&files.each_ref().map(|(name, text)| (*name, text.as_bytes())));
    for size in ["500000", "4000"] {
        let report =
            analyze_day(&server.url, &["--config", &folder.path("good"), "--max-spans", size]);
        assert_same_diagnosis(&report, &analyze_file(&spans, &[]));
    }
    let error = |flags: &[&str]| run_on_day("analyze", &server.url, flags, &[]).error();
    assert_contains(&error(&["--config", &folder.path("no unit")]), "set duration_unit");
    assert_contains(
        &error(&["--config", &folder.path("no column")]),
        "no column \"begun\"; the table has t, s",
    );
    assert_contains(
        &error(&["--config", &folder.path("no key")]),
        "line 11: unknown field `servce`",
    );
    assert_contains(&error(&["--table", "own"]), "under [clickhouse.columns]");
    assert_contains(
        &error(&["--table", "x`; DROP TABLE own"]),
        "It has: default.otel_traces, default.own",
    );
}

#[test]
#[ignore = "needs chDB"]
fn any_service_name_is_found_and_an_empty_answer_says_what_there_is() {
    let server = Chdb::start();
    let mut spans = requests(50, |_| pipeline("GET /", &[("infer", 10.0)]));
    spans[0] = spans[0].clone().with("error", true);
    server.insert("otel_traces", &spans, false);
    server.insert("otel_traces", &of_service(&spans[..40], HOSTILE), true);
    for (service, requests) in [("api", 50), (HOSTILE, 20)] {
        let group = &analyze_day(&server.url, &["--service", service])["groups"][0];
        assert_eq!(
            (&group["requests"], &group["failures"]["errors"]),
            (&json!(requests), &json!(1))
        );
    }
    let unknown = run_on_day("analyze", &server.url, &["--service", "' OR 1 = 1 --"], &[]).error();
    assert_contains(&unknown, "Its services then are: api, it's a");
    let too_late = tailsight(&["analyze", &server.url, "--since", "1h"]).error();
    assert_contains(&too_late, "It has some from 2026-01-01T00:00:00");
}

#[test]
#[ignore = "needs chDB"]
fn the_login_comes_from_the_environment_or_a_file_and_is_never_shown() {
    let server = Chdb::with_login();
    server.insert("otel_traces", &embedding_service(), false);
    let folder = Folder::with(&[("password", b"hunter2-secret\r\n")]);
    let (user, file, page) =
        (("CLICKHOUSE_USER", "reader"), folder.path("password"), folder.path("page.html"));
    let run =
        |url: &str, variables: &[_]| run_on_day("analyze", url, &["--html", &page], variables);
    let outputs = [
        (run(&server.url, &[user, ("CLICKHOUSE_PASSWORD", "hunter2-secret")]).text(), "padding"),
        (run(&server.url, &[user, ("CLICKHOUSE_PASSWORD_FILE", &file)]).text(), "padding"),
        (run(&server.url.replace("//", "//reader:hunter2-secret@"), &[]).text(), "padding"),
        (std::fs::read_to_string(&page).unwrap(), "padding"),
        (
            run(&server.url, &[user, ("CLICKHOUSE_PASSWORD", "hunter2-old")]).error(),
            "refused the login",
        ),
        (
            run(&server.url, &[("CLICKHOUSE_PASSWORD_FILE", "hunter2")]).error(),
            "cannot read the file",
        ),
    ];
    for (output, expected) in outputs {
        assert_contains(&output, expected);
        assert!(!output.contains("hunter2"), "{output}");
    }
}

#[test]
fn a_fault_after_the_first_rows_is_an_error() {
    let server = Mock::start(|request| match request.path() {
        "/ping" => ok("Ok.\n"),
        _ => ok("\0\0Code: 241. DB::Exception: Memory limit exceeded. (MEMORY_LIMIT_EXCEEDED)\n"),
    });
    assert_contains(
        &run_on_day("analyze", &server.url, &[], &[]).error(),
        "refused a query: Memory limit",
    );
}
