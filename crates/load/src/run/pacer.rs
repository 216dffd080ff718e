//! Hands each request of an open loop to a worker when it is due. It has a thread to itself,
//! because tokio's timer ticks in milliseconds.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::UnboundedSender;

use super::outcome::Job;
use super::schedule::{self, Slot};
use super::shared::Shared;

/// Requests are made ahead, so that a burst of large ones leaves on time.
const MAX_READY: usize = 256;
const MAX_READY_BYTES: usize = 32 << 20;
/// None is begun this close to the next one's time.
const MARGIN: Duration = Duration::from_millis(2);
/// How long after the run's end a client that is behind goes on sending.
const GRACE: Duration = Duration::from_secs(2);
const WAIT_FOR_ROOM: Duration = Duration::from_millis(1);

pub(super) fn pace(shared: &Shared, workers: Vec<UnboundedSender<Job>>) {
    let plan = &shared.plan;
    let gives_up_at = shared.start + plan.warm_up + shared.length.unwrap_or_default() + GRACE;
    let mut slots = (0..).zip(schedule::slots(plan));
    let (mut ready, mut ready_bytes) = (VecDeque::<Job>::new(), 0);
    while !shared.is_stopped() {
        let now = Instant::now();
        let wait = ready.front().map(|job| job.due.saturating_duration_since(now));
        let has_room = ready.len() < MAX_READY && ready_bytes < MAX_READY_BYTES;
        if wait.is_none_or(|wait| wait > MARGIN && has_room)
            && let Some((serial, slot)) = slots.next()
        {
            let request = shared.make(serial, slot.replayed);
            ready_bytes += request.bytes.len();
            ready.push_back(Job {
                due: shared.start + slot.at,
                is_warm_up: slot.is_warm_up,
                request,
            });
        } else if let Some(wait) = wait.filter(|wait| !wait.is_zero()) {
            thread::park_timeout(wait);
        } else if now > gives_up_at {
            let made = ready.iter().filter(|job| !job.is_warm_up).count();
            let unsent = made + count_measured(slots.map(|(_, slot)| slot));
            shared.stats().unsent = unsent as u64;
            return;
        } else if wait.is_some() && shared.in_flight() >= plan.max_in_flight as u64 {
            shared.stats().was_full = true;
            thread::park_timeout(WAIT_FOR_ROOM);
        } else {
            let Some(job) = ready.pop_front() else { return };
            ready_bytes -= job.request.bytes.len();
            let nth = shared.sent.fetch_add(1, Relaxed) as usize;
            if workers[nth % workers.len()].send(job).is_err() {
                return;
            }
        }
    }
}

/// A rate that is far too high leaves more than could be drawn in good time.
fn count_measured<'a>(mut slots: impl Iterator<Item = Slot<'a>>) -> usize {
    let first = usize::from(slots.any(|slot| !slot.is_warm_up));
    match slots.size_hint() {
        (least, Some(most)) if least == most => first + least,
        _ => first + slots.count(),
    }
}
