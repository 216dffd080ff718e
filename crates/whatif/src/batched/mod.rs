//! The model of a service that runs batches or single jobs: requests as they were recorded, with
//! each wait at a queue, and the work that ends it, left to the simulator.

mod candidates;
mod infer;
mod lanes;
mod network;
mod outline;
mod queue;
mod remarks;
mod scenario;
mod settings;
mod stage_edits;
mod stations;
mod wiring;

use std::collections::BTreeSet;
use std::sync::OnceLock;

use network::Network;
pub(super) use network::replayed;
use outline::Outline;
use queue::Queue;
use rayon::prelude::*;
use scenario::Plan;
use tailsight_analysis::Study;
use tailsight_analysis::groups::Group;
use tailsight_analysis::stats::median;
use tailsight_analysis::traces::Request;
use tailsight_model::time::{SECOND, to_ms};
use tailsight_model::{Change, Nanos, Status};
use tailsight_report::QueueSettings;
use tailsight_report::number::{count, counted, fine_percent, list};
use tailsight_sim::batched::Noise;

use super::clients::ClosedLoop;
use super::forecast::{LATENCY, typical};
use super::model::{Basis, Draw, Model, Outcome, Scenario, Unanswered};

/// The least by which a machine's speed differs between two runs, as a standard deviation.
const MIN_DRIFT: f64 = 0.04;

pub(super) struct Pipeline<'a> {
    study: &'a Study,
    group: &'a Group,
    requests: &'a [Request],
    outline: Outline,
    queues: Vec<Queue>,
    /// See [`Network`].
    held: BTreeSet<String>,
    crowded: BTreeSet<String>,
    measured: Outcome,
    closed_loop: Option<ClosedLoop>,
    noise: Noise,
    drift: f64,
    as_recorded: OnceLock<wiring::Wired>,
}

impl<'a> Pipeline<'a> {
    pub(super) fn new(basis: Basis<'a>) -> Result<Pipeline<'a>, Unanswered> {
        let Basis { study, group, .. } = basis;
        let requests = replayed(study, group, basis.most_requests);
        let Network { outline, queues, held, crowded } = Network::new(basis, requests)?;
        for change in basis.current {
            scenario::queues_for(&queues, change)?;
        }

        let times = outline.requests.iter().map(|it| (it.arrival, it.arrival + it.latency));
        let is_whole = group.is_timed && !study.is_sampled(group);
        let measured = Outcome {
            latency: outline.requests.iter().map(|request| to_ms(request.latency)).collect(),
            weight: requests.iter().map(|request| request.weight).collect(),
            stages: queues.iter().flat_map(Queue::mean_stages_ms).collect(),
            ..Outcome::default()
        };
        let mut pipeline = Pipeline {
            closed_loop: is_whole.then(|| ClosedLoop::detect(&Vec::from_iter(times))).flatten(),
            drift: drift(&queues, &measured),
            noise: Noise::Resampled,
            as_recorded: OnceLock::new(),
            study,
            group,
            requests,
            outline,
            queues,
            held,
            crowded,
            measured,
        };
        if !pipeline.is_noise_the_machines()? {
            pipeline.noise = Noise::Recorded;
        }
        Ok(pipeline)
    }

    /// If shuffling the batches' noise changes the run, their slowness has reasons that we cannot
    /// see, and each request must keep its own.
    fn is_noise_the_machines(&self) -> Result<bool, Unanswered> {
        const ALLOWED: [f64; 3] = [0.1, 0.2, 0.4];
        let unchanged = Plan::new(self, &[])?;
        let runs: Vec<_> = (0..5)
            .into_par_iter()
            .map(|seed| unchanged.run(Draw { seed, is_central: true }))
            .collect();
        let pair = [&runs[..], std::slice::from_ref(&self.measured)];
        let [Some(simulated), Some(measured)] = pair.map(|runs| typical(runs, LATENCY)) else {
            return Ok(false);
        };
        Ok((0..3).all(|at| (simulated[at] - measured[at]).abs() <= ALLOWED[at] * measured[at]))
    }
}

impl Model for Pipeline<'_> {
    fn today(&self) -> Vec<QueueSettings> {
        let mut kinds: Vec<(&Queue, usize)> = Vec::new();
        for queue in &self.queues {
            let is_alike = |known: &Queue| {
                (&known.name, &known.today) == (&queue.name, &queue.today)
                    && (0.75..1.33).contains(&(known.mean_work() / queue.mean_work()))
            };
            match kinds.iter_mut().find(|(known, _)| is_alike(known)) {
                Some((_, copies)) => *copies += 1,
                None => kinds.push((queue, 1)),
            }
        }
        kinds.into_iter().map(|(queue, copies)| queue.describe(copies)).collect()
    }

    fn measured(&self) -> &Outcome {
        &self.measured
    }

    fn stage_names(&self) -> Vec<String> {
        let names = |queue: &Queue| [format!("the wait for {}", queue.name), queue.name.clone()];
        self.queues.iter().flat_map(names).collect()
    }

    fn rate(&self) -> Option<f64> {
        // Up to the last arrival: an overloaded service goes on for longer.
        let (requests, length): (f64, Nanos) = match self.group.timelines == 1
            && self.group.is_timed
        {
            true => (self.measured.weight.iter().sum(), self.outline.requests.last()?.arrival),
            false => (self.group.requests.iter().map(|it| it.weight).sum(), self.group.recorded?),
        };
        (length > 0).then(|| requests * SECOND as f64 / length as f64)
    }

    fn scenario(&self, changes: &[Change]) -> Result<Box<dyn Scenario + '_>, Unanswered> {
        Ok(Box::new(Plan::new(self, changes)?))
    }

    fn candidates(&self) -> Vec<Change> {
        [candidates::for_queues(self), candidates::for_calls(self)].concat()
    }

    fn caveats(&self) -> Vec<String> {
        let mut caveats: Vec<String> = self.queues.iter().flat_map(|it| it.notes.clone()).collect();
        caveats.sort();
        caveats.dedup();
        let held = Vec::from_iter(self.held.iter().cloned());
        let others = self.queues.iter().flat_map(|queue| &queue.jobs).filter(|it| !it.is_own);
        let others = others.count() as u64;
        let rejected = self.requests.iter().filter(|it| it.status == Status::Rejected);
        let rejected = rejected.count() as f64 / self.requests.len() as f64;
        let notes = [
            (self.requests.len() < self.group.requests.len()).then(|| {
                let all = count(self.group.requests.len() as u64);
                format!(
                    "Of {all} requests, only the stretch with most of the slow ones was replayed."
                )
            }),
            self.closed_loop.as_ref().map(ClosedLoop::in_words),
            (!held.is_empty()).then(|| {
                format!(
                    "The waits for {} follow no queue that the traces show, and stay as recorded.",
                    list(&held)
                )
            }),
            (others > (self.requests.len() * self.queues.len()) as u64 / 20).then(|| {
                format!(
                    "Another {} share these queues, and are replayed too.",
                    counted(others, "job")
                )
            }),
            (rejected >= 0.01).then(|| {
                format!("{} of the requests were turned away, and stay so.", fine_percent(rejected))
            }),
            self.queues.is_empty().then(|| {
                "No span shows a queue, so a change to one request does not help the others."
                    .to_owned()
            }),
        ];
        caveats.extend(notes.into_iter().flatten());
        caveats
    }
}

/// How far the machine's speed wandered within the run is the best sign of how far it will.
fn drift(queues: &[Queue], measured: &Outcome) -> f64 {
    const STRETCHES: usize = 6;
    let busiest = queues.iter().filter(|queue| queue.is_model).max_by_key(|queue| queue.busy);
    let speeds: Vec<f64> = match busiest {
        Some(queue) => queue.jobs.iter().map(|job| f64::from(job.work.residual)).collect(),
        None => measured.latency.clone(),
    };
    let level = |stretch: &[f64]| median(stretch.iter().copied()).max(1e-9).ln();
    let levels: Vec<f64> =
        speeds.chunks(speeds.len().div_ceil(STRETCHES).max(1)).map(level).collect();
    let mean = levels.iter().sum::<f64>() / levels.len() as f64;
    let variance =
        levels.iter().map(|level| (level - mean).powi(2)).sum::<f64>() / levels.len() as f64;
    variance.sqrt().hypot(MIN_DRIFT).min(0.3)
}
