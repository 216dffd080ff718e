//! Counters, gauges and histograms, read with the right accounting.
//!
//! [`View`] holds what changed between scrapes, whatever the server, and [`Totals`] adds that up
//! over any tracks and times. The other files build reports from those two.

mod alignment;
mod blocks;
mod calls;
mod caveats;
mod change;
mod congestion;
mod figures;
mod findings;
mod gpus;
mod increases;
mod quantiles;
mod queueing;
mod report;
mod sampling;
mod series;
mod sums;
mod throttling;
mod totals;
mod view;

pub(crate) use blocks::{ModelBlocks, by_model as blocks_by_model};
pub(crate) use congestion::Congestion;
pub(crate) use report::metrics_at;
pub use report::{MetricsOptions, metrics, metrics_alone};
pub(crate) use sampling::check_against_counters;
pub(crate) use sums::peak;
pub(crate) use throttling::{Gpu, GpuSample};
pub(crate) use totals::Totals;
pub(crate) use view::{Key, Step, Track, View};
