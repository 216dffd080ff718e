//! What a fuzzer does with each parser, and what must hold whatever the input. See `fuzz/README.md`.
//!
//! This crate is internal to Tailsight: its API may change in any release.

mod diagnosis;
mod files;
mod profiles;
mod replies;
mod typed;

/// Panics on a fault. Says whether the input was this parser's, and so is worth varying.
pub type Check = fn(&[u8]) -> bool;

const EXPORTS: &[&str] = &[
    "Langfuse",
    "LangSmith",
    "Phoenix",
    "MLflow",
    "Honeycomb",
    "Datadog",
    "X-Ray",
    "RCAEval",
    "Collector debug output",
    "Parquet",
];

pub fn check_of(parser: &str) -> Option<Check> {
    use files::read_as;
    Some(match parser {
        "otlp-json" => |bytes| read_as(&["OTLP JSON"], bytes),
        "otlp-protobuf" => |bytes| read_as(&["OTLP protobuf"], bytes),
        "triton" => |bytes| read_as(&["Triton trace"], bytes),
        "jaeger" => |bytes| read_as(&["Jaeger JSON"], bytes),
        "zipkin" => |bytes| read_as(&["Zipkin JSON"], bytes),
        "console" => |bytes| read_as(&["OpenTelemetry console"], bytes),
        "exports" => |bytes| read_as(EXPORTS, bytes),
        "parquet" => |bytes| bytes.starts_with(b"PAR1") && read_as(&["Parquet"], bytes),
        "csv-log" => |bytes| !is_json(bytes) && read_as(&["request log"], bytes),
        "json-log" => |bytes| is_json(bytes) && read_as(&["request log"], bytes),
        "text-log" => |bytes| !is_table(bytes) && files::read_as_a_tools(bytes),
        "tool-table" => |bytes| is_table(bytes) && files::read_as_a_tools(bytes),
        "clients" => |bytes| {
            read_as(
                &["tailsight load", "tailsight proxy", "GuideLLM", "AIPerf", "vllm bench serve"],
                bytes,
            )
        },
        "gpu" => |bytes| read_as(&["nvidia-smi", "AIPerf GPU telemetry"], bytes),
        "metrics" => {
            |bytes| read_as(&["Prometheus text", "Prometheus query", "Triton statistics"], bytes)
        }
        "trace-events" => |bytes| is_json(bytes) && profiles::run(bytes),
        "nsight" => |bytes| bytes.starts_with(b"SQLite") && profiles::run(bytes),
        "replies" => replies::read,
        "typed" => typed::read,
        "diagnosis" => diagnosis::run,
        _ => return None,
    })
}

fn is_json(bytes: &[u8]) -> bool {
    matches!(bytes.trim_ascii_start(), [b'{' | b'[', ..])
}

fn is_table(bytes: &[u8]) -> bool {
    let first_word = bytes.split(u8::is_ascii_whitespace).next().unwrap_or_default();
    first_word.starts_with(b"{")
        || first_word.contains(&b',') && first_word.len() > 30
        || first_word == b"data:"
}
