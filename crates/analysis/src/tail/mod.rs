//! What sets the slow requests apart from the typical ones, stage by stage.

mod attribution;
mod bootstrap;
mod cohorts;
mod excess;
mod if_fixed;
pub mod slices;

pub use attribution::Attribution;
pub use bootstrap::{MIN_REQUESTS_FOR_INTERVALS, intervals};
pub use cohorts::Cohorts;
pub use excess::{Excess, Means};
pub use if_fixed::{Cap, if_fixed};
