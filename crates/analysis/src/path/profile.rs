//! Every request of a group reduced to its time in each stage.

use std::sync::Arc;

use rayon::prelude::*;
use tailsight_model::{Nanos, Repairs, SpanIdx};

use super::cells::{Cell, Cells};
use super::critical::Walker;
use super::{Catalog, Fit, Place, Segment, StageId, Tree, in_turn};
use crate::intervals::union_length;
use crate::traces::{Request, Traces};

/// So many requests go to one thread at a time.
const PART: usize = 1024;
const PARTS_A_WAVE: usize = 16;
/// Each part gets a copy of the stages, which must not cost more than its requests do.
const MAX_STAGES_COPIED: usize = 2000;

/// Follows one request at a time, reusing its buffers and growing one catalog of stages.
#[derive(Clone, Default)]
pub struct Tracer {
    pub catalog: Catalog,
    pub tree: Tree,
    /// The critical path of the current request, in no order.
    pub path: Vec<(StageId, Segment)>,
    walker: Walker,
}

impl Tracer {
    pub fn follow(&mut self, traces: &Traces, root: SpanIdx) {
        self.tree.lay_out(traces, root);
        self.walk(traces);
    }

    /// To the request's end, whatever the metric.
    pub fn follow_whole(&mut self, traces: &Traces, root: SpanIdx) {
        self.tree.lay_out_whole(traces, root);
        self.walk(traces);
    }

    fn walk(&mut self, traces: &Traces) {
        self.catalog.identify(traces, &mut self.tree);
        self.walker.walk(&mut self.tree);
        self.path.clear();
        let owned = |segment: &Segment| (self.catalog.owner(&self.tree, segment), *segment);
        self.path.extend(self.walker.segments.iter().map(owned));
    }

    /// The stage of the time in `node` between two of its children; `None` is its own edge.
    pub fn gap_stage(&mut self, node: usize, between: (Option<usize>, Option<usize>)) -> StageId {
        self.catalog.owner(&self.tree, &Segment { node, between: Some(between), start: 0, end: 0 })
    }

    pub fn is_blocking(&self, node: usize) -> bool {
        self.walker.is_blocking[node]
    }

    /// Of the current request, in order of stage.
    fn find_cells(&self, intervals: &mut Vec<(StageId, Nanos, Nanos)>, cells: &mut Vec<Cell>) {
        let Tracer { catalog, tree, path, .. } = self;
        intervals.clear();
        intervals.extend(
            tree.nodes[1..]
                .iter()
                .filter(|node| node.fit != Fit::Later)
                .map(|node| (node.stage, node.whole.0, node.whole.1)),
        );
        let gaps =
            path.iter().filter(|(stage, _)| !matches!(catalog[*stage].place, Place::Span { .. }));
        intervals.extend(gaps.map(|(stage, segment)| (*stage, segment.start, segment.end)));
        intervals.sort_unstable();
        cells.clear();
        cells.extend(intervals.chunk_by(|a, b| a.0 == b.0).map(|spans| Cell {
            stage: spans[0].0,
            critical: 0,
            duration: union_length(spans.iter().map(|&(_, start, end)| (start, end))),
        }));

        for (stage, segment) in path {
            let at = cells.partition_point(|cell| cell.stage < *stage);
            cells[at].critical += segment.end - segment.start;
        }
    }

    /// So that every request of every test checks the short cut.
    fn cells_the_long_way(&mut self, traces: &Traces, root: SpanIdx) -> Vec<Cell> {
        let mut cells = Vec::new();
        self.follow(traces, root);
        self.find_cells(&mut Vec::new(), &mut cells);
        cells
    }
}

/// Requests are numbered as in their group.
#[derive(Default)]
pub struct Profile {
    pub tracer: Tracer,
    pub latency: Vec<Nanos>,
    pub weight: Vec<f64>,
    /// Whether any weight is other than one.
    pub is_weighted: bool,
    pub repairs: Repairs,
    pub spans: usize,
    cells: Cells,
}

impl Profile {
    /// Stages are numbered as they are met. So parts are followed side by side only with the stages
    /// known so far, and one that meets a new stage out of turn is followed again.
    pub fn new(traces: &Traces, requests: &[Request]) -> Profile {
        let (first, rest) = requests.split_at(requests.len().min(PART));
        let mut profile = Profile::of_part(traces, first, Tracer::default());
        profile.latency.reserve_exact(rest.len());
        profile.cells.reserve(rest.len());
        for wave in rest.chunks(PARTS_A_WAVE * PART) {
            let known = profile.stage_count();
            if known > MAX_STAGES_COPIED {
                profile.follow(traces, wave);
                continue;
            }
            let follow = |requests| Profile::of_part(traces, requests, profile.tracer.clone());
            let parts: Vec<_> = wave.par_chunks(PART).map(follow).collect();
            for (part, requests) in parts.into_iter().zip(wave.chunks(PART)) {
                match part.stage_count() == known {
                    true => profile.append(part),
                    false => profile.follow(traces, requests),
                }
            }
        }
        profile.cells.shrink_to_fit();
        profile.weight = requests.iter().map(|request| request.weight).collect();
        profile.is_weighted = profile.weight.iter().any(|&weight| weight != 1.0);
        profile
    }

    fn of_part(traces: &Traces, requests: &[Request], tracer: Tracer) -> Profile {
        let mut part = Profile { tracer, ..Profile::default() };
        part.follow(traces, requests);
        part
    }

    fn follow(&mut self, traces: &Traces, requests: &[Request]) {
        let (mut intervals, mut cells) = (Vec::new(), Vec::new());
        for &Request { root, .. } in requests {
            if in_turn::find_cells(traces, &mut self.tracer.catalog, root, &mut cells) {
                debug_assert_eq!(cells, self.tracer.cells_the_long_way(traces, root));
                self.latency.push(traces.recording.spans.duration(root));
                self.spans += 1 + traces.forest.children(root).len();
            } else {
                self.tracer.follow(traces, root);
                self.tracer.find_cells(&mut intervals, &mut cells);
                let nodes = &self.tracer.tree.nodes;
                self.latency.push(nodes[0].end);
                self.spans += nodes.len();
                let repairs = nodes.iter().filter_map(|node| node.fit.repair());
                repairs.for_each(|repair| self.repairs.count(repair));
            }
            self.cells.push(&cells);
        }
    }

    /// `part` must have no stage of its own.
    fn append(&mut self, part: Profile) {
        self.tracer.catalog.learn_from(part.catalog());
        self.latency.extend(part.latency);
        self.repairs.absorb(&part.repairs);
        self.spans += part.spans;
        self.cells.append(part.cells);
    }

    #[expect(clippy::len_without_is_empty, reason = "a group always has a request")]
    pub fn len(&self) -> usize {
        self.latency.len()
    }

    pub fn catalog(&self) -> &Catalog {
        &self.tracer.catalog
    }

    pub fn stage_count(&self) -> usize {
        self.catalog().stages.len()
    }

    /// In order of stage.
    #[inline]
    pub fn cells(&self, request: usize) -> impl Iterator<Item = Cell> + '_ {
        self.cells.of(request)
    }

    #[inline]
    pub fn cell(&self, request: usize, stage: StageId) -> Option<Cell> {
        self.cells.get(request, stage)
    }

    /// For each stage, the requests that have it. The stages that all have share one list.
    pub fn requests_by_stage(&self) -> Vec<Arc<Vec<u32>>> {
        let all = Arc::new((0..self.len() as u32).collect::<Vec<_>>());
        let lists = self.cells.requests_by_stage(self.stage_count()).into_iter();
        lists.map(|own| own.map_or_else(|| all.clone(), Arc::new)).collect()
    }
}
