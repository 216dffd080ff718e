//! The engines with their changes made, and one run of them.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tailsight_model::{Change, What};
use tailsight_report::Flag;
use tailsight_sim::llm::{Follows, Job, Replay, Settings, replay};

use super::setup::Setup;
use super::stage_edits::StageEdits;
use super::traffic::seconds;
use super::{Engines, MS_PER_SECOND, outcome, remarks};
use crate::model::{Draw, Outcome, Remarks, Scenario, Unanswered};

pub(super) struct Plan<'a> {
    pub engines: &'a Engines<'a>,
    pub changes: Vec<Change>,
    pub setup: Setup,
    pub jobs: Vec<Job>,
    pub traffic: f64,
    pub edits: StageEdits,
}

impl<'a> Plan<'a> {
    pub(super) fn new(
        engines: &'a Engines<'a>,
        changes: &[Change],
    ) -> Result<Plan<'a>, Unanswered> {
        let (mut setup, mut jobs) = (engines.today.clone(), engines.server.jobs.clone());
        let (mut edits, mut traffic) = (StageEdits::default(), 1.0);
        for change in changes {
            match change.what {
                What::Traffic(factor) => traffic *= factor,
                _ if change.what.is_of_stage() => edits.add(engines, change, &mut jobs)?,
                _ => setup.change(change, &engines.traffic.name)?,
            }
        }
        setup.apply(engines.study, &engines.traffic.generations, &mut jobs)?;
        send(engines, traffic, &mut jobs);
        let plan = Plan { engines, changes: changes.to_vec(), setup, jobs, traffic, edits };
        match changes.iter().find_map(|change| plan.objection_to(&change.what)) {
            Some(reason) => Err(Unanswered::Refused(reason)),
            None => Ok(plan),
        }
    }

    fn objection_to(&self, what: &What) -> Option<String> {
        let has_prompts = || self.engines.traffic.generations.iter().any(|it| it.prompt.is_some());
        let length = |job: &Job| u64::from(job.prompt) + u64::from(job.output);
        let urgent = self.jobs.iter().filter(|job| job.is_urgent).count();
        match what {
            What::KvTokens(_) | What::StepTokens(_) | What::Cache(_)
                if !has_prompts() && !self.edits.has_outer() =>
            {
                Some(format!(
                    "{} needs the lengths of the prompts. Log gen_ai.usage.input_tokens.",
                    Flag::Change(what.kind())
                ))
            }
            What::KvTokens(tokens) if self.jobs.iter().all(|job| length(job) > *tokens) => {
                Some(format!("No request would fit into a KV cache of {tokens} tokens."))
            }
            &What::StepTokens(Some(most))
                if most
                    < self
                        .engines
                        .server
                        .peak_running
                        .min(self.setup.limits.slots.unwrap_or(u32::MAX)) =>
            {
                Some(format!(
                    "A step of {most} tokens has no room for a token of each running sequence. Give more."
                ))
            }
            What::Balance if self.setup.instances == 1 => Some(format!(
                "The input shows one replica, so there is nothing to balance. Add some with {}.",
                Flag::Instances
            )),
            What::Priority(Some(first)) if urgent == 0 || urgent == self.jobs.len() => {
                Some(format!("Every request has {first}, or none has, so nobody would go first."))
            }
            _ => None,
        }
    }

    pub(super) fn settings(&self) -> Settings {
        Settings {
            limits: self.setup.limits,
            is_balanced: self.setup.is_balanced,
            ..self.engines.server.settings
        }
    }

    /// With the jobs as this draw has them, and the share that got a default.
    pub(super) fn simulate(&self, draw: Draw) -> (Replay, Vec<Job>, f64) {
        let (server, mut jobs) = (&self.engines.server, self.jobs.clone());
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(draw.seed);
        let cost = server.draw(&mut jobs, rng.random(), draw.is_central);
        let mut settings = self.settings();
        // A limit that the recording never reached may lie just above what it did reach.
        let next_limit = (server.peak_running + 1).next_power_of_two() << rng.random_range(0..5u32);
        if !draw.is_central && settings.limits.slots.is_none() {
            settings.limits.slots = Some(next_limit);
        }
        let defaulted = self.edits.apply(&self.engines.traffic, &mut jobs, &mut rng);
        (replay(&jobs, &settings, &cost), jobs, defaulted)
    }
}

/// More traffic is shorter gaps or, in a closed loop, more clients.
fn send(engines: &Engines, traffic: f64, jobs: &mut [Job]) {
    let Some(closed) = &engines.closed_loop else {
        return jobs.iter_mut().for_each(|job| job.sent /= traffic);
    };
    let clients = ((closed.clients as f64 * traffic).round() as usize).max(1);
    let last_to_start = jobs[closed.clients.min(jobs.len()) - 1].sent;
    for (nth, (job, &pause)) in jobs.iter_mut().zip(&closed.pauses).enumerate() {
        job.sent = job.sent.min(last_to_start);
        job.follows = nth
            .checked_sub(clients)
            .map(|freed| Follows { replies: freed + 1, pause: seconds(pause) });
    }
}

impl Scenario for Plan<'_> {
    fn run(&self, draw: Draw) -> Outcome {
        let (Replay { outcomes, .. }, jobs, defaulted) = self.simulate(draw);
        let times = |idx: usize| match (&outcomes[idx], &jobs[idx]) {
            (outcome, _) if outcome.refusal.is_some() => (f64::NAN, f64::NAN, outcome.timing),
            (outcome, job) => (
                MS_PER_SECOND * outcome.latency(job),
                MS_PER_SECOND * outcome.ttft(job),
                outcome.timing,
            ),
        };
        Outcome { defaulted, ..outcome(&self.engines.traffic, times) }
    }

    fn remarks(&self) -> Remarks {
        remarks::about(self)
    }
}
