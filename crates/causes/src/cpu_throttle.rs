//! The container had spent its CPU quota, and was stopped until the next period.

use tailsight_analysis::counters::Step;
use tailsight_model::Clock;
use tailsight_model::signals::Counter;
use tailsight_report::{CauseId, Evidence, Need, NextStep, Strength};

use super::case::{Case, Row};
use super::contrast::{Contrasts, threshold};
use super::series::{steps_during, tracks_with};
use super::{Cause, TAIL, Verdict};

pub(super) const CAUSE: Cause = Cause { id: CauseId::CpuThrottle, scopes: TAIL, examine };

fn examine(case: &Case) -> Verdict {
    let views = || case.open_views().filter(|view| case.is_work(view.stage));
    let Some(first) = views().next() else { return Verdict::Irrelevant };
    let tracks = [Counter::CpuThrottledPeriods, Counter::CpuThrottledMs]
        .map(|counter| tracks_with(case, counter));
    let Some(tracks) = tracks.iter().find(|tracks| !tracks.is_empty()) else {
        return Verdict::NotChecked(Need::CpuMetrics);
    };
    if case.clock(&first.rows[0]) != Clock::Wall {
        return Verdict::NotChecked(Need::WallClock);
    }
    let throttled = |row: &Row| {
        steps_during(case, tracks, row, row.start, row.end)?
            .into_iter()
            .map(Step::throttled_share)
            .reduce(f64::max)
    };
    if case.items_in(first).all(|(_, item)| throttled(&item.row).is_none()) {
        return Verdict::NotChecked(Need::CpuMetricsAtThatTime);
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
    let share = case.median_of(&claims, |item| throttled(&item.row));
    let evidence = Evidence::CpuThrottled { share, effect: main.effect(case) };
    Verdict::explains(Strength::Counters, claims, evidence).then(NextStep::Metrics)
}
