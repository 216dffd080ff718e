//! With no change named: tries the model's candidates, and ranks the best few.

use tailsight_analysis::{Metric, Options};
use tailsight_model::{Change, What};
use tailsight_report::Prediction;

use super::forecast::{Forecaster, LATENCY, TTFT, misfit, refused_share, typical};
use super::model::Model;

const RUNS: usize = 7;
/// Of p50, p95 and p99 in a score. The tail counts most, but is not bought at any price.
const WEIGHTS: [f64; 3] = [0.2, 0.3, 0.5];
/// A score is the weighted logarithm of new over old. This gain is worth a line.
const MIN_GAIN: f64 = 0.05;
/// Candidates come simplest first, and a later one must be better by this much.
const MARGIN: f64 = 0.02;
const MAX_SHOWN: usize = 4;

struct Scored {
    changes: Vec<Change>,
    score: f64,
}

pub(super) fn best(model: &dyn Model, forecaster: &Forecaster, metric: Metric) -> Vec<Prediction> {
    let score = |changes| score(model, forecaster, metric, changes);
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
    let needs_calibration = |scored: &Scored| {
        let is_about_batches = matches!(scored.changes[0].what, What::MaxBatch(_));
        is_about_batches
            && model.scenario(&scored.changes).is_ok_and(|it| it.remarks().calibration.is_some())
    };
    let unjudged = fruitless.into_iter().filter(|_| !singles.is_empty()).find(needs_calibration);
    let predict = |Scored { changes, .. }| {
        Some(forecaster.predict(&changes, model.scenario(&changes).ok()?.as_ref()))
    };
    singles.into_iter().chain(unjudged).filter_map(predict).collect()
}

/// A quick look, which stops at the first gain.
pub(super) fn any_gains(model: &dyn Model, changes: &[Change], metric: Metric) -> bool {
    let Ok(forecaster) = Forecaster::of_runs(model, 0, 3) else { return false };
    // With a margin, since more runs will give a slightly different figure.
    let gains = |change: &Change| {
        score(model, &forecaster, metric, vec![change.clone()])
            .is_some_and(|it| it.score <= -MIN_GAIN - MARGIN)
    };
    misfit(&forecaster.baseline, model.measured().latency.len() as u64).is_none()
        && changes.iter().any(gains)
}

/// `None` if the model does not fit.
pub(super) fn ratios(
    model: &dyn Model,
    candidates: &[Vec<Change>],
    options: &Options,
) -> Option<Vec<Option<(f64, bool)>>> {
    let forecaster = Forecaster::of_runs(model, 0, RUNS).ok()?;
    let figure = if options.metric == Metric::Ttft { TTFT } else { LATENCY };
    // The nearest of p50, p95 and p99.
    let rank = [75.0, 97.0].iter().filter(|&&it| options.percentile > it).count();
    let before = typical(&forecaster.unchanged, figure)?[rank];
    let ratio = |changes: &Vec<Change>| {
        let scenario = model.scenario(changes).ok()?;
        let after = typical(&forecaster.central(scenario.as_ref(), RUNS), figure)?[rank];
        Some((after / before, !scenario.remarks().unseen.is_empty())).filter(|it| it.0.is_finite())
    };
    let fits = misfit(&forecaster.baseline, model.measured().latency.len() as u64).is_none();
    fits.then(|| candidates.iter().map(ratio).collect())
}

fn score(
    model: &dyn Model,
    forecaster: &Forecaster,
    metric: Metric,
    changes: Vec<Change>,
) -> Option<Scored> {
    let unchanged = &forecaster.unchanged[..RUNS.min(forecaster.unchanged.len())];
    let is_of_ttft = metric == Metric::Ttft && typical(unchanged, TTFT).is_some();
    let figure = if is_of_ttft { TTFT } else { LATENCY };
    let before = typical(unchanged, figure)?;
    let runs = forecaster.central(model.scenario(&changes).ok()?.as_ref(), unchanged.len());
    // Turning requests away is no way to win.
    let after = typical(&runs, figure)
        .filter(|_| refused_share(&runs[0]) <= refused_share(&unchanged[0]))?;
    let score = (0..3).map(|rank| WEIGHTS[rank] * (after[rank] / before[rank]).ln()).sum();
    Some(Scored { changes, score }).filter(|scored| scored.score.is_finite())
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
