use super::{SAMPLE_SPANS, check, one_line, refusal};

const SAMPLE: [&str; 2] = [
    r#"{"traceId": "a1", "id": "1", "name": "embed", "kind": "SERVER",
      "timestamp": 1700000000000000, "duration": 900,
      "localEndpoint": {"serviceName": "api", "ipv4": "10.0.0.1", "ipv6": "::1", "port": 80},
      "tags": {"r\u006fute": "/é", "w3c.tracestate": "ot=th:c"}}"#,
    r#"{"traceId": "a1", "id": "2", "parentId": "1", "name": "forward", "kind": "CLIENT",
      "timestamp": 1700000000000100, "duration": 600, "tags": {"error": ""},
      "localEndpoint": {"serviceName": "model", "ipv4": "10.0.0.2"},
      "remoteEndpoint": {"serviceName": "gpu"},
      "annotations": [{"timestamp": 1700000000000300, "value": "retry"}]}"#,
];

fn record(service: &str, more: &str) -> String {
    format!(r#"{{"traceId":"a","id":"1","localEndpoint":{{"serviceName":"{service}"}},{more}}}"#)
}

#[test]
fn the_sample_reads_in_every_arrangement() {
    let [a, b] = SAMPLE.map(one_line);
    for text in [
        format!("[\n{}\n]", SAMPLE.join(",\n")),
        format!("[[],[{a}],\n[{b}]]"),
        format!("[{a}]\n[]\n[[{b}]]\n"),
        format!("{a}\n{b}\n"),
        format!("{a}\n[{b}]\n"),
    ] {
        check(text, &SAMPLE_SPANS, &[]);
    }
}

#[test]
fn fragments_join_their_own_half_of_a_shared_span() {
    let records = [
        record("back", r#""tags":{"late":"server","error":"boom"}"#),
        record("back", r#""shared":true,"timestamp":20,"duration":5,"tags":{"early":"x"}"#),
        record("front", r#""kind":"CLIENT","name":"get","timestamp":10,"duration":30"#),
        record("", r#""annotations":[{"timestamp":12,"value":"ws"}]"#),
        record("", r#""shared":true,"name":"serve""#),
    ];
    let spans = [
        "a/1<0 back@ Server 'serve' 20..25 Failed early='x' late='server'",
        "a/1<0 front@ Client 'get' 10..40 !ws@12",
    ];
    let read = check(format!("[{}]", records.join(",")), &spans, &[("fragment", 3)]);
    assert_eq!(read.log.spans_read, 5);
}

#[test]
fn fragments_alone_make_a_span_only_if_they_have_both_times() {
    let records = [
        record("s", r#""timestamp":7"#),
        record("s", r#""duration":2"#),
        record("t", r#""name":"x""#),
    ];
    check(records.join("\n"), &["a/1<0 s@ Internal '' 7..9"], &[("untimed", 1), ("fragment", 1)]);
}

#[test]
fn damage_costs_only_the_span_it_is_in() {
    let [a, b] = SAMPLE.map(one_line);
    for text in [
        format!("[{a},{}\n[{b}]\n", &b[..50]),
        format!(r#"[{a},{{"traceId":"a1","id":oops}},{b}]"#),
        format!(r#"[{a},{{"traceId":"a1"}},{b}]"#),
    ] {
        check(text, &SAMPLE_SPANS, &[("bad_record", 1)]);
    }
    check(format!("[{a}]\n[{b},"), &SAMPLE_SPANS, &[("cut_short", 1)]);
    check(format!("[{a},{b}"), &SAMPLE_SPANS, &[("cut_short", 1)]);
}

#[test]
fn a_span_needs_no_endpoint() {
    let text =
        r#"[{"traceId":"a","id":"0000000000000001","timestamp":1700000000000000,"duration":3}]"#;
    check(text, &["a/1<0 @ Internal '' 0..3"], &[]);
}

#[test]
fn version_one_is_refused() {
    let span = r#"[{"traceId":"a","id":"1","name":"get","timestamp":1,"duration":2,"annotations":
        [{"timestamp":1,"value":"sr","endpoint":{"serviceName":"api"}}]}]"#;
    assert!(refusal(span).contains("/api/v2/traces"));
}
