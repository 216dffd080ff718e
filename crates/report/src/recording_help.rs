//! How to make a program record what Tailsight reads, in its own flags.

/// Also the name of the format that it writes.
pub const LOAD_COMMAND: &str = "tailsight load";
pub const PROXY_COMMAND: &str = "tailsight proxy";
pub const TRITON_WHOLE_FILES: &str = "--trace-config triton,log-frequency=1000";
pub const NVIDIA_SMI_FIELDS: &str = "--query-gpu";
pub const VLLM_BENCH_RESULT: &str = "--save-result";
pub const VLLM_BENCH_DETAILS: &str = "--save-detailed";

// How to get a time for each request. Each completes "For this server, ...".

pub const LLAMA_CPP_TRACING: &str =
    "which has no tracing, send its requests through `tailsight proxy`.";
pub const SGLANG_TRACING: &str = "install sglang[tracing], and start it with --enable-trace --otlp-traces-endpoint COLLECTOR:4317";
pub const TEI_TRACING: &str = "start it with --otlp-endpoint http://COLLECTOR:4317";
pub const TGI_TRACING: &str = TEI_TRACING;
pub const TRITON_TRACING: &str = "start it with --trace-config level=TIMESTAMPS --trace-config \
    rate=1 --trace-config triton,file=trace.json --trace-config triton,log-frequency=1000";
pub const VLLM_TRACING: &str = "start it with --otlp-traces-endpoint http://COLLECTOR:4317";
