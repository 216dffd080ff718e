//! A mapped flat table on two real shards.

use serde_json::json;

use super::rows::{analyze_file, embedding_service, of_service, texts};
use super::samples::queueing_service;
use super::served::serve;
use super::servers::{Shards, json_rows, query};
use super::{HOSTILE, analyze_day, assert_same_diagnosis, run_on_day};
use crate::client::get;
use crate::support::spans::{EPOCH_US, Span};
use crate::support::{Folder, assert_contains};

const MAPPING: &str = r#"
[clickhouse]
table = "all_spans"

[clickhouse.columns]
trace_id = "trace"
span_id = "id"
parent_id = "parent"
name = "op"
service = "app"
start = "began_us"
end = "ended_us"
time_unit = "us"
attributes = ["batch_id", "input_tokens"]
"#;

/// The spans of a trace go to both shards, and one in seven is on each.
fn insert(shards: &Shards, spans: &[Span]) {
    for (shard, url) in shards.urls.iter().enumerate() {
        query(
            url,
            &[],
            "CREATE TABLE spans (trace String, id UInt64, parent UInt64, op String, app String, \
             began_us Int64, ended_us Int64, batch_id Nullable(String), input_tokens Nullable(String)) \
             ENGINE = MergeTree ORDER BY (app, began_us)",
        );
        let row = |span: &Span| {
            let attributes = texts(span);
            json!({
                "trace": format!("{:032x}", span.trace), "id": span.id, "parent": span.parent,
                "op": span.name, "app": span.service,
                "began_us": EPOCH_US + span.start_us, "ended_us": EPOCH_US + span.end_us,
                "batch_id": attributes.get("batch.id"), "input_tokens": attributes.get("gen_ai.usage.input_tokens"),
            })
        };
        let own = spans.iter().enumerate().filter(|(nth, _)| nth % 2 == shard || nth % 7 == 0);
        query(
            url,
            &[],
            &format!(
                "INSERT INTO spans FORMAT JSONEachRow\n{}",
                json_rows(own.map(|it| row(it.1)))
            ),
        );
    }
    query(
        &shards.urls[0],
        &[],
        "CREATE TABLE all_spans AS spans ENGINE = Distributed(two, default, spans)",
    );
}

#[test]
#[ignore = "needs ClickHouse"]
fn two_shards_give_the_diagnosis_of_the_file_and_one_alone_gives_none() {
    let (mut shards, spans) = (Shards::start(), embedding_service());
    let busy = of_service(&queueing_service(12_000, false), HOSTILE);
    insert(&shards, &[&spans[..], &busy].concat());
    let folder = Folder::with(&[("tailsight.toml", MAPPING.as_bytes())]);
    let (config, reader) =
        (folder.path("tailsight.toml"), shards.urls[0].replace("//", "//reader@"));
    for (service, spans, size) in
        [("api", &spans, "500000"), ("api", &spans, "4000"), (HOSTILE, &busy, "2400")]
    {
        let report =
            analyze_day(&reader, &["--config", &config, "--service", service, "--max-spans", size]);
        assert_same_diagnosis(&report, &analyze_file(spans, &[]));
    }

    shards.stop_second();
    for user in ["reader", "lenient"] {
        let run = run_on_day(
            "analyze",
            &shards.urls[0],
            &["--config", &config],
            &[("CLICKHOUSE_USER", user)],
        );
        assert_contains(
            &run.error(),
            &format!("cannot reach shard 2 ({})", shards.native_addresses[1]),
        );
    }
}

#[test]
#[ignore = "needs ClickHouse"]
fn serve_does_not_wait_for_a_shard_that_hangs() {
    let shards = Shards::start();
    insert(&shards, &queueing_service(100, false));
    let folder = Folder::with(&[("tailsight.toml", MAPPING.as_bytes())]);
    let (_process, url) = serve(&shards.urls[0], &["--config", &folder.path("tailsight.toml")]);
    let endpoints = || get(&format!("{url}/api/v1/endpoints")).unwrap();
    assert_eq!(endpoints().status, 200);
    shards.freeze_second();
    assert_contains(&String::from_utf8_lossy(&endpoints().body), "does not answer");
}
