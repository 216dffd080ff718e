//! Ray Serve. The proxy times an application's requests, and each deployment its own calls, of
//! which one request may make any number. So the two are reported apart.
//!
//! The times of `@serve.batch` are left out: they are for each batch, and lie inside processing.

use tailsight_model::StageKind::{Compute, Queue};
use tailsight_model::signals::Counter::{BatchRows, Batches, Failures, Requests};
use tailsight_model::signals::Timing::{Request, Stage};
use tailsight_model::signals::{Gauge, Per, Server};
use tailsight_report::recording_help::RAY_SERVE_TRACING;

use super::rules::*;

const CAVEAT: &str =
    "Ray publishes its metrics about every ten seconds, so a scrape may be that old.";

pub(super) const PROXY: Dialect = Dialect {
    server: Server {
        name: "Ray Serve proxy",
        timers: WHOLE_REQUESTS,
        caveat: Some(CAVEAT),
        split_by: &["route"],
        tracing: RAY_SERVE_TRACING,
        ..Server::APART_FROM_SPANS
    },
    prefixes: &["ray_serve_"],
    model_labels: &["application"],
    status_labels: &["status_code"],
    rules: &[
        distribution(Request, MILLISECONDS, &["http_request_latency_ms"]),
        distribution(Request, MILLISECONDS, &["grpc_request_latency_ms"]),
    ],
    ..Dialect::EMPTY
};

pub(super) const DEPLOYMENT: Dialect = Dialect {
    server: Server {
        name: "Ray Serve",
        timers: &[
            // A request that a full replica turned away is assigned again.
            timer(Stage(Queue), "queue", Per::Observation, "assignments"),
            // Those that failed are among them.
            timer(Stage(Compute), "processing", Per::Observation, "calls"),
        ],
        caveat: Some(CAVEAT),
        split_by: &["application"],
        tracing: RAY_SERVE_TRACING,
        ..Server::APART_FROM_SPANS
    },
    prefixes: &["ray_serve_"],
    model_labels: &["deployment"],
    rules: &[
        // Ray may export a counter under both names.
        counter(Requests, &["deployment_request_counter_total", "deployment_request_counter"]),
        counter(Failures, &["deployment_error_counter_total", "deployment_error_counter"]),
        counter(Batches, &["actual_batch_size_count"]),
        counter(BatchRows, &["actual_batch_size_sum"]),
        gauge(Gauge::Waiting, &["deployment_queued_queries"]),
        gauge(Gauge::Running, &["replica_processing_queries"]),
        distribution(Stage(Queue), MILLISECONDS, &["request_router_fulfillment_time_ms"]),
        distribution(Stage(Compute), MILLISECONDS, &["deployment_processing_latency_ms"]),
    ],
    ..Dialect::EMPTY
};
