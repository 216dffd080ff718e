//! The changes to single stages: to the engine's prefill and decode, and to those around it.

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use tailsight_analysis::path::{Catalog, StageId, labels};
use tailsight_model::{Change, StageKind, What};
use tailsight_report::Flag;
use tailsight_report::Flag::{
    Admit, BatchCalls, Cache, Instances, KvTokens, MaxBatch, Speedup, Traffic as TrafficFlag,
};
use tailsight_sim::llm::Job;

use super::Engines;
use super::traffic::{Traffic, seconds};
use crate::model::Unanswered;
use crate::stages::named;

/// The changes to stages outside the engine, each with the stages that it covers.
#[derive(Default)]
pub(super) struct StageEdits {
    outer: Vec<(Vec<bool>, What)>,
}

impl StageEdits {
    pub(super) fn has_outer(&self) -> bool {
        !self.outer.is_empty()
    }

    /// A change to the engine's own stages is made in `jobs` at once.
    pub(super) fn add(
        &mut self,
        engines: &Engines,
        change: &Change,
        jobs: &mut [Job],
    ) -> Result<(), Unanswered> {
        let (traffic, typed) = (&engines.traffic, change.target.as_deref().unwrap_or_default());
        let catalog = &traffic.catalog;
        // A client's log has no stages of these names, and its engine has them all the same.
        let (covered, mut kinds) = match StageKind::from_name(typed) {
            Some(kind @ (StageKind::Prefill | StageKind::Decode)) => (Vec::new(), vec![kind]),
            _ => {
                let labels = labels(catalog, &engines.study.recording.strings);
                let covered = with_descendants(catalog, &named(&labels, typed)?);
                let stages =
                    catalog.stages.iter().zip(&covered).filter(|(_, is_covered)| **is_covered);
                let kinds = stages.map(|(stage, _)| stage.kind).collect();
                (covered, kinds)
            }
        };
        let is_covered = |stage: &StageId| covered.get(stage.index()) == Some(&true);
        let outside = || traffic.own.iter().flat_map(|&idx| &traffic.generations[idx].outside);
        let is_outside = outside().any(|(stage, _)| is_covered(stage));
        if !traffic.run.has_starts && !is_outside && kinds == [StageKind::Unobserved] {
            kinds.push(StageKind::Prefill);
        }
        let [has_prefill, has_decode] =
            [StageKind::Prefill, StageKind::Decode].map(|kind| kinds.contains(&kind));
        let refuse = |reason: String| Err(Unanswered::Refused(reason));
        match change.what {
            _ if !has_prefill && !has_decode && !is_outside => {
                return refuse(format!(
                    "The wait in {typed} follows from the work in front of it. Change prefill or \
                     decode, or the engine with {MaxBatch}, {KvTokens}, {Instances} or {Admit}."
                ));
            }
            What::BatchCalls => {
                return refuse(format!(
                    "{BatchCalls} cannot be simulated around an LLM server. If one call would do \
                     for N of {typed}, ask for a {Speedup} of N."
                ));
            }
            What::Speedup(_) | What::Remove => {
                let factor = |is_meant: bool| if is_meant { left_of(&change.what) } else { 1.0 };
                for job in jobs {
                    job.prefill_slowdown *= factor(has_prefill);
                    job.decode_slowdown *= factor(has_decode);
                }
            }
            What::Cache(hit_rate) if has_prefill && !has_decode => set_prefix_hits(jobs, hit_rate),
            _ if has_prefill || has_decode => {
                return refuse(format!(
                    "{} does not apply to {typed}, which is the engine's own work. For prefix \
                     hits use {Cache} prefill=RATE, for replies from a cache a lower {TrafficFlag}, and \
                     to bound the wait {Admit}.",
                    Flag::Change(change.what.kind())
                ));
            }
            _ => {}
        }
        if is_outside {
            self.outer.push((covered, change.what.clone()));
        }
        Ok(())
    }

    /// Gives the share of the requests that got a default.
    pub(super) fn apply(
        &self,
        traffic: &Traffic,
        jobs: &mut [Job],
        rng: &mut Xoshiro256PlusPlus,
    ) -> f64 {
        let mut defaulted = 0;
        for &idx in traffic.own.iter().filter(|_| self.has_outer()) {
            let (generation, job) = (&traffic.generations[idx], &mut jobs[idx]);
            let mut left: Vec<f64> =
                generation.outside.iter().map(|(_, at)| seconds(at.end - at.start)).collect();
            let mut got_default = false;
            for (covered, what) in &self.outer {
                let meant = || {
                    (0..generation.outside.len())
                        .filter(|&nth| covered[generation.outside[nth].0.index()])
                };
                let took: f64 = meant().map(|nth| left[nth]).sum();
                let factor = match *what {
                    What::Cache(hit_rate) => f64::from(u8::from(rng.random::<f64>() >= hit_rate)),
                    What::Timeout(limit) if took > seconds(limit) => {
                        got_default = true;
                        seconds(limit) / took
                    }
                    _ => left_of(what),
                };
                meant().for_each(|nth| left[nth] *= factor);
            }
            defaulted += u32::from(got_default);
            for ((_, at), left) in generation.outside.iter().zip(left) {
                let is_before = generation.phases.is_some_and(|phases| at.end <= phases.ready);
                let side = if is_before { &mut job.before } else { &mut job.after };
                *side = (*side + left - seconds(at.end - at.start)).max(0.0);
            }
        }
        f64::from(defaulted) / traffic.own.len() as f64
    }
}

/// What a change leaves of a stage's time.
fn left_of(what: &What) -> f64 {
    match what {
        What::Speedup(times) => 1.0 / times,
        What::Remove => 0.0,
        _ => 1.0,
    }
}

/// For each stage, whether it is one of `named` or lies inside one.
fn with_descendants(catalog: &Catalog, named: &[StageId]) -> Vec<bool> {
    let mut covered = vec![false; catalog.stages.len()];
    named.iter().for_each(|stage| covered[stage.index()] = true);
    for (idx, stage) in catalog.stages.iter().enumerate().skip(1) {
        covered[idx] |= covered[stage.parent.index()];
    }
    covered
}

/// `hit_rate` is of all prompt tokens, as servers count it. Prompts that hit more today still do.
fn set_prefix_hits(jobs: &mut [Job], hit_rate: f64) {
    let today = prefix_hit_rate(jobs);
    for job in jobs {
        let [prompt, cached] = [job.prompt, job.cached].map(f64::from);
        let cached = match hit_rate > today {
            true => prompt - (prompt - cached) * (1.0 - hit_rate) / (1.0 - today),
            false => cached * hit_rate / today.max(f64::MIN_POSITIVE),
        };
        job.cached = (cached.round() as u32).min(job.prompt - 1);
    }
}

pub(super) fn prefix_hit_rate(jobs: &[Job]) -> f64 {
    let total =
        |tokens: fn(&Job) -> u32| jobs.iter().map(|job| f64::from(tokens(job))).sum::<f64>();
    total(|job| job.cached) / total(|job| job.prompt)
}
