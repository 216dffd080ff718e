//! Real logs, from the `shared` folder beside the repository.

use std::fs;
use std::path::{Path, PathBuf};

use tailsight_model::{Clock, Status};

use super::*;

fn shared(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared").join(path)
}

fn load(path: &Path) -> Recording {
    tailsight_formats::load(&[path.to_owned()], &ReadOptions::default(), &()).unwrap()
}

/// The files under `folder` that are read as request logs, which must be those named `name`.
fn logs_in(folder: &str, name: &str) -> Vec<PathBuf> {
    let mut logs = Vec::new();
    for source in load(&shared(folder)).sources {
        assert_eq!(source.format == Some("request log"), source.name.ends_with(name), "{source:?}");
        logs.extend(source.name.ends_with(name).then(|| PathBuf::from(source.name)));
    }
    logs
}

fn json_lines(path: &Path) -> Vec<serde_json::Value> {
    fs::read_to_string(path).unwrap().lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
#[ignore = "needs ../shared"]
fn triton_client_logs_give_one_request_a_row() {
    for path in logs_in("recordings/triton", "client.csv") {
        let log = load(&path);
        let text = fs::read_to_string(&path).unwrap();
        let rows: Vec<Vec<&str>> =
            text.lines().skip(1).map(|row| row.split(',').collect()).collect();
        assert_eq!((roots(&log).len(), problems(&log)), (rows.len(), vec![]), "{path:?}");
        for (span, row) in roots(&log).into_iter().zip(rows) {
            let time = |column: usize| row[column].parse::<i64>().unwrap();
            assert_eq!((log.name_of(span), log.spans.start[span as usize]), (row[1], time(5)));
            assert_eq!(log.spans.duration(span), time(8) - time(7));
            assert_eq!(log.spans.status[span as usize] == Status::Ok, row[11] == "ok");
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn llm_client_logs_give_one_request_a_line() {
    for path in logs_in("recordings/llm", "requests.jsonl") {
        let (log, lines) = (load(&path), json_lines(&path));
        // A dialect may have written a row anew, after the others.
        let live = roots(&log).into_iter().filter(|&root| !log.spans.retired[root as usize]);
        assert_eq!((live.count(), problems(&log)), (lines.len(), vec![]), "{path:?}");
        for (span, line) in roots(&log).into_iter().zip(lines) {
            let ttft = log.spans.first_attribute(span, &log.keys(&["tailsight.ttft_ms"]));
            assert_eq!(ttft.and_then(|ttft| ttft.number(&log.strings)), line["ttft_ms"].as_f64());
            assert_eq!(line["e2e_ms"], to_ms(log.spans.duration(span)));
            assert_eq!(line["parent_span_id"], log.spans.id[span as usize].to_string());
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn engine_timestamps_give_queue_prefill_and_decode() {
    for path in logs_in("public/llm", "/requests.jsonl") {
        let log = load(&path);
        assert_eq!((log.spans.len(), log.resource_of(0).clock), (1200, Clock::Wall));
        for (root, line) in roots(&log).into_iter().zip(json_lines(&path)) {
            assert_eq!(
                [1, 2, 3].map(|nth| log.name_of(root + nth)),
                ["queue", "prefill", "decode"]
            );
            let seconds = |key: &str| line[key].as_f64().unwrap();
            let expected = 1e3 * (seconds("last_token_ts") - seconds("queued_ts"));
            assert!((to_ms(log.spans.duration(root)) - expected).abs() < 1e-3);
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn span_tables_have_the_counts_that_their_sources_state() {
    let sources = fs::read_to_string(shared("public/traces/SOURCES.md")).unwrap();
    for path in logs_in("public/traces/nezha-csv", ".csv.gz") {
        let log = load(&path);
        let name = format!("| {} |", path.file_name().unwrap().display());
        let counts = format!("| {} | {} |", log.spans.trace_ids().len(), log.log.spans_read);
        assert!(
            sources.lines().any(|row| row.starts_with(&name) && row.contains(&counts)),
            "{name}"
        );
    }
}
