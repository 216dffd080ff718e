//! How to make a program record what Tailsight reads, in its own flags.

/// Also the name of the format that it writes.
pub const LOAD_COMMAND: &str = "tailsight load";
pub const PROXY_COMMAND: &str = "tailsight proxy";
pub const TRITON_WHOLE_FILES: &str = "--trace-config triton,log-frequency=1000";
pub const NVIDIA_SMI_FIELDS: &str = "--query-gpu";
pub const VLLM_BENCH_RESULT: &str = "--save-result";
pub const VLLM_BENCH_DETAILS: &str = "--save-detailed";
pub const NSIGHT_RECORDING: &str = "Record with nsys profile --trace cuda,nvtx";
pub const NSIGHT_EXPORT: &str = "nsys export --type sqlite";
pub const VLLM_PROFILER: &str =
    r#"--profiler-config '{"profiler": "torch", "torch_profiler_dir": "DIR"}'"#;

/// The server of metrics that no dialect knows.
pub const UNKNOWN_SERVER: &str = "unknown";

// How to get a time for each request. Each completes "For this server, ...".

pub const ANY_TRACING: &str =
    "trace it with OpenTelemetry, or pass its access log to tailsight analyze.";
pub const BENTOML_TRACING: &str = "pass its log to tailsight analyze.";
pub const KSERVE_TRACING: &str = BENTOML_TRACING;
pub const RAY_SERVE_TRACING: &str =
    "pass the logs in /tmp/ray/session_latest/logs/serve to tailsight analyze.";
pub const TORCHSERVE_TRACING: &str = "pass logs/ts_log.log to tailsight analyze.";
pub const LLAMA_CPP_TRACING: &str =
    "which has no tracing, send its requests through `tailsight proxy`.";
pub const SGLANG_TRACING: &str = "install sglang[tracing], and start it with --enable-trace --otlp-traces-endpoint COLLECTOR:4317";
pub const TEI_TRACING: &str = "start it with --otlp-endpoint http://COLLECTOR:4317";
pub const TGI_TRACING: &str = TEI_TRACING;
pub const TRITON_TRACING: &str = "start it with --trace-config level=TIMESTAMPS --trace-config \
    rate=1 --trace-config triton,file=trace.json --trace-config triton,log-frequency=1000";
pub const VLLM_TRACING: &str = "start it with --otlp-traces-endpoint http://COLLECTOR:4317";

/// A file that a known tool wrote, which has no time for each request.
pub struct Summary {
    /// It has all of these near its start.
    pub signs: &'static [&'static str],
    pub advice: &'static str,
}

const LOCUST: &str = "It is a summary from Locust, which has no single requests. To log them, add a \
    listener to `events.request` in the locustfile, and have it write a CSV file with the columns \
    start_time, name, response_time_ms and exception";
const K6: &str = "It is a summary from k6, which has no single requests. Run k6 with --out \
    json=results.json";
const OHA_OR_HEY: &str = "It is a summary from hey or oha, which has no single requests. Run hey \
    with -o csv, or oha with --output-format csv";
const UNTIMED_ACCESS_LOG: &str = "It is an access log with no time for each request. For nginx, end \
    the log_format with rt=$request_time urt=\"$upstream_response_time\" \
    upstream_addr=\"$upstream_addr\" msec=$msec";

/// The first that fits is used.
pub const SUMMARIES: &[Summary] = &[
    Summary { signs: &["Request Count", "Median Response Time"], advice: LOCUST },
    Summary { signs: &["# reqs", "# fails"], advice: LOCUST },
    Summary { signs: &["Method,Name,Error,Occurrences"], advice: LOCUST },
    Summary { signs: &["http_req_duration", "med"], advice: K6 },
    Summary { signs: &["Slowest:", "Status code distribution"], advice: OHA_OR_HEY },
    Summary { signs: &["\"latencyPercentiles\"", "\"successRate\""], advice: OHA_OR_HEY },
    Summary {
        signs: &["Result", "Attack", "BytesOut", "Latency"],
        advice: "It is in vegeta's binary format. Convert it with `vegeta encode`",
    },
    Summary {
        signs: &["<testResults"],
        advice: "It is JMeter's XML. Run JMeter with -Jjmeter.save.saveservice.output_format=csv",
    },
    Summary {
        signs: &["results_end_to_end_latency_s"],
        advice: "It is a summary from LLMPerf. Give the individual_responses.json beside it",
    },
    Summary {
        signs: &["Inferences/Second", "Client Send"],
        advice: "It is a summary from perf_analyzer. Run that with --profile-export-file FILE",
    },
    Summary {
        signs: &["\"request_latency\"", "\"input_config\""],
        advice: "It is a summary from genai-perf or AIPerf. Give the profile_export.json or \
            profile_export.jsonl beside it",
    },
    Summary { signs: &[" - - [", " HTTP/", "\" \""], advice: UNTIMED_ACCESS_LOG },
];
