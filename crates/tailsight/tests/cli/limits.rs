//! Input past a stated limit is refused, and a recording past the memory limit is thinned.

use std::io::Write;

use tailsight_analysis::Study;
use tailsight_formats::{ReadOptions, load};
use tailsight_report::Analysis;

use crate::support::spans::{Span, csv, otlp, pipeline, requests, span, zipkin};
use crate::support::*;

const OPEN_RECORD: &[u8] = br#"{"resourceSpans":[{"scopeSpans":[{"spans":[{"name":""#;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(bytes).unwrap();
    gzip.finish().unwrap()
}

#[test]
fn a_file_past_a_limit_is_refused_and_loses_no_other() {
    let zstd = |bytes: &[u8]| zstd::encode_all(bytes, 1).unwrap();
    let bomb = [zstd(OPEN_RECORD), zstd(&vec![b'a'; 1_000_000]).repeat(10_000)].concat();
    let schema = b"\x48\x01a\x15\x02\x00".repeat(100_000);
    let footer = [b"\x15\x02\x19\xfc\xa0\x8d\x06", &schema[..], b"\x00"].concat();
    let deep = [b"PAR1", &footer[..], &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat();
    let sound = otlp(&requests(3, |_| pipeline("request", &[("model", 8.0)])));
    for (file, words) in [
        (gzip(&bomb), "decompresses to over 10000 times its size"),
        (bomb, "decompresses to over 10000 times its size"),
        ((0..5).fold(OPEN_RECORD.to_vec(), |bytes, _| gzip(&bytes)), "over 4 layers"),
        (deep, "nest over 64 deep"),
    ] {
        let folder = Folder::with(&[("past", &file), ("sound", sound.as_bytes())]);
        assert_contains(&tailsight(&["analyze", &folder.path("past")]).error(), words);
        let input = &analyze(&[folder.path("")])["input"];
        assert_contains(input["problems"][0]["message"].as_str().unwrap(), words);
        assert_eq!(input["requests"], 3);
    }
}

#[test]
fn a_gate_does_not_wholly_pass_without_a_refused_file() {
    let sound = otlp(&requests(3, |_| pipeline("request", &[("model", 8.0)])));
    let budget = Folder::with(&[("budget", b"version = 1\nlatency = { mean = '1s' }")]);
    let check = |other: &[u8], flags: &[&str]| {
        let run = Folder::with(&[("other", other), ("sound", sound.as_bytes())]);
        tailsight(&[&["check", "--budget", &budget.path("budget"), &run.path("")], flags].concat())
    };
    let past = (0..5).fold(OPEN_RECORD.to_vec(), |bytes, _| gzip(&bytes));
    let lenient = check(&past, &["--allow-partial"]).text();
    assert_contains(&lenient, "in part: 1 limit holds, and 1 file could not be");
    assert_eq!(check(&past, &[]).code, Some(1));
    for harmless in ["", "Notes on the run"] {
        assert_eq!(check(harmless.as_bytes(), &["--strict"]).code, Some(0));
    }
}

#[test]
fn a_file_that_passes_a_limit_late_is_not_used_in_part() {
    let zstd = |bytes: &[u8]| zstd::encode_all(bytes, 1).unwrap();
    let sound = otlp(&requests(3, |_| pipeline("request", &[("model", 8.0)])));
    let start = zstd(&[sound.as_bytes(), b"\n", OPEN_RECORD].concat());
    let late = [start, zstd(&vec![b'a'; 1_000_000]).repeat(10_000)].concat();
    let folder = Folder::with(&[("late", &late), ("sound", sound.as_bytes())]);
    assert_contains(&tailsight(&["analyze", &folder.path("")]).error(), "over 10000 times");
}

/// One request in 80 is slow in the model.
fn embed(nth: u64) -> Vec<Span> {
    let jitter = (nth * 7919 % 1000) as f64 / 1000.0;
    let model = if nth % 80 == 7 { 100.0 + 50.0 * jitter } else { 8.0 + jitter };
    pipeline("embed", &[("tokenize", 1.0), ("model", model)])
}

fn within(max_memory: u64, files: &[&str]) -> Analysis {
    let named: Vec<_> =
        files.iter().zip(["a", "b"]).map(|(it, name)| (name, it.as_bytes())).collect();
    let folder = Folder::with(&named);
    let options = ReadOptions { max_memory, chunk_bytes: 16 << 10, ..ReadOptions::default() };
    let recording = load(&[folder.path("").into()], &options, &());
    tailsight_causes::analyze_requests(&Study::new(recording.unwrap(), Default::default()).unwrap())
}

/// Thinned to a fraction, the files give the same groups, repairs, tail and stages.
#[track_caller]
fn assert_thins_fairly(files: &[&str]) -> Analysis {
    let (whole, thinned) = (within(u64::MAX, files), within(2_000_000, files));
    assert!(3 * thinned.input.requests < whole.input.requests, "{}", thinned.input.requests);
    assert_eq!(
        (&thinned.input.repairs, thinned.groups.len()),
        (&whole.input.repairs, whole.groups.len())
    );
    for ours in &thinned.groups {
        let theirs = whole.groups.iter().find(|group| group.name == ours.name).unwrap();
        let figures = |group: &tailsight_report::Group| {
            let (latency, stage) = (group.latency_ms, &group.stages[0]);
            [group.estimated_requests, latency.p50, latency.p99, latency.max, stage.tail_excess_ms]
        };
        for (ours, theirs) in figures(ours).into_iter().zip(figures(theirs)) {
            assert!((ours - theirs).abs() <= 0.12 * theirs.abs(), "{ours} against {theirs}");
        }
        assert_eq!(ours.stages.len(), theirs.stages.len());
        assert!(ours.workers.is_empty() && ours.in_flight.is_none());
    }
    thinned
}

#[test]
fn thinning_keeps_the_tail_and_a_rare_endpoint() {
    let rare = |nth| pipeline("rerank", &[("model", 5.0 + (nth % 7) as f64)]);
    let spans = requests(20_000, |nth| if nth % 400 == 0 { rare(nth) } else { embed(nth) });
    for file in [csv(&spans), zipkin(&spans)] {
        let thinned = assert_thins_fairly(&[&file]);
        assert_eq!((thinned.groups[1].requests, thinned.groups[1].estimated_requests), (50, 50.0));
    }
}

#[test]
fn a_trace_in_two_files_is_kept_or_dropped_whole() {
    let (roots, stages): (Vec<_>, Vec<_>) =
        requests(20_000, embed).into_iter().partition(|span| span.parent == 0);
    assert_thins_fairly(&[&csv(&stages), &csv(&roots)]);
}

#[test]
fn a_clients_row_shares_the_fate_of_the_servers_trace() {
    let mut spans = requests(12_000, embed);
    let mut log = "request_id,latency_ms\n".to_owned();
    for root in spans.iter_mut().filter(|span| span.parent == 0) {
        log += &format!("r{},{}\n", root.trace, (root.end_us - root.start_us) as f64 / 1e3 + 0.5);
        *root = root.clone().with("request.id", format!("r{}", root.trace));
    }
    let server = otlp(&spans);
    for files in [[&*log, &server], [&server, &log]] {
        let input = assert_thins_fairly(&files).input;
        assert_eq!(input.joined_requests, input.requests);
    }
}

#[test]
fn a_linked_batch_stays_with_its_requests() {
    let mut spans = Vec::new();
    for batch in 0..6000 {
        let (at, length) = (batch as f64 * 200.0, if batch % 80 == 7 { 120.0 } else { 8.0 });
        let members = [3 * batch + 1, 3 * batch + 2];
        let links = members.map(|trace| (trace, 1)).to_vec();
        let run = span(1, 0, "forward", at + 1.0, at + 1.0 + length).kind("internal");
        spans.push(Span { trace: 3 * batch + 3, links, ..run });
        spans.extend(
            members.map(|trace| Span { trace, ..span(1, 0, "embed", at, at + 2.0 + length) }),
        );
    }
    let group = &assert_thins_fairly(&[&otlp(&spans)]).groups[0];
    assert_eq!((&*group.stages[0].name, group.stages[0].requests), ("forward", group.requests));
}

#[test]
fn the_report_says_that_it_is_a_sample() {
    let file = csv(&requests(40_000, embed));
    let run = piped(&["analyze", "-", "--max-memory", "16MB"], file.as_bytes());
    assert_contains(&run.stderr, "a weighted sample that keeps the slowest requests");
    assert_contains(&run.stderr, "drawn from 120,000. For queues and batches, raise --max-memory");
    assert_contains(&run.text(), "of that is in model");
    assert_eq!(piped(&["analyze", "-"], file.as_bytes()).stderr, "");
}

#[test]
fn every_command_owns_up_to_the_sample() {
    let budget = "version = 1\nlatency = { p50 = \"50ms\", p100 = \"1s\" }\n";
    let file = csv(&requests(40_000, embed));
    let folder = Folder::with(&[("run", file.as_bytes()), ("budget", budget.as_bytes())]);
    let (run, budget) = (folder.path("run"), folder.path("budget"));
    let thinned = |arguments: &[&str]| {
        let run = tailsight(&[arguments, &[&run, "--max-memory", "16MB"]].concat());
        (run.stdout + &run.stderr).split_whitespace().collect::<Vec<_>>().join(" ")
    };
    let checked = thinned(&["check", "--strict", "--budget", &budget]);
    assert_contains(&checked, "FAILED: 1 limit holds, but 1 could not be checked");
    assert_contains(&checked, "Thinned to a weighted sample of");
    assert_contains(
        &thinned(&["diff", "--markdown", &run]),
        "thinned to a weighted sample, to fit",
    );
    assert_contains(&thinned(&["explain", "--request", "r0"]), "in that sample no request has");
}

#[test]
fn a_service_that_lost_nothing_keeps_its_queues() {
    let small = include_bytes!("../../../../examples/embedding-service.otlp.jsonl.gz");
    let folder = Folder::with(&[("a", small), ("b", csv(&requests(60_000, embed)).as_bytes())]);
    let options = ReadOptions { max_memory: 16_000_000, ..ReadOptions::default() };
    let recording = load(&[folder.path("").into()], &options, &()).unwrap();
    let report =
        tailsight_causes::analyze_requests(&Study::new(recording, Default::default()).unwrap());
    assert_eq!(report.input.problems[0].file, folder.path("b"));
    assert_eq!(report.groups[1].findings[0].cause.name(), "padding");
}

#[test]
fn a_few_slow_requests_are_not_outweighed_by_ordinary_ones() {
    // As thinning leaves a narrow selection: five slow requests that stand for themselves alone.
    // With the larger weight, the percentile falls on an ordinary request.
    for ordinary_weight in [10, 20] {
        let spans = requests(45, |nth| {
            let (model, weight) =
                if nth % 9 == 0 { (100.0, 1) } else { (8.0 + nth as f64 / 100.0, ordinary_weight) };
            let mut spans = pipeline("embed", &[("model", model)]);
            spans[0] = spans[0].clone().with(tailsight_model::vocabulary::WEIGHT[0], weight);
            spans
        });
        let group = &within(u64::MAX, &[&otlp(&spans)]).groups[0];
        assert_eq!((group.tail_requests, group.stages[0].tail_excess_ms.round()), (5, 92.0));
    }
}
