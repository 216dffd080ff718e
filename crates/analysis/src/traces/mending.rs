//! Mends what real traces get wrong: duplicates, reused ids, cycles, orphans and views that lie apart.

use std::cmp::Reverse;

use foldhash::HashSet;
use tailsight_model::time::MICROSECOND;
use tailsight_model::{Problem, Recording, Repair, Repairs, SpanIdx, SpanKind, StageKind, Sym};

use super::buckets::Buckets;
use super::join::{Joins, precedes_call, view};

pub(super) const ROOT: SpanIdx = SpanIdx::MAX;
const ORPHAN: SpanIdx = ROOT - 1;
pub(super) const DROPPED: SpanIdx = ROOT - 2;
/// Jaeger and Zipkin round a start and a duration to microseconds, so a copy's end can be two off.
const COPY_TOLERANCE: i64 = 2 * MICROSECOND;
/// Bounds the search among spans that share one id.
const MAX_NAMESAKES: usize = 16;

#[derive(Default)]
pub struct Mended {
    repairs: Repairs,
    duplicates: Vec<SpanIdx>,
    pub(super) adopted: Vec<SpanIdx>,
    problems: Vec<Problem>,
}

impl Mended {
    pub fn note_in(self, recording: &mut Recording) {
        // Some causes count all spans, whether or not they are in a request.
        self.duplicates.iter().for_each(|&span| recording.spans.retired[span as usize] = true);
        recording.log.repairs.absorb(&self.repairs);
        for Problem { source, message } in self.problems {
            recording.log.problem(source, || message);
        }
    }
}

/// Fills in `parent` for the `unlinked` traces, and joins the views of all.
pub(super) fn link(
    recording: &Recording,
    traces: &mut Buckets,
    unlinked: &[u32],
    parent: &mut [SpanIdx],
) -> (Joins, Mended) {
    let visit = vec![Visit::New; if unlinked.is_empty() { 0 } else { parent.len() }];
    let mut linker =
        Linker { recording, parent, visit, unique: Vec::new(), mended: Mended::default() };
    let mut with_orphans = unlinked.to_vec();
    with_orphans.retain(|&trace| linker.link_trace(traces.get_mut(trace)));
    let joins = linker.join_views(traces);
    if !with_orphans.is_empty() {
        let is_attached = |&span: &SpanIdx| linker.parent[span as usize] < DROPPED;
        let attached = recording.spans.indices().filter(is_attached);
        let stage_names = attached.map(|span| operation(recording, span)).collect();
        for trace in with_orphans {
            linker.place_orphans(traces.get(trace), &stage_names);
        }
    }
    (joins, linker.mended)
}

fn operation(recording: &Recording, span: SpanIdx) -> (Sym, Sym) {
    (recording.resource_of(span).service, recording.spans.name[span as usize])
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Visit {
    New,
    OnPath,
    Done,
}

struct Linker<'a> {
    recording: &'a Recording,
    parent: &'a mut [SpanIdx],
    visit: Vec<Visit>,
    /// The current trace without its duplicates, by id.
    unique: Vec<SpanIdx>,
    mended: Mended,
}

impl Linker<'_> {
    /// Says whether the trace has orphans.
    fn link_trace(&mut self, trace: &mut [SpanIdx]) -> bool {
        let spans = &self.recording.spans;
        trace.sort_unstable_by(|&a, &b| {
            let rest = |span: SpanIdx| {
                let at = span as usize;
                (spans.start[at], spans.end[at], self.recording.name_of(span), spans.kind[at])
            };
            spans.id[a as usize].cmp(&spans.id[b as usize]).then_with(|| rest(a).cmp(&rest(b)))
        });
        self.unique.clear();
        for &span in trace.iter() {
            let id = spans.id[span as usize];
            let mut namesakes = (self.unique.iter().rev().take(MAX_NAMESAKES))
                .take_while(|&&other| spans.id[other as usize] == id);
            if namesakes.any(|&other| self.is_copy(span, other)) {
                self.mended.repairs.count(Repair::Duplicate);
                self.mended.duplicates.push(span);
            } else {
                self.unique.push(span);
            }
        }
        for nth in 0..self.unique.len() {
            let span = self.unique[nth];
            self.parent[span as usize] = self.find_parent(span);
            let Some(&before) = self.unique[..nth].last() else { continue };
            let id = spans.id[span as usize];
            let are_halves = self.are_halves(before, span) || self.are_halves(span, before);
            if spans.id[before as usize] == id && !id.is_none() && !are_halves {
                self.mended.repairs.count(Repair::ReusedId);
            }
        }
        for nth in 0..self.unique.len() {
            self.break_cycle_above(self.unique[nth]);
        }
        self.unique.iter().any(|&span| self.parent[span as usize] == ORPHAN)
    }

    fn is_copy(&self, a: SpanIdx, b: SpanIdx) -> bool {
        let (spans, a, b) = (&self.recording.spans, a as usize, b as usize);
        spans.name[a] == spans.name[b]
            && spans.kind[a] == spans.kind[b]
            && (spans.start[a] - spans.start[b]).abs() <= COPY_TOLERANCE
            && (spans.end[a] - spans.end[b]).abs() <= COPY_TOLERANCE
    }

    /// Zipkin lets the two sides of a call share one id.
    fn are_halves(&self, client: SpanIdx, server: SpanIdx) -> bool {
        let kind = &self.recording.spans.kind;
        (kind[client as usize], kind[server as usize]) == (SpanKind::Client, SpanKind::Server)
    }

    fn find_parent(&self, span: SpanIdx) -> SpanIdx {
        let (spans, at) = (&self.recording.spans, span as usize);
        let with_id = |id| {
            let first = self.unique.partition_point(|&other| spans.id[other as usize] < id);
            let candidates = self.unique[first..].iter().copied().take(MAX_NAMESAKES);
            candidates.take_while(move |&other| spans.id[other as usize] == id)
        };
        if spans.kind[at] == SpanKind::Server
            && !spans.id[at].is_none()
            && let Some(client) = with_id(spans.id[at]).find(|&other| self.are_halves(other, span))
        {
            return client;
        }
        if spans.parent[at].is_none() {
            return ROOT;
        }
        let nearness = |&other: &SpanIdx| {
            let [ours, theirs] = [span, other].map(|span| self.recording.resource_of(span));
            let around = spans.start[other as usize]..=spans.end[other as usize];
            let same_process = (ours.service, ours.instance) == (theirs.service, theirs.instance);
            let is_server = spans.kind[other as usize] == SpanKind::Server;
            (
                other != span,
                same_process,
                ours.source == theirs.source,
                around.contains(&spans.start[at]),
                is_server,
            )
        };
        let mut candidates = with_id(spans.parent[at]);
        match (candidates.next(), candidates.next()) {
            (only, None) => only.unwrap_or(ORPHAN),
            _ => with_id(spans.parent[at]).max_by_key(nearness).unwrap_or(ORPHAN),
        }
    }

    /// A cycle is cut above its outermost span.
    fn break_cycle_above(&mut self, from: SpanIdx) {
        let mut span = from;
        while span < DROPPED && self.visit[span as usize] == Visit::New {
            self.visit[span as usize] = Visit::OnPath;
            span = self.parent[span as usize];
        }
        let closes_at =
            (span < DROPPED && self.visit[span as usize] == Visit::OnPath).then_some(span);
        span = from;
        while span < DROPPED && self.visit[span as usize] == Visit::OnPath {
            self.visit[span as usize] = Visit::Done;
            span = self.parent[span as usize];
        }
        let next =
            |&span: &SpanIdx| Some(self.parent[span as usize]).filter(|&up| Some(up) != closes_at);
        if let Some(top) =
            std::iter::successors(closes_at, next).min_by_key(|&span| self.outermost(span))
        {
            self.parent[top as usize] = ORPHAN;
            self.mended.repairs.count(Repair::Cycle);
        }
    }

    fn outermost(&self, span: SpanIdx) -> impl Ord + use<> {
        let (spans, at) = (&self.recording.spans, span as usize);
        (spans.start[at], Reverse(spans.end[at]), spans.id[at])
    }

    /// Hangs each server's view of a request inside its client's.
    fn join_views(&mut self, traces: &Buckets) -> Joins {
        let (recording, spans) = (self.recording, &self.recording.spans);
        let mut formats = recording.sources.iter().filter_map(|source| source.format);
        if formats.next().is_none_or(|first| formats.all(|other| other == first)) {
            return Joins::default();
        }
        let is_head = |&span: &SpanIdx| match self.parent[span as usize] {
            ROOT => true,
            DROPPED => false,
            _ if spans.kind[span as usize] != SpanKind::Server => false,
            ORPHAN => true,
            // A log row that names the span id which its client sent.
            parent => {
                self.parent[parent as usize] == ROOT
                    && recording.resource_of(parent).service.is_empty()
                    && view(recording, parent) != view(recording, span)
            }
        };
        let heads: Vec<SpanIdx> = spans.indices().filter(is_head).collect();
        let joins = Joins::find(recording, &heads, &mut self.mended.problems);
        for (client, server) in joins.pairs() {
            let is_stage = |&span: &SpanIdx| {
                self.parent[span as usize] == client
                    && span != server
                    && !precedes_call(recording, span, client)
            };
            let stages: Vec<SpanIdx> =
                traces.get(spans.trace[client as usize]).iter().copied().filter(is_stage).collect();
            let is_call = |&stage: &SpanIdx| {
                let is_of_stream = matches!(
                    spans.role(stage).and_then(|role| role.kind),
                    Some(StageKind::Decode | StageKind::Unobserved)
                );
                spans.duration(stage) >= spans.duration(server) && !is_of_stream
            };
            let call = stages
                .iter()
                .copied()
                .filter(is_call)
                .min_by_key(|&stage| (spans.duration(stage), spans.id[stage as usize]));
            // With no stage that holds the call, the client's stages retell the server's.
            if call.is_none() {
                stages.iter().for_each(|&stage| self.parent[stage as usize] = DROPPED);
            }
            self.parent[server as usize] = call.unwrap_or(client);
        }
        joins
    }

    /// An orphan that ran during a request of its trace belongs to it. Otherwise it is a request
    /// whose caller was not exported, unless it is elsewhere a mere stage of one.
    fn place_orphans(&mut self, trace: &[SpanIdx], stage_names: &HashSet<(Sym, Sym)>) {
        let recording = self.recording;
        let spans = &recording.spans;
        let mut heads: Vec<SpanIdx> =
            trace.iter().copied().filter(|&span| self.parent[span as usize] >= ORPHAN).collect();
        heads.sort_by_key(|&span| self.outermost(span));
        let first_root = heads.iter().copied().find(|&span| self.parent[span as usize] == ROOT);
        let mut latest_root = None;
        for span in heads {
            let at = span as usize;
            if self.parent[at] == ORPHAN {
                let is_server = spans.kind[at] == SpanKind::Server;
                let can_adopt = |&root: &SpanIdx| {
                    let is_peer = operation(recording, root).0 == operation(recording, span).0;
                    let overlaps = spans.start[at] < spans.end[root as usize]
                        && spans.start[root as usize] <= spans.end[at];
                    overlaps && !(is_server && is_peer)
                };
                let (parent, repair) =
                    match latest_root.into_iter().chain(first_root).find(can_adopt) {
                        Some(root) => (root, Repair::OrphanAdopted),
                        None if is_server || !stage_names.contains(&operation(recording, span)) => {
                            (ROOT, Repair::OrphanAsRequest)
                        }
                        None => (DROPPED, Repair::OrphanDropped),
                    };
                self.parent[at] = parent;
                self.mended.adopted.extend((parent < DROPPED).then_some(span));
                self.mended.repairs.count(repair);
            }
            if self.parent[at] == ROOT {
                latest_root = Some(span);
            }
        }
    }
}
