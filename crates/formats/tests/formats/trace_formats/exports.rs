//! Tracing products' exports. Every sample in `fuzz/seeds/exports` holds the same request.

use std::fs;
use std::path::Path;

use tailsight_formats::{ReadError, ReadOptions, load_bytes};
use tailsight_model::{Recording, Status, vocabulary};

use super::{EPOCH, problems, read, read_in_chunks, refusal, repairs};

const REQUEST: [&str; 3] =
    ["answer 0..1000", "answer > generate 300..900", "answer > retrieve 100..300 Failed"];
const STREAM: [&str; 2] = [
    "generate > generate (streaming) 500..900",
    "generate > generate (until first token) 300..500",
];
const WITH_MODEL_CALLS: [&str; 5] = ["langfuse", "langsmith", "phoenix", "mlflow", "collector"];

fn folder() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../fuzz/seeds/exports"))
}

fn sample(name: &str) -> String {
    fs::read_to_string(folder().join(name)).unwrap()
}

/// Each span under its parent's name, in milliseconds.
fn tree(recording: &Recording) -> Vec<String> {
    let spans = &recording.spans;
    let kept = || spans.indices().filter(|&span| !spans.retired[span as usize]);
    let line = |span| {
        let row = spans.row(span);
        let parent = kept().find(|&it| {
            (spans.trace_id(it), spans.id[it as usize]) == (row.trace, row.parent) && it != span
        });
        let [start, end] = [row.start, row.end].map(|time| (time.unwrap() - EPOCH) / 1_000_000);
        let above = parent.map_or(String::new(), |it| format!("{} > ", recording.name_of(it)));
        let failed =
            if row.status == Status::Ok { "".into() } else { format!(" {:?}", row.status) };
        format!("{above}{} {start}..{end}{failed}", recording.name_of(span))
    };
    let mut lines = Vec::from_iter(kept().map(line));
    lines.sort();
    lines
}

fn attribute(recording: &Recording, name: &str, keys: &[&str]) -> Option<String> {
    let span = recording.spans.indices().rfind(|&span| recording.name_of(span) == name)?;
    let value = recording.spans.first_attribute(span, &recording.keys(keys))?;
    Some(value.text(&recording.strings).into_owned())
}

#[test]
fn every_sample_gives_the_request_and_keeps_no_content() {
    for file in fs::read_dir(folder()).unwrap() {
        let name = file.unwrap().file_name().into_string().unwrap();
        let bytes = fs::read(folder().join(&name)).unwrap();
        let whole = read(&bytes).unwrap_or_else(|error| panic!("{name}: {error}"));
        let format = whole.sources[0].format.unwrap().to_lowercase();
        let tool = format.split(' ').next().unwrap();
        assert!(
            name.starts_with(tool) || name.ends_with(".parquet"),
            "{name} is taken for {format}"
        );
        let has_call = WITH_MODEL_CALLS.iter().any(|tool| name.starts_with(tool));
        let expected = [&REQUEST[..], if has_call { &STREAM } else { &[] }].concat();
        assert_eq!(tree(&whole), expected, "{name}");
        assert_eq!(tree(&read_in_chunks(&bytes, 1).unwrap()), expected, "{name}");
        assert_eq!(repairs(&whole), [], "{name}: {}", problems(&whole));

        assert!(!whole.strings.may_contain("secret"), "{name}");
        let of_call = |keys| attribute(&whole, "generate", keys).unwrap_or_default();
        if has_call {
            let keys = [vocabulary::MODEL, vocabulary::INPUT_TOKENS, vocabulary::OUTPUT_TOKENS];
            assert_eq!(keys.map(of_call), ["m", "12", "5"], "{name}");
            assert_eq!(attribute(&whole, "answer", vocabulary::INPUT_TOKENS), None, "{name}");
        }
        assert!(of_call(&["tenant"]) == "t1" || tool == "rcaeval", "{name}");
    }
}

#[test]
fn a_cut_loses_spans_and_changes_none() {
    for name in ["langfuse-table.csv", "x-ray-daemon.jsonl", "collector-debug.log"] {
        let text = sample(name);
        let whole = read(text.as_bytes()).unwrap();
        for cut in (0..text.len()).step_by(3) {
            let Ok(torn) = read(&text.as_bytes()[..cut]) else { continue };
            let is_export = torn.sources[0].format == whole.sources[0].format;
            for span in torn.spans.indices().filter(|_| is_export) {
                let row = |it: &Recording, span| (it.spans.row(span).id, it.spans.duration(span));
                let is_same = |other| row(&whole, other) == row(&torn, span);
                let is_added = torn.spans.role(span).is_some();
                assert!(is_added || whole.spans.indices().any(is_same), "{name} cut at {cut}");
            }
        }
    }
}

#[test]
fn a_bad_record_is_counted_and_loses_no_other() {
    let good = sample("mlflow-3.jsonl");
    let text = format!("{good}{}\n{{\"info\":{{\"trace_id\":\"tr-1\"}}}}\n", &good[..200]);
    let recording = read(text.as_bytes()).unwrap();
    assert_eq!((recording.log.spans_read, repairs(&recording)), (3, vec![("bad_record", 2)]));
    assert!(problems(&recording).contains("line 3"), "{}", problems(&recording));
    let unstarted = good.replace("1700000000100000000", "null");
    let recording = read(unstarted.as_bytes()).unwrap();
    assert_eq!((recording.log.spans_read, repairs(&recording)), (2, vec![("bad_record", 1)]));
}

#[test]
fn deep_nesting_costs_no_stack() {
    for (open, close) in [(r#"[{"key":"a","value":"#, "}]"), (r#"{"subsegments":["#, "]}")] {
        let deep = open.repeat(3000) + "1" + &close.repeat(3000);
        let text = sample("x-ray-daemon.jsonl") + &format!("{{\"spans\":{deep}}}\n");
        assert_eq!(read(text.as_bytes()).unwrap().log.spans_read, 3);
    }
}

#[test]
fn langfuses_observations_side_by_side_are_one_request() {
    let observation = |trace: &str, name: &str, start: u32, end: u32| {
        format!(
            r#"{{"id":"{name}","traceId":"{trace}","type":"SPAN","level":"DEFAULT","name":"{name}","startTime":"2023-11-14T22:13:20.{start}Z","endTime":"2023-11-14T22:13:20.{end}Z"}}"#
        )
    };
    let pages = [observation("a", "find", 100, 200), observation("a", "rank", 300, 400)];
    let others = observation("b", "find", 500, 600) + "\n" + &observation("c", "other", 700, 800);
    let traces = r#"{"data":[{"id":"b","name":"ask","timestamp":"2023-11-14T22:13:20.5Z","latency":0.1,"htmlPath":"/"}]}"#;
    let files = [&pages[0], &pages[1], &others, traces].map(|text| ("input", text.as_bytes()));
    let expected = [
        "ask 500..600",
        "ask > find 500..600",
        "other 700..800",
        "trace 100..400",
        "trace > find 100..200",
        "trace > rank 300..400",
    ];
    assert_eq!(tree(&load_bytes(&files, &ReadOptions::default()).unwrap()), expected);
    assert_eq!(tree(&read(traces.as_bytes()).unwrap()), ["ask 500..600"]);
}

#[test]
fn a_subsegment_that_was_sent_apart_has_its_segments_service() {
    let recording = read(sample("x-ray-daemon.jsonl").as_bytes()).unwrap();
    let kept = recording.spans.indices().filter(|&it| !recording.spans.retired[it as usize]);
    let services = kept.map(|it| recording.strings.get(recording.resource_of(it).service));
    assert_eq!(Vec::from_iter(services), ["answer"; 3]);
}

#[test]
fn x_rays_summaries_stand_in_for_missing_segments() {
    let summaries = r#"{"TraceSummaries":[{"Id":"1-6553f100-a1a1a1a1a1a1a1a1a1a1a1a1","StartTime":1700000000.0,"Duration":1.5,"ResponseTime":1.0,"HasFault":true,"Http":{"HttpMethod":"GET"}}]}"#;
    let alone = read(summaries.as_bytes()).unwrap();
    assert_eq!(tree(&alone), ["GET 0..1000 Failed"]);
    assert!(problems(&alone).contains("batch-get-traces"));
    let segments = sample("x-ray-api.json");
    let files = [("a", summaries.as_bytes()), ("b", segments.as_bytes())];
    assert_eq!(tree(&load_bytes(&files, &ReadOptions::default()).unwrap()), REQUEST);
}

/// The first trace of what MLflow 3.19 and Phoenix 20.26 wrote.
#[test]
fn real_exports_give_the_request_and_its_call_of_a_model() {
    for (name, bytes) in [
        ("MLflow", &include_bytes!("../../fixtures/mlflow-frame.csv")[..]),
        ("Phoenix", include_bytes!("../../fixtures/phoenix-frame.csv")),
        ("Phoenix", include_bytes!("../../fixtures/phoenix-otlpv1.json")),
    ] {
        let recording = read(bytes).unwrap();
        assert_eq!((recording.sources[0].format, repairs(&recording)), (Some(name), vec![]));
        let names = tree(&recording).join(" ").replace(|it: char| it == '.' || it.is_numeric(), "");
        assert_eq!(names, "rag  rag > llm  rag > retrieve ", "{name}");
        assert_eq!(attribute(&recording, "llm", &[vocabulary::STAGE_KIND]).unwrap(), "compute");
    }
}

#[test]
fn the_collectors_lines_read_under_any_prefix_and_mixed_with_another_pods() {
    let (log, expected) = (sample("collector-debug.log"), [&REQUEST[..], &STREAM].concat());
    let json = |text: &str| serde_json::to_string(text).unwrap().replace('>', "\\u003e");
    let each =
        |wrap: &dyn Fn(&str) -> String| String::from_iter(log.lines().map(|it| wrap(it) + "\n"));
    for text in [
        each(&|line| format!("[pod/otel-0/collector] 2023-11-14T22:13:25.000000001Z {line}\r")),
        each(&|line| format!("\x1b[36motel-1  |\x1b[0m {line}")),
        each(&|line| format!("2023-11-14T22:13:25.1Z stderr F {line}")),
        each(&|line| format!("Nov 14 22:13:25 node otelcol[7]: {line}")),
        each(&|line| format!(r#"{{"log":{},"stream":"stderr"}}"#, json(&format!("{line}\n")))),
        format!(r#"otel-1 | {{"level":"info","msg":{}}}"#, json(&log)),
    ] {
        assert_eq!(tree(&read(text.as_bytes()).unwrap()), expected, "{text}");
    }
    let mixed = each(&|line| format!("[pod/a/c] {line}\n[pod/b/c] {}", line.replace("a1", "c2")));
    let twice = Vec::from_iter(expected.iter().flat_map(|&line| [line, line]));
    assert_eq!(tree(&read(mixed.as_bytes()).unwrap()), twice);
}

#[test]
fn a_collectors_log_without_detail_names_the_setting() {
    let log = "2023-11-14T22:13:25Z\tinfo\tTraces\t{\"resource spans\": 1, \"spans\": 3}\n";
    assert!(refusal(log).contains("verbosity: detailed"));
    let traces = sample("mlflow-3.jsonl");
    let files = [("log", log.as_bytes()), ("traces", traces.as_bytes())];
    let beside = load_bytes(&files, &ReadOptions::default()).unwrap();
    assert!(beside.coverage().sources().all(|(_, source)| !source.is_refused));
}

#[test]
fn tables_that_only_resemble_an_export_are_request_logs() {
    for text in [
        // Datadog's names, but not its unit.
        "trace_id,span_id,name,resource,service,start,duration\n1,2,a,b,c,1700000000000,9\n",
        r#"{"id":"1","trace_id":"a","name":"x","run_type":"nightly","start_time":1700000000,"end_time":1700000001}"#,
    ] {
        match read(text.as_bytes()) {
            Ok(recording) => assert_eq!(recording.sources[0].format, Some("request log")),
            Err(error) => assert!(matches!(error, ReadError::Unusable { .. }), "{error}"),
        }
    }
}

#[test]
fn an_end_that_comes_before_its_start_keeps_the_parent() {
    let batch: serde_json::Value = serde_json::from_str(&sample("langsmith-batch.json")).unwrap();
    let reversed = format!(r#"{{"patch": {}, "post": {}}}"#, batch["patch"], batch["post"]);
    let tree_of = |text: &str| tree(&read(text.as_bytes()).unwrap());
    assert_eq!(tree_of(&reversed), tree_of(&sample("langsmith-batch.json")));
}
