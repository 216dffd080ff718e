//! One first-in, first-out queue, which knows at all times what its next batch would be.

use std::collections::VecDeque;
use std::time::Duration;

use crate::{Job, Policy};

#[derive(Clone, Debug)]
pub(crate) struct Lane<T> {
    jobs: VecDeque<Job<T>>,
    front: Front,
    /// Each waiting job's deadline that no later job undercuts, so the earliest is first.
    deadlines: VecDeque<Duration>,
}

/// The longest run of jobs, from the oldest, that fits in one batch.
#[derive(Clone, Copy, Debug, Default)]
struct Front {
    n_jobs: usize,
    rows: u64,
    longest: u32,
    is_full: bool,
}

impl Front {
    fn extend<T>(&mut self, job: &Job<T>, policy: &Policy) {
        let (rows, longest) = (self.rows + u64::from(job.rows), self.longest.max(job.longest()));
        if self.is_full || !policy.allows(rows, longest) {
            self.is_full = true;
            return;
        }
        let is_full = !policy.allows(rows + 1, longest);
        *self = Self { n_jobs: self.n_jobs + 1, rows, longest, is_full };
    }
}

impl<T> Lane<T> {
    pub fn new() -> Self {
        Self { jobs: VecDeque::new(), front: Front::default(), deadlines: VecDeque::new() }
    }

    pub fn push(&mut self, job: Job<T>, policy: &Policy) {
        self.front.extend(&job, policy);
        self.append(job);
    }

    pub fn oldest_arrival(&self) -> Option<Duration> {
        self.jobs.front().map(|job| job.arrived)
    }

    /// When the lane is ready, if nothing more arrives.
    pub fn ready_at(&self, policy: &Policy) -> Option<Duration> {
        let window_end = self.oldest_arrival()?.saturating_add(policy.window);
        let is_urgent = self.has_deadline_by(window_end);
        Some(if self.front.is_full || is_urgent { Duration::ZERO } else { window_end })
    }

    pub fn take_batch(&mut self, policy: &Policy, into: &mut Vec<Job<T>>) {
        for _ in 0..self.front.n_jobs {
            into.extend(self.pop());
        }
        self.measure_front(policy);
    }

    pub fn take_expired(&mut self, now: Duration, policy: &Policy, into: &mut Vec<Job<T>>) {
        if !self.has_deadline_by(now) {
            return;
        }
        // When all jobs have the same timeout they expire from the front, and nothing is searched.
        while self.jobs.front().is_some_and(|job| job.has_expired(now)) {
            into.extend(self.pop());
        }
        if self.has_deadline_by(now) {
            self.take_where(|job| job.has_expired(now), policy, into);
        } else {
            self.measure_front(policy);
        }
    }

    pub fn take_where(
        &mut self,
        is_taken: impl Fn(&Job<T>) -> bool,
        policy: &Policy,
        into: &mut Vec<Job<T>>,
    ) {
        self.deadlines.clear();
        for _ in 0..self.jobs.len() {
            match self.jobs.pop_front() {
                Some(job) if !is_taken(&job) => self.append(job),
                taken => into.extend(taken),
            }
        }
        self.measure_front(policy);
    }

    fn has_deadline_by(&self, time: Duration) -> bool {
        self.deadlines.front().is_some_and(|&earliest| earliest <= time)
    }

    fn append(&mut self, job: Job<T>) {
        if let Some(deadline) = job.deadline {
            while self.deadlines.back().is_some_and(|&last| last > deadline) {
                self.deadlines.pop_back();
            }
            self.deadlines.push_back(deadline);
        }
        self.jobs.push_back(job);
    }

    fn pop(&mut self) -> Option<Job<T>> {
        let job = self.jobs.pop_front()?;
        if job.deadline.as_ref() == self.deadlines.front() {
            self.deadlines.pop_front();
        }
        Some(job)
    }

    fn measure_front(&mut self, policy: &Policy) {
        self.front = Front::default();
        for job in &self.jobs {
            self.front.extend(job, policy);
            if self.front.is_full {
                break;
            }
        }
    }
}
