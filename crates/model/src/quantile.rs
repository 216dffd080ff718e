//! Quantiles by nearest rank: the least value at or below which a share of the values lies.
//!
//! A `share` is from 0 to 1. The result is `None` only if there are no values.

use std::cmp::Ordering;

/// `0.99 * 700` is a hair above 693 in floating point, which must not move the rank to 694.
pub const RANK_TOLERANCE: f64 = 1e-11;

/// A number with a total order, which `Ord` does not give to floats.
pub trait Number: Copy {
    fn compare(&self, other: &Self) -> Ordering;
}

impl Number for f64 {
    fn compare(&self, other: &f64) -> Ordering {
        self.total_cmp(other)
    }
}

impl Number for i64 {
    fn compare(&self, other: &i64) -> Ordering {
        self.cmp(other)
    }
}

pub fn quantile<T: Number>(values: impl IntoIterator<Item = T>, share: f64) -> Option<T> {
    select(Vec::from_iter(values), |count| rank_among(count, share))
}

/// Of an even number of values, the lower of the two in the middle.
pub fn median<T: Number>(values: impl IntoIterator<Item = T>) -> Option<T> {
    quantile(values, 0.5)
}

/// The value closest to `share` of the way from the first to the last, which treats both ends
/// alike. It is for fitting models: a figure that is reported comes from [`quantile`].
pub fn closest_quantile<T: Number>(values: impl IntoIterator<Item = T>, share: f64) -> Option<T> {
    select(Vec::from_iter(values), |count| ((count - 1) as f64 * share).round() as usize)
}

/// Of an even number of values, the higher of the two in the middle.
pub fn upper_median<T: Number>(values: impl IntoIterator<Item = T>) -> Option<T> {
    closest_quantile(values, 0.5)
}

/// Of values with their weights.
pub fn weighted_quantile<T: Number>(
    values: impl IntoIterator<Item = (T, f64)>,
    share: f64,
) -> Option<T> {
    weighted_quantiles(&mut Vec::from_iter(values), [share]).map(|[value]| value)
}

/// `shares` are in ascending order. Values that each weigh one, as most do, are not sorted.
pub fn weighted_quantiles<T: Number, const N: usize>(
    values: &mut [(T, f64)],
    shares: [f64; N],
) -> Option<[T; N]> {
    let (count, last) = (values.len(), values.last()?.0);
    let compare = |a: &(T, f64), b: &(T, f64)| a.0.compare(&b.0);
    if values.iter().any(|&(_, weight)| weight != 1.0) {
        values.sort_by(compare);
        let total = values.iter().map(|&(_, weight)| weight).sum();
        return Some(
            shares.map(|it| nearest_rank(values.iter().copied(), total, it).unwrap_or(last)),
        );
    }
    let mut from = 0;
    Some(shares.map(|share| {
        let before = std::mem::replace(&mut from, rank_among(count, share).min(count - 1));
        values[before..].select_nth_unstable_by(from - before, compare).1.0
    }))
}

/// The first of `sorted` at which the running weight reaches `share` of `total`.
pub fn nearest_rank<T>(
    sorted: impl IntoIterator<Item = (T, f64)>,
    total: f64,
    share: f64,
) -> Option<T> {
    let wanted = total * (share - RANK_TOLERANCE);
    let (mut seen, mut last) = (0.0, None);
    for (value, weight) in sorted {
        seen += weight;
        last = Some(value);
        if seen >= wanted {
            break;
        }
    }
    last
}

/// The quantile's index among `count` sorted values of equal weight.
pub fn rank_among(count: usize, share: f64) -> usize {
    ((count as f64 * (share - RANK_TOLERANCE)).ceil() as usize).saturating_sub(1)
}

fn select<T: Number>(mut values: Vec<T>, rank: impl Fn(usize) -> usize) -> Option<T> {
    let rank = values.len().checked_sub(1)?.min(rank(values.len()));
    Some(*values.select_nth_unstable_by(rank, T::compare).1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_exact_where_floating_point_is_not() {
        for (count, percent) in (1..=800).flat_map(|count| [(count, 50), (count, 99)]) {
            let (share, expected) = (percent as f64 / 100.0, Some((count * percent + 99) / 100));
            assert_eq!(quantile((1..=count).rev(), share), expected);
            assert_eq!(weighted_quantile((1..=count).rev().map(|it| (it, 0.1)), share), expected);
            let mut ones = Vec::from_iter((1..=count).rev().map(|it| (it, 1.0)));
            let found = weighted_quantiles(&mut ones, [0.0, share, 1.0]);
            assert_eq!(found, expected.map(|it| [1, it, count]));
        }
    }

    #[test]
    fn a_weight_counts_as_that_many_values() {
        let at = |share| weighted_quantile([(900.0, 1.0), (10.0, 99.0)], share).unwrap();
        assert_eq!([0.0, 0.99, 0.995, 1.0].map(at), [10.0, 10.0, 900.0, 900.0]);
    }

    #[test]
    fn the_two_medians_are_the_two_in_the_middle() {
        assert_eq!((median([4, 1, 3, 2]), upper_median([4, 1, 3, 2])), (Some(2), Some(3)));
        assert_eq!((median::<f64>([]), upper_median::<f64>([])), (None, None));
    }
}
