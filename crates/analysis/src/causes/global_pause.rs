//! The whole process stood still: for a while nothing ended, in any stage.

use std::collections::BTreeMap;

use tailsight_model::{Nanos, SpanIdx, SpanKind, StageKind, Sym};
use tailsight_report::number::counted;

use super::case::{Case, Item, Part, time};
use super::{Cause, Evidence, NextCheck, TAIL, Verdict, recorded_pauses};
use crate::activity::spans_named_like;
use crate::path::{span_kind, words};
use crate::requests::precedes_call;
use crate::stats::median;

pub(super) const CAUSE: Cause = Cause {
    name: "global_pause",
    scopes: TAIL,
    remedy: "Find what stops the process: freeze or tune the garbage collector, and move blocking calls off the event loop.",
    examine,
};

/// A silence counts if this many spans would usually have ended in it, or requests begun.
const MIN_MISSING_ENDS: f64 = 4.0;
const MIN_MISSING_ARRIVALS: f64 = 4.0;
/// One slow stage with a queue behind it is silent too. A pause catches other work as well.
const MAX_SHARE_OF_ONE_STAGE: f64 = 0.6;

/// Service and instance.
type Process = (Sym, Sym);
/// A span of a process, and a stretch of time on its clock.
type Located = (SpanIdx, (Nanos, Nanos));

#[derive(Default)]
struct Pause {
    /// The names of the innermost spans that were running throughout, waits aside.
    caught: Vec<Sym>,
    in_flight: usize,
    /// Those of them that took clearly longer than a typical request.
    held: usize,
    arrivals_during: usize,
    arrivals_after: usize,
}

fn examine(case: &Case) -> Verdict {
    if !case.has_clock() {
        return Verdict::NotChecked("timestamps");
    }
    // A process records only some kinds of pause, so the silences may still explain much more.
    match (recorded_pauses::explain(case), infer(case)) {
        (Some(recorded), Verdict::Explains(inferred))
            if case.worth(&inferred.claims) > 2.0 * case.worth(&recorded.claims) =>
        {
            Verdict::Explains(inferred)
        }
        (Some(recorded), _) if !recorded.claims.is_empty() => Verdict::Explains(recorded),
        (Some(_), Verdict::NotChecked(_)) => {
            Verdict::ruled_out("no recorded pause held up the slow requests")
        }
        (_, inferred) => inferred,
    }
}

fn infer(case: &Case) -> Verdict {
    let is_named = |item: &Item| {
        let words = words(case.name(item.stage));
        case.kind(item.stage) != StageKind::Unobserved
            && words.iter().any(|word| ["gc", "garbage"].contains(&word.as_str()))
    };
    let named: Vec<_> =
        case.slow_items().filter(|(_, item)| is_named(item)).map(|(idx, _)| (idx, 1.0)).collect();
    if !named.is_empty() {
        let summary = format!(
            "{} were held up by {}.",
            case.how_many(&named),
            case.name(case.main_stage(&named))
        );
        return Verdict::explains(Evidence::Direct, named, summary);
    }
    if case.is_sampled {
        return Verdict::NotChecked("a trace of every request");
    }
    let Some(process) = case
        .slow_items()
        .max_by(|a, b| a.1.worth.total_cmp(&b.1.worth))
        .or(case.open_items().next())
    else {
        return Verdict::Irrelevant;
    };
    // A wait before a server is a pause of that server only if requests inside it were held too.
    // Otherwise the network stood still.
    let in_callee = case.wait_for_callee(process.1).map(|(callee, _)| {
        pauses(case, callee, |item| case.wait_for_callee(item).unwrap_or(own_time(item)))
    });
    let in_callee = in_callee.filter(|pauses| {
        !pauses.is_empty()
            && 2 * pauses.values().filter(|pause| pause.held > 0).count() >= pauses.len()
    });
    let sees_callee = in_callee.is_some();
    let pauses = in_callee.unwrap_or_else(|| pauses(case, process.1.row.span, own_time));
    let stopped = |item: &Item| {
        let (span, intervals) = match case.wait_for_callee(item).filter(|_| sees_callee) {
            Some((callee, wait)) => (callee, vec![wait]),
            None => (item.row.span, case.intervals(item)),
        };
        let process = process_of(case, span);
        let overlap = |&(from, to): &(Nanos, Nanos)| -> Nanos {
            let of_process = pauses.keys().filter(|pause| pause.0 == process);
            of_process.map(|&(_, start, end)| (end.min(to) - start.max(from)).max(0)).sum()
        };
        intervals.iter().map(overlap).sum::<Nanos>() as f64 / item.excess
    };
    let candidates = case
        .open_items()
        .filter(|(_, item)| !matches!(item.part, Part::Behind { is_subject: false, .. }));
    let claims: Vec<_> = candidates
        .map(|(idx, item)| (idx, stopped(item)))
        .filter(|&(_, share)| share > 0.0)
        .collect();
    if claims.is_empty() || !(catches_many_stages(&pauses) || stops_arrivals(case, &pauses)) {
        return match !pauses.is_empty() && is_seen_only_by_client(case) {
            true => Verdict::NotChecked("the server's own traces"),
            false => Verdict::ruled_out("requests in other stages went on while these were slow"),
        };
    }
    let length = time(median(pauses.keys().map(|&(_, start, end)| (end - start) as f64)));
    let summary = format!(
        "{} were caught by {} of about {length}, in which no request of the process made progress in any stage.",
        case.how_many(&claims),
        counted(pauses.len() as u64, "pause"),
    );
    Verdict::explains(Evidence::Direct, claims, summary).then(NextCheck::Other(
        "log the runtime's GC pauses and event-loop lag, and compare their times",
    ))
}

/// To a client, a frozen server and one stuck stage are the same silence.
fn is_seen_only_by_client(case: &Case) -> bool {
    // Only a load generator's own span passes for both a step and the call.
    case.group.requests.iter().all(|request| {
        precedes_call(&case.study.recording, request.root, request.root)
            && case.study.forest.joins.server_of(request.root).is_none()
    })
}

fn own_time(item: &Item) -> Located {
    (item.row.span, (item.row.start, item.row.end))
}

fn process_of(case: &Case, span: SpanIdx) -> Process {
    let resource = case.study.recording.resource_of(span);
    (resource.service, resource.instance)
}

/// For each open item, the longest stretch of it in which no span of its process ended, if that is
/// most of the item and far longer than usual.
fn pauses(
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
    windows.sort_unstable();
    windows.dedup_by(|later, earlier| {
        later.0 <= earlier.1 && {
            earlier.1 = earlier.1.max(later.1);
            true
        }
    });
    let touches = |span: SpanIdx, margin: Nanos| {
        let next = windows.partition_point(|window| window.1 + margin < spans.start[span as usize]);
        windows.get(next).is_some_and(|window| window.0 <= spans.end[span as usize])
    };
    let longest = windows.iter().map(|window| window.1 - window.0).max().unwrap_or(0);
    let mut counts = BTreeMap::<Process, f64>::new();
    let mut nearby = Vec::new();
    // A duplicate would pass for a second request that was held up too.
    let is_in_use = |span| match forest.parent(span) {
        // A client goes on sending while its server stands still.
        Some(parent) => !precedes_call(&case.study.recording, span, parent),
        None => forest.is_root(span),
    };
    for span in
        spans.indices().filter(|&span| is_in_use(span) && process_of(case, span).0 == service)
    {
        *counts.entry(process_of(case, span)).or_default() +=
            f64::from(u8::from(case.study.has_neighbours_of(span)));
        nearby.extend(touches(span, longest).then_some(span));
    }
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
        let ends_per_nano = counts.get(&process).unwrap_or(&0.0) / watched;
        let length = (silence[1] - silence[0].max(from)) as f64;
        if length >= 0.5 * item.excess
            && length * ends_per_nano >= MIN_MISSING_ENDS
            && length >= 0.5 * case.attribution.typical.latency()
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
                        spans_named_like(case.study, span)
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

/// Most pauses hold up two kinds of work at once, or at least no one kind is in nearly all of them.
fn catches_many_stages(pauses: &BTreeMap<(Process, Nanos, Nanos), Pause>) -> bool {
    let mut by_stage = BTreeMap::<Sym, f64>::new();
    pauses
        .values()
        .flat_map(|pause| &pause.caught)
        .for_each(|&stage| *by_stage.entry(stage).or_default() += 1.0);
    let most = by_stage.values().copied().fold(0.0, f64::max);
    let is_shared = median(pauses.values().map(|pause| pause.held as f64)) >= 2.0;
    let mixed = pauses.values().filter(|pause| pause.caught.len() > 1).count();
    is_shared
        && (2 * mixed > pauses.len()
            || (by_stage.len() > 1 && most <= MAX_SHARE_OF_ONE_STAGE * pauses.len() as f64))
}

/// A frozen process accepts nothing either, and then takes in all that had piled up: more than the
/// requests in flight, whose replies are all that a closed-loop client would have been waiting for.
fn stops_arrivals(case: &Case, pauses: &BTreeMap<(Process, Nanos, Nanos), Pause>) -> bool {
    let sum = |figure: &dyn Fn(&Pause) -> usize| pauses.values().map(figure).sum::<usize>() as f64;
    let silent: f64 = pauses.keys().map(|&(_, start, end)| 0.7 * (end - start) as f64).sum();
    let watched = case.group.requests.iter().filter(|it| case.study.has_neighbours_of(it.root));
    let expected = silent * watched.count() as f64
        / case.group.watched(case.study).unwrap_or(Nanos::MAX) as f64;
    // One arrival is no evidence: it may be what ended the silence.
    let after = sum(&|pause| pause.arrivals_after.saturating_sub(1));
    expected >= MIN_MISSING_ARRIVALS * pauses.len().min(3) as f64
        && sum(&|pause| pause.arrivals_during) <= 0.05 * expected
        && after > sum(&|pause| pause.in_flight).max(0.5 * expected)
}
