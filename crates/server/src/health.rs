//! How the server itself is doing, for `/metrics` and for its log.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tailsight_collect::Observer;

/// Trouble that goes on is mentioned this often.
const REMINDER: Duration = Duration::from_secs(60);
/// A table is tried more often than this, and senders come back sooner.
const FAILURE_LASTS: Duration = Duration::from_secs(35);

#[derive(Default)]
pub(crate) struct Figure(AtomicU64);

impl Figure {
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    pub(crate) fn set(&self, value: u64) {
        self.0.store(value, Ordering::Relaxed);
    }

    pub(crate) fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }
}

#[derive(Default)]
pub(crate) struct Figures {
    pub spans_stored: Figure,
    pub spans_repeated: Figure,
    pub late_seconds: Figure,
    pub store_bytes: Figure,
    pub store_failures: Figure,
    pub lag_ms: Figure,
    pub scrape_failures: Figure,
    pub notification_failures: Figure,
    /// Spans are refused until there is room.
    pub is_full: AtomicBool,
    pub is_disk_full: AtomicBool,
    /// By kind.
    pub refusals: Mutex<BTreeMap<&'static str, u64>>,
}

pub(crate) struct Health {
    pub figures: Figures,
    pub observer: Arc<dyn Observer>,
    warned: Mutex<BTreeMap<String, Instant>>,
    /// When the store last failed, unless it has worked since.
    failed: Mutex<Option<Instant>>,
}

impl Health {
    pub(crate) fn new(observer: Arc<dyn Observer>) -> Health {
        Health {
            figures: Figures::default(),
            observer,
            warned: Mutex::default(),
            failed: Mutex::default(),
        }
    }

    /// `topic` must be one of a few, whatever senders do.
    pub(crate) fn warn(&self, topic: &str, message: &str) {
        let mut warned = locked(&self.warned);
        if warned.get(topic).is_none_or(|last| last.elapsed() >= REMINDER) {
            warned.insert(topic.to_owned(), Instant::now());
            self.observer.warn(message);
        }
    }

    pub(crate) fn store_failed(&self, error: &tailsight_store::Error) {
        self.figures.store_failures.add(1);
        self.warn("store", &error.to_string());
        // Damage stays where it is, and keeps nothing new from being stored.
        if !matches!(
            error,
            tailsight_store::Error::Damaged(_) | tailsight_store::Error::DamagedSummary
        ) {
            *locked(&self.failed) = Some(Instant::now());
        }
    }

    pub(crate) fn store_worked(&self) {
        *locked(&self.failed) = None;
    }

    /// Why the server cannot do its job now, in words that anyone may read.
    pub(crate) fn trouble(&self) -> Option<&'static str> {
        if self.figures.is_disk_full.load(Ordering::Relaxed) {
            Some("the disk is full")
        } else if self.figures.is_full.load(Ordering::Relaxed) {
            Some("the store is full")
        } else {
            locked(&self.failed)
                .filter(|it| it.elapsed() < FAILURE_LASTS)
                .map(|_| "the store is failing")
        }
    }

    pub(crate) fn refused(&self, kind: &'static str, reason: &str) {
        *locked(&self.figures.refusals).entry(kind).or_default() += 1;
        self.warn(kind, reason);
    }
}

/// A panic in one request must not fail all that follow.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
