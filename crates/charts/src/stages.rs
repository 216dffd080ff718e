//! Stages across the percentiles, and the distribution of each.

use rayon::prelude::*;
use tailsight_analysis::path::StageId;
use tailsight_analysis::tail::{Attribution, Means};
use tailsight_model::time::to_ms;
use tailsight_report::charts::{Band, Histogram, Histograms, StageName};
use tailsight_report::{self as report, Percentiles};

use super::{bin, log_axis};

const PERCENTILES: [f64; 6] = [50.0, 75.0, 90.0, 95.0, 99.0, 99.9];
/// A band reaches this part of the way to p100 on either side: p40 to p60, p98.8 to p99.2.
const BAND_REACH: f64 = 0.2;
pub(super) const MAX_COLOURED: usize = 7;
/// A stage with less than this of every band could not be seen.
pub(super) const MIN_COLOURED_SHARE: f64 = 0.01;
const MAX_HISTOGRAMS: usize = 8;
const BINS: usize = 80;
/// The log axis starts no lower than this part of its end; shorter times go in its first bin.
const MIN_OF_LONGEST: f64 = 1e-6;

fn stage_name(attribution: &Attribution, stage: usize) -> StageName {
    let label = &attribution.labels[stage];
    StageName::new(&label.id, &label.name)
}

fn index_of(attribution: &Attribution, id: &str) -> Option<usize> {
    attribution.labels.iter().position(|label| label.id == id)
}

/// The stages that get a colour, unless they are `chosen` already, and the bands divided among them.
pub(super) fn bands(
    attribution: &Attribution,
    chosen: Option<Vec<StageName>>,
) -> (Vec<StageName>, Vec<Band>) {
    let Attribution { profile, cohorts, excess, .. } = attribution;
    let latencies = attribution.latencies(|_| true);
    let around = PERCENTILES.map(|percentile| {
        let share = percentile / 100.0;
        let [low, high] =
            [-1.0, 1.0].map(|side| latencies.quantile(share + side * BAND_REACH * (1.0 - share)));
        let first_from =
            |latency| cohorts.ranked.partition_point(|&at| profile.latency[at as usize] < latency);
        let members = &cohorts.ranked[first_from(low)..first_from(high + 1)];
        (percentile, members.len(), Means::of(profile, members))
    });
    let share = |means: &Means, stage| means.stage(stage) / means.latency().max(f64::MIN_POSITIVE);
    let largest = |stage| around.iter().map(|(.., means)| share(means, stage)).fold(0.0, f64::max);
    let coloured = chosen.unwrap_or_else(|| {
        let mut stages: Vec<usize> = (0..profile.stage_count())
            .filter(|&stage| largest(stage) >= MIN_COLOURED_SHARE)
            .collect();
        stages.sort_by(|&a, &b| largest(b).total_cmp(&largest(a)));
        stages.truncate(MAX_COLOURED);
        stages.sort_by(|&a, &b| excess.stages[b].total_cmp(&excess.stages[a]));
        stages.into_iter().map(|stage| stage_name(attribution, stage)).collect()
    });
    let indices: Vec<_> = coloured.iter().map(|stage| index_of(attribution, &stage.id)).collect();
    let band = |(percentile, requests, means): &(f64, usize, Means)| {
        let latency_ms = to_ms(latencies.quantile(percentile / 100.0));
        let part = |stage| latency_ms * share(means, stage);
        let others = (0..profile.stage_count()).filter(|&stage| !indices.contains(&Some(stage)));
        let own = indices.iter().map(|stage| stage.map_or(0.0, part));
        let parts_ms = own.chain([others.map(part).sum()]).collect();
        Band { percentile: *percentile, latency_ms, requests: *requests as u64, parts_ms }
    };
    (coloured, around.iter().map(band).collect())
}

/// Of the whole request, of the coloured stages, and while there is room of the other spans.
pub(super) fn histograms(
    attribution: &Attribution,
    report: &report::Group,
    coloured: &[StageName],
) -> Histograms {
    let profile = &attribution.profile;
    let is_coloured = |stage: &report::Stage| coloured.iter().any(|one| one.id == stage.id);
    let mut chosen: Vec<&report::Stage> = (report.stages.iter())
        .filter(|stage| is_coloured(stage) || (stage.kind != "unobserved" && !stage.is_container))
        .collect();
    let size = |stage: &report::Stage| {
        if is_coloured(stage) { f64::INFINITY } else { stage.duration_ms.p99 }
    };
    chosen.sort_by(|a, b| size(b).total_cmp(&size(a)));
    let of_stage = |stage: &&report::Stage| {
        let idx = index_of(attribution, &stage.id)?;
        Some((stage_name(attribution, idx), Some(StageId(idx as u32)), stage.duration_ms))
    };
    let mut rows = vec![(StageName::new("", "whole request"), None, report.latency_ms)];
    rows.extend(chosen.iter().take(MAX_HISTOGRAMS).filter_map(of_stage));
    let times = |stage: Option<StageId>| {
        (0..profile.len()).filter_map(move |at| {
            let of_stage = |stage| Some(profile.cell(at, stage)?.duration);
            Some((stage.map_or(Some(profile.latency[at]), of_stage)?, profile.weight[at]))
        })
    };

    let least = |stage| times(stage).map(|time| time.0).filter(|&time| time > 0).min();
    let shortest = rows.par_iter().filter_map(|row| least(row.1)).min();
    let longest = shortest.map_or(1.0, |_| rows.iter().map(|row| row.2.max).fold(0.0, f64::max));
    let shortest = shortest.map_or(1.0, to_ms).max(longest * MIN_OF_LONGEST);
    let range_ms = [shortest.min(longest / 10.0) / 1.2, longest * 1.2];
    let histogram = |(stage, id, summary): (StageName, Option<StageId>, Percentiles)| {
        let (mut weights, share_of) = (vec![0.0; BINS], log_axis(range_ms));
        for (time, weight) in times(id) {
            weights[bin(share_of(to_ms(time)), BINS)] += weight;
        }
        Histogram { stage, p50_ms: summary.p50, p99_ms: summary.p99, weights }
    };
    Histograms { range_ms, rows: rows.into_par_iter().map(histogram).collect() }
}
