//! One request held the event loop or the interpreter, and the process did nothing else.

use std::collections::BTreeMap;

use tailsight_analysis::stats::{mean_to_ms as ms, median};
use tailsight_model::SpanIdx;
use tailsight_report::{CauseId, Evidence, Strength};

use crate::case::{Case, Item};
use crate::global_pause::stalls_in;
use crate::stalls::{self, Opener, Stall};
use crate::verdict::{Cause, Holder, Rank, Verdict};

pub(super) const CAUSE: Cause =
    Cause::new(CauseId::BlockedProcess, Rank::Standstill, |case| examine(case, false));
/// A blocker's own time may have a cause of its own, such as a long input, which comes first.
pub(super) const OF_BLOCKERS: Cause =
    Cause::new(CauseId::BlockedProcess, Rank::Shape, |case| examine(case, true));

/// The share of the stalls that one place must have opened.
const MIN_SHARE: f64 = 0.6;

pub(super) struct Blocker {
    example: Opener,
    times: usize,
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
    let is_victim = |item: &Item, stall: &Stall| {
        stall.opener.is_none_or(|it| entry(it.span) != entry(item.row.span))
    };
    let claims =
        stalls::claims(case, stalls, |item, stall| takes_blockers || is_victim(item, stall));
    let Opener { span, is_inside } = blocker.example;
    let evidence = Evidence::Blocked {
        endpoint: case.endpoint_of(span),
        stage: (is_inside && !case.study.is_entry(span))
            .then(|| case.text(case.study.folded_name(span))),
        times: blocker.times as u64,
        length: ms(median(stalls.iter().map(Stall::length))),
    };
    let holder = |it: &Stall| {
        Some(Holder {
            span: it.opener?.span,
            held: it.end - it.start,
            victims: (it.held + it.pile).saturating_sub(1),
        })
    };
    Verdict::explains(Strength::Direct, claims, evidence)
        .or((!blocker.is_certain).then_some(CauseId::GlobalPause))
        .held_by(stalls.iter().filter_map(holder).collect())
}

/// The place at which most stalls began.
pub(super) fn blocker(case: &Case, stalls: &[Stall]) -> Option<Blocker> {
    let study = case.study;
    let length = median(stalls.iter().map(Stall::length));
    // A request that always takes this long was not itself held up.
    let is_always_long = |it: &Opener| {
        case.usual_length(study.entry_of(it.span)) >= 0.5 * length
            && case.usual_length(study.entry_of(it.span))
                >= 2.0 * case.attribution.typical.latency()
    };
    let mut by_place = BTreeMap::<_, Vec<Opener>>::new();
    for it in stalls.iter().filter_map(|it| it.opener) {
        let place = (!is_always_long(&it)).then(|| (study.folded_name(it.span), it.is_inside));
        by_place.entry((study.folded_name(study.entry_of(it.span)), place)).or_default().push(it);
    }
    let ((_, place), openers) = by_place.into_iter().max_by_key(|(_, openers)| openers.len())?;
    let (example, times) = (openers[0], openers.len());
    let is_awaited_call =
        example.is_inside && study.is_call(example.span) && lets_others_run(case, example.span);
    if (times as f64) < MIN_SHARE * stalls.len() as f64 || (place.is_some() && is_awaited_call) {
        return None;
    }
    let is_regular = stalls::are_alike(stalls) && (case.is_periodic || times < 3);
    let is_certain = place.is_none() || (times >= 3 && !stalls::are_alike(stalls));
    Some(Blocker { example, times, is_likely: place.is_none() || !is_regular, is_certain })
}

/// A call that blocks does so every time. One that is awaited is merely where a stall finds it.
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
    arrivals.filter(is_during).count() > 2
}
