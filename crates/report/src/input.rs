//! What was read, and what had to be mended.

use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Input {
    /// Span records as written. Triton's trace file and request logs count the stages made from them.
    pub spans: u64,
    pub traces: u64,
    /// Series of metrics and GPU telemetry.
    pub series: u64,
    /// Requests analysed, after filters.
    pub requests: u64,
    /// Requests that both a client and a server saw, each counted once.
    pub joined_requests: u64,
    /// Requests left out by `--where`, `--from`, `--to` and `--metric`.
    pub filtered_out: u64,
    pub sampling: Sampling,
    pub formats: Vec<FormatCount>,
    /// Files that were not used.
    pub passed_over: Vec<String>,
    pub set_aside: Vec<SetAside>,
    pub repairs: Vec<RepairCount>,
    /// The first few faults of each file; `repairs` counts them all.
    pub problems: Vec<Problem>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Sampling {
    /// Requests that carry a sampling weight. The others count once each.
    pub weighted_requests: u64,
    /// How many requests the analysed ones stand for.
    pub estimated_requests: f64,
    /// Spans dropped to stay within `--max-memory`. They are counted in `spans`.
    pub left_out_spans: u64,
    /// If scrapes were dropped for it, about one was kept in each stretch of this length.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scrape_interval_ms: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct FormatCount {
    pub format: String,
    pub files: u64,
}

/// Top-level spans that are not requests.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct SetAside {
    pub name: String,
    pub count: u64,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct RepairCount {
    /// Such as `duplicate`, `clipped`, `shifted` or `bad_record`.
    pub kind: String,
    pub count: u64,
    pub description: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Problem {
    pub file: String,
    pub message: String,
    /// The report of `load` says this itself.
    #[serde(skip)]
    pub is_of_invalid_run: bool,
}
