//! Metrics as Prometheus exposes and returns them.

mod line;
mod origin;
mod query;
mod repeats;
mod targets;
mod text;
mod withhold;

pub(crate) use origin::{Origin, timed_target};
pub(crate) use query::QUERY_RESULT;
pub(crate) use repeats::Repeats;
pub(crate) use targets::join_targets;
pub(crate) use text::TEXT;
pub use withhold::withhold_labels;
