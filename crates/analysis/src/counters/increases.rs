//! From the values of one track's series to what changed between scrapes.
//!
//! ```text
//! scrape      1     2     3     4     5     6
//! value     100   140     -     -    22    60
//! increase           40              22    38      22 is a reset, seen only by remembering 140
//! ```

use std::cell::LazyCell;
use std::collections::BTreeSet;

use tailsight_model::signals::{Counter, Server, Signal, Timing};
use tailsight_model::{Nanos, Packed, Point, Points, Target};

use super::late_starts::{Age, LateStart};
use super::{Key, Step};

pub(super) struct Column<'a> {
    pub key: Key,
    pub scale: f64,
    pub points: &'a Points,
    pub late_start: Option<LateStart>,
}

impl Column<'_> {
    fn at(&self, time: Nanos) -> Option<f64> {
        self.value(self.points.iter().find(|point| point.time == time)?)
    }

    fn value(&self, point: Point) -> Option<f64> {
        Some(point.value * self.scale).filter(|value| value.is_finite() && *value >= 0.0)
    }

    /// The first value of a count that begins midway.
    pub(super) fn late_count(&self) -> Option<(Signal, Age, Point)> {
        let (signal, age, first) = (self.key.0, self.late_start?.age, self.points.first()?);
        let is_count = matches!(signal, Signal::Counter(_) | Signal::Count(_));
        is_count.then_some((signal, age, Point { value: self.value(first)?, ..first }))
    }

    fn is_new(&self) -> bool {
        self.late_start.is_some_and(|it| it.age != Age::MaybeOld)
    }

    pub(super) fn is_bucket(&self) -> bool {
        matches!(self.key.0, Signal::Bucket(_))
    }

    fn counts_failures(&self) -> bool {
        self.key.0 == Signal::Counter(Counter::Failures)
    }

    /// Failures may come and go apart from the other series, so they show no reset of those.
    fn shows_resets(&self) -> bool {
        self.key.0.is_cumulative() && !self.counts_failures()
    }
}

/// With only two scrapes a damaged one cannot be skipped. A series that it lost has no increase,
/// which must not read as an increase of zero.
pub(super) fn drop_lost_series(columns: &mut Vec<Column>, target: &Target) {
    if target.scrapes.len() == 2 {
        let was_there = |time: &&Nanos| columns.iter().any(|column| column.at(**time).is_some());
        let damaged: Vec<Nanos> = target.damaged.iter().filter(was_there).copied().collect();
        columns.retain(|column| damaged.iter().all(|&time| column.at(time).is_some()));
    }
}

pub(super) fn since_start(columns: &[Column]) -> Step {
    let (mut step, mut buckets) = (Step::default(), Vec::new());
    for column in columns {
        let first = column.points.first();
        step.to = first.map_or(step.to, |first| step.to.max(first.time));
        match first.and_then(|first| column.value(first)) {
            value if column.is_bucket() => buckets.push(value.unwrap_or(0.0)),
            Some(value) if column.key.0.is_cumulative() => step.increases.push((column.key, value)),
            Some(value) => step.levels.push((column.key, [value; 2])),
            None => {}
        }
    }
    Step { buckets: Packed::new(&buckets), ..step }
}

/// `restarts` are the scrapes at which the process or the series was seen to have a new start time.
pub(super) fn steps(
    columns: &[Column],
    server: &Server,
    target: &Target,
    restarts: &[Nanos],
) -> Vec<Step> {
    let together = Vec::from_iter((0..columns.len()).filter(|&it| columns[it].shows_resets()));
    let leading = if together.is_empty() { (0..columns.len()).collect() } else { together.clone() };
    let earliest = leading.iter().flat_map(|&idx| columns[idx].points.iter().take(3));
    let earliest = BTreeSet::from_iter(earliest.map(|point| point.time));
    let is_sound = |time: &&Nanos| target.damaged.binary_search(time).is_err();

    let mut steps = Vec::new();
    let mut last = Vec::from_iter(columns.iter().map(|column| column.is_new().then_some(0.0)));
    let mut now = vec![None; columns.len()];
    // A range query may repeat a dead process's last values for minutes, which are no increase.
    // So after a reset a series starts from zero only once it has moved or been away.
    let is_query = target.scrapes.is_empty();
    let mut awaits_zero = vec![false; columns.len()];
    let mut seen_at = vec![None; columns.len()];
    let usual =
        LazyCell::new(|| leading.iter().filter_map(|&it| shortest_gap(columns[it].points)).min());
    // What a whole scrape lacked did not exist yet, and so started from zero.
    let first = earliest.first().copied().unwrap_or(Nanos::MIN);
    let mut from = target.scrapes.iter().filter(is_sound).rfind(|&&time| time < first).copied();
    let mut starts_at_zero = from.is_some();
    // A track with one sample gets a step in any case, or what it leaves out would go unreported.
    let late = columns.iter().filter(|it| it.is_new() || earliest.len() == 1);
    let absences = late.filter_map(|it| Some(it.late_start?.absent_at));
    from = from.or(absences.filter(|&time| time < first).min());
    let mut unread = Vec::from_iter(columns.iter().map(|column| column.points.iter()));
    let mut next = Vec::from_iter(unread.iter_mut().map(Iterator::next));
    let (mut increases, mut buckets, mut levels) = (Vec::new(), Vec::new(), Vec::new());
    while let Some(to) = leading.iter().filter_map(|&idx| Some(next[idx]?.time)).min() {
        for (idx, column) in columns.iter().enumerate() {
            now[idx] = None;
            while let Some(point) = next[idx].filter(|point| point.time <= to) {
                now[idx] = column.value(point).filter(|_| point.time == to);
                next[idx] = unread[idx].next();
            }
        }
        let has_fallen = |idx: usize, last: &[Option<f64>]| {
            let values = last[idx].zip(now[idx]);
            values.is_some_and(|(old, new)| columns[idx].key.0.shows_restart(old, new))
        };
        let fallen =
            together.iter().filter(|&&idx| !awaits_zero[idx] && has_fallen(idx, &last)).count();
        let is_incomplete = || together.iter().any(|&idx| now[idx].is_none());
        if !is_sound(&&to) && (fallen == 1 || (is_incomplete() && earliest.len() > 2)) {
            // A lost digit is no reset, and a count without its sum would spoil the mean.
            continue;
        }
        let is_between = |time: &Nanos| from.is_some_and(|from| from < *time && *time <= to);
        let has_restarted = to > first && restarts.iter().any(is_between);
        let is_reset = fallen > 0 || has_restarted;
        let has_moved = together.iter().any(|&idx| now[idx].is_some() && now[idx] != last[idx]);
        for (idx, column) in columns.iter().enumerate() {
            let was_away = || {
                let gap = now[idx].and(seen_at[idx]).map(|time| to - time);
                gap.zip(*usual).is_none_or(|(gap, usual)| misses_a_scrape(gap, usual))
            };
            let outlives = || {
                let may_outlive = column.counts_failures() && server.failures_outlive_model;
                may_outlive && !has_restarted && !(is_query && was_away())
            };
            awaits_zero[idx] |= is_reset && column.key.0.is_cumulative() && !outlives();
            let is_repeat = || {
                let is_still = now[idx] == last[idx] && (column.counts_failures() || !has_moved);
                is_query && is_still && !was_away()
            };
            if has_fallen(idx, &last) || (awaits_zero[idx] && !is_repeat()) {
                (last[idx], awaits_zero[idx]) = (Some(0.0), false);
            }
            seen_at[idx] = now[idx].map(|_| to).or(seen_at[idx]);
            let before = last[idx];
            last[idx] = now[idx].or(before);
            let rise = (before.or(starts_at_zero.then_some(0.0)).zip(now[idx]))
                .and_then(|(before, value)| (value > before).then_some(value - before));
            if column.is_bucket() {
                buckets.push(rise.unwrap_or(0.0));
            } else if column.key.0.is_cumulative() {
                increases.extend(rise.map(|rise| (column.key, rise)));
            } else {
                levels.extend(now[idx].map(|value| (column.key, [before.unwrap_or(value), value])));
            }
        }
        // Copies, which have no room to spare.
        steps.extend(from.is_some().then(|| Step {
            from,
            to,
            is_reset,
            had_vanished: has_vanished(target, from, to),
            increases: increases.clone(),
            buckets: Packed::new(&buckets),
            levels: levels.clone(),
            ..Step::default()
        }));
        increases.clear();
        buckets.clear();
        levels.clear();
        from = Some(to);
        starts_at_zero |= is_sound(&&to) && target.scrapes.binary_search(&to).is_ok();
    }
    steps.shrink_to_fit();
    steps
}

/// A count of failures may come back from a restart no lower than it was. These are the times at
/// which the `successes` of its route fell while it was away.
pub(super) fn falls_while_away(failures: &Points, successes: &Points) -> Vec<Nanos> {
    let signal = Signal::Count(Timing::Request);
    let falls = successes.pairs().filter(|(a, b)| signal.shows_restart(a.value, b.value));
    let mut falls = Vec::from_iter(falls.map(|(_, after)| after.time));
    // Most series never fall, and so are read only once.
    if !falls.is_empty()
        && let Some(usual) = shortest_gap(successes)
    {
        let gaps = failures.pairs().map(|(before, after)| (before.time, after.time));
        let gaps = Vec::from_iter(gaps.filter(|(from, to)| misses_a_scrape(to - from, usual)));
        falls.retain(|time| gaps.iter().any(|(from, to)| from < time && time <= to));
    }
    falls
}

fn shortest_gap(points: &Points) -> Option<Nanos> {
    points.pairs().map(|(before, after)| after.time - before.time).min()
}

fn misses_a_scrape(gap: Nanos, usual: Nanos) -> bool {
    gap > usual + usual / 2
}

fn has_vanished(target: &Target, from: Option<Nanos>, to: Nanos) -> bool {
    let Some(from) = from else { return false };
    let later = &target.scrapes[target.scrapes.partition_point(|&time| time <= from)..];
    later
        .iter()
        .take_while(|&&time| time < to)
        .any(|time| target.damaged.binary_search(time).is_err())
}
