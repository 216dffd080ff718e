//! NVIDIA Triton. Its durations are bare sums, each with its own right denominator.
//!
//! The `nv_statistics_` names are ours: the reader of Triton's statistics makes them.

use tailsight_model::StageKind::{Compute, ComputeInput, ComputeOutput, Queue};
use tailsight_model::signals::Counter::*;
use tailsight_model::signals::Timing::{self, Stage};
use tailsight_model::signals::{Gauge, Per, Pipelines, Server, Signal, Timer};
use tailsight_model::time::MICROSECOND;
use tailsight_report::recording_help::TRITON_TRACING;

use super::rules::*;

const fn computed(timing: Timing, name: &'static str) -> Timer {
    timer(timing, name, Per::ComputedRequest, "computed requests")
}

/// A summary's sum stands in where `counter_latencies` is off.
const fn sum(timing: Timing, names: &'static [&'static str]) -> Rule {
    scaled(Signal::Sum(timing), MICROSECONDS, names)
}

const fn quantiles(timing: Timing, names: &'static [&'static str]) -> Rule {
    scaled(Signal::Quantile(timing), MICROSECONDS, names)
}

pub(super) const DIALECT: Dialect = Dialect {
    server: Server {
        name: "Triton",
        timers: &[
            timer(Timing::Request, "request", Per::Counter(Requests), "successful requests"),
            timer(Timing::FirstToken, "first response", Per::Observation, "requests"),
            timer(Timing::FailedRequest, "failed request", Per::Counter(Failures), "failures"),
            timer(Stage(Queue), "queue", Per::Counter(Requests), "successful requests"),
            timer(Timing::CacheHit, "cache hit", Per::Counter(CacheHits), "cache hits"),
            timer(Timing::CacheMiss, "cache miss", Per::Counter(CacheMisses), "cache misses"),
            computed(Stage(ComputeInput), "compute_input"),
            computed(Stage(Compute), "compute_infer"),
            computed(Stage(ComputeOutput), "compute_output"),
        ],
        remainder: "It lies between REQUEST_START and QUEUE_START, or after COMPUTE_END. A trace \
                    has those timestamps.",
        caveat: Some(
            "Triton's counters leave out the HTTP and gRPC front ends, and whatever a decoupled \
             model does after execute() returns.",
        ),
        uncounted_failures: Some(
            "Triton counts no rejection by a full queue, and counts a Python model's error for \
             one request as a success.",
        ),
        failures_outlive_model: true,
        pipelines: Some(Pipelines {
            max_queue: 12 * MICROSECOND,
            caveat: "This looks like an ensemble. Its compute times are sums over its steps, \
                     parallel ones included, and the steps' waits show only under their own \
                     models: look there, and do not add models together.",
        }),
        tracing: TRITON_TRACING,
        ..Server::UNDESCRIBED
    },
    prefixes: &["nv_inference_", "nv_cache_", "nv_statistics_"],
    model_labels: &["model"],
    detail_labels: &["reason"],
    rules: &[
        counter(Requests, &["request_success"]),
        counter(Failures, &["request_failure"]),
        counter(BatchRows, &["count"]),
        counter(Batches, &["exec_count"]),
        counter(CacheHits, &["num_hits_per_model"]),
        counter(CacheMisses, &["num_misses_per_model"]),
        counter(BatchesOfSize, &["batch_count"]),
        scaled(Signal::Counter(BatchTimeOfSize), MICROSECONDS, &["batch_duration_us"]),
        gauge(Gauge::Waiting, &["pending_request_count"]),
        sum(Timing::Request, &["request_duration_us", "request_summary_us_sum"]),
        sum(Timing::FailedRequest, &["failure_duration_us"]),
        sum(Stage(Queue), &["queue_duration_us", "queue_summary_us_sum"]),
        sum(Stage(ComputeInput), &["compute_input_duration_us", "compute_input_summary_us_sum"]),
        sum(Stage(Compute), &["compute_infer_duration_us", "compute_infer_summary_us_sum"]),
        sum(Stage(ComputeOutput), &["compute_output_duration_us", "compute_output_summary_us_sum"]),
        sum(Timing::CacheHit, &["hit_duration_per_model"]),
        sum(Timing::CacheMiss, &["miss_duration_per_model"]),
        quantiles(Timing::Request, &["request_summary_us"]),
        quantiles(Stage(Queue), &["queue_summary_us"]),
        quantiles(Stage(ComputeInput), &["compute_input_summary_us"]),
        quantiles(Stage(Compute), &["compute_infer_summary_us"]),
        quantiles(Stage(ComputeOutput), &["compute_output_summary_us"]),
        distribution(Timing::FirstToken, MILLISECONDS, &["first_response_histogram_ms"]),
    ],
    ..Dialect::EMPTY
};
