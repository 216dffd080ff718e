//! Whether the slow requests come at a fixed interval, of time or of requests.

use tailsight_model::Nanos;
use tailsight_model::time::to_ms;
use tailsight_report::Recurrence;

use crate::Study;
use crate::groups::Group;
use crate::path::Cell;
use crate::stats::median;
use crate::tail::Attribution;

/// A request with this share of the tail's usual extra time was hit too.
const HIT_SHARE: f64 = 0.4;
const MAX_SLOW: usize = 5000;
/// With more, the intervals of a random process would fit some period.
const MAX_SKIPPED: f64 = 3.0;

pub(super) fn recurrence(
    study: &Study,
    group: &Group,
    attribution: &Attribution,
) -> Option<Recurrence> {
    let Attribution { profile, cohorts, typical, excess, .. } = attribution;
    if cohorts.is_ordinary || !group.is_timed || group.timelines > 1 || profile.is_weighted {
        return None;
    }
    let middle = profile.latency[cohorts.tail()[cohorts.tail().len() / 2] as usize] as f64;
    let least = typical.latency() + HIT_SHARE * (middle - typical.latency());
    let slowest = cohorts.ranked.iter().rev().map(|&it| it as usize);
    let mut slow = Vec::from_iter(
        slowest.take_while(|&it| profile.latency[it] as f64 >= least).take(MAX_SLOW + 1),
    );
    if slow.len() > MAX_SLOW {
        return None;
    }
    slow.sort_unstable();
    let top =
        (0..excess.stages.len()).max_by(|&a, &b| excess.stages[a].total_cmp(&excess.stages[b]))?;
    let extra = |cell: &Cell| cell.critical - typical.stage(cell.stage.index()) as Nanos;
    let is_like_most = |&it: &usize| {
        profile.cells(it).max_by_key(extra).is_some_and(|cell| cell.stage.index() == top)
    };
    let start = |request: usize| study.recording.spans.start[group.requests[request].root as usize];

    [slow.clone(), slow.into_iter().filter(is_like_most).collect()].into_iter().find_map(
        |mut onsets| {
            // Requests that were slow at the same time were hit by one occurrence.
            let mut until = Nanos::MIN;
            onsets.retain(|&it| {
                let is_new = start(it) > until;
                until = until.max(start(it) + profile.latency[it]);
                is_new
            });
            let intervals = |of: &dyn Fn(usize) -> f64| {
                Vec::from_iter(onsets.windows(2).map(|it| of(it[1]) - of(it[0])))
            };
            let by_count = period(&intervals(&|it| it as f64));
            let by_time = period(&intervals(&|it| to_ms(start(it) - start(0))));
            // Steady arrivals make every period of time one of requests too, and time is the likelier.
            let is_of_count =
                by_count.is_some_and(|count| by_time.is_none_or(|time| count.1 < time.1 / 2.0));
            Some(Recurrence {
                times: onsets.len() as u64,
                every_requests: by_count.filter(|_| is_of_count).map(|it| it.0.round() as u64),
                every_ms: if is_of_count { None } else { Some(by_time?.0) },
            })
        },
    )
}

/// With the mean error of the intervals that fit it, as a share of it. An occurrence may be missed.
fn period(intervals: &[f64]) -> Option<(f64, f64)> {
    // Two intervals agree by chance more often than ten do.
    let tolerance = match intervals.len() {
        0..2 => return None,
        2 => 0.02,
        3..5 => 0.06,
        _ => 0.12,
    };
    let period = median(intervals.iter().copied());
    let error = |interval: &f64| {
        (interval / period - (interval / period).round().clamp(1.0, MAX_SKIPPED)).abs()
    };
    let errors = Vec::from_iter(intervals.iter().map(error).filter(|&error| error <= tolerance));
    (5 * errors.len() >= 4 * intervals.len() && period > 2.0)
        .then(|| (period, errors.iter().sum::<f64>() / errors.len() as f64))
}
