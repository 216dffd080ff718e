//! Gets telemetry from running services: an OTLP receiver, a scraper and a GPU sampler, each of
//! which hands on what it gets, and a recorder that joins the three to a folder.
//!
//! This crate is internal to Tailsight: its API may change in any release.

mod error;
mod folder;
pub mod follower;
pub mod gpu;
mod host;
pub mod inputs;
pub mod machine;
mod observer;
mod prometheus;
pub mod receiver;
pub mod recorder;
pub mod scraper;
pub mod triton;

pub use error::Error;
pub use folder::name_targets;
pub use host::{name as host_name, now};
pub use observer::Observer;
