//! The batcher behind a lock, on the real clock.
//!
//! Workers wait on a condition variable, since tokio's timer would round a window up to whole
//! milliseconds. Jobs are answered and dropped only after the lock is released.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tailsight_instrument::Stage;
use tokio::sync::oneshot;

use super::Failure;
use crate::{Batcher, Job, Next, Policy, Refusal};

pub(super) struct Queue<I, O> {
    origin: Instant,
    state: Mutex<State<I, O>>,
    changed: Condvar,
}

struct State<I, O> {
    batcher: Batcher<Entry<I, O>>,
    /// Withdrawn jobs are swept out together, so that a burst of time-outs costs one pass.
    n_withdrawn: usize,
    is_closed: bool,
}

pub(super) struct Entry<I, O> {
    pub input: I,
    pub reply: oneshot::Sender<Result<O, Failure>>,
    pub claim: Claim,
}

/// A job's wait. Whoever takes it decides the job's fate: a worker, or the caller who gives up.
#[derive(Clone)]
pub(super) struct Claim(Arc<Mutex<Option<Stage>>>);

impl Claim {
    pub fn take(&self) -> Option<Stage> {
        lock(&self.0).take()
    }
}

/// The caller's end of a job. Dropping it withdraws the job.
pub(super) struct Ticket<'a, I, O> {
    queue: &'a Queue<I, O>,
    reply: oneshot::Receiver<Result<O, Failure>>,
    claim: Claim,
}

impl<I, O> Ticket<'_, I, O> {
    pub async fn outcome(&mut self) -> Result<O, Failure> {
        (&mut self.reply).await.unwrap_or(Err(Failure::Panicked))
    }
}

impl<I, O> Drop for Ticket<'_, I, O> {
    fn drop(&mut self) {
        if let Some(waiting) = self.claim.take() {
            waiting.cancel();
            lock(&self.queue.state).n_withdrawn += 1;
        }
    }
}

impl<I, O> Queue<I, O> {
    pub fn new(policy: Policy) -> Self {
        let state = State { batcher: Batcher::new(policy), n_withdrawn: 0, is_closed: false };
        Self { origin: Instant::now(), state: Mutex::new(state), changed: Condvar::new() }
    }

    pub fn now(&self) -> Duration {
        self.origin.elapsed()
    }

    pub fn offer(&self, job: Job<I>, waiting: Stage) -> Ticket<'_, I, O> {
        let claim = Claim(Arc::new(Mutex::new(Some(waiting))));
        let (sender, reply) = oneshot::channel();
        let job = job.map(|input| Entry { input, reply: sender, claim: claim.clone() });

        let mut state = lock(&self.state);
        let mut withdrawn = Vec::new();
        // Workers sweep too, but not while the model hangs.
        if state.batcher.is_full() || state.n_withdrawn > state.batcher.len() / 2 {
            state.sweep(&mut withdrawn);
        }
        let admission = state.batcher.offer(self.now(), job);
        drop(state);
        match admission {
            Ok(()) => self.changed.notify_one(),
            Err(refused) => refuse(refused.job, refused.reason),
        }
        Ticket { queue: self, reply, claim }
    }

    pub fn expire(&self) {
        let mut expired = Vec::new();
        lock(&self.state).batcher.expire(self.now(), &mut expired);
        expired.into_iter().for_each(|job| refuse(job, Refusal::Expired));
    }

    /// Blocks until `jobs` holds a batch, or returns false when the driver is gone.
    pub fn wait_for_batch(&self, jobs: &mut Vec<Job<Entry<I, O>>>) -> bool {
        loop {
            jobs.clear();
            let mut state = lock(&self.state);
            if state.is_closed {
                return false;
            }
            state.sweep(jobs);
            if !jobs.is_empty() {
                continue;
            }
            let now = self.now();
            match state.batcher.next(now, jobs) {
                Next::Batch => {
                    // This worker may have been the only one who watched the other lanes' windows.
                    if !state.batcher.is_empty() {
                        self.changed.notify_one();
                    }
                    return true;
                }
                Next::Expired => {
                    drop(state);
                    jobs.drain(..).for_each(|job| refuse(job, Refusal::Expired));
                }
                Next::WaitUntil(time) => drop(self.changed.wait_timeout(state, time - now)),
                Next::Idle => drop(self.changed.wait(state)),
            }
        }
    }

    pub fn close(&self) {
        lock(&self.state).is_closed = true;
        self.changed.notify_all();
    }
}

impl<I, O> State<I, O> {
    fn sweep(&mut self, withdrawn: &mut Vec<Job<Entry<I, O>>>) {
        if std::mem::take(&mut self.n_withdrawn) > 0 {
            self.batcher.withdraw(|entry| lock(&entry.claim.0).is_none(), withdrawn);
        }
    }
}

fn refuse<I, O>(job: Job<Entry<I, O>>, reason: Refusal) {
    if let Some(waiting) = job.item.claim.take() {
        waiting.fail(reason);
    }
    // The caller may have left.
    let _ = job.item.reply.send(Err(Failure::Refused(reason)));
}

/// No user's code runs under these locks, so a panic elsewhere leaves their data whole.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
