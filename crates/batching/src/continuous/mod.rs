//! The scheduler of a server that generates tokens step by step. Not part of the public API: it
//! may change in any release.
//!
//! The caller offers sequences at any time, and otherwise alternates between [`Scheduler::plan`],
//! which says what the next step computes, and [`Scheduler::complete`], once it has been computed.

#![allow(missing_docs)]

mod line;
mod scheduler;
#[cfg(test)]
mod tests;

pub use scheduler::Scheduler;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Sequences join and leave at any step.
    Continuous,
    /// Nobody joins while others generate. Each leaves when it is done.
    Static,
    /// As `Static`, but each keeps its row, and its reply, until the longest is done.
    Padded,
}

/// `None` is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub mode: Mode,
    /// Sequences that run at once.
    pub slots: Option<u32>,
    /// Prompt and output tokens of all that run.
    pub kv_tokens: Option<u64>,
    /// Tokens that one step computes. A longer prompt is prefilled in chunks.
    pub step_tokens: Option<u32>,
    /// Sequences that may wait for room.
    pub max_queue: Option<u32>,
    /// Urgent sequences that may be admitted in a row while an ordinary one waits.
    pub max_overtakes: Option<u32>,
    /// Tokens that each sequence verifies in a step, besides its own.
    pub draft_tokens: u32,
}

impl Limits {
    pub const NONE: Limits = Limits {
        mode: Mode::Continuous,
        slots: None,
        kv_tokens: None,
        step_tokens: None,
        max_queue: None,
        max_overtakes: None,
        draft_tokens: 0,
    };
}

/// Lengths are in tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    /// The caller's name for it.
    pub key: usize,
    pub prompt: u32,
    /// The start of the prompt, which need not be computed.
    pub cached: u32,
    pub output: u32,
    pub is_urgent: bool,
}

/// One sequence's part in a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Work {
    pub key: usize,
    /// Those that the step computes.
    pub tokens: u32,
    /// Those that come before them.
    pub context: u32,
    /// Output tokens still to come.
    pub left: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Step {
    pub decoding: Vec<Work>,
    /// Chunks of prompts, and of what a preempted sequence had computed.
    pub prefilling: Vec<Work>,
    /// Rows of a padded batch that are done.
    pub padding: Vec<Work>,
    /// Evicted to make room for this step. They are admitted again before anybody else.
    pub preempted: Vec<usize>,
}

/// The keys of the sequences that a step took to their first token, and to their end.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub first_tokens: Vec<usize>,
    pub finished: Vec<usize>,
}
