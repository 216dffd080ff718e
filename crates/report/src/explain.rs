//! The report of `tailsight explain`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use crate::{Company, Input};

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Explanation {
    pub schema: u32,
    /// `latency`, or `ttft`, where every timeline ends at its first token.
    pub metric: String,
    pub input: Input,
    pub group: String,
    pub group_requests: u64,
    pub request: Timeline,
    /// A typical request of the same group; `null` if the group has no other.
    pub control: Option<Timeline>,
    /// The request that held this one up, where one did.
    pub holder: Option<Holder>,
    /// Its steps, where a profile of the same time is among the inputs.
    pub inside: Option<crate::Inside>,
    /// By difference, largest first. Each column sums to its request's latency.
    pub stages: Vec<StageComparison>,
    pub caveats: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Timeline {
    /// The request id if it has one, or else the trace id.
    pub id: String,
    pub trace_id: String,
    /// RFC 3339; `null` without a wall clock.
    pub started_at: Option<String>,
    pub latency_ms: f64,
    /// The share of the group that was no slower, 0 to 100.
    pub percentile: f64,
    /// `ok`, `error`, `timed_out` or `rejected`.
    pub status: String,
    /// At each model stage on its critical path. Empty where the traces are sampled.
    pub company: Vec<Company>,
    /// The request itself, then each span or gap followed by what lies inside it.
    pub rows: Vec<Row>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Row {
    pub name: String,
    /// The `id` of its stage in `analyze`.
    pub stage: String,
    pub kind: String,
    pub depth: u32,
    /// The name of the row that it lies in.
    pub parent: Option<String>,
    pub service: Option<String>,
    pub model: Option<String>,
    /// From the request's start, after any shift for clock skew and before any clipping.
    pub start_ms: f64,
    pub end_ms: f64,
    /// Its own time on the critical path. These never overlap, and sum to the latency.
    pub critical_ms: f64,
    /// Whether it, or something inside it, is on the critical path.
    pub is_blocking: bool,
    /// `observed`, `derived` or `unobserved`.
    pub origin: String,
    /// The timestamps or fields that give its start and end.
    pub basis: String,
    /// The file that those came from.
    pub source: String,
    /// `wall`, `monotonic` or `none`.
    pub clock: String,
    pub instance: Option<String>,
    /// Any repair, or why it is not on the critical path.
    pub note: Option<String>,
    /// Without those that may hold a prompt or a secret.
    pub attributes: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct StageComparison {
    pub id: String,
    pub name: String,
    pub kind: String,
    /// Time on the critical path.
    pub request_ms: f64,
    pub control_ms: Option<f64>,
    pub difference_ms: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Holder {
    #[schemars(with = "String")]
    pub cause: crate::CauseId,
    pub request: String,
    /// Its top span in that process, and then the one in which it held the other up.
    pub spans: Vec<HolderSpan>,
}

/// Times count from the start of the request that was held up.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct HolderSpan {
    pub name: String,
    pub start_ms: f64,
    pub end_ms: f64,
}
