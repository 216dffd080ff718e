//! Servers that generate tokens step by step: what their recordings show, and their replay.

mod cost;
mod engine;
mod fit;
mod intervals;
mod job;
mod observations;
mod record;
mod regression;
mod replay;
mod search;
mod server;
mod slowdowns;
#[cfg(test)]
mod tests;
mod waits;

pub use cost::StepCost;
pub use engine::Settings;
pub use job::{Follows, Job, JobOutcome, Timing};
pub use record::Run;
pub use replay::{Replay, capacity, replay};
pub use search::Known;
pub use server::Server;
pub use tailsight_batching::continuous::{Limits, Mode};
