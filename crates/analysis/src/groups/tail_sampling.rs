//! Recognises traces that a sampler chose by their latency and gave no weights, so that their
//! percentiles are too high.

use tailsight_model::time::{MILLISECOND, to_ms};
use tailsight_model::{Nanos, SpanIdx, Status};
use tailsight_report::{BiasEvidence, TailSampling};

use crate::stats::quantile_of;
use crate::traces::{Request, Traces, stated_weight};

/// A sampler leaves so many slow traces that this many requests show its threshold.
const MAX_LOOKED_AT: usize = 20_000;
/// People choose thresholds of these times a power of ten.
const ROUND: [Nanos; 15] = [10, 12, 15, 20, 25, 30, 35, 40, 45, 50, 60, 70, 75, 80, 90];
/// Requests are counted within this part of a threshold on each side, and within this part of that.
const WINDOW_PARTS: Nanos = 5;
const EDGE_PARTS: Nanos = 8;
/// Fewer above the threshold leave its place a guess.
const MIN_ABOVE: usize = 20;
/// A sampler that keeps more than one ordinary trace in this many is not told from chance.
const MIN_STEP: usize = 3;
/// So many just below the threshold show that ordinary requests reach it.
const MIN_BELOW: usize = 5;

pub(super) fn recognise(traces: &Traces, requests: &[Request]) -> Option<TailSampling> {
    let (recording, marks) = (&traces.recording, &traces.keys.tail_sampler_marks);
    let looked_at = || requests.iter().step_by(requests.len().div_ceil(MAX_LOOKED_AT).max(1));
    let has_mark = |root: SpanIdx| {
        recording.spans.first_attribute(root, marks).is_some()
            || marks.iter().any(|&key| recording.resource_of(root).attribute(key).is_some())
    };
    let is_marked = !marks.is_empty() && looked_at().any(|request| has_mark(request.root));
    // A weight that all have is from a sampler further up, and says nothing of this one.
    let first = requests.first()?;
    if is_marked {
        let usual = stated_weight(traces, first.root);
        looked_at().all(|request| stated_weight(traces, request.root) == usual).then_some(())?;
    }
    let is_level = looked_at().all(|request| request.weight == first.weight);
    let succeeded = looked_at().filter(|request| request.status == Status::Ok);
    let threshold = is_level.then(|| threshold(traces, succeeded.map(|it| it.root))).flatten();
    (is_marked || threshold.is_some()).then(|| TailSampling {
        evidence: if is_marked { BiasEvidence::Marks } else { BiasEvidence::Shape },
        threshold_ms: threshold.map(to_ms),
        is_corrected: false,
    })
}

/// A round latency at which requests become several times as frequent, in a way that no service
/// could have caused by itself.
fn threshold(traces: &Traces, roots: impl Iterator<Item = SpanIdx>) -> Option<Nanos> {
    let mut all = Vec::from_iter(roots.map(|root| (traces.recording.spans.duration(root), root)));
    all.sort_unstable();
    let between = |from: Nanos, to: Nanos| {
        &all[all.partition_point(|it| it.0 < from)..all.partition_point(|it| it.0 < to)]
    };
    let is_cut = |at: Nanos| {
        let (window, edge) = (at / WINDOW_PARTS, at / WINDOW_PARTS / EDGE_PARTS);
        let [below, above] = [between(at - window, at), between(at, at + window)];
        let [just_below, just_above] =
            [between(at - edge, at), between(at, at + edge)].map(<[_]>::len);
        // A timeout or a padded reply piles requests up at the edge, and a second mode rises slowly.
        let edge_share = (just_above * EDGE_PARTS as usize) as f64 / above.len() as f64;
        above.len() >= MIN_ABOVE.max(MIN_STEP * below.len())
            && just_above >= MIN_STEP * just_below
            && (0.6..3.0).contains(&edge_share)
            && is_chosen_by_total(traces, at, below, above)
    };
    let rounds = (0..5).flat_map(|power| ROUND.map(|it| it * 10i64.pow(power) * MILLISECOND));
    // The Collector counts whole milliseconds, and in some versions asks for more than its threshold.
    rounds.into_iter().find(|&at| is_cut(at) || is_cut(at + MILLISECOND))
}

/// A sleep or a timeout gives one stage a floor, which the other stages blur in the total. Only a
/// choice by the total leaves it with a sharper edge than its parts allow.
fn is_chosen_by_total(
    traces: &Traces,
    at: Nanos,
    below: &[(Nanos, SpanIdx)],
    above: &[(Nanos, SpanIdx)],
) -> bool {
    let parts = |&(total, root): &(Nanos, SpanIdx)| {
        let longest = longest_stage(traces, root)?.min(total);
        Some((longest, total - longest))
    };
    let Some(near) = below.iter().chain(above).map(parts).collect::<Option<Vec<_>>>() else {
        return false;
    };
    let longest = |share| quantile_of(near[below.len()..].iter().map(|it| it.0 as f64), share);
    let edge = at / WINDOW_PARTS / EDGE_PARTS;
    if longest(0.75) - longest(0.25) < edge as f64 {
        return false;
    }
    if below.len() >= MIN_BELOW {
        return true;
    }
    // If the parts were independent, as many would fall below with another request's rest.
    let mut rests = Vec::from_iter(near.iter().map(|it| it.1));
    rests.sort_unstable();
    let chance =
        |longest| rests.partition_point(|rest| longest + rest < at) as f64 / rests.len() as f64;
    let chances = || near.iter().map(|it| chance(it.0));
    let surplus = chances().sum::<f64>() - below.len() as f64;
    surplus >= (2.0 * chances().map(|it| it * (1.0 - it)).sum::<f64>().sqrt()).max(2.0)
}

/// Of those with nothing inside them. `None` for a request without stages.
fn longest_stage(traces: &Traces, root: SpanIdx) -> Option<Nanos> {
    let (mut open, mut longest) = (traces.forest.children(root).to_vec(), None);
    while let Some(span) = open.pop() {
        match traces.forest.children(span) {
            [] => longest = longest.max(Some(traces.recording.spans.duration(span))),
            children => open.extend(children),
        }
    }
    longest
}
