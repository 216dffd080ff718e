//! Request logs. Every fixture is read whole and with a chunk's edge at every row.

mod as_saved;
mod json;
mod known;
mod misreadings;
mod recognition;
mod recordings;
mod request_rows;
mod span_rows;
mod units;

use tailsight_formats::{LogPattern, ReadOptions, load_bytes};
use tailsight_model::time::{Unit, to_ms};
use tailsight_model::{Recording, SpanIdx};

fn read_in(log: impl AsRef<[u8]>, unit: Option<Unit>) -> Result<Recording, String> {
    let [whole, in_pieces] = [1 << 20, 1].map(|chunk_bytes| {
        let options = ReadOptions { unit, chunk_bytes, ..ReadOptions::default() };
        load_bytes(&[("log", log.as_ref())], &options).map_err(|error| error.to_string())
    });
    let digest = |log: &Recording| {
        let spans =
            log.spans.indices().map(|span| (log.spans.start[span as usize], attributes(log, span)));
        (requests(log), problems(log), log.spans.id.clone(), spans.collect::<Vec<_>>())
    };
    assert_eq!(whole.as_ref().map(digest), in_pieces.as_ref().map(digest));
    whole
}

#[track_caller]
fn read(log: impl AsRef<[u8]>) -> Recording {
    read_in(log, None).unwrap()
}

/// Asserts the requests of a log that has no problems.
#[track_caller]
fn check(log: impl AsRef<[u8]>, expected: &[&str]) -> Recording {
    check_with_problems(log, expected, &[])
}

/// Each problem must contain the text given for it.
#[track_caller]
fn check_with_problems(log: impl AsRef<[u8]>, expected: &[&str], texts: &[&str]) -> Recording {
    let recording = read(log);
    assert_eq!(requests(&recording), expected);
    let problems = problems(&recording);
    let all_match = problems.iter().zip(texts).all(|(problem, text)| problem.contains(text));
    assert!(all_match && problems.len() == texts.len(), "{problems:#?}");
    recording
}

#[track_caller]
fn check_refused(log: impl AsRef<[u8]>, text: &str) {
    let message = read_in(log, None).map(|recording| requests(&recording)).unwrap_err();
    assert!(message.contains(text), "{message}");
}

fn roots(log: &Recording) -> Vec<SpanIdx> {
    log.spans.indices().filter(|&span| log.spans.parent[span as usize].is_none()).collect()
}

/// Each root as `name length: child offset+length, ...`, in milliseconds.
fn requests(log: &Recording) -> Vec<String> {
    let spans = &log.spans;
    let describe = |root: SpanIdx| {
        let is_child = |&span: &SpanIdx| {
            spans.parent[span as usize] == spans.id[root as usize]
                && spans.trace_id(span) == spans.trace_id(root)
                && !spans.retired[span as usize]
        };
        let children = spans.indices().filter(is_child).map(|child| {
            let offset = to_ms(spans.start[child as usize] - spans.start[root as usize]);
            format!("{} {offset}+{}", log.name_of(child), to_ms(spans.duration(child)))
        });
        let children = children.collect::<Vec<_>>().join(", ");
        let line = format!("{} {}: {children}", log.name_of(root), to_ms(spans.duration(root)));
        line.trim_end_matches(": ").to_owned()
    };
    roots(log).into_iter().map(describe).collect()
}

fn attributes(log: &Recording, span: SpanIdx) -> String {
    let pairs = log.spans.attributes(span);
    let pairs =
        pairs.map(|(key, value)| format!("{}={}", log.strings.get(key), value.text(&log.strings)));
    pairs.collect::<Vec<_>>().join(" ")
}

fn problems(log: &Recording) -> Vec<String> {
    log.log.problems().map(|problem| problem.message).collect()
}
