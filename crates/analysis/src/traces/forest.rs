//! Links spans to their parents. The result does not depend on the order in which they were read.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rayon::prelude::*;
use tailsight_model::{Recording, SpanIdx, Spans};

use super::buckets::Buckets;
use super::join::Joins;
use super::mending::{self, DROPPED, Mended, ROOT};
use super::plain_trace;

pub struct Forest {
    /// A span, or one of `mending`'s markers.
    parent: Vec<SpanIdx>,
    children: Buckets,
    pub joins: Joins,
    /// Those whose own parent was lost.
    adopted: foldhash::HashSet<SpanIdx>,
}

impl Forest {
    pub fn link(recording: &Recording) -> (Forest, Mended) {
        let spans = &recording.spans;
        let live =
            |span: SpanIdx| (!spans.retired[span as usize]).then(|| spans.trace[span as usize]);
        let traces = Buckets::new(spans.trace_ids().len(), spans.len(), live);
        let (mut parent, unlinked) = link_plain_traces(spans, &traces);
        let (joins, mended) = mending::link(recording, traces, &unlinked, &mut parent);
        let parent_of =
            |span: SpanIdx| Some(parent[span as usize]).filter(|&parent| parent < DROPPED);
        let children = Buckets::new(parent.len(), parent.len(), parent_of);
        (
            Forest { parent, children, joins, adopted: mended.adopted.iter().copied().collect() },
            mended,
        )
    }

    pub fn parent(&self, span: SpanIdx) -> Option<SpanIdx> {
        Some(self.parent[span as usize]).filter(|&parent| parent < DROPPED)
    }

    pub fn is_adopted(&self, span: SpanIdx) -> bool {
        self.adopted.contains(&span)
    }

    pub fn is_root(&self, span: SpanIdx) -> bool {
        self.parent[span as usize] == ROOT
    }

    /// In the order in which they were read.
    pub fn children(&self, span: SpanIdx) -> &[SpanIdx] {
        self.children.get(span)
    }
}

/// The parent of each span, and the traces that need mending first.
fn link_plain_traces(spans: &Spans, traces: &Buckets) -> (Vec<SpanIdx>, Vec<u32>) {
    let parents: Vec<_> = spans.indices().map(|_| AtomicU32::new(DROPPED)).collect();
    let set =
        |span, parent: Option<_>| parents[span as usize].store(parent.unwrap_or(ROOT), Relaxed);
    let unlinked = ((0..spans.trace_ids().len() as u32).into_par_iter().with_min_len(1000))
        .filter(|&trace| plain_trace::link(spans, traces.get(trace), set).is_none())
        .collect();
    (parents.into_iter().map(AtomicU32::into_inner).collect(), unlinked)
}
