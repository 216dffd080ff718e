//! Finds the queues that the replayed requests passed, and takes from each what happened meanwhile.

use std::sync::Arc;

use foldhash::HashMap;
use tailsight_analysis::Study;
use tailsight_analysis::activity::{Job, Reach, Station};
use tailsight_analysis::path::{Node, StageId, span_kind};
use tailsight_model::time::MILLISECOND;
use tailsight_model::{Nanos, ResourceId, SpanIdx, StageKind, Sym, TimeClass};
use tailsight_sim::batched::{BatchTiming, Shape, Work};

const MAX_QUEUES: usize = 256;
const MAX_SIBLINGS: usize = 256;
/// After so many spans of a stage that led to no queue, the others are not tried.
const MAX_FAILURES: u32 = 16;

/// One queue during the replayed stretch. Times count from the first replayed request.
pub(super) struct Recorded {
    /// What it is called; the other names that `MODEL=VALUE` accepts follow.
    pub names: Vec<String>,
    pub station: Arc<Station>,
    /// A span of the kind `queue` shows the wait. Otherwise it is a gap, which may be anything.
    pub is_wait_stated: bool,

    /// In order of execution.
    pub jobs: Vec<QueuedJob>,
    /// In order of start.
    pub batches: Vec<Batch>,
}

#[derive(Clone, Copy)]
pub(super) struct QueuedJob {
    pub spans: Job,
    pub arrived: Nanos,
    pub end: Nanos,
    pub work: Work,
    /// A replayed request waits for it. The others arrive when they did.
    pub is_own: bool,
}

pub(super) struct Batch {
    pub start: Nanos,
    pub end: Nanos,
    pub jobs: std::ops::Range<usize>,
    pub sample: BatchTiming,
}

pub(super) struct Stations<'a> {
    study: &'a Study,
    reach: Reach,
    /// Of the replayed stretch.
    length: Nanos,
    pub queues: Vec<Recorded>,
    seen: Vec<Arc<Station>>,
    by_first_span: HashMap<SpanIdx, (usize, usize)>,
    failures: HashMap<(StageId, ResourceId), u32>,
}

impl<'a> Stations<'a> {
    /// The `ignored` are taken for no queues.
    pub(super) fn new(
        study: &'a Study,
        reach: Reach,
        length: Nanos,
        ignored: &[Arc<Station>],
    ) -> Stations<'a> {
        let (by_first_span, failures) = Default::default();
        Stations {
            study,
            reach,
            length,
            queues: Vec::new(),
            seen: ignored.to_vec(),
            by_first_span,
            failures,
        }
    }

    /// The queue and the job whose work begins with this span.
    pub(super) fn job_at(&self, span: SpanIdx) -> Option<(usize, usize)> {
        self.by_first_span.get(&span).copied()
    }

    /// Says whether `node`, of a request that arrived at `arrival`, led to a new queue.
    pub(super) fn explore(&mut self, node: &Node, kind: StageKind, arrival: Nanos) -> bool {
        let spans = &self.study.recording.spans;
        let is_likely = is_queueing(kind) || kind.class() == TimeClass::Model;
        if !is_likely || self.queues.len() == MAX_QUEUES {
            return false;
        }
        let failures =
            self.failures.entry((node.stage, spans.resource[node.span as usize])).or_default();
        let is_new =
            |station: &Arc<Station>| !self.seen.iter().any(|seen| Arc::ptr_eq(seen, station));
        let visit = (*failures < MAX_FAILURES).then(|| self.study.visit(node.span, self.reach));
        let Some(station) = visit.flatten().map(|visit| visit.station).filter(is_new) else {
            *failures += 1;
            return false;
        };
        // The queue's host may have a clock of its own.
        let shift = arrival + node.whole.0 - spans.start[node.span as usize];
        let queue = record(self.study, &station, shift, self.length);
        self.seen.push(station);
        for (nth, job) in queue.iter().flat_map(|queue| queue.jobs.iter().enumerate()) {
            self.by_first_span.entry(job.spans.first).or_insert((self.queues.len(), nth));
        }
        self.queues.extend(queue);
        true
    }
}

pub(super) fn is_queueing(kind: StageKind) -> bool {
    matches!(kind, StageKind::Queue | StageKind::BatchAssembly)
}

/// When a job joined a queue that a span shows. Unobserved time before that span is no part of it.
fn joined(study: &Study, job: &Job, kinds: &mut HashMap<Sym, StageKind>) -> Option<Nanos> {
    let spans = &study.recording.spans;
    let siblings = study.forest.children(study.forest.parent(job.first)?).iter().take(MAX_SIBLINGS);
    let is_wait = |&&span: &&SpanIdx| {
        let kind = || span_kind(study, span, StageKind::Other);
        (job.arrived..=job.start).contains(&spans.start[span as usize])
            && is_queueing(*kinds.entry(spans.name[span as usize]).or_insert_with(kind))
    };
    siblings.filter(is_wait).map(|&span| spans.start[span as usize]).min()
}

fn record(study: &Study, station: &Arc<Station>, shift: Nanos, length: Nanos) -> Option<Recorded> {
    let (mut kinds, mut stated) = (HashMap::default(), 0);
    let (mut jobs, mut batches, mut running) = (Vec::new(), Vec::new(), Vec::<Nanos>::new());
    let within =
        station.executions.iter().filter(|run| (0..=length).contains(&(run.start + shift)));
    for run in within {
        let (start, end, first) = (run.start + shift, run.end + shift, jobs.len());
        let mut shape = Shape::default();
        for job in station.members(run) {
            let joined = joined(study, job, &mut kinds);
            stated += usize::from(joined.is_some());
            let mut spans = *job;
            spans.arrived = joined.unwrap_or(job.arrived);
            let length =
                if spans.length > 0.0 { spans.length } else { station.median_length } as u32;
            let work = Work { length, priority: 0, residual: 1.0, scale: 1.0 };
            let arrived = (spans.arrived + shift).clamp(0, start);
            jobs.push(QueuedJob { spans, arrived, end, work, is_own: false });
            shape.add(length);
        }
        // A worker may start a hair before the last batch's end is stamped, or rounded.
        let tick = if (end - start) % MILLISECOND == 0 { MILLISECOND } else { 0 };
        running.retain(|&other| other > start + tick.max((end - start) / 20));
        let sample =
            BatchTiming { shape, beside: running.len() as u32, nanos: (end - start) as f64 };
        running.push(end);
        batches.push(Batch { start, end, jobs: first..jobs.len(), sample });
    }
    Some(Recorded {
        names: names(study, station, jobs.get(jobs.len() / 2)?.spans.main),
        station: station.clone(),
        is_wait_stated: 2 * stated > jobs.len(),
        jobs,
        batches,
    })
}

/// A model's name comes first where its stages are named after it.
fn names(study: &Study, station: &Station, main: SpanIdx) -> Vec<String> {
    let strings = &study.recording.strings;
    let work = strings.get(study.names.folded(study.recording.spans.name[main as usize]));
    let model = study.nearby_attribute(main, &study.keys.model).map(|model| model.text(strings));
    let mut names = vec![work.to_owned(), strings.get(station.wait).to_owned()];
    if let Some(model) = model {
        names.insert(if work.starts_with(&*model) { 0 } else { 2 }, model.into_owned());
    }
    names.retain(|name| !name.is_empty());
    names.extend(names.is_empty().then(|| "(unnamed)".to_owned()));
    names
}
