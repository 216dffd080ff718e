//! Attribute keys with a meaning. Each list holds the preferred spelling first, then its aliases.

use crate::Status;

pub const SERVICE: &str = "service.name";
pub const STAGE_KIND: &str = "tailsight.stage";
/// The weight that a reader worked out from a W3C `tracestate`.
pub const TRACESTATE_WEIGHT: &str = "tailsight.sampling.weight";
/// What the Collector's tail sampler writes on the scope of the spans that it keeps.
pub const TAIL_SAMPLER_MARKS: &[&str] =
    &["tailsampling.policy", "tailsampling.composite_policy", "tailsampling.cached_decision"];
/// How the name of its counter begins, which has the label `sampled`.
pub const TAIL_SAMPLER_DECISIONS: &str =
    "otelcol_processor_tail_sampling_global_count_traces_sampled";
/// On a resource whose scope had such a mark.
pub const TAIL_SAMPLED: &str = "tailsight.tail_sampled";
pub const CACHE_HIT: &str = "cache.hit";
pub const FALLBACK_USED: &str = "fallback.used";
/// On a top-level span that is no request: why it is set aside.
pub const NOT_A_REQUEST: &str = "tailsight.set_aside";
/// From the start of the span to the first piece of its reply.
pub const TTFT_MS: &str = "tailsight.ttft_ms";
/// The longest gap between two pieces of a streamed reply.
pub const STALL_MS: &str = "tailsight.stall_ms";
/// How many pieces of content a reply had, where its server counted no tokens.
pub const CHUNKS: &str = "tailsight.chunks";
/// How often the request was evicted from the KV cache.
pub const PREEMPTIONS: &str = "tailsight.preemptions";
/// How many prompts or texts one request held, where that is more than one.
pub const INPUTS: &str = "tailsight.inputs";
pub const BATCH_ID: &str = "batch.id";
pub const BATCH_SIZE: &str = "batch.size";
/// The length of a batch's longest input, and the sum of all its inputs' lengths.
pub const BATCH_MAX_LENGTH: &str = "batch.max_length";
pub const BATCH_TOTAL_LENGTH: &str = "batch.total_length";
/// The span was cut short, so its work would have taken at least as long.
pub const CANCELLED: &str = "tailsight.cancelled";

/// How many requests this one stands for. Honeycomb's attribute wins over `tracestate`.
pub const WEIGHT: &[&str] = &["sampleRate", "SampleRate", TRACESTATE_WEIGHT];
/// What tells one running copy of a service from another.
pub const INSTANCE: &[&str] =
    &["k8s.pod.name", "service.instance.id", "host.name", "hostname", "host.id", "host.ip", "ip"];
pub const REQUEST_ID: &[&str] =
    &["request.id", "gen_ai.request.id", "gen_ai.response.id", "request_id", "guid:x-request-id"];
pub const MODEL: &[&str] =
    &["model", "model.name", "gen_ai.request.model", "model_name", "llm.model_name"];
pub const MODEL_VERSION: &[&str] = &["model.version", "version", "model_version"];
pub const PEER: &[&str] = &[
    "service.peer.name",
    "peer.service",
    "db.system.name",
    "db.system",
    "rpc.service",
    "messaging.system",
];
pub const PEER_ADDRESS: &[&str] = &["server.address", "net.peer.name"];
pub const ROUTE: &[&str] = &["http.route", "url.path", "http.target"];
pub const HTTP_STATUS: &[&str] = &["http.response.status_code", "http.status_code"];
/// The first holds a number, and the others a name.
pub const GRPC_STATUS: &[&str] =
    &["rpc.grpc.status_code", "rpc.response.status_code", "rpc.status_code"];
/// The gRPC statuses that are no fault of the caller's.
pub const GRPC_FAILURES: &[(i64, &str, Status)] = &[
    (2, "UNKNOWN", Status::Failed),
    (4, "DEADLINE_EXCEEDED", Status::TimedOut),
    (8, "RESOURCE_EXHAUSTED", Status::Rejected),
    (12, "UNIMPLEMENTED", Status::Failed),
    (13, "INTERNAL", Status::Failed),
    (14, "UNAVAILABLE", Status::Rejected),
    (15, "DATA_LOSS", Status::Failed),
];
pub const INPUT_TOKENS: &[&str] = &[
    "gen_ai.usage.input_tokens",
    "gen_ai.usage.prompt_tokens",
    "input_tokens",
    "prompt_tokens",
    "llm.token_count.prompt",
];
pub const OUTPUT_TOKENS: &[&str] = &[
    "gen_ai.usage.output_tokens",
    "gen_ai.usage.completion_tokens",
    "output_tokens",
    "completion_tokens",
    "llm.token_count.completion",
];

/// What services of their own call those two counts.
pub const INPUT_LENGTH: &[&str] = &[
    "input_length",
    "input_len",
    "input.length",
    "input.tokens",
    "prompt_length",
    "prompt_len",
    "sequence_length",
    "sequence.length",
    "seq_length",
    "seq_len",
    "num_tokens",
    "n_tokens",
    "token_count",
    "tokens",
];
pub const OUTPUT_LENGTH: &[&str] =
    &["output_length", "output_len", "output.length", "output.tokens", "generated_tokens"];
/// Which of an instance's workers ran a span.
pub const WORKER: &[&str] = &[
    "gpu",
    "gpu.id",
    "gpu_id",
    "gpu.index",
    "gpu.uuid",
    "device",
    "device.id",
    "worker",
    "worker.id",
    "worker_id",
];

const ALIAS_LISTS: &[&[&str]] =
    &[REQUEST_ID, MODEL, MODEL_VERSION, HTTP_STATUS, INPUT_TOKENS, OUTPUT_TOKENS];

/// The other spellings of a key that a user typed.
pub fn aliases(key: &str) -> &'static [&'static str] {
    ALIAS_LISTS.iter().copied().find(|list| list.contains(&key)).unwrap_or(&[])
}

/// How the names of the series begin that Tailsight samples of a host.
pub const HOST_SAMPLES: &str = "tailsight_host_";

/// How a request's prompt compares with those before it, as `proxy` found. Lengths are characters.
pub mod prefix {
    pub const CHARS: &str = "tailsight.prefix.of_chars";
    /// How far it began as the request with the id [`SHARED_WITH`] did.
    pub const SHARED: &str = "tailsight.prefix.shared_chars";
    pub const SHARED_WITH: &str = "tailsight.prefix.shared_with";
    /// The part in which it first differed, such as `system message`, and how far into that.
    pub const DEPARTS_IN: &str = "tailsight.prefix.departs_in";
    pub const DEPARTS_AT: &str = "tailsight.prefix.departs_at";
    /// The longest passage after that which had been sent before.
    pub const REPEATED: &str = "tailsight.prefix.repeated_chars";
}

/// The names that GPU series have once read, whatever their source. Each carries the label
/// [`gpu::INDEX`], and [`gpu::HOST`] if the source names one.
pub mod gpu {
    pub const INDEX: &str = "gpu";
    pub const HOST: &str = "host";
    pub const POD: &str = "pod";

    /// One while the GPU belongs to the pod that its label [`POD`] names.
    pub const USED_BY: &str = "tailsight_gpu_used_by";
    pub const TEMPERATURE: &str = "tailsight_gpu_temperature_celsius";
    pub const CLOCK: &str = "tailsight_gpu_sm_clock_mhz";
    pub const MAX_CLOCK: &str = "tailsight_gpu_max_sm_clock_mhz";
    pub const POWER: &str = "tailsight_gpu_power_watts";
    pub const POWER_LIMIT: &str = "tailsight_gpu_power_limit_watts";
    /// From 0 to 1.
    pub const UTILIZATION: &str = "tailsight_gpu_utilization_ratio";
    pub const MEMORY_USED: &str = "tailsight_gpu_memory_used_bytes";
    pub const MEMORY_TOTAL: &str = "tailsight_gpu_memory_total_bytes";
    /// NVML's bit mask of the reasons why the clock is held down.
    pub const THROTTLE_REASONS: &str = "tailsight_gpu_throttle_reasons";
    /// Counters of the time for which heat, or a power cap, held the clock down.
    pub const THERMAL_THROTTLED: &str = "tailsight_gpu_thermal_throttled_seconds_total";
    pub const POWER_THROTTLED: &str = "tailsight_gpu_power_throttled_seconds_total";
}
