use super::{SAMPLE_SPANS, check, lines, one_line, read, refusal, repairs};

/// The second has its resource after its spans.
const RESOURCES: [&str; 2] = [
    r#"{"resource": {"attributes": [{"key": "service.name", "value": {"stringValue": "api"}},
        {"key": "ip", "value": {"stringValue": "10.0.0.1"}}]},
      "scopeSpans": [{"spans": [{"traceId": "a1", "spanId": "1", "name": "embed", "kind": 2,
        "startTimeUnixNano": "1700000000000000000", "endTimeUnixNano": "1700000000000900000",
        "traceState": "ot=th:c", "attributes": [{"key": "route", "value": {"stringValue": "/é"}}]}]}]}"#,
    r#"{"scopeSpans": [{"spans": [{"traceId": "a1", "spanId": "2", "parentSpanId": "1",
        "name": "forward", "kind": "SPAN_KIND_CLIENT", "status": {"code": 2},
        "startTimeUnixNano": 1700000000000100000, "endTimeUnixNano": 1700000000000700000,
        "attributes": [{"key": "peer.service", "value": {"stringValue": "gpu"}}],
        "events": [{"name": "retry", "timeUnixNano": "1700000000000300000"}]}]}],
      "resource": {"attributes": [{"key": "service.name", "value": {"stringValue": "model"}},
        {"key": "ip", "value": {"stringValue": "10.0.0.2"}}]}}"#,
];

pub fn sample_lines() -> [String; 2] {
    RESOURCES.map(|resource| format!(r#"{{"resourceSpans":[{}]}}"#, one_line(resource)))
}

#[test]
fn the_sample_reads_in_every_envelope() {
    let resources = RESOURCES.join(",\n");
    check(sample_lines().join("\n"), &SAMPLE_SPANS, &[]);
    check(format!(r#"{{"batches": [{resources}]}}"#), &SAMPLE_SPANS, &[]);
    check(format!(r#"{{"trace": {{"resourceSpans": [{resources}]}}}}"#), &SAMPLE_SPANS, &[]);
}

#[test]
fn a_restarted_writer_loses_only_its_torn_line() {
    let [a, b] = sample_lines();
    check(format!("{a}\n{}{b}\n", &b[..60]), &SAMPLE_SPANS, &[("bad_record", 1)]);
    check(format!("{}\n{a}\n{b}\n", &b[60..]), &SAMPLE_SPANS, &[("bad_record", 1)]);
}

#[test]
fn a_torn_reply_is_not_read_twice() {
    let [a, b] = sample_lines();
    let text = format!("{{\"result\":{a}\n{{\"result\":{b}}}\n");
    check(text, &SAMPLE_SPANS, &[("bad_record", 1)]);
}

#[test]
fn an_unreadable_start_is_not_taken_for_zero() {
    let span = r#"{"traceId":"a","spanId":"1","startTimeUnixNano":"soon","endTimeUnixNano":"9"}"#;
    let text = format!(r#"{{"resourceSpans":[{{"scopeSpans":[{{"spans":[{span}]}}]}}]}}"#);
    check(text, &[], &[("untimed", 1)]);
}

#[test]
fn traces_are_found_behind_long_metrics() {
    let metrics =
        format!("{{\"resourceMetrics\":[{}{{}}]}}\n", r#"{"scopeMetrics":[]},"#.repeat(20_000));
    assert!(refusal(&metrics).contains("holds no spans"));
    let mixed = read((metrics + &sample_lines().join("\n")).as_bytes()).unwrap();
    assert_eq!(lines(&mixed), SAMPLE_SPANS);
}

#[test]
fn a_tempo_search_reply_is_refused() {
    let found = r#"{"traces":[{"traceID":"a1","rootServiceName":"api","durationMs":9}]}"#;
    for reply in [found, r#"{"traces":[],"metrics":{"completedJobs":1}}"#] {
        assert!(refusal(reply).contains("/api/traces/ID"));
    }
}

#[test]
fn depth_costs_neither_stack_nor_quadratic_time() {
    let [a, b] = sample_lines();
    for opening in ["[", r#"{"trace":"#, r#"{"batches":0,"x":"#] {
        let text = format!("{a}\n{{\"batches\":{}\n{b}", opening.repeat(50_000));
        let recording = read(text.as_bytes()).unwrap();
        assert_eq!(lines(&recording), SAMPLE_SPANS);
        assert_eq!(repairs(&recording)[0].0, "bad_record");
    }
}
