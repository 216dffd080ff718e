//! Files that no trace reader may claim.

use tailsight_formats::ReadError;

use super::read;

const TRACE_FORMATS: [&str; 5] =
    ["OTLP JSON", "OTLP protobuf", "Jaeger JSON", "Zipkin JSON", "OpenTelemetry console"];

/// Whether a trace reader read `bytes`, or refused them as a file of its own kind.
pub fn is_claimed(bytes: &[u8]) -> bool {
    match read(bytes) {
        Ok(recording) => TRACE_FORMATS.map(Some).contains(&recording.sources[0].format),
        Err(ReadError::Unusable { message, .. }) => {
            ["OTLP file", "Tempo", "Jaeger", "Zipkin's"].iter().any(|name| message.contains(name))
        }
        Err(_) => false,
    }
}

#[test]
fn files_that_only_resemble_traces_are_left_alone() {
    for text in [
        r#"{"traceId":"a1","id":"00000000000000a1","name":"x","timestamp":1700000000000000,"duration":9}"#,
        r#"[{"traceId":"a1","id":7,"name":"x","timestamp":1700000000000,"duration":9}]"#,
        r#"{"traceID":"a1","spanID":"1","operationName":"x","startTime":1,"duration":9,"spans":3}"#,
        r#"{"trace_id":"0xa1","span_id":"0x1","parent_id":null,"name":"x","start_time":1}"#,
        r#"[{"id":1,"timestamps":[{"name":"HTTP_RECV_START","ns":1}]}]"#,
        r#"{"data":[{"embedding":[0.5]}],"total":1,"errors":null}"#,
        r#"{"traces":3,"metrics":{"p99":9}}"#,
        "\n{\n  \"cause\": \"padding\"\n}\n",
        "\n\n\n\n\n\n\n\n# TYPE up gauge\nup 1\n",
        "data: {\"id\":\"cmpl-1\",\"choices\":[]}\n\n",
    ] {
        assert!(!is_claimed(text.as_bytes()), "{text}");
    }
}
