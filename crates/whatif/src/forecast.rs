//! From many simulated runs to one prediction with its ranges.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;
use tailsight_analysis::stats::{median, quantile_of};
use tailsight_model::quantile::weighted_quantiles;
use tailsight_model::{Change, What};
use tailsight_report::{
    Baseline, CohortChange, Fidelity, Forecast, Prediction, Ranks, SettingSource, SloResult,
    StageFidelity, change_flags,
};

use super::aim::Aim;
use super::model::{Cohort, Draw, Model, Outcome, Scenario, Unanswered};

const SHARES: [f64; 3] = [0.5, 0.95, 0.99];
/// Simulated requests to spend on one prediction, and the least and the most runs to make of them.
const CENTRAL_RUNS: (usize, usize, usize) = (300_000, 3, 41);
const WIDE_RUNS: (usize, usize, usize) = (1_000_000, 20, 200);
/// Neighbours share a queue, so requests are resampled in so many stretches.
const BLOCKS: usize = 20;
/// A smaller factor is no change, either way.
const MIN_CHANGE: f64 = 1.05;

/// Where the three figures of an [`Outcome`] are.
pub(super) type Figure = fn(&Outcome) -> &[f64];
pub(super) const LATENCY: Figure = |outcome| &outcome.latency;
pub(super) const TTFT: Figure = |outcome| &outcome.ttft;
pub(super) const TIME_PER_TOKEN: Figure = |outcome| &outcome.time_per_token;
const FIGURES: [Figure; 3] = [LATENCY, TTFT, TIME_PER_TOKEN];

pub(super) struct Forecaster {
    pub baseline: Baseline,
    /// The central runs without a change.
    pub unchanged: Vec<Outcome>,
    seed: u64,
    requests: usize,
    /// The settings that were never reached, and so may be higher today than any that is asked about.
    open_limits: Vec<String>,
}

impl Forecaster {
    pub(super) fn new(model: &dyn Model, seed: u64) -> Result<Forecaster, Unanswered> {
        Forecaster::of_runs(model, seed, usize::MAX)
    }

    /// With no more than `most` runs of the unchanged service.
    pub(super) fn of_runs(
        model: &dyn Model,
        seed: u64,
        most: usize,
    ) -> Result<Forecaster, Unanswered> {
        let (measured, scenario) = (model.measured(), model.scenario(&[])?);
        let (baseline, requests) = (Baseline::default(), measured.latency.len());
        let settings = model.today().into_iter().flat_map(|queue| queue.settings);
        let open = settings.filter(|it| it.source == SettingSource::LowerBound);
        let open_limits = open.map(|it| it.name).collect();
        let mut forecaster =
            Forecaster { baseline, unchanged: Vec::new(), seed, requests, open_limits };
        let (unchanged, remarks) =
            rayon::join(|| forecaster.central(scenario.as_ref(), most), || scenario.remarks());
        let [latency, ttft, time_per_token] =
            FIGURES.map(|figure| fidelity(measured, &unchanged, figure));
        let (latency, throughput_limit) = (latency.unwrap_or_default(), remarks.throughput_limit);
        let stage = |(nth, name): (usize, String)| StageFidelity {
            name,
            measured_ms: measured.stages[nth],
            simulated_ms: median(unchanged.iter().map(|run| run.stages[nth])),
        };
        let stages = model.stage_names().into_iter().enumerate().map(stage).collect();
        forecaster.baseline =
            Baseline { latency, ttft, time_per_token, stages, slo: None, throughput_limit };
        Ok(Forecaster { unchanged, ..forecaster })
    }

    /// No more than `most` runs.
    pub(super) fn central(&self, scenario: &dyn Scenario, most: usize) -> Vec<Outcome> {
        let runs = 0..self.runs(CENTRAL_RUNS).min(most);
        runs.into_par_iter().map(|nth| scenario.run(self.draw(nth, true))).collect()
    }

    pub(super) fn predict(
        &self,
        changes: &[Change],
        scenario: &dyn Scenario,
        aim: Aim,
    ) -> Prediction {
        let (remarks, central) =
            rayon::join(|| scenario.remarks(), || self.central(scenario, usize::MAX));
        let (wide, met): (Vec<[_; 3]>, Vec<bool>) = (0..self.runs(WIDE_RUNS))
            .into_par_iter()
            .map(|nth| {
                let draw = self.draw(nth, false);
                let (outcome, chosen) = (scenario.run(draw), self.resample(draw));
                let figures = FIGURES.map(|figure| ranks(&outcome, figure, chosen.iter().copied()));
                (figures, aim.is_met(&outcome, &chosen))
            })
            .unzip();
        let chance = Some(met.iter().filter(|&&it| it).count() as f64 / met.len() as f64);
        let Baseline { latency, ttft, time_per_token, .. } = &self.baseline;
        let fidelities = [Some(latency), ttft.as_ref(), time_per_token.as_ref()];
        let [latency, ttft, time_per_token] = [0, 1, 2].map(|nth| {
            let spread: Vec<[f64; 3]> = wide.iter().filter_map(|run| run[nth]).collect();
            Some(forecast(typical(&central, FIGURES[nth])?, &spread, fidelities[nth]))
        });
        let latency = latency.unwrap_or_else(|| forecast([0.0; 3], &[], None));
        let mut prediction = Prediction {
            change: change_flags(changes),
            changes: changes.to_vec(),
            latency_ms: latency.predicted_ms,
            interval_ms: latency.interval_ms,
            ttft,
            time_per_token,
            slo: aim.slo(&central).map(|it| SloResult {
                holds: it.holds && !remarks.is_overloaded,
                chance: if remarks.is_overloaded { Some(0.0) } else { chance },
                ..it
            }),
            longest_stall_ms: remarks.longest_stall_ms,
            throughput_limit: remarks.throughput_limit,
            is_overloaded: remarks.is_overloaded,
            refused_share: median(central.iter().map(refused_share)),
            defaulted_share: median(central.iter().map(|outcome| outcome.defaulted)),
            cohorts: remarks.cohorts.iter().filter_map(|it| self.compare(it, &central)).collect(),
            unseen: remarks.unseen,
            calibration: remarks.calibration,
            assumptions: remarks.assumptions,
            server_settings: remarks.server_settings,
        };
        // A guess may yet gain, and its settings are needed for the run that would tell.
        if prediction.unseen.is_empty() && !self.gains(&prediction, changes) {
            prediction.server_settings.clear();
        }
        prediction
    }

    /// Whether anybody is better off, or the service has more room. With other traffic, today's
    /// figures are not the ones to beat.
    fn gains(&self, prediction: &Prediction, changes: &[Change]) -> bool {
        let falls = |[before, after]: [Ranks<f64>; 2]| {
            before
                .all()
                .iter()
                .zip(after.all())
                .any(|(before, after)| *before >= MIN_CHANGE * after)
        };
        let pair = |before: Option<&Fidelity>, after: Option<Ranks<f64>>| {
            Some([before?.simulated_ms?, after?])
        };
        let Baseline { latency, ttft, time_per_token, throughput_limit, .. } = &self.baseline;
        let predicted = |it: &Option<Forecast>| it.as_ref().map(|it| it.predicted_ms);
        let overall = [
            pair(Some(latency), Some(prediction.latency_ms)),
            pair(ttft.as_ref(), predicted(&prediction.ttft)),
            pair(time_per_token.as_ref(), predicted(&prediction.time_per_token)),
        ];
        let cohorts = (prediction.cohorts.iter()).flat_map(|it| {
            [Some([it.baseline_ms, it.latency_ms]), it.ttft_ms, it.time_per_token_ms]
        });
        let is_of_open_limit = changes
            .iter()
            .any(|it| self.open_limits.iter().any(|name| name == it.what.kind().name()));
        overall.into_iter().chain(cohorts).flatten().any(falls)
            || prediction
                .longest_stall_ms
                .is_some_and(|[before, after]| before >= MIN_CHANGE * after)
            || !is_of_open_limit
                && prediction.throughput_limit > throughput_limit.map(|it| MIN_CHANGE * it)
            || changes.iter().any(|it| matches!(it.what, What::Traffic(_)))
    }

    fn compare(&self, cohort: &Cohort, changed: &[Outcome]) -> Option<CohortChange> {
        let members = || cohort.members.iter().map(|&member| member as usize);
        let [latency, ttft, time_per_token] = FIGURES.map(|figure| {
            let [before, after] = [&self.unchanged[..], changed].map(|runs| {
                middle(runs.par_iter().filter_map(|run| ranks(run, figure, members())))
            });
            Some([before?, after?].map(Ranks::from))
        });
        let rises = |[before, after]: &[Ranks<f64>; 2]| {
            after.p50 >= MIN_CHANGE * before.p50 || after.p95 >= MIN_CHANGE * before.p95
        };
        let [baseline_ms, latency_ms] = latency?;
        Some(CohortChange {
            name: cohort.name.clone(),
            requests: cohort.members.len() as u64,
            baseline_ms,
            latency_ms,
            ttft_ms: ttft,
            time_per_token_ms: time_per_token,
            loses: latency.iter().chain(&ttft).any(rises),
        })
    }

    fn runs(&self, (budget, least, most): (usize, usize, usize)) -> usize {
        (budget / self.requests.max(1)).clamp(least, most)
    }

    fn draw(&self, nth: usize, is_central: bool) -> Draw {
        let seed =
            self.seed.wrapping_mul(1 << 20).wrapping_add(2 * nth as u64 + u64::from(is_central));
        Draw { seed, is_central }
    }

    /// The requests that another run of like traffic might have had.
    fn resample(&self, draw: Draw) -> Vec<usize> {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(!draw.seed);
        let blocks = BLOCKS.min(self.requests);
        let edge = |block: usize| block * self.requests / blocks;
        let drawn = (0..blocks).map(|_| rng.random_range(0..blocks as u32) as usize);
        drawn.flat_map(|block| edge(block)..edge(block + 1)).collect()
    }
}

/// For a report that is refused before anything is simulated.
pub(super) fn unsimulated(measured: &Outcome) -> Baseline {
    Baseline {
        latency: fidelity(measured, &[], LATENCY).unwrap_or_default(),
        ..Baseline::default()
    }
}

/// The median over the runs of each percentile.
pub(super) fn typical(runs: &[Outcome], figure: Figure) -> Option<[f64; 3]> {
    middle(runs.par_iter().filter_map(|run| ranks(run, figure, 0..figure(run).len())))
}

pub(super) fn refused_share(outcome: &Outcome) -> f64 {
    let refused = outcome.latency.iter().filter(|latency| latency.is_nan()).count();
    refused as f64 / outcome.latency.len().max(1) as f64
}

fn middle(runs: impl ParallelIterator<Item = [f64; 3]>) -> Option<[f64; 3]> {
    let runs: Vec<[f64; 3]> = runs.collect();
    (!runs.is_empty()).then(|| [0, 1, 2].map(|rank| median(runs.iter().map(|run| run[rank]))))
}

fn ranks(
    outcome: &Outcome,
    figure: Figure,
    chosen: impl Iterator<Item = usize>,
) -> Option<[f64; 3]> {
    weighted_quantiles(&mut outcome.weighted(figure, chosen), SHARES)
}

fn fidelity(measured: &Outcome, unchanged: &[Outcome], figure: Figure) -> Option<Fidelity> {
    let measured = typical(std::slice::from_ref(measured), figure)?;
    let simulated = typical(unchanged, figure);
    let error = |simulated: [f64; 3]| {
        [0, 1, 2]
            .map(|at| if measured[at] > 0.0 { simulated[at] / measured[at] - 1.0 } else { 0.0 })
    };
    Some(Fidelity {
        measured_ms: measured.into(),
        simulated_ms: simulated.map(Ranks::from),
        error: simulated.map(|simulated| error(simulated).into()),
    })
}

/// A model that misses the unchanged run may miss the changed one by as much, so the range is
/// stretched that way.
fn forecast(point: [f64; 3], spread: &[[f64; 3]], fidelity: Option<&Fidelity>) -> Forecast {
    let errors = fidelity.and_then(|fidelity| fidelity.error).map_or([0.0; 3], |error| error.all());
    let interval = |rank: usize| {
        let values = || spread.iter().map(|run| run[rank]);
        let correction = 1.0 / (1.0 + errors[rank]).max(0.1);
        [
            quantile_of(values(), 0.05).min(point[rank] * correction.min(1.0)),
            quantile_of(values(), 0.95).max(point[rank] * correction.max(1.0)),
        ]
    };
    Forecast { predicted_ms: point.into(), interval_ms: [0, 1, 2].map(interval).into() }
}
