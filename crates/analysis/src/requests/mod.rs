//! Identity: which spans are requests, and which requests belong together.

mod attributes;
mod buckets;
mod endpoint;
mod filters;
mod forest;
mod groups;
mod join;
mod keys;
mod length_classes;
mod mending;
mod names;
mod nearby;
mod plain_trace;
mod request;
mod set_aside;

pub(crate) use attributes::Attribute;
pub(crate) use buckets::Buckets;
pub(crate) use forest::Forest;
pub(crate) use groups::{Group, Selection, select};
pub(crate) use join::{Seen, precedes_call};
pub(crate) use keys::{CACHED_TOKENS, DRAFTS, Keys};
pub(crate) use names::Names;
pub(crate) use request::{Request, fetched_weight, status_name};
pub(crate) use set_aside::is_probe;
