//! The two sets of requests that are compared: the tail, and the typical ones.

use std::ops::Range;

use rayon::prelude::*;
use tailsight_model::Nanos;
use tailsight_model::quantile::nearest_rank;

use crate::path::Profile;

const TYPICAL_BAND: (f64, f64) = (0.4, 0.6);
/// The tail holds this many requests, or a fifth of all if that is fewer.
const MIN_TAIL: usize = 10;
/// The median excess of the slowest 1% is 2 times that of p90 in a normal distribution, 3 in an
/// exponential one, and 4 to 5 in a log-normal one whose p99 is 6 to 10 times its median.
const ORDINARY_SPREAD: f64 = 5.0;
/// A tail that is further out is worth a cause, however smoothly it follows from the rest.
const ORDINARY_FACTOR: f64 = 3.6;
/// Requests whose extra times differ by more than this factor are not of one tail.
pub(super) const UNLIKE: f64 = 3.0;
/// Fewer slow requests may be freaks.
const MIN_PATTERN: usize = 3;

pub struct Cohorts {
    /// All requests, fastest first.
    pub ranked: Vec<u32>,
    pub total_weight: f64,
    /// The latency at the percentile.
    pub threshold: Nanos,
    /// Whether the tail begins elsewhere than at the percentile.
    pub is_widened: bool,
    /// The tail is no more than the upper end of the spread that all requests have.
    pub is_ordinary: bool,
    typical: Range<usize>,
    /// The same requests as they lie in the profile, which is much the quicker way through them.
    pub typical_by_start: Vec<u32>,
    tail_start: usize,
}

impl Cohorts {
    /// `profile` must have a request.
    pub fn new(profile: &Profile, percentile: f64) -> Cohorts {
        let mut keyed: Vec<(Nanos, u32)> = profile.latency.iter().copied().zip(0..).collect();
        keyed.par_sort_unstable();
        let total_weight = profile.weight.iter().sum();
        let quantile = |share| {
            let weighted =
                keyed.iter().map(|&(latency, request)| (latency, profile.weight[request as usize]));
            nearest_rank(weighted, total_weight, share).unwrap_or(0)
        };
        let first_from = |latency| keyed.partition_point(|&(other, _)| other < latency);
        let typical =
            first_from(quantile(TYPICAL_BAND.0))..first_from(quantile(TYPICAL_BAND.1) + 1);
        let threshold = quantile(percentile / 100.0);

        let count = keyed.len();
        let at_percentile = first_from(threshold);
        let median = quantile(0.5);
        let excess = |latency: Nanos| (latency - median) as f64;
        let spread = (ORDINARY_SPREAD * excess(quantile(0.9))).max(median as f64 / 4.0);
        let ordinary = spread.min((ORDINARY_FACTOR - 1.0) * median as f64);
        let slow_from = median + ordinary.min(excess(threshold) / UNLIKE) as Nanos;
        let widened = widened(&keyed, at_percentile, &profile.weight)
            .map_or(count, |it| first_from(it.max(slow_from)));
        // One sampled request that stands for twice the tail is mostly not in it.
        let tail_weight = total_weight * (1.0 - percentile / 100.0);
        let is_heavy = profile.weight[keyed[at_percentile].1 as usize] > 2.0 * tail_weight;
        let from = if is_heavy { first_from(threshold + 1) } else { at_percentile };
        let mut tail_start = from.min(widened).min(count - 1);
        // Where coarse timestamps make most requests equal, a tie must not pull them all in.
        let is_tied = keyed[tail_start].0 == keyed[typical.end - 1].0;
        if is_tied && percentile / 100.0 > TYPICAL_BAND.1 && typical.end < count {
            tail_start = typical.end;
        }
        // A few slow requests above an ordinary percentile are a tail of their own.
        let middle = |of: Range<usize>| excess(keyed[of.start.midpoint(of.end - 1)].0);
        let beyond = first_from(median + spread as Nanos + 1);
        let is_pattern = || {
            count - beyond >= MIN_PATTERN
                || (2 * (count - beyond) > count - from && middle(tail_start..beyond) <= ordinary)
        };
        if tail_start < beyond
            && is_pattern()
            && middle(beyond..count) > UNLIKE * middle(tail_start..beyond)
        {
            tail_start = beyond;
        }
        // The further out the percentile, the further does ordinary spread reach.
        let reach = ((100.0 - percentile) / 100.0).log(0.01).max(1.0);
        let is_ordinary = middle(tail_start..count) <= reach * ordinary;
        let ranked = keyed.iter().map(|&(_, request)| request).collect();
        let band = keyed[typical.start].0..=keyed[typical.end - 1].0;
        let is_typical = |&request: &u32| band.contains(&profile.latency[request as usize]);
        Cohorts {
            ranked,
            total_weight,
            threshold,
            is_widened: tail_start != at_percentile,
            is_ordinary,
            typical,
            typical_by_start: (0..count as u32).filter(is_typical).collect(),
            tail_start,
        }
    }

    pub fn typical(&self) -> &[u32] {
        &self.ranked[self.typical.clone()]
    }

    pub fn tail(&self) -> &[u32] {
        &self.ranked[self.tail_start..]
    }
}

/// The latency down to which a tail of too few requests is filled up. Where a sampler favoured the
/// slow, it stops short of an ordinary request that would outweigh them all.
fn widened(keyed: &[(Nanos, u32)], at_percentile: usize, weights: &[f64]) -> Option<Nanos> {
    // A store's neighbours weigh nothing, and so fill no tail.
    let least = (weights.iter().filter(|&&it| it > 0.0).count() / 5).clamp(1, MIN_TAIL);
    let slowest = |from: usize| {
        let all = keyed[from..].iter().rev().map(|it| (it.0, weights[it.1 as usize]));
        all.filter(|&(_, weight)| weight > 0.0).take(least)
    };
    let mut in_tail: Vec<f64> = slowest(at_percentile).map(|(_, weight)| weight).collect();
    in_tail.sort_by(f64::total_cmp);
    let mut room = least as f64 * in_tail.get(in_tail.len() / 2)? * (1.0 + 1e-9);
    let fits = |&(_, weight): &(Nanos, f64)| {
        room -= weight;
        room >= 0.0
    };
    slowest(0).take_while(fits).last().map(|(latency, _)| latency)
}
