//! The description of a pipeline service: its stages, load, decoys and faults.

use std::ops::Range;

use super::cause::Cause;
use super::dice::Dice;
use super::names::Names;
use super::queue::Policy;
use super::traffic::Traffic;

#[derive(Clone, Debug)]
pub struct Service {
    pub seed: u64,
    pub names: Names,
    pub traffic: Traffic,
    pub hosts: usize,
    pub policy: Policy,
    pub batch_marking: BatchMarking,
    /// The spread of every stage's time.
    pub noise: f64,
    pub has_heavy_tails: bool,
    pub median_tokens: f64,
    pub token_spread: f64,
    /// The model's time for one median input. Other stages are sized from it.
    pub model_ms: f64,
    /// The part of `model_ms` that grows with the padded tokens.
    pub token_share: f64,
    pub prepare_ms: f64,
    pub has_cache: bool,
    pub parallel_reads: usize,
    pub serial_lookups: usize,
    pub lookup_ms: f64,
    pub call_ms: Option<f64>,
    pub has_server_spans: bool,
    pub pool: Option<Pool>,
    pub innocent_ms: Option<f64>,
    pub has_unawaited_work: bool,
    pub reports_alloc_retries: bool,
    pub gpu_log: Option<GpuLog>,
    pub has_cadvisor: bool,
    pub faults: Vec<Fault>,
}

/// How the traces show which requests shared a batch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BatchMarking {
    Id,
    Link,
    Timestamps,
}

#[derive(Clone, Copy, Debug)]
pub enum GpuLog {
    NvidiaSmi,
    Dcgm,
}

/// The connections for the downstream call.
#[derive(Clone, Copy, Debug)]
pub struct Pool {
    pub size: usize,
    pub has_span: bool,
}

/// Each cause reads the fields that it needs.
#[derive(Clone, Debug)]
pub struct Fault {
    pub cause: Cause,
    /// The part of the requests that it strikes at random.
    pub share: f64,
    pub extra_ms: f64,
    pub slowdown: f64,
    /// It is active from the arrival of the first of these requests to that of the last.
    pub episodes: Vec<Range<usize>>,
    /// Chooses between the two forms that many causes take.
    pub is_second_form: bool,
}

impl Service {
    /// A lightly loaded service without a fault.
    pub fn draw(dice: &mut Dice) -> Self {
        let model_ms = dice.around(15.0, 0.6).clamp(4.0, 60.0);
        let mut service = Self {
            seed: dice.bits(),
            names: Names::draw(dice),
            traffic: Traffic::steady(dice.count(500..=3000), 0.0),
            hosts: dice.pick(&[1, 1, 2, 3]),
            policy: Policy::unbatched(dice.count(1..=4)),
            batch_marking: dice.pick(&[
                BatchMarking::Id,
                BatchMarking::Link,
                BatchMarking::Timestamps,
            ]),
            noise: dice.between(0.03, 0.12),
            has_heavy_tails: false,
            median_tokens: dice.between(20.0, 200.0),
            token_spread: dice.between(0.1, 0.3),
            model_ms,
            token_share: dice.between(0.1, 0.4),
            prepare_ms: model_ms * dice.between(0.05, 0.3),
            has_cache: dice.chance(0.25),
            parallel_reads: if dice.chance(0.25) { dice.count(4..=10) } else { 0 },
            serial_lookups: dice.pick(&[0, 0, 0, 1, 2]),
            lookup_ms: model_ms * dice.between(0.1, 0.25),
            call_ms: dice.chance(0.4).then(|| model_ms * dice.between(0.3, 1.5)),
            has_server_spans: dice.chance(0.5),
            pool: None,
            innocent_ms: dice.chance(0.55).then(|| model_ms * dice.between(1.3, 3.0)),
            has_unawaited_work: dice.chance(0.4),
            reports_alloc_retries: dice.chance(0.2),
            gpu_log: dice.chance(0.25).then(|| dice.pick(&[GpuLog::NvidiaSmi, GpuLog::Dcgm])),
            has_cadvisor: dice.chance(0.15),
            faults: Vec::new(),
        };
        if dice.chance(0.4) {
            service.policy.max_batch = dice.pick(&[4, 8, 16]);
            service.policy.window = model_ms * dice.between(0.05, 0.3);
        }
        service.set_load(dice.between(0.04, 0.25));
        service
    }

    /// The draws for the times of one request's stages.
    pub fn timing_dice(&self, purpose: &str, index: usize) -> Dice {
        Dice::new(self.seed, purpose, index).with_heavy_tails(self.has_heavy_tails)
    }

    /// Sets the rate at which, without batching, the workers would be busy for this part of the time.
    pub fn set_load(&mut self, utilisation: f64) {
        let workers = (self.hosts * self.policy.workers) as f64;
        self.traffic.mean_gap = self.model_ms / workers / utilisation;
    }

    /// The model's time for a batch, which is padded to its longest input.
    pub fn batch_ms(&self, size: usize, longest: f64) -> f64 {
        let padded = size as f64 * longest / self.median_tokens;
        self.model_ms * (1.0 - self.token_share + self.token_share * padded)
    }

    /// Roughly the latency of a request that never waits.
    pub fn unloaded_ms(&self) -> f64 {
        let optional = self.call_ms.unwrap_or(0.0) + self.innocent_ms.unwrap_or(0.0);
        1.3 * self.model_ms + self.prepare_ms + optional
    }

    pub fn fault(&self, cause: Cause) -> Option<&Fault> {
        self.faults.iter().find(|fault| fault.cause == cause)
    }

    /// The times during which a fault is active.
    pub fn episodes(&self, cause: Cause) -> Vec<Range<f64>> {
        let Some(fault) = self.fault(cause) else { return Vec::new() };
        let arrivals = self.traffic.arrivals(self.seed);
        fault.episodes.iter().map(|span| arrivals[span.start]..arrivals[span.end]).collect()
    }
}
