//! What sets the slow requests apart from the typical ones, stage by stage.

mod bootstrap;
mod cohorts;
mod excess;
mod if_fixed;

pub(crate) use bootstrap::{MIN_REQUESTS_FOR_INTERVALS, intervals};
pub(crate) use cohorts::Cohorts;
pub(crate) use excess::{Excess, Means};
pub(crate) use if_fixed::{Cap, if_fixed};
