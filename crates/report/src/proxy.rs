//! The report of `tailsight proxy`.

use schemars::JsonSchema;
use serde::Serialize;

use crate::{Analysis, LoadFailure, Percentiles};

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Proxy {
    pub schema: u32,
    /// `null` if the requests only went to an OTLP receiver.
    pub folder: Option<String>,
    pub run: ProxyRun,
    /// As analyze.schema.json describes it. `null` without a folder or a request, and with
    /// `--no-diagnosis`.
    #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
    pub diagnosis: Option<Analysis>,
    /// The files behind the diagnosis, if the folder was too large to be read whole.
    pub diagnosed_only: Vec<String>,
    /// What gives `analyze` and `explain` the same requests, quoted for a shell.
    #[serde(skip)]
    pub arguments: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct ProxyRun {
    pub upstream: String,
    /// RFC 3339.
    pub started: String,
    pub duration_ms: f64,
    /// False in the folder of a proxy that is still running, or was killed.
    pub finished: bool,
    pub requests: ProxyCounts,
    /// Most frequent first.
    pub failures: Vec<LoadFailure>,
    /// Of all routes together, and of all requests but `requests.failed`.
    pub latency_ms: Option<Percentiles>,
    pub ttft_ms: Option<Percentiles>,
}

/// `total` is the sum of `ok`, `failed` and `cancelled`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct ProxyCounts {
    pub total: u64,
    pub ok: u64,
    pub failed: u64,
    /// Their client hung up, or they outlasted the drain.
    pub cancelled: u64,
    pub in_flight: u64,
    /// Of the total, those that are missing from the folder, and from the OTLP receiver.
    pub unwritten: u64,
    pub unexported: u64,
    /// Timed, but their reply was compressed or too large to be read for tokens and timings.
    pub unread: u64,
}
