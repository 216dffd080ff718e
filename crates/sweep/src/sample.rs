//! One request of a step, once it has ended.

use tailsight_model::Nanos;

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub due: Nanos,
    /// From `due`, as is `ttft`.
    pub latency: Nanos,
    pub ttft: Option<Nanos>,
    /// The part of both that passed before the client sent it.
    pub lag: Nanos,
    pub output_tokens: Option<u64>,
    pub ending: Ending,
}

impl Sample {
    /// Over tokens, never chunks, and without the first.
    pub(crate) fn time_per_token(&self) -> Option<Nanos> {
        let later_tokens = Nanos::try_from(self.output_tokens?.checked_sub(1)?).ok()?;
        (self.latency - self.ttft?).checked_div(later_tokens)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Succeeded,
    TimedOut,
    Failed,
}
