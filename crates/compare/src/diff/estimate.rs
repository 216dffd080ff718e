//! A figure of one run with its noise, and the change between two such figures.
//!
//! Neighbouring requests share a queue, so whole blocks of time are resampled, in each run alone.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

/// Few, so that each is long enough to hold a burst.
pub(super) const BLOCKS: usize = 10;
const REPLICATES: usize = 400;
const SEED: u64 = 1;
/// A resample in which a figure is zero counts as this share of it, which has a logarithm.
const FLOOR: f64 = 1e-3;

/// How often one resample holds each block.
pub(super) type Draws = [f64; BLOCKS];
pub(super) const WHOLE_RUN: Draws = [1.0; BLOCKS];

pub(super) fn resamples(n_blocks: usize) -> Vec<Draws> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(SEED);
    let resample = |_| {
        let mut draws = [0.0; BLOCKS];
        (0..n_blocks).for_each(|_| draws[rng.random_range(0..n_blocks as u32) as usize] += 1.0);
        draws
    };
    (0..REPLICATES).map(resample).collect()
}

/// The sum of a figure of each block, over one resample.
pub(super) fn drawn(by_block: &[f64; BLOCKS], draws: &Draws) -> f64 {
    by_block.iter().zip(draws).map(|(value, times)| value * times).sum()
}

/// A sum and its count in each block.
#[derive(Clone, Copy, Default)]
pub(super) struct BlockMean {
    pub sums: [f64; BLOCKS],
    pub counts: [f64; BLOCKS],
}

impl BlockMean {
    pub(super) fn add(&mut self, block: usize, value: f64, weight: f64) {
        self.sums[block] += value * weight;
        self.counts[block] += weight;
    }

    /// `None` if nothing was counted.
    pub(super) fn estimate(&self, resamples: &[Draws]) -> Option<Estimate> {
        let mean = |draws: &Draws| {
            let count = drawn(&self.counts, draws);
            (count > 0.0).then(|| drawn(&self.sums, draws) / count)
        };
        Some(Estimate::new(mean(&WHOLE_RUN)?, &Vec::from_iter(resamples.iter().filter_map(mean))))
    }
}

/// Never negative.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Estimate {
    pub value: f64,
    /// `None` with too little data to tell.
    noise: Option<Noise>,
}

/// Standard errors.
#[derive(Clone, Copy, Default, PartialEq)]
struct Noise {
    plain: f64,
    of_logarithm: f64,
}

impl Estimate {
    /// The time in a stage that a run does not have.
    pub(super) const ZERO: Estimate =
        Estimate { value: 0.0, noise: Some(Noise { plain: 0.0, of_logarithm: 0.0 }) };

    pub(super) fn new(value: f64, replicates: &[f64]) -> Estimate {
        let floor = (FLOOR * value).max(f64::MIN_POSITIVE);
        let noise = (!replicates.is_empty()).then(|| Noise {
            plain: deviation(replicates.iter().copied()),
            of_logarithm: deviation(replicates.iter().map(|it| it.max(floor).ln())),
        });
        Estimate { value, noise }
    }

    /// A rate that rests on `count` independent events.
    pub(super) fn of_events(value: f64, count: f64) -> Estimate {
        let relative = count.max(1.0).sqrt().recip();
        Estimate { value, noise: Some(Noise { plain: value * relative, of_logarithm: relative }) }
    }

    /// Zero with too little data to tell.
    pub(super) fn standard_error(&self) -> f64 {
        self.noise.unwrap_or_default().plain
    }

    /// How far the truth may lie below and above. A queue's noise grows with its length, so the
    /// bounds are factors; but one burst would make the upper factor absurd.
    fn reach(&self, errors: f64) -> Option<[f64; 2]> {
        let noise = self.noise?;
        let factor = (errors * noise.of_logarithm).min(f64::MAX_EXP as f64 / 2.0).exp();
        let most = 2.0 * errors * noise.plain;
        let above = if self.value > 0.0 { (self.value * (factor - 1.0)).min(most) } else { most };
        Some([self.value - self.value / factor, above])
    }
}

fn deviation(values: impl ExactSizeIterator<Item = f64> + Clone) -> f64 {
    let count = values.len() as f64;
    let mean = values.clone().sum::<f64>() / count;
    (values.map(|value| (value - mean).powi(2)).sum::<f64>() / count).sqrt()
}

#[derive(Clone, Copy)]
pub(super) struct Change {
    pub before: Estimate,
    pub after: Estimate,
    /// How many standard errors its interval reaches.
    pub errors: f64,
}

impl Change {
    pub(super) fn values(&self) -> [f64; 2] {
        [self.before.value, self.after.value]
    }

    pub(super) fn amount(&self) -> f64 {
        self.after.value - self.before.value
    }

    /// Whether it is at least `share` of the figure before, either way.
    pub(super) fn reaches(&self, share: f64) -> bool {
        self.amount() != 0.0 && self.amount().abs() >= share * self.before.value
    }

    /// Each end joins the two runs' reaches in its direction, as independent errors add.
    pub(super) fn interval(&self) -> Option<[f64; 2]> {
        let (before, after) = (self.before.reach(self.errors)?, self.after.reach(self.errors)?);
        Some([self.amount() - after[0].hypot(before[1]), self.amount() + after[1].hypot(before[0])])
    }

    pub(super) fn is_significant(&self) -> bool {
        // Sums of equal times differ in their last digits.
        self.reaches(1e-9) && self.interval().is_some_and(|[low, high]| low > 0.0 || high < 0.0)
    }

    /// Whether half the interval would exclude zero: no proof, but too much to pass over.
    pub(super) fn is_likely(&self) -> bool {
        Change { errors: self.errors / 2.0, ..*self }.is_significant()
    }
}
