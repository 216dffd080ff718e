//! The search for a server's best settings. It starts nothing and reads no clock: [`Search`] says
//! which combination to try next, from the scores so far and what is known of the best.
//!
//! This crate is internal to Tailsight: its API may change in any release.

mod answers;
pub mod placeholders;
mod role;
mod search;
mod space;

pub use answers::compare_answers;
pub use search::{Guide, Prediction, Search, Tried};
pub use space::{Choice, Setting, Space};
