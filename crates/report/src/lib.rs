//! The versioned reports, and their rendering as text and JSON from one value.
//!
//! The JSON keys are a promise to users: add to them, never rename or remove. Times are
//! milliseconds, and `null` where unknown.
//!
//! The Rust API is internal to Tailsight and may change in any release.

mod analyze;
mod explain;
mod input;
mod metrics;
pub mod number;
pub mod text;

pub use analyze::*;
pub use explain::*;
pub use input::*;
pub use metrics::*;

/// The `schema` of every report. It changes only if a key changes its meaning.
pub const SCHEMA_VERSION: u32 = 1;

pub trait Report: serde::Serialize {
    fn write_text(&self, page: &mut text::Page);
}
