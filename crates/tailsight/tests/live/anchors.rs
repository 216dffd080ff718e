//! Reading a recording's folder, and putting Triton's trace file on the wall clock.

use serde_json::{Value, json};

use crate::support::*;

/// Written in version 1 of the format, and never to be changed. Its anchor ties 500 s to the start
/// of 2026, and holds for ten seconds.
const VERSION_1: &str = "crates/tailsight/tests/fixtures/recording-v1";

/// A trace file with one request at each of these monotonic seconds.
fn triton_file(seconds: &[u64]) -> Folder {
    let names = ["REQUEST_START", "QUEUE_START", "COMPUTE_START", "COMPUTE_END", "REQUEST_END"];
    let records = seconds.iter().flat_map(|second| {
        let stamp = |(name, ms)| json!({"name": name, "ns": (second * 1000 + ms) * 1_000_000});
        let stamps: Vec<_> = names.into_iter().zip(0_u64..).map(stamp).collect();
        let identity = json!({"id": second, "model_name": "ranker", "model_version": 1});
        [identity, json!({"id": second, "timestamps": stamps})]
    });
    Folder::with(&[("trace.json", Value::from_iter(records).to_string().as_bytes())])
}

fn ranker_requests(args: &[&str]) -> Value {
    named(&analyze(args)["groups"], "ranker")["requests"].clone()
}

#[test]
fn a_folder_of_version_1_reads_whole() {
    let report = analyze(&[VERSION_1]);
    assert_eq!(named(&report["groups"], "embed")["requests"], 2);
    assert_eq!([&report["input"]["problems"], &report["input"]["passed_over"]], [&json!([]); 2]);
    let report = tailsight(&["metrics", "--json", VERSION_1]).json();
    assert_close(&report["series"][0]["requests"], 2.0, 0.0);
}

#[test]
fn a_newer_folder_is_refused_and_a_damaged_manifest_passed_over() {
    let traces = spans::otlp(&[spans::span(1, 0, "embed", 0.0, 1.0)]);
    let folder = |manifest: &str| {
        Folder::with(&[("manifest.json", manifest.as_bytes()), ("traces.jsonl", traces.as_bytes())])
    };
    let newer = folder(r#"{"tailsight_recording": 2, "first": "anything"}"#);
    let message = tailsight(&["analyze", &newer.path("")]).error();
    assert_contains(&message, "format version 2, which this Tailsight is too old to read");
    let damaged = folder(r#"{"tailsight_recording": 1, "fir"#);
    let run = tailsight(&["analyze", &damaged.path("")]);
    assert_contains(&run.stderr, "the manifest is damaged");
    assert_contains(&run.text(), "embed");
}

#[test]
fn a_saved_anchor_dates_the_whole_of_a_run_that_it_overlaps() {
    let file = triton_file(&[490, 502, 504, 520]);
    let inputs = [VERSION_1, &file.path("trace.json")];
    let window = ["--from", "2026-01-01T00:00:02Z", "--to", "2026-01-01T00:00:04Z"];
    assert_eq!(ranker_requests(&[&inputs[..], &window].concat()), 1);
    assert_eq!(ranker_requests(&[&inputs[..], &["--to", "2026-01-01T00:00:00Z"]].concat()), 1);
    assert!(repairs(&analyze(&inputs)).iter().any(|repair| repair.starts_with("anchored=")));
}

#[test]
fn another_boot_needs_an_anchor_by_hand() {
    let file = triton_file(&[9000, 9002, 9004]);
    let path = file.path("trace.json");
    assert_contains(&tailsight(&["analyze", VERSION_1, &path]).stderr, "no clock anchor covers");
    let from = [VERSION_1, &path, "--from", "2026-01-01T00:00:01Z"];
    assert_contains(&tailsight(&[&["analyze"], &from[..]].concat()).error(), "--anchor");
    for anchor in ["9000=2026-01-01T00:00:00Z", "9000.5s=1767225600.5"] {
        assert_eq!(ranker_requests(&[&from[..], &["--anchor", anchor]].concat()), 2);
    }
    assert_contains(&tailsight(&["analyze", &path, "--anchor", "9000"]).error(), "SECONDS=TIME");
}

#[test]
fn since_takes_the_last_stretch_of_a_file() {
    let file = triton_file(&[100, 200, 290, 300]);
    assert_eq!(ranker_requests(&[&file.path("trace.json"), "--since", "1m"]), 2);
}

#[test]
fn an_anchor_that_the_scrapes_contradict_is_not_used() {
    let file = triton_file(&Vec::from_iter(502..540));
    for (counted, is_used) in [([0, 38, 38], true), ([0, 0, 38], false)] {
        let scrape = |(second, count): (u64, u64)| {
            (
                format!("m/{}000.prom", 1_767_225_600 + second),
                scrapes::triton("ranker", count, 1.0, 1.0),
            )
        };
        let files = Vec::from_iter([0, 45, 90].into_iter().zip(counted).map(scrape));
        let run = scrapes::run_on(
            "analyze",
            &files,
            &[&format!("{VERSION_1}/manifest.json"), &file.path("trace.json")],
        );
        assert_eq!(!run.stderr.contains("no clock anchor"), is_used, "{}", run.stderr);
    }
}
