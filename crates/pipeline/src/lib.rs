//! From inputs to a [`Study`](tailsight_analysis::Study) and its report, and from a target and a plan
//! to a [`Run`]. The commands and the server both come through here, and so agree.
//!
//! This crate is internal to Tailsight: its API may change in any release.

mod access;
pub mod config;
mod inputs;
mod memory;
mod profiles;
pub mod proxy;
mod questions;
mod remote;
mod run;
mod stores;
pub mod tune;
mod urls;

pub use access::{Credentials, block_on, read_secret};
pub use inputs::{Inputs, Watchers};
pub use profiles::{OnlyProfiles, diff_profiles, profile};
pub use questions::analyze;
pub use remote::clickhouse_setup;
pub use run::profiler::Profiler;
pub use run::steering::{nanos, steer};
pub use run::watchdog::{WATCHDOG_COMMAND, watch_over_tritons};
pub use run::{Diagnosis, Run, Runner, Sources, Stops, options_for};
pub use stores::{ExtractError, open_extract};
