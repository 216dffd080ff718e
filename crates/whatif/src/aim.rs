//! What the user wants to improve, and how far a run is from it.

use tailsight_analysis::stats::median;
use tailsight_model::quantile::weighted_quantile;
use tailsight_report::SloResult;
use tailsight_sweep::{Objectives, Timed};

use crate::forecast::{LATENCY, TIME_PER_TOKEN, TTFT, refused_share, typical};
use crate::model::Outcome;

/// Of p50, p95 and p99 in a score. The tail counts most, but is not bought at any price.
const WEIGHTS: [f64; 3] = [0.2, 0.3, 0.5];

#[derive(Clone, Copy, Default)]
pub(super) struct Aim<'a> {
    /// The first token matters most, and the requests have one.
    pub is_of_ttft: bool,
    pub objectives: Option<&'a Objectives>,
    /// The share of the recorded requests that failed. No change is taken to mend them.
    pub failures: f64,
}

impl Aim<'_> {
    /// The logarithm of how slow the runs are, so that a difference is a gain or a loss in proportion.
    pub(super) fn level(&self, runs: &[Outcome]) -> Option<f64> {
        if let Some(objectives) = self.objectives.filter(|it| it.has_time_limit()) {
            return Some(objectives.worst_ratio(&self.slo(runs)?.figures)?.ln());
        }
        let ranks = typical(runs, if self.is_of_ttft { TTFT } else { LATENCY })?;
        Some(WEIGHTS.iter().zip(ranks).map(|(weight, time)| weight * time.ln()).sum())
    }

    pub(super) fn needs_ttft(&self) -> bool {
        self.is_of_ttft || self.objectives.is_some_and(|it| it.limits(Timed::Ttft))
    }

    /// By the median of each figure over the runs.
    pub(super) fn slo(&self, runs: &[Outcome]) -> Option<SloResult> {
        let all = runs.iter().map(|run| self.figures(run, &Vec::from_iter(0..run.latency.len())));
        let all: Vec<_> = all.collect::<Option<_>>()?;
        let middle = |nth: usize| {
            let values: Option<Vec<f64>> = all.iter().map(|it| it[nth]).collect();
            values.map(|it| median(it.into_iter()))
        };
        let figures = Vec::from_iter((0..all.first()?.len()).map(middle));
        Some(SloResult { holds: self.objectives?.hold(&figures), figures, chance: None })
    }

    /// Whether the objectives hold among the chosen requests.
    pub(super) fn is_met(&self, run: &Outcome, chosen: &[usize]) -> bool {
        self.objectives.zip(self.figures(run, chosen)).is_some_and(|(all, it)| all.hold(&it))
    }

    fn figures(&self, run: &Outcome, chosen: &[usize]) -> Option<Vec<Option<f64>>> {
        let time_ms = |timed: Timed, percentile: Option<f64>| {
            let figure = match timed {
                Timed::Latency => LATENCY,
                Timed::Ttft => TTFT,
                Timed::TimePerToken => TIME_PER_TOKEN,
            };
            let values = run.weighted(figure, chosen.iter().copied());
            let total: f64 = values.iter().map(|it| it.1).sum();
            match percentile {
                Some(at) => weighted_quantile(values, at / 100.0),
                None => Some(values.iter().map(|it| it.0 * it.1).sum::<f64>() / total)
                    .filter(|mean| mean.is_finite()),
            }
        };
        Some(self.objectives?.measure_with(time_ms, (self.failures + refused_share(run)).min(1.0)))
    }
}
