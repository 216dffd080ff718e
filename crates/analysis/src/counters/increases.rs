//! From the values of one track's series to what changed between scrapes.
//!
//! ```text
//! scrape      1     2     3     4     5     6
//! value     100   140     -     -    22    60
//! increase           40              22    38      22 is a reset, seen only by remembering 140
//! ```

use std::collections::BTreeSet;

use tailsight_model::signals::{Counter, Signal};
use tailsight_model::{Nanos, Point, Target};

use super::{Key, Step};

/// A smaller fall is a sum printed with fewer digits.
const ROUNDING: f64 = 1e-9;

pub(super) struct Column<'a> {
    pub key: Key,
    pub scale: f64,
    pub points: &'a [Point],
}

impl Column<'_> {
    fn at(&self, time: Nanos) -> Option<f64> {
        let idx = self.points.binary_search_by_key(&time, |point| point.time).ok()?;
        let value = self.points[idx].value * self.scale;
        (value.is_finite() && value >= 0.0).then_some(value)
    }

    /// Failures outlive an unloaded model, so they neither show a reset nor share in one.
    fn resets_with_others(&self) -> bool {
        self.key.0.is_cumulative() && self.key.0 != Signal::Counter(Counter::Failures)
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
    let mut step = Step::default();
    for column in columns {
        let Some(&Point { time, .. }) = column.points.first() else { continue };
        step.to = step.to.max(time);
        match column.at(time) {
            Some(value) if column.key.0.is_cumulative() => step.increases.push((column.key, value)),
            Some(value) => step.levels.push((column.key, [value; 2])),
            None => {}
        }
    }
    step
}

/// `restarts` are the scrapes at which the process was seen to have a new start time.
pub(super) fn steps(columns: &[Column], target: &Target, restarts: &[Nanos]) -> Vec<Step> {
    let has_counters = columns.iter().any(Column::resets_with_others);
    let leading = || columns.iter().filter(|column| column.resets_with_others() || !has_counters);
    let times: BTreeSet<Nanos> =
        leading().flat_map(|column| column.points).map(|point| point.time).collect();
    let is_sound = |time: &&Nanos| target.damaged.binary_search(time).is_err();

    let mut steps = Vec::new();
    let mut last: Vec<Option<f64>> = vec![None; columns.len()];
    // What a whole scrape lacked did not exist yet, and so started from zero.
    let first = times.first().copied().unwrap_or(Nanos::MIN);
    let mut from = target.scrapes.iter().filter(is_sound).rfind(|&&time| time < first).copied();
    let mut starts_at_zero = from.is_some();
    for &to in &times {
        let now: Vec<Option<f64>> = columns.iter().map(|column| column.at(to)).collect();
        let has_fallen = |idx: usize| {
            now[idx].zip(last[idx]).is_some_and(|(new, old)| new < old * (1.0 - ROUNDING))
        };
        let together = || (0..columns.len()).filter(|&idx| columns[idx].resets_with_others());
        let fallen = together().filter(|&idx| has_fallen(idx)).count();
        let is_incomplete = together().any(|idx| now[idx].is_none());
        if !is_sound(&&to) && (fallen == 1 || (is_incomplete && times.len() > 2)) {
            // A lost digit is no reset, and a count without its sum would spoil the mean.
            continue;
        }
        let is_between = |time: &Nanos| from.is_some_and(|from| from < *time && *time <= to);
        let mut step = Step {
            from,
            to,
            is_reset: fallen > 0 || (to > first && restarts.iter().any(is_between)),
            had_vanished: has_vanished(target, from, to),
            ..Step::default()
        };
        let restarted: Vec<bool> = (0..columns.len())
            .map(|idx| has_fallen(idx) || (step.is_reset && columns[idx].resets_with_others()))
            .collect();
        for (idx, column) in columns.iter().enumerate() {
            if restarted[idx] && column.key.0.is_cumulative() {
                last[idx] = Some(0.0);
            }
            let Some(value) = now[idx] else { continue };
            let before = last[idx].replace(value);
            if !column.key.0.is_cumulative() {
                step.levels.push((column.key, [before.unwrap_or(value), value]));
            } else if let Some(before) = before.or(starts_at_zero.then_some(0.0)) {
                step.increases.extend((value > before).then_some((column.key, value - before)));
            }
        }
        steps.extend(from.is_some().then_some(step));
        from = Some(to);
        starts_at_zero |= is_sound(&&to) && target.scrapes.binary_search(&to).is_ok();
    }
    steps
}

fn has_vanished(target: &Target, from: Option<Nanos>, to: Nanos) -> bool {
    let Some(from) = from else { return false };
    let later = &target.scrapes[target.scrapes.partition_point(|&time| time <= from)..];
    later
        .iter()
        .take_while(|&&time| time < to)
        .any(|time| target.damaged.binary_search(time).is_err())
}
