//! The replies that no command has. Instants are RFC 3339, and durations milliseconds.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, JsonSchema)]
pub struct Status {
    pub schema: u32,
    /// The version.
    pub tailsight: String,
    /// `null` while the store is empty.
    pub first_span: Option<String>,
    pub last_span: Option<String>,
    /// Since the server started.
    pub spans_stored: u64,
    pub store_bytes: u64,
    /// How long the oldest span has waited to be counted in `endpoints` and `history`.
    pub lag_ms: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct Endpoints {
    pub schema: u32,
    pub from: String,
    pub to: String,
    /// By service, the busiest first.
    pub endpoints: Vec<Endpoint>,
}

/// Over all requests, with their sampling weights. Percentiles are within 1.6%.
#[derive(Serialize, JsonSchema)]
pub struct Endpoint {
    /// What the `endpoint` parameter takes.
    pub id: String,
    pub service: Option<String>,
    pub name: String,
    pub requests: f64,
    pub failed: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    /// The stage in which the requests from p99 up spend most time.
    pub tail_stage: Option<String>,
    /// In the alerts' latest window, whatever the range: `over`, `within`, `not_checked`, or
    /// `none` if no limit is set for it.
    pub budget: String,
}

#[derive(Serialize, JsonSchema)]
pub struct History {
    pub schema: u32,
    pub endpoint: String,
    pub percentile: f64,
    /// By their time on the critical path, largest first.
    pub stages: Vec<StageName>,
    /// Only those that had requests.
    pub steps: Vec<Step>,
}

#[derive(Serialize, JsonSchema)]
pub struct StageName {
    pub id: String,
    pub name: String,
    pub kind: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Step {
    /// Unix time.
    pub from_ms: i64,
    pub to_ms: i64,
    pub requests: f64,
    pub failed: f64,
    pub p50_ms: f64,
    /// The latency at `percentile`.
    pub percentile_ms: f64,
    /// For each of `stages`, its critical-path time in the mean request.
    pub mean_ms: Vec<f64>,
    /// `percentile_ms`, divided among `stages` as the time of the requests from there up is.
    pub tail_ms: Vec<f64>,
}

#[derive(Serialize, JsonSchema)]
pub struct Alerts {
    pub schema: u32,
    /// `null` without a budget, and before the first evaluation.
    pub evaluated_at: Option<String>,
    pub alerts: Vec<Alert>,
    /// The last 500 that fired and have ended, the latest first.
    pub resolved: Vec<Alert>,
}

/// The keys are those of Alertmanager's webhook.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Alert {
    /// `pending`, `firing` or `resolved`. One that is pending is not notified.
    pub status: String,
    /// Its identity: `alertname`, `severity`, `instance`, and where they apply `service`,
    /// `endpoint`, `stage` (an id, or the budget's pattern or kind) and `statistic`.
    pub labels: BTreeMap<String, String>,
    /// What may change while it fires: `summary`, and where known `stage`, `cause` and `finding`.
    pub annotations: BTreeMap<String, String>,
    pub starts_at: String,
    /// When it was resolved, or when it lapses unless it is sent again.
    pub ends_at: String,
    /// The page that shows it.
    #[serde(rename = "generatorURL")]
    pub generator_url: String,
}
