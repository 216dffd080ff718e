//! Reports for a terminal. Colour only repeats what the words say.

mod analyze;
mod explain;
mod input;
mod metrics;
mod page;
mod table;

pub use page::{Page, printable};
