//! BentoML's services, and the API servers and runners of its versions before 1.2.

use tailsight_model::signals::Counter::{BatchRows, Batches};
use tailsight_model::signals::Timing::Request;
use tailsight_model::signals::{Gauge, Server};
use tailsight_report::recording_help::BENTOML_TRACING;

use super::rules::*;

pub(super) const DIALECT: Dialect = Dialect {
    server: Server {
        name: "BentoML",
        timers: WHOLE_REQUESTS,
        caveat: Some(
            "BentoML does not tell waiting from work: its running requests may be queued.",
        ),
        split_by: &["endpoint"],
        tracing: BENTOML_TRACING,
        ..Server::APART_FROM_SPANS
    },
    prefixes: &["bentoml_service_", "bentoml_api_server_", "bentoml_runner_"],
    model_labels: &["runner_name", "service_name"],
    status_labels: &["http_response_code"],
    method_label: Some("method_name"),
    rules: &[
        counter(Batches, &["adaptive_batch_size_count"]),
        counter(BatchRows, &["adaptive_batch_size_sum"]),
        gauge(Gauge::Running, &["request_in_progress"]),
        distribution(Request, SECONDS, &["request_duration_seconds"]),
    ],
    ..Dialect::EMPTY
};
