//! One run, from its first request to its summary.
//!
//! ```text
//! pacer --job--> workers --line--> ledger <--every 100 ms-- watcher --> folder, progress
//! ```

mod folder;
mod ledger;
mod limits;
mod line;
mod pacer;
mod schedule;
mod validity;
mod watcher;
mod worker;

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use tailsight_model::Nanos;
use tokio::sync::mpsc::unbounded_channel;

use self::folder::Folder;
pub use self::folder::check_unused;
use self::ledger::Ledger;
use self::watcher::Watcher;
use self::worker::{Engine, Work};
use crate::request::Request;
use crate::{Arrivals, Control, Error, Plan, Progress, Replayed, Summary, Target};

const TICK: Duration = Duration::from_millis(100);
/// Time for an open loop's threads to start, and for its first requests to be made.
const HEAD_START: Duration = Duration::from_millis(20);

/// What the threads of a run have in common.
struct Shared {
    target: Target,
    plan: Plan,
    /// The first half of every id.
    run_id: u64,
    start: Instant,
    /// The wall clock at `start`.
    wall_ns: Nanos,
    length: Option<Duration>,
    sent: AtomicU64,
    ended: AtomicU64,
    /// The requests that a closed loop has claimed after its warm-up.
    measured: AtomicU64,
    stopped: AtomicBool,
    ledger: Mutex<Ledger>,
}

/// Returns when every request has ended. `watch` is called on this thread.
pub fn run(
    target: &Target,
    plan: &Plan,
    mut watch: impl FnMut(&Progress) -> Control,
) -> Result<Summary, Error> {
    plan.check()?;
    let callers = if let Arrivals::Concurrency(callers) = plan.arrivals { callers } else { 0 };
    limits::allow_files(plan.max_in_flight.max(callers) as u64);
    let engines = (0..plan.threads).map(|_| Engine::new()).collect::<Result<Vec<_>, _>>();
    let engines = engines.map_err(Error::Setup)?;
    let folder = Folder::create(&plan.out, target.name(), target.model())?;
    let shared = &Arc::new(Shared::new(target, plan));
    let mut watcher = Watcher::new(shared, folder);

    let busy = thread::scope(|scope| {
        let (abandon, abandoned) = tokio::sync::watch::channel(());
        // Nothing is sent on it: it closes when the last worker has ended.
        let (working, finished) = mpsc::channel::<()>();
        let (mut workers, mut inboxes) = (Vec::new(), Vec::new());
        for (nth, engine) in engines.into_iter().enumerate() {
            let (inbox, jobs) = unbounded_channel();
            inboxes.push(inbox);
            let work = match callers {
                0 => Work::Paced(jobs),
                _ => Work::Callers((callers + nth) / plan.threads),
            };
            let (working, abandoned) = (working.clone(), abandoned.clone());
            workers.push(scope.spawn(move || {
                let _working = working;
                engine.work(shared.clone(), work, abandoned)
            }));
        }
        drop(working);
        let pacer = scope.spawn(move || pacer::pace(shared, inboxes));
        loop {
            let wakes_at = Instant::now() + TICK;
            let is_over = finished.recv_timeout(TICK) == Err(RecvTimeoutError::Disconnected);
            shared.ledger().note_pause(wakes_at.elapsed());
            let is_sending = !is_over
                && !shared.is_stopped()
                && if callers == 0 { !pacer.is_finished() } else { shared.has_calls_left() };
            let control = watcher.tick(is_sending).map(|progress| watch(&progress));
            if !matches!(control, Ok(Control::Continue)) {
                shared.stopped.store(true, Relaxed);
                pacer.thread().unpark();
                watcher.stopped_at = watcher.stopped_at.or(is_sending.then(Instant::now));
            }
            // Returning drops `abandon`, which the workers take for the same.
            if control? == Control::Abandon {
                abandon.send_replace(());
            }
            if is_over {
                let join = |worker: thread::ScopedJoinHandle<f64>| {
                    worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                };
                return Ok::<_, Error>(workers.into_iter().map(join).fold(0.0, f64::max));
            }
        }
    })?;
    watcher.finish(busy)
}

impl Shared {
    fn new(target: &Target, plan: &Plan) -> Shared {
        let length = schedule::length(plan);
        let is_closed = matches!(plan.arrivals, Arrivals::Concurrency(_));
        let head_start = if is_closed { Duration::ZERO } else { HEAD_START };
        let (start, wall) = (Instant::now() + head_start, SystemTime::now() + head_start);
        Shared {
            start,
            wall_ns: wall.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |it| it.as_nanos() as _),
            target: target.clone(),
            plan: plan.clone(),
            run_id: RandomState::new().hash_one(wall),
            length,
            sent: AtomicU64::new(0),
            ended: AtomicU64::new(0),
            measured: AtomicU64::new(0),
            stopped: AtomicBool::new(false),
            ledger: Mutex::default(),
        }
    }

    fn make(&self, serial: u64, replayed: Option<&Replayed>) -> Request {
        self.target.recipe.make(&self.plan, self.run_id, serial, replayed)
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_open_loop(&self) -> bool {
        !matches!(self.plan.arrivals, Arrivals::Concurrency(_))
    }

    fn is_stopped(&self) -> bool {
        self.stopped.load(Relaxed)
    }

    fn in_flight(&self) -> u64 {
        self.sent.load(Relaxed).saturating_sub(self.ended.load(Relaxed))
    }

    /// For a closed loop.
    fn has_calls_left(&self) -> bool {
        let Plan { duration, requests, warm_up, .. } = self.plan;
        duration.is_none_or(|length| self.start.elapsed() < warm_up + length)
            && requests.is_none_or(|most| self.measured.load(Relaxed) < most)
    }
}
