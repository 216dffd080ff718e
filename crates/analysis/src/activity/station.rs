//! A queue with its workers, rebuilt from its jobs.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use tailsight_model::{Nanos, Origin, Slice, SpanIdx, StageKind, Sym, TimeClass};

use super::Inferred;
use super::batches::{Execution, assemble, favours_packing, fit_errors, learn_lengths};
use super::jobs::{Job, Siblings, StationKey};
use super::occupancy::occupancy;
use super::waits::Replay;
use crate::stats::{median, quantile_of, sort_nearly_sorted};
use crate::traces::{Buckets, Traces};

/// An input is long from this many times the median.
pub const LONG_INPUT: f32 = 2.0;
/// Below the median, so that it holds while nearly half of the executions are slow.
const NORMAL_QUANTILE: f64 = 0.35;

pub struct Station {
    pub instance: Sym,
    /// The name of the span that shows the wait; empty if none does.
    pub wait: Sym,
    /// Of the work.
    pub kind: StageKind,
    /// `None` if the names of its spans gave it away.
    pub inferred: Option<Inferred>,
    /// In order of execution.
    pub jobs: Vec<Job>,
    /// In order of start.
    pub executions: Vec<Execution>,
    /// The most executions seen to run at once for any length of time.
    pub workers: usize,
    pub median_length: f32,
    /// The spans state larger batches than the jobs found make up: some were not sampled.
    pub has_missing_members: bool,
    /// An execution is slow from this many times its normal length.
    slow_factor: f64,
    is_generating: bool,
    /// Some job has several model stages in a row.
    pub(super) has_steps: bool,
    overall_busy_share: OnceLock<f64>,
    /// When all workers were busy, in order.
    pub(super) full: Vec<(Nanos, Nanos)>,
    pub(super) replay: OnceLock<Replay>,
    fit_errors: OnceLock<Option<[f64; 2]>>,
    by_first_span: Vec<u32>,
    /// All that was seen of it, if a store gave no more.
    pub slices: Option<Vec<Slice>>,
}

impl Station {
    pub(super) fn new(traces: &Traces, key: &StationKey, by_name: &Buckets) -> Station {
        let mut siblings = Siblings::new(traces);
        let jobs = siblings.jobs(key, by_name);
        let has_decode = siblings.has_seen_decode;
        let earliest = jobs.iter().min_by_key(|job| (job.start, job.end));
        let kind = earliest.map_or(StageKind::Other, |job| siblings.kind_of(job.main));
        let station =
            Station::of_jobs(traces, jobs, kind, None, has_decode, |job| siblings.queued(job));
        Station {
            instance: key.instance,
            wait: key.wait,
            has_steps: siblings.has_seen_steps,
            has_missing_members: has_missing_members(
                traces,
                key,
                &station.jobs,
                &station.executions,
                kind,
            ),
            ..station
        }
    }

    /// `queued` gives the time for which a span shows a job in a queue.
    pub(super) fn of_jobs(
        traces: &Traces,
        mut jobs: Vec<Job>,
        kind: StageKind,
        inferred: Option<Inferred>,
        is_generating: bool,
        mut queued: impl FnMut(&Job) -> Option<(Nanos, Nanos)>,
    ) -> Station {
        jobs.retain(|job| traces.has_neighbours_of(job.first));
        let selection = jobs.first().and_then(|job| traces.partial_selection_of(job.first));
        let slices = selection.map(|selection| selection.slices.clone());
        let is_named = kind.class() == TimeClass::Model;
        let may_batch = inferred.map_or(is_named || kind == StageKind::Other, |it| it.may_batch());
        let mut executions = assemble(traces, &mut jobs, may_batch);
        learn_lengths(traces, &mut jobs, &mut executions);
        let median_length =
            median(jobs.iter().map(|job| f64::from(job.length)).filter(|&length| length > 0.0))
                as f32;
        let slow_factor = set_normal_lengths(&mut executions, median_length);
        let is_derived = |job: &Job| {
            traces.recording.spans.role(job.main).is_some_and(|role| role.origin == Origin::Derived)
        };
        // An engine that generates tokens has no ceiling to find.
        let has_ceiling = !is_generating;
        let (workers, full) =
            occupancy(&executions, inferred.and_then(|it| it.ceiling), |longer_than| {
                (jobs.iter().filter(|job| job.start - job.arrived > longer_than))
                    .filter(|job| has_ceiling && is_derived(job))
                    .filter_map(|job| queued(job).filter(|it| it.1 - it.0 > longer_than))
                    .collect()
            });
        let mut by_first_span: Vec<u32> = (0..jobs.len() as u32).collect();
        let first = |&job: &u32| jobs[job as usize].first;
        sort_nearly_sorted(&mut by_first_span, |a, b| first(a).cmp(&first(b)));
        Station {
            instance: Sym::EMPTY,
            wait: Sym::EMPTY,
            kind,
            inferred,
            has_missing_members: false,
            jobs,
            executions,
            workers,
            median_length,
            slow_factor,
            is_generating,
            has_steps: false,
            full,
            overall_busy_share: OnceLock::new(),
            replay: OnceLock::new(),
            fit_errors: OnceLock::new(),
            by_first_span,
            slices,
        }
    }

    pub(super) fn job_starting_with(&self, span: SpanIdx) -> Option<usize> {
        let at =
            self.by_first_span.binary_search_by_key(&span, |&job| self.jobs[job as usize].first);
        Some(self.by_first_span[at.ok()?] as usize)
    }

    pub fn execution_of(&self, job: usize) -> usize {
        self.executions.partition_point(|execution| execution.jobs.end as usize <= job)
    }

    pub fn members(&self, execution: &Execution) -> &[Job] {
        &self.jobs[execution.jobs.start as usize..execution.jobs.end as usize]
    }

    /// The member with the longest input; of equals, the first to arrive.
    pub fn largest_job(&self, execution: usize) -> usize {
        let jobs = self.executions[execution].jobs.clone().map(|job| job as usize);
        let first = self.executions[execution].jobs.start as usize;
        jobs.fold(
            first,
            |best, job| if self.jobs[job].length > self.jobs[best].length { job } else { best },
        )
    }

    /// How long its first member had been waiting when it began.
    pub fn fill_time(&self, execution: &Execution) -> Nanos {
        self.members(execution)
            .iter()
            .map(|job| execution.start - job.arrived)
            .max()
            .unwrap_or(0)
            .max(0)
    }

    pub fn is_slow(&self, execution: &Execution) -> bool {
        execution.duration() as f64 > self.slow_factor * execution.normal as f64
    }

    pub fn has_long_input(&self, execution: &Execution) -> bool {
        execution.longest > 0.0 && execution.longest >= LONG_INPUT * self.median_length
    }

    /// An engine that generates tokens has no fixed number of places: its memory decides.
    pub fn is_continuous(&self) -> bool {
        self.is_generating
    }

    /// More often than two jobs coincide by chance.
    pub fn is_batched(&self) -> bool {
        !self.is_generating && self.executions.len() * 200 < self.jobs.len() * 199
    }

    /// Whether it began as the station ceased to be full.
    pub fn was_held(&self, execution: &Execution) -> bool {
        let earlier =
            &self.full[..self.full.partition_point(|stretch| stretch.0 < execution.start)];
        earlier.last().is_some_and(|stretch| stretch.1 + execution.normal / 10 >= execution.start)
    }

    /// The later jobs that arrived before it had ended.
    pub fn waiting_during(&self, execution: &Execution) -> impl Iterator<Item = &Job> {
        let stretch = self.full.partition_point(|stretch| stretch.1 < execution.end);
        let backlog_end =
            self.full.get(stretch).map_or(execution.end, |stretch| stretch.1 + execution.normal);
        let later = self.jobs[execution.jobs.end as usize..]
            .iter()
            .take_while(move |job| job.start <= backlog_end);
        let (end, normal) = (execution.end, execution.normal);
        later.filter(move |job| job.arrived < end && job.start - job.arrived > normal)
    }

    pub fn is_packed(&self) -> bool {
        favours_packing(self.fit_errors())
    }

    pub fn cost_follows_padding(&self) -> bool {
        self.fit_errors().is_some_and(|[padded, packed]| padded < 0.6 * packed)
    }

    fn fit_errors(&self) -> Option<[f64; 2]> {
        *self.fit_errors.get_or_init(|| fit_errors(&self.executions))
    }

    /// From its first job to its last.
    pub fn overall_busy_share(&self) -> f64 {
        let end = self.executions.last().map_or(0, |last| last.end);
        *self.overall_busy_share.get_or_init(|| self.busy_share(self.jobs[0].arrived, end))
    }

    /// The share of the workers' time that was used between two instants.
    pub fn busy_share(&self, from: Nanos, to: Nanos) -> f64 {
        let all = [Slice { core: from..to, whole: from..to, weight: 1.0 }];
        let (mut busy, mut time) = (0.0, 0.0);
        for Slice { core, weight, .. } in self.slices.as_deref().unwrap_or(&all) {
            let (from, to) = (from.max(core.start), to.min(core.end));
            let inside = |run: &Execution| (run.end.min(to) - run.start.max(from)).max(0) as f64;
            busy += weight * self.executions.iter().map(inside).sum::<f64>();
            time += weight * (to - from).max(0) as f64;
        }
        (busy / (time.max(1.0) * self.workers as f64)).min(1.0)
    }
}

/// Returns how many times its normal length an execution must take to stand out from the noise.
fn set_normal_lengths(executions: &mut [Execution], median_length: f32) -> f64 {
    const MIN_EXAMPLES: usize = 5;
    let mut by_size = BTreeMap::<usize, Vec<f64>>::new();
    for execution in executions.iter() {
        let examples = by_size.entry(execution.size()).or_default();
        if execution.longest <= LONG_INPUT * median_length {
            examples.push(execution.duration() as f64);
        }
    }
    let overall = quantile_of(by_size.values().flatten().copied(), NORMAL_QUANTILE);
    let mut normal = BTreeMap::<usize, f64>::new();
    for (size, examples) in by_size {
        // A batch costs no more than its members would one by one.
        let linear =
            normal.last_key_value().map(|(&smaller, &cost)| cost * size as f64 / smaller as f64);
        let is_known = examples.len() >= MIN_EXAMPLES;
        let seen =
            (!examples.is_empty()).then(|| quantile_of(examples.into_iter(), NORMAL_QUANTILE));
        let cost = match (seen, linear) {
            (Some(seen), Some(linear)) => seen.min(linear * if is_known { 1.5 } else { 1.0 }),
            (Some(seen), None) if is_known => seen,
            (_, Some(linear)) => linear.min(overall * size as f64),
            _ => overall,
        };
        normal.insert(size, cost);
    }
    executions
        .iter_mut()
        .for_each(|execution| execution.normal = normal[&execution.size()] as Nanos);
    // Only the quick half shows the noise without the fault.
    let ratios = executions.iter().map(|run| run.duration() as f64 / run.normal.max(1) as f64);
    let noise = 1.0 - median(ratios.filter(|&ratio| ratio <= 1.0));
    (1.0 + 8.0 * noise).clamp(1.3, 2.5)
}

fn has_missing_members(
    traces: &Traces,
    key: &StationKey,
    jobs: &[Job],
    executions: &[Execution],
    kind: StageKind,
) -> bool {
    let (mut stated, mut found) = (0.0, 0.0);
    // A wait that may come anywhere, as for an executor, also leads to a few of another queue's jobs.
    let is_own = |execution: &&Execution| {
        let first = jobs[execution.jobs.start as usize].first;
        traces.names.folded(traces.recording.spans.name[first as usize]) == key.work
    };
    for execution in executions.iter().filter(|_| !traces.keys.batch_size.is_empty()).filter(is_own)
    {
        let size = jobs[execution.jobs.start as usize].attribute(
            traces,
            &traces.keys.batch_size,
            kind.class() == TimeClass::Model,
        );
        if let Some(size) = size.and_then(|size| size.number(&traces.recording.strings)) {
            (stated, found) = (stated + size, found + execution.size() as f64);
        }
    }
    found < 0.9 * stated
}

/// A first guess, without a search: above the usual input, and then in steps of four.
pub fn usual_bucket_edges(lengths: Vec<f64>) -> Vec<u32> {
    let [usual, longest] = [0.5, 1.0].map(|share| quantile_of(lengths.iter().copied(), share));
    let first = ((1.5 * usual) as u32).checked_next_power_of_two();
    let edges = std::iter::successors(first, |edge| edge.checked_mul(4));
    edges.take_while(|&edge| f64::from(edge) < longest).take(3).collect()
}
