//! Fits the cost of a service's work, and replays arrivals through the `batching` crate's policies
//! on a virtual clock. It does no I/O.
//!
//! This crate is internal to Tailsight: its API may change in any release.

pub mod batched;
mod least_squares;
pub mod llm;
