//! The report of `tailsight metrics`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use crate::Input;
use crate::number::{counted, list};

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Metrics {
    pub schema: u32,
    pub input: Input,
    /// One for each model and version, the busiest first.
    pub series: Vec<MetricSeries>,
    pub gpus: Vec<GpuSummary>,
    /// Containers with a CPU quota, the most throttled first.
    pub containers: Vec<ContainerSummary>,
    /// Targets none of whose metrics Tailsight knows.
    pub unrecognised: Vec<UnrecognisedTarget>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct MetricSeries {
    pub name: String,
    pub server: String,
    /// `model` and `version` where the server gives them, and those of `--by`.
    pub labels: BTreeMap<String, String>,
    /// Where the scrapes' times come from: `samples`, `file_name`, `file_modified` or `unknown`.
    pub time_source: String,
    /// There was one scrape, so the figures cover all the time since the server started.
    pub since_start: bool,
    pub verdict: String,
    #[serde(flatten)]
    pub whole: Period,
    /// Failures by the server's reason for them.
    pub failure_reasons: BTreeMap<String, u64>,
    /// What series that begin midway had counted at their first sample. The figures include this,
    /// since those series look new, though nothing proves it.
    pub assumed_new: FirstValues,
    /// The same, for series that may be older than the input's time. No figure includes it.
    pub left_out: FirstValues,
    pub quantiles: Vec<Quantile>,
    /// `null` unless the rate or the time per request clearly shifted.
    pub change: Option<LoadChange>,
    /// By time explained, largest first.
    pub findings: Vec<crate::Finding>,
    pub littles_law: Option<LittlesLaw>,
    /// From the server's statistics, which may cover a longer time than the scrapes.
    pub batches: Vec<BatchCost>,
    pub intervals: Vec<Period>,
    pub caveats: Vec<String>,
    /// How to get a time for each request, which the tail needs.
    pub tracing: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct FirstValues {
    /// Those that succeeded.
    pub requests: u64,
    pub failures: u64,
}

impl FirstValues {
    /// `9 requests and 1 failure`, without whichever is zero.
    fn words(self) -> Option<String> {
        let some = [(self.requests, "request"), (self.failures, "failure")].into_iter();
        let amounts = Vec::from_iter(some.filter(|it| it.0 > 0).map(|it| counted(it.0, it.1)));
        (!amounts.is_empty()).then(|| list(&amounts))
    }
}

impl MetricSeries {
    /// The caveats on `assumed_new` and `left_out`, which a gate repeats.
    pub fn late_start_caveats(&self) -> [Option<String>; 2] {
        [
            self.assumed_new.words().map(|amounts| format!(
                "The figures include {amounts} from the first samples of series that begin midway and look new. If those series were only newly collected, these are from earlier."
            )),
            self.left_out.words().map(|amounts| format!(
                "The figures leave out {amounts} that some series had already counted when they first appear, since those series may be older and only newly collected. Pages saved from /metrics leave no such doubt."
            )),
        ]
    }
}

/// What the metrics say about one stretch of time. A figure that the server lacks is `null`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Period {
    /// Unix time in milliseconds.
    pub from: Option<f64>,
    pub to: Option<f64>,
    /// The time between scrapes that the figures cover.
    pub interval_ms: Option<f64>,
    /// Those that succeeded.
    pub requests: Option<u64>,
    pub requests_per_second: Option<f64>,
    pub failures: Option<u64>,
    /// How often the counters started again from zero.
    pub resets: u64,
    /// Times that span several stages: `request`, `first_token`, `output_gap`, `time_per_token`
    /// and `failed_request`.
    pub latencies: Vec<MeanTime>,
    /// In the order in which a request passes them.
    pub stages: Vec<MeanTime>,
    /// Rows in a batch.
    pub batch_size: Option<f64>,
    pub batch_tokens: Option<f64>,
    pub queue_depth: Option<Level>,
    pub running: Option<Level>,
    /// Of requests. This and the other rates run from 0 to 1.
    pub cache_hit_rate: Option<f64>,
    /// Of prompt tokens.
    pub prefix_cache_hit_rate: Option<f64>,
    pub kv_usage: Option<Level>,
    pub preemptions: Option<u64>,
    /// Of drafted tokens.
    pub speculative_acceptance: Option<f64>,
    /// Tokens that a request gains in one speculative step.
    pub speculative_length: Option<f64>,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct MeanTime {
    pub name: String,
    pub kind: String,
    /// `null` if `count` is 0.
    pub mean_ms: Option<f64>,
    /// Where the server only estimates the mean: the least and the most that it can be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub range_ms: Option<(f64, Option<f64>)>,
    /// What the summed time was divided by.
    pub count: u64,
    /// What `count` counts.
    pub denominator: String,
    /// A stage's part of the mean request, 0 to 1; `null` where stages do not add up.
    pub share: Option<f64>,
}

/// A gauge, as seen at the scrapes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Level {
    pub mean: f64,
    /// Of any one instance.
    pub max: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Quantile {
    /// That of a latency or a stage.
    pub name: String,
    pub percentile: f64,
    /// The value lies between these: its bucket's bounds, narrowed by the histogram's sum.
    pub low_ms: f64,
    pub high_ms: Option<f64>,
    /// The bucket's own bounds, the last bucket having no upper one. `null` for the server's own
    /// estimate, which covers only its latest window.
    pub bucket_ms: Option<[Option<f64>; 2]>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct LoadChange {
    /// `more_work`, `less_work`, `larger_work`, `slower_work`, `more_and_slower_work`,
    /// `longer_wait` or `faster`.
    pub verdict: String,
    /// The index of the first of `intervals` after the change.
    pub interval: usize,
    /// Before and after.
    pub requests_per_second: [f64; 2],
    pub mean_ms: [f64; 2],
    pub summary: String,
}

/// Requests present on average: their rate times their mean time.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct LittlesLaw {
    pub in_server: f64,
    pub in_queue: Option<f64>,
    /// Whether the queue's gauge bears that out; `null` without enough scrapes to tell.
    pub agrees_with_gauge: Option<bool>,
    pub summary: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct BatchCost {
    pub size: u64,
    pub executions: u64,
    /// Of one execution, with its input and output.
    pub mean_ms: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct GpuSummary {
    pub name: String,
    pub samples: u64,
    pub temperature_celsius: Option<Spread>,
    pub clock_mhz: Option<Spread>,
    pub max_clock_mhz: Option<f64>,
    pub power_watts: Option<Spread>,
    pub power_limit_watts: Option<f64>,
    /// The share of time in which any kernel ran, which says nothing about headroom.
    pub utilization: Option<Spread>,
    pub memory_used_bytes: Option<Spread>,
    pub memory_total_bytes: Option<f64>,
    /// The share of time for which heat held the clock down; `null` if that was not recorded.
    pub thermal_throttled: Option<f64>,
    /// The same for a power cap or brake.
    pub power_throttled: Option<f64>,
    /// The same for a hardware slowdown, which either can cause.
    pub hardware_throttled: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Spread {
    pub min: f64,
    pub mean: f64,
    pub max: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct ContainerSummary {
    pub name: String,
    pub since_start: bool,
    /// The share of scheduling periods in which the CPU quota ran out.
    pub throttled_periods: Option<f64>,
    pub throttled_ms: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct UnrecognisedTarget {
    pub target: String,
    pub series: u64,
    /// The first few of its metrics' names.
    pub examples: Vec<String>,
}

/// A group's traces set against its server's own counters.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct CounterCheck {
    /// The model that was compared. All its traced requests count, whatever their group.
    pub name: String,
    /// Successful requests in the traces, and in the counters.
    pub traced: u64,
    pub counted: u64,
    /// The estimated sampling rate, 0 to 1; `null` if the two cannot be lined up.
    pub traced_share: Option<f64>,
    /// `complete`, `finished_only`, `representative`, `lost_slow`, `favoured_slow` or `cannot_tell`.
    pub verdict: String,
    pub means: Vec<ComparedMean>,
    pub summary: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct ComparedMean {
    pub name: String,
    pub traced_ms: f64,
    pub counted_ms: f64,
}

impl MeanTime {
    /// `denominator` in the singular.
    pub fn unit(&self) -> &str {
        match self.denominator.strip_suffix("sses") {
            Some(stem) => &self.denominator[..stem.len() + 2],
            None => self.denominator.trim_end_matches('s'),
        }
    }
}

impl Period {
    /// The mean time of a whole request.
    pub fn request_ms(&self) -> Option<f64> {
        self.latencies.iter().find(|latency| latency.kind == "request")?.mean_ms
    }
}
