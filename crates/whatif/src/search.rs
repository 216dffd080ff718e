//! With no change named: tries the model's candidates, and ranks the best few.

use tailsight_analysis::{Metric, Options};
use tailsight_model::{Change, What};
use tailsight_report::{Calibration, Prediction, change_flags};

use super::aim::Aim;
use super::forecast::{Forecaster, LATENCY, TTFT, refused_share, typical};
use super::model::Model;
use super::self_check::misfit;

const RUNS: usize = 7;
/// A score is the logarithm of new over old. This gain is worth a line.
const MIN_GAIN: f64 = 0.05;
/// Candidates come simplest first, and a later one must be better by this much.
const MARGIN: f64 = 0.02;
const MAX_SHOWN: usize = 4;

struct Scored {
    changes: Vec<Change>,
    score: f64,
}

/// With a sentence on a change that the recording cannot judge.
pub(super) fn best(
    model: &dyn Model,
    forecaster: &Forecaster,
    aim: Aim,
) -> (Vec<Prediction>, Option<String>) {
    let score = |changes| score(model, forecaster, aim, changes);
    let candidates = model.candidates();
    let mut singles: Vec<Scored> = Vec::new();
    for scored in candidates.iter().filter_map(|change| score(vec![change.clone()])) {
        match singles.iter_mut().find(|kept| kept.changes[0].is_same_setting(&scored.changes[0])) {
            Some(kept) if scored.score < kept.score - MARGIN => *kept = scored,
            Some(_) => {}
            None => singles.push(scored),
        }
    }
    singles.sort_by(|a, b| a.score.total_cmp(&b.score));
    let fruitless = singles.split_off(singles.partition_point(|it| it.score <= -MIN_GAIN));
    let combined = combine(&singles, &candidates, &score);
    singles.extend(combined);
    singles.sort_by(|a, b| a.score.total_cmp(&b.score));
    singles.truncate(MAX_SHOWN);

    // Where there is something to gain, a change that the data cannot judge is worth a run.
    let unjudged = |Scored { changes, .. }: &Scored| {
        let is_about_batches = matches!(changes[0].what, What::MaxBatch(_));
        let scenario = model.scenario(changes).ok().filter(|_| is_about_batches)?;
        let Calibration { setup, command } = scenario.remarks().calibration?;
        let change = change_flags(changes);
        Some(format!(
            "The recording cannot tell what {change} would do. {setup} Send it: {command}"
        ))
    };
    let unjudged = fruitless.iter().filter(|_| !singles.is_empty()).find_map(unjudged);
    let predict = |Scored { changes, .. }| {
        Some(forecaster.predict(&changes, model.scenario(&changes).ok()?.as_ref(), aim))
    };
    let mut predictions = Vec::from_iter(singles.into_iter().filter_map(predict));
    // Of those that meet the objectives, one that was seen to is better than a quicker guess.
    predictions.sort_by_key(|it| {
        it.slo.as_ref().map(|slo| (!slo.holds, slo.holds && !it.unseen.is_empty()))
    });
    (predictions, unjudged)
}

/// A quick look, which stops at the first gain.
pub(super) fn any_gains(model: &dyn Model, changes: &[Change], metric: Metric) -> bool {
    let Ok(forecaster) = Forecaster::of_runs(model, 0, 3) else { return false };
    let is_of_ttft = metric == Metric::Ttft && forecaster.baseline.ttft.is_some();
    let aim = Aim { is_of_ttft, ..Aim::default() };
    // With a margin, since more runs will give a slightly different figure.
    let gains = |change: &Change| {
        score(model, &forecaster, aim, vec![change.clone()])
            .is_some_and(|it| it.score <= -MIN_GAIN - MARGIN)
    };
    misfit(&forecaster.baseline, model.measured().latency.len() as u64, is_of_ttft).is_none()
        && changes.iter().any(gains)
}

/// `None` if the model does not fit.
pub(super) fn ratios(
    model: &dyn Model,
    candidates: &[Vec<Change>],
    options: &Options,
) -> Option<Vec<Option<(f64, bool)>>> {
    let forecaster = Forecaster::of_runs(model, 0, RUNS).ok()?;
    let is_of_ttft = options.metric == Metric::Ttft;
    let figure = if is_of_ttft { TTFT } else { LATENCY };
    // The nearest of p50, p95 and p99.
    let rank = [75.0, 97.0].iter().filter(|&&it| options.percentile > it).count();
    let before = typical(&forecaster.unchanged, figure)?[rank];
    let ratio = |changes: &Vec<Change>| {
        let scenario = model.scenario(changes).ok()?;
        let after = typical(&forecaster.central(scenario.as_ref(), RUNS), figure)?[rank];
        Some((after / before, !scenario.remarks().unseen.is_empty())).filter(|it| it.0.is_finite())
    };
    let fits =
        misfit(&forecaster.baseline, model.measured().latency.len() as u64, is_of_ttft).is_none();
    fits.then(|| candidates.iter().map(ratio).collect())
}

fn score(
    model: &dyn Model,
    forecaster: &Forecaster,
    aim: Aim,
    changes: Vec<Change>,
) -> Option<Scored> {
    let unchanged = &forecaster.unchanged[..RUNS.min(forecaster.unchanged.len())];
    let runs = forecaster.central(model.scenario(&changes).ok()?.as_ref(), unchanged.len());
    let score = aim.level(&runs)? - aim.level(unchanged)?;
    // Turning requests away is no way to win.
    let is_fair = refused_share(&runs[0]) <= refused_share(&unchanged[0]);
    (is_fair && score.is_finite()).then_some(Scored { changes, score })
}

/// Adds to the best change that costs neither hardware nor answers, for as long as that gains.
fn combine(
    singles: &[Scored],
    candidates: &[Change],
    score: &impl Fn(Vec<Change>) -> Option<Scored>,
) -> Option<Scored> {
    let is_free = |change: &Change| {
        !matches!(change.what, What::Instances(_) | What::KvTokens(_) | What::Timeout(_))
    };
    let first = singles.iter().find(|single| is_free(&single.changes[0]))?;
    let mut best = Scored { changes: first.changes.clone(), score: first.score };
    loop {
        let is_new = |change: &&Change| {
            is_free(change) && !best.changes.iter().any(|made| made.is_same_setting(change))
        };
        let with =
            |change: &Change| score([&best.changes[..], std::slice::from_ref(change)].concat());
        let better = |a: Scored, b: Scored| if b.score < a.score - MARGIN { b } else { a };
        match candidates.iter().filter(is_new).filter_map(with).reduce(better) {
            Some(next) if next.score <= best.score - MIN_GAIN => best = next,
            _ => return Some(best).filter(|best| best.changes.len() > 1),
        }
    }
}
