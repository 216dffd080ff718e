//! The whole process stood still: for a while nothing ended, in any stage.

use std::collections::BTreeMap;

use tailsight_analysis::stats::{mean_to_ms as ms, median};
use tailsight_analysis::traces::precedes_call;
use tailsight_model::stage_names::words;
use tailsight_model::{Nanos, StageKind, Sym};
use tailsight_report::{CauseId, Evidence, Measurement, Need, NextStep, Strength};

use super::case::{Case, Item, Part};
use super::silences::{Pause, Process, own_time, pauses, process_of};
use super::{Cause, TAIL, Verdict, recorded_pauses};

pub(super) const CAUSE: Cause = Cause { id: CauseId::GlobalPause, scopes: TAIL, examine };

/// A silence shows in the arrivals if this many requests would usually have begun in it.
const MIN_MISSING_ARRIVALS: f64 = 4.0;
/// One slow stage with a queue behind it is silent too. A pause catches other work as well.
const MAX_SHARE_OF_ONE_STAGE: f64 = 0.6;

fn examine(case: &Case) -> Verdict {
    if !case.has_clock() {
        return Verdict::NotChecked(Need::Timestamps);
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
        let evidence = Evidence::PauseStage { stage: case.named(case.main_stage(&named)) };
        return Verdict::explains(Strength::Direct, named, evidence);
    }
    if case.is_sampled {
        return Verdict::NotChecked(Need::EveryRequest);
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
            true => Verdict::NotChecked(Need::ServerTraces),
            false => Verdict::ruled_out("requests in other stages went on while these were slow"),
        };
    }
    let length = ms(median(pauses.keys().map(|&(_, start, end)| (end - start) as f64)));
    let evidence = Evidence::Silences { pauses: pauses.len() as u64, length };
    Verdict::explains(Strength::Direct, claims, evidence)
        .then(NextStep::Measure(Measurement::PauseLog))
}

/// To a client, a frozen server and one stuck stage are the same silence.
fn is_seen_only_by_client(case: &Case) -> bool {
    // Only a load generator's own span passes for both a step and the call.
    case.group.requests.iter().all(|request| {
        precedes_call(&case.study.recording, request.root, request.root)
            && case.study.forest.joins.server_of(request.root).is_none()
    })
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
