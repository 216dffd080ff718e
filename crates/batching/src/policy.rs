//! The settings that decide which jobs share a batch, and which batch goes first.

use std::time::Duration;

/// Leaves a lower priority one batch in nine.
const DEFAULT_PASSES: u32 = 8;

/// How jobs are batched. All settings combine.
///
/// Jobs wait in *lanes*, one for each length bucket of each priority, and a batch is the front of
/// one lane. A lane is ready when it holds a full batch or its oldest job has waited the window.
/// Among the ready lanes of the most urgent priority, the one with the oldest job goes first.
///
/// ```
/// use std::time::Duration;
/// use tailsight_batching::Policy;
///
/// let policy = Policy::new(32, Duration::from_millis(5))
///     .buckets([32, 128])
///     .token_budget(2048)
///     .priorities(2)
///     .max_queue(500);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Policy {
    max_batch: u32,
    pub(crate) window: Duration,
    token_budget: u64,
    buckets: Vec<u32>,
    pub(crate) priorities: u8,
    pub(crate) starvation_guard: Option<u32>,
    pub(crate) max_queue: usize,
}

impl Policy {
    /// First come, first served, in batches of up to `max_batch` rows (at least 1). A batch that
    /// is not full waits until its oldest job has waited `window`.
    pub fn new(max_batch: u32, window: Duration) -> Self {
        Self {
            max_batch: max_batch.max(1),
            window,
            token_budget: u64::MAX,
            buckets: Vec::new(),
            priorities: 1,
            starvation_guard: Some(DEFAULT_PASSES),
            max_queue: usize::MAX,
        }
    }

    /// Caps a batch's padded size: its rows times its longest length.
    pub fn token_budget(mut self, tokens: u64) -> Self {
        self.token_budget = tokens;
        self
    }

    /// Batches only jobs of like length. `[32, 128]` makes three buckets: up to 32, 33 to 128,
    /// and longer. The bounds may come in any order.
    pub fn buckets(mut self, upper_bounds: impl IntoIterator<Item = u32>) -> Self {
        self.buckets = upper_bounds.into_iter().collect();
        self.buckets.sort_unstable();
        self.buckets.dedup();
        self
    }

    /// Keeps `levels` priorities apart (at least 1), from 0, the most urgent. A job whose
    /// priority is beyond the last level joins the last.
    pub fn priorities(mut self, levels: u8) -> Self {
        self.priorities = levels.max(1);
        self
    }

    /// Lets a priority go first once it has been passed over `passes` times in a row (at least 1)
    /// while it had a batch ready. The default is 8; with `None`, priority is strict.
    ///
    /// The guard counts batches, not time: a limit on age would put a whole backlog of background
    /// work ahead of every urgent job, just when priority matters most.
    pub fn starvation_guard(mut self, passes: Option<u32>) -> Self {
        self.starvation_guard = passes.map(|passes| passes.max(1));
        self
    }

    /// Refuses a job when `jobs` (at least 1) are already waiting, in all lanes together.
    pub fn max_queue(mut self, jobs: usize) -> Self {
        self.max_queue = jobs.max(1);
        self
    }

    pub(crate) fn lanes_per_priority(&self) -> usize {
        self.buckets.len() + 1
    }

    /// The lanes of one priority are neighbours, and the most urgent come first.
    pub(crate) fn lane_of(&self, priority: u8, length: u32) -> usize {
        let level = usize::from(priority.min(self.priorities - 1));
        level * self.lanes_per_priority() + self.buckets.partition_point(|&bound| bound < length)
    }

    pub(crate) fn allows(&self, rows: u64, longest: u32) -> bool {
        rows <= u64::from(self.max_batch) && rows * u64::from(longest) <= self.token_budget
    }
}
