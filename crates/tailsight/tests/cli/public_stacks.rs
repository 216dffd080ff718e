//! Other people's exports of agents, held against the figures in their index.

use crate::support::*;

/// The number just before or after `words`.
fn figure(text: &str, words: &str, is_before: bool) -> Option<f64> {
    let (before, after) = text.split_once(words)?;
    let word = if is_before { before.rsplit(' ').next() } else { after.split(' ').next() };
    word?.parse().ok()
}

#[test]
#[ignore = "needs ../shared"]
fn each_trace_has_the_spans_and_the_length_that_its_index_gives() {
    let index = std::fs::read_to_string(shared("public/stacks/SOURCES.md")).unwrap();
    let mut checked = 0;
    for folder in ["langfuse", "langsmith", "otel"] {
        for file in entries(&shared(&format!("public/stacks/{folder}"))) {
            let name = format!("| {folder}/{} ", file.rsplit('/').next().unwrap());
            let row = index.lines().find(|line| line.starts_with(&name)).unwrap();
            let counts = [" observations", " spans", " run,"];
            let spans = counts.iter().find_map(|words| figure(row, words, true)).unwrap();
            let instant = |word: &str| {
                let text = row.split_once(word)?.1.split(',').next()?;
                tailsight_formats::parse_timestamp(text)
            };
            let length_ms = (figure(row, "trace.latency ", false).map(|seconds| seconds * 1e3))
                .or(figure(row, "extent ", false))
                .or_else(|| Some((instant(" end ")? - instant(" start ")?) as f64 / 1e6));

            let report = analyze(&[&file]);
            assert_eq!(number(&report["input"]["spans"]), spans, "{file}");
            let latency = |group: &&serde_json::Value| number(&group["latency_ms"]["p50"]) as u64;
            let longest = items(&report["groups"]).iter().max_by_key(latency).unwrap();
            assert_close(&longest["latency_ms"]["p50"], length_ms.unwrap(), 0.05);
            if folder != "otel" {
                assert_eq!(number(&report["input"]["requests"]), 1.0, "{file}");
                let stages = items(&longest["stages"]);
                assert!(stages.iter().any(|stage| stage["kind"] == "compute"), "{file}");
            }
            checked += 1;
        }
    }
    assert_eq!(checked, 14);
}
