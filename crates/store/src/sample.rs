//! The sample of traces that a cell keeps.

use prost::Message;
use tailsight_model::sampler::{Candidate, keep_the_tail};
use tailsight_model::{Nanos, TraceId};

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Picks {
    #[prost(message, repeated, tag = "1")]
    pub all: Vec<Pick>,
}

/// One trace of a sample.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Pick {
    #[prost(fixed64, tag = "1")]
    pub trace_high: u64,
    #[prost(fixed64, tag = "2")]
    pub trace_low: u64,
    /// A hash of its endpoint, and of whether it failed.
    #[prost(fixed64, tag = "3")]
    pub class: u64,
    #[prost(int64, tag = "4")]
    pub latency: Nanos,
    /// What its own sampler gave it.
    #[prost(double, tag = "5")]
    pub stated_weight: f64,
    /// How many traces it stands for here.
    #[prost(double, tag = "6")]
    pub factor: f64,
    #[prost(uint64, tag = "7")]
    pub cost: u64,
    /// Of its export request, which follows those of the picks before it.
    #[prost(uint64, tag = "8")]
    pub len: u64,
}

impl Pick {
    pub(crate) fn trace(&self) -> TraceId {
        TraceId(u128::from(self.trace_high) << 64 | u128::from(self.trace_low))
    }
}

/// Leaves about `max_cost` of them, in no order, with new factors. `T` travels with its pick.
pub(crate) fn thin<T: Copy>(picks: &mut Vec<(Pick, T)>, max_cost: u64) {
    let candidate = |((pick, _), place): (&(Pick, T), u32)| {
        let Pick { class, latency, cost, .. } = *pick;
        let weight = pick.stated_weight * pick.factor;
        Candidate { place, trace: pick.trace(), class, latency, weight, cost }
    };
    let kept = |Candidate { place, class, weight, .. }| {
        let (pick, companion) = picks[place as usize];
        // A factor that is divided anew would come back a rounding error away from one.
        let is_alone = weight == pick.stated_weight * pick.factor;
        let factor = if is_alone { pick.factor } else { weight / pick.stated_weight };
        (Pick { class, factor, ..pick }, companion)
    };
    let sample = keep_the_tail(picks.iter().zip(0..).map(candidate).collect(), max_cost);
    *picks = sample.into_iter().map(kept).collect();
}
