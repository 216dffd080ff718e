//! The load generator: [`Target::discover`] learns how to call a server, and [`run`] sends it the
//! requests of one [`Plan`] and writes them to a folder.
//!
//! Both block, and bring their own threads and runtimes: call them outside tokio's workers.
//!
//! This crate is internal to Tailsight: its API may change in any release.

mod error;
mod files;
mod lengths;
mod mix;
mod plan;
mod replay;
mod request;
mod run;
mod summary;
mod target;

pub use error::Error;
pub use lengths::{Lengths, MAX_TOKENS};
pub use plan::{Arrivals, Block, Plan, Priorities, Replayed, Spacing, Workload};
pub use replay::Recorded;
pub use run::{allow_files, check_unused, run};
pub use summary::{Control, Ended, Ending, Latencies, Progress, Summary};
pub use target::{Bodies, Protocol, Shape, Target, TargetSpec, is_listening};
