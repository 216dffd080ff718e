//! Links a trace that needs no mending, as nearly all are, without sorting or searching.

use tailsight_model::{SpanId, SpanIdx, Spans};

/// Each span is compared with all others.
const MAX_SPANS: usize = 24;

/// Calls `link` with each span and its parent, if any. Returns `None`, without a call, for a trace
/// that is large or has a duplicate, an orphan or a cycle.
#[inline]
pub(super) fn link(
    spans: &Spans,
    trace: &[SpanIdx],
    mut link: impl FnMut(SpanIdx, Option<SpanIdx>),
) -> Option<()> {
    let (mut ids, mut parents) = ([SpanId::NONE; MAX_SPANS], [None; MAX_SPANS]);
    let (ids, parents) = (ids.get_mut(..trace.len())?, &mut parents[..trace.len()]);
    for (nth, &span) in trace.iter().enumerate() {
        let id = spans.id[span as usize];
        ids[nth] = Some(id).filter(|id| !id.is_none() && !ids[..nth].contains(id))?;
    }
    for (place, &span) in parents.iter_mut().zip(trace) {
        let parent = spans.parent[span as usize];
        if !parent.is_none() {
            *place = Some(ids.iter().position(|&id| id == parent)? as u8);
        }
    }
    let is_in_cycle = |&first: &Option<u8>| {
        std::iter::successors(first, |&up| parents[up as usize]).nth(trace.len()).is_some()
    };
    if parents.iter().any(is_in_cycle) {
        return None;
    }
    for (&span, parent) in trace.iter().zip(parents) {
        link(span, parent.map(|nth| trace[nth as usize]));
    }
    Some(())
}
