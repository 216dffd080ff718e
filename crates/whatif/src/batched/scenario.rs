//! The pipeline with its changes made, and one run of it.

use std::sync::OnceLock;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tailsight_analysis::Error;
use tailsight_analysis::stats::mean_to_ms;
use tailsight_model::time::to_ms;
use tailsight_model::{Change, Nanos, What};
use tailsight_report::Flag;
use tailsight_sim::batched::{Noise, Point, Server, Usage, simulate};

use super::queue::Queue;
use super::settings::{ClosingRule, Settings};
use super::stage_edits::{self, Edit, UNCHANGED};
use super::wiring::{Conditions, Wired, Wiring};
use super::{Pipeline, infer, lanes, remarks};
use crate::model::{Draw, Outcome, Remarks, Scenario, Unanswered};

#[derive(Clone)]
pub(super) struct Plan<'a> {
    pub pipeline: &'a Pipeline<'a>,
    pub changes: Vec<Change>,
    /// By queue.
    pub settings: Vec<Settings>,
    /// By queue and job.
    pub priorities: Vec<Vec<u8>>,
    pub edits: Vec<Edit>,
    /// Infinite for everything at once.
    pub traffic: f64,
}

impl<'a> Plan<'a> {
    pub(super) fn new(
        pipeline: &'a Pipeline<'a>,
        changes: &[Change],
    ) -> Result<Plan<'a>, Unanswered> {
        let queues = &pipeline.queues;
        let mut settings: Vec<Settings> = queues.iter().map(|queue| queue.today.clone()).collect();
        let (mut edits, mut traffic) = (vec![UNCHANGED; pipeline.outline.labels.len()], 1.0);
        for change in changes {
            if change.what.is_of_stage() {
                stage_edits::apply(pipeline, change, &mut edits)?;
            } else if let What::Traffic(factor) = change.what {
                require_queue(queues, change)?;
                traffic *= factor;
            } else {
                for queue in queues_for(queues, change)? {
                    settings[queue] = settings[queue].with(&change.what);
                }
            }
        }
        let priorities = (queues.iter().zip(&settings))
            .map(|(queue, it)| lanes::priorities(pipeline.study, &queue.jobs, it.priority.as_ref()))
            .collect::<Result<Vec<_>, _>>()?;
        for first in changes.iter().filter(|it| matches!(it.what, What::Priority(Some(_)))) {
            if !priorities.iter().any(|levels| levels.contains(&0) && levels.contains(&1)) {
                let condition = first.what.value();
                return Err(Unanswered::Refused(format!(
                    "Every request has {condition}, or none has, so nobody would go first."
                )));
            }
        }
        Ok(Plan { pipeline, changes: changes.to_vec(), settings, priorities, edits, traffic })
    }

    pub(super) fn simulate(&self, draw: Draw) -> (Outcome, Vec<Usage>) {
        let Pipeline { queues, measured, .. } = self.pipeline;
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(draw.seed);
        let [drift, extrapolation, crowding, refit, closing_rule, room] =
            [(); 6].map(|()| rng.random::<f64>());
        let (slowness, extrapolation) = match draw.is_central {
            true => (1.0, 0.0),
            false => ((self.pipeline.drift * logistic(drift)).exp(), 2.0 * extrapolation - 1.0),
        };
        let (priorities, edits) = (&self.priorities[..], &self.edits[..]);
        let conditions = Conditions { queues, priorities, edits, slowness, extrapolation };
        let (wiring, own) = (Wiring::new(conditions, rng.random()), OnceLock::new());
        let is_as_recorded = draw.is_central && self.leaves_requests_alone();
        let wired = if is_as_recorded { &self.pipeline.as_recorded } else { &own };
        let wired = wired.get_or_init(|| self.send(wiring));
        let server = |(queue, settings): (&'a Queue, &Settings)| {
            let roomier = queue.if_roomier(settings).filter(|_| !draw.is_central && room < 0.5);
            let settings = roomier.as_ref().unwrap_or(settings);
            let mut server =
                Server { noise: self.noise_at(queue), ..queue.server(settings, &queue.lags) };
            if !draw.is_central {
                server.extrapolation = extrapolation;
                // A request's own noise is measured against the one fit.
                if server.noise == Noise::Resampled {
                    server.cost = &queue.refits[(refit * queue.refits.len() as f64) as usize];
                }
                if !queue.is_closing_shown && closing_rule < 0.3 {
                    server.closing =
                        Settings { closing_rule: ClosingRule::AheadWithWindow, ..settings.clone() }
                            .closing();
                }
                if queue.has_unseen_workers(settings) {
                    server.crowding += (1.0 - server.crowding) * crowding.powi(4);
                }
            }
            server
        };
        let servers: Vec<Server> = queues.iter().zip(&self.settings).map(server).collect();
        let run = simulate(&wired.graph, &servers, rng.random());

        let latency = |&(start, end): &(Point, Point)| match run.is_refused(end) {
            true => f64::NAN,
            false => to_ms(run.time(end) - run.time(start)),
        };
        let defaulted = wired.defaulted(&run).into_iter().zip(&measured.weight);
        let defaulted =
            defaulted.fold(0.0, |sum, (is, weight)| sum + if is { *weight } else { 0.0 });

        let outcome = Outcome {
            latency: wired.times.iter().map(latency).collect(),
            weight: measured.weight.clone(),
            defaulted: defaulted / measured.weight.iter().sum::<f64>(),
            stages: (run.usage.iter())
                .flat_map(|it| {
                    [it.waited, it.worked].map(|sum| mean_to_ms(sum / it.jobs.max(1) as f64))
                })
                .collect(),
            ..Outcome::default()
        };
        (outcome, run.usage)
    }

    /// Most candidates of a search change only how a queue is served.
    fn leaves_requests_alone(&self) -> bool {
        let mut queues = self.pipeline.queues.iter().zip(&self.settings);
        self.traffic == 1.0
            && !self.changes.iter().any(|change| change.what.is_of_stage())
            && queues.all(|(queue, settings)| settings.priority == queue.today.priority)
    }

    fn send(&self, mut wiring: Wiring) -> Wired {
        let Pipeline { outline, closed_loop, .. } = self.pipeline;
        let paced = |time: Nanos| (time as f64 / self.traffic) as Nanos;
        let closed_loop = closed_loop.as_ref().filter(|_| self.traffic.is_finite());
        let mut times: Vec<(Point, Point)> = Vec::with_capacity(outline.requests.len());
        wiring.graph.reserve(self.pipeline.queues.iter().map(|queue| queue.jobs.len()).sum());
        for (nth, request) in outline.requests.iter().enumerate() {
            let start = closed_loop.map_or(Point::at(paced(request.arrival)), |closed| {
                let clients = (closed.clients as f64 * self.traffic).round().max(1.0) as usize;
                match nth.checked_sub(clients) {
                    Some(last) => wiring.graph.afresh(times[last].1.plus(closed.pauses[nth])),
                    None => Point::at(if nth < closed.clients { request.arrival } else { 0 }),
                }
            });
            times.push((start, wiring.request(&outline.parts[request.parts.clone()], start)));
        }
        for (at, queue) in self.pipeline.queues.iter().enumerate() {
            for (nth, job) in queue.jobs.iter().enumerate().filter(|(_, job)| !job.is_own) {
                wiring.background(at, nth, paced(job.arrived));
            }
        }
        wiring.finish(times)
    }

    /// A job that ran alone shows its own cost, which no fit can better.
    fn noise_at(&self, queue: &Queue) -> Noise {
        let is_telling = !queue.is_batched() || queue.has_unlike_classes;
        if is_telling { Noise::Recorded } else { self.pipeline.noise }
    }
}

impl Scenario for Plan<'_> {
    fn run(&self, draw: Draw) -> Outcome {
        self.simulate(draw).0
    }

    fn remarks(&self) -> Remarks {
        remarks::about(self)
    }
}

/// The queues that a setting is for. Copies of a queue on several hosts count as one.
pub(super) fn queues_for(queues: &[Queue], change: &Change) -> Result<Vec<usize>, Unanswered> {
    let flag = Flag::Change(change.what.kind());
    if !infer::is_setting(&change.what) {
        return Err(Unanswered::Refused(format!(
            "{flag} is for a server that generates tokens. That needs each request's input and \
             output tokens and its time to the first token, which this input does not give."
        )));
    }
    require_queue(queues, change)?;
    let all = || 0..queues.len();
    let names = |all: &[usize]| {
        let names = all.iter().map(|&at| queues[at].name.clone());
        Vec::from_iter(names.collect::<std::collections::BTreeSet<_>>())
    };
    let mut meant: Vec<usize> = all().filter(|&at| queues[at].is_meant_by(change)).collect();
    if change.target.is_none() && meant.iter().any(|&at| queues[at].is_model) {
        meant.retain(|&at| queues[at].is_model);
    }
    let is_for_all = change.target.is_some() || matches!(change.what, What::Priority(_));
    match names(&meant) {
        known if known.is_empty() => {
            let name = change.target.clone().unwrap_or_default();
            Err(Error::UnknownQueue { name, known: names(&Vec::from_iter(all())) }.into())
        }
        known if known.len() > 1 && !is_for_all => {
            Err(Error::SeveralQueues { flag, value: change.what.value(), known }.into())
        }
        _ if matches!(change.what, What::Buckets(_)) && !queues[meant[0]].has_lengths() => {
            Err(Unanswered::Refused(
                "Buckets go by length, and the requests state none. Put gen_ai.usage.input_tokens \
                 on the request's span."
                    .to_owned(),
            ))
        }
        _ => Ok(meant),
    }
}

fn require_queue(queues: &[Queue], change: &Change) -> Result<(), Unanswered> {
    match &change.target {
        _ if !queues.is_empty() => Ok(()),
        Some(name) => Err(Error::UnknownQueue { name: name.clone(), known: Vec::new() }.into()),
        None => Err(Unanswered::Refused(format!(
            "{} acts on a queue, and the traces show none that can be replayed. Trace the wait \
             for the model as a span named queue, just before the model's own span.",
            Flag::Change(change.what.kind())
        ))),
    }
}

/// From a uniform number to one of unit variance, with tails a little heavier than normal.
fn logistic(uniform: f64) -> f64 {
    let uniform = uniform.clamp(1e-3, 1.0 - 1e-3);
    (uniform / (1.0 - uniform)).ln() * 3f64.sqrt() / std::f64::consts::PI
}
