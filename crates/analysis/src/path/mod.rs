//! Where each request's time went: its spans on one timeline, its critical path, and its stages.

mod cells;
mod critical;
mod first_token;
mod in_turn;
mod labels;
mod layout;
mod profile;
mod retime;
mod stages;

pub use cells::Cell;
pub use critical::Segment;
pub use first_token::stated_ttft;
pub use labels::labels;
pub use layout::{Fit, Node, Tree};
pub use profile::{Profile, Tracer};
pub use retime::Retimer;
pub use stages::{Catalog, Place, Stage, StageId, span_kind};
