//! Tail excess. Percentiles of stages do not add up, and describe different requests; differences
//! of mean critical-path time between two sets of requests do add up.

use tailsight_model::quantile::nearest_rank;

use super::cohorts::UNLIKE;
use crate::path::Profile;

/// Weighted sums over a set of requests, in nanoseconds.
#[derive(Clone)]
pub struct Means {
    weight: f64,
    latency: f64,
    stages: Vec<f64>,
}

impl Means {
    pub fn empty(profile: &Profile) -> Means {
        Means { weight: 0.0, latency: 0.0, stages: vec![0.0; profile.stage_count()] }
    }

    pub fn of(profile: &Profile, requests: &[u32]) -> Means {
        let mut means = Means::empty(profile);
        requests
            .iter()
            .for_each(|&request| means.add(profile, request, profile.weight[request as usize]));
        means
    }

    #[inline]
    pub fn add(&mut self, profile: &Profile, request: u32, weight: f64) {
        self.weight += weight;
        self.latency += weight * profile.latency[request as usize] as f64;
        for cell in profile.cells(request as usize) {
            self.stages[cell.stage.index()] += weight * cell.critical as f64;
        }
    }

    pub(super) fn add_all(&mut self, other: &Means, times: f64) {
        self.weight += times * other.weight;
        self.latency += times * other.latency;
        self.stages
            .iter_mut()
            .zip(&other.stages)
            .for_each(|(ours, theirs)| *ours += times * theirs);
    }

    pub fn weight(&self) -> f64 {
        self.weight
    }

    pub fn latency(&self) -> f64 {
        self.latency / self.weight
    }

    pub fn stage(&self, stage: usize) -> f64 {
        self.stages[stage] / self.weight
    }
}

/// In nanoseconds. `stages` and `outliers` sum to `total`.
pub struct Excess {
    pub total: f64,
    pub stages: Vec<f64>,
    pub outliers: f64,
    /// The most that one request's excess counted for.
    pub cap: f64,
}

impl Excess {
    /// `tail` holds requests with their weights, fastest first.
    pub fn new(profile: &Profile, tail: &[(u32, f64)], typical: &Means) -> Excess {
        let excess_of = |request: u32| profile.latency[request as usize] as f64 - typical.latency();
        let weight: f64 = tail.iter().map(|&(_, weight)| weight).sum();
        let median = nearest_rank(tail.iter().copied(), weight, 0.5).map_or(0.0, excess_of);
        // One freak must not own the answer.
        let cap = if median > 0.0 { UNLIKE * median } else { f64::INFINITY };

        let mut capped = Means::empty(profile);
        let (mut total, mut outliers) = (0.0, 0.0);
        for &(request, request_weight) in tail {
            let excess = excess_of(request);
            let scale = if excess > cap { cap / excess } else { 1.0 };
            capped.add(profile, request, request_weight * scale);
            total += request_weight * excess / weight;
            outliers += request_weight * (excess - cap).max(0.0) / weight;
        }
        let stage = |idx: usize| (capped.stages[idx] - capped.weight * typical.stage(idx)) / weight;
        Excess { total, stages: (0..profile.stage_count()).map(stage).collect(), outliers, cap }
    }
}
