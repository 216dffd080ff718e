//! Which jobs ran together: from `batch.id`, from links to one span, or from equal timestamps.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::FixedState;
use tailsight_model::time::{MICROSECOND, MILLISECOND};
use tailsight_model::{Nanos, Origin, SpanIdx, Value};

use super::jobs::Job;
use crate::stats::{correlation, sort_nearly_sorted};
use crate::traces::Traces;

/// Spans opened one after another around one call differ by about this much.
const MAX_STAMP_DIFFERENCE: Nanos = 200 * MICROSECOND;
const MAX_ROUNDING: Nanos = 100 * MICROSECOND;
/// With several workers, other batches may start between the members of one.
const MAX_INTERLEAVED: usize = 4;

/// One run of a worker: a batch, or a single job.
#[derive(Clone, Debug)]
pub struct Execution {
    pub start: Nanos,
    pub end: Nanos,
    pub(super) jobs: Range<u32>,
    /// What a batch of this size and of ordinary inputs takes.
    pub normal: Nanos,
    /// Input tokens: of its longest member, and of all. Zero if unknown.
    pub longest: f32,
    pub tokens: f32,
}

impl Execution {
    /// The batch as one member's span describes it. It belongs to no station.
    pub fn stated_by(traces: &Traces, span: SpanIdx) -> Option<Execution> {
        let (spans, keys) = (&traces.recording.spans, &traces.keys);
        let stated = |keys| {
            let number = spans.first_attribute(span, keys)?.number(&traces.recording.strings);
            number.filter(|&number| number >= 1.0)
        };
        Some(Execution {
            start: spans.start[span as usize],
            end: spans.end[span as usize],
            jobs: 0..stated(&keys.batch_size)? as u32,
            normal: 0,
            longest: stated(&keys.batch_max_length)? as f32,
            tokens: stated(&keys.batch_total_length)? as f32,
        })
    }

    fn with_lengths(self, lengths: impl Iterator<Item = f32> + Clone) -> Execution {
        match lengths.clone().all(|length| length > 0.0) {
            true => Execution {
                longest: lengths.clone().fold(0.0, f32::max),
                tokens: lengths.sum(),
                ..self
            },
            false => self,
        }
    }

    pub fn size(&self) -> usize {
        self.jobs.len()
    }

    pub fn duration(&self) -> Nanos {
        self.end - self.start
    }

    /// Tokens computed if every member is padded to the longest.
    pub fn padded_tokens(&self) -> f64 {
        f64::from(self.longest) * self.size() as f64
    }

    pub fn padding_share(&self) -> f64 {
        if self.longest > 0.0 { 1.0 - f64::from(self.tokens) / self.padded_tokens() } else { 0.0 }
    }
}

/// Whether batches cost by the sum of their tokens, as where inputs are packed and not padded.
pub fn are_packed(executions: &[Execution]) -> bool {
    favours_packing(fit_errors(executions))
}

pub(super) fn favours_packing(fit_errors: Option<[f64; 2]>) -> bool {
    fit_errors.is_some_and(|[padded, packed]| packed < 0.4 * padded)
}

/// What a straight line leaves unexplained of the executions' lengths: against their padded
/// tokens, and against their real ones. `None` if too few batches could tell the two apart.
pub(super) fn fit_errors(executions: &[Execution]) -> Option<[f64; 2]> {
    let known = || executions.iter().filter(|run| run.longest > 0.0);
    let error = |tokens: fn(&Execution) -> f64| {
        let count = known().count() as f64;
        let mean = |figure: &dyn Fn(&Execution) -> f64| known().map(figure).sum::<f64>() / count;
        let (x, y) = (mean(&tokens), mean(&|run| run.duration() as f64));
        let both = mean(&|run| (tokens(run) - x) * (run.duration() as f64 - y));
        mean(&|run| (run.duration() as f64 - y).powi(2))
            - both * both / mean(&|run| (tokens(run) - x).powi(2))
    };
    let is_telling = known().filter(|run| run.padding_share() >= 0.3).nth(4).is_some();
    is_telling.then(|| [error(Execution::padded_tokens), error(|run| f64::from(run.tokens))])
}

/// Reorders `jobs` so that each execution's lie together. Executions are in order of start.
pub(super) fn assemble(traces: &Traces, jobs: &mut [Job], may_batch: bool) -> Vec<Execution> {
    let spans = &traces.recording.spans;
    let times = |job: &Job| {
        (spans.start[job.main as usize].max(job.start), spans.end[job.main as usize].min(job.end))
    };
    let in_time = |a: &Job, b: &Job| {
        let identity = |job: &Job| (spans.trace_id(job.first), traces.forest.id_rank(job.first));
        (a.start, a.arrived).cmp(&(b.start, b.arrived)).then_with(|| identity(a).cmp(&identity(b)))
    };
    sort_nearly_sorted(jobs, in_time);
    let mut keyed: Vec<(u64, u32)> =
        jobs.iter().map(|job| stated_batch(traces, job, may_batch)).zip(0..).collect();
    keyed.sort_unstable();

    jobs.iter_mut().zip(0..).for_each(|(job, idx)| job.leader = idx);
    let mut leaders: Vec<u32> = Vec::new();
    for same_key in keyed.chunk_by(|a, b| a.0 == b.0) {
        let is_stated = same_key[0].0 != 0;
        if !is_stated && !may_batch {
            continue;
        }
        leaders.clear();
        for &(_, idx) in same_key {
            let job = &jobs[idx as usize];
            let ((start, end), is_derived) = (times(job), spans.role(job.main).is_some());
            let role = spans.role(job.main);
            let is_logged =
                role.is_some_and(|it| it.kind.is_none() && it.origin == Origin::Derived);
            let shares = |&&other: &&u32| {
                let (other_start, other_end) = times(&jobs[other as usize]);
                let (late, longer) =
                    ((start - other_start).abs(), (end - start - (other_end - other_start)).abs());
                match () {
                    // Ids start again after a restart.
                    _ if is_stated => start < other_end || start == other_start,
                    // A log rounds the stages and their total apart, and they were made to fit it.
                    _ if is_logged
                        && (3..=MAX_ROUNDING.min((end - start) / 200)).contains(&longer) =>
                    {
                        late <= MILLISECOND.min((end - start) / 4)
                    }
                    // Jobs that merely overlap often have the same length in whole milliseconds.
                    _ if is_derived && (end - start) % MILLISECOND == 0 => {
                        longer <= 2 && late <= MILLISECOND.min((end - start) / 4)
                    }
                    // A server reports one length for the batch, but places it by each request's clock.
                    _ if is_derived => longer <= 2 && late <= (end - start) / 4,
                    _ => late.max(longer) <= MAX_STAMP_DIFFERENCE.min((end - start) / 100),
                }
            };
            match leaders.iter().rev().take(MAX_INTERLEAVED).find(shares) {
                Some(&other) => jobs[idx as usize].leader = other,
                None => leaders.push(idx),
            }
        }
    }
    drop(keyed);
    if !jobs.is_sorted_by_key(|job| job.leader) {
        jobs.sort_unstable_by(|a, b| a.leader.cmp(&b.leader).then_with(|| in_time(a, b)));
    }

    let mut first = 0;
    let execution = |members: &[Job]| {
        let range = first..first + members.len() as u32;
        first = range.end;
        Execution {
            start: members[0].start,
            end: members.iter().map(|job| job.end).max().unwrap_or(0),
            jobs: range,
            normal: 0,
            longest: 0.0,
            tokens: 0.0,
        }
        .with_lengths(members.iter().map(|job| job.length))
    };
    jobs.chunk_by(|a, b| a.leader == b.leader).map(execution).collect()
}

/// Zero if the spans name no batch.
fn stated_batch(traces: &Traces, job: &Job, is_model: bool) -> u64 {
    let (spans, hasher) = (&traces.recording.spans, FixedState::default());
    // Unlike a hash it keeps their order, in which the jobs lie.
    let of_number = |number: i64| number as u64 ^ 1 << 63;
    let id = || {
        // One service may write as text what another writes as a number.
        let id = match job.attribute(traces, &traces.keys.batch_id, is_model)? {
            Value::Int(number) => return Some(of_number(number)),
            other => other.text(&traces.recording.strings),
        };
        Some(id.parse::<i64>().map_or_else(|_| hasher.hash_one(&id), of_number))
    };
    let link = || {
        let owners = [Some(job.main), traces.forest.parent(job.main).filter(|_| is_model)]
            .into_iter()
            .flatten();
        let link = owners.flat_map(|span| spans.links(span)).next()?;
        Some(hasher.hash_one((link.to_trace, link.to_span)))
    };
    id().or_else(|| (!spans.all_links().is_empty()).then(link).flatten())
        .map_or(0, |key| key.max(1))
}

/// Where no attribute is known for a length, takes for it the number that differs between the members
/// of a batch, and that its time grows with.
pub(super) fn learn_lengths(traces: &Traces, jobs: &mut [Job], executions: &mut [Execution]) {
    const MAX_BATCHES: usize = 500;
    const MIN_BATCHES: usize = 10;
    const MIN_CORRELATION: f64 = 0.7;
    let members = |run: &Execution| run.jobs.start as usize..run.jobs.end as usize;
    let batches = Vec::from_iter(executions.iter().filter(|run| run.size() > 1).take(MAX_BATCHES));
    if batches.len() < MIN_BATCHES || jobs.iter().any(|job| job.length > 0.0) {
        return;
    }
    let length = |job: &Job, key| traces.nearby_number(job.main, &[key]).unwrap_or(0.0) as f32;
    let fit = |key| {
        let measured = |run: &&Execution| {
            (*run).clone().with_lengths(jobs[members(run)].iter().map(move |job| length(job, key)))
        };
        let runs = Vec::from_iter(batches.iter().map(measured));
        let is_mixed =
            2 * runs.iter().filter(|run| run.padding_share() > 0.01).count() > runs.len();
        let by = |tokens: fn(&Execution) -> f64| {
            correlation(runs.iter().map(|run| (tokens(run), run.duration() as f64)))
        };
        // Any number adds up to more in a larger batch.
        let best = by(Execution::padded_tokens).max(by(|run| run.tokens.into()));
        (is_mixed && best >= MIN_CORRELATION.max(by(|run| run.size() as f64) + 0.1))
            .then_some((best, key))
    };
    let keys = traces.nearby_number_keys(jobs[members(batches[0]).start].main).into_iter();
    let Some((_, key)) = keys.filter_map(fit).max_by(|a, b| a.0.total_cmp(&b.0)) else { return };
    jobs.iter_mut().for_each(|job| job.length = length(job, key));
    for run in executions {
        *run = run.clone().with_lengths(jobs[members(run)].iter().map(|job| job.length));
    }
}
