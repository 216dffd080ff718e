//! The settings that a search tries, simplest first.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use tailsight_analysis::path::StageId;
use tailsight_analysis::stats::{quantile_of, weighted_quantile};
use tailsight_model::stage_names::names_a_write;
use tailsight_model::time::MILLISECOND;
use tailsight_model::{Change, Nanos, StageKind, What};

use super::outline::Part;
use super::queue::Queue;
use super::{Pipeline, lanes};

/// Only those where most time is spent waiting.
const MAX_QUEUES: usize = 3;
const MAX_CUTS: usize = 6;
const FIRST_BATCH: u32 = 8;
/// The share of the requests that a timeout may cut short.
const MAX_DEFAULTED: f64 = 0.04;

pub(super) fn for_queues(pipeline: &Pipeline) -> Vec<Change> {
    let mut queues: Vec<&Queue> = pipeline.queues.iter().collect();
    queues.sort_by(|a, b| a.name.cmp(&b.name));
    queues.dedup_by(|a, b| a.name == b.name);
    let needs_name = queues.len() > 1;
    let waited = |queue: &Queue| queue.mean_wait() * queue.jobs.len() as f64;
    queues.sort_by(|a, b| waited(b).total_cmp(&waited(a)));
    let changes = queues.iter().take(MAX_QUEUES).flat_map(|queue| {
        let mut settings = for_queue(queue);
        settings.extend(lanes::priority_choices(queue, pipeline.study));
        settings.retain(|what| queue.today.with(what) != queue.today);
        settings.into_iter().map(move |what| match what {
            What::Priority(_) => Change::new(what),
            _ if needs_name => Change::of(&queue.name, what),
            _ => Change::new(what),
        })
    });
    changes.collect()
}

/// For the calls to other services that take most time: fewer of them, and a limit that few reach.
pub(super) fn for_calls(pipeline: &Pipeline) -> Vec<Change> {
    let outline = &pipeline.outline;
    // For each stage, its longest call in each request, with the request's weight.
    let mut longest = BTreeMap::<StageId, Vec<(f64, f64)>>::new();
    let mut in_loops = std::collections::BTreeSet::new();
    for (request, &weight) in outline.requests.iter().zip(&pipeline.measured.weight) {
        let is_call = |part: &&Part| {
            let kind = outline.kinds[part.stage.index()];
            part.children.is_empty()
                && matches!(kind, StageKind::Downstream | StageKind::FeatureFetch)
        };
        let calls = outline.parts[request.parts.clone()].iter().filter(is_call);
        // Calls with others between them are steps that may each need the one before.
        let mut runs = Vec::from_iter(calls.clone().map(|call| call.stage));
        runs.dedup();
        runs.sort_unstable();
        in_loops.extend(runs.windows(2).filter(|pair| pair[0] == pair[1]).map(|pair| pair[0]));
        let mut calls = Vec::from_iter(calls.map(|call| (call.stage, Reverse(call.rest.length))));
        calls.sort_unstable();
        calls.dedup_by_key(|call| call.0);
        for (stage, Reverse(length)) in calls {
            longest.entry(stage).or_default().push((length as f64, weight));
        }
    }
    let mut stages = Vec::from_iter(longest);
    stages.sort_by_key(|(_, lengths)| {
        Reverse(lengths.iter().map(|(length, weight)| length * weight).sum::<f64>() as Nanos)
    });
    let changes = |(stage, lengths): &(StageId, Vec<(f64, f64)>)| {
        let limit = weighted_quantile(lengths.iter().copied(), 1.0 - MAX_DEFAULTED) as Nanos;
        let limit = What::Timeout((limit / MILLISECOND + 1) * MILLISECOND);
        let name = &outline.labels[stage.index()].name;
        // No default can stand in for a write.
        let safe = [
            (!in_loops.contains(stage)).then_some(What::BatchCalls),
            (!names_a_write(name)).then_some(limit),
        ];
        safe.into_iter().flatten().map(|what| Change::of(name, what))
    };
    stages.iter().take(MAX_QUEUES).flat_map(changes).collect()
}

fn for_queue(queue: &Queue) -> Vec<What> {
    let (workers, batch) = (queue.today.workers, queue.today.max_batch);
    let mut settings = vec![What::Instances(workers + workers.div_ceil(2))];
    if !queue.is_model {
        settings.push(What::Instances(2 * workers));
        return settings;
    }
    if batch == 1 {
        settings.push(What::MaxBatch(FIRST_BATCH));
        return settings;
    }
    settings.extend([2 * batch, 4 * batch, batch / 2, batch.div_ceil(4), 1].map(What::MaxBatch));
    let longest = (2.0 * queue.mean_work()) as Nanos;
    let windows = [0, 1, 2, 5, 10, 20, 50, 100].map(|ms| ms * MILLISECOND);
    settings.extend(windows.into_iter().filter(|&window| window <= longest).map(What::Window));
    if queue.has_lengths() && !queue.cost.is_packed {
        let cuts = cuts(Vec::from_iter(queue.jobs.iter().map(|job| f64::from(job.work.length))));
        settings.extend(cuts.iter().map(|&cut| What::Buckets(vec![cut])));
        for (nth, &low) in cuts.iter().enumerate() {
            settings.extend(cuts[nth + 1..].iter().map(|&high| What::Buckets(vec![low, high])));
        }
        settings.extend((cuts.len() > 2).then_some(What::Buckets(cuts)));
    }
    settings.dedup();
    settings
}

/// The powers of two that have inputs on both sides, from the short ones up.
fn cuts(lengths: Vec<f64>) -> Vec<u32> {
    let [short, longest] = [0.25, 1.0].map(|share| quantile_of(lengths.iter().copied(), share));
    let powers = (3..31).map(|bits| 1u32 << bits);
    let mut cuts: Vec<u32> = powers.filter(|&cut| (short..longest).contains(&cut.into())).collect();
    // Two edges with no input between them are one.
    let is_between =
        |low: u32, high: u32| lengths.iter().any(|&it| it > low.into() && it <= high.into());
    cuts.dedup_by(|high, low| !is_between(*low, *high));
    cuts.truncate(MAX_CUTS);
    cuts
}
