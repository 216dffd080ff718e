//! What one second's summary adds to the histograms.

use std::collections::BTreeMap;

use tailsight_model::time::SECOND;
use tailsight_store::{EndpointSummary, Histogram};

use super::labels;

/// In seconds. A last bucket has no bound.
pub(super) const BOUNDS: [f64; 18] = [
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
    5.0, 10.0, 30.0, 100.0,
];

#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub buckets: [f64; BOUNDS.len() + 1],
    pub seconds: f64,
    pub failed: f64,
}

#[derive(Clone, Default)]
pub(super) struct EndpointCounts {
    pub requests: Counts,
    /// By their own labels.
    pub stages: BTreeMap<String, Counts>,
    /// It may be a stage of requests that are still running.
    pub is_doubtful: bool,
}

impl EndpointCounts {
    pub(super) fn of(endpoint: &EndpointSummary) -> EndpointCounts {
        let stages = (endpoint.stages.iter())
            .map(|it| (labels(&[("stage", &it.id), ("kind", &it.kind)]), Counts::of(&it.critical)));
        EndpointCounts {
            requests: Counts { failed: endpoint.failed, ..Counts::of(&endpoint.latency) },
            stages: stages.collect(),
            is_doubtful: endpoint.unfinished > 0.0,
        }
    }

    /// The stages gain as much time as the requests do. That of a request which was counted before
    /// is booked already, wherever its late spans would put it.
    pub(super) fn gain_over(&self, old: &EndpointCounts) -> Option<EndpointCounts> {
        let requests = self.requests.gain_over(&old.requests)?;
        let gain = |(labels, new): (&String, &Counts)| {
            let old = old.stages.get(labels).copied().unwrap_or_default();
            Some((labels.clone(), new.gain_over(&old)?))
        };
        let mut stages: BTreeMap<_, _> = self.stages.iter().filter_map(gain).collect();
        let seconds: f64 = stages.values().map(|stage| stage.seconds).sum();
        for stage in stages.values_mut().filter(|_| seconds > 0.0) {
            stage.seconds *= requests.seconds / seconds;
            let share = (requests.count() / stage.count()).min(1.0);
            stage.buckets = stage.buckets.map(|weight| weight * share);
        }
        Some(EndpointCounts { requests, stages, is_doubtful: false })
    }
}

impl Counts {
    fn of(histogram: &Histogram) -> Counts {
        let mut counts = Counts { seconds: histogram.sum / SECOND as f64, ..Counts::default() };
        for (time, weight) in histogram.bins() {
            let seconds = time as f64 / SECOND as f64;
            counts.buckets[BOUNDS.partition_point(|&bound| bound < seconds)] += weight;
        }
        counts
    }

    pub(super) fn count(&self) -> f64 {
        self.buckets.iter().sum()
    }

    pub(super) fn add(&mut self, other: &Counts) {
        self.buckets.iter_mut().zip(other.buckets).for_each(|(own, more)| *own += more);
        self.seconds += other.seconds;
        self.failed += other.failed;
    }

    /// A late span may move a request to another bucket, but a counter cannot take it back.
    fn gain_over(&self, old: &Counts) -> Option<Counts> {
        let gained = Some(self.count() - old.count()).filter(|gained| *gained > 1e-6)?;
        let rise = |new: f64, old: f64| (new - old).max(0.0);
        let rises: [f64; _] = std::array::from_fn(|at| rise(self.buckets[at], old.buckets[at]));
        let scale = gained / rises.iter().sum::<f64>();
        Some(Counts {
            buckets: rises.map(|rise| rise * scale),
            seconds: rise(self.seconds, old.seconds),
            failed: rise(self.failed, old.failed),
        })
    }
}
