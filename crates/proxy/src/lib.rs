//! A relay to one upstream, which times each request and keeps nothing of its content.
//!
//! ```text
//! client <--> relay <--> upstream        one thread, which never waits for a sink
//!               |
//!              Log --> folder, OTLP      each has a bounded backlog, and drops what does not fit
//! ```
//!
//! This crate is internal to Tailsight: its API may change in any release.

mod bodies;
mod error;
mod folder;
mod headers;
mod labels;
mod listener;
mod log;
mod otlp;
mod prompt;
mod record;
mod relay;
mod upstream;

pub use error::Error;
pub use folder::Folder;
pub use listener::{Listener, Running};
pub use log::{Log, Sink};
pub use otlp::export;
pub use upstream::Upstream;
