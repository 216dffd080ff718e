//! Stretches in which no span of a process ended, and what they caught.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use tailsight_analysis::intervals::merge;
use tailsight_analysis::path::span_kind;
use tailsight_analysis::stats::median;
use tailsight_analysis::traces::precedes_call;
use tailsight_model::{Nanos, SpanIdx, SpanKind, StageKind, Sym};

use super::case::{Case, Item};

/// A silence counts if this many spans would usually have ended in it.
const MIN_MISSING_ENDS: f64 = 4.0;
const BLOCK: usize = 64;

/// Service and instance.
pub(super) type Process = (Sym, Sym);
/// A span of a process, and a stretch of time on its clock.
pub(super) type Located = (SpanIdx, (Nanos, Nanos));

#[derive(Default)]
pub(super) struct Pause {
    /// The names of the innermost spans that were running throughout, waits aside.
    pub caught: Vec<Sym>,
    pub in_flight: usize,
    /// Those of them that took clearly longer than a typical request.
    pub held: usize,
    pub arrivals_during: usize,
    pub arrivals_after: usize,
}

pub(super) fn own_time(item: &Item) -> Located {
    (item.row.span, (item.row.start, item.row.end))
}

pub(super) fn process_of(case: &Case, span: SpanIdx) -> Process {
    let resource = case.study.recording.resource_of(span);
    (resource.service, resource.instance)
}

/// For each open item, the longest stretch of it in which no span of its process ended, if that is
/// most of the item and far longer than usual.
pub(super) fn pauses(
    case: &Case,
    of_service: SpanIdx,
    locate: impl Fn(&Item) -> Located,
) -> BTreeMap<(Process, Nanos, Nanos), Pause> {
    let service = process_of(case, of_service).0;
    let (spans, forest) = (&case.study.recording.spans, &case.study.forest);
    let items: Vec<&Item> = case
        .open_items()
        .map(|(_, item)| item)
        .filter(|item| {
            process_of(case, locate(item).0).0 == service
                && item.excess
                    >= 0.25 * case.attribution.excess.total.min(case.attribution.excess.cap / 3.0)
        })
        .collect();
    let mut windows: Vec<(Nanos, Nanos)> = items.iter().map(|item| locate(item).1).collect();
    merge(&mut windows);
    let longest = windows.iter().map(|window| window.1 - window.0).max().unwrap_or(0);
    let touches = |start: Nanos, end: Nanos| {
        let next = windows.partition_point(|window| window.1 + longest < start);
        windows.get(next).is_some_and(|window| window.0 <= end)
    };
    // A duplicate would pass for a second request that was held up too.
    let is_in_use = |span| match forest.parent(span) {
        // A client goes on sending while its server stands still.
        Some(parent) => !precedes_call(&case.study.recording, span, parent),
        None => forest.is_root(span),
    };
    let is_ours = |span| is_in_use(span) && process_of(case, span).0 == service;
    // Spans that lie together mostly ran together, so most blocks are passed over whole.
    let blocks = spans.start.chunks(BLOCK).zip(spans.end.chunks(BLOCK)).zip((0..).step_by(BLOCK));
    let nearby: Vec<SpanIdx> = blocks
        .filter(|((starts, ends), _)| {
            let first = starts.iter().copied().fold(Nanos::MAX, Nanos::min);
            touches(first, ends.iter().copied().fold(Nanos::MIN, Nanos::max))
        })
        .flat_map(|((starts, _), first)| first..first + starts.len() as SpanIdx)
        .filter(|&span| touches(spans.start[span as usize], spans.end[span as usize]))
        .filter(|&span| is_ours(span))
        .collect();
    let counts = OnceCell::new();
    let mut ends: Vec<(Process, Nanos)> =
        nearby.iter().map(|&span| (process_of(case, span), spans.end[span as usize])).collect();
    ends.sort_unstable();

    let mut pauses = BTreeMap::new();
    let watched = case.group.watched(case.study).unwrap_or(Nanos::MAX) as f64;
    for item in items {
        let (span, (from, to)) = locate(item);
        let process = process_of(case, span);
        let inside = &ends[ends.partition_point(|&end| end <= (process, from))..];
        let inside = inside.iter().take_while(|&&end| end < (process, to)).map(|&(_, end)| end);
        let before = ends[..ends.partition_point(|&end| end <= (process, from))]
            .last()
            .filter(|end| end.0 == process && span == item.row.span);
        let first = before.map_or(from, |end| end.1.max(from - (to - from)));
        let times: Vec<Nanos> = [first].into_iter().chain(inside).chain([to]).collect();
        let Some(silence) = times.windows(2).max_by_key(|pair| pair[1] - pair[0].max(from)) else {
            continue;
        };
        let ends_per_nano = || {
            let counts = counts.get_or_init(|| spans_by_process(case, is_in_use));
            counts.get(&process).unwrap_or(&0.0) / watched
        };
        let length = (silence[1] - silence[0].max(from)) as f64;
        if length >= 0.5 * item.excess
            && length >= 0.5 * case.attribution.typical.latency()
            && length * ends_per_nano() >= MIN_MISSING_ENDS
        {
            let known = pauses.keys().any(|&(other, start, end)| {
                other == process && start < silence[1] && silence[0] < end
            });
            if !known {
                pauses.insert((process, silence[0], silence[1]), Pause::default());
            }
        }
    }
    let root = case.group.requests[0].root;
    let is_behind_root =
        process_of(case, root).0 != service && spans.kind[root as usize] == SpanKind::Client;
    let request_kind = if is_behind_root { SpanKind::Server } else { spans.kind[root as usize] };
    let mut usual_lengths = BTreeMap::<Sym, f64>::new();
    for (&(process, start, end), pause) in &mut pauses {
        let (middle, margin) = (start.midpoint(end), (end - start) / 10);
        for &span in nearby.iter().filter(|&&span| process_of(case, span) == process) {
            let runs = |span: SpanIdx| {
                spans.start[span as usize] <= middle && middle < spans.end[span as usize]
            };
            // A batch's own span, or a consumer's, is top-level too.
            let is_entry = spans.kind[span as usize] == request_kind
                && forest.parent(span).is_none_or(|parent| process_of(case, parent) != process);
            let is_of_request = is_entry
                || (forest.parent(span).is_some() && spans.kind[span as usize].is_awaited());
            let began = spans.start[span as usize];
            pause.in_flight += usize::from(is_entry && runs(span));
            pause.held += usize::from(
                is_entry
                    && runs(span)
                    && spans.duration(span) as f64
                        >= case.attribution.typical.latency() + (end - start) as f64 / 3.0,
            );
            pause.arrivals_during +=
                usize::from(is_entry && (start + 2 * margin..end - margin).contains(&began));
            pause.arrivals_after +=
                usize::from(is_entry && (end - margin..end + margin).contains(&began));
            let is_innermost = is_of_request
                && runs(span)
                && forest.children(span).iter().all(|&child| process_of(case, child) != process);
            let mut usual = || {
                *usual_lengths.entry(spans.name[span as usize]).or_insert_with(|| {
                    median(
                        case.study
                            .spans_named_like(span)
                            .take(500)
                            .map(|other| spans.duration(other) as f64),
                    )
                })
            };
            let is_stalled =
                is_innermost && spans.duration(span) as f64 >= usual() + (end - start) as f64 / 3.0;
            match is_stalled.then(|| span_kind(case.study, span, StageKind::Other)) {
                None
                | Some(StageKind::Queue | StageKind::BatchAssembly | StageKind::Unobserved) => {}
                // One engine does both, and a long prefill stops every stream.
                Some(StageKind::Prefill | StageKind::Decode) => pause.caught.push(Sym::EMPTY),
                Some(_) => pause.caught.push(case.study.names.folded(spans.name[span as usize])),
            }
        }
        pause.caught.sort_unstable();
        pause.caught.dedup();
    }
    pauses
}

/// How many of those that `counts` each had, while all of its requests were recorded.
fn spans_by_process(case: &Case, counts: impl Fn(SpanIdx) -> bool) -> BTreeMap<Process, f64> {
    let (recording, spans) = (&case.study.recording, &case.study.recording.spans);
    let mut by_resource = vec![0u32; recording.resources().len()];
    for span in spans.indices().filter(|&span| counts(span) && case.study.has_neighbours_of(span)) {
        by_resource[spans.resource[span as usize].index()] += 1;
    }
    let mut by_process = BTreeMap::new();
    for (resource, count) in recording.resources().iter().zip(by_resource) {
        *by_process.entry((resource.service, resource.instance)).or_default() += f64::from(count);
    }
    by_process
}
