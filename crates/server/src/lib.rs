//! `tailsight serve`: takes telemetry into a store, and answers from it with alerts, metrics, an
//! API and a page. Those four read only through [`Source`](tailsight_store::Source).
//!
//! This crate is internal to Tailsight: its API may change in any release.

mod alerts;
pub mod api;
mod app;
mod clickhouse;
mod error;
mod feeds;
mod guard;
mod health;
mod ingest;
mod keeper;
mod listening;
mod metrics;
mod page;
mod parameters;
mod questions;
mod server;

pub use alerts::Alerting;
pub use clickhouse::Table;
pub use error::Error;
pub use feeds::Feeds;
pub use guard::Token;
pub use listening::Tls;
pub use server::{Backing, Plan, Server};
