//! From spans to answers: which requests there were, where each spent its time, and what sets the
//! slow ones apart. It knows nothing of files, clocks or terminals.
//!
//! This crate is internal to Tailsight: its API may change in any release.

mod activity;
mod analyze;
mod arrivals;
mod budget;
mod causes;
mod caveats;
mod charts;
mod diff;
mod error;
mod explain;
mod export;
mod metrics;
mod options;
mod path;
mod requests;
mod slices;
mod stage_table;
mod stats;
mod streams;
mod study;
mod tail;
mod thinned;
mod timings;
pub mod whatif;

pub use analyze::analyze;
pub use arrivals::{Arrival, arrivals};
pub use budget::*;
pub use charts::{charts, diff_charts, example, group_charts};
pub use diff::diff;
pub use error::{Error, closest};
pub use explain::explain;
pub use export::{RequestRow, RequestTable};
pub use metrics::{MetricsOptions, metrics, metrics_alone};
pub use options::{Arguments, Condition, Instant, KindRules, Metric, Options, matches_pattern};
pub use study::Study;
pub use timings::{EndpointName, StageLabel, TimedRequest, Timings, timings};
