//! The thread that runs the store's upkeep, and hands what it digests to `/metrics`.

use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use tailsight_collect::now;
use tailsight_model::time::MILLISECOND;
use tailsight_store::{Error, Upkeep, Writer};

use crate::app::App;
use crate::health::locked;

const IDLE: Duration = Duration::from_millis(200);
const AFTER_FAILURE: Duration = Duration::from_secs(1);
/// What is left at a stop is digested at the next start.
const LAST_DIGESTS: Duration = Duration::from_secs(3);

pub(crate) struct Keeper {
    stop_on_drop: mpsc::Sender<()>,
    thread: JoinHandle<()>,
}

impl Keeper {
    pub(crate) fn start(mut upkeep: Upkeep, writer: Arc<Writer>, app: Arc<App>) -> Keeper {
        let (stop_on_drop, stopped) = mpsc::channel();
        let keep = move || {
            while stopped.recv_timeout(step(&mut upkeep, &writer, &app))
                == Err(mpsc::RecvTimeoutError::Timeout)
            {}
            let start = Instant::now();
            while start.elapsed() < LAST_DIGESTS && upkeep.hurry(now()).unwrap_or(false) {}
        };
        Keeper { stop_on_drop, thread: std::thread::spawn(keep) }
    }

    pub(crate) fn stop(self) {
        drop(self.stop_on_drop);
        let _ = self.thread.join();
    }
}

/// Says how long to wait before the next.
fn step(upkeep: &mut Upkeep, writer: &Writer, app: &App) -> Duration {
    let time = now();
    // The step may be what makes room for the reading to be saved.
    let saved = upkeep.read_clock(time);
    let outcome = upkeep.step(time, |change| locked(&app.histograms).note(change, time));
    let outcome = outcome.and_then(|has_more| saved.map(|()| has_more));
    locked(&app.histograms).count_settled(time);
    let figures = &app.health.figures;
    figures.is_full.store(upkeep.is_full, Ordering::Relaxed);
    let is_disk_full = !writer.has_room();
    if !figures.is_disk_full.swap(is_disk_full, Ordering::Relaxed) && is_disk_full {
        app.health.warn("store", &Error::DiskFull.to_string());
    }
    figures.late_seconds.set(upkeep.late_seconds);
    figures.lag_ms.set((upkeep.lag(now()).max(0) / MILLISECOND) as u64);
    figures.store_bytes.set(writer.store.bytes().unwrap_or(figures.store_bytes.get()));
    match outcome {
        Ok(true) => Duration::ZERO,
        Ok(false) => IDLE,
        Err(error) => {
            app.health.store_failed(&error);
            AFTER_FAILURE
        }
    }
}
