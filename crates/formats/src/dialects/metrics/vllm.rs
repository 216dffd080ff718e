//! vLLM, by its names since 2024, on its own or under Ray.

use tailsight_model::StageKind::{Decode, Prefill, Queue};
use tailsight_model::signals::Counter::*;
use tailsight_model::signals::Timing::*;
use tailsight_model::signals::{Gauge, Per, Server};
use tailsight_report::recording_help::VLLM_TRACING;

use super::rules::*;

pub(super) const DIALECT: Dialect = Dialect {
    server: Server {
        name: "vLLM",
        timers: &[
            per_request(Request, "request"),
            per_request(FirstToken, "time to first token"),
            timer(OutputGap, "gap between outputs", Per::Observation, "outputs"),
            per_request(TimePerToken, "time per output token"),
            timer(KvTransfer, "KV transfer", Per::Observation, "transfers"),
            per_request(Stage(Queue), "queue"),
            per_request(Stage(Prefill), "prefill"),
            per_request(Stage(Decode), "decode"),
        ],
        remainder: "Most of it comes before the queue's clock starts: templating, tokenising, and \
                    the wait for the engine's step in flight. The waiting gauge misses it too.",
        request_spans: &["llm_request"],
        counts_inputs: true,
        omits_aborted: true,
        tracing: VLLM_TRACING,
        ..Server::UNDESCRIBED
    },
    prefixes: &["vllm:", "vllm_", "ray_vllm_", "ray_vllm:"],
    model_labels: &["model_name", "model"],
    detail_labels: &["finished_reason", "reason"],
    failures: &["abort", "error"],
    rules: &[
        counter(Requests, &["request_success"]),
        counter(Failures, &["admission_rejections"]),
        counter(InputTokens, &["prompt_tokens"]),
        counter(OutputTokens, &["generation_tokens"]),
        counter(Batches, &["iteration_tokens_total_count", "iteration_tokens_count"]),
        counter(BatchTokens, &["iteration_tokens_total_sum", "iteration_tokens_sum"]),
        counter(PrefixLookups, &["prefix_cache_queries", "gpu_prefix_cache_queries"]),
        counter(PrefixHits, &["prefix_cache_hits", "gpu_prefix_cache_hits"]),
        counter(Preemptions, &["num_preemptions"]),
        counter(Drafts, &["spec_decode_num_drafts"]),
        counter(DraftTokens, &["spec_decode_num_draft_tokens"]),
        counter(AcceptedTokens, &["spec_decode_num_accepted_tokens"]),
        gauge(Gauge::Waiting, &["num_requests_waiting"]),
        gauge(Gauge::Running, &["num_requests_running"]),
        gauge(Gauge::KvUsage, &["kv_cache_usage_perc", "gpu_cache_usage_perc"]),
        gauge(Gauge::PrefixHitRate, &["gpu_prefix_cache_hit_rate"]),
        gauge(Gauge::AcceptanceRate, &["spec_decode_draft_acceptance_rate"]),
        distribution(Request, SECONDS, &["e2e_request_latency_seconds"]),
        distribution(FirstToken, SECONDS, &["time_to_first_token_seconds"]),
        distribution(
            OutputGap,
            SECONDS,
            &["inter_token_latency_seconds", "time_per_output_token_seconds"],
        ),
        distribution(TimePerToken, SECONDS, &["request_time_per_output_token_seconds"]),
        distribution(
            Stage(Queue),
            SECONDS,
            &["request_queue_time_seconds", "time_in_queue_requests"],
        ),
        distribution(KvTransfer, SECONDS, &["nixl_xfer_time_seconds"]),
        distribution(Stage(Prefill), SECONDS, &["request_prefill_time_seconds"]),
        distribution(Stage(Decode), SECONDS, &["request_decode_time_seconds"]),
    ],
    ..Dialect::EMPTY
};
