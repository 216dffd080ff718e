//! The store of `tailsight serve`, and [`Source`], through which the page and the alerts read it.
//!
//! *Batches* of spans are the truth. From them [`Upkeep`] derives a *cell* for each second, minute
//! and hour: histograms of every request, and a weighted sample that keeps the tail. A range that
//! is small enough is read from the batches, and any other from the cells. Once its batches are
//! dropped a cell is *sealed*, and is all that is left of its time.
//!
//! This crate is internal to Tailsight: its API may change in any release.

mod batch;
mod cells;
mod clock;
mod coverage_json;
mod database;
mod digest;
mod disk;
mod ended;
mod error;
mod extract;
mod gather;
mod histogram;
mod index;
mod listing;
mod locate;
mod lost;
mod otlp;
mod reading;
mod retention;
mod sample;
mod scrapes;
mod slices;
mod source;
mod summary;
mod upkeep;

pub use batch::Batch;
pub use database::{Appended, Store, Writer};
pub use ended::Ended;
pub use error::Error;
pub use extract::Extract;
pub use histogram::Histogram;
pub use retention::Retention;
pub use scrapes::GPU_TARGET;
pub use source::{Detail, Query, Source, Step};
pub use summary::{EndpointSummary, StageSummary, Summary, folds_into};
pub use upkeep::{Change, Upkeep};
