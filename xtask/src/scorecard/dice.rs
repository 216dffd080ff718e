//! Seeded random draws.

use std::ops::RangeInclusive;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::{Exp1, StandardNormal};

pub struct Dice(Xoshiro256PlusPlus);

impl Dice {
    /// Each purpose and index has a stream of its own, so that a run with a fault and one without
    /// draw the same numbers for everything that the fault does not touch.
    pub fn new(seed: u64, purpose: &str, index: usize) -> Self {
        let mix = |hash: u64, word: u64| {
            let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            product ^ (product >> 29)
        };
        let hash = purpose.bytes().map(u64::from).fold(mix(1, seed), mix);
        Self(Xoshiro256PlusPlus::seed_from_u64(mix(hash, index as u64)))
    }

    pub fn bits(&mut self) -> u64 {
        self.0.random()
    }

    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * self.0.random::<f64>()
    }

    pub fn count(&mut self, range: RangeInclusive<usize>) -> usize {
        self.0.random_range(range)
    }

    pub fn chance(&mut self, share: f64) -> bool {
        self.between(0.0, 1.0) < share
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.count(0..=choices.len() - 1)]
    }

    pub fn exponential(&mut self, mean: f64) -> f64 {
        mean * self.0.sample::<f64, _>(Exp1)
    }

    /// Log-normal; `spread` is the standard deviation of the logarithm.
    pub fn around(&mut self, median: f64, spread: f64) -> f64 {
        median * (spread * self.0.sample::<f64, _>(StandardNormal)).exp()
    }
}
