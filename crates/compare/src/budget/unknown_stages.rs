//! Stages that requests wait for and that the budget does not list, such as a new synchronous call.

use tailsight_analysis::path::StageId;
use tailsight_analysis::stats::mean_to_ms;
use tailsight_model::time::MILLISECOND;
use tailsight_model::{Nanos, StageKind};
use tailsight_report::LimitOutcome::{Failed, Passed};
use tailsight_report::number::{duration, fine_percent, list};

use super::StageRule;
use super::judge::{Judged, stated};
use super::measured::Measured;

pub(super) const RULE: &str = "unknown_stage";
pub(super) const TITLE: &str = "unknown stages";

/// A stage matters from this share of all time, or if this share of the requests notice it. A rarer
/// one may simply have been absent from the run that the budget was made from.
const NOTABLE_SHARE: f64 = 0.01;
const NOTICED_TIME: Nanos = MILLISECOND;
/// Every service has gaps between its spans, and their names vary from run to run.
const NOTABLE_GAP_SHARE: f64 = 0.1;

#[derive(Clone, Copy, Default)]
struct Cost {
    /// On the critical path, summed over the requests by weight.
    time: f64,
    /// The weight of the requests that noticed it.
    noticed: f64,
}

/// `selected` holds the stages of each rule. Unknown stages that are too small to fail are warned of.
pub(super) fn check(
    measured: &Measured,
    selected: &[Vec<StageId>],
    warnings: &mut Vec<String>,
) -> Vec<Judged> {
    let costs = costs(measured, &owners(measured, selected));
    let weight: f64 = measured.profile.weight.iter().sum();
    let describe = |cost: Cost| {
        let (mean, share) = (duration(mean_to_ms(cost.time / weight)), measured.share(cost.time));
        format!("{mean} of the mean request ({})", fine_percent(share))
    };
    let (mut judged, mut small) = (Vec::new(), Vec::new());
    for stage in measured.stages().filter(|stage| costs[stage.index()].time > 0.0) {
        let (cost, id) = (costs[stage.index()], &measured.labels[stage.index()].id);
        if measured.share(cost.time).max(cost.noticed / weight) < NOTABLE_SHARE {
            small.push(id.clone());
            continue;
        }
        let message = format!(
            "{id} is not in the budget, and takes {}. If it belongs there, add {id:?} = {{}} to the stages.",
            describe(cost)
        );
        judged.push(stated(RULE, id, Failed, message));
    }
    let gaps = costs[StageId::ROOT.index()];
    if measured.share(gaps.time) >= NOTABLE_GAP_SHARE && gaps.time / weight >= NOTICED_TIME as f64 {
        let selector = StageRule::of_kind(StageKind::Unobserved.name()).selector;
        let message = format!(
            "Unobserved time is not in the budget, and takes {}. Trace it, or add {selector:?} = {{}} to the stages.",
            describe(gaps)
        );
        judged.push(stated(RULE, &selector, Failed, message));
    }
    if !small.is_empty() {
        warnings.push(format!("Not in the budget, but too small to fail it: {}.", list(&small)));
    }
    if judged.is_empty() {
        let message = "Every stage that matters is in the budget.".to_owned();
        judged.push(stated(RULE, TITLE, Passed, message));
    }
    judged
}

/// For each stage that is not known, where its time is charged: to the outermost unknown span around
/// it, so that a new call is named once. The gaps in known stages are all charged to the root.
fn owners(measured: &Measured, selected: &[Vec<StageId>]) -> Vec<Option<StageId>> {
    let mut is_known = vec![false; measured.labels.len()];
    selected.iter().flatten().for_each(|stage| is_known[stage.index()] = true);
    // To list a stage is to know of those that it lies in. Not so for a call: a new service may well
    // have stages of a listed kind.
    for stage in measured.stages().rev().filter(|&stage| !measured.is_gap(stage)) {
        let parent = measured.profile.catalog()[stage].parent;
        let is_call = measured.profile.catalog()[parent].kind == StageKind::Downstream;
        is_known[parent.index()] |= is_known[stage.index()] && !is_call;
    }
    let mut owners = vec![None; is_known.len()];
    for stage in measured.stages() {
        let outer = owners[measured.profile.catalog()[stage].parent.index()];
        let own = if measured.is_gap(stage) { StageId::ROOT } else { stage };
        owners[stage.index()] = outer.or((!is_known[stage.index()]).then_some(own));
    }
    owners
}

fn costs(measured: &Measured, owners: &[Option<StageId>]) -> Vec<Cost> {
    let profile = &measured.profile;
    let mut costs = vec![Cost::default(); owners.len()];
    for (request, weight) in profile.weight.iter().enumerate() {
        let mut times: Vec<(StageId, Nanos)> = (profile.cells(request))
            .filter_map(|cell| Some((owners[cell.stage.index()]?, cell.critical)))
            .collect();
        times.sort_unstable();
        for times in times.chunk_by(|a, b| a.0 == b.0) {
            let (owner, time) = (times[0].0, times.iter().map(|own| own.1).sum::<Nanos>());
            // A call that is quick in a test can still be slow in production.
            let is_call = matches!(
                profile.catalog()[owner].kind,
                StageKind::Downstream | StageKind::FeatureFetch
            );
            costs[owner.index()].time += time as f64 * weight;
            if time >= NOTICED_TIME || (is_call && time > 0) {
                costs[owner.index()].noticed += weight;
            }
        }
    }
    costs
}
