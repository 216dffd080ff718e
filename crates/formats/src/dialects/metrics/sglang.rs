//! SGLang, started with `--enable-metrics`.

use tailsight_model::StageKind::Queue;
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
            per_request(Stage(Queue), "queue"),
        ],
        remainder: "It holds tokenising, prefill and decode, which traces tell apart.",
        request_spans: &["request"],
        request_attribute: Some("rid"),
        tracing: SGLANG_TRACING,
        ..Server::UNDESCRIBED
    },
    prefixes: &["sglang:", "sglang_"],
    model_labels: &["model_name"],
    detail_labels: &["cache_source"],
    failures: &[],
    rules: &[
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
    ],
};
