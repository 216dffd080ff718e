//! Hugging Face Text Embeddings Inference.
//!
//! `te_embed_*` and `te_predict_*` time each input of the same requests, and are left out. So is
//! `te_request_success`, which misses some routes: the histogram counts the requests.

use tailsight_model::StageKind::{Compute, Queue, Tokenize};
use tailsight_model::signals::Counter::*;
use tailsight_model::signals::Timing::*;
use tailsight_model::signals::{Gauge, Server};
use tailsight_report::recording_help::TEI_TRACING;

use super::rules::*;

pub(super) const DIALECT: Dialect = Dialect {
    server: Server {
        name: "TEI",
        timers: &[
            per_request(Request, "request"),
            per_request(Stage(Tokenize), "tokenization"),
            per_request(Stage(Queue), "queue"),
            per_request(Stage(Compute), "inference"),
        ],
        remainder: "For a request with several inputs TEI reports each stage's mean over the \
                    inputs, while the request waits for the last of them. So this need not be \
                    overhead.",
        request_spans: &[
            "embed",
            "embed_all",
            "embed_sparse",
            "openai_embed",
            "predict",
            "rerank",
            // Over gRPC.
            "embed_all_inner",
            "embed_pooled_inner",
            "embed_sparse_inner",
            "predict_inner",
        ],
        tracing: TEI_TRACING,
        ..Server::UNDESCRIBED
    },
    prefixes: &["te_"],
    detail_labels: &["err", "method"],
    rules: &[
        counter(Failures, &["request_failure"]),
        counter(InputTokens, &["request_input_length_sum"]),
        counter(Batches, &["batch_next_size_count"]),
        counter(BatchRows, &["batch_next_size_sum"]),
        counter(BatchTokens, &["batch_next_tokens_sum"]),
        gauge(Gauge::Waiting, &["queue_size"]),
        distribution(Request, SECONDS, &["request_duration"]),
        distribution(Stage(Tokenize), SECONDS, &["request_tokenization_duration"]),
        distribution(Stage(Queue), SECONDS, &["request_queue_duration"]),
        distribution(Stage(Compute), SECONDS, &["request_inference_duration"]),
    ],
    ..Dialect::EMPTY
};
