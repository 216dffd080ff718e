//! One request's way through the engine, and its time outside, read off its spans.

use std::ops::Range;

use tailsight_analysis::Study;
use tailsight_analysis::path::{Node, StageId, Tracer};
use tailsight_analysis::traces::{CACHED_TOKENS, DRAFTS, Request};
use tailsight_model::{Nanos, SpanIdx, StageKind, Status, Sym, vocabulary};

/// Longer counts are slips, and would keep the replay busy for hours.
const MAX_TOKENS: f64 = 4e6;

/// Times count from the request's start.
pub(super) struct Generation {
    pub request: Request,
    pub latency: Nanos,
    pub ttft: Option<Nanos>,
    /// `None` for a reply that was not streamed, from a server that says nothing of its phases.
    pub phases: Option<Phases>,
    /// The innermost span that holds the phases.
    pub span: SpanIdx,
    pub prompt: Option<u32>,
    pub cached: Option<u32>,
    pub output: u32,
    /// Tokens drafted and accepted, and the steps that had drafts.
    pub drafts: [Option<u32>; 3],
    /// Its critical path outside the engine.
    pub outside: Vec<(StageId, Range<Nanos>)>,
}

#[derive(Clone, Copy)]
pub(super) struct Phases {
    /// The end of the last traced stage before the engine.
    pub ready: Nanos,
    /// Between `ready` and this lies the way in, and with it any wait that the server does not time.
    pub queued: Nanos,
    /// When it was first scheduled, if the server says so.
    pub start: Option<Nanos>,
    pub first_token: Nanos,
    pub end: Nanos,
}

/// Why a request cannot be replayed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Exclusion {
    Failed,
    NoOutputCount,
    /// It holds several prompts or calls.
    SeveralGenerations,
}

pub(super) struct Reader<'a> {
    study: &'a Study,
    pub tracer: Tracer,
    cached: Vec<Sym>,
    inputs: Vec<Sym>,
    drafts: [Vec<Sym>; 3],
}

impl<'a> Reader<'a> {
    pub(super) fn new(study: &'a Study) -> Reader<'a> {
        Reader {
            study,
            tracer: Tracer::default(),
            cached: study.keys_ending(CACHED_TOKENS),
            inputs: study.recording.keys(&[vocabulary::INPUTS]),
            drafts: DRAFTS.map(|endings| study.keys_ending(endings)),
        }
    }

    /// Whether it has a first token, and is no batched model's that merely streams its reply.
    pub(super) fn generates(&mut self, request: &Request) -> bool {
        self.tracer.follow_whole(self.study, request.root);
        let is_batched = self.of_kind(StageKind::Compute).next().is_some();
        // A hosted model's engine serves others too, and is not the user's to set.
        let Tracer { tree, catalog, .. } = &self.tracer;
        let is_hosted = tree.nodes.iter().any(|node| catalog[node.stage].is_stated_call());
        self.phases().is_some()
            && !is_hosted
            && !(is_batched && self.study.keys.output_tokens.is_empty())
    }

    pub(super) fn read(&mut self, request: &Request) -> Result<Generation, Exclusion> {
        let study = self.study;
        self.tracer.follow_whole(study, request.root);
        let (found, tree) = (self.phases(), &self.tracer.tree);
        let span = tree.nodes[found.map_or(0, |(node, _)| node)].span;
        let count = |keys: &[Sym]| {
            let count = study.nearby_number(span, keys)?;
            (0.0..=MAX_TOKENS).contains(&count).then_some(count as u32)
        };
        let output = match count(&study.keys.output_tokens).filter(|&tokens| tokens > 0) {
            Some(tokens) if found.is_some() || request.status == Status::Ok => tokens,
            _ if request.status != Status::Ok => return Err(Exclusion::Failed),
            _ => return Err(Exclusion::NoOutputCount),
        };
        if count(&self.inputs) > Some(1) || self.has_several_generations() {
            return Err(Exclusion::SeveralGenerations);
        }
        let phases = found.map(|(_, phases)| phases);
        let outside = (self.tracer.path.iter())
            .filter(|(_, at)| phases.is_some_and(|it| at.end <= it.ready || at.start >= it.end))
            .map(|(stage, segment)| (*stage, segment.start..segment.end));
        Ok(Generation {
            request: *request,
            latency: tree.nodes[0].end,
            ttft: (tree.first_token(study).map(|(_, time)| time))
                .or(phases.map(|phases| phases.first_token)),
            phases,
            span,
            prompt: count(&study.keys.input_tokens),
            cached: count(&self.cached),
            output,
            drafts: [0, 1, 2].map(|nth| count(&self.drafts[nth])),
            outside: outside.collect(),
        })
    }

    fn of_kind(&self, kind: StageKind) -> impl Iterator<Item = &Node> {
        let nodes = self.tracer.tree.nodes[1..].iter();
        nodes.filter(move |node| {
            node.fit.is_awaited() && self.tracer.catalog[node.stage].kind == kind
        })
    }

    fn has_several_generations(&self) -> bool {
        let nodes = &self.tracer.tree.nodes;
        let is_outermost = |node: &&Node| {
            node.parent == 0
                || self.tracer.catalog[nodes[node.parent].stage].kind != StageKind::Decode
        };
        let mut decodes = self.of_kind(StageKind::Decode).filter(is_outermost);
        // The ranks of one engine each have a span for the same decode.
        decodes.next().is_some_and(|first| {
            decodes.any(|other| {
                other.parent != first.parent
                    && (other.start >= first.end || other.end <= first.start)
            })
        })
    }

    /// With the node that holds them.
    fn phases(&self) -> Option<(usize, Phases)> {
        let Tracer { tree, path, catalog, .. } = &self.tracer;
        let decode = self.of_kind(StageKind::Decode).min_by_key(|node| node.start);
        let is_early = |node: &&Node| decode.is_none_or(|decode| node.start < decode.start);
        let prefills = || self.of_kind(StageKind::Prefill).filter(is_early);
        let prefill = prefills().min_by_key(|node| node.start);
        let prefill_end = prefills().map(|node| node.end).max();
        let stated = tree.first_token(self.study);
        let (holder, first_token, end) = match (prefill, decode) {
            (_, Some(decode)) => {
                let end = self.of_kind(StageKind::Decode).map(|node| node.end).max()?;
                (
                    prefill.unwrap_or(decode).parent,
                    prefill_end.unwrap_or(decode.start).min(end),
                    end,
                )
            }
            (Some(prefill), None) => (prefill.parent, prefill_end?, prefill_end?),
            (None, None) => {
                stated.map(|(node, time)| (node, time, tree.nodes[node].end.max(time)))?
            }
        };
        // A stage named `decode` may as well unpack an image.
        if prefill.is_none() && stated.is_none() {
            return None;
        }
        let queue_end = self.of_kind(StageKind::Queue).map(|node| node.end);
        let start = (prefill.map(|node| node.start))
            .or_else(|| queue_end.filter(|&end| end <= first_token).max());
        let engine = start.unwrap_or(first_token);
        let mut before: Vec<_> = path.iter().filter(|(_, at)| at.start < engine).collect();
        before.sort_unstable_by_key(|(_, segment)| std::cmp::Reverse(segment.start));
        let (mut ready, mut queued) = (engine, start);
        for (stage, segment) in before {
            match catalog[*stage].kind {
                _ if segment.end <= tree.nodes[holder].start => break,
                StageKind::Queue | StageKind::BatchAssembly => queued = Some(segment.start),
                StageKind::Unobserved => {}
                _ if segment.node == holder => {}
                _ => break,
            }
            ready = segment.start;
        }
        Some((holder, Phases { ready, queued: queued.unwrap_or(ready), start, first_token, end }))
    }
}
