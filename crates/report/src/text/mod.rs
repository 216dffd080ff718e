//! Reports for a terminal. Colour only repeats what the words say.

mod activity;
mod analyze;
mod check;
mod explain;
mod findings;
mod input;
mod metrics;
mod page;
mod table;

pub use page::{Page, printable};
