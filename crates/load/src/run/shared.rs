//! What the threads of a run have in common.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use tailsight_model::Nanos;

use super::schedule;
use super::stats::Stats;
use crate::request::Request;
use crate::{Arrivals, Plan, Replayed, Target};

/// Time for an open loop's threads to start, and for its first requests to be made.
const HEAD_START: Duration = Duration::from_millis(20);

pub(super) struct Shared {
    pub target: Target,
    pub plan: Plan,
    /// The first half of every id.
    run_id: u64,
    pub start: Instant,
    /// The wall clock at `start`.
    pub wall_ns: Nanos,
    pub length: Option<Duration>,
    pub sent: AtomicU64,
    pub ended: AtomicU64,
    /// The requests that a closed loop has claimed after its warm-up.
    pub measured: AtomicU64,
    pub stopped: AtomicBool,
    stats: Mutex<Stats>,
}

impl Shared {
    pub(super) fn new(target: &Target, plan: &Plan) -> Shared {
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
            stats: Mutex::default(),
        }
    }

    pub(super) fn make(&self, serial: u64, replayed: Option<&Replayed>) -> Request {
        self.target.builder.make(&self.plan, self.run_id, serial, replayed)
    }

    pub(super) fn stats(&self) -> MutexGuard<'_, Stats> {
        self.stats.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn is_open_loop(&self) -> bool {
        !matches!(self.plan.arrivals, Arrivals::Concurrency(_))
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stopped.load(Relaxed)
    }

    pub(super) fn in_flight(&self) -> u64 {
        self.sent.load(Relaxed).saturating_sub(self.ended.load(Relaxed))
    }

    /// For a closed loop.
    pub(super) fn has_calls_left(&self) -> bool {
        let Plan { duration, requests, warm_up, .. } = self.plan;
        duration.is_none_or(|length| self.start.elapsed() < warm_up + length)
            && requests.is_none_or(|most| self.measured.load(Relaxed) < most)
    }
}
