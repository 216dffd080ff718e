//! Logs as JSON.

use tailsight_model::{Status, Value};

use super::*;

const FIRST: &str = r#"{"id": "a", "route": "/x", "queue_ms": 1.5, "latency_ms": 10}"#;
const SECOND: &str = r#"{"latency_ms": "20", "id": "b", "route": "/x", "queue_ms": null}"#;
const EXPECTED: &[&str] = &["/x 10: queue 0+1.5", "/x 20"];

#[test]
fn objects_may_be_lines_indented_or_in_an_array() {
    for log in [
        format!("{FIRST}\n{SECOND}"),
        format!("starting up\r\n{FIRST}\r\n\r\n{SECOND}\r\n"),
        format!("{FIRST}\n{SECOND}\n").replace(", ", ",\n  "),
        format!("[{FIRST},{SECOND}]"),
        format!("[\n  {FIRST},\n  {SECOND}\n]\n"),
    ] {
        check(log, EXPECTED);
    }
}

#[test]
fn a_broken_record_loses_no_other() {
    let torn = &FIRST[..30];
    check_with_problems(format!("{FIRST}\n{torn}\n{SECOND}\n"), EXPECTED, &["line 2: not valid"]);
    check_with_problems(format!("{torn}{FIRST}\n{SECOND}\n"), EXPECTED, &["line 1: not valid"]);
    check_with_problems(format!("{FIRST}\n{SECOND}\n{torn}"), EXPECTED, &["line 3: the file ends"]);
    check_with_problems(format!("[{FIRST},{SECOND}"), EXPECTED, &["closing bracket"]);
}

#[test]
fn nested_statistics_are_attributes_and_chunk_times_give_the_stall() {
    let line = r#"{"e2e_ms": 90, "chunk_ms": [10, 20, 70, 90], "ids": [1, 9], "usage": {"prompt_tokens": 7}, "timings": {"prompt_n": 7, "prompt_ms": 9, "predicted_ms": 80}}"#;
    let staged = "request 90: outside the server's timings 0+1, prefill 1+9, decode 10+80";
    let log = check(format!("{line}\n{line}\n"), &[staged; 2]);
    assert_eq!(
        attributes(&log, 0),
        "tailsight.stall_ms=50 gen_ai.usage.input_tokens=7 timings.prompt_n=7 timings.prompt_ms=9 timings.predicted_ms=80"
    );
    assert_eq!(log.spans.attributes(0).next().map(|(_, value)| value), Some(Value::Float(50.0)));
}

#[test]
fn a_nested_object_of_nothing_but_durations_holds_the_stages() {
    let line = r#"{"total_ms": 9, "stages_ms": {"queue": 2, "my_model": 5}}"#;
    check(format!("{line}\n{line}\n"), &["request 9: queue 0+2, my_model 2+5"; 2]);
}

#[test]
fn keys_that_first_occur_late_still_count() {
    let late = r#"{"id": "z", "latency_ms": 99, "retry_ms": 80, "error": {"message": "timeout"}}"#;
    let log = format!("{FIRST}\n").repeat(2001) + late;
    let log = load_bytes(&[("log", log.as_bytes())], &ReadOptions::default()).unwrap();
    let last = *roots(&log).last().unwrap();
    assert_eq!(log.spans.status[last as usize], Status::TimedOut);
    assert_eq!(attributes(&log, last), "request.id=z error.message=timeout");
    assert_eq!((&*requests(&log)[2001], problems(&log)), ("request 99: retry 0+80", vec![]));

    // Without a total, the request is longer by such a stage.
    let log = "{\"id\": 1, \"model_ms\": 9}\n".repeat(2001) + r#"{"model_ms": 9, "queue_ms": 70}"#;
    let log = load_bytes(&[("log", log.as_bytes())], &ReadOptions::default()).unwrap();
    assert_eq!(requests(&log)[2001], "request 79: queue 0+70, model 70+9");
}
