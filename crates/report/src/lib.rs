//! The versioned reports, and their rendering as text, JSON and HTML from one value.
//!
//! The JSON keys are a promise to users: add to them, never rename or remove. Times are
//! milliseconds, and `null` where unknown.
//!
//! The Rust API is internal to Tailsight and may change in any release.

mod activity;
mod analyze;
mod analyze_metrics;
pub mod charts;
mod check;
mod command_line;
mod coverage;
mod diff;
mod explain;
mod findings;
mod flag;
pub mod html;
mod input;
mod junit;
mod load;
mod metrics;
pub mod number;
mod perfetto;
mod profile;
mod proxy;
pub mod recording_help;
mod server_settings;
pub mod server_setup;
mod sweep;
pub mod text;
mod tune;
mod whatif;

pub use activity::*;
pub use analyze::*;
pub use analyze_metrics::*;
pub use check::*;
pub use command_line::*;
pub use coverage::*;
pub use diff::*;
pub use explain::*;
pub use findings::*;
pub use flag::Flag;
pub use input::*;
pub use junit::JUNIT_OPENING;
pub use load::*;
pub use metrics::*;
pub use profile::*;
pub use proxy::*;
pub use sweep::*;
pub use tune::*;
pub use whatif::*;

/// The `schema` of every report. It changes only if a key changes its meaning.
pub const SCHEMA_VERSION: u32 = 1;

pub trait Report: serde::Serialize {
    fn write_text(&self, page: &mut text::Page);
}
