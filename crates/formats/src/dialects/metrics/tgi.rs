//! Hugging Face Text Generation Inference. Its times are seconds, though no name says so.
//!
//! `tgi_batch_next_size` is left out: it counts the requests that join the running batch.

use tailsight_model::StageKind::{Compute, Queue, Tokenize};
use tailsight_model::signals::Counter::*;
use tailsight_model::signals::Timing::*;
use tailsight_model::signals::{Gauge, Server};
use tailsight_report::recording_help::TGI_TRACING;

use super::rules::*;

pub(super) const DIALECT: Dialect = Dialect {
    server: Server {
        name: "TGI",
        timers: &[
            per_request(Request, "request"),
            per_request(TimePerToken, "time per token, prefill included"),
            per_request(Stage(Tokenize), "validation"),
            per_request(Stage(Queue), "queue"),
            per_request(Stage(Compute), "inference"),
        ],
        remainder: "It is spent in the router, outside validation, the queue and inference.",
        caveat: Some("TGI has no metric for time to first token, KV use or preemption."),
        request_spans: &["generate", "generate_stream", "completions", "chat_completions"],
        counts_inputs: true,
        tracing: TGI_TRACING,
        ..Server::UNDESCRIBED
    },
    prefixes: &["tgi_"],
    detail_labels: &["err"],
    rules: &[
        counter(Requests, &["request_success"]),
        counter(Failures, &["request_failure"]),
        counter(InputTokens, &["request_input_length_sum"]),
        counter(OutputTokens, &["request_generated_tokens_sum"]),
        gauge(Gauge::Waiting, &["queue_size"]),
        gauge(Gauge::Running, &["batch_current_size"]),
        distribution(Request, SECONDS, &["request_duration"]),
        distribution(TimePerToken, SECONDS, &["request_mean_time_per_token_duration"]),
        distribution(Stage(Tokenize), SECONDS, &["request_validation_duration"]),
        distribution(Stage(Queue), SECONDS, &["request_queue_duration"]),
        distribution(Stage(Compute), SECONDS, &["request_inference_duration"]),
    ],
    ..Dialect::EMPTY
};
