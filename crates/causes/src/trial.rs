//! The change that tries a finding's remedy.

use tailsight_analysis::activity::usual_bucket_edges;
use tailsight_analysis::path::{Place, StageId};
use tailsight_analysis::stats::weighted_quantile;
use tailsight_model::time::MILLISECOND;
use tailsight_model::{Change, Nanos, StageKind, What};
use tailsight_report::{CauseId, Trial};

use crate::case::{Case, Claims, Part};

/// `None` where no change that can be simulated answers the cause.
pub(super) fn of(
    case: &Case,
    cause: CauseId,
    evidence: &tailsight_report::Evidence,
    claims: &Claims,
) -> Option<Trial> {
    use CauseId::*;
    if case.is_sampled || !case.has_clock() {
        return None;
    }
    let stage = case.main_stage(claims);
    let is_work = case.kind(stage) != StageKind::Queue
        && matches!(case.attribution.profile.catalog()[stage].place, Place::Span { .. });
    let of_stage = |what| is_work.then(|| Change::of(case.name(stage), what));
    let is_write = claims.iter().any(|&(idx, _)| {
        case.item(idx).stage == stage && case.study.is_write(case.item(idx).row.span)
    });
    let change = match cause {
        SerialCalls
            if matches!(
                evidence,
                tailsight_report::Evidence::SerialCalls { is_loop: true, .. }
            ) =>
        {
            return None;
        }
        // No default can stand in for a write.
        FanoutStraggler | SlowDependency if is_write => return None,
        Padding => buckets(case, claims),
        // The best setting depends on the rest: the search finds it.
        Saturation | BatchWindow | HeadOfLine | PoolWait | KvPreemption => None,
        SerialCalls => Some(of_stage(What::BatchCalls)?),
        CacheMiss => Some(of_stage(What::Cache(half_the_misses(case, stage)))?),
        Imbalance => Some(Change::new(What::Balance)),
        FanoutStraggler | SlowDependency => Some(of_stage(What::Timeout(timeout(case, claims)?))?),
        Overhead | SlowInputClass | LongInput => Some(of_stage(What::Speedup(2.0))?),
        _ => return None,
    };
    let is_largest = case.study.groups().first().is_some_and(|it| std::ptr::eq(it, case.group));
    let group = (!is_largest).then(|| case.group.name.clone());
    (is_largest || case.group.labels.is_empty()).then_some(Trial { change, group })
}

/// A prefill's rate is that of all its tokens, today's hits included. Any other is of today's calls.
fn half_the_misses(case: &Case, stage: StageId) -> f64 {
    let view = case.ledger.views.iter().find(|it| it.stage == stage);
    let prefill = view.filter(|_| case.kind(stage) == StageKind::Prefill);
    let today = prefill.and_then(|it| crate::prefix_cache::hit_rate(case, it)).unwrap_or(0.0);
    (100.0 * today.midpoint(1.0)).round() / 100.0
}

/// `None` leaves the edges to the search, as it must if the queue needs naming.
fn buckets(case: &Case, claims: &Claims) -> Option<Change> {
    let items = claims.iter().map(|&(idx, _)| case.item(idx));
    let visit = items
        .filter(|item| !matches!(item.part, Part::Idle(_)))
        .find_map(|item| case.visit(item))?;
    let catalog = case.attribution.profile.catalog();
    let models = catalog.stages.iter().filter(|stage| stage.kind == StageKind::Compute).count();
    let edges =
        usual_bucket_edges(visit.station.jobs.iter().map(|job| job.length.into()).collect());
    (models <= 1 && !edges.is_empty()).then(|| Change::new(What::Buckets(edges)))
}

/// Twice what the stage takes in three requests of four, in whole milliseconds.
fn timeout(case: &Case, claims: &Claims) -> Option<Nanos> {
    let stage = case.main_stage(claims);
    let view = case.ledger.views.iter().find(|view| view.stage == stage)?;
    let usual = weighted_quantile(view.rows.iter().map(|row| (row.time, row.weight)), 0.75);
    let limit = (2.0 * usual).min(view.slow_from) as Nanos;
    Some((limit / MILLISECOND + 1) * MILLISECOND)
}
