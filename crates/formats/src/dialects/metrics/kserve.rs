//! KServe's Python model server. It times each step of a request, and not the whole.

use tailsight_model::StageKind::{Compute, Other, Postprocess, Preprocess};
use tailsight_model::signals::Counter::Requests;
use tailsight_model::signals::Timing::Stage;
use tailsight_model::signals::{Per, Server};
use tailsight_report::recording_help::KSERVE_TRACING;

use super::rules::*;

pub(super) const DIALECT: Dialect = Dialect {
    server: Server {
        name: "KServe",
        timers: &[
            per_request(Stage(Preprocess), "preprocess"),
            timer(Stage(Compute), "predict", Per::Counter(Requests), "requests"),
            per_request(Stage(Other), "explain"),
            per_request(Stage(Postprocess), "postprocess"),
        ],
        caveat: Some(
            "KServe does not time the wait before a request's first step, and counts a step that \
             failed like any other.",
        ),
        tracing: KSERVE_TRACING,
        ..Server::APART_FROM_SPANS
    },
    prefixes: &["request_"],
    model_labels: &["model_name"],
    rules: &[
        counter(Requests, &["predict_seconds_count"]),
        distribution(Stage(Preprocess), SECONDS, &["preprocess_seconds"]),
        distribution(Stage(Compute), SECONDS, &["predict_seconds"]),
        distribution(Stage(Other), SECONDS, &["explain_seconds"]),
        distribution(Stage(Postprocess), SECONDS, &["postprocess_seconds"]),
    ],
    ..Dialect::EMPTY
};
