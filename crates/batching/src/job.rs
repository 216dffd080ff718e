//! A unit of work, and the reasons for turning one away.

use std::error::Error;
use std::fmt;
use std::time::Duration;

/// An item to be batched, with what a [`Policy`](crate::Policy) needs to know about it.
///
/// ```
/// use tailsight_batching::Job;
///
/// let job = Job::new(["two", "sentences"]).rows(2).length(14).priority(1);
/// assert_eq!(job.item.len(), 2);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Job<T> {
    /// The caller's own value.
    pub item: T,
    pub(crate) length: Option<u32>,
    pub(crate) rows: u32,
    pub(crate) priority: u8,
    pub(crate) deadline: Option<Duration>,
    pub(crate) arrived: Duration,
}

impl<T> Job<T> {
    /// A job of one row of length 1, with priority 0 and no deadline.
    pub fn new(item: T) -> Self {
        Self { item, length: None, rows: 1, priority: 0, deadline: None, arrived: Duration::ZERO }
    }

    /// The length of its longest row, in tokens or whatever else the model pads.
    pub fn length(mut self, length: u32) -> Self {
        self.length = Some(length);
        self
    }

    /// How many rows of a batch it takes (at least 1), as when a client sends several inputs at
    /// once. A job is never split. In a trace it counts as one row.
    pub fn rows(mut self, rows: u32) -> Self {
        self.rows = rows.max(1);
        self
    }

    /// Its priority; 0 is the most urgent.
    pub fn priority(mut self, priority: u8) -> Self {
        self.priority = priority;
        self
    }

    /// The time at which it expires, if its batch has not started by then. A lane does not wait
    /// for a window that would outlast a deadline.
    pub fn deadline(mut self, at: Duration) -> Self {
        self.deadline = Some(at);
        self
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn map<U>(self, wrap: impl FnOnce(T) -> U) -> Job<U> {
        let Self { item, length, rows, priority, deadline, arrived } = self;
        Job { item: wrap(item), length, rows, priority, deadline, arrived }
    }

    /// A length that was not given counts as 1, but is not reported in traces.
    pub(crate) fn longest(&self) -> u32 {
        self.length.unwrap_or(1)
    }

    pub(crate) fn has_expired(&self, now: Duration) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= now)
    }
}

/// Why a job will not run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// As many jobs are waiting as the policy allows.
    QueueFull,
    /// Alone, it exceeds the maximum batch size or the token budget.
    TooLarge,
    /// Its deadline has passed.
    Expired,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::QueueFull => "the queue is full",
            Self::TooLarge => "the job exceeds the maximum batch size or the token budget",
            Self::Expired => "the deadline passed before the job could start",
        })
    }
}

impl Error for Refusal {}

/// A job that was not admitted.
#[derive(Debug)]
#[non_exhaustive]
pub struct Refused<T> {
    /// The job, as it was offered.
    pub job: Job<T>,
    /// Why it was refused.
    pub reason: Refusal,
}
