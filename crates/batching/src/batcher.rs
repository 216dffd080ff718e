//! The state machine: admits jobs to lanes, and chooses the lane that goes next.

use std::time::Duration;

use crate::lane::Lane;
use crate::{Job, Policy, Refusal, Refused};

/// The waiting jobs of one model, batched by a [`Policy`].
///
/// [`offer`](Self::offer) each job as it arrives, and call [`next`](Self::next) whenever a worker
/// is free. Every job comes back exactly once: refused, expired, withdrawn or in a batch. The
/// times passed in should never decrease. Once its queues have grown, it does not allocate.
#[derive(Clone, Debug)]
pub struct Batcher<T> {
    policy: Policy,
    lanes: Vec<Lane<T>>,
    /// For each priority, how many batches in a row went ahead of one that it had ready.
    passed_over: Vec<u32>,
    n_waiting: usize,
}

/// What a free worker should do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub enum Next {
    /// Run the jobs in the buffer as one batch.
    Batch,
    /// The jobs in the buffer missed their deadlines. Fail them, and ask again.
    Expired,
    /// Ask again at this time, or after the next offer.
    WaitUntil(Duration),
    /// Nothing is waiting. Ask again after the next offer.
    Idle,
}

impl<T> Batcher<T> {
    /// A batcher with no jobs.
    pub fn new(policy: Policy) -> Self {
        let levels = usize::from(policy.priorities);
        let lanes = (0..levels * policy.lanes_per_priority()).map(|_| Lane::new()).collect();
        Self { policy, lanes, passed_over: vec![0; levels], n_waiting: 0 }
    }

    /// Queues a job that arrives at `now`, or hands it back.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tailsight_batching::{Batcher, Job, Policy, Refusal};
    /// let now = Duration::ZERO;
    /// let mut batcher = Batcher::new(Policy::new(8, Duration::ZERO).max_queue(1));
    /// assert!(batcher.offer(now, Job::new("first")).is_ok());
    /// let refused = batcher.offer(now, Job::new("second")).unwrap_err();
    /// assert_eq!((refused.job.item, refused.reason), ("second", Refusal::QueueFull));
    /// ```
    pub fn offer(&mut self, now: Duration, mut job: Job<T>) -> Result<(), Refused<T>> {
        if let Some(reason) = self.refusal(now, &job) {
            return Err(Refused { job, reason });
        }
        job.arrived = now;
        self.lanes[self.policy.lane_of(job.priority, job.longest())].push(job, &self.policy);
        self.n_waiting += 1;
        Ok(())
    }

    /// Decides what a worker that is free at `now` should do. Clears `jobs`, then fills it with
    /// the batch, oldest first, or with the jobs that expired.
    pub fn next(&mut self, now: Duration, jobs: &mut Vec<Job<T>>) -> Next {
        self.expire(now, jobs);
        if !jobs.is_empty() {
            return Next::Expired;
        }
        let Some((level, lane)) = self.choose(now) else {
            let soonest = self.lanes.iter().filter_map(|lane| lane.ready_at(&self.policy)).min();
            return soonest.map_or(Next::Idle, Next::WaitUntil);
        };
        for other in 0..self.passed_over.len() {
            let is_passed_over = other != level && self.ready_lane(other, now).is_some();
            let passes = &mut self.passed_over[other];
            *passes = if is_passed_over { passes.saturating_add(1) } else { 0 };
        }
        self.lanes[lane].take_batch(&self.policy, jobs);
        self.n_waiting -= jobs.len();
        Next::Batch
    }

    /// Clears `jobs`, then moves into it the jobs whose deadline has passed. [`next`](Self::next)
    /// does so too; call this to free their places in the queue while every worker is busy.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tailsight_batching::{Batcher, Job, Policy};
    /// let ms = Duration::from_millis;
    /// let mut batcher = Batcher::new(Policy::new(8, ms(5)));
    /// batcher.offer(ms(0), Job::new("impatient").deadline(ms(50))).unwrap();
    /// let mut expired = Vec::new();
    /// batcher.expire(ms(50), &mut expired);
    /// assert_eq!((expired[0].item, batcher.len()), ("impatient", 0));
    /// ```
    pub fn expire(&mut self, now: Duration, jobs: &mut Vec<Job<T>>) {
        jobs.clear();
        for lane in &mut self.lanes {
            lane.take_expired(now, &self.policy, jobs);
        }
        self.n_waiting -= jobs.len();
    }

    /// Clears `jobs`, then moves into it the jobs that nobody wants any more. It looks at every
    /// waiting job.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tailsight_batching::{Batcher, Job, Policy};
    /// let mut batcher = Batcher::new(Policy::new(8, Duration::ZERO));
    /// batcher.offer(Duration::ZERO, Job::new(17)).unwrap();
    /// batcher.withdraw(|&id| id == 17, &mut Vec::new());
    /// assert!(batcher.is_empty());
    /// ```
    pub fn withdraw(&mut self, is_unwanted: impl Fn(&T) -> bool, jobs: &mut Vec<Job<T>>) {
        jobs.clear();
        for lane in &mut self.lanes {
            lane.take_where(|job| is_unwanted(&job.item), &self.policy, jobs);
        }
        self.n_waiting -= jobs.len();
    }

    /// How many jobs are waiting.
    pub fn len(&self) -> usize {
        self.n_waiting
    }

    /// Whether no job is waiting.
    pub fn is_empty(&self) -> bool {
        self.n_waiting == 0
    }

    pub(crate) fn is_full(&self) -> bool {
        self.n_waiting >= self.policy.max_queue
    }

    fn refusal(&self, now: Duration, job: &Job<T>) -> Option<Refusal> {
        if !self.policy.allows(job.rows.into(), job.longest()) {
            Some(Refusal::TooLarge)
        } else if job.has_expired(now) {
            Some(Refusal::Expired)
        } else {
            self.is_full().then_some(Refusal::QueueFull)
        }
    }

    /// The priority and lane that go next: the most starved priority, or else the most urgent.
    fn choose(&self, now: Duration) -> Option<(usize, usize)> {
        let starvation = |level: usize| {
            let passes = self.passed_over[level];
            self.policy.starvation_guard.and_then(|limit| passes.checked_sub(limit))
        };
        // Reversed, because the last of equal maxima wins.
        (0..self.passed_over.len())
            .rev()
            .filter_map(|level| Some((level, self.ready_lane(level, now)?)))
            .max_by_key(|&(level, _)| starvation(level))
    }

    /// Of one priority's ready lanes, the one with the oldest job.
    fn ready_lane(&self, level: usize, now: Duration) -> Option<usize> {
        let n_lanes = self.policy.lanes_per_priority();
        (level * n_lanes..(level + 1) * n_lanes)
            .filter(|&lane| self.lanes[lane].ready_at(&self.policy).is_some_and(|at| at <= now))
            .min_by_key(|&lane| self.lanes[lane].oldest_arrival())
    }
}
