//! The report of `tailsight load`.

use schemars::JsonSchema;
use serde::Serialize;

use crate::{Analysis, Percentiles};

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Load {
    pub schema: u32,
    pub folder: String,
    pub run: LoadRun,
    /// `null` unless the number of unanswered requests kept growing.
    pub backlog: Option<LoadBacklog>,
    /// As analyze.schema.json describes it. `null` with `--no-diagnosis`, or if no request ended.
    #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
    pub diagnosis: Option<Analysis>,
    /// The files behind the diagnosis, if the folder was too large to be read whole.
    pub diagnosed_only: Vec<String>,
    /// What gives `analyze` and `explain` the same requests, quoted for a shell.
    #[serde(skip)]
    pub arguments: String,
}

/// Requests a second, while the backlog grew.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct LoadBacklog {
    pub sent_rate: f64,
    pub ended_rate: f64,
    /// It grew only until timeouts or refusals began to cap it.
    pub until_failures: bool,
}

/// What the client measured. The warm-up counts in nothing but `requests.warm_up` and `timeline`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct LoadRun {
    /// Without credentials and query.
    pub url: String,
    pub protocol: String,
    pub model: Option<String>,
    /// `constant`, `poisson`, `bursty:CV`, `concurrency:N` or `replay`.
    pub arrivals: String,
    pub seed: u64,
    /// The start of the warm-up, in RFC 3339.
    pub started: String,
    pub warm_up_ms: f64,
    /// For how long requests were sent.
    pub duration_ms: f64,
    /// From then until the last reply.
    pub drain_ms: f64,
    pub stopped_early: bool,
    pub requests: LoadCounts,
    /// Requests a second that fell due.
    pub offered_rate: f64,
    /// Successful requests a second, over the duration and the drain.
    pub achieved_rate: f64,
    /// As the server counted them.
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    /// Streamed pieces that held content.
    pub chunks: u64,
    /// From the time at which each was due, of all requests but `requests.failed`: a quick refusal
    /// would improve it.
    pub latency_ms: Option<Percentiles>,
    pub ttft_ms: Option<Percentiles>,
    /// From the time at which a request was due until the client began to connect or to write.
    /// `null` at a fixed concurrency, where nothing is due at a set time.
    pub send_lag_ms: Option<Percentiles>,
    /// The share of the time for which the client's busiest thread was not waiting.
    pub client_busy: f64,
    /// False if the client held the run up, so that its figures are not the server's.
    pub valid: bool,
    pub invalid_because: Vec<String>,
    /// Most frequent first.
    pub failures: Vec<LoadFailure>,
    /// Every 100 ms, thinned to at most 600 samples.
    pub timeline: Vec<LoadSample>,
}

/// `total` is the sum of `ok`, `failed`, `timed_out` and `cancelled`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct LoadCounts {
    pub total: u64,
    pub ok: u64,
    pub failed: u64,
    pub timed_out: u64,
    /// In flight when the run was stopped.
    pub cancelled: u64,
    pub warm_up: u64,
    /// Due, but the client was too far behind to send them. They are in no other count.
    pub unsent: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct LoadFailure {
    /// Such as `http_503`, `grpc_14`, `timeout` or `connect`.
    pub error: String,
    pub count: u64,
}

/// Counts since the start of the warm-up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct LoadSample {
    pub at_ms: f64,
    pub sent: u64,
    pub ok: u64,
    pub failed: u64,
    /// The backlog.
    pub in_flight: u64,
}
