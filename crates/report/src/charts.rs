//! What a page draws beyond its report. The number of points does not grow with the input.
//!
//! These types are no part of the JSON, and may change in any release.

use tailsight_model::TraceId;

use crate::{Explanation, Group, MetricSeries};

#[derive(Clone, Debug, Default)]
pub struct Charts {
    /// For the report's first groups, in their order.
    pub groups: Vec<GroupCharts>,
    /// From metrics alone: for the report's first series, in their order.
    pub series: Vec<OverTime>,
    /// What the servers' counters say, the busiest model first.
    pub counters: Vec<MetricSeries>,
}

/// Each pair is before and after.
#[derive(Clone, Debug)]
pub struct DiffCharts {
    /// For the report's first groups, in their order.
    pub groups: Vec<[RunCharts; 2]>,
    pub counters: [Vec<MetricSeries>; 2],
}

/// One group in one run, by whichever the runs were compared.
#[derive(Clone, Debug)]
pub struct RunCharts {
    pub requests: Option<(Group, GroupCharts)>,
    pub metrics: Option<OverTime>,
}

impl RunCharts {
    pub fn over_time(&self) -> Option<&OverTime> {
        let of_requests = self.requests.as_ref().and_then(|(_, charts)| charts.over_time.as_ref());
        of_requests.or(self.metrics.as_ref())
    }
}

#[derive(Clone, Debug)]
pub struct GroupCharts {
    /// The stages with a colour of their own, by tail excess.
    pub coloured: Vec<StageName>,
    pub bands: Vec<Band>,
    pub histograms: Histograms,
    /// `None` unless all requests lie on one clock.
    pub over_time: Option<OverTime>,
    /// Latency against input tokens; `None` unless requests state differing ones.
    pub by_length: Option<Scatter>,
    pub batches: Vec<BatchMakeup>,
    /// A representative slow request, then those that the findings name.
    pub examples: Vec<Example>,
}

#[derive(Clone, Debug)]
pub struct StageName {
    pub id: String,
    pub name: String,
    /// Which of the colours it has in other views. Without one, its place in its list decides.
    pub colour: Option<usize>,
}

impl StageName {
    pub fn new(id: &str, name: &str) -> StageName {
        StageName { id: id.to_owned(), name: name.to_owned(), colour: None }
    }
}

/// The latency at a percentile, divided as it is in the requests around that rank.
#[derive(Clone, Debug)]
pub struct Band {
    pub percentile: f64,
    pub latency_ms: f64,
    pub requests: u64,
    /// For each coloured stage, and last for all the others.
    pub parts_ms: Vec<f64>,
}

/// Their bins divide `range_ms` evenly on a log axis.
#[derive(Clone, Debug)]
pub struct Histograms {
    pub range_ms: [f64; 2],
    /// The whole request first.
    pub rows: Vec<Histogram>,
}

#[derive(Clone, Debug)]
pub struct Histogram {
    pub stage: StageName,
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub weights: Vec<f64>,
}

/// Points are `[x, milliseconds]`. Of those that would hide one another, one is kept.
#[derive(Clone, Debug, Default)]
pub struct Scatter {
    pub ordinary: Vec<[f64; 2]>,
    pub tail: Vec<[f64; 2]>,
    pub median: Vec<[f64; 2]>,
    /// Each dot again, with its request's trace.
    pub traces: Vec<([f64; 2], TraceId)>,
}

/// Every x is milliseconds from the start.
#[derive(Clone, Debug, Default)]
pub struct OverTime {
    /// Unix time in nanoseconds; `None` without a wall clock.
    pub began_at: Option<i64>,
    pub length_ms: f64,
    /// `None` from metrics alone.
    pub latency: Option<Scatter>,
    pub strips: Vec<Strip>,
}

#[derive(Clone, Debug)]
pub struct Strip {
    pub quantity: Quantity,
    /// The stage, model or GPU; may be empty.
    pub source: String,
    pub points: Vec<[f64; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quantity {
    MeanLatency,
    Rate,
    /// Rebuilt from the traces.
    QueueDepth,
    /// The server's own gauge.
    Waiting,
    InFlight,
    KvPercent,
    GpuClock,
}

/// The batches of one stage.
#[derive(Clone, Debug)]
pub struct BatchMakeup {
    pub stage: String,
    pub by_size: Vec<BatchClass>,
    /// By the tokens of their longest input; empty without lengths.
    pub by_longest: Vec<BatchClass>,
}

#[derive(Clone, Debug, Default)]
pub struct BatchClass {
    /// The least and the most seen in this class.
    pub range: [u64; 2],
    pub batches: u64,
    pub mean_ms: f64,
    /// Of the computed tokens; `None` where inputs are not padded or have no lengths.
    pub padding_share: Option<f64>,
}

/// A request beside its control, both cut down to their longest rows.
#[derive(Clone, Debug)]
pub struct Example {
    pub explanation: Explanation,
    /// Of the request, and of the control.
    pub omitted_rows: [u64; 2],
}
