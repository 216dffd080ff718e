//! The container had spent its CPU quota, and was stopped until the next period.

use tailsight_analysis::counters::{Step, Track};
use tailsight_model::Clock;
use tailsight_model::signals::{Counter, Signal};
use tailsight_report::{CauseId, Evidence, Need, NextStep, Strength};

use crate::case::{Case, Row};
use crate::contrast::{Contrasts, threshold};
use crate::counters::{Counted, Counters};
use crate::series::{steps_during, tracks_with};
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause =
    Cause::new(CauseId::CpuThrottle, Rank::Stopped, examine).counted(count);

fn examine(case: &Case) -> Verdict {
    let views = || case.open_views().filter(|view| case.is_work(view.stage));
    let Some(first) = views().next() else { return Verdict::Silent };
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
        let unthrottled = case.claim(|item| throttled(&item.row) == Some(0.0));
        return case.rule_out_if_most(
            &unthrottled,
            "the slow requests did not run when the CPU quota was spent",
        );
    };
    let claims = contrasts.claims();
    let share = case.median_of(&claims, |item| throttled(&item.row));
    let evidence = Evidence::CpuThrottled { share, effect: main.effect(case) };
    Verdict::explains(Strength::Counters, claims, evidence).then(NextStep::Metrics)
}

fn count(counters: &Counters) -> Option<Counted> {
    const THROTTLED_SHARE: f64 = 0.1;
    let is_container = |track: &&Track| {
        track.keys.iter().any(|key| {
            matches!(key.0, Signal::Counter(Counter::CpuThrottledPeriods | Counter::CpuThrottledMs))
        })
    };
    let containers: Vec<&Track> =
        counters.study.counters.tracks.iter().filter(is_container).collect();
    let is_throttled = |step: &Step| {
        let then = containers.iter().filter_map(|track| {
            track.steps.get(track.steps.partition_point(|own| own.to < step.middle()))
        });
        then.filter(|own| own.from.is_some_and(|from| from <= step.middle()))
            .any(|own| own.throttled_share() >= THROTTLED_SHARE)
    };
    counters.slower_while(is_throttled, false)
}
