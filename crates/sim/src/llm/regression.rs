//! The price of each term of a step, from the observations.
//!
//! Errors are relative, and an observation far from the rest counts for little. Weak priors settle
//! what the observations leave open: the finer terms are taken to be absent, and a second sequence
//! to cost as much as the first.

use tailsight_model::quantile::closest_quantile;

use super::cost::{
    ATTENTION, CONTEXT, LOG_ROWS, PREFILL_STEP, PREFILL_TOKEN, ROW, STEP, TERMS, Terms,
};
use super::observations::Observation;
use super::record::mean;
use crate::least_squares;

/// The recorded times are never trusted further than this, however well they fit.
const LEAST_NOISE: f64 = 0.01;
/// In units of the noise: the error at which an observation counts for half.
const HALF_TRUST: f64 = 2.5;
/// A normal distribution's standard deviation over its median absolute deviation.
pub(super) const MAD_TO_SIGMA: f64 = 1.4826;

pub(super) type Equations = least_squares::Equations<TERMS>;

/// The priors, and no price on a term, keep the finer terms small.
pub(super) fn solve(equations: &Equations) -> Terms {
    Terms(equations.solve(Some(PREFILL_STEP), 0.0))
}

/// The sizes against which a prior counts as weak.
#[derive(Clone, Copy, Debug)]
pub(super) struct Scales {
    /// Seconds of a step, and of a prefill for each token.
    step: f64,
    prefill_token: f64,
    /// Every step had the same rows, so only the prior can divide their cost among them.
    is_one_size: bool,
    /// Tokens before a decoded token, and before a prefilled one.
    context: f64,
    prefill_context: f64,
}

impl Scales {
    pub(super) fn of(observations: &[Observation], step: f64, is_one_size: bool) -> Scales {
        let ratio = |is_prefill: bool, ratio: fn(&Observation) -> f64| {
            let own =
                observations.iter().filter(|observation| observation.is_prefill == is_prefill);
            closest_quantile(own.map(ratio).filter(|ratio| ratio.is_finite() && *ratio > 0.0), 0.5)
        };
        let context = |at: &Observation| at.terms.0[CONTEXT] / (at.terms.0[STEP] + at.terms.0[ROW]);
        let before = |at: &Observation| at.terms.0[ATTENTION] / at.terms.0[PREFILL_TOKEN];
        Scales {
            step,
            is_one_size,
            prefill_token: ratio(true, |at| at.took / at.terms.0[PREFILL_TOKEN]).unwrap_or(step),
            context: ratio(false, context).unwrap_or(1.0),
            prefill_context: ratio(true, before).unwrap_or(1.0),
        }
    }

    /// `row_share` is what a further row is expected to cost, as a share of the first.
    pub(super) fn priors(&self, row_share: f64) -> Equations {
        let mut priors = Equations::EMPTY;
        let mut expect_zero = |weights: &[(usize, f64)], within: f64| {
            let mut terms = Terms::default();
            weights.iter().for_each(|&(term, weight)| terms.0[term] = weight);
            priors.add(&terms.0, 0.0, within.powi(-2));
        };
        let leeway = if self.is_one_size { 0.01 } else { 1.0 };
        expect_zero(&[(ROW, 1.0), (STEP, -row_share)], leeway * self.step);
        expect_zero(&[(LOG_ROWS, 1.0)], 0.1 * self.step);
        expect_zero(&[(CONTEXT, self.context)], 0.1 * self.step);
        expect_zero(&[(PREFILL_STEP, 1.0)], 0.5 * self.step);
        expect_zero(&[(ATTENTION, self.prefill_context)], 0.1 * self.prefill_token);
        priors
    }
}

/// What it took over what `prices` give.
pub(super) fn slowdown(observation: &Observation, prices: &Terms) -> f64 {
    observation.took / prices.dot(&observation.terms).max(observation.took * 1e-3)
}

/// The usual relative error of the decodes and of the prefills.
pub(super) fn noise(observations: &[Observation], prices: &Terms) -> [f64; 2] {
    [false, true].map(|is_prefill| {
        let own = observations.iter().filter(|observation| observation.is_prefill == is_prefill);
        let errors = own.map(|observation| slowdown(observation, prices).ln().abs());
        (MAD_TO_SIGMA * closest_quantile(errors, 0.5).unwrap_or(0.0)).max(LEAST_NOISE)
    })
}

/// The mean relative error of the decodes and of the prefills, each counted up to a half.
pub(super) fn mean_errors(observations: &[Observation], prices: &Terms) -> [f64; 2] {
    [false, true].map(|is_prefill| {
        let own = observations.iter().filter(|observation| observation.is_prefill == is_prefill);
        mean(own.map(|observation| slowdown(observation, prices).ln().abs().min(0.5)))
    })
}

/// For each observation, its weight given the last `prices`, if there are any yet.
pub(super) fn weights(observations: &[Observation], prices: Option<&Terms>) -> Vec<f64> {
    let noise = prices.map_or([0.1; 2], |prices| noise(observations, prices));
    let weight = |observation: &Observation| {
        let slowdown = prices.map_or(1.0, |prices| slowdown(observation, prices));
        let noise = noise[usize::from(observation.is_prefill)];
        let trust = 1.0 / (1.0 + (slowdown.ln() / (HALF_TRUST * noise)).powi(2));
        trust / (noise * observation.took / slowdown.clamp(0.5, 2.0)).powi(2)
    };
    observations.iter().map(weight).collect()
}

pub(super) fn refit(observations: &[Observation], scales: &Scales, last: Option<&Terms>) -> Terms {
    let mut equations = scales.priors(1.0);
    for (observation, weight) in observations.iter().zip(weights(observations, last)) {
        equations.add(&observation.terms.0, observation.took, weight);
    }
    solve(&equations)
}
