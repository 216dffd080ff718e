//! Stretches of time, each as its start and end.

use tailsight_model::Nanos;

/// Puts the intervals in order, and joins those that touch.
pub fn merge(intervals: &mut Vec<(Nanos, Nanos)>) {
    crate::stats::sort_nearly_sorted(intervals, Ord::cmp);
    intervals.dedup_by(|later, earlier| {
        let touches = later.0 <= earlier.1;
        if touches {
            earlier.1 = earlier.1.max(later.1);
        }
        touches
    });
}

/// How much time the intervals cover. They must be in order of their start.
pub fn union_length(intervals: impl Iterator<Item = (Nanos, Nanos)>) -> Nanos {
    let (mut length, mut covered_to) = (0, Nanos::MIN);
    for (start, end) in intervals {
        if end > covered_to {
            length += end - start.max(covered_to);
            covered_to = end;
        }
    }
    length
}
