//! Requests were evicted from a full KV cache and recomputed. Servers book that time as decode or
//! prefill, never as queue.

use tailsight_analysis::counters::{Step, Sums, peak};
use tailsight_model::StageKind;
use tailsight_model::signals::{Counter, Gauge};
use tailsight_report::{CauseId, Evidence, Need, NextStep, Strength};

use crate::case::{Case, Claims, Item, Part, Row, View};
use crate::contrast::Contrasts;
use crate::counters::{Counted, Counters};
use crate::lengths;
use crate::series::{steps_during, tracks_with};
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause =
    Cause::new(CauseId::KvPreemption, Rank::Event, examine).counted(count);

fn examine(case: &Case) -> Verdict {
    let views = || {
        case.open_views()
            .filter(|view| matches!(case.kind(view.stage), StageKind::Decode | StageKind::Prefill))
    };
    let queued = || {
        let is_for_engine = |item: &Item| matches!(&item.part, Part::Backlog(visit, _) | Part::Behind { job: visit, .. } if visit.station.is_continuous());
        case.open_items().filter(move |(_, item)| is_for_engine(item))
    };

    let keys = case.study.keys_where(|key| key.contains("preempt") || key.contains("retract"));
    let is_marked = |row: &Row| {
        let value = case.study.nearby_attribute(row.span, &keys);
        let strings = &case.study.recording.strings;
        Some(value.is_some_and(|value| {
            value.number(strings) > Some(0.0) || value.truth(strings) == Some(true)
        }))
    };
    let marked = Contrasts::telling(
        case,
        case.open_views().filter(|it| !keys.is_empty() && case.may_be_model(it.stage)),
        is_marked,
    );
    if let Some(main) = marked.0.first() {
        let claims = marked.claims();
        let evidence = Evidence::Preempted { effect: main.effect(case) };
        return Verdict::explains(Strength::Direct, claims, evidence);
    }
    if views().next().is_none() && queued().next().is_none() {
        return Verdict::Silent;
    }
    let tracks = tracks_with(case, Counter::Preemptions);
    if tracks.is_empty() {
        return match keys.is_empty() {
            true => Verdict::NotChecked(Need::ServerMetrics),
            false => Verdict::ruled_out("the slow requests were not preempted"),
        };
    }
    // A preemption may be counted only when its request resumes or ends.
    let steps = |item: &Item| steps_during(case, &tracks, &item.row, item.row.start, item.row.end);
    let preemptions =
        |steps: &[&Step]| steps.iter().map(|step| step.count(Counter::Preemptions)).sum::<f64>();
    if views()
        .flat_map(|view| case.items_in(view))
        .chain(queued())
        .all(|(_, item)| steps(item).is_none())
    {
        return Verdict::NotChecked(Need::ServerMetrics);
    }
    let met = |item: &Item| steps(item).is_some_and(|steps| preemptions(&steps) > 0.0);
    let claims: Claims = views().flat_map(|view| beyond_length(case, view, met)).collect();
    // While the cache is full nobody is admitted, so the queue behind it is the same fault.
    let shut_out: Claims =
        queued().filter(|(_, item)| met(item)).map(|(idx, _)| (idx, 1.0)).collect();
    let mut during: Vec<&Step> = claims
        .iter()
        .chain(&shut_out)
        .filter_map(|&(idx, _)| steps(case.item(idx)))
        .flatten()
        .collect();
    during.sort_by_key(|step| std::ptr::from_ref(*step));
    during.dedup_by_key(|step| std::ptr::from_ref(*step));
    if during.is_empty() {
        return Verdict::ruled_out(
            "no preemption was counted while a request was slower than its length explains",
        );
    }
    let evidence = Evidence::PreemptionsCounted {
        queued: !shut_out.is_empty(),
        stalled: !claims.is_empty(),
        preemptions: preemptions(&during).round() as u64,
        // A scrape may miss the moment at which it was full.
        kv_usage: peak(&during, Gauge::KvUsage).filter(|&usage| usage >= 0.8),
    };
    // One preemption stalls one request.
    let share = (preemptions(&during) / case.victims(&claims).len().max(1) as f64).min(1.0);
    let claims: Claims =
        claims.into_iter().map(|(idx, claimed)| (idx, claimed * share)).chain(shut_out).collect();
    Verdict::explains(Strength::Counters, claims, evidence).then(NextStep::Metrics)
}

/// A long reply is the likeliest to overlap a preemption, so its length is allowed for first.
fn beyond_length(case: &Case, view: &View, met: impl Fn(&Item) -> bool) -> Claims {
    let curves = lengths::curves(case, view, |row| !view.is_slow(row));
    let beyond = |item: &Item| {
        let by_ratio = curves.iter().filter_map(|curve| {
            Some(curve.usual_time * curve.side.length(case, &item.row)? / curve.usual_length)
                .filter(|_| {
                    (curve.side == lengths::Side::Output)
                        == (case.kind(view.stage) == StageKind::Decode)
                })
        });
        let expected = by_ratio.reduce(f64::max).unwrap_or(view.median);
        (item.row.time > 1.2 * expected).then(|| (item.row.time - expected) / item.excess)
    };
    case.items_in(view)
        .filter(|(_, item)| met(item))
        .filter_map(|(idx, item)| Some((idx, beyond(item)?)))
        .collect()
}

/// A preempted request is counted as waiting, but its wait is not booked as queue time.
fn count(Counters { steps, .. }: &Counters) -> Option<Counted> {
    const MIN_PREEMPTED_SHARE: f64 = 0.01;
    let all = Sums::of(steps.iter().copied());
    let recomputed = all.preemptions * all.each(all.prefill_ms);
    let lost = (all.waiting_ms - all.queue_ms).max(0.0) + recomputed;
    let evidence = Evidence::PreemptionsAlone {
        preemptions: all.preemptions.round() as u64,
        requests: all.requests.round() as u64,
        kv_usage: peak(steps, Gauge::KvUsage),
    };
    let is_common = all.preemptions >= (MIN_PREEMPTED_SHARE * all.requests).max(1.0);
    is_common.then(|| Counted { kind: StageKind::Decode, ms: all.each(lost), evidence })
}
