//! A figure of one side with its noise.
//!
//! Neighbouring requests share a queue, so whole blocks of time are resampled.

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

/// What runs with the same arrivals all draw: each block alone, and then resamples of the stretches.
pub(super) fn shared_draws(stretches: &[usize; BLOCKS]) -> Vec<Draws> {
    let alone = (0..BLOCKS).map(|block| std::array::from_fn(|nth| f64::from(nth == block)));
    let drawn = resamples(stretches[BLOCKS - 1] + 1).into_iter();
    alone.chain(drawn.map(|draws| stretches.map(|stretch| draws[stretch]))).collect()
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
    pub(super) fn of(&self, draws: &Draws) -> Option<f64> {
        let count = drawn(&self.counts, draws);
        (count > 0.0).then(|| drawn(&self.sums, draws) / count)
    }

    pub(super) fn estimate(&self, resamples: &[Draws]) -> Option<Estimate> {
        let replicates = Vec::from_iter(resamples.iter().filter_map(|draws| self.of(draws)));
        Some(Estimate::new(self.of(&WHOLE_RUN)?, &replicates))
    }
}

/// Never negative.
#[derive(Clone)]
pub(super) struct Estimate {
    pub value: f64,
    /// `None` with too little data to tell.
    noise: Option<Noise>,
    /// Its value in each of the [`shared_draws`]; empty unless the runs are paired.
    pub shared: Vec<f64>,
    /// Its value in each run; empty if there is only one.
    pub repeats: Vec<f64>,
}

/// Standard errors.
#[derive(Clone, Copy, Default)]
struct Noise {
    plain: f64,
    of_logarithm: f64,
}

impl Estimate {
    /// The time in a stage that a run does not have.
    pub(super) const ZERO: Estimate =
        Estimate::with(0.0, Some(Noise { plain: 0.0, of_logarithm: 0.0 }));

    const fn with(value: f64, noise: Option<Noise>) -> Estimate {
        Estimate { value, noise, shared: Vec::new(), repeats: Vec::new() }
    }

    pub(super) fn new(value: f64, replicates: &[f64]) -> Estimate {
        let noise = (!replicates.is_empty()).then(|| Noise {
            plain: deviation(replicates.iter().copied()),
            of_logarithm: deviation(replicates.iter().map(|it| logarithm(*it, value))),
        });
        Estimate::with(value, noise)
    }

    /// The mean over several runs. `None` if there are none.
    pub(super) fn mean_of(runs: Vec<&Estimate>) -> Option<Estimate> {
        let count = runs.len() as f64;
        let noises: Option<Vec<Noise>> = runs.iter().map(|it| it.noise).collect();
        let noise = noises.map(|noises| {
            let of_mean =
                |of: fn(&Noise) -> f64| noises.iter().map(of).fold(0.0, f64::hypot) / count;
            Noise { plain: of_mean(|it| it.plain), of_logarithm: of_mean(|it| it.of_logarithm) }
        });
        let n_shared = runs.iter().map(|it| it.shared.len()).min()?;
        let mean =
            |of: &dyn Fn(&Estimate) -> f64| runs.iter().map(|it| of(it)).sum::<f64>() / count;
        Some(Estimate {
            value: mean(&|it| it.value),
            noise,
            shared: (0..n_shared).map(|nth| mean(&|it| it.shared[nth])).collect(),
            repeats: runs.iter().map(|it| it.value).collect(),
        })
    }

    pub(super) fn without_drift(self) -> Estimate {
        Estimate { repeats: Vec::new(), ..self }
    }

    /// A rate that rests on `count` independent events.
    pub(super) fn of_events(value: f64, count: f64) -> Estimate {
        let relative = count.max(1.0).sqrt().recip();
        Estimate::with(value, Some(Noise { plain: value * relative, of_logarithm: relative }))
    }

    /// Zero with too little data to tell.
    pub(super) fn standard_error(&self) -> f64 {
        self.noise.unwrap_or_default().plain
    }

    /// How far the truth may lie below and above. A queue's noise grows with its length, so the
    /// bounds are factors; but one burst would make the upper factor absurd.
    pub(super) fn reach(&self, errors: f64) -> Option<[f64; 2]> {
        let noise = self.noise?;
        let factor = (errors * noise.of_logarithm).min(f64::MAX_EXP as f64 / 2.0).exp();
        let most = 2.0 * errors * noise.plain;
        let above = if self.value > 0.0 { (self.value * (factor - 1.0)).min(most) } else { most };
        Some([self.value - self.value / factor, above])
    }
}

/// Of one of the values that a figure takes, which is usually near `usual`.
pub(super) fn logarithm(value: f64, usual: f64) -> f64 {
    value.max(FLOOR * usual).max(f64::MIN_POSITIVE).ln()
}

pub(super) fn deviation(values: impl ExactSizeIterator<Item = f64> + Clone) -> f64 {
    let count = values.len() as f64;
    let mean = values.clone().sum::<f64>() / count;
    (values.map(|value| (value - mean).powi(2)).sum::<f64>() / count).sqrt()
}
