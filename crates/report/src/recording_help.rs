//! How to make a program record what Tailsight reads, in its own flags.

/// Also the name of the format that it writes.
pub const LOAD_COMMAND: &str = "tailsight load";
pub const TRITON_WHOLE_FILES: &str = "--trace-config triton,log-frequency=1000";
pub const NVIDIA_SMI_FIELDS: &str = "--query-gpu";
pub const VLLM_BENCH_RESULT: &str = "--save-result";
pub const VLLM_BENCH_DETAILS: &str = "--save-detailed";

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
    "which has no tracing, log the timings of each response in the client.";
pub const SGLANG_TRACING: &str = "install sglang[tracing], and start it with --enable-trace --otlp-traces-endpoint COLLECTOR:4317";
pub const TEI_TRACING: &str = "start it with --otlp-endpoint http://COLLECTOR:4317";
pub const TGI_TRACING: &str = TEI_TRACING;
pub const TRITON_TRACING: &str = "start it with --trace-config level=TIMESTAMPS --trace-config \
    rate=1 --trace-config triton,file=trace.json --trace-config triton,log-frequency=1000";
pub const VLLM_TRACING: &str = "start it with --otlp-traces-endpoint http://COLLECTOR:4317";
