//! What one second's summary adds to the histograms.

use std::collections::BTreeMap;

use tailsight_model::StageKind;
use tailsight_model::time::SECOND;
use tailsight_store::{EndpointSummary, Histogram, StageSummary};

use super::labels;

/// In seconds. A last bucket has no bound.
pub(super) const BOUNDS: [f64; 18] = [
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
    5.0, 10.0, 30.0, 100.0,
];
/// Whole traces have about this share of their time between their spans.
const USUAL_GAPS: f64 = 0.05;
const ROUNDING: f64 = 1e-9;

#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub buckets: [f64; BOUNDS.len() + 1],
    pub seconds: f64,
    pub failed: f64,
}

#[derive(Clone, Default)]
pub(super) struct EndpointCounts {
    pub requests: Counts,
    /// By their own labels, after whether they are gaps in which no span was seen.
    pub stages: BTreeMap<(bool, String), Counts>,
    /// It may be a stage of requests that are still running.
    pub is_doubtful: bool,
}

impl EndpointCounts {
    pub(super) fn of(endpoint: &EndpointSummary) -> EndpointCounts {
        let stage = |it: &StageSummary| {
            let is_gap = it.kind == StageKind::Unobserved.name();
            ((is_gap, labels(&[("stage", &it.id), ("kind", &it.kind)])), Counts::of(&it.critical))
        };
        EndpointCounts {
            requests: Counts { failed: endpoint.failed, ..Counts::of(&endpoint.latency) },
            stages: endpoint.stages.iter().map(stage).collect(),
            is_doubtful: endpoint.unfinished > 0.0,
        }
    }

    /// Adds what `latest` has gained, and returns that. The stages never get more time than the
    /// requests have, since a counter cannot take back what a late span would move.
    pub(super) fn catch_up(&mut self, latest: &EndpointCounts, with_gaps: bool) -> EndpointCounts {
        let requests = latest.requests.gain_over(&self.requests).unwrap_or_default();
        self.requests.add(&requests);
        let gaps = latest.stages.iter().filter(|((is_gap, _), _)| *is_gap).map(|it| it.1.seconds);
        let with_gaps = with_gaps || gaps.sum::<f64>() <= USUAL_GAPS * latest.requests.seconds;
        let gain = |(key, new): (&(bool, String), &Counts)| {
            Some((key.clone(), new.gain_over(&self.stages.get(key).copied().unwrap_or_default())?))
        };
        let due = latest.stages.iter().filter(|((is_gap, _), _)| with_gaps || !is_gap);
        let mut stages: BTreeMap<_, _> = due.filter_map(gain).collect();
        let share = self.unbooked() / stages.values().map(|stage| stage.seconds).sum::<f64>();
        stages.retain(|_, _| share > 0.0 && share.is_finite());
        for (key, stage) in &mut stages {
            stage.seconds *= if with_gaps { share } else { share.min(1.0) };
            if share < 1.0 - ROUNDING {
                stage.buckets = stage.buckets.map(|weight| weight * share);
            }
            self.stages.entry(key.clone()).or_default().add(stage);
        }
        EndpointCounts { requests, stages, is_doubtful: false }
    }

    /// The seconds of the requests that no stage has got yet.
    pub(super) fn unbooked(&self) -> f64 {
        let rest = self.requests.seconds - self.stages.values().map(|it| it.seconds).sum::<f64>();
        if rest > ROUNDING * self.requests.seconds { rest } else { 0.0 }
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
