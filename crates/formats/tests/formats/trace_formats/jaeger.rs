use super::{SAMPLE_SPANS, check, one_line, problems, refusal};

const SAMPLE: &str = r#"{"traceID": "a1", "spans": [
  {"traceID": "a1", "spanID": "1", "operationName": "embed", "references": null,
   "startTime": 1700000000000000, "duration": 900, "processID": "p1", "tags": [
     {"key": "span.kind", "type": "string", "value": "server"},
     {"key": "error", "type": "bool", "value": false},
     {"key": "route", "type": "string", "value": "/\u00e9"},
     {"key": "w3c.tracestate", "type": "string", "value": "ot=th:c"}]},
  {"traceID": "a1", "spanID": "2", "operationName": "forward",
   "references": [{"refType": "CHILD_OF", "traceID": "a1", "spanID": "1"}],
   "startTime": 1700000000000100, "duration": 600, "processID": "p2", "tags": [
     {"key": "span.kind", "value": "client"}, {"key": "otel.status_code", "value": "ERROR"},
     {"key": "peer.service", "value": "gpu"}],
   "logs": [{"timestamp": 1700000000000300,
     "fields": [{"key": "message", "value": "again"}, {"key": "event", "value": "retry"}]}]}],
  "processes": {"p1": {"serviceName": "api", "tags": [{"key": "ip", "value": "10.0.0.1"}]},
    "p2": {"serviceName": "model", "tags": [{"key": "ip", "value": "10.0.0.2"}]}}}"#;

fn span(id: &str, more: &str) -> String {
    format!(
        r#"{{"spanID":"{id}","operationName":"op","startTime":0,"duration":5,"processID":"p"{more}}}"#
    )
}

fn trace(id: &str, service: &str, spans: &[String]) -> String {
    let (spans, processes) = (spans.join(","), format!(r#"{{"p":{{"serviceName":"{service}"}}}}"#));
    format!(r#"{{"traceID":"{id}","spans":[{spans}],"processes":{processes}}}"#)
}

#[test]
fn the_sample_reads_bare_and_in_a_reply() {
    check(SAMPLE, &SAMPLE_SPANS, &[]);
    check(format!(r#"{{"data": [{SAMPLE}], "total": 0, "errors": null}}"#), &SAMPLE_SPANS, &[]);
    check(format!("{{\"data\":[]}}\n{{\"data\":[{}]}}\n", one_line(SAMPLE)), &SAMPLE_SPANS, &[]);
}

#[test]
fn a_process_id_means_something_in_its_own_trace_only() {
    let traces = [trace("A", "left", &[span("B", "")]), trace("C", "right", &[span("D", "")])];
    let spans = ["a/b<0 left@ Internal 'op' 0..5", "c/d<0 right@ Internal 'op' 0..5"];
    check(traces.join("\n"), &spans, &[]);
    check(format!("[{}]", traces.join(",")), &spans, &[]);
}

#[test]
fn one_reference_is_the_parent_and_the_others_are_links() {
    let refers = |references: &[(&str, &str, &str)]| {
        let reference = |(kind, trace, span): &(&str, &str, &str)| {
            format!(r#"{{"refType":"{kind}","traceID":"{trace}","spanID":"{span}"}}"#)
        };
        format!(
            r#","references":[{}]"#,
            references.iter().map(reference).collect::<Vec<_>>().join(",")
        )
    };
    let (follows, elsewhere) = (("FOLLOWS_FROM", "a", "7"), ("CHILD_OF", "b", "8"));
    let spans = [
        span("1", &refers(&[follows, elsewhere, ("CHILD_OF", "a", "9"), ("CHILD_OF", "a", "6")])),
        span("2", &refers(&[elsewhere, follows])),
        span("3", &refers(&[elsewhere])),
        span("4", r#","parentSpanID":"9""#),
        span("5", &(refers(&[follows]) + r#","parentSpanID":"7""#)),
    ];
    let expected = [
        "a/1<9 s@ Internal 'op' 0..5 ->a/7 ->b/8 ->a/6",
        "a/2<7 s@ Detached 'op' 0..5 ->b/8",
        "a/3<0 s@ Internal 'op' 0..5 ->b/8",
        "a/4<9 s@ Internal 'op' 0..5",
        "a/5<7 s@ Detached 'op' 0..5",
    ];
    check(trace("a", "s", &spans), &expected, &[]);
}

#[test]
fn tags_have_their_declared_type() {
    let tags = r#","tags":[{"key":"big","type":"int64","value":"9223372036854775222"},
        {"key":"blob","type":"binary","value":"AA=="},{"key":"error","value":"true"},
        {"key":"sampler.param","type":"float64","value":1},{"key":"sampler.type","value":"const"}]"#;
    let expected = "a/1<0 s@ Internal 'op' 0..5 Failed big=9223372036854775222 sampler.param=1.0 \
                    sampler.type='const'";
    check(trace("a", "s", &[span("1", tags)]), &[expected], &[]);
}

#[test]
fn a_span_may_carry_its_process() {
    let span = span("1", r#","traceID":"a","process":{"serviceName":"own"}"#);
    check(trace("a", "s", std::slice::from_ref(&span)), &["a/1<0 own@ Internal 'op' 0..5"], &[]);
    check(span, &["a/1<0 own@ Internal 'op' 0..5"], &[]);
}

#[test]
fn a_torn_trace_is_dropped_whole() {
    let whole = trace("a", "s", &[span("1", "")]);
    let other = trace("b", "t", &[span("2", "")]);
    let torn = &other[..other.find("processes").unwrap()];
    let spans = ["a/1<0 s@ Internal 'op' 0..5"];
    check(format!(r#"{{"data":[{whole},{torn}"#), &spans, &[("cut_short", 1)]);
    check(format!("{torn}\n{whole}"), &spans, &[("bad_record", 1)]);
    check(format!("{torn}{whole}"), &spans, &[("bad_record", 1)]);
}

#[test]
fn a_bad_span_costs_only_itself() {
    let spans = [span("1", r#","flags":oops"#), span("2", "").replace(r#""p""#, r#""gone""#)];
    let repairs = [("bad_record", 1), ("bad_value", 1)];
    let read = check(trace("a", "s", &spans), &["a/2<0 @ Internal 'op' 0..5"], &repairs);
    assert!(problems(&read).starts_with("line 1, byte "), "{}", problems(&read));
}

#[test]
fn errors_in_a_reply_are_passed_on() {
    let errors =
        r#""total":0,"limit":0,"offset":0,"errors":[{"code":404,"msg":"trace not found"}]"#;
    assert!(refusal(format!(r#"{{"data":null,{errors}}}"#)).contains("\"trace not found\" and no"));
    assert!(refusal(r#"{"data":[],"total":0,"errors":null}"#).contains("holds no traces"));
    let partial = check(format!(r#"{{"data":[{SAMPLE}],{errors}}}"#), &SAMPLE_SPANS, &[]);
    assert!(problems(&partial).contains("trace not found"));
}
