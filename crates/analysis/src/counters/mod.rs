//! Counters, gauges and histograms, read with the right accounting.
//!
//! [`View`] holds what changed between scrapes, whatever the server, and [`Totals`] adds that up
//! over any tracks and times.

mod alignment;
mod calls;
mod congestion;
pub(crate) mod figures;
mod increases;
mod late_starts;
mod reweighting;
mod sampling;
mod sums;
mod throttling;
mod totals;
mod view;

pub use congestion::Congestion;
pub use late_starts::Age;
pub(crate) use sampling::{Comparisons, FAVOURED_SLOW, LOST_SLOW};
pub use sums::{Sums, peak};
pub use throttling::{Gpu, GpuSample};
pub use totals::Totals;
pub use view::{Key, ROUTE_LABELS, Step, Track, View};
