//! Requests over time, counted by the engine, each likened to a request of the sample.
//!
//! The engine knows how many requests each step had and how long they took, but not where the time
//! went. That is taken from the sampled request of the same endpoint that is nearest in latency,
//! and of those the nearest in time.

use std::collections::BTreeMap;
use std::ops::Range;

use tailsight_model::{Nanos, TraceId};

use super::census::{Census, SampledRequest};
use super::connection::ClickHouse;
use super::rows::Row;
use crate::Error;

/// So many of the census's bins make one here, which is then about 3% wide.
const BINS_JOINED: i64 = 8;
const MAX_LIKENESSES: usize = 3;

pub struct Sample {
    /// How many spans it stands for.
    pub spans: u64,
    pub(super) census: Census,
    pub(super) members: Vec<SampledRequest>,
}

/// Some requests of one step.
pub struct Likeness {
    /// Counted from the epoch.
    pub step: i64,
    /// The sampled request that they are like.
    pub trace: TraceId,
    /// How many they are, for each that it stands for in the sample.
    pub share: f64,
    /// How long they took, for each nanosecond that it did.
    pub stretch: f64,
}

struct Count {
    step: i64,
    stratum: usize,
    bin: i64,
    rows: f64,
    mean_latency: f64,
}

impl ClickHouse {
    /// `sample` is of `range`, and of no one service.
    pub async fn series(
        &self,
        sample: &Sample,
        range: &Range<Nanos>,
        step: Nanos,
    ) -> Result<Vec<Likeness>, Error> {
        let (table, census) = (&self.table, &sample.census);
        let query = format!(
            "SELECT toInt64(intDiv({}, {step})) AS _step, {} AS _stratum, \
             toInt64(intDiv({}, {BINS_JOINED})) AS _bin, count(), toInt64(avg(toFloat64({}))) FROM {} \
             WHERE {} AND {} GROUP BY _step, _stratum, _bin",
            table.start.nanos(),
            census.stratum,
            census.bin,
            table.duration,
            table.name,
            table.filter(std::slice::from_ref(range), None),
            census.rule
        );
        let count = |row: &mut Row| {
            let (step, stratum, bin) = (row.int()?, row.int()? as usize, row.int()?);
            Ok(Count {
                step,
                stratum,
                bin,
                rows: row.count()? as f64,
                mean_latency: row.int()? as f64,
            })
        };
        Ok(liken(sample, &self.client.rows(&query, count).await?, step))
    }
}

fn liken(sample: &Sample, counts: &[Count], step: Nanos) -> Vec<Likeness> {
    let mut by_bin = vec![BTreeMap::<i64, Vec<&SampledRequest>>::new(); sample.census.strata.len()];
    for member in &sample.members {
        by_bin[member.stratum].entry(member.bin / BINS_JOINED).or_default().push(member);
    }
    by_bin.iter_mut().flat_map(BTreeMap::values_mut).for_each(|it| it.sort_by_key(|it| it.start));
    let mut rows = BTreeMap::<usize, f64>::new();
    counts.iter().for_each(|count| *rows.entry(count.stratum).or_default() += count.rows);

    let mut likenesses = Vec::new();
    for count in counts {
        let Some(bins) = by_bin.get(count.stratum) else { continue };
        let around =
            bins.range(..count.bin).next_back().into_iter().chain(bins.range(count.bin..).next());
        let Some((_, members)) = around.min_by_key(|(bin, _)| (*bin - count.bin).abs()) else {
            continue;
        };
        let chosen = nearest(members, count.step * step..(count.step + 1) * step);
        // The census counted duplicates once.
        let requests =
            count.rows * sample.census.strata[count.stratum].requests() / rows[&count.stratum];
        let weight: f64 = chosen.iter().map(|member| member.weight).sum();
        likenesses.extend(chosen.iter().map(|member| Likeness {
            step: count.step,
            trace: member.id().0,
            share: requests / weight,
            stretch: count.mean_latency / member.duration.max(1) as f64,
        }));
    }
    likenesses
}

/// A few that started `during` that time, or else the one nearest to it. `members` are in order.
fn nearest<'a>(members: &[&'a SampledRequest], during: Range<Nanos>) -> Vec<&'a SampledRequest> {
    let [first, after] =
        [during.start, during.end].map(|time| members.partition_point(|it| it.start < time));
    if first < after {
        let inside = members[first..after].iter().copied();
        return inside.step_by((after - first).div_ceil(MAX_LIKENESSES)).collect();
    }
    let around = members[first.saturating_sub(1)..members.len().min(first + 1)].iter().copied();
    around
        .min_by_key(|it| (it.start - during.start.midpoint(during.end)).abs())
        .into_iter()
        .collect()
}
