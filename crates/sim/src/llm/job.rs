//! A request as the simulator takes it, and what became of it. Times are in seconds.

use tailsight_batching::Refusal;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Job {
    /// When it was sent. Jobs are listed in this order.
    pub sent: f64,
    /// In a closed loop, what its client waited for before sending it.
    pub follows: Option<Follows>,
    /// Time outside the engine: on the way in, and on the way out for the first and last token.
    pub before: f64,
    pub after_first_token: f64,
    pub after: f64,
    pub instance: u32,
    pub prompt: u32,
    pub cached: u32,
    pub output: u32,
    /// Draft tokens that it verifies in a decode step, and those of them that it keeps, as means.
    pub drafted: f64,
    pub accepted: f64,
    pub is_urgent: bool,
    /// Factors on the cost of the steps that it has a part in.
    pub prefill_slowdown: f64,
    pub decode_slowdown: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Follows {
    /// It is sent once this many requests have ended: at least 1, and no more than come before it.
    pub replies: usize,
    pub pause: f64,
}

impl Job {
    pub fn new(sent: f64, prompt: u32, output: u32) -> Job {
        Job {
            sent,
            follows: None,
            before: 0.0,
            after_first_token: 0.0,
            after: 0.0,
            instance: 0,
            prompt,
            cached: 0,
            output,
            drafted: 0.0,
            accepted: 0.0,
            is_urgent: false,
            prefill_slowdown: 1.0,
            decode_slowdown: 1.0,
        }
    }

    /// When it reaches the engine.
    pub(super) fn arrival(&self) -> f64 {
        self.sent + self.before
    }

    pub(super) fn decode_steps(&self) -> f64 {
        f64::from(self.output.saturating_sub(1)) / (1.0 + self.accepted)
    }
}

/// A job's way through the engine, counted from its arrival there.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Timing {
    /// When it was first scheduled.
    pub start: f64,
    pub first_token: f64,
    pub end: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct JobOutcome {
    /// When it was sent in the replay.
    pub sent: f64,
    pub timing: Timing,
    pub refusal: Option<Refusal>,
    pub preemptions: u32,
}

impl JobOutcome {
    pub fn latency(&self, job: &Job) -> f64 {
        job.before + self.timing.end + job.after
    }

    pub fn ttft(&self, job: &Job) -> f64 {
        job.before + self.timing.first_token + job.after_first_token
    }
}
