//! A latency budget, and whether a recording keeps to it.
//!
//! `rules` is the budget itself. `on_requests` and `on_metrics` measure what it limits, `judge`
//! turns each measurement into an outcome, and `verdict` adds those up.

mod fit;
mod judge;
mod measured;
mod on_metrics;
mod on_requests;
mod propose;
mod rules;
mod unknown_stages;
mod verdict;

pub use propose::propose_budget;
pub use rules::{Budget, GroupRules, Limit, Rate, Rules, Setting, StageRule, Statistic, Timed};
pub use verdict::{Unchecked, check};
