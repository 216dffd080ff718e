//! How many workers a station has, and when they were all busy.

use std::collections::BTreeMap;

use tailsight_model::Nanos;

use super::Execution;
use crate::intervals::merge;
use crate::stats::{median, sort_nearly_sorted};

/// A level of concurrency that lasts less of the busy time is the overlap at a hand-over.
const MIN_LEVEL_SHARE: f64 = 0.02;
/// A pause between two executions up to this share of one is the worker's own turnaround.
const TURNAROUND_SHARE: f64 = 0.3;

/// `derived_waits` gives the times in a queue, beyond some length, of jobs whose place in time was
/// worked out. Such jobs overlap by the jitter of their replies, which is no further worker.
pub(super) fn occupancy(
    executions: &[Execution],
    known: Option<usize>,
    derived_waits: impl FnOnce(Nanos) -> Vec<(Nanos, Nanos)>,
) -> (usize, Vec<(Nanos, Nanos)>) {
    let mut ends: Vec<Nanos> = executions.iter().map(|execution| execution.end).collect();
    sort_nearly_sorted(&mut ends, Ord::cmp);
    let stretches = || levels(executions.iter().map(|execution| execution.start), &ends);
    let mut time_at = Vec::<f64>::new();
    for (from, to, level) in stretches() {
        time_at.resize(time_at.len().max(level + 1), 0.0);
        time_at[level] += (to - from) as f64;
    }
    let least = MIN_LEVEL_SHARE * time_at.iter().skip(1).sum::<f64>();
    let mut at_or_above = 0.0;
    let is_lasting = |&level: &usize| {
        at_or_above += time_at[level];
        // A ceiling stands out: more time is spent at it than just below it.
        at_or_above >= least || (time_at[level] > time_at[level - 1] && at_or_above >= least / 10.0)
    };
    let mut workers = (1..time_at.len()).rev().find(is_lasting).unwrap_or(1);

    let typical = median(executions.iter().map(|execution| execution.duration() as f64));
    if workers > 1 {
        let ceiling = level_during(derived_waits(typical as Nanos), stretches(), typical);
        workers = workers.min(ceiling.unwrap_or(workers));
    }
    let workers = known.unwrap_or(workers);
    let turnaround = (TURNAROUND_SHARE * typical / workers as f64) as Nanos;
    let mut full: Vec<(Nanos, Nanos)> = Vec::new();
    for (from, to, _) in stretches().filter(|&(_, _, level)| level >= workers) {
        match full.last_mut() {
            Some(last) if from - last.1 <= turnaround => last.1 = to,
            _ => full.push((from, to)),
        }
    }
    (workers, full)
}

/// The level that holds for over half of the time of `waits`, if those last for some executions.
fn level_during(
    mut waits: Vec<(Nanos, Nanos)>,
    stretches: impl Iterator<Item = (Nanos, Nanos, usize)>,
    typical: f64,
) -> Option<usize> {
    const MIN_EXECUTIONS: f64 = 5.0;
    merge(&mut waits);
    let (last_end, mut time_at) = (waits.last()?.1, BTreeMap::<usize, f64>::new());
    for (from, to, level) in stretches.take_while(|stretch| stretch.0 < last_end) {
        let later = waits[waits.partition_point(|wait| wait.1 <= from)..].iter();
        let shared = later.take_while(|wait| wait.0 < to).map(|it| it.1.min(to) - it.0.max(from));
        // A pause holds any level for long, and so counts as one execution.
        *time_at.entry(level).or_default() += (shared.sum::<Nanos>() as f64).min(typical);
    }
    let total: f64 = time_at.values().sum();
    let (level, _) = time_at.into_iter().find(|&(_, time)| time > total / 2.0)?;
    (level > 0 && total >= MIN_EXECUTIONS * typical).then_some(level)
}

/// Stretches of time with the number of intervals open in each. Both inputs are in order.
pub(crate) fn levels(
    starts: impl Iterator<Item = Nanos>,
    ends: &[Nanos],
) -> impl Iterator<Item = (Nanos, Nanos, usize)> {
    let (mut starts, mut ends) = (starts.peekable(), ends.iter().copied().peekable());
    let (mut since, mut level) = (starts.peek().copied().unwrap_or(0), 0i64);
    let changes = std::iter::from_fn(move || {
        let next_end = *ends.peek()?;
        let (time, step) = match starts.next_if(|&start| start < next_end) {
            Some(start) => (start, 1),
            None => (ends.next()?, -1),
        };
        let stretch = (since, time, level.max(0) as usize);
        (since, level) = (time, level + step);
        Some(stretch)
    });
    changes.filter(|(from, to, _)| from < to)
}
