//! Compares two profiles, a kind of step at a time.

use std::collections::BTreeMap;

use tailsight_analysis::stats::{mean_to_ms, median};
use tailsight_analysis::steps::{Comparison, Tally, Timeline};
use tailsight_report::number::{duration, figure, fine_percent, relative};
use tailsight_report::{ContrastRow, DiffVerdict, ProfileDiff, SCHEMA_VERSION, StepDiff};

/// Fewer steps cannot show how far their mean might move.
const MIN_STEPS: usize = 5;
/// Standard errors by which a mean must move.
const ERRORS: f64 = 2.5;
/// Steps whose median sizes are further apart do other work.
const LIKE_SIZE: f64 = 1.25;
/// An operator runs more or less often from this factor on.
const OTHER_CALLS: f64 = 1.5;
const WHOLE: &str = "the whole profile";

/// The steps of one kind on one device, or all its time if it has none.
struct Side<'a> {
    timeline: &'a Timeline,
    lengths: Vec<f64>,
    size: f64,
    mean: Tally,
}

/// Devices are matched in order. `None` if the two have no kind of step in common.
pub fn diff_profiles(sides: [&[Timeline]; 2], threshold: f64) -> Option<ProfileDiff> {
    let (mut groups, mut doubts) = (Vec::new(), Vec::new());
    for pair in sides[0].iter().zip(sides[1]) {
        let (mut before, mut after) = (kinds(pair.0), kinds(pair.1));
        // A range may have been renamed along with the change.
        if let (1, 1, Some(name)) = (before.len(), after.len(), after.keys().next().copied())
            && !pair.0.is_of_tokens
            && before.contains_key(WHOLE) == after.contains_key(WHOLE)
        {
            before = before.into_values().map(|it| (name, it)).collect();
        }
        for (kind, earlier) in before {
            let name = if sides[0].len() > 1 {
                format!("{kind} on {}", pair.0.name)
            } else {
                kind.to_owned()
            };
            match after.remove(kind) {
                Some(later) => groups.push(compare(name, [earlier, later], threshold)),
                None => doubts.push(format!("the later profile has no {name} step")),
            }
        }
    }
    if sides[0].len() != sides[1].len() {
        doubts.push("the profiles have unlike numbers of devices".to_owned());
    }
    if groups.iter().all(|it| it.steps.iter().any(|&count| count < MIN_STEPS as u64)) {
        doubts.push("there are too few steps".to_owned());
    }
    groups.sort_by_key(|it| it.verdict);
    let basis = "profiles".to_owned();
    (!groups.is_empty()).then_some(ProfileDiff {
        schema: SCHEMA_VERSION,
        basis,
        groups,
        doubts,
        problems: Vec::new(),
    })
}

fn kinds(timeline: &Timeline) -> BTreeMap<&str, Side<'_>> {
    if timeline.steps.is_empty() {
        let mean = timeline.whole();
        return BTreeMap::from([(
            WHOLE,
            Side { timeline, lengths: vec![mean.total()], size: 0.0, mean },
        )]);
    }
    let mut steps = BTreeMap::<&str, Vec<_>>::new();
    timeline
        .steps
        .iter()
        .for_each(|step| steps.entry(&timeline.kinds[step.kind]).or_default().push(step));
    let side = |own: Vec<&tailsight_analysis::steps::Step>| {
        let mut mean = Tally::default();
        own.iter().for_each(|step| mean.add(&timeline.tally(step), [1.0 / own.len() as f64; 2]));
        Side {
            timeline,
            lengths: own.iter().map(|it| it.length).collect(),
            size: median(own.iter().map(|it| it.size)),
            mean,
        }
    };
    steps.into_iter().map(|(name, own)| (name, side(own))).collect()
}

/// The mean, and its variance.
fn mean_of(values: &[f64]) -> (f64, f64) {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    (
        mean,
        values.iter().map(|it| (it - mean).powi(2)).sum::<f64>() / (count - 1.0).max(1.0) / count,
    )
}

/// The median, and its variance as the steps around it show.
fn median_of(values: &[f64]) -> (f64, f64) {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let (middle, reach) =
        (sorted.len() / 2, ((sorted.len() as f64).sqrt() as usize).min((sorted.len() - 1) / 2));
    (sorted[middle], ((sorted[middle + reach] - sorted[middle - reach]) / 4.0).powi(2))
}

fn compare(name: String, [before, after]: [Side; 2], threshold: f64) -> StepDiff {
    // The mean moves with a few slow steps, and the median is not hidden by them.
    let figures =
        [("mean", mean_of as fn(&[f64]) -> _), ("median", median_of)].map(|(name, of)| {
            let [(earlier, first), (later, second)] = [&before, &after].map(|it| of(&it.lengths));
            (name, [earlier, later], ERRORS * (first + second).sqrt())
        });
    let told = |&(name, [earlier, later], _): &(&str, [f64; 2], f64)| {
        let share = relative(earlier, later).map(|it| format!(" ({it})")).unwrap_or_default();
        let [earlier, later] = [earlier, later].map(|it| duration(mean_to_ms(it)));
        format!("the {name} step went from {earlier} to {later}{share}")
    };
    let steps = [before.lengths.len() as u64, after.lengths.len() as u64];
    let comparison =
        Comparison { count: after.lengths.len(), slow: after.mean, typical: before.mean };
    let change = comparison.describe([after.timeline, before.timeline]);
    // A busy machine makes a few steps slow too, but it runs no operator more or less often.
    let runs_otherwise = |it: &&ContrastRow| {
        it.slow_calls.max(it.typical_calls) > OTHER_CALLS * it.slow_calls.min(it.typical_calls)
    };
    let by_calls = change.operators.iter().filter(runs_otherwise);
    let by_calls: f64 = by_calls.map(|it| it.slow_ms - it.typical_ms).sum();
    let [mean, middle] = &figures;
    let moved = |sign: f64| {
        let is_beyond = |(_, it, noise): &(&str, [f64; 2], f64), noise_counts: bool| {
            sign * (it[1] - it[0])
                > (threshold * it[0]).max(if noise_counts { *noise } else { 0.0 })
        };
        let has_other_work = sign * by_calls > threshold * mean_to_ms(mean.1[0]);
        match () {
            _ if is_beyond(middle, true) => Some(told(middle)),
            _ if has_other_work && is_beyond(mean, false) => {
                Some(format!("{}, since some steps run other operators", told(mean)))
            }
            _ => None,
        }
    };
    let sizes = [before.size, after.size];
    let (verdict, reason) = if before.lengths.len().min(after.lengths.len()) < MIN_STEPS {
        (
            DiffVerdict::Inconclusive,
            format!(
                "{}, but it takes {MIN_STEPS} steps a side to tell that from noise",
                told(&figures[0])
            ),
        )
    } else if sizes[0].min(sizes[1]) > 0.0
        && sizes[0].max(sizes[1]) > LIKE_SIZE * sizes[0].min(sizes[1])
    {
        let [earlier, later] = sizes.map(figure);
        (
            DiffVerdict::Inconclusive,
            format!(
                "{}, but its size went from {earlier} to {later}. Repeat it with the same workload",
                told(&figures[0])
            ),
        )
    } else if let Some(rise) = moved(1.0) {
        (DiffVerdict::Regressed, rise)
    } else if let Some(fall) = moved(-1.0) {
        (DiffVerdict::Improved, fall)
    } else if figures
        .iter()
        .all(|(_, it, noise)| (it[1] - it[0]).abs() + noise <= threshold * it[0])
    {
        (
            DiffVerdict::Unchanged,
            format!(
                "the mean and the median step are within {} of what they were",
                fine_percent(threshold)
            ),
        )
    } else {
        (
            DiffVerdict::Inconclusive,
            format!(
                "{}, and {}, which could be noise. Profile more steps",
                told(mean),
                told(middle)
            ),
        )
    };
    let (initial, rest) = verdict.name().split_at(1);
    StepDiff {
        name,
        verdict,
        summary: format!("{}{rest}: {reason}.", initial.to_uppercase()),
        steps,
        change,
    }
}
