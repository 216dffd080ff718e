//! Thins traces so that the tail and the weights are kept.
//!
//! The traces of one endpoint are ranked, slowest first, and cut into strata. A stratum may weigh
//! a fixed share of all that is slower, so the slowest traces stand alone and the typical ones in
//! crowds. One trace, drawn by weight, stands for each. The total weight stays exact, a
//! percentile's rank is off by at most that share, and a sample can be thinned again.

use prost::Message;
use tailsight_model::{Nanos, TraceId};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// With a stratum as heavy as this, endpoints are too many to be sampled apart.
const MAX_SHARE: f64 = 0.5;
const MIN_SHARE: f64 = 1e-7;
const SEARCH_STEPS: usize = 12;

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Picks {
    #[prost(message, repeated, tag = "1")]
    pub all: Vec<Pick>,
}

/// One trace of a sample.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Pick {
    #[prost(fixed64, tag = "1")]
    pub trace_high: u64,
    #[prost(fixed64, tag = "2")]
    pub trace_low: u64,
    /// A hash of its endpoint, and of whether it failed.
    #[prost(fixed64, tag = "3")]
    pub class: u64,
    #[prost(int64, tag = "4")]
    pub latency: Nanos,
    /// What its own sampler gave it.
    #[prost(double, tag = "5")]
    pub stated_weight: f64,
    /// How many traces it stands for here.
    #[prost(double, tag = "6")]
    pub factor: f64,
    #[prost(uint64, tag = "7")]
    pub cost: u64,
    /// Of its export request, which follows those of the picks before it.
    #[prost(uint64, tag = "8")]
    pub len: u64,
}

impl Pick {
    pub(crate) fn trace(&self) -> TraceId {
        TraceId(u128::from(self.trace_high) << 64 | u128::from(self.trace_low))
    }

    fn weight(&self) -> f64 {
        self.stated_weight * self.factor
    }
}

/// Leaves about `max_cost` of them, in no order, with new factors. `T` travels with its pick.
pub(crate) fn thin<T: Copy>(picks: &mut Vec<(Pick, T)>, max_cost: u64) {
    if picks.iter().map(|(pick, _)| pick.cost).sum::<u64>() <= max_cost {
        return;
    }
    let rank = |picks: &mut [(Pick, T)]| {
        picks.sort_unstable_by_key(|(pick, _)| (pick.class, -pick.latency, pick.trace_low));
    };
    let fits = |picks: &[(Pick, T)], share| {
        let mean_cost = |stratum: &[(Pick, T)]| {
            stratum.iter().map(|(pick, _)| pick.cost).sum::<u64>() as f64 / stratum.len() as f64
        };
        strata(picks, share).map(mean_cost).sum::<f64>() <= max_cost as f64
    };
    rank(picks);
    if !fits(picks, MAX_SHARE) {
        picks.iter_mut().for_each(|(pick, _)| pick.class = 0);
        rank(picks);
    }
    let (mut too_small, mut enough) = (MIN_SHARE, MAX_SHARE);
    for _ in 0..SEARCH_STEPS {
        let middle = (too_small * enough).sqrt();
        *(if fits(picks, middle) { &mut enough } else { &mut too_small }) = middle;
    }
    *picks = strata(picks, enough).map(representative).collect();
}

fn strata<T>(ranked: &[(Pick, T)], share: f64) -> impl Iterator<Item = &[(Pick, T)]> {
    ranked.chunk_by(|a, b| a.0.class == b.0.class).flat_map(move |mut rest| {
        let mut slower = 0.0;
        std::iter::from_fn(move || {
            let (mut len, mut weight) = (1, rest.first()?.0.weight());
            while let Some((next, _)) = rest.get(len)
                && weight + next.weight() <= share * slower
            {
                (len, weight) = (len + 1, weight + next.weight());
            }
            slower += weight;
            rest.split_off(..len)
        })
    })
}

/// The draw depends on the stratum alone, so that the same question gets the same answer.
fn representative<T: Copy>(stratum: &[(Pick, T)]) -> (Pick, T) {
    let [first, others @ ..] = stratum else { unreachable!("a stratum has a trace") };
    if others.is_empty() {
        return *first;
    }
    let weight: f64 = stratum.iter().map(|(pick, _)| pick.weight()).sum();
    let hash = xxh3_64_with_seed(&first.0.trace().0.to_le_bytes(), weight.to_bits());
    let mut left = weight * (hash as f64 / u64::MAX as f64);
    let drawn = stratum.iter().find(|(pick, _)| {
        left -= pick.weight();
        left <= 0.0
    });
    let (pick, companion) = *drawn.unwrap_or(first);
    (Pick { factor: weight / pick.stated_weight, ..pick }, companion)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn picks(count: u64, class: impl Fn(u64) -> u64) -> Vec<(Pick, ())> {
        let pick = |nth: u64| Pick {
            trace_low: nth,
            class: class(nth),
            latency: nth as Nanos,
            stated_weight: 1.0,
            factor: 1.0,
            cost: 1,
            ..Pick::default()
        };
        (0..count).map(|nth| (pick(nth), ())).collect()
    }

    fn weight(picks: &[(Pick, ())], counts: impl Fn(&Pick) -> bool) -> f64 {
        picks.iter().filter(|(pick, ())| counts(pick)).map(|(pick, ())| pick.weight()).sum()
    }

    #[test]
    fn thinning_twice_keeps_the_slowest_the_rare_and_every_weight() {
        let mut all = picks(100_000, |nth| u64::from(nth % 5000 == 7));
        thin(&mut all, 5000);
        thin(&mut all, 1000);
        assert!((950..=1000).contains(&all.len()), "{}", all.len());
        assert_eq!(weight(&all, |_| true), 100_000.0);
        assert_eq!(all.iter().filter(|(pick, ())| pick.class == 1).count(), 20);
        assert_eq!(all.iter().filter(|(pick, ())| pick.latency >= 99_900).count(), 100);
        for slower in [1000.0, 50_000.0] {
            let kept = weight(&all, |pick| pick.latency >= 100_000 - slower as Nanos);
            assert!((kept / slower - 1.0).abs() < 0.02, "{kept} for {slower}");
        }
    }

    #[test]
    fn endless_classes_do_not_break_the_limit() {
        let mut all = picks(10_000, |nth| nth);
        thin(&mut all, 100);
        assert!(all.len() <= 100);
        assert_eq!(weight(&all, |_| true), 10_000.0);
    }
}
