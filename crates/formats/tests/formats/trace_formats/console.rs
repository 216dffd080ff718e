use super::{SAMPLE_SPANS, check, one_line};

const ROOT: &str = r#"{
    "name": "embed",
    "context": {"trace_id": "0xa1", "span_id": "0x1", "trace_state": "['{key=ot, value=th:c}']"},
    "kind": "SpanKind.SERVER",
    "parent_id": null,
    "start_time": "2023-11-14T22:13:20.000000Z",
    "end_time": "2023-11-14T22:13:20.000900Z",
    "status": {"status_code": "UNSET"},
    "attributes": {"route": "/\u00e9", "list": [1, 2]},
    "events": [],
    "links": [],
    "resource": {"attributes": {"service.name": "api", "ip": "10.0.0.1"}, "schema_url": ""}
}"#;
const CHILD: &str = r#"{
    "name": "forward",
    "context": {"trace_id": "0xa1", "span_id": "0x2", "trace_state": "[]"},
    "kind": "SpanKind.CLIENT",
    "parent_id": "0x1",
    "start_time": "2023-11-14T22:13:20.000100Z",
    "end_time": "2023-11-14T22:13:20.000700Z",
    "status": {"status_code": "ERROR", "description": "boom"},
    "attributes": {"peer.service": "gpu"},
    "events": [{"name": "retry", "timestamp": "2023-11-14T22:13:20.000300Z", "attributes": {}}],
    "links": [],
    "resource": {"service.name": "model", "ip": "10.0.0.2"}
}"#;

#[test]
fn the_sample_reads_indented_and_a_span_a_line() {
    check(format!("{ROOT}\n{CHILD}\n"), &SAMPLE_SPANS, &[]);
    check(format!("{}\r\n{}\r\n", one_line(ROOT), one_line(CHILD)), &SAMPLE_SPANS, &[]);
}

#[test]
fn other_output_is_neither_a_span_nor_a_fault() {
    let other = r#"[INFO] listening on "0.0.0.0
{'loss': 0.25}
{
    "resource_metrics": [{"resource": {"attributes": {"service.name": "api"}}}]
}
{"body": "hello", "attributes": {"stray": 1}, "trace_id": "0xa1", "span_id": "0x1"}
a token without a line break"#;
    check(format!("{other}{ROOT} done\n{other}{CHILD}\nbye\n"), &SAMPLE_SPANS, &[]);
}

#[test]
fn torn_and_unended_spans_are_counted() {
    let torn = &CHILD[..CHILD.find("end_time").unwrap()];
    let unended = CHILD.replace(r#""2023-11-14T22:13:20.000700Z""#, "null");
    let repairs = [("bad_record", 1), ("cut_short", 1), ("untimed", 1)];
    check(format!("{torn}{ROOT}\n{unended}\n{torn}"), &SAMPLE_SPANS[..1], &repairs);
}

#[test]
fn links_are_kept() {
    let link = r#""links": [{"context": {"trace_id": "0xb", "span_id": "0x7"}, "attributes": {}}]"#;
    check(ROOT.replace(r#""links": []"#, link), &[&format!("{} ->b/7", SAMPLE_SPANS[0])], &[]);
}
