//! From many simulated runs to one prediction with its ranges.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;
use tailsight_analysis::stats::{median, quantile_of};
use tailsight_model::Change;
use tailsight_model::quantile::nearest_rank;
use tailsight_report::Flag::{Current, From as FromTime, To};
use tailsight_report::number::duration;
use tailsight_report::{
    Baseline, CohortChange, Fidelity, Forecast, Prediction, Ranks, change_flags,
};

use super::model::{Cohort, Draw, Model, Outcome, Scenario, Unanswered};

const SHARES: [f64; 3] = [0.5, 0.95, 0.99];
/// Simulated requests to spend on one prediction, and the least and the most runs to make of them.
const CENTRAL_RUNS: (usize, usize, usize) = (300_000, 3, 41);
const WIDE_RUNS: (usize, usize, usize) = (1_000_000, 20, 200);
/// Neighbours share a queue, so requests are resampled in so many stretches.
const BLOCKS: usize = 20;
const MIN_LOSS: f64 = 1.05;

/// Where the three figures of an [`Outcome`] are.
pub(super) type Figure = fn(&Outcome) -> &[f64];
pub(super) const LATENCY: Figure = |outcome| &outcome.latency;
pub(super) const TTFT: Figure = |outcome| &outcome.ttft;
const TIME_PER_TOKEN: Figure = |outcome| &outcome.time_per_token;
const FIGURES: [Figure; 3] = [LATENCY, TTFT, TIME_PER_TOKEN];

pub(super) struct Forecaster {
    pub baseline: Baseline,
    /// The central runs without a change.
    pub unchanged: Vec<Outcome>,
    seed: u64,
    requests: usize,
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
        let mut forecaster = Forecaster { baseline, unchanged: Vec::new(), seed, requests };
        let unchanged = forecaster.central(scenario.as_ref(), most);
        let [latency, ttft, time_per_token] =
            FIGURES.map(|figure| fidelity(measured, &unchanged, figure));
        let (latency, throughput_limit) =
            (latency.unwrap_or_default(), scenario.remarks().throughput_limit);
        forecaster.baseline = Baseline { latency, ttft, time_per_token, throughput_limit };
        Ok(Forecaster { unchanged, ..forecaster })
    }

    /// No more than `most` runs.
    pub(super) fn central(&self, scenario: &dyn Scenario, most: usize) -> Vec<Outcome> {
        let runs = 0..self.runs(CENTRAL_RUNS).min(most);
        runs.into_par_iter().map(|nth| scenario.run(self.draw(nth, true))).collect()
    }

    pub(super) fn predict(&self, changes: &[Change], scenario: &dyn Scenario) -> Prediction {
        let central = self.central(scenario, usize::MAX);
        let wide: Vec<[Option<[f64; 3]>; 3]> = (0..self.runs(WIDE_RUNS))
            .into_par_iter()
            .map(|nth| {
                let draw = self.draw(nth, false);
                let (outcome, chosen) = (scenario.run(draw), self.resample(draw));
                FIGURES.map(|figure| ranks(&outcome, figure, chosen.iter().copied()))
            })
            .collect();
        let Baseline { latency, ttft, time_per_token, .. } = &self.baseline;
        let fidelities = [Some(latency), ttft.as_ref(), time_per_token.as_ref()];
        let [latency, ttft, time_per_token] = [0, 1, 2].map(|nth| {
            let spread: Vec<[f64; 3]> = wide.iter().filter_map(|run| run[nth]).collect();
            Some(forecast(typical(&central, FIGURES[nth])?, &spread, fidelities[nth]))
        });
        let latency = latency.unwrap_or_else(|| forecast([0.0; 3], &[], None));
        let remarks = scenario.remarks();
        Prediction {
            change: change_flags(changes),
            latency_ms: latency.predicted_ms,
            interval_ms: latency.interval_ms,
            ttft,
            time_per_token,
            throughput_limit: remarks.throughput_limit,
            is_overloaded: remarks.is_overloaded,
            refused_share: median(central.iter().map(refused_share)),
            defaulted_share: median(central.iter().map(|outcome| outcome.defaulted)),
            cohorts: remarks.cohorts.iter().filter_map(|it| self.compare(it, &central)).collect(),
            unseen: remarks.unseen,
            calibration: remarks.calibration,
            assumptions: remarks.assumptions,
            server_settings: remarks.server_settings,
        }
    }

    fn compare(&self, cohort: &Cohort, changed: &[Outcome]) -> Option<CohortChange> {
        let members = || cohort.members.iter().map(|&member| member as usize);
        let [before, after] = [&self.unchanged[..], changed]
            .map(|runs| middle(runs.iter().filter_map(|run| ranks(run, LATENCY, members()))));
        let (before, after) = (before?, after?);
        Some(CohortChange {
            name: cohort.name.clone(),
            requests: cohort.members.len() as u64,
            baseline_ms: before.into(),
            latency_ms: after.into(),
            loses: (0..2).any(|rank| after[rank] >= MIN_LOSS * before[rank]),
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
    middle(runs.iter().filter_map(|run| ranks(run, figure, 0..figure(run).len())))
}

pub(super) fn refused_share(outcome: &Outcome) -> f64 {
    let refused = outcome.latency.iter().filter(|latency| latency.is_nan()).count();
    refused as f64 / outcome.latency.len().max(1) as f64
}

fn middle(runs: impl Iterator<Item = [f64; 3]>) -> Option<[f64; 3]> {
    let runs: Vec<[f64; 3]> = runs.collect();
    (!runs.is_empty()).then(|| [0, 1, 2].map(|rank| median(runs.iter().map(|run| run[rank]))))
}

fn ranks(
    outcome: &Outcome,
    figure: Figure,
    chosen: impl Iterator<Item = usize>,
) -> Option<[f64; 3]> {
    let weighted = |nth: usize| {
        let value = *figure(outcome).get(nth).filter(|value| !value.is_nan())?;
        Some((value, outcome.weight.get(nth).copied().unwrap_or(1.0)))
    };
    let mut values: Vec<(f64, f64)> = chosen.filter_map(weighted).collect();
    values.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let total = values.iter().map(|&(_, weight)| weight).sum();
    let [p50, p95, p99] = SHARES.map(|share| nearest_rank(values.iter().copied(), total, share));
    Some([p50?, p95?, p99?])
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

/// Why the unchanged run is not reproduced well enough to predict from.
pub(super) fn misfit(baseline: &Baseline, requests: u64) -> Option<String> {
    // Each with the error allowed, and the requests that make it more than a few freaks.
    const LIMITS: [(&str, f64, u64); 3] = [("p50", 0.2, 0), ("p95", 0.3, 100), ("p99", 0.5, 400)];
    let (measured, simulated) = (baseline.latency.measured_ms, baseline.latency.simulated_ms?);
    let pairs = measured.all().into_iter().zip(simulated.all());
    pairs.zip(LIMITS).find_map(|((measured, simulated), (rank, allowed, least))| {
        (requests >= least && (simulated - measured).abs() > allowed * measured).then(|| {
            format!(
                "The model does not reproduce the unchanged run: its {rank} is {}, and the real one \
                 {}. A setting may be wrong (correct it with {Current}), the settings may have \
                 changed meanwhile (choose a stretch with {FromTime} and {To}), the traces may be a \
                 sample, or a log may be stamped at each request's end.",
                duration(simulated),
                duration(measured)
            )
        })
    })
}
