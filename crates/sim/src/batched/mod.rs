//! Services that run whole batches, or single jobs, on workers behind queues.
//!
//! A [`Graph`] says what each request waits for, a [`Server`] how one queue is worked off, and
//! [`simulate`] runs them.

mod cost;
mod engine;
mod graph;
mod residuals;
mod server;
#[cfg(test)]
mod tests;

pub use cost::{BatchTiming, Cost, Shape};
pub use engine::{Run, simulate};
pub use graph::{Graph, NodeId, Point};
pub use server::{Closing, Noise, Server, Usage, Work};
