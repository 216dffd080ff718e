//! One run against another, and a run against its budget.
//!
//! This crate is internal to Tailsight: its API may change in any release.

mod budget;
mod diff;
mod profiles;

pub use budget::*;
pub use diff::{Sides, diff, diff_runs};
pub use profiles::diff_profiles;
