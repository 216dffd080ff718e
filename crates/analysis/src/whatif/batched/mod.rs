//! The model of a service that runs batches or single jobs: requests as they were recorded, with
//! each wait at a queue, and the work that ends it, left to the simulator.

mod candidates;
mod infer;
mod lanes;
mod outline;
mod queue;
mod remarks;
mod scenario;
mod settings;
mod stage_edits;
mod stations;
mod wiring;

pub(crate) use candidates::usual_bucket_edges;
use outline::Outline;
use queue::Queue;
use scenario::Plan;
use tailsight_model::time::{SECOND, to_ms};
use tailsight_model::{Nanos, StageKind};
use tailsight_report::QueueSettings;
use tailsight_report::number::{count, counted, fine_percent, list};
use tailsight_sim::batched::Luck;

use super::Change;
use super::clients::ClosedLoop;
use super::forecast::{LATENCY, typical};
use super::model::{Basis, Draw, Model, Objection, Outcome, Scenario};
use crate::activity::Reach;
use crate::analyze::is_sampled;
use crate::requests::{Group, Request};
use crate::stats::{median, quantile_of};
use crate::{Error, Study};

/// More would make a search take minutes, and add nothing to its precision.
const MAX_REQUESTS: usize = 50_000;
/// The least by which a machine's speed differs between two runs, as a standard deviation.
const MIN_DRIFT: f64 = 0.04;

pub(super) struct Pipeline<'a> {
    study: &'a Study,
    group: &'a Group,
    requests: &'a [Request],
    outline: Outline,
    queues: Vec<Queue>,
    measured: Outcome,
    closed_loop: Option<ClosedLoop>,
    luck: Luck,
    drift: f64,
}

impl<'a> Pipeline<'a> {
    pub(super) fn new(basis: Basis<'a>) -> Result<Pipeline<'a>, Objection> {
        let Basis { study, group, .. } = basis;
        let requests = replayed(study, group);
        let (mut outline, mut queues) = rebuild(basis, requests, Reach::Whole)?;
        // Each GPU, or each model of a process, may have a queue of its own.
        let error = |queues: &[Queue]| queues.iter().map(Queue::total_error).sum::<f64>();
        if queues.iter().any(|queue| queue.is_model && !queue.is_reproduced()) {
            let apart = rebuild(basis, requests, Reach::OwnLane)?;
            if apart.1.len() > queues.len() && error(&apart.1) < 0.5 * error(&queues) {
                (outline, queues) = apart;
            }
        }
        require_whole_traces(basis, &outline, &queues)?;
        for change in basis.current {
            scenario::queues_for(&queues, change)?;
        }

        let times = outline.requests.iter().map(|it| (it.arrival, it.arrival + it.latency));
        let is_whole = group.is_timed && !is_sampled(study, group);
        let measured = Outcome {
            latency: outline.requests.iter().map(|request| to_ms(request.latency)).collect(),
            weight: requests.iter().map(|request| request.weight).collect(),
            ..Outcome::default()
        };
        let mut pipeline = Pipeline {
            closed_loop: is_whole.then(|| ClosedLoop::detect(&Vec::from_iter(times))).flatten(),
            drift: drift(&queues, &measured),
            luck: Luck::Drawn,
            study,
            group,
            requests,
            outline,
            queues,
            measured,
        };
        if !pipeline.is_luck_the_machines()? {
            pipeline.luck = Luck::Own;
        }
        Ok(pipeline)
    }

    /// If shuffling the batches' luck changes the run, their slowness has reasons that we cannot
    /// see, and each request must keep its own.
    fn is_luck_the_machines(&self) -> Result<bool, Objection> {
        const ALLOWED: [f64; 3] = [0.1, 0.2, 0.4];
        let unchanged = Plan::new(self, &[])?;
        let runs = (0..5).map(|seed| unchanged.run(Draw { seed, is_central: true }));
        let pair = [&Vec::from_iter(runs)[..], std::slice::from_ref(&self.measured)];
        let [Some(simulated), Some(measured)] = pair.map(|runs| typical(runs, LATENCY)) else {
            return Ok(false);
        };
        Ok((0..3).all(|at| (simulated[at] - measured[at]).abs() <= ALLOWED[at] * measured[at]))
    }

    /// Those that the simulator runs; the others keep their recorded waits.
    fn replayed_queues(&self) -> impl Iterator<Item = (usize, &Queue)> {
        self.queues.iter().enumerate().filter(|(_, queue)| queue.is_replayed())
    }
}

impl Model for Pipeline<'_> {
    fn today(&self) -> Vec<QueueSettings> {
        let mut today: Vec<QueueSettings> = Vec::new();
        for (_, queue) in self.replayed_queues() {
            let described = queue.describe();
            let is_alike = |known: &QueueSettings| {
                known.name == described.name && known.settings == described.settings
            };
            if !today.iter().any(is_alike) {
                today.push(described);
            }
        }
        today
    }

    fn measured(&self) -> &Outcome {
        &self.measured
    }

    fn rate(&self) -> Option<f64> {
        let (requests, length): (f64, Nanos) = match self.requests.len() < self.group.requests.len()
        {
            true => (self.measured.weight.iter().sum(), self.outline.requests.last()?.arrival),
            false => (self.group.requests.iter().map(|it| it.weight).sum(), self.group.recorded?),
        };
        (length > 0).then(|| requests * SECOND as f64 / length as f64)
    }

    fn scenario(&self, changes: &[Change]) -> Result<Box<dyn Scenario + '_>, Objection> {
        Ok(Box::new(Plan::new(self, changes)?))
    }

    fn candidates(&self) -> Vec<Change> {
        candidates::for_queues(self)
    }

    fn caveats(&self) -> Vec<String> {
        let mut caveats: Vec<String> = self.queues.iter().flat_map(|it| it.notes.clone()).collect();
        caveats.sort();
        caveats.dedup();
        let mut held: Vec<String> = (self.queues.iter())
            .filter(|queue| !queue.is_replayed() && queue.mean_wait() > 0.01 * self.typical_nanos())
            .map(|queue| queue.name.clone())
            .collect();
        held.sort();
        held.dedup();
        let others =
            self.replayed_queues().flat_map(|(_, queue)| &queue.jobs).filter(|it| !it.is_own);
        let others = others.count() as u64;
        let rejected =
            self.requests.iter().filter(|it| it.status == tailsight_model::Status::Rejected);
        let rejected = rejected.count() as f64 / self.requests.len() as f64;
        let notes = [
            (self.requests.len() < self.group.requests.len()).then(|| {
                let all = count(self.group.requests.len() as u64);
                format!("Of {all} requests, only the stretch with most of the slow ones was replayed.")
            }),
            self.closed_loop.as_ref().map(|closed| {
                let clients = counted(closed.clients as u64, "client");
                format!("The traffic is a closed loop of {clients}: each sends when its last request ends.")
            }),
            (!held.is_empty()).then(|| {
                format!("The waits for {} follow no queue that the traces show, and stay as recorded.", list(&held))
            }),
            (others > self.requests.len() as u64 / 100).then(|| {
                format!("Another {} share these queues, and are replayed too.", counted(others, "job"))
            }),
            (rejected >= 0.01).then(|| {
                format!("{} of the requests were turned away, and stay so.", fine_percent(rejected))
            }),
            (self.replayed_queues().next().is_none()).then(|| {
                "No span shows a queue, so a change to one request does not help the others.".to_owned()
            }),
        ];
        caveats.extend(notes.into_iter().flatten());
        caveats
    }
}

impl Pipeline<'_> {
    fn typical_nanos(&self) -> f64 {
        median(self.outline.requests.iter().map(|request| request.latency as f64))
    }
}

/// All of them, or the stretch with the most slow ones.
fn replayed<'a>(study: &Study, group: &'a Group) -> &'a [Request] {
    let all = &group.requests[..];
    let latency = |request: &Request| study.recording.spans.duration(request.root) as f64;
    let slow_from = quantile_of(all.iter().map(latency), 0.99);
    let slow = |stretch: &&[Request]| stretch.iter().filter(|it| latency(it) >= slow_from).count();
    all.windows(MAX_REQUESTS).step_by(MAX_REQUESTS / 10).max_by_key(slow).unwrap_or(all)
}

fn rebuild(
    basis: Basis,
    requests: &[Request],
    reach: Reach,
) -> Result<(Outline, Vec<Queue>), Error> {
    let (outline, recorded) = Outline::new(basis.study, requests, reach);
    let of_other_run = |other: &Study| {
        let namesake = other.groups().iter().find(|group| group.name == basis.group.name);
        let group = namesake.or(other.groups().first()).filter(|group| !is_sampled(other, group));
        group.map(|group| Outline::new(other, replayed(other, group), reach).1).unwrap_or_default()
    };
    let elsewhere: Vec<_> = basis.other_runs.iter().flat_map(of_other_run).collect();
    let queues = recorded.into_iter().map(|recorded| Queue::new(basis, recorded, &elsewhere));
    Ok((outline, queues.collect::<Result<_, _>>()?))
}

/// A queue can be replayed only with everyone who was in it.
fn require_whole_traces(
    basis: Basis,
    outline: &Outline,
    queues: &[Queue],
) -> Result<(), Objection> {
    let has_waits = !queues.is_empty() || outline.kinds.contains(&StageKind::Queue);
    let reason = if !basis.group.is_timed {
        "The input's timestamps are missing or too coarse to tell who waited behind whom. Log each \
         request's start to the millisecond."
    } else if is_sampled(basis.study, basis.group) || queues.iter().any(|it| it.lacks_members) {
        "The traces are sampled too thinly: the requests that shared a batch or stood in front are \
         missing. Trace every request for a minute or two."
    } else {
        return Ok(());
    };
    if has_waits { Err(Objection::Refused(reason.to_owned())) } else { Ok(()) }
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
