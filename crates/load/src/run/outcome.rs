//! A request that is due, and what became of it.

use std::time::{Duration, Instant};

use tailsight_net::{Exchange, Failure, FailureKind};

use crate::request::Request;
use crate::{Ended, Ending};

pub(super) struct Job {
    pub due: Instant,
    pub is_warm_up: bool,
    pub request: Request,
}

/// A request that has ended, one way or another.
pub(super) struct Outcome<'a> {
    pub job: &'a Job,
    pub exchange: &'a Exchange,
    /// From the time at which it was due until the client turned to it.
    pub lag: Duration,
    pub ended: Instant,
    pub failure: Option<&'a Failure>,
}

impl Outcome<'_> {
    pub(super) fn to_ended(&self, start: Instant) -> Option<Ended> {
        let (due, reply) = (self.job.due, &self.exchange.reply);
        let ending = match self.failure.map(|failure| failure.kind) {
            None => Ending::Succeeded,
            Some(FailureKind::Cancelled) => return None,
            Some(FailureKind::Timeout) => Ending::TimedOut,
            Some(_) => Ending::Failed,
        };
        Some(Ended {
            due: due - start,
            lag: self.lag,
            ttft: reply.chunks.first().map(|&first| first - due),
            latency: self.ended - due,
            output_tokens: reply.numbers.output_tokens(),
            ending,
        })
    }
}
