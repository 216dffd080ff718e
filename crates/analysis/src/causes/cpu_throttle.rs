//! The container had spent its CPU quota, and was stopped until the next period.

use tailsight_model::Clock;
use tailsight_model::signals::Counter;
use tailsight_model::time::to_ms;
use tailsight_report::number::fine_percent;

use super::case::{Case, Row};
use super::contrast::{Contrasts, threshold};
use super::series::{NEEDS_WALL_CLOCK, increase, steps_during, tracks_with};
use super::{Cause, Evidence, NextCheck, TAIL, Verdict};
use crate::metrics::Step;

pub(super) const CAUSE: Cause = Cause {
    name: "cpu_throttle",
    scopes: TAIL,
    remedy: "Raise or remove the container's CPU limit, and size thread pools to the quota, not to the host's cores.",
    examine,
};

fn examine(case: &Case) -> Verdict {
    let views = || case.open_views().filter(|view| case.is_work(view.stage));
    let Some(first) = views().next() else { return Verdict::Irrelevant };
    let tracks = [Counter::CpuThrottledPeriods, Counter::CpuThrottledMs]
        .map(|counter| tracks_with(case, counter));
    let Some(tracks) = tracks.iter().find(|tracks| !tracks.is_empty()) else {
        return Verdict::NotChecked("the container's CPU metrics (container_cpu_cfs_*)");
    };
    if case.clock(&first.rows[0]) != Clock::Wall {
        return Verdict::NotChecked(NEEDS_WALL_CLOCK);
    }
    let throttled = |row: &Row| {
        steps_during(case, tracks, row, row.start, row.end)?
            .into_iter()
            .map(throttled_share)
            .reduce(f64::max)
    };
    if case.items_in(first).all(|(_, item)| throttled(&item.row).is_none()) {
        return Verdict::NotChecked("CPU metrics for the time of the slow requests");
    }
    let least = views()
        .find_map(|view| threshold(view, 1, throttled))
        .map(|(least, _)| least)
        .filter(|&least| least > 0.0);
    let contrasts = Contrasts::telling(case, views().filter(|_| least.is_some()), |row| {
        Some(Some(throttled(row)?) >= least)
    });
    let Some(main) = contrasts.0.first() else {
        return Verdict::ruled_out("the slow requests did not run when the CPU quota was spent");
    };
    let claims = contrasts.claims();
    let summary = format!(
        "{} ran while the container was throttled, about {} of the time: {}.",
        case.how_many(&claims),
        fine_percent(case.median_of(&claims, |item| throttled(&item.row))),
        main.effect(case, "then"),
    );
    Verdict::explains(Evidence::Counters, claims, summary).then(NextCheck::Metrics)
}

fn throttled_share(step: &Step) -> f64 {
    match increase(step, Counter::CpuPeriods) {
        periods if periods > 0.0 => increase(step, Counter::CpuThrottledPeriods) / periods,
        _ => (increase(step, Counter::CpuThrottledMs) / to_ms(step.length().max(1))).min(1.0),
    }
}
