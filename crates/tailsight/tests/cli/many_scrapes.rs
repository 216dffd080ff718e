//! More scrapes than the memory limit holds.

use std::fmt::Write;

use tailsight_analysis::Study;
use tailsight_causes::analyze_metrics;
use tailsight_formats::{ReadOptions, load};

use crate::support::*;

const SCRAPES: u64 = 3000;
/// Neither lies on a round time.
const RESTART: u64 = 1237;
const FIRST_ABORT: u64 = 2111;

fn second(nth: u64) -> u64 {
    1_800_000_000 + 15 * nth
}

/// Each interval has 7 requests of 2 s, and from some time on one that is aborted.
fn page(nth: u64, timestamp: &str) -> String {
    let served = 7 * if nth < RESTART { nth + 100 } else { nth - RESTART + 1 };
    let mut samples = vec![
        ("request_success_total{finished_reason=\"stop\"}", served),
        ("e2e_request_latency_seconds_bucket{le=\"1\"}", 0),
        ("e2e_request_latency_seconds_bucket{le=\"5\"}", served),
        ("e2e_request_latency_seconds_bucket{le=\"+Inf\"}", served),
        ("e2e_request_latency_seconds_count", served),
        ("e2e_request_latency_seconds_sum", 2 * served),
        ("num_requests_running", nth % 3),
    ];
    let aborted = nth.checked_sub(FIRST_ABORT).map(|since| since + 1);
    samples.extend(aborted.map(|it| ("request_success_total{finished_reason=\"abort\"}", it)));
    let mut page = String::new();
    for (series, value) in samples {
        writeln!(page, "vllm:{series} {value}{timestamp}").unwrap();
    }
    page
}

fn layouts() -> [Vec<(String, String)>; 3] {
    let all = || 0..SCRAPES;
    let marked = all().map(|nth| format!("# {}\n{}", second(nth), page(nth, "")));
    let stamped = all().map(|nth| page(nth, &format!(" {}000", second(nth))));
    [
        all().map(|nth| (format!("{}.prom", second(nth)), page(nth, ""))).collect(),
        vec![("marked.prom".to_owned(), marked.collect())],
        vec![("stamped.prom".to_owned(), stamped.collect())],
    ]
}

#[test]
fn fewer_are_kept_and_the_totals_stay_exact_across_a_restart() {
    for files in layouts() {
        let named = Vec::from_iter(files.iter().map(|it| (it.0.as_str(), it.1.as_bytes())));
        let folder = Folder::with(&named);
        let report = |max_memory| {
            let options = ReadOptions { max_memory, ..ReadOptions::default() };
            let recording = load(&[folder.path("").into()], &options, &()).unwrap();
            let study = Study::new(recording, Default::default()).unwrap();
            assert_eq!(study.doubts().is_empty(), max_memory == u64::MAX);
            serde_json::json!(analyze_metrics(&study, &Default::default()).unwrap())
        };
        let (whole, fewer) = (report(u64::MAX), report(200_000));
        assert_eq!(whole["input"]["problems"], serde_json::json!([]));
        assert_contains(
            fewer["input"]["problems"][0]["message"].as_str().unwrap(),
            "one scrape in",
        );
        let [whole, fewer] = [&whole, &fewer].map(|report| &report["series"][0]);
        assert_eq!([&fewer["requests"], &fewer["resets"]], [7 * (SCRAPES - 1), 1]);
        for key in ["requests", "failures", "from", "to", "latencies", "quantiles"] {
            assert_eq!(fewer[key], whole[key], "{key} of {}", files[0].0);
            assert!(!whole[key].is_null(), "{key}");
        }
    }
}

#[test]
fn those_that_cannot_be_joined_while_they_are_read_are_refused_early() {
    let files = Vec::from_iter((0..500).map(|nth| (format!("scrape-{nth}.prom"), page(nth, ""))));
    let folder = Folder::with(&Vec::from_iter(files.iter().map(|it| (&*it.0, it.1.as_bytes()))));
    let options = ReadOptions { max_memory: 200_000, ..ReadOptions::default() };
    let error = load(&[folder.path("").into()], &options, &()).unwrap_err().to_string();
    assert_contains(&error, "too many for the memory limit");
    assert!(!error.contains("scrape-499"), "{error}");
}
