//! Where each request's time went: its spans on one timeline, its critical path, and its stages.

mod critical;
mod first_token;
mod in_turn;
mod labels;
mod layout;
mod profile;
mod retime;
mod stages;

pub(crate) use critical::Segment;
pub(crate) use first_token::stated_ttft;
pub(crate) use labels::{Label, labels};
pub(crate) use layout::{Fit, Node, Tree};
pub(crate) use profile::{Cell, Profile, Tracer};
pub(crate) use retime::Retimer;
pub(crate) use stages::{Catalog, Place, Stage, StageId, span_kind};
use tailsight_model::Nanos;

/// Puts the intervals in order, and joins those that touch.
pub(crate) fn merge(intervals: &mut Vec<(Nanos, Nanos)>) {
    crate::stats::sort_nearly_sorted(intervals, Ord::cmp);
    intervals.dedup_by(|later, earlier| {
        let touches = later.0 <= earlier.1;
        if touches {
            earlier.1 = earlier.1.max(later.1);
        }
        touches
    });
}

/// How much time the intervals cover. They must be in order of their start.
pub(crate) fn union_length(intervals: impl Iterator<Item = (Nanos, Nanos)>) -> Nanos {
    let (mut length, mut covered_to) = (0, Nanos::MIN);
    for (start, end) in intervals {
        if end > covered_to {
            length += end - start.max(covered_to);
            covered_to = end;
        }
    }
    length
}
