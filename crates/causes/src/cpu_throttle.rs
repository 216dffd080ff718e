//! The container had spent its CPU quota, and was stopped until the next period.

use tailsight_analysis::counters::{Step, Track};
use tailsight_model::signals::{Counter, Signal};
use tailsight_model::{Clock, Nanos, Value};
use tailsight_report::{CauseId, Evidence, Need, NextStep};

use crate::case::{Case, Row};
use crate::contrast::{Contrasts, threshold};
use crate::counters::{Counted, Counters};
use crate::hardware::{Device, Devices};
use crate::series::{names_of, observations, overlapping, places_of, tracks_with};
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause =
    Cause::new(CauseId::CpuThrottle, Rank::Stopped, examine).counted(count);

/// A container. Its host's name would match its neighbours too, so that counts only if it has no other.
impl Device for Track {
    fn places(&self) -> [Vec<&str>; 2] {
        let own = Vec::from_iter(["pod", "name"].iter().filter_map(|key| self.label(key)));
        let hosts = if own.is_empty() { places_of(self) } else { Vec::new() };
        [own, hosts]
    }

    fn unit(&self) -> &str {
        ["pod", "name", "id", "instance", "target"]
            .iter()
            .find_map(|key| self.label(key))
            .unwrap_or_default()
    }
}

/// `None` if no scrape covers that time.
fn throttled_share(container: &Track, from: Nanos, to: Nanos) -> Option<f64> {
    overlapping(container, from, to).map(Step::throttled_share).reduce(f64::max)
}

fn examine(case: &Case) -> Verdict {
    let views = || case.open_views().filter(|view| case.is_work(view.stage));
    // What was sampled of the service itself is for `threads`.
    let first = views().next().filter(|_| !crate::threads::knows_quota(case));
    let Some(first) = first else { return Verdict::Silent };
    let tracks = [Counter::CpuThrottledPeriods, Counter::CpuThrottledMs]
        .map(|counter| tracks_with(case, counter));
    let Some(tracks) = tracks.iter().find(|tracks| !tracks.is_empty()) else {
        return Verdict::NotChecked(Need::CpuMetrics);
    };
    if case.clock(&first.rows[0]) != Clock::Wall {
        return Verdict::NotChecked(Need::WallClock);
    }
    let containers = Devices::find(tracks.clone(), &observations(case, first), |track, row| {
        throttled_share(track, row.start, row.end).unwrap_or(0.0)
    });
    let pod_key = case.study.recording.strings.find("k8s.pod.name");
    let throttled = |row: &Row| {
        let resource = case.study.recording.resource_of(row.span);
        let pod = pod_key.and_then(|key| resource.attribute(key));
        let is_ours = |theirs: &str, pod: Value| pod.text(&case.study.recording.strings) == theirs;
        (containers.of(&names_of(case, row)).into_iter())
            .filter(|track| {
                track.label("pod").zip(pod).is_none_or(|(theirs, pod)| is_ours(theirs, pod))
            })
            .filter_map(|track| throttled_share(track, row.start, row.end))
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
    let Some(strength) = containers.strength() else { return Verdict::NotChecked(Need::HostNames) };
    let claims = contrasts.claims();
    let share = case.median_of(&claims, |item| throttled(&item.row));
    let evidence = Evidence::CpuThrottled { share, effect: main.effect(case) };
    Verdict::explains(strength, claims, evidence).then(NextStep::Metrics)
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
    let throttling = |track: &Track, time| {
        let is_spent = throttled_share(track, time, time) >= Some(THROTTLED_SHARE);
        f64::from(is_spent && !track.is_since_start())
    };
    counters.slower_while(containers, throttling, false)
}
