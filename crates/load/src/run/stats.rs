//! The counts and histograms of a run, and the lines that are not yet on disk.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tailsight_net::{Failure, FailureKind};
use tailsight_report::LoadCounts;

use super::outcome::Outcome;
use crate::{Ended, Latencies};

/// Workers never wait for the disk. If it stalls for this much, the run ends.
pub(super) const MAX_UNWRITTEN_BYTES: usize = 256 << 20;

/// Only `all_ok`, `all_failed`, `new_failures` and `newly_ended` include the warm-up.
#[derive(Default)]
pub(super) struct Stats {
    pub unwritten: Vec<u8>,
    pub all_ok: u64,
    pub all_failed: u64,
    /// The first of each kind, until they are shown.
    pub new_failures: Vec<Failure>,
    pub newly_ended: Vec<Ended>,
    pub failures: BTreeMap<FailureKind, u64>,
    pub counts: LoadCounts,
    pub latency: Latencies,
    pub ok_latency: Latencies,
    pub ttft: Latencies,
    pub lag: Latencies,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub chunks: u64,
    pub last_end: Option<Instant>,
    pub unsent: u64,
    /// Whether a request had to wait because too many were in flight.
    pub was_full: bool,
    /// The most by which the monitor overslept: a sign that the whole client was stopped.
    pub longest_pause: Duration,
}

impl Stats {
    pub(super) fn note_pause(&mut self, pause: Duration) {
        self.longest_pause = self.longest_pause.max(pause);
    }

    pub(super) fn add(&mut self, outcome: &Outcome, line: &[u8]) {
        let Outcome { job, failure, .. } = outcome;
        self.unwritten.extend_from_slice(line);
        *if failure.is_none() { &mut self.all_ok } else { &mut self.all_failed } += 1;
        if let Some(failure) = failure {
            if !self.failures.contains_key(&failure.kind) {
                self.new_failures.push(Failure::clone(failure));
            }
            *self.failures.entry(failure.kind).or_default() += u64::from(!job.is_warm_up);
        }
        if job.is_warm_up {
            self.counts.warm_up += 1;
            return;
        }
        self.counts.total += 1;
        *match failure.map(|failure| failure.kind) {
            None => &mut self.counts.ok,
            Some(FailureKind::Timeout) => &mut self.counts.timed_out,
            Some(FailureKind::Cancelled) => &mut self.counts.cancelled,
            Some(_) => &mut self.counts.failed,
        } += 1;
        self.last_end = self.last_end.max(Some(outcome.ended));
        // A refusal is quick, and must not improve a percentile. A timeout took at least its time.
        let is_timed = failure
            .is_none_or(|it| matches!(it.kind, FailureKind::Timeout | FailureKind::Cancelled));
        if is_timed {
            self.latency.add(outcome.ended - job.due);
        }
        self.lag.add(outcome.lag);
        if failure.is_none() {
            self.ok_latency.add(outcome.ended - job.due);
        }
        let reply = &outcome.exchange.reply;
        if let Some(&first_token) = reply.chunks.first().filter(|_| is_timed) {
            self.ttft.add(first_token - job.due);
        }
        self.chunks += reply.chunks.len() as u64;
        let add = |sum: &mut Option<u64>, tokens: Option<u64>| {
            *sum = tokens.map(|tokens| tokens.saturating_add(sum.unwrap_or(0))).or(*sum);
        };
        add(&mut self.input_tokens, reply.numbers.input_tokens());
        add(&mut self.output_tokens, reply.numbers.output_tokens());
    }
}
