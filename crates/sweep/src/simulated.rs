//! A server on a virtual clock, for the tests.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tailsight_model::Nanos;
use tailsight_model::time::{MILLISECOND, SECOND};
use tailsight_report::SweepStep;

use crate::{Ending, Objectives, Order, Sample, Trial};

const TICK: Nanos = 50 * MILLISECOND;

impl Sample {
    pub(crate) fn of(due: Nanos, latency: Nanos) -> Sample {
        Sample { due, latency, ttft: None, lag: 0, output_tokens: None, ending: Ending::Succeeded }
    }
}

/// First come, first served, and each request takes the same time.
#[derive(Clone, Copy)]
pub(crate) struct Server {
    pub slots: usize,
    pub service_ms: i64,
    /// A request that would wait longer is refused at once.
    pub max_wait_ms: i64,
    pub has_random_arrivals: bool,
}

impl Server {
    pub(crate) fn run(self, objectives: &Objectives, order: Order, seed: u64) -> SweepStep {
        let mut samples = self.serve(&self.arrivals(order, seed));
        let mut trial = Trial::new(objectives, order);
        let dues: Vec<Nanos> = samples.iter().map(|sample| sample.due).collect();
        samples.sort_by_key(|sample| sample.due + sample.latency);
        let (mut now, mut n_ended) = (0, 0);
        while now < order.warm_up + order.length {
            now += TICK;
            let ended = samples[n_ended..].iter().take_while(|it| it.due + it.latency <= now);
            n_ended += ended.map(|&sample| trial.add(sample)).count();
            if trial.watch(now, (dues.partition_point(|&due| due <= now) - n_ended) as u64) {
                break;
            }
        }
        samples[n_ended..].iter().filter(|it| it.due <= now).for_each(|&sample| trial.add(sample));
        trial.conclude(true)
    }

    /// A Poisson process, given its number of arrivals, is that many uniform draws.
    pub(crate) fn arrivals(self, order: Order, seed: u64) -> Vec<Nanos> {
        let length = order.warm_up + order.length;
        let count = (order.rate.unwrap() * length as f64 / SECOND as f64).round() as Nanos;
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let due = |nth| match self.has_random_arrivals {
            true => rng.random_range(0..length),
            false => nth * length / count,
        };
        let mut dues: Vec<_> = (0..count).map(due).collect();
        dues.sort_unstable();
        dues
    }

    pub(crate) fn serve(self, dues: &[Nanos]) -> Vec<Sample> {
        let (mut free_at, mut slot) = (vec![0; self.slots], 0);
        let serve = |&due: &Nanos| {
            let start = due.max(free_at[slot]);
            let (latency, ending) = match start - due > self.max_wait_ms * MILLISECOND {
                true => (MILLISECOND, Ending::Failed),
                false => {
                    free_at[slot] = start + self.service_ms * MILLISECOND;
                    let latency = free_at[slot] - due;
                    slot = (slot + 1) % self.slots;
                    (latency, Ending::Succeeded)
                }
            };
            Sample { ending, ..Sample::of(due, latency) }
        };
        dues.iter().map(serve).collect()
    }
}
