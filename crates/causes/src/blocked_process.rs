//! One request held the event loop or the interpreter, and the process did nothing else.

use std::collections::BTreeMap;

use tailsight_analysis::stats::{mean_to_ms as ms, median};
use tailsight_model::SpanIdx;
use tailsight_report::{CauseId, Evidence, Strength};

use crate::case::{Case, Item};
use crate::global_pause::stalls_in;
use crate::stalls::{self, Stall};
use crate::verdict::{Cause, Holder, Rank, Verdict};

pub(super) const CAUSE: Cause =
    Cause::new(CauseId::BlockedProcess, Rank::Standstill, |case| examine(case, false));
/// A blocker's own time may have a cause of its own, such as a long input, which comes first.
pub(super) const OF_BLOCKERS: Cause =
    Cause::new(CauseId::BlockedProcess, Rank::Shape, |case| examine(case, true));

/// The share of the stalls that one place must have opened.
const MIN_SHARE: f64 = 0.6;

pub(super) struct Blocker {
    /// One for each stall that it is to blame for, by its place among them.
    spans: Vec<(usize, SpanIdx)>,
    /// It is likelier than a collection that this place happens to set off.
    pub is_likely: bool,
    is_certain: bool,
}

fn examine(case: &Case, takes_blockers: bool) -> Verdict {
    let stalls = match stalls_in(case) {
        Ok(stalls) => stalls,
        Err(verdict) => return if takes_blockers { Verdict::Silent } else { verdict },
    };
    let Some(blocker) = blocker(case, stalls).filter(|it| it.is_likely) else {
        return Verdict::Silent;
    };
    let entry = |span| case.study.entry_of(span);
    let is_blocker =
        |item: &Item| blocker.spans.iter().any(|it| entry(it.1) == entry(item.row.span));
    let claims = stalls::claims(case, stalls, |item| takes_blockers || !is_blocker(item));
    let span = blocker.spans[0].1;
    let evidence = Evidence::Blocked {
        endpoint: case.endpoint_of(span),
        stage: (!case.study.is_entry(span)).then(|| case.text(case.study.folded_name(span))),
        times: blocker.spans.len() as u64,
        length: ms(median(stalls.iter().map(Stall::length))),
    };
    let holder = |&(nth, span): &(usize, SpanIdx)| {
        let stall = &stalls[nth];
        Holder {
            span,
            held: stall.end - stall.start,
            victims: stall.running.len() - 1 + stall.pile,
        }
    };
    Verdict::explains(Strength::Direct, claims, evidence)
        .or((!blocker.is_certain).then_some(CauseId::GlobalPause))
        .held_by(blocker.spans.iter().map(holder).collect())
}

/// The one place at which some request was in most stalls.
pub(super) fn blocker(case: &Case, stalls: &[Stall]) -> Option<Blocker> {
    let (study, spans) = (case.study, &case.study.recording.spans);
    let length = median(stalls.iter().map(Stall::length));
    // A request that always takes this long was not itself held up.
    let is_always_long = |span| {
        let usual = case.usual_length(study.entry_of(span));
        (0.5 * length..3.0 * length).contains(&usual)
            && usual >= 2.0 * case.attribution.typical.latency()
    };
    let mut by_place = BTreeMap::<_, BTreeMap<usize, SpanIdx>>::new();
    for (nth, stall) in stalls.iter().enumerate() {
        for &span in &stall.running {
            let done = study
                .forest
                .children(span)
                .iter()
                .filter(|&&it| spans.end[it as usize] <= stall.start.midpoint(stall.end));
            let after =
                done.max_by_key(|&&it| spans.end[it as usize]).map(|&it| study.folded_name(it));
            let place = (!is_always_long(span)).then(|| (study.folded_name(span), after));
            by_place
                .entry((place, study.folded_name(study.entry_of(span))))
                .or_default()
                .insert(nth, span);
        }
    }
    let mut places = Vec::from_iter(
        by_place.into_iter().map(|((place, _), spans)| (place.is_none(), Vec::from_iter(spans))),
    );
    places.retain(|(is_long, spans)| {
        let is_leaf = study.forest.children(spans[0].1).is_empty() || study.is_call(spans[0].1);
        spans.len() as f64 >= MIN_SHARE * stalls.len() as f64
            && (*is_long || !is_leaf || !lets_others_run(case, spans[0].1))
    });
    let (is_long, spans) = places
        .into_iter()
        .max_by_key(|(is_long, spans)| (*is_long, spans.len(), std::cmp::Reverse(spans[0].1)))?;
    let (are_alike, is_repeated) = (stalls::are_alike(stalls), spans.len() >= 3);
    let is_likely = is_long || !are_alike || (is_repeated && !case.is_periodic);
    Some(Blocker { spans, is_likely, is_certain: is_long || (is_repeated && !are_alike) })
}

/// A span that blocks does so every time. One that is awaited is merely where a stall finds it.
fn lets_others_run(case: &Case, call: SpanIdx) -> bool {
    const SAMPLE: usize = 200;
    let (study, spans) = (case.study, &case.study.recording.spans);
    let is_here = |&it: &SpanIdx| study.process_of(it) == study.process_of(call);
    let mut calls = Vec::from_iter(
        study
            .spans_named_like(call)
            .filter(is_here)
            .take(SAMPLE)
            .map(|it| (spans.start[it as usize], spans.end[it as usize])),
    );
    tailsight_analysis::intervals::merge(&mut calls);
    let is_during = |&it: &SpanIdx| {
        let start = spans.start[it as usize];
        calls[..calls.partition_point(|call| call.0 < start)]
            .last()
            .is_some_and(|call| start < call.1)
    };
    let arrivals = study.spans_named_like(study.entry_of(call)).filter(is_here).take(SAMPLE);
    arrivals.filter(is_during).count() > SAMPLE / 20
}
