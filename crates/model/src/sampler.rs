//! Draws a sample that keeps the tail and the weights.
//!
//! The traces of one class are ranked, slowest first, and cut into strata. A stratum may weigh a
//! fixed share of all that is slower, so the slowest traces stand alone and the typical ones in
//! crowds. One trace, drawn by weight, stands for each. The total weight stays exact, a
//! percentile's rank is off by at most that share, and a sample can be thinned again.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{Nanos, TraceId};

/// With a stratum as heavy as this, classes are too many to be sampled apart.
const MAX_SHARE: f64 = 0.5;
const MIN_SHARE: f64 = 1e-7;
const SEARCH_STEPS: usize = 12;

/// A trace, or several that are kept or dropped together.
#[derive(Clone, Copy, Debug, Default)]
pub struct Candidate {
    /// Where the caller keeps it.
    pub place: u32,
    pub trace: TraceId,
    /// Of its endpoint, and of whether it failed.
    pub class: u64,
    pub latency: Nanos,
    pub weight: f64,
    pub cost: u64,
}

/// About `max_cost` of them, in no order, with new weights. Where the classes are too many to be
/// kept apart, all have the class zero.
pub fn keep_the_tail(mut all: Vec<Candidate>, max_cost: u64) -> Vec<Candidate> {
    if cost(&all) <= max_cost {
        return all;
    }
    let rank = |all: &mut [Candidate]| {
        all.sort_unstable_by_key(|it| (it.class, -it.latency, it.trace.0 as u64));
    };
    let fits = |ranked: &[Candidate], share| {
        let mean_cost = |stratum: &[Candidate]| cost(stratum) as f64 / stratum.len() as f64;
        strata(ranked, share).map(mean_cost).sum::<f64>() <= max_cost as f64
    };
    rank(&mut all);
    if !fits(&all, MAX_SHARE) {
        all.iter_mut().for_each(|it| it.class = 0);
        rank(&mut all);
    }
    let (mut too_small, mut enough) = (MIN_SHARE, MAX_SHARE);
    for _ in 0..SEARCH_STEPS {
        let middle = (too_small * enough).sqrt();
        *(if fits(&all, middle) { &mut enough } else { &mut too_small }) = middle;
    }
    strata(&all, enough).map(representative).collect()
}

fn cost(candidates: &[Candidate]) -> u64 {
    candidates.iter().map(|it| it.cost).sum()
}

fn strata(ranked: &[Candidate], share: f64) -> impl Iterator<Item = &[Candidate]> {
    ranked.chunk_by(|a, b| a.class == b.class).flat_map(move |mut rest| {
        let mut slower = 0.0;
        std::iter::from_fn(move || {
            let (mut len, mut weight) = (1, rest.first()?.weight);
            while let Some(next) = rest.get(len)
                && weight + next.weight <= share * slower
            {
                (len, weight) = (len + 1, weight + next.weight);
            }
            slower += weight;
            rest.split_off(..len)
        })
    })
}

/// The draw depends on the stratum alone, so that the same question gets the same answer.
fn representative(stratum: &[Candidate]) -> Candidate {
    let weight: f64 = stratum.iter().map(|it| it.weight).sum();
    let hash = xxh3_64_with_seed(&stratum[0].trace.0.to_le_bytes(), weight.to_bits());
    let mut left = weight * (hash as f64 / u64::MAX as f64);
    let drawn = stratum.iter().find(|it| {
        left -= it.weight;
        left <= 0.0
    });
    Candidate { weight, ..*drawn.unwrap_or(&stratum[0]) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn candidates(count: u32, class: impl Fn(u32) -> u32) -> Vec<Candidate> {
        let candidate = |place: u32| Candidate {
            place,
            trace: TraceId(place.into()),
            class: class(place).into(),
            latency: place.into(),
            weight: 1.0,
            cost: 1,
        };
        (0..count).map(candidate).collect()
    }

    fn weight(sample: &[Candidate], counts: impl Fn(&&Candidate) -> bool) -> f64 {
        sample.iter().filter(counts).map(|it| it.weight).sum()
    }

    #[test]
    fn thinning_twice_keeps_the_slowest_the_rare_and_every_weight() {
        let all = candidates(100_000, |nth| u32::from(nth % 5000 == 7));
        let sample = keep_the_tail(keep_the_tail(all, 5000), 1000);
        assert!((950..=1000).contains(&sample.len()), "{}", sample.len());
        assert_eq!(weight(&sample, |_| true), 100_000.0);
        assert_eq!(sample.iter().filter(|it| it.class == 1).count(), 20);
        assert_eq!(sample.iter().filter(|it| it.latency >= 99_900).count(), 100);
        for slower in [1000.0, 50_000.0] {
            let kept = weight(&sample, |it| it.latency >= 100_000 - slower as Nanos);
            assert!((kept / slower - 1.0).abs() < 0.02, "{kept} for {slower}");
        }
    }

    #[test]
    fn endless_classes_do_not_break_the_limit() {
        let sample = keep_the_tail(candidates(10_000, |nth| nth), 100);
        assert!(sample.len() <= 100);
        assert_eq!(weight(&sample, |_| true), 10_000.0);
    }
}
