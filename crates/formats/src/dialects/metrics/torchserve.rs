//! TorchServe. Its latency runs from a request's arrival, and so holds the queue.
//!
//! `QueueTime`, `HandlerTime` and `PredictionTime` are left out: they are the last request's alone.

use tailsight_model::StageKind::Queue;
use tailsight_model::signals::Counter::Requests;
use tailsight_model::signals::Timing::{Request, Stage};
use tailsight_model::signals::{Per, Server, Signal};
use tailsight_report::recording_help::TORCHSERVE_TRACING;

use super::rules::*;

pub(super) const DIALECT: Dialect = Dialect {
    server: Server {
        name: "TorchServe",
        timers: &[
            timer(Request, "request", Per::Counter(Requests), "requests"),
            timer(Stage(Queue), "queue", Per::Counter(Requests), "requests"),
        ],
        remainder: "It is the worker's time for the request's batch.",
        remainder_is_work: true,
        caveat: Some(
            "TorchServe counts a request when it arrives, and adds its time only when it is \
             answered over REST. Requests that failed, still wait or came over gRPC lower the means.",
        ),
        split_by: &["model_version"],
        tracing: TORCHSERVE_TRACING,
        ..Server::APART_FROM_SPANS
    },
    prefixes: &["ts_"],
    model_labels: &["model_name"],
    rules: &[
        counter(Requests, &["inference_requests"]),
        scaled(Signal::Sum(Request), MICROSECONDS, &["inference_latency_microseconds"]),
        scaled(Signal::Sum(Stage(Queue)), MICROSECONDS, &["queue_latency_microseconds"]),
    ],
    ..Dialect::EMPTY
};
