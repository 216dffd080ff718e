//! How much slower or faster than the fit each job was, and the same for a run yet to come.

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use rand_distr::StandardNormal;
use tailsight_model::quantile::closest_quantile;

use super::fit::{BLOCKS, Fit};
use super::job::Job;
use super::record::mean;
use super::regression::{noise, slowdown};

/// The machine's speed at a job is the median over this many jobs on each side.
const NEIGHBOURS: usize = 2;
/// In units of the noise. What lies further out is the job's own, such as a warm-up or a cache hit.
const ORDINARY: f64 = 3.0;
/// No two runs are closer than this, on any machine.
const LEAST_DRIFT: f64 = 0.02;
/// Of the spread between parts of one run, the share that is taken to lie between whole runs.
const DRIFT_SHARE: f64 = 0.8;

#[derive(Clone, Debug)]
pub(super) struct Slowdowns {
    /// For each job that was timed.
    own_prefill: Vec<Option<f64>>,
    machine: Vec<Option<f64>>,
    /// Of the timed jobs, in order, and kept within the ordinary.
    prefills: Vec<f64>,
    decodes: Vec<f64>,
    /// The decodes over the machine's speed at the time.
    jitter: Vec<f64>,
    prefill_bound: f64,
    drift: f64,
}

impl Slowdowns {
    pub(super) fn of(fit: &Fit, jobs: usize) -> Slowdowns {
        let (observations, prices) = (&fit.observations[..fit.own_observations], &fit.cost.prices);
        let mut own = [vec![None; jobs], vec![None; jobs]];
        for observation in observations {
            let of_kind = &mut own[usize::from(observation.is_prefill)];
            observation
                .jobs
                .iter()
                .for_each(|&idx| of_kind[idx] = Some(slowdown(observation, prices)));
        }
        let [decode_bound, prefill_bound] =
            noise(observations, prices).map(|at| (ORDINARY * at).exp());
        let [own_decode, own_prefill] = own;
        let within = |own: &[Option<f64>], bound: f64| -> Vec<f64> {
            own.iter().flatten().map(|slowdown| slowdown.clamp(1.0 / bound, bound)).collect()
        };
        let recorded: Vec<f64> = own_decode.iter().flatten().copied().collect();
        let around = |nth: usize| {
            let near =
                &recorded[nth.saturating_sub(NEIGHBOURS)..recorded.len().min(nth + NEIGHBOURS + 1)];
            closest_quantile(near.iter().copied(), 0.5).unwrap_or(1.0)
        };
        let speeds: Vec<f64> = (0..recorded.len()).map(around).collect();
        let jitter = |(slowdown, speed): (&f64, &f64)| {
            (slowdown / speed).clamp(1.0 / decode_bound, decode_bound)
        };
        let jitter: Vec<f64> = recorded.iter().zip(&speeds).map(jitter).collect();
        let decodes: Vec<f64> =
            speeds.iter().zip(&jitter).map(|(speed, jitter)| speed * jitter).collect();
        let mut speeds = speeds.into_iter();
        Slowdowns {
            machine: own_decode
                .iter()
                .map(|slowdown| slowdown.and_then(|_| speeds.next()))
                .collect(),
            prefills: within(&own_prefill, prefill_bound),
            own_prefill,
            drift: (DRIFT_SHARE * spread_over_time(&decodes)).hypot(LEAST_DRIFT),
            decodes,
            jitter,
            prefill_bound,
        }
    }

    /// The mean of the ordinary decodes and prefills.
    pub(super) fn levels(&self) -> [f64; 2] {
        [&self.decodes, &self.prefills].map(|slowdowns| {
            if slowdowns.is_empty() { 1.0 } else { mean(slowdowns.iter().copied()) }
        })
    }

    /// The machine as it was, with fresh jitter.
    pub(super) fn as_recorded(&self, jobs: &mut [Job], rng: &mut Xoshiro256PlusPlus) {
        let shift = rng.random::<u32>() as usize;
        for (idx, job) in jobs.iter_mut().enumerate() {
            let jitter = cycle(&self.jitter, idx + shift);
            job.decode_slowdown *=
                self.machine[idx].map_or(cycle(&self.decodes, idx + shift), |speed| speed * jitter);
            job.prefill_slowdown *=
                self.own_prefill[idx].unwrap_or(cycle(&self.prefills, idx + shift));
        }
    }

    /// Slow spells fall on other jobs, and the whole machine has drifted.
    pub(super) fn as_another_run(&self, jobs: &mut [Job], rng: &mut Xoshiro256PlusPlus) {
        let shift = rng.random::<u32>() as usize;
        let [both, prefill]: [f64; 2] = [(); 2].map(|()| rng.sample(StandardNormal));
        let drift = (self.drift * both).exp();
        let prefill_drift = drift * (self.drift / 2.0 * prefill).exp();
        let is_own = |slowdown: &f64| slowdown.max(1.0 / slowdown) > self.prefill_bound;
        for (idx, job) in jobs.iter_mut().enumerate() {
            let own = self.own_prefill[idx].filter(is_own);
            job.decode_slowdown *= drift * cycle(&self.decodes, idx + shift);
            job.prefill_slowdown *=
                prefill_drift * own.unwrap_or(cycle(&self.prefills, idx + shift));
        }
    }
}

fn cycle(slowdowns: &[f64], nth: usize) -> f64 {
    if slowdowns.is_empty() { 1.0 } else { slowdowns[nth % slowdowns.len()] }
}

/// The standard deviation of the logarithm, between blocks.
fn spread_over_time(slowdowns: &[f64]) -> f64 {
    let blocks = slowdowns.chunks(slowdowns.len().div_ceil(BLOCKS).max(1));
    let levels: Vec<f64> =
        blocks.map(|block| mean(block.iter().map(|slowdown| slowdown.ln()))).collect();
    let middle = mean(levels.iter().copied());
    mean(levels.iter().map(|level| (level - middle).powi(2))).sqrt()
}
