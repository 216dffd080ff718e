//! Weighted nearest-rank percentiles.

use std::cmp::Ordering;

use tailsight_model::Nanos;
use tailsight_model::quantile::{self, nearest_rank, rank_among};
use tailsight_model::time::{MILLISECOND, to_ms};
use tailsight_report::Percentiles;

pub fn mean_to_ms(nanos: f64) -> f64 {
    nanos / MILLISECOND as f64
}

/// Spans are written in about the order of their times, and then this takes one pass.
pub fn sort_nearly_sorted<T: Copy>(items: &mut [T], compare: impl Fn(&T, &T) -> Ordering) {
    const MOVES_AN_ITEM: usize = 8;
    let mut moves = 0;
    for next in 1..items.len() {
        let (item, mut at) = (items[next], next);
        while at > 0 && compare(&item, &items[at - 1]).is_lt() {
            items[at] = items[at - 1];
            at -= 1;
        }
        items[at] = item;
        moves += next - at;
        if moves > MOVES_AN_ITEM * (next + 1000) {
            return items.sort_by(compare);
        }
    }
}

/// Zero if there are no values.
pub fn quantile_of(values: impl Iterator<Item = f64>, share: f64) -> f64 {
    quantile::quantile(values, share).unwrap_or(0.0)
}

/// As [`Distribution::summary`] of values that each weigh one, without sorting them.
pub fn summary_of_equals(values: &mut [Nanos]) -> Percentiles {
    let sum: i128 = values.iter().map(|&value| i128::from(value)).sum();
    let (count, mut from) = (values.len(), 0);
    let [p50, p95, p99, max] = [0.5, 0.95, 0.99, 1.0].map(|share| {
        let (before, rank) = (from, rank_among(count, share));
        from = rank;
        if count == 0 { 0.0 } else { to_ms(*values[before..].select_nth_unstable(rank - before).1) }
    });
    Percentiles { p50, p95, p99, max, mean: mean_to_ms(sum as f64 / count.max(1) as f64) }
}

/// As [`Distribution::median_among`] of values that each weigh one.
pub fn median_among_equals(values: &mut [Nanos], total: usize) -> Nanos {
    let rank = rank_among(total, 0.5).checked_sub(total - values.len());
    rank.filter(|_| total > 0).map_or(0, |rank| *values.select_nth_unstable(rank).1)
}

/// Of (value, weight); zero if there are none.
pub fn weighted_quantile(values: impl Iterator<Item = (f64, f64)>, share: f64) -> f64 {
    quantile::weighted_quantile(values, share).unwrap_or(0.0)
}

pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    quantile_of(values, 0.5)
}

/// Up to `most` positions, at even steps of weight. A heavy one comes as often as it is stepped on.
pub fn even_by_weight(weights: impl Iterator<Item = f64> + Clone, most: usize) -> Vec<usize> {
    let step = weights.clone().sum::<f64>() / most as f64;
    let (mut positions, mut seen) = (Vec::new(), 0.0);
    for (at, weight) in weights.enumerate() {
        seen += weight;
        // At a varying place in each step: a fixed one could fall in with the traffic's rhythm.
        let next = |nth: usize| (nth as f64 + (0.618_034 * (nth + 1) as f64).fract()) * step;
        while positions.len() < most && next(positions.len()) < seen {
            positions.push(at);
        }
    }
    positions
}

/// Durations with their weights.
pub struct Distribution {
    sorted: Vec<(Nanos, f64)>,
    weight: f64,
}

impl Distribution {
    pub fn new(mut values: Vec<(Nanos, f64)>) -> Distribution {
        values.sort_unstable_by_key(|&(value, _)| value);
        Distribution { weight: values.iter().map(|&(_, weight)| weight).sum(), sorted: values }
    }

    /// Zero if there are no values.
    pub fn quantile(&self, share: f64) -> Nanos {
        nearest_rank(self.sorted.iter().copied(), self.weight, share).unwrap_or(0)
    }

    /// How many values there are, whatever their weights.
    pub fn count(&self) -> u64 {
        self.sorted.len() as u64
    }

    /// By weight.
    pub fn sum(&self) -> f64 {
        self.sorted.iter().map(|&(value, weight)| value as f64 * weight).sum()
    }

    /// The median if zeros made the weight up to `total`.
    pub fn median_among(&self, total: f64) -> Nanos {
        let zeros = (0, (total - self.weight).max(0.0));
        nearest_rank([zeros].into_iter().chain(self.sorted.iter().copied()), total, 0.5)
            .unwrap_or(0)
    }

    pub fn summary(&self) -> Percentiles {
        let [p50, p95, p99] = [0.5, 0.95, 0.99].map(|share| to_ms(self.quantile(share)));
        let max = self.sorted.last().map_or(0.0, |&(value, _)| to_ms(value));
        Percentiles {
            p50,
            p95,
            p99,
            max,
            mean: mean_to_ms(self.sum() / self.weight.max(f64::MIN_POSITIVE)),
        }
    }
}

/// Pearson's; zero if either side does not vary.
pub fn correlation(pairs: impl Iterator<Item = (f64, f64)> + Clone) -> f64 {
    let sum = |figure: &dyn Fn((f64, f64)) -> f64| pairs.clone().map(figure).sum::<f64>();
    let count = sum(&|_| 1.0);
    let (x, y) = (sum(&|it| it.0) / count, sum(&|it| it.1) / count);
    let scale = (sum(&|it| (it.0 - x).powi(2)) * sum(&|it| (it.1 - y).powi(2))).sqrt();
    if scale > 0.0 { sum(&|it| (it.0 - x) * (it.1 - y)) / scale } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_exact_where_floating_point_is_not() {
        for count in 1..=1500 {
            let values = Distribution::new((1..=count).map(|value| (value, 1.0)).collect());
            assert_eq!(values.quantile(0.99), (count * 99 + 99) / 100);
            assert_eq!(values.quantile(0.95), (count * 95 + 99) / 100);
        }
    }

    #[test]
    fn selection_agrees_with_sorting() {
        for count in 0..300 {
            let mut values: Vec<Nanos> = (0..count).map(|nth| 1 + nth * 7919 % 211).collect();
            let sorted = Distribution::new(values.iter().map(|&value| (value, 1.0)).collect());
            assert_eq!(summary_of_equals(&mut values), sorted.summary());
            for total in [count, count + 7, 3 * count] {
                assert_eq!(
                    median_among_equals(&mut values, total as usize),
                    sorted.median_among(total as f64)
                );
            }
        }
    }

    #[test]
    fn any_disorder_is_sorted() {
        for reach in [1, 5, 10_000] {
            let mut values: Vec<_> = (0..3000).map(|nth| nth + nth * 7919 % reach).collect();
            let mut expected = values.clone();
            expected.sort_unstable();
            sort_nearly_sorted(&mut values, Ord::cmp);
            assert_eq!(values, expected);
        }
    }

    #[test]
    fn a_weight_counts_as_that_many_requests() {
        let values = Distribution::new(vec![(900, 1.0), (10, 99.0)]);
        assert_eq!([0.5, 0.99, 0.995].map(|share| values.quantile(share)), [10, 10, 900]);
        assert_eq!((values.median_among(150.0), values.median_among(201.0)), (10, 0));
    }
}
