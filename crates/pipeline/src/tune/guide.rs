//! What the best run so far says of the next: its diagnosis, and the simulator's predictions.

use anyhow::Result;
use tailsight_analysis::Study;
use tailsight_formats::ReadOptions;
use tailsight_report::{TrialOutcome, TuneTrial};
use tailsight_tune::{Guide, Prediction};

use super::Plan;
use crate::options_for;

const MAX_PREDICTIONS: usize = 64;
const MAX_OTHER_RUNS: usize = 4;

/// With `forgives_client`, a run that the client held up counts as valid.
pub(super) fn study(plan: &Plan, run: &str, forgives_client: bool) -> Result<Study> {
    let mut options = options_for(&plan.objectives);
    options.percentile = plan.objectives.percentile().unwrap_or(options.percentile);
    let mut recording =
        tailsight_formats::load(&[plan.out.join(run)], &ReadOptions::default(), &())?;
    if forgives_client {
        recording.log.coverage.forgive_clients();
    }
    Ok(Study::new(recording, options)?)
}

/// Without one, the search still goes on.
pub(super) fn of(plan: &Plan, trials: &[TuneTrial], best: usize) -> Option<Guide> {
    let space = &plan.launch.space;
    let read = |trial: &TuneTrial| study(plan, trial.run.as_ref()?, false).ok();
    let (own, choice) = (read(&trials[best])?, space.choice_of(&trials[best].settings)?);
    let analysis = tailsight_causes::analyze_requests(&own);
    let causes = analysis.groups.first()?.findings.iter().map(|it| it.cause).collect();

    let choices = space.simulated_from(&choice, MAX_PREDICTIONS);
    let is_comparable = |(nth, trial): &(usize, &TuneTrial)| {
        *nth != best
            && !choices.is_empty()
            && trial.outcome == TrialOutcome::Measured
            && space.choice_of(&trial.settings).is_some_and(|it| space.has_like_costs(&it, &choice))
    };
    let others = trials.iter().enumerate().rev().filter(is_comparable).take(MAX_OTHER_RUNS);
    let others = Vec::from_iter(others.filter_map(|it| read(it.1)));
    let current = space.changes(&choice);
    let moved =
        |it| Vec::from_iter(space.changes(it).into_iter().filter(|it| !current.contains(it)));
    let ratios = tailsight_whatif::ratios(
        &own,
        &others,
        &current,
        &Vec::from_iter(choices.iter().map(moved)),
    );
    let predictions = choices.into_iter().zip(ratios).filter_map(|(choice, predicted)| {
        predicted.map(|(ratio, is_guess)| Prediction { choice, ratio, is_guess })
    });
    Some(Guide { causes, predictions: predictions.collect() })
}
