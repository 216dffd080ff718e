//! One run, from its first request to its summary.
//!
//! ```text
//! pacer --job--> workers --line--> stats <--every 100 ms-- monitor --> folder, progress
//! ```

mod folder;
mod limits;
mod line;
mod monitor;
mod outcome;
mod pacer;
mod schedule;
mod shared;
mod stats;
mod validity;
mod worker;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::unbounded_channel;

use self::folder::Folder;
pub use self::folder::check_unused;
pub use self::limits::allow_files;
use self::monitor::Monitor;
use self::shared::Shared;
use self::worker::{TimedRuntime, Work};
use crate::{Arrivals, Control, Error, Plan, Progress, Summary, Target};

const TICK: Duration = Duration::from_millis(100);

/// Returns when every request has ended. `watch` is called on this thread.
pub fn run(
    target: &Target,
    plan: &Plan,
    mut watch: impl FnMut(&Progress) -> Control,
) -> Result<Summary, Error> {
    plan.check()?;
    let callers = if let Arrivals::Concurrency(callers) = plan.arrivals { callers } else { 0 };
    // A caller beyond the last request would only take memory.
    let most = plan.requests.filter(|_| plan.warm_up.is_zero()).unwrap_or(u64::MAX);
    let callers = (callers as u64).min(most.max(1)) as usize;
    limits::allow_files(plan.max_in_flight.max(callers) as u64);
    let runtimes = (0..plan.threads).map(|_| TimedRuntime::new()).collect::<Result<Vec<_>, _>>();
    let runtimes = runtimes.map_err(Error::Setup)?;
    let folder = Folder::create(&plan.out, target.name(), target.model(), &target.settings)?;
    let shared = &Arc::new(Shared::new(target, plan));
    let mut monitor = Monitor::new(shared, folder);

    let busy = thread::scope(|scope| {
        let (abandon, abandoned) = tokio::sync::watch::channel(());
        // Nothing is sent on it: it closes when the last worker has ended.
        let (working, finished) = mpsc::channel::<()>();
        let (mut workers, mut inboxes) = (Vec::new(), Vec::new());
        for (nth, runtime) in runtimes.into_iter().enumerate() {
            let (inbox, jobs) = unbounded_channel();
            inboxes.push(inbox);
            let work = match callers {
                0 => Work::Paced(jobs),
                _ => Work::Callers((callers + nth) / plan.threads),
            };
            let (working, abandoned) = (working.clone(), abandoned.clone());
            workers.push(scope.spawn(move || {
                let _working = working;
                runtime.work(shared.clone(), work, abandoned)
            }));
        }
        drop(working);
        let pacer = scope.spawn(move || pacer::pace(shared, inboxes));
        loop {
            let wakes_at = Instant::now() + TICK;
            let is_over = finished.recv_timeout(TICK) == Err(RecvTimeoutError::Disconnected);
            shared.stats().note_pause(wakes_at.elapsed());
            let is_sending = !is_over
                && !shared.is_stopped()
                && if callers == 0 { !pacer.is_finished() } else { shared.has_calls_left() };
            let control = monitor.tick(is_sending).map(|progress| watch(&progress));
            if !matches!(control, Ok(Control::Continue)) {
                shared.stopped.store(true, Relaxed);
                pacer.thread().unpark();
                monitor.stopped_at = monitor.stopped_at.or(is_sending.then(Instant::now));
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
    monitor.finish(busy)
}
