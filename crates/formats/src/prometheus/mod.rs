//! Metrics as Prometheus exposes and returns them.

mod line;
mod origin;
mod query;
mod targets;
mod text;

pub(crate) use origin::Origin;
pub(crate) use query::QUERY_RESULT;
pub(crate) use targets::join_targets;
pub(crate) use text::TEXT;
