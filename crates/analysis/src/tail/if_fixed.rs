//! "p99 if fixed": the percentile again, with one stage capped at its median in every request.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use tailsight_model::Nanos;
use tailsight_model::quantile::RANK_TOLERANCE;

use super::Cohorts;
use crate::path::{Profile, Retimer, StageId};
use crate::traces::{Request, Traces};

#[derive(Clone, Copy)]
pub struct Cap {
    pub stage: StageId,
    pub median: Nanos,
    /// Cap its own time, leaving the calls inside it as they are.
    pub is_own_time: bool,
}

/// One figure for each of `caps`.
///
/// No request gets slower, so they are retimed from the slowest down, until the rest could not
/// reach the new percentile even unchanged.
pub fn if_fixed(
    traces: &Traces,
    requests: &[Request],
    profile: &Profile,
    cohorts: &Cohorts,
    caps: &[Cap],
) -> Vec<Nanos> {
    let weight_above =
        cohorts.total_weight * (1.0 - traces.options.percentile / 100.0 + RANK_TOLERANCE);
    let mut tops: Vec<Slowest> = caps.iter().map(|_| Slowest::new(weight_above)).collect();
    let mut open: Vec<usize> = (0..caps.len()).collect();
    let (mut tracer, mut retimer) = (profile.tracer.clone(), Retimer::default());
    for &request in cohorts.ranked.iter().rev() {
        let (at, latency) = (request as usize, profile.latency[request as usize]);
        open.retain(|&idx| tops[idx].percentile().is_none_or(|percentile| latency > percentile));
        if open.is_empty() {
            break;
        }
        let mut is_followed = false;
        for &idx in &open {
            let cap = caps[idx];
            let spent = profile
                .cell(at, cap.stage)
                .map_or(0, |cell| if cap.is_own_time { cell.critical } else { cell.duration });
            let mut new_latency = latency;
            if spent > cap.median {
                if !std::mem::replace(&mut is_followed, true) {
                    tracer.follow(traces, requests[at].root);
                }
                let factor = cap.median as f64 / spent as f64;
                new_latency = retimer.latency(&tracer.tree, profile.catalog(), cap.stage, factor);
            }
            tops[idx].add(new_latency.min(latency), request, &profile.weight);
        }
    }
    tops.iter().map(|top| top.heap.peek().map_or(0, |Reverse((latency, _))| *latency)).collect()
}

/// The slowest requests seen so far, down to the one at the percentile.
struct Slowest {
    heap: BinaryHeap<Reverse<(Nanos, u32)>>,
    weight: f64,
    weight_above: f64,
}

impl Slowest {
    fn new(weight_above: f64) -> Slowest {
        Slowest { heap: BinaryHeap::new(), weight: 0.0, weight_above }
    }

    fn percentile(&self) -> Option<Nanos> {
        self.heap
            .peek()
            .filter(|_| self.weight > self.weight_above)
            .map(|Reverse((latency, _))| *latency)
    }

    fn add(&mut self, latency: Nanos, request: u32, weights: &[f64]) {
        if self.percentile().is_some_and(|percentile| latency <= percentile) {
            return;
        }
        self.heap.push(Reverse((latency, request)));
        self.weight += weights[request as usize];
        while let Some(&Reverse((_, fastest))) = self.heap.peek()
            && self.weight - weights[fastest as usize] > self.weight_above
        {
            self.weight -= weights[fastest as usize];
            self.heap.pop();
        }
    }
}
