//! Why requests were slow.

use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Finding {
    /// Such as `padding` or `saturation`.
    pub cause: String,
    /// `tail`; `typical` where the typical request misses the objective; `mean` from metrics alone.
    pub scope: String,
    /// The name of the stage in which most of the time was lost.
    pub stage: String,
    /// Of the tail excess, or of the typical request's time. No two findings of one scope share a
    /// millisecond. From metrics alone it is of the mean request while the cause lasted.
    pub explains_ms: f64,
    /// `explains_ms` by stage: a slow stage also makes others queue.
    pub stages: Vec<StageTime>,
    /// `direct`, `correlated` or `hypothesis`.
    pub evidence: String,
    pub summary: String,
    /// The ids of the requests that it hit hardest.
    pub examples: Vec<String>,
    /// Those that others waited behind.
    pub culprits: Vec<Culprit>,
    pub remedy: String,
    /// A command where there is one.
    pub next_check: Option<String>,
    /// The command that predicts what the remedy would buy, where it can be simulated.
    pub whatif: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct StageTime {
    pub stage: String,
    pub ms: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Culprit {
    pub request: String,
    /// How long its batch held a worker.
    pub held_ms: f64,
    pub input_length: Option<f64>,
    /// The requests that were waiting meanwhile.
    pub victims: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct RuledOut {
    pub cause: String,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct NotChecked {
    pub cause: String,
    /// The telemetry that would settle it.
    pub needs: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Slo {
    pub limit_ms: f64,
    /// Of the requests, 0 to 1.
    pub share_over: f64,
}

/// A stretch in which the median request was at least 1.3 times as slow as otherwise.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Episode {
    /// `warm_up` from the first request, `ongoing` to the last, or `passing`.
    pub kind: String,
    /// After the group's first request.
    pub from_ms: f64,
    pub to_ms: f64,
    /// RFC 3339; `null` without a wall clock.
    pub began_at: Option<String>,
    pub requests: u64,
    pub p50_ms: f64,
    pub usual_p50_ms: f64,
}
