//! Requests waited for a thread or a connection, of which there is a fixed number.

use tailsight_report::{CauseId, Evidence, Strength};

use crate::case::{Case, Part};
use crate::queues::{named_like, waits};
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause =
    Cause::new(CauseId::PoolWait, Rank::Waiting, examine).also_typical();

fn examine(case: &Case) -> Verdict {
    let Some(waits) = waits(case, CauseId::PoolWait, |_| true) else { return unseen(case) };
    // A pool that opens a connection whenever all are busy looks full, but no release ends the wait.
    let unreleased =
        case.claim(|it| matches!(&it.part, Part::Backlog(_, charge) if !charge.ends_at_release));
    if case.worth(&unreleased) > 0.75 * case.worth(&waits.claims) {
        return Verdict::Silent;
    }
    if waits.is_ordinary(case) {
        return Verdict::Ordinary(waits.claims);
    }
    let ceiling = Some(waits.visit.station.workers as u64);
    let evidence = Evidence::Pool { stage: case.named(waits.item.booked_to), ceiling };
    Verdict::explains(Strength::Direct, waits.claims, evidence).or(waits.also_fits)
}

/// Without every request, a clock or the holders, no timing can speak for a pool or against it.
fn unseen(case: &Case) -> Verdict {
    let is_named = |stage| {
        !case.is_gap(stage)
            && !case.is_model(stage)
            && named_like(case.name(stage)) == Some(CauseId::PoolWait)
    };
    let is_blind = case.is_sampled || !case.has_clock();
    let claims =
        case.claim(|it| (is_blind || matches!(it.part, Part::Idle(_))) && is_named(it.stage));
    let evidence = Evidence::Pool { stage: case.named(case.main_stage(&claims)), ceiling: None };
    Verdict::explains(Strength::Hypothesis, claims, evidence)
}
