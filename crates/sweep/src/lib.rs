//! The search for the highest rate that meets a latency objective. It sends nothing and reads no
//! clock: [`Search`] says which step to run next, and a [`Trial`] is told what happens in it.
//!
//! This crate is internal to Tailsight: its API may change in any release.

mod backlog;
mod objective;
mod sample;
mod search;
#[cfg(test)]
mod simulated;
mod summary;
mod trial;

pub use backlog::backlog_of;
pub use objective::{Objective, Objectives, Timed};
pub use sample::{Ending, Sample};
pub use search::{Bounds, Next, Order, Search, has_recovered};
pub use summary::{compare_stages, mean_stages, report};
pub use trial::Trial;
