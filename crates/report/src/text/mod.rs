//! Reports for a terminal. Colour only repeats what the words say.

mod activity;
mod analyze;
mod check;
mod diff;
mod explain;
pub(crate) mod findings;
mod input;
mod load;
mod metrics;
pub(crate) mod outline;
mod page;
mod profile;
mod proxy;
mod sweep;
mod table;
mod tune;
mod whatif;

pub use page::{Page, printable, printable_json};
