//! One queue's settings.

use std::time::Duration;

use tailsight_batching::Policy;
use tailsight_model::{Condition, Nanos, What};
use tailsight_sim::batched::Closing;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Settings {
    pub workers: u32,
    pub max_batch: u32,
    pub window: Nanos,
    pub buckets: Vec<u32>,
    /// Who goes first.
    pub priority: Option<Condition>,
    pub admit: Option<u32>,
    pub closing_rule: ClosingRule,
}

/// When the server settles a batch while its workers are busy. No setting changes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ClosingRule {
    AtStart,
    Ahead,
    /// Ahead, but only if it has a window.
    AheadWithWindow,
}

impl Settings {
    pub(super) fn with(&self, what: &What) -> Settings {
        let mut changed = self.clone();
        match what.clone() {
            What::Instances(workers) => changed.workers = workers,
            What::MaxBatch(size) => changed.max_batch = size,
            What::Window(window) => changed.window = window,
            What::Buckets(edges) => changed.buckets = edges,
            What::Priority(first) => changed.priority = first,
            What::Admit(waiting) => changed.admit = Some(waiting),
            _ => {}
        }
        changed
    }

    /// Those that say something: a window only with batches, and lanes only if there are any.
    pub(super) fn all(&self) -> Vec<What> {
        let all = [
            Some(What::Instances(self.workers)),
            Some(What::MaxBatch(self.max_batch)),
            (self.max_batch > 1).then_some(What::Window(self.window)),
            (!self.buckets.is_empty()).then(|| What::Buckets(self.buckets.clone())),
            self.priority.is_some().then(|| What::Priority(self.priority.clone())),
            self.admit.map(What::Admit),
        ];
        all.into_iter().flatten().collect()
    }

    pub(super) fn closing(&self) -> Closing {
        match self.closing_rule {
            ClosingRule::Ahead => Closing::Ahead,
            ClosingRule::AheadWithWindow if self.window > 0 && self.buckets.is_empty() => {
                Closing::AheadAndToppedUp { max_batch: self.max_batch }
            }
            _ => Closing::AtStart,
        }
    }

    pub(super) fn policy(&self) -> Policy {
        Policy::new(self.max_batch, Duration::from_nanos(self.window as u64))
            .buckets(self.buckets.iter().copied())
            .priorities(1 + u8::from(self.priority.is_some()))
            .max_queue(self.admit.map_or(usize::MAX, |waiting| waiting as usize))
    }
}
