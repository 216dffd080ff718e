//! Real files, which lie beside the repository in `../shared`.

use std::fs;
use std::path::{Path, PathBuf};

use tailsight_formats::{ReadOptions, load};

use super::recognition::is_claimed;
use super::{lines, problems, read, read_in_chunks, refusal, repairs};

const FOLDERS: [&str; 6] =
    ["otlp-json", "tempo", "otel-python-console", "jaeger", "jaeger-crisp", "zipkin"];

fn shared(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared").join(path)
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

#[test]
#[ignore = "needs ../shared"]
fn public_files_have_the_counts_that_their_index_gives() {
    let index = fs::read_to_string(shared("public/traces/SOURCES.md")).unwrap();
    for folder in FOLDERS {
        let section = index.split("\n## ").find(|text| text.starts_with(&format!("{folder}/")));
        let rows: Vec<_> = section.unwrap().lines().filter(|line| line.starts_with("| ")).collect();
        let folder = shared("public/traces").join(folder);
        assert_eq!(rows.len() - 1, files_under(&folder).len());
        for row in &rows[1..] {
            let cells: Vec<&str> = row.split('|').map(str::trim).collect();
            let (name, traces, spans) = (cells[1], cells[5], cells[6]);
            let bytes = fs::read(folder.join(name)).unwrap();
            if spans == "-" {
                assert!(refusal(&bytes).contains("/api/traces/ID"), "{name}");
                continue;
            }
            let recording = read(&bytes).unwrap_or_else(|error| panic!("{name}: {error}"));
            let counts = (recording.spans.trace_ids().len(), recording.log.spans_read);
            assert_eq!(counts, (traces.parse().unwrap(), spans.parse().unwrap()), "{name}");
            let faults = if name == "broken-lines.jsonl" { 2 } else { 0 };
            assert_eq!(
                recording.log.problems().count(),
                faults,
                "{name}: {}",
                problems(&recording)
            );
            if spans.len() < 4 {
                assert_eq!(lines(&read_in_chunks(&bytes, 1).unwrap()), lines(&recording), "{name}");
            }
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn recorded_bodies_read_alike_apart_and_concatenated() {
    let mut files = files_under(&shared("recordings/llm/vllm"));
    files.retain(|path| path.extension().is_some_and(|extension| extension == "pb"));
    let apart = load(&files, &ReadOptions::default(), &()).unwrap();
    assert!(apart.sources.iter().all(|source| source.format == Some("OTLP protobuf")));
    assert_eq!(repairs(&apart), []);
    assert!(apart.spans.indices().any(|span| apart.name_of(span) == "llm_request"));
    let joined: Vec<u8> = files.iter().flat_map(|path| fs::read(path).unwrap()).collect();
    let joined = read(&joined).unwrap();
    assert_eq!(joined.spans.id, apart.spans.id);
}

#[test]
#[ignore = "needs ../shared"]
fn the_other_files_of_a_recording_are_left_alone() {
    let endings = [
        "truth.json",
        "stats.json",
        "requests.json",
        "requests.jsonl",
        ".chunks.json",
        ".sse",
        ".ndjson",
        ".prom",
        ".csv",
        "trace.json.0",
    ];
    let files = files_under(&shared("recordings"));
    for ending in endings {
        let matching = files.iter().filter(|path| path.to_string_lossy().ends_with(ending));
        let mut some = matching.take(20).peekable();
        assert!(some.peek().is_some(), "no file ends in {ending}");
        for path in some {
            assert!(!is_claimed(&fs::read(path).unwrap()), "{}", path.display());
        }
    }
}
