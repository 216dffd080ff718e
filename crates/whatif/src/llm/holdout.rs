//! The model's accuracy on requests that it was not fitted to.

use tailsight_analysis::Study;
use tailsight_analysis::stats::median;
use tailsight_model::Change;
use tailsight_report::{Baseline, QueueSettings};
use tailsight_sim::llm::Job;

use super::Engines;
use super::traffic::Traffic;
use crate::forecast::Forecaster;
use crate::model::{Basis, Model};

/// Fits the largest group's first half, replays all of it, and compares the second half. Of those
/// requests the model gets only the arrival and the token counts. `None` if it cannot be fitted.
pub fn hold_out(study: &Study, current: &[Change]) -> Option<(Vec<QueueSettings>, Baseline)> {
    let group = study.groups().first()?;
    let mut traffic = Traffic::new(study, &group.requests);
    traffic.own.drain(..traffic.own.len() / 2);
    let half = *traffic.own.first()?;
    traffic.run.timings[half..].fill(None);
    traffic.run.has_preemptions = false;
    let (fitted, held_out) = traffic.run.jobs.split_at_mut(half);
    let usual = |time: fn(&Job) -> f64| median(fitted.iter().map(time));
    let (before, after) = (usual(|job| job.before), usual(|job| job.after));
    let after_first_token = usual(|job| job.after_first_token);
    held_out.iter_mut().for_each(|job| *job = Job { before, after_first_token, after, ..*job });

    let basis = Basis {
        study,
        group,
        other_runs: &[],
        configured: &[],
        current,
        most_requests: crate::MAX_REQUESTS,
    };
    let engines = Engines { closed_loop: None, ..Engines::of(basis, traffic).ok()? };
    Some((engines.today(), Forecaster::new(&engines, 0).ok()?.baseline))
}
