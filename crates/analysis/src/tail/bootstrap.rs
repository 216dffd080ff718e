//! Intervals for the tail excess. Neighbouring requests share a queue, so whole blocks of time are
//! resampled, not requests.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

use super::{Cohorts, Excess, Means};
use crate::path::Profile;

pub const MIN_REQUESTS_FOR_INTERVALS: usize = 100;
const REPLICATES: usize = 400;
/// 2.5% of the replicates fall off each end.
const TRIMMED: usize = REPLICATES / 40;
const SEED: u64 = 1;

/// A 95% interval for each of `stages`, in nanoseconds, or `None` for too few requests.
pub fn intervals(
    profile: &Profile,
    cohorts: &Cohorts,
    estimate: &Excess,
    stages: &[usize],
) -> Option<Vec<[f64; 2]>> {
    let count = profile.len();
    if count < MIN_REQUESTS_FOR_INTERVALS {
        return None;
    }
    // Long enough to hold a burst, and still enough of them to resample.
    let blocks = (count.isqrt() / 2).clamp(10, 50);
    let block_of = |request: u32| request as usize * blocks / count;
    let weight_of = |request: u32| profile.weight[request as usize];
    let mut block_weights = vec![0.0; blocks];
    (0..count as u32).for_each(|request| block_weights[block_of(request)] += weight_of(request));
    let mut typical_by_block = vec![Means::empty(profile); blocks];
    for &request in &cohorts.typical_by_start {
        typical_by_block[block_of(request)].add(profile, request, weight_of(request));
    }
    let tail_share =
        cohorts.tail().iter().copied().map(weight_of).sum::<f64>() / cohorts.total_weight;

    let mut rng = Xoshiro256PlusPlus::seed_from_u64(SEED);
    let mut all_draws = vec![vec![0.0; blocks]; REPLICATES];
    for draws in &mut all_draws {
        (0..blocks).for_each(|_| draws[rng.random_range(0..blocks as u32) as usize] += 1.0);
    }
    let replicate = |draws: Vec<f64>| {
        let mut typical = Means::empty(profile);
        typical_by_block
            .iter()
            .zip(&draws)
            .for_each(|(block, &times)| typical.add_all(block, times));
        if typical.weight() == 0.0 {
            typical = Means::of(profile, &cohorts.typical_by_start);
        }
        let mut missing =
            tail_share * block_weights.iter().zip(&draws).map(|(a, b)| a * b).sum::<f64>();
        let mut tail = Vec::with_capacity(cohorts.tail().len());
        for &request in cohorts.ranked.iter().rev() {
            let weight = (weight_of(request) * draws[block_of(request)]).min(missing);
            if weight > 0.0 {
                tail.push((request, weight));
                missing -= weight;
            } else if missing <= 0.0 {
                break;
            }
        }
        tail.reverse();
        let excess = Excess::new(profile, &tail, &typical);
        stages.iter().map(|&stage| excess.stages[stage]).collect()
    };
    let replicates: Vec<Vec<f64>> = all_draws.into_par_iter().map(replicate).collect();
    let interval = |(nth, &stage): (usize, &usize)| {
        let mut sample: Vec<f64> = replicates.iter().map(|excesses| excesses[nth]).collect();
        sample.sort_unstable_by(f64::total_cmp);
        let estimate = estimate.stages[stage];
        [sample[TRIMMED].min(estimate), sample[REPLICATES - 1 - TRIMMED].max(estimate)]
    };
    Some(stages.iter().enumerate().map(interval).collect())
}
