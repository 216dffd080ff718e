//! Broken input gives a report with every repair counted, or a clear error.

use std::io::Write;

use crate::support::spans::{Span, otlp, pipeline, requests, span};
use crate::support::*;

fn healthy(count: u64) -> Vec<Span> {
    requests(count, |_| pipeline("request", &[("queue", 2.0), ("model", 8.0)]))
}

/// How many requests were found, and what was repaired.
fn outcome(input: &str) -> (u64, Vec<String>) {
    let report = analyze_text(input, &[]);
    (report["input"]["requests"].as_u64().unwrap(), repairs(&report))
}

#[track_caller]
fn check(spans: &[Span], requests: u64, expected: &[&str]) {
    assert_eq!(
        outcome(&otlp(spans)),
        (requests, expected.iter().map(|&repair| repair.to_owned()).collect())
    );
}

#[test]
fn input_without_spans_is_refused_by_name() {
    let folder = Folder::with(&[
        ("empty.json", b" \n"),
        ("notes.txt", b"hello"),
        ("none.json", b"{\"resourceSpans\":[]}"),
        ("dir/.hidden", b""),
    ]);
    let refused = |name| tailsight(&["analyze", &folder.path(name)]).error();
    assert_contains(&refused("empty.json"), "empty.json is empty");
    assert_contains(&refused("notes.txt"), "notes.txt is not in a format that Tailsight reads");
    assert_contains(&refused("none.json"), "none.json");
    assert_contains(&refused("missing.json"), "missing.json: No such file");
    assert_contains(&refused("dir"), "found no spans");
}

#[test]
fn a_folder_is_read_whole_and_other_files_are_listed() {
    let traces = otlp(&healthy(4));
    let folder = Folder::with(&[("a/traces", traces.as_bytes()), ("README.md", b"# Notes")]);
    let input = &analyze(&[folder.path(""), folder.path("a/traces")])["input"];
    assert_eq!((&input["requests"], items(&input["repairs"]).len()), (&4.into(), 0));
    assert_eq!(items(&input["passed_over"]), [folder.path("README.md")]);
}

#[test]
fn endless_names_give_a_report_of_the_largest_groups() {
    let word =
        |nth: u64| String::from_iter(nth.to_string().bytes().map(|digit| char::from(digit + 55)));
    let spans = requests(1010, |nth| pipeline(&word(nth.saturating_sub(2)), &[("model", 8.0)]));
    let report = analyze_text(&otlp(&spans), &[]);
    assert_eq!(
        (items(&report["groups"]).len(), number(&report["groups"][0]["requests"])),
        (1000, 3.0)
    );
    let warning = report["input"]["problems"][0]["message"].as_str().unwrap();
    assert_contains(warning, "leaves out 8 requests in 8 groups");
}

#[test]
fn one_bad_line_does_not_lose_the_rest() {
    let text = otlp(&healthy(5));
    let mut lines: Vec<&str> = text.lines().collect();
    lines.insert(3, "{\"resourceSpans\":[{\"scopeSpans\":oops");
    let run = piped(&["analyze", "-"], lines.join("\n").as_bytes());
    assert_contains(&run.stderr, "standard input: line 4");
    assert_contains(&run.text(), "5 requests");
    assert_eq!(outcome(&lines.join("\n")), (5, vec!["bad_record=1".to_owned()]));
}

#[test]
fn a_truncated_file_is_read_up_to_the_cut() {
    let text = otlp(&healthy(300));
    assert_eq!(outcome(&text[..text.len() - 150]), (300, vec!["cut_short=1".to_owned()]));

    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(text.as_bytes()).unwrap();
    let gzip = gzip.finish().unwrap();
    let report = piped(&["analyze", "-", "--json"], &gzip[..gzip.len() / 2]).json();
    assert!((50.0..250.0).contains(&number(&report["input"]["requests"])));
    assert_eq!(repairs(&report), ["cut_short=1"]);
}

#[test]
fn duplicates_are_dropped() {
    check(&[healthy(5), healthy(5)].concat(), 5, &["duplicate=15"]);
}

#[test]
fn two_pods_that_reuse_each_others_ids_stay_apart() {
    let pod = |model| {
        otlp(&requests(10, |_| pipeline("request", &[("queue", model / 2.0), ("model", model)])))
    };
    let folder =
        Folder::with(&[("a.jsonl", pod(10.0).as_bytes()), ("b.jsonl", pod(50.0).as_bytes())]);
    let report = analyze(&[&folder.path(""), "--by", "file"]);
    let models = items(&report["groups"])
        .iter()
        .map(|group| number(&named(&group["stages"], "model")["typical_ms"]));
    assert_eq!(models.collect::<Vec<_>>(), [10.0, 50.0]);
    assert_eq!(
        (&report["input"]["requests"], repairs(&report)),
        (&20.into(), vec!["reused_id=30".to_owned()])
    );
}

#[test]
fn a_cycle_is_cut_above_its_outermost_span() {
    let cycle =
        [span(1, 3, "request", 0.0, 10.0), span(2, 1, "a", 1.0, 9.0), span(3, 2, "b", 2.0, 8.0)];
    check(&cycle, 1, &["cycle=1", "orphan_as_request=1"]);
    assert_eq!(names(&analyze_text(&otlp(&cycle), &[])["groups"]), ["request"]);
    check(&[span(1, 1, "own parent", 0.0, 10.0)], 1, &["cycle=1", "orphan_as_request=1"]);
}

#[test]
fn an_orphan_joins_its_request_or_is_dropped_but_never_poses_as_one() {
    let mut lost_parent = healthy(3);
    lost_parent[2].parent = 99;
    check(&lost_parent, 3, &["orphan_adopted=1"]);
    check(&healthy(3)[1..], 2, &["orphan_dropped=2"]);

    let mut unexported_caller = healthy(3);
    unexported_caller[0].parent = 99;
    check(&unexported_caller, 3, &["orphan_as_request=1"]);
}

#[test]
fn impossible_times_are_dropped() {
    let mut spans = healthy(3);
    spans[1].end_us = spans[1].start_us - 1;
    spans[2].start_us = -spans::EPOCH_US;
    check(&spans, 3, &["untimed=1", "negative_duration=1"]);
}

#[test]
fn children_that_stick_out_are_counted() {
    let spans = [
        span(1, 0, "request", 10.0, 20.0),
        span(2, 1, "early", 9.0, 15.0),
        span(3, 1, "late", 30.0, 40.0),
    ];
    check(&spans, 1, &["clipped=1", "outside=1"]);
}

#[test]
fn depth_and_breadth_cost_no_stack() {
    let deep: Vec<Span> =
        (1..=10_000).map(|id| span(id, id - 1, "level", id as f64, 30_000.0 - id as f64)).collect();
    let wide = (2..10_000).map(|id| span(id, 1, "call", id as f64, id as f64 + 50.0));
    let wide: Vec<Span> = wide.chain([span(1, 0, "request", 0.0, 20_000.0)]).collect();
    for spans in [deep, wide] {
        assert_contains(
            &piped(&["explain", "-"], otlp(&spans).as_bytes()).text(),
            "This request took",
        );
    }
}
