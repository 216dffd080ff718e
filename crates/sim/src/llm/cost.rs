//! What one step of the engine costs.

use std::ops::{AddAssign, Mul, Sub};

use crate::least_squares;

pub(super) const TERMS: usize = 7;

/// A step with one row.
pub(super) const STEP: usize = 0;
/// Each further row: another sequence, or a draft token.
pub(super) const ROW: usize = 1;
/// The logarithm of the rows, since the first few cost most where they wake further experts.
pub(super) const LOG_ROWS: usize = 2;
/// Each token that the decoding sequences attend to.
pub(super) const CONTEXT: usize = 3;
/// A step with any prefill. It alone may be negative: a GPU that waits for memory computes the
/// first tokens for nothing.
pub(super) const PREFILL_STEP: usize = 4;
pub(super) const PREFILL_TOKEN: usize = 5;
/// Each pair of a prefilled token and one before it.
pub(super) const ATTENTION: usize = 6;

/// How much of each term some steps hold, or the seconds that a unit of each costs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Terms(pub [f64; TERMS]);

impl Terms {
    /// Of one step, without its prefill. A prompt counts as a row.
    pub(super) fn of_rows(rows: f64, context: f64) -> Terms {
        let rows = rows.max(1.0);
        Terms([1.0, rows - 1.0, rows.ln(), context, 0.0, 0.0, 0.0])
    }

    pub(super) fn of_prefill(steps: f64, tokens: f64, attention: f64) -> Terms {
        Terms([0.0, 0.0, 0.0, 0.0, steps, tokens, attention])
    }

    pub(super) fn dot(&self, other: &Terms) -> f64 {
        least_squares::sum(&self.0, &other.0)
    }
}

impl AddAssign for Terms {
    fn add_assign(&mut self, other: Terms) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own += other);
    }
}

impl Sub for Terms {
    type Output = Terms;

    fn sub(mut self, other: Terms) -> Terms {
        self += other * -1.0;
        self
    }
}

impl Mul<f64> for Terms {
    type Output = Terms;

    fn mul(self, factor: f64) -> Terms {
        Terms(self.0.map(|term| term * factor))
    }
}

/// The pairs that `tokens` make with one another and with `context` before them.
pub(super) fn attention(tokens: f64, context: f64) -> f64 {
    tokens * (context + tokens / 2.0)
}

/// All in seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StepCost {
    pub(super) prices: Terms,
    /// The most rows that the recorded steps had.
    pub(super) seen_rows: f64,
    /// Added for each row beyond those.
    pub(super) unseen_row: f64,
}

impl StepCost {
    /// A cost that is linear in the rows and the prefill tokens.
    pub fn linear(step: f64, row: f64, prefill_token: f64) -> StepCost {
        let prices = Terms([step, row, 0.0, 0.0, 0.0, prefill_token, 0.0]);
        StepCost { prices, seen_rows: f64::INFINITY, unseen_row: 0.0 }
    }

    /// Of a step without prefill, whose sequences attend to `context` tokens in all.
    pub fn decode(&self, rows: f64, context: f64) -> f64 {
        self.prices.dot(&Terms::of_rows(rows, context))
            + self.unseen_row * (rows - self.seen_rows).max(0.0)
    }

    /// What prefill adds to a step.
    pub(super) fn prefill(&self, tokens: f64, attention: f64) -> f64 {
        self.prices.dot(&Terms::of_prefill(1.0, tokens, attention)).max(0.0)
    }

    /// Of a step that prefills one whole prompt.
    pub fn prompt(&self, tokens: f64) -> f64 {
        self.decode(1.0, 0.0) + self.prefill(tokens, attention(tokens, 0.0))
    }
}
