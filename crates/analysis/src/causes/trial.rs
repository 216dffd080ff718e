//! The `whatif` command that tries a finding's remedy.

use tailsight_model::time::MILLISECOND;
use tailsight_model::{Nanos, StageKind};

use super::Claims;
use super::case::{Case, Part};
use crate::path::Place;
use crate::stats::weighted_quantile;
use crate::whatif::{Change, What, usual_bucket_edges};

/// `None` where no change that can be simulated answers the cause.
pub(super) fn command(case: &Case, cause: &str, claims: &Claims) -> Option<String> {
    if case.is_sampled || !case.has_clock() {
        return None;
    }
    let stage = case.main_stage(claims);
    let is_work = case.kind(stage) != StageKind::Queue
        && matches!(case.attribution.profile.catalog()[stage].place, Place::Span { .. });
    let of_stage = |what| is_work.then(|| Change::of(case.name(stage), what));
    let change = match cause {
        "padding" => buckets(case, claims),
        // The best setting depends on the rest: the search finds it.
        "saturation" | "batch_window" | "head_of_line" | "pool_wait" | "kv_preemption" => None,
        "serial_calls" => Some(of_stage(What::BatchCalls)?),
        "cache_miss" => Some(of_stage(What::Cache(0.5))?),
        "fanout_straggler" | "slow_dependency" => {
            Some(of_stage(What::Timeout(timeout(case, claims)?))?)
        }
        "overhead" | "slow_input_class" | "long_input" => Some(of_stage(What::Speedup(2.0))?),
        _ => return None,
    };
    let selection = &case.study.options.arguments.selection;
    let is_largest = case.study.groups().first().is_some_and(|it| std::ptr::eq(it, case.group));
    let group = match is_largest {
        true => String::new(),
        false if case.group.labels.is_empty() => {
            format!(
                " --where {}",
                tailsight_report::shell_word(&format!("name={}", case.group.name))
            )
        }
        false => return None,
    };
    let change = change.map(|change| format!(" {change}")).unwrap_or_default();
    Some(format!("tailsight whatif {selection}{group}{change}"))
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
    let view = case.evidence.views.iter().find(|view| view.stage == stage)?;
    let usual = weighted_quantile(view.rows.iter().map(|row| (row.time, row.weight)), 0.75);
    let limit = (2.0 * usual).min(view.slow_from) as Nanos;
    Some((limit / MILLISECOND + 1) * MILLISECOND)
}
