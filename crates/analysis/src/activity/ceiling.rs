//! Whether jobs behave as if only so many could be served at once. It looks at times alone.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use tailsight_model::Nanos;

use super::jobs::Job;
use super::occupancy::levels;
use crate::intervals::merge;
use crate::stats::{median, quantile_of};

/// Fewer waits may end at a release by chance.
const MIN_WAITS: usize = 5;
/// The share of the waiting for which all places are taken. The rest is hand-overs.
const MIN_FULL_SHARE: f64 = 0.75;
/// A holder's last span may end a little after its release, so the ceiling is passed now and then.
const MAX_OVERFULL_SHARE: f64 = 0.15;
/// Locks and pools are not quite fair.
const MAX_OVERTAKING_SHARE: f64 = 0.15;
const MAX_CEILING: usize = 128;

/// For jobs whose wait and work are both known: the number at work whenever others waited for at
/// least `long`, with the share of that time for which it held.
pub(super) fn during_waits(jobs: &[Job], long: Nanos) -> Option<(usize, f64)> {
    let wait = |job: &Job| job.start - job.arrived;
    let least = long.max(3 * quantile_of(jobs.iter().map(|job| wait(job) as f64), 0.1) as Nanos);
    let waiters = Vec::from_iter(jobs.iter().filter(|job| wait(job) > least));
    if waiters.len() < MIN_WAITS {
        return None;
    }
    let mut waits = Vec::from_iter(waiters.iter().map(|job| (job.arrived, job.start)));
    merge(&mut waits);
    // The members of a batch take one place.
    let mut holds = Vec::from_iter(jobs.iter().map(|job| (job.start, job.end)));
    holds.sort_unstable();
    holds.dedup_by(|a, b| (a.0 - b.0).max((a.1 - b.1).abs()) <= (b.1 - b.0) / 100);
    let mut ends = Vec::from_iter(holds.iter().map(|hold| hold.1));
    ends.sort_unstable();

    // For each number at work: for how long others waited meanwhile, and for how long in all.
    let mut time_at = BTreeMap::<usize, [f64; 2]>::new();
    for (from, to, level) in levels(holds.iter().map(|hold| hold.0), &ends) {
        let later = waits[waits.partition_point(|wait| wait.1 <= from)..].iter();
        let shared = later.take_while(|it| it.0 < to).map(|it| it.1.min(to) - it.0.max(from));
        let [waited, all] = time_at.entry(level).or_default();
        (*waited, *all) = (*waited + shared.sum::<Nanos>() as f64, *all + (to - from) as f64);
    }
    let (&ceiling, _) = time_at.iter().max_by(|a, b| a.1[0].total_cmp(&b.1[0]))?;
    let from = |level: usize, nth: usize| time_at.range(level..).map(|it| it.1[nth]).sum::<f64>();
    let full_share = from(ceiling, 0) / waits.iter().map(|it| (it.1 - it.0) as f64).sum::<f64>();
    // When a pause ends, all go on at once. A queue lets one in for each that leaves.
    let level_at = |time: Nanos| {
        holds.partition_point(|it| it.0 <= time) - ends.partition_point(|&end| end <= time)
    };
    let in_turn = waiters.iter().filter(|job| level_at(job.start.midpoint(job.end)) <= ceiling);
    (ceiling > 0
        && full_share >= MIN_FULL_SHARE
        && from(ceiling + 1, 1) <= MAX_OVERFULL_SHARE * from(ceiling, 1)
        && in_turn.count() as f64 >= MIN_FULL_SHARE * waiters.len() as f64)
        .then_some((ceiling, full_share))
}

/// For jobs of which only the arrival and the end are known, in order of arrival: the number of
/// places with which, served in turn, those that waited took as long as those that did not.
pub(super) fn from_departures(jobs: &[Job]) -> Option<usize> {
    let mut best: Option<(f64, usize)> = None;
    for places in 1..=MAX_CEILING {
        let starts = Vec::from_iter(starts(jobs, places));
        if starts.iter().zip(jobs).filter(|(start, job)| **start > job.arrived).count() < MIN_WAITS
        {
            break;
        }
        let fit = misfit(jobs, &starts).filter(|&misfit| best.is_none_or(|best| misfit < best.0));
        best = fit.map(|misfit| (misfit, places)).or(best);
    }
    best.map(|(_, places)| places)
}

/// When a place came free for each job. It may be after the job's end, if the guess is wrong.
pub(super) fn starts(jobs: &[Job], places: usize) -> impl Iterator<Item = Nanos> {
    let mut last_ends = BinaryHeap::from(vec![Reverse(Nanos::MIN); places]);
    jobs.iter().map(move |job| {
        let free = last_ends.pop().map_or(Nanos::MIN, |Reverse(free)| free);
        last_ends.push(Reverse(free.max(job.end)));
        free.max(job.arrived)
    })
}

/// `None` if the jobs cannot have been served from these starts.
fn misfit(jobs: &[Job], starts: &[Nanos]) -> Option<f64> {
    let wait = |&at: &usize| (starts[at] - jobs[at].arrived) as f64;
    let work = |&at: &usize| (jobs[at].end - starts[at]) as f64;
    let (waiters, others): (Vec<usize>, Vec<usize>) =
        (0..jobs.len()).partition(|at| wait(at) > 0.0);
    let usual =
        Some(median(others.iter().map(work))).filter(|&it| others.len() >= 3 && it > 0.0)?;
    let waiting = |from: f64, to: f64| {
        Vec::from_iter(
            waiters.iter().copied().filter(|at| (from..to).contains(&(wait(at) / usual))),
        )
    };
    let (brief, long) = (waiting(0.3, 1.5), waiting(1.0, f64::INFINITY));
    let (served, waited) = (median(long.iter().map(work)), median(long.iter().map(wait)));
    let overtaking =
        waiters.iter().filter(|at| work(at) <= 0.0).count() as f64 / waiters.len() as f64;
    // A spell in which every job is delayed alike also ends them in turn, but as they arrived.
    let stay = |at: usize| (jobs[at].end - jobs[at].arrived) as f64;
    let by_delay = median(long.iter().map(|&at| (stay(at) - stay(at - 1)).abs()));
    let by_queue = median(long.iter().map(|at| (work(at) - usual).abs()));
    (long.len() >= MIN_WAITS
        && overtaking <= MAX_OVERTAKING_SHARE
        && (0.6 * usual..=(1.6 * usual).max(0.1 * waited)).contains(&served)
        && (brief.len() < MIN_WAITS || median(brief.iter().map(work)) >= 0.7 * usual)
        && 2.0 * by_delay >= by_queue)
        .then(|| (served / usual).ln().abs() + 3.0 * overtaking)
}
