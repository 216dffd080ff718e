//! Stretches of a recording in which the ordinary request was slower than in the rest.

use std::collections::BTreeSet;

use tailsight_model::time::to_ms;
use tailsight_model::{Clock, Nanos};
use tailsight_report::{self as report, number};

use crate::Study;
use crate::groups::Group;
use crate::stats::{mean_to_ms, median, quantile_of};
use crate::tail::Attribution;

const MIN_BLOCK: usize = 20;
const MAX_BLOCKS: usize = 60;
const MIN_FACTOR: f64 = 1.3;
/// One slow block in the middle is a burst; a warm-up may well be that short.
const MIN_BLOCKS: usize = 3;
const MAX_EPISODES: usize = 3;

pub fn episodes(study: &Study, group: &Group, attribution: &Attribution) -> Vec<report::Episode> {
    let profile = &attribution.profile;
    let drawn = in_proportion(&profile.weight);
    let latency: Vec<Nanos> =
        drawn.iter().map(|&request| profile.latency[request as usize]).collect();
    let size = latency.len().div_ceil(MAX_BLOCKS).max(MIN_BLOCK);
    if group.recorded.is_none() || group.timelines > 1 || latency.len() < 5 * size {
        return Vec::new();
    }
    let median_of = |times: &[Nanos]| median(times.iter().map(|&time| time as f64));
    let blocks: Vec<f64> = latency.chunks(size).map(median_of).collect();
    let usual = quantile_of(blocks.iter().copied(), 0.25);
    // Blocks of a mixed workload differ by chance; neighbours show by how much.
    let noise = median(blocks.windows(2).map(|pair| (pair[1] - pair[0]).abs()));
    let slow_from = (MIN_FACTOR * usual).max(usual + 4.0 * noise);

    let start_of = |request: usize| {
        study.recording.spans.start[group.requests[drawn[request] as usize].root as usize]
    };
    let is_dated = study.recording.resource_of(group.requests[0].root).clock == Clock::Wall;
    let (mut episodes, mut next) = (Vec::new(), 0);
    for run in blocks.chunk_by(|a, b| (*a >= slow_from) == (*b >= slow_from)) {
        let rough = next * size..((next + run.len()) * size).min(latency.len());
        next += run.len();
        if run[0] < slow_from || (run.len() < MIN_BLOCKS && rough.start > 0) {
            continue;
        }
        let level = (usual + median(run.iter().copied())) / 2.0;
        let margin = |request: usize| if latency[request] as f64 >= level { 1 } else { -1 };
        let first = best_edge((rough.start.saturating_sub(size)..rough.start + size).rev(), margin)
            .filter(|_| rough.start > 0);
        let last = best_edge(
            rough.end.saturating_sub(size)..(rough.end + size).min(latency.len()),
            margin,
        );
        let first = first.unwrap_or(rough.start);
        let last = last
            .filter(|&last| rough.end < latency.len() && last >= first)
            .unwrap_or(rough.end - 1)
            .max(first);
        episodes.push(report::Episode {
            kind: match (rough.start == 0, rough.end == latency.len()) {
                (true, _) => "warm_up",
                (_, true) => "ongoing",
                _ => "passing",
            }
            .to_owned(),
            from_ms: to_ms(start_of(first) - start_of(0)),
            to_ms: to_ms(start_of(last) - start_of(0)),
            began_at: is_dated.then(|| number::timestamp(start_of(first))),
            requests: u64::from(drawn[last] + 1 - drawn[first]),
            p50_ms: mean_to_ms(median_of(&latency[first..=last])),
            usual_p50_ms: mean_to_ms(usual),
            stage: slowed_stage(attribution, &drawn, first..last + 1),
        });
    }
    episodes.sort_by_key(|episode| std::cmp::Reverse(episode.requests));
    episodes.truncate(MAX_EPISODES);
    episodes.sort_by(|a, b| a.from_ms.total_cmp(&b.from_ms));
    episodes
}

/// As many requests again, in order, each as often as its weight warrants: a sample that keeps the
/// tail would otherwise make a burst of slow requests look like a slow stretch.
fn in_proportion(weights: &[f64]) -> Vec<u32> {
    let mean = weights.iter().sum::<f64>() / weights.len() as f64;
    let (mut drawn, mut due) = (Vec::with_capacity(weights.len()), 0.0);
    for (weight, request) in weights.iter().zip(0..) {
        due += weight / mean;
        drawn.resize(due.round() as usize, request);
    }
    drawn
}

/// Walking outwards, the request up to which slow ones most outnumber the others.
fn best_edge(
    outwards: impl Iterator<Item = usize>,
    margin: impl Fn(usize) -> i64,
) -> Option<usize> {
    let running = outwards.scan(0, |sum, request| {
        *sum += margin(request);
        Some((*sum, request))
    });
    running.max_by_key(|&(sum, _)| sum).map(|(_, request)| request)
}

/// The stage whose median rose most in those of `drawn`.
fn slowed_stage(
    attribution: &Attribution,
    drawn: &[u32],
    during: std::ops::Range<usize>,
) -> Option<String> {
    const MAX_REQUESTS: usize = 200;
    let profile = &attribution.profile;
    let sample = |requests: Vec<u32>| {
        Vec::from_iter(
            requests
                .iter()
                .step_by(requests.len().div_ceil(MAX_REQUESTS).max(1))
                .map(|&it| it as usize),
        )
    };
    let inside = sample(drawn[during.clone()].to_vec());
    let outside = sample([&drawn[..during.start], &drawn[during.end..]].concat());
    let stages =
        BTreeSet::from_iter(inside.iter().flat_map(|&it| profile.cells(it)).map(|cell| cell.stage));
    let rise = |stage| {
        let level = |requests: &[usize]| {
            median(
                requests
                    .iter()
                    .map(|&it| profile.cell(it, stage).map_or(0.0, |cell| cell.critical as f64)),
            )
        };
        (level(&inside) - level(&outside), stage)
    };
    let (_, stage) =
        stages.into_iter().map(rise).filter(|it| it.0 > 0.0).max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(attribution.labels[stage.index()].name.clone())
}
