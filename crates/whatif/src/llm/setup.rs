//! The settings of the engines, today's or changed.

use tailsight_analysis::groups::Attribute;
use tailsight_analysis::{Error, Study};
use tailsight_model::{Change, Condition, What};
use tailsight_report::Flag;
use tailsight_report::Flag::{KvTokens, MaxBatch, Priority};
use tailsight_sim::llm::{Job, Limits, Mode, Run, Server};

use super::generation::Generation;
use crate::model::Unanswered;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Setup {
    pub limits: Limits,
    pub instances: u32,
    pub is_balanced: bool,
    /// Who goes first.
    pub priority: Option<Condition>,
    /// The share of draft tokens accepted. `None` leaves each job its own.
    pub acceptance: Option<f64>,
    /// The simulator's tokens for each of the server's. It knows no blocks, and counts a shared
    /// prefix for each request.
    pub kv_scale: f64,
}

impl Setup {
    pub(super) fn of_run(run: &Run) -> Setup {
        let most_drafted = run.jobs.iter().map(|job| job.drafted).fold(0.0, f64::max);
        Setup {
            limits: Limits { draft_tokens: (most_drafted - 0.1).ceil() as u32, ..Limits::NONE },
            instances: instances_of(&run.jobs),
            is_balanced: false,
            priority: None,
            acceptance: None,
            kv_scale: 1.0,
        }
    }

    /// Takes over what the fit has inferred.
    pub(super) fn adopt(&mut self, server: &Server) {
        let Limits { max_queue, draft_tokens, .. } = self.limits;
        self.limits = Limits { max_queue, draft_tokens, ..server.settings.limits };
    }

    /// As the server would state it.
    pub(super) fn kv_size(&self) -> Option<u64> {
        self.limits.kv_tokens.map(|tokens| (tokens as f64 / self.kv_scale).round() as u64)
    }

    /// `name` is the engine's.
    pub(super) fn change(&mut self, change: &Change, name: &str) -> Result<(), Unanswered> {
        if let Some(target) = change.target.as_ref().filter(|&target| target != name) {
            return Err(
                Error::UnknownQueue { name: target.clone(), known: vec![name.to_owned()] }.into()
            );
        }
        let limits = &mut self.limits;
        match change.what.clone() {
            What::MaxBatch(slots) => limits.slots = Some(slots),
            What::KvTokens(tokens) => {
                limits.kv_tokens = Some((tokens as f64 * self.kv_scale).round() as u64)
            }
            What::StepTokens(most) => limits.step_tokens = most,
            What::Admit(waiting) => limits.max_queue = Some(waiting),
            What::Instances(count) => self.instances = count,
            What::Balance => self.is_balanced = true,
            What::Priority(first) => self.priority = first,
            What::Continuous(true) => limits.mode = Mode::Continuous,
            What::Continuous(false) if limits.mode == Mode::Continuous => {
                limits.mode = Mode::Static
            }
            What::Continuous(false) => {}
            What::Speculative { draft_tokens, acceptance } => {
                (limits.draft_tokens, self.acceptance) = (draft_tokens, Some(acceptance));
            }
            other => {
                return Err(Unanswered::Refused(format!(
                    "{} is for models that run one padded batch at a time. This server generates \
                     tokens, and a request joins the next step as it is. Try {MaxBatch}, \
                     {KvTokens} or {Priority}.",
                    Flag::Change(other.kind())
                )));
            }
        }
        Ok(())
    }

    /// Writes into the jobs what of it differs between them.
    pub(super) fn apply(
        &self,
        study: &Study,
        generations: &[Generation],
        jobs: &mut [Job],
    ) -> Result<(), Error> {
        if self.instances != instances_of(jobs) {
            (0..).zip(&mut *jobs).for_each(|(nth, job)| job.instance = nth % self.instances);
        }
        if let Some(acceptance) = self.acceptance {
            jobs.iter_mut().for_each(|job| draft(job, self.limits.draft_tokens.into(), acceptance));
        }
        let resolve = |first: &Condition| Attribute::resolve(study, &first.key);
        let first = self.priority.as_ref().map(resolve).transpose()?.zip(self.priority.as_ref());
        for (job, generation) in jobs.iter_mut().zip(generations) {
            let is_first = |(key, first): &(Attribute, &Condition)| {
                key.satisfies(study, &generation.request, first)
            };
            job.is_urgent = first.as_ref().is_some_and(is_first);
        }
        Ok(())
    }
}

/// No draft reaches beyond the end of the reply, so a short reply's are shorter on average.
fn draft(job: &mut Job, most: f64, acceptance: f64) {
    let later_tokens = f64::from(job.output - 1).max(1.0);
    job.accepted = later_tokens / (later_tokens / (1.0 + most * acceptance)).ceil() - 1.0;
    job.drafted = if acceptance > 0.0 { (job.accepted / acceptance).min(most) } else { most };
}

fn instances_of(jobs: &[Job]) -> u32 {
    jobs.iter().map(|job| job.instance + 1).max().unwrap_or(1)
}
