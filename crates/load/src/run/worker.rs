//! A thread that sends requests and reads their replies.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use tailsight_net::{Exchange, Failure, FailureKind, grpc, http1};
use tokio::runtime::Runtime;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::watch;
use tokio::task::{LocalSet, spawn_local, yield_now};
use tokio::time::timeout_at;

use super::line;
use super::outcome::{Job, Outcome};
use super::shared::Shared;

pub(super) enum Work {
    /// What the pacer hands over.
    Paced(UnboundedReceiver<Job>),
    /// So many callers of a closed loop.
    Callers(usize),
}

/// A runtime that knows how long it has waited for something to do.
pub(super) struct TimedRuntime {
    runtime: Runtime,
    idle_nanos: Arc<AtomicU64>,
}

impl TimedRuntime {
    pub(super) fn new() -> io::Result<TimedRuntime> {
        let (origin, idle_nanos) = (Instant::now(), Arc::new(AtomicU64::new(0)));
        let now = move || origin.elapsed().as_nanos() as u64;
        let (on_park, on_unpark) = (idle_nanos.clone(), idle_nanos.clone());
        // Each wait adds its end less its start.
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .on_thread_park(move || _ = on_park.fetch_sub(now(), Relaxed))
            .on_thread_unpark(move || _ = on_unpark.fetch_add(now(), Relaxed))
            .build()?;
        Ok(TimedRuntime { runtime, idle_nanos })
    }

    /// Returns the share of the time for which the thread was busy.
    pub(super) fn work(
        self,
        shared: Arc<Shared>,
        work: Work,
        mut abandon: watch::Receiver<()>,
    ) -> f64 {
        let worker = Rc::new(Worker {
            pool: http1::Pool::new(shared.target.connector.clone()),
            channels: grpc::Channels::new(&shared.target.connector),
            line: RefCell::default(),
            shared,
        });
        let began = Instant::now();
        self.runtime.block_on(async {
            let tasks = LocalSet::new();
            match work {
                Work::Paced(jobs) => drop(tasks.spawn_local(take_jobs(worker, jobs))),
                Work::Callers(count) => {
                    (0..count).for_each(|_| drop(tasks.spawn_local(keep_calling(worker.clone()))));
                }
            }
            tokio::select! {
                () = tasks => {}
                _ = abandon.changed() => {}
            }
        });
        1.0 - (self.idle_nanos.load(Relaxed) as f64 / began.elapsed().as_nanos() as f64).min(1.0)
    }
}

struct Worker {
    shared: Arc<Shared>,
    pool: http1::Pool,
    channels: grpc::Channels,
    line: RefCell<Vec<u8>>,
}

async fn take_jobs(worker: Rc<Worker>, mut jobs: UnboundedReceiver<Job>) {
    while let Some(job) = jobs.recv().await {
        spawn_local(InFlight::new(worker.clone(), job).send());
    }
}

async fn keep_calling(worker: Rc<Worker>) {
    let (shared, plan) = (&worker.shared, &worker.shared.plan);
    while !shared.is_stopped() {
        let elapsed = shared.start.elapsed();
        let is_warm_up = elapsed < plan.warm_up;
        let is_one_too_many = |most| shared.measured.fetch_add(1, Relaxed) >= most;
        if plan.duration.is_some_and(|length| elapsed >= plan.warm_up + length)
            || (!is_warm_up && plan.requests.is_some_and(is_one_too_many))
        {
            return;
        }
        let request = shared.make(shared.sent.fetch_add(1, Relaxed), None);
        let job = Job { due: Instant::now(), is_warm_up, request };
        // A call can fail without ever waiting, and the other callers must have their turn.
        if !InFlight::new(worker.clone(), job).send().await {
            yield_now().await;
        }
    }
}

/// A request under way. It is logged when dropped, so that not even an abandoned one is lost.
struct InFlight {
    worker: Rc<Worker>,
    job: Job,
    exchange: Exchange,
    began: Option<Instant>,
    ended: Option<Instant>,
    failure: Option<Failure>,
}

impl InFlight {
    fn new(worker: Rc<Worker>, job: Job) -> InFlight {
        let exchange = Exchange::new(worker.shared.target.reading());
        let failure = Some(FailureKind::Cancelled.because(""));
        InFlight { worker, job, exchange, began: None, ended: None, failure }
    }

    /// Says whether it succeeded.
    async fn send(mut self) -> bool {
        self.began = Some(Instant::now());
        let deadline = self.job.due + self.worker.shared.plan.timeout;
        let outcome = timeout_at(deadline.into(), self.call()).await;
        let outcome = outcome.unwrap_or_else(|_| Err(FailureKind::Timeout.because("")));
        self.ended = Some(outcome.as_ref().map_or_else(|_| Instant::now(), |ended| *ended));
        self.failure = outcome.and_then(|ended| self.exchange.reply.finish(ended)).err();
        self.failure.is_none()
    }

    async fn call(&mut self) -> Result<Instant, Failure> {
        let InFlight { worker, job: Job { request, .. }, exchange, .. } = self;
        worker.shared.target.builder.send(request, (&worker.pool, &worker.channels), exchange).await
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        let ended = self.ended.unwrap_or_else(Instant::now);
        self.exchange.end_step(ended);
        let outcome = Outcome {
            job: &self.job,
            exchange: &self.exchange,
            lag: self.began.unwrap_or(ended) - self.job.due,
            ended,
            failure: self.failure.as_ref(),
        };
        let (shared, mut line) = (&self.worker.shared, self.worker.line.borrow_mut());
        line.clear();
        line::write(&mut line, &outcome, shared);
        let mut stats = shared.stats();
        stats.add(&outcome, &line);
        stats.newly_ended.extend(outcome.to_ended(shared.start));
        shared.ended.fetch_add(1, Relaxed);
    }
}
