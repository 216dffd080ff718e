//! What a histogram can say about a quantile: a range, never a point.

use tailsight_model::quantile::RANK_TOLERANCE;
use tailsight_model::signals::{Detail, Signal, Timer};
use tailsight_report::Quantile;

use crate::counters::{Totals, Track};

const PERCENTILES: [f64; 3] = [50.0, 95.0, 99.0];
/// A sum is added up in floating point, and may be scraped a moment apart from its buckets.
const SUM_TOLERANCE: f64 = 1e-6;

#[derive(Clone, Copy)]
struct Bucket {
    low: f64,
    high: f64,
    count: f64,
}

pub(super) fn of_timer(timer: &Timer, tracks: &[&Track], totals: &Totals) -> Vec<Quantile> {
    at(&PERCENTILES, timer, tracks, totals)
}

pub(super) fn at(
    percentiles: &[f64],
    timer: &Timer,
    tracks: &[&Track],
    totals: &Totals,
) -> Vec<Quantile> {
    let buckets = buckets(timer, tracks, totals);
    let observations: f64 = buckets.iter().map(|bucket| bucket.count).sum();
    let sum = totals.time(timer).filter(|time| time.1 == observations).map(|time| time.0);
    let sum = sum.filter(|&sum| !is_of_midpoints(&buckets, sum));
    let name = || timer.name.to_owned();
    let from_buckets = |percentile: f64| {
        let (bucket, low_ms, high) =
            bounds(&buckets, (observations * (percentile / 100.0 - RANK_TOLERANCE)).ceil(), sum)?;
        let finite = |bound: f64| bound.is_finite().then_some(bound);
        let bucket_ms = Some([Some(bucket.low), finite(bucket.high)]);
        Some(Quantile { name: name(), percentile, low_ms, high_ms: finite(high), bucket_ms })
    };
    // The estimates of two processes cannot be merged.
    let from_summary = |percentile: f64| {
        let key = (Signal::Quantile(timer.timing), Detail::of_number(percentile / 100.0)?);
        let is_alone = tracks.iter().filter(|track| track.keys.contains(&key)).count() == 1;
        let ms = totals.level(key).filter(|_| is_alone)?.last;
        Some(Quantile { name: name(), percentile, low_ms: ms, high_ms: Some(ms), bucket_ms: None })
    };
    percentiles.iter().filter_map(|&at| from_buckets(at).or_else(|| from_summary(at))).collect()
}

/// The least and the most that the mean can be, if the server did not measure its sum.
pub(super) fn range_of_estimate(
    timer: &Timer,
    tracks: &[&Track],
    totals: &Totals,
) -> Option<(f64, Option<f64>)> {
    let (buckets, (sum, count)) = (buckets(timer, tracks, totals), totals.time(timer)?);
    let used = || buckets.iter().filter(|bucket| bucket.count > 0.0);
    let mean_at =
        |edge: fn(&Bucket) -> f64| used().map(|it| edge(it) * it.count).sum::<f64>() / count;
    let high = Some(mean_at(|it| it.high)).filter(|high| high.is_finite());
    is_of_midpoints(&buckets, sum).then(|| (mean_at(|it| it.low), high))
}

/// Ray keeps only the buckets, and adds up their midpoints. Past the last bound it takes twice that.
fn is_of_midpoints(buckets: &[Bucket], sum: f64) -> bool {
    const SAME: f64 = 1e-12;
    let middle =
        |it: &Bucket| if it.high.is_finite() { it.low.midpoint(it.high) } else { 2.0 * it.low };
    let estimate: f64 = buckets.iter().map(|it| middle(it) * it.count).sum();
    sum > 0.0 && (sum - estimate).abs() <= sum * SAME
}

/// Only the bounds that every process has: pods may be set up differently.
fn buckets(timer: &Timer, tracks: &[&Track], totals: &Totals) -> Vec<Bucket> {
    let signal = Signal::Bucket(timer.timing);
    let exporters: Vec<_> =
        tracks.iter().filter(|track| track.keys.iter().any(|key| key.0 == signal)).collect();
    let mut cumulative: Vec<(f64, f64)> = (totals.details(signal))
        .filter(|(bound, _)| exporters.iter().all(|track| track.keys.contains(&(signal, *bound))))
        .filter_map(|(bound, count)| Some((bound.number()?, count)))
        .collect();
    match (cumulative.last(), totals.increase(Signal::Count(timer.timing))) {
        (Some((f64::INFINITY, _)), _) => {}
        (Some(_), Some(all)) => cumulative.push((f64::INFINITY, all)),
        _ => return Vec::new(),
    }
    let mut below = (0.0, 0.0);
    let buckets = cumulative.into_iter().map(|(high, count)| {
        let (low, counted) = std::mem::replace(&mut below, (high, count));
        (count >= counted).then_some(Bucket { low, high, count: count - counted })
    });
    buckets.collect::<Option<_>>().unwrap_or_default()
}

/// The bucket of the observation with this rank, and the least and the most that it can be.
///
/// It is greatest if every observation below it, and every one in a later bucket, sits at its
/// bucket's floor: what is left of the sum is then shared by it and those above it in its own
/// bucket. It is least in the mirror case.
fn bounds(buckets: &[Bucket], rank: f64, sum: Option<f64>) -> Option<(Bucket, f64, f64)> {
    let mut below = 0.0;
    let own = *buckets.iter().find(|bucket| {
        below += bucket.count;
        below >= rank && rank > 0.0
    })?;
    let used = || buckets.iter().filter(|bucket| bucket.count > 0.0);
    let least: f64 = used().map(|bucket| bucket.low * bucket.count).sum();
    let most: f64 = used().map(|bucket| bucket.high * bucket.count).sum();
    let fits =
        |sum: &f64| (least * (1.0 - SUM_TOLERANCE)..=most * (1.0 + SUM_TOLERANCE)).contains(sum);
    let Some(sum) = sum.filter(fits) else { return Some((own, own.low, own.high)) };
    let (from_it_up, up_to_it) = (below - rank + 1.0, rank - (below - own.count));
    let high = (own.low + (sum - least) / from_it_up).clamp(own.low, own.high);
    let low = if most.is_finite() { own.high - (most - sum) / up_to_it } else { own.low };
    Some((own, low.clamp(own.low, high), high))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_true_quantile_lies_within_the_bounds(
            mut values in prop::collection::vec(0.001f64..1200.0, 1..60),
            share in 0.01f64..1.0,
        ) {
            values.sort_by(f64::total_cmp);
            let buckets: Vec<Bucket> = [0.0, 300.0, 500.0, 1000.0, f64::INFINITY].windows(2).map(|edges| {
                let count = values.iter().filter(|value| edges[0] < **value && **value <= edges[1]).count();
                Bucket { low: edges[0], high: edges[1], count: count as f64 }
            }).collect();
            let rank = (values.len() as f64 * share).ceil();
            let (_, low, high) = bounds(&buckets, rank, Some(values.iter().sum())).unwrap();
            prop_assert!((low - 1e-6..=high + 1e-6).contains(&values[rank as usize - 1]));
        }
    }
}
