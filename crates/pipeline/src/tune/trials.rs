//! One trial of one setting, for either goal.

use anyhow::Result;
use tailsight_load::Control;
use tailsight_report::{Goal, TrialOutcome, TuneTrial};

use super::session::{Session, is_lost};
use super::{Deadline, Plan, Traffic};

/// A trial ends when it is sure to be this many times worse than the best so far.
const HOPELESS: f64 = 1.3;
/// Where none has worked yet, only failures and a backlog end a trial.
const ANY_TIME: f64 = 1e6;
/// A rate is known to within this factor, and a setting must beat the best by as much.
const RATE_STEP: f64 = 1.15;
const MAX_RUNS: usize = 10;

/// Lower is better.
pub(super) fn score(plan: &Plan, trial: &TuneTrial) -> Option<f64> {
    match plan.goal {
        _ if trial.outcome != TrialOutcome::Measured => None,
        Goal::Latency => plan.objectives.worst_ratio(&trial.measured),
        Goal::Rate => trial.rate.filter(|_| trial.meets_objectives).map(f64::recip),
    }
}

/// `None` if the time ran out. `best` is absent for the first.
pub(super) async fn measure(
    plan: &Plan,
    session: &mut Session<'_>,
    traffic: &Traffic,
    best: Option<&TuneTrial>,
    deadline: &mut Deadline,
) -> Result<Option<TuneTrial>> {
    if plan.goal == Goal::Rate {
        return highest_rate(plan, session, traffic, best, deadline).await;
    }
    let (load, mut expected) = traffic.at(None);
    // A closed loop sends as many as the server answers.
    if let Some(best) = best.filter(|it| it.rate.is_none()) {
        expected.rate = best.requests as f64 / expected.length.as_secs_f64();
    }
    let factor = best.map(|it| score(plan, it).map_or(ANY_TIME, |it| HOPELESS * it));
    let limits = factor.map(|it| plan.objectives.scaled(it));
    session.run(load, limits.map(|it| (it, Control::Abandon)), expected, deadline).await
}

/// A later setting begins just above the best one's rate, so that most take a single run.
async fn highest_rate(
    plan: &Plan,
    session: &mut Session<'_>,
    traffic: &Traffic,
    best: Option<&TuneTrial>,
    deadline: &mut Deadline,
) -> Result<Option<TuneTrial>> {
    let to_beat = best.filter(|it| it.meets_objectives).and_then(|it| it.rate);
    let mut rate = to_beat.map_or(traffic.at(None).1.rate, |it| it * RATE_STEP);
    let (mut met, mut missed) = (None::<TuneTrial>, None::<TuneTrial>);
    for _ in 0..MAX_RUNS {
        let (load, expected) = traffic.at(Some(rate));
        // The server is used again, so it must finish what it was sent.
        let limits = Some((plan.objectives.clone(), Control::Drain));
        let Some(run) = session.run(load, limits, expected, deadline).await? else {
            return Ok(None);
        };
        let outcome = run.outcome;
        let side = if run.meets_objectives { &mut met } else { &mut missed };
        *side = Some(run);
        rate = match [&met, &missed].map(|it| it.as_ref().and_then(|it| it.rate)) {
            _ if is_lost(outcome) => break,
            [Some(low), None] => 2.0 * low,
            [None, Some(high)] if to_beat.is_none() && high > traffic.least_rate() => high / 2.0,
            [Some(low), Some(high)] if high > RATE_STEP * low => (low * high).sqrt(),
            _ => break,
        };
    }
    Ok(met.or(missed))
}
