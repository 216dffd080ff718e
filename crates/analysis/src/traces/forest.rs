//! Links spans to their parents. The result does not depend on the order in which they were read.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU16, AtomicU32};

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
    id_ranks: Vec<u16>,
    pub joins: Joins,
    /// Those whose own parent was lost.
    adopted: foldhash::HashSet<SpanIdx>,
}

impl Forest {
    pub fn link(recording: &Recording) -> (Forest, Mended) {
        let spans = &recording.spans;
        let live =
            |span: SpanIdx| (!spans.retired[span as usize]).then(|| spans.trace[span as usize]);
        let mut traces = Buckets::new(spans.trace_ids().len(), spans.len(), live);
        let (mut parent, unlinked) = link_plain_traces(spans, &traces);
        let (joins, mended) = mending::link(recording, &mut traces, &unlinked, &mut parent);
        let parent_of =
            |span: SpanIdx| Some(parent[span as usize]).filter(|&parent| parent < DROPPED);
        let (children, id_ranks) = rayon::join(
            || Buckets::new(parent.len(), parent.len(), parent_of),
            || rank_ids(spans, &traces),
        );
        let adopted = mended.adopted.iter().copied().collect();
        (Forest { parent, children, id_ranks, joins, adopted }, mended)
    }

    pub fn parent(&self, span: SpanIdx) -> Option<SpanIdx> {
        Some(self.parent[span as usize]).filter(|&parent| parent < DROPPED)
    }

    /// The place of its id among those of its trace. Once spans are linked an id only breaks ties,
    /// and this does the same in a quarter of the room.
    pub fn id_rank(&self, span: SpanIdx) -> u16 {
        self.id_ranks[span as usize]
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

fn rank_ids(spans: &Spans, traces: &Buckets) -> Vec<u16> {
    let ranks: Vec<_> = spans.indices().map(|_| AtomicU16::new(0)).collect();
    let rank = |ids: &mut Vec<_>, trace: u32| {
        ids.clear();
        ids.extend(traces.get(trace).iter().map(|&span| (spans.id[span as usize], span)));
        ids.sort_unstable_by_key(|&(id, _)| id);
        for (nth, namesakes) in ids.chunk_by(|a, b| a.0 == b.0).enumerate() {
            let nth = u16::try_from(nth).unwrap_or(u16::MAX);
            namesakes.iter().for_each(|&(_, span)| ranks[span as usize].store(nth, Relaxed));
        }
    };
    let all = (0..spans.trace_ids().len() as u32).into_par_iter().with_min_len(1000);
    all.for_each_init(Vec::new, rank);
    ranks.into_iter().map(AtomicU16::into_inner).collect()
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
