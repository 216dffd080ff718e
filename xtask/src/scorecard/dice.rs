//! Seeded random draws.

use std::ops::RangeInclusive;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::{Exp1, StandardNormal, StudentT};

/// Student's t with three degrees of freedom has the heaviest tails that still have a variance.
const DEGREES_OF_FREEDOM: f64 = 3.0;
/// Its exponential has no mean, so one draw could otherwise outlast the recording.
const MOST_TIMES_MEDIAN: f64 = 20.0;

pub struct Dice {
    rng: Xoshiro256PlusPlus,
    has_heavy_tails: bool,
}

impl Dice {
    /// Each purpose and index has a stream of its own, so that a run with a fault and one without
    /// draw the same numbers for everything that the fault does not touch.
    pub fn new(seed: u64, purpose: &str, index: usize) -> Self {
        let mix = |hash: u64, word: u64| {
            let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            product ^ (product >> 29)
        };
        let hash = purpose.bytes().map(u64::from).fold(mix(1, seed), mix);
        let rng = Xoshiro256PlusPlus::seed_from_u64(mix(hash, index as u64));
        Self { rng, has_heavy_tails: false }
    }

    pub fn with_heavy_tails(self, has_heavy_tails: bool) -> Self {
        Self { has_heavy_tails, ..self }
    }

    pub fn bits(&mut self) -> u64 {
        self.rng.random()
    }

    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * self.rng.random::<f64>()
    }

    pub fn count(&mut self, range: RangeInclusive<usize>) -> usize {
        self.rng.random_range(range)
    }

    pub fn chance(&mut self, share: f64) -> bool {
        self.between(0.0, 1.0) < share
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.count(0..=choices.len() - 1)]
    }

    pub fn exponential(&mut self, mean: f64) -> f64 {
        mean * self.rng.sample::<f64, _>(Exp1)
    }

    /// Log-normal; `spread` is the standard deviation of the logarithm. With heavy tails, the
    /// logarithm follows Student's t at that scale.
    pub fn around(&mut self, median: f64, spread: f64) -> f64 {
        if self.has_heavy_tails {
            let t = StudentT::new(DEGREES_OF_FREEDOM).expect("the degrees are positive");
            return median * (spread * self.rng.sample(t)).exp().min(MOST_TIMES_MEDIAN);
        }
        median * (spread * self.rng.sample::<f64, _>(StandardNormal)).exp()
    }
}
