//! One queue as the simulator needs it: its jobs, its fitted cost and today's settings.

use std::sync::Arc;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tailsight_analysis::activity::Station;
use tailsight_analysis::stats::mean_to_ms;
use tailsight_model::{Change, ChangeKind, Nanos, TimeClass};
use tailsight_report::number::{duration, list, percent};
use tailsight_report::{QueueSettings, Setting, SettingSource};
use tailsight_sim::batched::{BatchTiming, Cost, Noise, Server};

use super::settings::{ClosingRule, Settings};
use super::stations::{Batch, QueuedJob, Recorded};

/// More batches add nothing to a fit of four numbers.
const MAX_SAMPLES: usize = 8000;
const REFITS: u64 = 16;
const REFIT_BLOCKS: usize = 12;
/// A replay follows the recording if jobs end within this share of their wait and work.
const REPRODUCED: f64 = 0.3;
/// A shorter gap before the work is the service's own overhead.
const MIN_WAIT_SHARE: f64 = 0.05;

pub(super) struct Queue {
    pub name: String,
    names: Vec<String>,
    pub is_model: bool,
    pub station: Arc<Station>,
    pub is_wait_stated: bool,
    pub jobs: Vec<QueuedJob>,
    pub batches: Vec<Batch>,
    /// The workers' time, summed.
    pub busy: Nanos,
    pub cost: Cost,
    /// Fitted to resampled stretches: how wrong `cost` may be.
    pub refits: Vec<Cost>,
    /// The most workers that were seen at work together, here or in another run.
    pub seen_workers: u32,
    pub today: Settings,
    /// For each setting, where it is not simply inferred.
    pub sources: Vec<(ChangeKind, SettingSource)>,
    pub lags: Lags,
    /// The trace shows when batches are closed: it has a window, and busy spells.
    pub is_closing_shown: bool,
    /// Its jobs' costs differ by priority, for a reason that their lengths do not show.
    pub has_unlike_classes: bool,
    /// By how much a replay of this queue alone misses a job's end, on average.
    pub error: f64,
    pub notes: Vec<String>,
}

impl Queue {
    /// With only a first guess at its settings.
    pub(super) fn new(recorded: Recorded, elsewhere: &[Recorded]) -> Queue {
        let twins = || elsewhere.iter().filter(|other| other.names[0] == recorded.names[0]);
        let thinned = |run: &Recorded| {
            let every = run.batches.len().div_ceil(MAX_SAMPLES);
            Vec::from_iter(run.batches.iter().step_by(every).map(|batch| batch.sample))
        };
        let samples: Vec<BatchTiming> =
            [&recorded].into_iter().chain(twins()).flat_map(thinned).collect();
        let seen_workers = twins().map(|other| other.station.workers as u32).max().unwrap_or(1);
        let Recorded { names, station, is_wait_stated, mut jobs, batches } = recorded;
        let cost = Cost::fit(&samples);
        for batch in &batches {
            let residual = cost.residual(&batch.sample) as f32;
            jobs[batch.jobs.clone()].iter_mut().for_each(|job| job.work.residual = residual);
        }
        Queue {
            name: names[0].clone(),
            busy: batches.iter().map(|batch| batch.end - batch.start).sum(),
            refits: (0..REFITS).map(|seed| Cost::fit(&resampled(&samples, seed))).collect(),
            today: first_guess(&batches, station.workers as u32),
            is_model: station.kind.class() == TimeClass::Model,
            sources: Vec::new(),
            lags: Lags::default(),
            is_closing_shown: false,
            has_unlike_classes: false,
            error: 0.0,
            notes: Vec::new(),
            names,
            station,
            is_wait_stated,
            jobs,
            batches,
            cost,
            seen_workers,
        }
    }

    /// A change that names no queue is for any.
    pub(super) fn is_meant_by(&self, change: &Change) -> bool {
        let is_name =
            |typed: &String| self.names.iter().any(|name| name.eq_ignore_ascii_case(typed));
        change.target.as_ref().is_none_or(is_name)
    }

    pub(super) fn mean_wait(&self) -> f64 {
        let wait = |job: &QueuedJob| (job.spans.start - job.spans.arrived) as f64;
        self.jobs.iter().map(wait).sum::<f64>() / self.jobs.len() as f64
    }

    /// A job's wait, and its batch's work.
    pub(super) fn mean_stages_ms(&self) -> [f64; 2] {
        let work = self.jobs.iter().map(|job| (job.spans.end - job.spans.start) as f64);
        [self.mean_wait(), work.sum::<f64>() / self.jobs.len() as f64].map(mean_to_ms)
    }

    pub(super) fn mean_work(&self) -> f64 {
        self.busy as f64 / self.batches.len() as f64
    }

    pub(super) fn total_error(&self) -> f64 {
        self.error * self.jobs.len() as f64
    }

    pub(super) fn is_reproduced(&self) -> bool {
        self.error <= REPRODUCED * (self.mean_wait() + self.mean_work())
    }

    /// A gap before a model, or a wait for something else, is a queue only if it behaves as one.
    pub(super) fn is_queue(&self) -> bool {
        let is_bounded = self.source(ChangeKind::Instances) != SettingSource::LowerBound;
        let matters = self.mean_wait() >= MIN_WAIT_SHARE * self.mean_work();
        (self.is_model && self.is_wait_stated)
            || (matters
                && self.error <= 0.5 * self.mean_wait()
                && (is_bounded || self.is_batched()))
    }

    /// More often than two jobs coincide by chance.
    pub(super) fn is_batched(&self) -> bool {
        self.batches.len() * 50 < self.jobs.len() * 49
    }

    pub(super) fn has_unseen_workers(&self, settings: &Settings) -> bool {
        self.is_model && settings.workers > self.seen_workers.max(self.today.workers)
    }

    /// `settings` with far more room in a batch, if theirs is only the most that was seen.
    pub(super) fn if_roomier(&self, settings: &Settings) -> Option<Settings> {
        let is_assumed = self.source(ChangeKind::MaxBatch) == SettingSource::LowerBound
            && settings.max_batch == self.today.max_batch;
        (self.is_model && is_assumed)
            .then(|| Settings { max_batch: 8 * settings.max_batch, ..settings.clone() })
    }

    pub(super) fn has_lengths(&self) -> bool {
        self.jobs[0].work.length > 0
    }

    pub(super) fn source(&self, kind: ChangeKind) -> SettingSource {
        let stated = self.sources.iter().rev().find(|(known, _)| *known == kind);
        stated.map_or(SettingSource::Inferred, |&(_, source)| source)
    }

    /// As fitted, with each job's own noise.
    pub(super) fn server<'a>(&'a self, settings: &Settings, lags: &'a Lags) -> Server<'a> {
        Server {
            policy: settings.policy(),
            closing: settings.closing(),
            workers: settings.workers,
            cost: &self.cost,
            noise: Noise::Recorded,
            extrapolation: 0.0,
            crowding: self.cost.crowding,
            wake_ups: if settings.window > 0 { &lags.wake_ups } else { &lags.prompt_wake_ups },
            turnarounds: &lags.turnarounds,
        }
    }

    /// `copies` are alike, on several hosts or GPUs.
    pub(super) fn describe(&self, copies: usize) -> QueueSettings {
        let is_told = |kind| self.is_model || kind == ChangeKind::Instances;
        let settings = (self.today.all().iter().filter(|what| is_told(what.kind())))
            .map(|what| Setting {
                name: what.kind().name().to_owned(),
                value: what.value(),
                source: self.source(what.kind()),
            })
            .collect();
        let copies =
            if copies > 1 { format!("; there are {copies} such queues") } else { String::new() };
        QueueSettings { name: self.name.clone(), settings, cost: self.cost_in_words() + &copies }
    }

    fn cost_in_words(&self) -> String {
        let Cost { weights, is_packed, crowding, sizes: (smallest, largest), .. } = self.cost;
        let tokens = if is_packed || largest == 1 { "a token" } else { "a padded token" };
        let each = if largest == 1 { "" } else { " an input" };
        let units = ["", each, &format!(" {tokens}"), &format!(" {tokens} per token of length")];
        let time = |nanos: f64| match nanos {
            ..100.0 => format!("{} ns", tailsight_report::number::figure(nanos)),
            _ => duration(mean_to_ms(nanos)),
        };
        let terms = weights.into_iter().zip(units).filter(|(nanos, _)| *nanos >= 0.005);
        let terms = list(&Vec::from_iter(terms.map(|(nanos, unit)| time(nanos) + unit)));
        let terms = if terms.is_empty() { "nothing" } else { &terms };
        let cost = match largest {
            1 => format!("An input costs {terms}"),
            _ if smallest == largest => format!("Batches were all of {largest}, and cost {terms}"),
            _ => format!("Batches of {smallest} to {largest} cost {terms}"),
        };
        let crowding = (crowding > 0.0)
            .then(|| format!("each other busy instance adds {}", percent(crowding)));
        let closing_rule = (self.today.closing_rule != ClosingRule::AtStart)
            .then(|| "a batch is closed while the one before it still runs".to_owned());
        Vec::from_iter([Some(cost), crowding, closing_rule].into_iter().flatten()).join("; ")
    }
}

fn resampled(samples: &[BatchTiming], seed: u64) -> Vec<BatchTiming> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let blocks: Vec<&[BatchTiming]> =
        samples.chunks(samples.len().div_ceil(REFIT_BLOCKS)).collect();
    let drawn = blocks.iter().map(|_| blocks[rng.random_range(0..blocks.len() as u32) as usize]);
    drawn.flatten().copied().collect()
}

/// Examples of the small delays that no setting explains.
#[derive(Default)]
pub(super) struct Lags {
    pub wake_ups: Vec<Nanos>,
    /// Without the lateness of the window's timer.
    pub prompt_wake_ups: Vec<Nanos>,
    pub turnarounds: Vec<Nanos>,
}

fn first_guess(batches: &[Batch], workers: u32) -> Settings {
    let max_batch = batches.iter().map(|batch| batch.sample.shape.size).max().unwrap_or(1);
    let (buckets, closing_rule) = (Vec::new(), ClosingRule::AtStart);
    Settings { workers, max_batch, window: 0, buckets, priority: None, admit: None, closing_rule }
}
