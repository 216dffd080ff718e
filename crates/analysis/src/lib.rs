//! From spans to figures: which requests there were, where each spent its time, and what sets the
//! slow ones apart. It knows nothing of files, clocks, terminals or causes.
//!
//! Each module uses only those above it. This crate is internal to Tailsight: its API may change in
//! any release.

mod error;
pub mod intervals;
mod options;
pub mod stats;

pub mod traces;

pub mod counters;
pub mod path;

pub mod activity;
pub mod groups;
pub mod steps;
pub mod streams;

mod study;

pub mod tail;

mod arrivals;
pub mod explain;
mod export;
pub mod failures;
pub mod metrics;
pub mod services;
pub mod summary;
mod timings;

pub use arrivals::{Arrival, arrivals};
pub use error::{Error, choices, closest};
pub use export::{RequestRow, RequestTable};
pub use options::{Instant, KindRules, Metric, Options};
pub use study::Study;
pub use timings::{EndpointName, TimedRequest, Timings, timings};
