//! With no change named: tries the model's candidates, and ranks the best few.

use rayon::prelude::*;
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

#[derive(Clone)]
struct Scored {
    changes: Vec<Change>,
    score: f64,
    /// Between its best run and its worst.
    spread: f64,
}

#[derive(Clone, Copy)]
struct Judge<'a> {
    model: &'a dyn Model,
    forecaster: &'a Forecaster,
    aim: Aim<'a>,
    /// The level of the unchanged service.
    today: f64,
}

/// With a sentence on a change that the recording cannot judge.
pub(super) fn best(
    model: &dyn Model,
    forecaster: &Forecaster,
    aim: Aim,
) -> (Vec<Prediction>, Option<String>) {
    let Some(judge) = Judge::new(model, forecaster, aim) else { return Default::default() };
    let candidates = model.candidates();
    let mut singles: Vec<Scored> = Vec::new();
    for glanced in judge.glance(candidates.iter().map(|change| vec![change.clone()]).collect()) {
        match singles.iter_mut().find(|kept| kept.changes[0].is_same_setting(&glanced.changes[0])) {
            Some(kept) => {
                if let Some(better) = judge.below(glanced, kept.score - MARGIN, kept.spread) {
                    *kept = better;
                }
            }
            None => singles.extend(judge.score(glanced.changes, RUNS)),
        }
    }
    singles.sort_by(|a, b| a.score.total_cmp(&b.score));
    let fruitless = singles.split_off(singles.partition_point(|it| it.score <= -MIN_GAIN));
    let combined = combine(&singles, &candidates, judge);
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
    let mut predictions = Vec::from_par_iter(singles.into_par_iter().filter_map(predict));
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
    let Some(judge) = Judge::new(model, &forecaster, aim) else { return false };
    // With a margin, since more runs will give a slightly different figure.
    let gains = |change: &Change| {
        judge.score(vec![change.clone()], RUNS).is_some_and(|it| it.score <= -MIN_GAIN - MARGIN)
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

impl<'a> Judge<'a> {
    fn new(model: &'a dyn Model, forecaster: &'a Forecaster, aim: Aim<'a>) -> Option<Judge<'a>> {
        let today = aim.level(&forecaster.unchanged[..RUNS.min(forecaster.unchanged.len())])?;
        Some(Judge { model, forecaster, aim, today })
    }

    fn score(self, changes: Vec<Change>, most_runs: usize) -> Option<Scored> {
        let Judge { model, forecaster, aim, today } = self;
        let most_runs = most_runs.min(forecaster.unchanged.len());
        let runs = forecaster.central(model.scenario(&changes).ok()?.as_ref(), most_runs);
        let score = aim.level(&runs)? - today;
        let each: Vec<f64> = match runs.len() {
            1 => Vec::new(),
            _ => runs.par_chunks(1).filter_map(|run| aim.level(run)).collect(),
        };
        let gaps = each.iter().flat_map(|a| each.iter().map(move |b| a - b));
        let spread = gaps.fold(0.0, f64::max);
        // Turning requests away is no way to win.
        let is_fair = refused_share(&runs[0]) <= refused_share(&forecaster.unchanged[0]);
        (is_fair && score.is_finite()).then_some(Scored { changes, score, spread })
    }

    /// One run of each, which shows of most that they need no more.
    fn glance(self, candidates: Vec<Vec<Change>>) -> Vec<Scored> {
        candidates.into_par_iter().filter_map(|changes| self.score(changes, 1)).collect()
    }

    /// Its full score, if that is below `bar`. `spread` is that of its rival's runs, and one whose
    /// first run missed the bar by twice as much is given no others.
    fn below(self, glanced: Scored, bar: f64, spread: f64) -> Option<Scored> {
        let has_chance = glanced.score < bar + 2.0 * spread;
        has_chance.then(|| self.score(glanced.changes, RUNS))?.filter(|it| it.score < bar)
    }
}

/// Adds to the best change that costs neither hardware nor answers, for as long as that gains.
fn combine(singles: &[Scored], candidates: &[Change], judge: Judge) -> Option<Scored> {
    let is_free = |change: &Change| {
        !matches!(change.what, What::Instances(_) | What::KvTokens(_) | What::Timeout(_))
    };
    let mut best = singles.iter().find(|single| is_free(&single.changes[0]))?.clone();
    loop {
        let is_new = |change: &&Change| {
            is_free(change) && !best.changes.iter().any(|made| made.is_same_setting(change))
        };
        let with = |change: &Change| [&best.changes[..], std::slice::from_ref(change)].concat();
        let mut next: Option<Scored> = None;
        for glanced in judge.glance(candidates.iter().filter(is_new).map(with).collect()) {
            let (bar, spread) = match &next {
                Some(rival) => (rival.score - MARGIN, rival.spread),
                // One that gains a little too little still holds off those that are barely better.
                None => (best.score - MIN_GAIN + MARGIN, best.spread),
            };
            next = judge.below(glanced, bar, spread).or(next);
        }
        match next {
            Some(next) if next.score <= best.score - MIN_GAIN => best = next,
            _ => return Some(best).filter(|best| best.changes.len() > 1),
        }
    }
}
