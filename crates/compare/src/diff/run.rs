//! One group on one side, reduced to what is compared, whether it came from requests or metrics.

use std::collections::{BTreeMap, BTreeSet};

use tailsight_report::Quantile;

use super::estimate::Estimate;
use super::machine::Machine;

pub(super) const MEAN: &str = "mean";

/// Times are milliseconds.
#[derive(Default)]
pub(super) struct Run {
    pub name: String,
    /// In all its runs.
    pub requests: u64,
    /// The runs beyond the first.
    pub n_repeats: u64,
    /// How many blocks of time were resampled; zero if the data is too little for that.
    pub n_blocks: usize,
    /// The percentiles in order, and then the mean.
    pub figures: Vec<(String, Estimate)>,
    /// What a histogram says of the percentiles, where no request does.
    pub bounds: Vec<Quantile>,
    pub stages: Vec<RunStage>,
    pub workload: Workload,
    pub machine: Option<Machine>,
    /// The share of requests that failed.
    pub failures: Option<Estimate>,
    pub ends_in_failure: bool,
    pub fallbacks: Option<Share>,
    pub versions: BTreeSet<String>,
    /// `None` for metrics.
    pub tracing: Option<Tracing>,
}

pub(super) struct RunStage {
    pub id: String,
    pub name: String,
    pub kind: String,
    /// How many requests have it.
    pub requests: u64,
    pub mean: Estimate,
    pub tail: Option<Estimate>,
}

#[derive(Default)]
pub(super) struct Workload {
    pub rate: Option<Estimate>,
    pub input_tokens: Option<Estimate>,
    pub output_tokens: Option<Estimate>,
    /// The share of input tokens that no cache held.
    pub uncached: Option<Estimate>,
    pub cache_hits: Option<Share>,
    /// For each class of like requests: their time outside queues, summed, and their number.
    pub work: BTreeMap<Class, (f64, f64)>,
}

/// The sizes of input and output on a logarithmic scale, and whether a cache was hit.
pub(super) type Class = ([Option<i32>; 2], Option<bool>);

#[derive(Clone, Copy)]
pub(super) struct Share {
    pub share: f64,
    /// How many requests were seen.
    pub among: f64,
}

/// How the requests were recorded.
pub(super) struct Tracing {
    pub traced_share: f64,
    /// The counters show that the traced requests are unlike the rest.
    pub is_biased: bool,
    pub is_joined: bool,
    /// To fit in memory.
    pub is_thinned: bool,
}
