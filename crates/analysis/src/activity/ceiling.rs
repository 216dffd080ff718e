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

/// The jobs, by their places, that ended at one moment. Their callers resume one after another.
fn by_end(jobs: &[Job]) -> Vec<Vec<usize>> {
    let slack =
        (quantile_of(jobs.iter().map(|job| (job.end - job.arrived) as f64), 0.1) / 30.0) as Nanos;
    let mut order = Vec::from_iter(0..jobs.len());
    order.sort_by_key(|&at| jobs[at].end);
    order.chunk_by(|&a, &b| jobs[b].end - jobs[a].end <= slack).map(<[usize]>::to_vec).collect()
}

/// As the spans around a batcher do, all through the recording, and far more often than by chance.
pub(super) fn mostly_end_together(jobs: &[Job]) -> bool {
    let batches = by_end(jobs);
    let is_in_turn = |pair: &[Vec<usize>]| {
        pair[0].iter().all(|&a| pair[1].iter().all(|&b| jobs[a].arrived <= jobs[b].arrived))
    };
    batches.len() >= 4 * MIN_WAITS
        && 3 * batches.iter().filter(|it| it.len() > 1).count() >= batches.len()
        && 10 * batches.windows(2).filter(|it| is_in_turn(it)).count() >= 9 * batches.len()
}

/// A batch began once its last member had come, the one before had ended, and its window had closed.
pub(super) fn place_batches(jobs: &mut [Job]) {
    let batches = by_end(jobs);
    let times = |batch: &Vec<usize>| {
        let arrivals = || batch.iter().map(|&at| jobs[at].arrived);
        [arrivals().min(), arrivals().max(), Some(jobs[batch[0]].end)].map(|it| it.unwrap_or(0))
    };
    let times = Vec::from_iter(batches.iter().map(times));
    let work = quantile_of(times.iter().map(|[_, last, end]| (end - last) as f64), 0.1) as Nanos;
    // One that was not full, with the worker free, was closed by the timer.
    let full = batches.iter().map(Vec::len).max();
    let timed_out = (1..times.len())
        .filter(|&it| times[it - 1][2] <= times[it][1] && Some(batches[it].len()) < full);
    let window =
        quantile_of(timed_out.map(|it| (times[it][2] - work - times[it][0]) as f64), 0.3) as Nanos;
    let mut free = Nanos::MIN;
    for (batch, [first, last, end]) in batches.iter().zip(times) {
        let start = (end - work).min(first + window).max(last).max(free).min(end - 1);
        batch.iter().for_each(|&at| (jobs[at].start, jobs[at].end) = (start, end));
        free = end;
    }
}
