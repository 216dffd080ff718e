//! A group's stations for its report: how busy, how deep the queue, and what the batches held.

use std::collections::BTreeMap;
use std::sync::Arc;

use tailsight_model::quantile::weighted_quantiles;
use tailsight_model::signals::{Counter, Gauge};
use tailsight_model::time::to_ms;
use tailsight_model::{Nanos, SpanIdx, TimeClass};
use tailsight_report as report;

use crate::Study;
use crate::activity::{Execution, Job, Reach, Station, Visit, levels};
use crate::counters::{Sums, peak};
use crate::groups::Group;
use crate::path::Tracer;
use crate::stats::{sort_nearly_sorted, summary_of_equals};
use crate::tail::Attribution;

/// So many requests, spread over the group, are followed to find its stations.
const PROBES: usize = 48;
const MAX_STATIONS: usize = 16;

/// How loaded a group's stations were. It needs no profile, so it can be worked out beside one.
#[derive(Default)]
pub struct Utilisation {
    /// Each with a request's root, and the node of its main stage there.
    stations: Vec<(SpanIdx, usize, Arc<Station>)>,
    workers: Vec<report::Workers>,
}

impl Utilisation {
    pub fn new(study: &Study, group: &Group) -> Utilisation {
        let stations = probe(study, group);
        let workers = stations.iter().map(|(.., station)| workers(study, group, station)).collect();
        Utilisation { stations, workers }
    }

    /// With their stages named as in the rest of the report.
    pub fn workers(self, study: &Study, attribution: &Attribution) -> Vec<report::Workers> {
        let named = |((root, node, _), workers)| report::Workers {
            stage: stage_name(study, attribution, root, node),
            ..workers
        };
        self.stations.into_iter().zip(self.workers).map(named).collect()
    }
}

/// Those that serve the group's model stages, each with the name of its main stage.
pub fn stations_of(
    study: &Study,
    group: &Group,
    attribution: &Attribution,
) -> Vec<(String, Arc<Station>)> {
    let named = |(root, node, station)| (stage_name(study, attribution, root, node), station);
    probe(study, group).into_iter().map(named).collect()
}

fn probe(study: &Study, group: &Group) -> Vec<(SpanIdx, usize, Arc<Station>)> {
    let mut tracer = Tracer::default();
    let mut found: Vec<(SpanIdx, usize, Arc<Station>)> = Vec::new();
    let watched = || group.requests.iter().filter(|it| study.has_neighbours_of(it.root));
    for request in watched().step_by(watched().count().div_ceil(PROBES).max(1)) {
        tracer.follow(study, request.root);
        let nodes = tracer.tree.nodes.iter().enumerate().skip(1);
        let models = nodes.filter(|(_, node)| {
            let stage = &tracer.catalog[node.stage];
            stage.kind.class() == TimeClass::Model && !stage.is_stated_call()
        });
        for (idx, node) in models.take(4 * MAX_STATIONS) {
            let Some(Visit { station, job }) = study.visit(node.span, Reach::Whole) else {
                continue;
            };
            let is_new = found.len() < MAX_STATIONS
                && !found.iter().any(|(.., known)| Arc::ptr_eq(known, &station));
            let is_of_note =
                (station.is_batched() || !station.wait.is_empty()) && !station.has_missing_members;
            if is_new && is_of_note && station.jobs[job].main == node.span {
                found.push((request.root, idx, station));
            }
        }
    }
    found
}

fn stage_name(study: &Study, attribution: &Attribution, root: SpanIdx, node: usize) -> String {
    let mut tracer = attribution.profile.tracer.clone();
    tracer.follow(study, root);
    attribution.labels[tracer.tree.nodes[node].stage.index()].name.clone()
}

/// With `--from` or `--to`, only those from the time in which `group` had requests.
pub fn executions_in_range<'a>(
    study: &Study,
    group: &Group,
    station: &'a Station,
) -> &'a [Execution] {
    if study.options.from.is_none() && study.options.to.is_none() {
        return &station.executions;
    }
    let spans = &study.recording.spans;
    let ours =
        group.requests.iter().map(|request| study.forest.joins.innermost(request.root) as usize);
    let (from, to) = ours.fold((Nanos::MAX, Nanos::MIN), |(from, to), root| {
        (from.min(spans.start[root]), to.max(spans.end[root]))
    });
    let later = &station.executions[station.executions.partition_point(|run| run.start < from)..];
    &later[..later.partition_point(|run| run.start <= to)]
}

fn workers(study: &Study, group: &Group, station: &Station) -> report::Workers {
    let executions = executions_in_range(study, group, station);
    let jobs = || executions.iter().flat_map(|execution| station.members(execution));
    let from = jobs().map(|job| job.arrived).min().unwrap_or(0);
    let to = jobs().map(|job| job.end).max().unwrap_or(0);
    // Every request takes a moment to enter an engine, which is no wait.
    let wait = |job: &Job| match station.is_continuous()
        && 20 * (job.start - job.arrived) < job.end - job.start
    {
        true => (job.start, job.start),
        false => (job.arrived, job.start),
    };
    let (mut waits, batches) = rayon::join(
        || (!station.wait.is_empty()).then(|| depth(jobs().map(wait))),
        || station.is_batched().then(|| batches(station, executions)),
    );
    if let Some((waits, slices)) = waits.as_mut().zip(station.slices.as_ref()) {
        let weighted =
            |job: &Job| Some((job.start - job.arrived) as f64 * study.slice_of(job.first)?.weight);
        let time = slices.iter().map(|it| (it.core.end - it.core.start) as f64 * it.weight);
        waits.mean = jobs().filter_map(weighted).sum::<f64>() / time.sum::<f64>();
    }
    report::Workers {
        stage: String::new(),
        instance: (!station.instance.is_empty())
            .then(|| study.recording.strings.get(station.instance).to_owned()),
        workers: station.workers as u64,
        busy_share: station.busy_share(from, to),
        queue_depth: waits,
        batches,
        engine: station.is_continuous().then(|| engine(study, station, executions)),
    }
}

fn engine(study: &Study, station: &Station, executions: &[Execution]) -> report::Engine {
    const MIN_HELD: usize = 3;
    let running = depth(executions.iter().map(|it| (it.start, it.end)));
    let was_held = |it: &&Execution| station.fill_time(it) > it.normal / 4 && station.was_held(it);
    let is_at_limit = executions.iter().filter(was_held).count() >= MIN_HELD;
    let steps = match Vec::from_iter(study.counters.models())[..] {
        [only] => Vec::from_iter(&only.steps),
        _ => Vec::new(),
    };
    let [tokens, passes] = [Counter::BatchTokens, Counter::Batches]
        .map(|counter| steps.iter().map(|it| it.count(counter)).sum::<f64>());
    report::Engine {
        running,
        // A full KV cache also makes requests wait, at whatever number of them.
        limit: (is_at_limit && Sums::of(steps.iter().copied()).preemptions == 0.0)
            .then_some(station.workers as u64),
        kv_usage: peak(&steps, Gauge::KvUsage),
        tokens_per_step: (tokens > 0.0 && passes > 0.0).then(|| tokens / passes),
    }
}

/// `None` where the requests lie on several clocks or none.
pub fn in_flight(study: &Study, group: &Group) -> Option<report::Depth> {
    let spans = &study.recording.spans;
    let times = group
        .requests
        .iter()
        .map(|request| (spans.start[request.root as usize], spans.end[request.root as usize]));
    (!group.is_selected && group.is_timed && group.timelines == 1).then(|| depth(times))
}

fn depth(intervals: impl Iterator<Item = (Nanos, Nanos)>) -> report::Depth {
    let (mut starts, mut ends): (Vec<Nanos>, Vec<Nanos>) = intervals.unzip();
    sort_nearly_sorted(&mut starts, Ord::cmp);
    sort_nearly_sorted(&mut ends, Ord::cmp);
    let (mut time, mut area, mut peak) = (0.0, 0.0, 0);
    for (from, to, level) in levels(starts.into_iter(), &ends) {
        time += to_ms(to - from);
        area += to_ms(to - from) * level as f64;
        peak = peak.max(level as u64);
    }
    report::Depth { mean: if time > 0.0 { area / time } else { 0.0 }, peak }
}

fn batches(station: &Station, executions: &[Execution]) -> report::Batches {
    let mut sizes = BTreeMap::<u64, u64>::new();
    executions.iter().for_each(|execution| *sizes.entry(execution.size() as u64).or_default() += 1);
    let jobs = || executions.iter().flat_map(|execution| station.members(execution));
    let lengths = || jobs().map(|job| f64::from(job.length)).filter(|&length| length > 0.0);
    let computed: f64 = executions.iter().map(|execution| execution.padded_tokens()).sum();
    let tokens: f64 = executions.iter().map(|execution| f64::from(execution.tokens)).sum();
    let fill_times = || Vec::from_iter(executions.iter().map(|it| station.fill_time(it)));
    report::Batches {
        count: executions.len() as u64,
        mean_size: jobs().count() as f64 / executions.len().max(1) as f64,
        sizes: sizes
            .into_iter()
            .map(|(size, batches)| report::BatchSize { size, batches })
            .collect(),
        fill_ms: (!station.wait.is_empty()).then(|| summary_of_equals(&mut fill_times())),
        input_length: (computed > 0.0).then(|| {
            let mut lengths = Vec::from_iter(lengths().map(|length| (length, 1.0)));
            let [p50, p95, p99] =
                weighted_quantiles(&mut lengths, [0.5, 0.95, 0.99]).unwrap_or_default();
            report::Lengths { p50, p95, p99 }
        }),
        padding_share: (computed > 0.0 && !station.is_packed()).then(|| 1.0 - tokens / computed),
    }
}
