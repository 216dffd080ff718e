//! The whole process stood still, and no one request was to blame.

use tailsight_analysis::stats::{mean_to_ms as ms, median};
use tailsight_analysis::traces::precedes_call;
use tailsight_model::stage_names::words;
use tailsight_report::{CauseId, Evidence, Measurement, Need, NextStep, Strength};

use crate::blocked_process::{Blocker, blocker};
use crate::case::Case;
use crate::stalls::{self, Stall};
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause = Cause::new(CauseId::GlobalPause, Rank::Standstill, examine);

fn examine(case: &Case) -> Verdict {
    // Timing shows only that a step is slow now and then. This one's name says what it is.
    let is_collection =
        |stage| words(case.name(stage)).iter().any(|it| it == "gc" || it == "garbage");
    let named = case.claim_slow(|it| !case.is_gap(it.stage) && is_collection(it.stage));
    if !named.is_empty() {
        let evidence = Evidence::PauseStage { stage: case.named(case.main_stage(&named)) };
        return Verdict::explains(Strength::Direct, named, evidence);
    }
    let stalls = match stalls_in(case) {
        Ok(stalls) => stalls,
        Err(verdict) => return verdict,
    };
    let also_fits = match blocker(case, stalls) {
        Some(Blocker { is_likely: true, .. }) => return Verdict::Silent,
        blocker => blocker.map(|_| CauseId::BlockedProcess),
    };
    let (pauses, length) = (stalls.len() as u64, ms(median(stalls.iter().map(Stall::length))));
    let (strength, evidence) = match stalls.iter().any(|it| it.held > 0) {
        true => (Strength::Direct, Evidence::Silences { pauses, length }),
        false => {
            let service = case.text(case.service_of(stalls[0].span));
            (Strength::Correlated, Evidence::Unreached { service, pauses, length })
        }
    };
    Verdict::explains(strength, stalls::claims(case, stalls, |_| true), evidence)
        .or(also_fits)
        .then(NextStep::Measure(Measurement::PauseLog))
}

/// At least one, or else what can be said of a standstill.
pub(super) fn stalls_in<'a>(case: &'a Case) -> Result<&'a [Stall], Verdict> {
    if !case.has_clock() {
        return Err(Verdict::NotChecked(Need::Timestamps));
    }
    if case.is_sampled {
        return Err(Verdict::NotChecked(Need::EveryRequest));
    }
    let stalls = case.stalls();
    // A peer that is not traced may stand still unseen.
    let is_seen = |&(idx, _): &(usize, f64)| {
        !case.study.is_call(case.item(idx).row.span) || case.is_gap(case.item(idx).stage)
    };
    match () {
        _ if !stalls.found.is_empty() => Ok(&stalls.found),
        _ if stalls.has_silences && is_seen_only_by_client(case) => {
            Err(Verdict::NotChecked(Need::ServerTraces))
        }
        _ => Err(case.rule_out_if_most(
            &stalls.lively.iter().copied().filter(is_seen).collect(),
            "other requests went on while these were slow",
        )),
    }
}

/// To a client, a frozen server and one stuck stage are the same silence.
fn is_seen_only_by_client(case: &Case) -> bool {
    // Only a load generator's own span passes for both a step and the call.
    case.group.requests.iter().all(|request| {
        precedes_call(&case.study.recording, request.root, request.root)
            && case.study.forest.joins.server_of(request.root).is_none()
    })
}
