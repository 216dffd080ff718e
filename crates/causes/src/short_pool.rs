//! Prefill and decode run on pools of their own, and one of the two had too few workers.

use tailsight_analysis::path::StageId;
use tailsight_analysis::stats::mean_to_ms as ms;
use tailsight_model::Pool;
use tailsight_report::{CauseId, Evidence, PoolQueue, Strength};

use crate::case::{Case, Claims, Item};
use crate::head_of_line::is_blocked;
use crate::pools::{Handovers, Workers, is_handover, queue_of};
use crate::queues::waits;
use crate::verdict::{Cause, Rank, Verdict};

/// It says more than a queue of any kind does, and so comes before those.
pub(super) const CAUSE: Cause = Cause::new(CauseId::Saturation, Rank::Shape, |case| {
    explain(case, for_prefill(case), for_decode(case))
})
.also_typical();

/// The causes of slow work would take this wait for work, and the fullest worker for a slow one.
pub(super) const IN_HANDOVER: Cause = Cause::new(CauseId::Saturation, Rank::Event, |case| {
    let full = Handovers::of(case).filter(Handovers::are_queued).map(|it| it.full);
    explain(case, Claims::new(), unless_ordinary(case, full.unwrap_or_default()))
})
.also_typical();

fn explain(case: &Case, prefill: Claims, decode: Claims) -> Verdict {
    let (pool, main) = match case.worth(&prefill) > case.worth(&decode) {
        true => (Pool::Prefill, &prefill),
        false => (Pool::Decode, &decode),
    };
    let own = main.iter().map(|it| case.item(it.0)).filter(|it| it.stage == it.booked_to);
    let Some(largest) = own.max_by(|a, b| a.worth.total_cmp(&b.worth)) else {
        return Verdict::Silent;
    };
    let workers = Workers::of(case, largest.row.span);
    let alone = |&(idx, _): &(usize, f64)| workers.was_alone(case.item(idx));
    let is_one_worker = !case.is_sampled
        && case.worth(&main.iter().copied().filter(alone).collect()) >= 0.6 * case.worth(main);
    let is_inferred = is_handover(case, largest.stage);
    let waited_for = |pool| ms(case.median_of(main, |item| Some(wait_for(case, item, pool))));
    let evidence = Evidence::PoolQueue(PoolQueue {
        pool,
        waited: waited_for(pool),
        waited_for_other: waited_for(pool.other()),
        ceiling: workers.ceiling(largest).filter(|_| is_inferred),
        is_one_worker,
        is_sample: case.is_sampled,
    });
    let strength = if case.is_sampled { Strength::Located } else { Strength::Direct };
    match is_one_worker {
        true => Verdict::explains(strength, main.clone(), evidence).for_cause(CauseId::Imbalance),
        false => Verdict::explains(strength, [prefill, decode].concat(), evidence),
    }
}

/// A wait behind a few long prompts is theirs, and one beside an idle worker is no shortage.
fn for_prefill(case: &Case) -> Claims {
    let is_its = |item: &Item| queue_of(case, item.booked_to) == Some(Pool::Prefill);
    if case.is_sampled {
        return unless_ordinary(case, case.claim(is_its));
    }
    let waits = waits(case, CauseId::Saturation, |item| is_its(item) && !is_blocked(case, item));
    waits.filter(|it| !it.is_ordinary(case)).map_or_else(Claims::new, |it| it.claims)
}

/// An engine that generates tokens holds a request back only for want of a place or of memory.
fn for_decode(case: &Case) -> Claims {
    let claims = case.claim(|item| {
        queue_of(case, item.booked_to) == Some(Pool::Decode) && !is_handover(case, item.booked_to)
    });
    unless_ordinary(case, claims)
}

fn unless_ordinary(case: &Case, claims: Claims) -> Claims {
    // Every request waits for the step in flight, which is short beside the request.
    let is_brief = case.worth(&claims) < 0.25 * case.attribution.typical.latency();
    if is_brief { Claims::new() } else { claims }
}

fn wait_for(case: &Case, item: &Item, pool: Pool) -> f64 {
    let is_its = |stage: StageId| queue_of(case, stage) == Some(pool);
    let cells = case.attribution.profile.cells(item.victim).filter(|cell| is_its(cell.stage));
    cells.map(|cell| cell.critical as f64).sum()
}
