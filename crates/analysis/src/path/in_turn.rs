//! A short cut for the commonest request: one span whose children have none, and run in turn.
//!
//! Each child is then wholly on the critical path, and so is each gap. There is no tree to lay out
//! and no path to search for.

use tailsight_model::{Nanos, SpanIdx, SpanKind};

use super::{Catalog, Cell, Place, StageId};
use crate::Metric;
use crate::traces::Traces;

/// Fills `cells` as the long way would, and meets new stages in the same order. `false`, with
/// nothing changed, if the request is of another kind.
pub(super) fn find_cells(
    traces: &Traces,
    catalog: &mut Catalog,
    root: SpanIdx,
    cells: &mut Vec<Cell>,
) -> bool {
    let has_plain_root = catalog.stages.first().is_some_and(|root| !root.owns_gaps());
    if !has_plain_root || traces.options.metric == Metric::Ttft || !runs_in_turn(traces, root) {
        return false;
    }
    let (spans, children) = (&traces.recording.spans, traces.forest.children(root));
    let cell = |stage, time: Nanos| Cell { stage, critical: time, duration: time };
    catalog.begin_request();
    cells.clear();
    for &child in children {
        cells.push(cell(catalog.span_under(traces, StageId::ROOT, child), spans.duration(child)));
    }
    let (mut until, mut before) = (spans.end[root as usize], None);
    for nth in (0..=children.len()).rev() {
        let earlier = nth.checked_sub(1).map(|at| (children[at] as usize, cells[at].stage));
        let from = earlier.map_or(spans.start[root as usize], |(span, _)| spans.end[span]);
        let after = earlier.map(|(_, stage)| stage);
        if from < until {
            let stage = catalog.gap_under(StageId::ROOT, Place::Gap { after, before });
            cells.push(cell(stage, until - from));
        }
        (until, before) = (earlier.map_or(from, |(span, _)| spans.start[span]), after);
    }
    if !cells.is_sorted_by(|a, b| a.stage < b.stage) {
        cells.sort_unstable_by_key(|cell| cell.stage);
        cells.dedup_by(|later, first| {
            let is_repeat = later.stage == first.stage;
            if is_repeat {
                *first = cell(first.stage, first.duration + later.duration);
            }
            is_repeat
        });
    }
    true
}

fn runs_in_turn(traces: &Traces, root: SpanIdx) -> bool {
    let (spans, forest, root_at) = (&traces.recording.spans, &traces.forest, root as usize);
    let mut free_from = spans.start[root_at];
    let comes_next = |&child: &SpanIdx| {
        let at = child as usize;
        (std::mem::replace(&mut free_from, spans.end[at])..spans.end[at]).contains(&spans.start[at])
            && forest.children(child).is_empty()
            && spans.kind[at].is_awaited()
            && spans.resource[at] == spans.resource[root_at]
            && !forest.joins.is_server(child)
    };
    spans.kind[root_at] != SpanKind::Producer
        && forest.children(root).iter().all(comes_next)
        && free_from <= spans.end[root_at]
}
