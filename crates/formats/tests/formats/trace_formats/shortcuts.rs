//! The readers take a quicker way through text that is written as usual. It must change nothing.

use super::{check, lines, problems, read, repairs};

#[track_caller]
fn assert_read_alike(usual: &str, unusual: &str) {
    let [usual, unusual] = [usual, unusual].map(|text| read(text.as_bytes()).unwrap());
    assert!(!usual.spans.is_empty());
    assert_eq!(
        (lines(&usual), repairs(&usual)),
        (lines(&unusual), repairs(&unusual)),
        "{}",
        problems(&usual)
    );
}

fn spaced(json: &str) -> String {
    json.replace("{\"", "{ \"")
}

const SPAN: &str = concat!(
    r#"{"traceId":"0af7651916cd43dd8448eb211c80319c","spanId":"b7ad6b7169203331","#,
    r#""parentSpanId":"00f067aa0ba902b7","flags":256,"name":"embed","kind":2,"#,
    r#""startTimeUnixNano":"1700000000000001000","endTimeUnixNano":"1700000000000900000","#,
    r#""attributes":[{"key":"n","value":{"intValue":"17"}},{"key":"t","value":{"stringValue":"é"}}],"#,
    r#""status":{}}"#
);

fn export(spans: &[&str]) -> String {
    format!(
        r#"{{"resourceSpans":[{{"resource":{{}},"scopeSpans":[{{"spans":[{}]}}]}}]}}"#,
        spans.join(",")
    )
}

#[test]
fn otlp_json_reads_the_same_with_spaces() {
    let whole = "af7651916cd43dd8448eb211c80319c/b7ad6b7169203331<f067aa0ba902b7 @ Server 'embed' 1..900 n=17 t='é'";
    check(export(&[SPAN]), &[whole], &[]);
    let long = "x".repeat(300);
    for (usual, other) in [
        ("0af7651916cd43dd", ""),
        ("b7ad6b71", "B7AD6B71"),
        ("b7ad6b71", "b7ad6b7g"),
        ("00f067aa0ba902b7", ""),
        ("00f067aa0ba902b7", "00f067aa0ba902b7ff"),
        ("00f067aa0ba902b7", "0000000000000000"),
        (r#""parentSpanId":"00f067aa0ba902b7","flags":256,"#, ""),
        ("embed", r#"em\"bed\u00e9"#),
        (r#""kind":2"#, r#""kind":"SPAN_KIND_CLIENT""#),
        ("1700000000000001000", "9900000000000001000"),
        ("1700000000000900000", "0000000000000000000"),
        ("1700000000000900000", "1700000000000900000.0"),
        (r#""17""#, r#""-17""#),
        (r#""17""#, r#""99999999999999999999""#),
        ("é", &long),
        (r#""status":{}"#, r#""status":{"code":2},"name":"again","#),
        (r#","status":{}"#, ""),
        (r#","status""#, r#" "status""#),
    ] {
        let compact = export(&[SPAN, &SPAN.replace(usual, other), SPAN]);
        assert_read_alike(&compact, &spaced(&compact));
    }
}

#[test]
fn tritons_trace_reads_the_same_with_spaces() {
    let stamp =
        |(id, name, ns)| format!(r#"{{"id":{id},"timestamps":[{{"name":"{name}","ns":{ns}}}]}}"#);
    // Interleaved, and then an id that is used again.
    let stamps = [
        (1, "REQUEST_START", 0),
        (1, "QUEUE_START", 10),
        (2, "REQUEST_START", 15),
        (1, "COMPUTE_START", 20),
        (2, "REQUEST_END", 25),
        (1, "COMPUTE_END", 30),
        (1, "REQUEST_END", 40),
        (1, "REQUEST_START", 500),
        (1, "REQUEST_END", 600),
    ];
    let compact = format!("[{}]", stamps.map(stamp).join(","));
    assert_read_alike(&compact, &spaced(&compact));
}

#[test]
fn a_table_reads_the_same_with_a_quote_in_it() {
    let rows = "r1,2,30,ads\r\n\r\n r2 , 3 ,31,\nr3,4\nr4,5,33,ads,extra\n,,,\nr1,2,30,ads\nr5,6,34,a tenant with a long name\nr6,7";
    let [plain, quoted] =
        ["tenant", "\"tenant\""].map(|last| format!("request_id,queue_ms,total_ms,{last}\n{rows}"));
    assert_read_alike(&plain, &quoted);
}
