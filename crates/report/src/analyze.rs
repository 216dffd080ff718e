//! The report of `tailsight analyze`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    Arguments, CounterCheck, Depth, Episode, Finding, Input, NotChecked, RuledOut, Slo, Workers,
};

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Analysis {
    pub schema: u32,
    /// What the tail is a tail of: `latency`, end to end, or `ttft`. Every figure of a group, its
    /// `latency_ms` too, is of this metric.
    pub metric: String,
    pub percentile: f64,
    pub input: Input,
    /// Largest first.
    pub groups: Vec<Group>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Group {
    pub name: String,
    pub service: Option<String>,
    /// The values of the `--by` attributes; `null` for requests without one.
    pub labels: BTreeMap<String, Option<String>>,
    /// As seen in the input, failed ones included.
    pub requests: u64,
    /// With sampling weights applied.
    pub estimated_requests: f64,
    /// From the first start to the last end, summed over clocks that cannot be compared.
    pub recorded_ms: Option<f64>,
    pub requests_per_second: Option<f64>,
    pub failures: Failures,
    pub latency_ms: Percentiles,
    /// `null` unless a sampler is seen to have favoured slow requests without writing weights.
    pub tail_sampling: Option<crate::TailSampling>,
    /// `null` if no request says when its first token came.
    pub streams: Option<Streams>,
    /// At the report's `percentile`.
    pub percentile_ms: f64,
    /// How many requests the tail's figures rest on.
    pub tail_requests: u64,
    /// The part of all requests that the tail stands for, 0 to 1.
    pub tail_share: f64,
    /// The tail does not begin at the percentile: that would leave too few requests, or take in
    /// ordinary ones.
    pub tail_widened: bool,
    /// Mean latency of the tail less that of the typical requests (p40 to p60).
    pub tail_excess_ms: f64,
    /// Whether that is at least 1 ms and a quarter of p50.
    pub tail_is_notable: bool,
    /// The tail is no more than the upper end of the spread that all requests have.
    pub tail_is_ordinary: bool,
    /// The part of `tail_excess_ms` that the outlier cap kept out of the stages.
    pub outliers_ms: f64,
    /// The requests that were capped, slowest first; at most ten.
    pub outliers: Vec<Outlier>,
    pub typical_split: Split,
    pub tail_split: Split,
    /// By tail excess, largest first.
    pub stages: Vec<Stage>,
    /// `null` without `--slo`.
    pub slo: Option<Slo>,
    /// `null`, and `workers` empty, where the traces are sampled or have no common clock.
    pub in_flight: Option<Depth>,
    pub workers: Vec<Workers>,
    /// By service, the busiest first. Empty where each service has one.
    pub replicas: Vec<crate::Replica>,
    pub episodes: Vec<Episode>,
    /// `null` unless the slow requests come at a fixed interval.
    pub recurrence: Option<crate::Recurrence>,
    /// The slow requests' steps, where a profile of the same time is among the inputs.
    pub inside: Option<crate::Inside>,
    /// By time explained, largest first.
    pub findings: Vec<Finding>,
    pub ruled_out: Vec<RuledOut>,
    pub not_checked: Vec<NotChecked>,
    /// `null` without metrics that count these requests.
    pub counters: Option<CounterCheck>,
    /// What to keep in mind when reading these figures.
    pub caveats: Vec<String>,
}

/// Nearest rank, over requests, weighted where they carry a sampling weight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, serde::Deserialize, JsonSchema)]
pub struct Percentiles {
    pub p50: f64,
    pub p95: f64,
    pub p99: f64,
    pub mean: f64,
    pub max: f64,
}

/// Over the requests that say when their first token came.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Streams {
    pub requests: u64,
    pub end_to_end_ms: Percentiles,
    /// From the request's start to its first token.
    pub ttft_ms: Percentiles,
    /// For each request, (end - first token) / (output tokens - 1). Tokens, never chunks.
    pub time_per_output_token_ms: Option<Percentiles>,
    /// For each request, the longest gap between two chunks of its reply.
    pub longest_stall_ms: Option<Percentiles>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Failures {
    /// The sum of the next three.
    pub total: u64,
    pub errors: u64,
    pub timed_out: u64,
    pub rejected: u64,
    pub in_tail: u64,
    /// Of all requests, by weight, 0 to 1.
    pub share: f64,
    /// Latency without the failures; `null` if there are none, or nothing else.
    pub successful_latency_ms: Option<Percentiles>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Outlier {
    pub request: String,
    pub latency_ms: f64,
    /// Where most of its extra time went.
    pub stage: String,
}

/// Mean time on the critical path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Split {
    pub model_ms: f64,
    /// In queues, and for features and other downstream calls.
    pub waiting_ms: f64,
    pub other_ms: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Stage {
    /// Its path from the request's root: the same in every recording of a service.
    pub id: String,
    /// The shortest name that is unique in the group.
    pub name: String,
    /// Such as `queue`, `compute` or `unobserved`.
    pub kind: String,
    pub service: Option<String>,
    /// The `id` of the stage that it lies in; `null` directly under the request.
    pub parent: Option<String>,
    /// The timestamps behind it, where a dialect made the stage.
    pub basis: Option<String>,
    /// Whether its time is booked to the stages inside it.
    pub is_container: bool,
    /// How many requests have this stage.
    pub requests: u64,
    /// Over the requests that have it. Several spans in one request count as their union.
    pub duration_ms: Percentiles,
    /// Mean time on the critical path of the typical requests.
    pub typical_ms: f64,
    /// The same for the tail, after the outlier cap.
    pub tail_ms: f64,
    pub tail_excess_ms: f64,
    /// 95%, from a bootstrap over blocks of time; `null` under 100 requests.
    pub tail_excess_interval_ms: Option<[f64; 2]>,
    /// Latency at the report's percentile if no request spent more than the median in this stage.
    pub if_fixed_ms: Option<f64>,
}

impl Analysis {
    /// Lets the findings give their next commands whole.
    pub fn suggest_commands(&mut self, arguments: &Arguments) {
        let arguments = std::sync::Arc::new(arguments.clone());
        for finding in self.groups.iter_mut().flat_map(|group| &mut group.findings) {
            finding.arguments = Some(arguments.clone());
        }
    }
}
