//! SGLang, started with `--enable-metrics`.

use tailsight_model::StageKind::{Downstream, Network, Prefill, Queue};
use tailsight_model::signals::Counter::*;
use tailsight_model::signals::Timing::*;
use tailsight_model::signals::{Gauge, Per, Server};
use tailsight_report::recording_help::SGLANG_TRACING;

use super::rules::*;

pub(super) const DIALECT: Dialect = Dialect {
    server: Server {
        name: "SGLang",
        timers: &[
            per_request(Request, "request"),
            per_request(FirstToken, "time to first token"),
            timer(OutputGap, "gap between outputs", Per::Observation, "outputs"),
            per_request(TimePerToken, "time per output token"),
            per_request(Stage(Downstream), "bootstrap"),
            per_request(Stage(Queue), "queue"),
            per_request(Stage(Prefill), "prefill"),
            per_request(Stage(Network), "KV transfer"),
        ],
        remainder: "It holds tokenising and decode, and prefill where that has no row. Traces tell them apart.",
        remainder_is_work: true,
        request_spans: &["request"],
        request_attribute: Some("rid"),
        tracing: SGLANG_TRACING,
        ..Server::UNDESCRIBED
    },
    prefixes: &["sglang:", "sglang_"],
    model_labels: &["model_name"],
    // The tokenizer and the schedulers label the same requests differently.
    detail_labels: &["cache_source", "is_streaming", "priority", "dp_rank", "stage"],
    rank_labels: &["tp_rank", "pp_rank", "moe_ep_rank"],
    gauge_part_label: Some("priority"),
    // The other stages repeat the queue, lie inside these, or are brief.
    stages: &[
        ("prefill_bootstrap", Downstream),
        ("decode_bootstrap", Downstream),
        ("prefill_forward", Prefill),
        ("prefill_transfer_kv_cache", Network),
        ("decode_transferred", Network),
    ],
    rules: &[
        counter(Failures, &["num_aborted_requests"]),
        counter(InputTokens, &["prompt_tokens"]),
        counter(OutputTokens, &["generation_tokens"]),
        counter(PrefixHits, &["cached_tokens"]),
        counter(Preemptions, &["num_retracted_requests"]),
        gauge(Gauge::Waiting, &["num_queue_reqs"]),
        gauge(Gauge::Running, &["num_running_reqs"]),
        gauge(Gauge::KvUsage, &["token_usage"]),
        gauge(Gauge::PrefixHitRate, &["cache_hit_rate"]),
        gauge(Gauge::AcceptanceRate, &["spec_accept_rate"]),
        gauge(Gauge::AcceptedLength, &["spec_accept_length"]),
        distribution(Request, SECONDS, &["e2e_request_latency_seconds"]),
        distribution(FirstToken, SECONDS, &["time_to_first_token_seconds"]),
        distribution(OutputGap, SECONDS, &["inter_token_latency_seconds"]),
        distribution(
            TimePerToken,
            SECONDS,
            &["request_time_per_output_token_seconds", "time_per_output_token_seconds"],
        ),
        distribution(Stage(Queue), SECONDS, &["queue_time_seconds"]),
        distribution(ANY_STAGE, SECONDS, &["per_stage_req_latency_seconds"]),
    ],
    ..Dialect::EMPTY
};
