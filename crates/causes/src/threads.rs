//! The service's threads could have run and did not, as the kernel counted for each of them.

use std::collections::BTreeSet;

use tailsight_analysis::Study;
use tailsight_analysis::counters::{Step, Track};
use tailsight_analysis::intervals::merge;
use tailsight_analysis::stats::median;
use tailsight_model::signals::{Counter, Detail, Signal};
use tailsight_model::time::{MAX_INSTANT, to_ms};
use tailsight_model::{Clock, Nanos, StageKind};
use tailsight_report::{CauseId, CoreWait, Evidence, Rival, Strength};

use crate::case::{Case, Claims, Item, Part, Row, View};
use crate::contrast::Contrasts;
use crate::series::{overlapping, tracks_with};
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const THROTTLED: Cause =
    Cause::new(CauseId::CpuThrottle, Rank::Stopped, throttled).also_typical();
pub(super) const BEHIND_OTHERS: Cause =
    Cause::new(CauseId::CpuContention, Rank::Stopped, |it| contended(it, false)).also_typical();
/// Whatever gave it so many threads at once, such as a long request, is the better answer.
pub(super) const BEHIND_EACH_OTHER: Cause =
    Cause::new(CauseId::CpuContention, Rank::Shape, |it| contended(it, true)).also_typical();

/// By how much more of its time than usual a slow request must have been kept from running.
const MIN_RISE: f64 = 0.1;
/// Threads that work in step also spin while one of them waits, so a request that waited for this
/// much of its extra time lost all of it so.
const NEARLY_ALL: f64 = 1.0 / 3.0;
/// Work that is this much slower builds up a queue, which is then the same fault.
const QUEUEING_RISE: f64 = 0.25;

pub(crate) fn service(study: &Study) -> Option<&Track> {
    let mut sampled = study.counters.tracks.iter().filter(|it| exports(it, Counter::ThreadWaitMs));
    sampled.find(|track| !track.is_since_start())
}

pub(crate) fn knows_quota(case: &Case) -> bool {
    services(case).iter().any(|track| exports(track, Counter::CpuPeriods))
}

fn exports(track: &Track, counter: Counter) -> bool {
    track.keys.contains(&(Signal::Counter(counter), Detail::None))
}

/// One for each recording.
fn services<'a>(case: &'a Case) -> Vec<&'a Track> {
    tracks_with(case, Counter::ThreadWaitMs)
}

fn throttled(case: &Case) -> Verdict {
    if !knows_quota(case) {
        return Verdict::Silent;
    }
    judge(case, throttled_ms, "the service's CPU quota did not stop it", |_| Some(Rival::Quota))
}

fn contended(case: &Case, is_own: bool) -> Verdict {
    // A throttled thread counts as waiting too.
    let lost = |step: &Step| (stalled_ms(step) - throttled_ms(step)).max(0.0);
    let rival = |claims: &Claims| {
        Some(rival(case, claims)).filter(|it| (*it == Rival::OwnThreads) == is_own)
    };
    judge(case, lost, "the service's threads did not wait for a core", rival)
}

/// The kernel adds up the time of all cores, so the periods bound it.
fn throttled_ms(step: &Step) -> f64 {
    step.count(Counter::CpuThrottledMs).min(step.throttled_share() * to_ms(step.length()))
}

/// Of the wall clock. Threads that run side by side lose their mean, and threads that work in step
/// lose as much as the worst hit.
fn stalled_ms(step: &Step) -> f64 {
    let [run, wait, stolen] =
        [Counter::ThreadRunMs, Counter::ThreadWaitMs, Counter::ThreadStolenMs]
            .map(|it| step.count(it));
    let length = to_ms(step.length());
    let mean = (wait + stolen) * length / length.max(run + wait + stolen);
    mean.max(step.count(Counter::LongestThreadWaitMs)).min(length)
}

/// When any request was in flight, with the length of all earlier stretches.
struct InFlight(Vec<(Nanos, Nanos, Nanos)>);

impl InFlight {
    /// A sample of the requests leaves no time that is known to be idle.
    fn of(case: &Case) -> InFlight {
        let (spans, groups) = (&case.study.recording.spans, case.study.groups().iter());
        let roots = groups.flat_map(|group| &group.requests).map(|it| it.root as usize);
        let mut stretches = match case.is_sampled {
            true => vec![(0, MAX_INSTANT)],
            false => Vec::from_iter(roots.map(|root| (spans.start[root], spans.end[root]))),
        };
        merge(&mut stretches);
        let add = |sum: &mut Nanos, (from, to): (Nanos, Nanos)| {
            Some((from, to, std::mem::replace(sum, *sum + to - from)))
        };
        InFlight(stretches.into_iter().scan(0, add).collect())
    }

    fn until(&self, time: Nanos) -> Nanos {
        let begun = &self.0[..self.0.partition_point(|it| it.0 < time)];
        begun.last().map_or(0, |(from, to, earlier)| earlier + time.min(*to) - from)
    }

    /// The share of the row's time in which the service was kept from running, or `None` if it was
    /// not sampled then. What it lost between two samples is spread over the time in which it had
    /// requests, so one that mostly sleeps, as beside a GPU, loses little.
    fn lost_share(&self, tracks: &[&Track], row: &Row, lost: impl Fn(&Step) -> f64) -> Option<f64> {
        let within = |step: &Step| {
            let (lost, from) = (lost(step), step.from.unwrap_or(step.to));
            let runnable = step.count(Counter::ThreadRunMs) + lost.max(stalled_ms(step));
            let busy = to_ms(self.until(step.to) - self.until(from)).max(runnable);
            let overlap = to_ms(row.end.min(step.to) - row.start.max(from));
            lost * (overlap / busy.min(to_ms(step.length())).max(f64::MIN_POSITIVE)).min(1.0)
        };
        let steps = tracks.iter().flat_map(|track| overlapping(track, row.start, row.end));
        let lost = steps.map(within).reduce(|a, b| a + b)?;
        Some((lost / to_ms((row.end - row.start).max(1))).min(1.0))
    }
}

fn judge(
    case: &Case,
    lost: impl Fn(&Step) -> f64 + Copy,
    otherwise: &str,
    rival: impl Fn(&Claims) -> Option<Rival>,
) -> Verdict {
    let tracks = services(case);
    let resources = case.study.recording.resources().iter();
    // Among several services, only timing says that a stage ran in the one that was sampled.
    let is_alone =
        BTreeSet::from_iter(resources.map(|it| it.service).filter(|it| !it.is_empty())).len() <= 1;
    if tracks.is_empty() || !(is_alone || case.is_tail()) {
        return Verdict::Silent;
    }
    let in_flight = InFlight::of(case);
    let share = |row: &Row| {
        in_flight.lost_share(&tracks, row, lost).filter(|_| case.clock(row) == Clock::Wall)
    };
    let Found { mut claims, effect, usual } = find(case, share);
    if claims.is_empty() {
        let spared = case.claim(|it| is_alone && share(&it.row).is_some_and(|it| it < MIN_RISE));
        return case.rule_out_if_most(&spared, otherwise);
    }
    let Some(rival) = rival(&claims) else { return Verdict::Silent };
    let typical_share = case.median_of(&claims, |it| share(&it.row));
    if case.is_tail() && rival != Rival::OwnThreads {
        let is_queued = |it: &Item| {
            matches!(it.part, Part::Backlog(..) | Part::Behind { is_subject: false, .. })
        };
        claims.extend(
            case.claim(|it| is_queued(it) && share(&it.row) >= Some(usual + QUEUEING_RISE)),
        );
    }
    let evidence = CoreWait::OfThreads { rival, share: typical_share, effect };
    let strength = if is_alone { Strength::Direct } else { Strength::Counters };
    Verdict::explains(strength, claims, Evidence::CoreWait(evidence))
}

#[derive(Default)]
pub(crate) struct Found {
    pub claims: Claims,
    pub effect: Option<tailsight_report::Effect>,
    /// The share that a typical request loses in the main stage.
    usual: f64,
}

/// The time that work lost, if it was kept from running for a `share` of its time. A tail loses only
/// what goes beyond the usual share: a long request waits for longer, but that is not why it is slow.
pub(crate) fn find(case: &Case, share: impl Fn(&Row) -> Option<f64>) -> Found {
    let mut found = Found::default();
    let is_work =
        |view: &&View| case.is_work(view.stage) && case.kind(view.stage) != StageKind::Network;
    for view in case.open_views().filter(is_work) {
        let mut usual = 0.0;
        if case.is_tail() {
            usual = median(view.rows.iter().filter(|row| !view.is_slow(row)).filter_map(&share));
            let meets = |row: &Row| Some(share(row)? >= usual + MIN_RISE);
            let contrasts = Contrasts::telling(case, [view].into_iter(), meets);
            let Some(contrast) = contrasts.0.first() else { continue };
            if found.effect.is_none() {
                (found.effect, found.usual) = (Some(contrast.effect(case)), usual);
            }
        }
        let claim = |(idx, item): (usize, &Item)| {
            let rise = Some(share(&item.row)? - usual).filter(|rise| *rise >= MIN_RISE)?;
            let explained = item.row.time * rise / (1.0 - usual) / item.excess;
            Some((
                idx,
                if case.is_tail() && explained >= NEARLY_ALL { 1.0 } else { explained.min(1.0) },
            ))
        };
        found.claims.extend(case.items_in(view).filter_map(claim));
    }
    found
}

/// Whoever had the cores during the claimed time. Others can have caused only as much waiting as
/// they ran for, and the rest of it was behind the service's own threads.
fn rival(case: &Case, claims: &Claims) -> Rival {
    let during = |track: &Track, counter: Counter| -> f64 {
        let rows = claims.iter().map(|it| &case.item(it.0).row);
        let steps = rows.flat_map(|row| overlapping(track, row.start, row.end));
        let steps = std::collections::BTreeMap::from_iter(steps.map(|step| (step.to, step)));
        steps.values().map(|step| step.count(counter)).sum()
    };
    let [wait, throttled, stolen, others, own] = [
        Counter::ThreadWaitMs,
        Counter::CpuThrottledMs,
        Counter::ThreadStolenMs,
        Counter::NeighbourCpuMs,
        Counter::OwnCpuMs,
    ]
    .map(|counter| services(case).iter().map(|track| during(track, counter)).sum::<f64>());
    let named = tracks_with(case, Counter::NamedNeighbourCpuMs).into_iter();
    let named =
        named.map(|track| (during(track, Counter::NamedNeighbourCpuMs), track.label("name")));
    let busiest = named.filter(|it| it.0 >= NEARLY_ALL * others).max_by(|a, b| a.0.total_cmp(&b.0));
    let wait = (wait - throttled).max(0.0);
    let behind = (wait / (others + own).max(f64::MIN_POSITIVE)).min(1.0);
    let rivals = [
        (wait - behind * (others + own), Rival::OwnThreads),
        (stolen, Rival::Hypervisor),
        (behind * own, Rival::Tailsight),
        (behind * others, Rival::Neighbours(busiest.and_then(|it| it.1).map(str::to_owned))),
    ];
    rivals.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).map_or(Rival::OwnThreads, |it| it.1)
}
