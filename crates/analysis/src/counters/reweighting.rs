//! The weights that a tail sampler did not write, from what the counters saw.
//!
//! Such a sampler keeps every request from some latency on, and a share of the others. The counted
//! requests give the share, and their mean gives the latency: the higher it is taken to be, the more
//! slow requests are multiplied, and the higher the mean.

use tailsight_model::{Nanos, Status};

use crate::traces::{Request, Traces};

/// Fewer ordinary requests cannot stand for all the others.
const MIN_ORDINARY: usize = 20;
/// A mean that stays further off shows a sampler of another kind.
const MAX_ERROR: f64 = 0.05;

#[derive(Clone, Copy)]
pub(crate) struct Reweighting {
    /// From this latency on, all were kept.
    threshold: Nanos,
    /// Of each quicker one.
    weight: f64,
}

impl Reweighting {
    /// `traced` has each request's latency, and its milliseconds of the time whose mean was counted.
    pub(super) fn to_match(
        mut traced: Vec<(Nanos, f64)>,
        share: f64,
        counted_ms: f64,
    ) -> Option<Reweighting> {
        traced.sort_by_key(|it| it.0);
        let (counted, total) =
            (traced.len() as f64 / share, traced.iter().map(|it| it.1).sum::<f64>());
        let mut quicker = 0.0;
        let candidates = traced.iter().enumerate().filter_map(|(n_quicker, &(threshold, ms))| {
            let weight = (counted - (traced.len() - n_quicker) as f64) / n_quicker as f64;
            let mean = (weight * quicker + total - quicker) / counted;
            quicker += ms;
            let is_possible = n_quicker >= MIN_ORDINARY && traced[n_quicker - 1].0 < threshold;
            is_possible
                .then(|| (Reweighting { threshold, weight }, (mean / counted_ms - 1.0).abs()))
        });
        let (best, error) = candidates.min_by(|a, b| a.1.total_cmp(&b.1))?;
        (error <= MAX_ERROR).then_some(best)
    }

    /// Failures keep their weight, since a tail sampler keeps them all too.
    pub(crate) fn apply(self, traces: &Traces, requests: &mut [Request]) {
        for request in requests {
            let latency = traces.recording.spans.duration(traces.root_of(request.root));
            if request.status == Status::Ok && latency < self.threshold {
                request.weight *= self.weight;
            }
            request.is_weighted = true;
        }
    }
}
