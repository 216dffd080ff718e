//! Recognises traces that a sampler chose by their latency and gave no weights, so that their
//! percentiles are too high.

use foldhash::HashMap;
use tailsight_model::time::to_ms;
use tailsight_model::{Nanos, Recording, SpanIdx, Status, Sym, vocabulary};
use tailsight_report::{BiasEvidence, TailSampling};

use super::endpoint::Endpoint;
use super::latency_step;
use crate::traces::{Request, Traces, stated_weight};

/// A sampler leaves so many slow traces that this many requests show its threshold.
const MAX_LOOKED_AT: usize = 20_000;
/// The sampler's count of what it kept is of these requests if it is off by less.
const SAME_COUNT: f64 = 0.1;

/// For each service whose traces were so chosen. `requests` are all of them, since a part that a
/// filter leaves may be too small to show it. They get weights if the sampler's counters give them.
pub(super) fn recognise(traces: &Traces, requests: &mut [Request]) -> HashMap<Sym, TailSampling> {
    let mut looked_at = HashMap::<Endpoint, Vec<Request>>::default();
    for request in requests.iter().step_by(requests.len().div_ceil(MAX_LOOKED_AT).max(1)) {
        looked_at.entry(Endpoint::of(traces, request.root)).or_default().push(*request);
    }
    let decisions = decisions(&traces.recording).filter(|&[_, dropped]| dropped > 0.0);
    let mut found = HashMap::<Sym, (bool, Option<Nanos>)>::default();
    for (endpoint, own) in &looked_at {
        // A weight that all have is from a sampler further up, and says nothing of this one.
        let usual = stated_weight(traces, own[0].root);
        if own.iter().any(|it| it.is_weighted && stated_weight(traces, it.root) != usual) {
            continue;
        }
        let is_marked = decisions.is_some() || own.iter().any(|it| has_mark(traces, it.root));
        let succeeded = own.iter().filter(|it| it.status == Status::Ok).map(|it| it.root);
        let is_level = own.iter().all(|it| it.weight == own[0].weight);
        let threshold = is_level.then(|| latency_step::find(traces, succeeded)).flatten();
        if is_marked || threshold.is_some() {
            let known = found.entry(endpoint.service).or_default();
            *known = (known.0 || is_marked, known.1.max(threshold));
        }
    }
    let threshold = found.values().filter_map(|it| it.1).max();
    let is_corrected = decisions
        .zip(threshold)
        .is_some_and(|(counts, from)| weigh(traces, requests, counts, from));
    let describe = |(is_marked, own): (bool, Option<Nanos>)| TailSampling {
        evidence: match (decisions, is_marked) {
            (Some(_), _) => BiasEvidence::Counters,
            (_, true) => BiasEvidence::Marks,
            _ => BiasEvidence::Shape,
        },
        threshold_ms: own.map(to_ms),
        is_corrected,
    };
    found.into_iter().map(|(service, it)| (service, describe(it))).collect()
}

fn has_mark(traces: &Traces, root: SpanIdx) -> bool {
    let (recording, marks) = (&traces.recording, &traces.keys.tail_sampler_marks);
    recording.spans.first_attribute(root, marks).is_some()
        || marks.iter().any(|&key| recording.resource_of(root).attribute(key).is_some())
}

/// How many traces the Collector's tail sampler kept and dropped while it was scraped.
fn decisions(recording: &Recording) -> Option<[f64; 2]> {
    let (text, label) = (|sym| recording.strings.get(sym), *recording.keys(&["sampled"]).first()?);
    let all = recording.series.all().iter();
    let own = all.filter(|it| text(it.key.name).starts_with(vocabulary::TAIL_SAMPLER_DECISIONS));
    Some(["true", "false"].map(|value| {
        let series = own.clone().filter(|it| it.key.label(label).map(text) == Some(value));
        let steps = series.flat_map(|it| it.points.pairs());
        // A counter that falls has started again.
        steps.map(|it| it.1.value - if it.1.value < it.0.value { 0.0 } else { it.0.value }).sum()
    }))
}

/// Gives the dropped traces to the quick successes, if the counts are of these very requests.
fn weigh(
    traces: &Traces,
    requests: &mut [Request],
    [kept, dropped]: [f64; 2],
    threshold: Nanos,
) -> bool {
    let is_ordinary = |it: &Request| {
        it.status == Status::Ok && traces.recording.spans.duration(it.root) < threshold
    };
    let (all, ordinary) =
        (requests.len() as f64, requests.iter().filter(|it| is_ordinary(it)).count() as f64);
    let is_same = ordinary > 0.0 && (kept - all).abs() <= SAME_COUNT * all;
    for request in requests.iter_mut().filter(|_| is_same) {
        request.weight *=
            if is_ordinary(request) { 1.0 + dropped * all / kept / ordinary } else { 1.0 };
        request.is_weighted = true;
    }
    is_same
}
