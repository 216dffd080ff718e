//! Finds a station's jobs among a parent's children: a wait, and the work that it ends in.
//!
//! ```text
//! tokenize | queue | input | infer | output | send
//!          ^ arrived
//!                  |------- the work -------|
//! ```

use foldhash::HashMap;
use tailsight_model::{Nanos, SpanIdx, SpanKind, StageKind, Sym, TimeClass, Value};

use crate::path::span_kind;
use crate::traces::{Buckets, Traces};

/// How far the work reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reach {
    /// Through all the model stages in a row: the time for which a worker or a slot is held.
    Whole,
    /// The same, where each GPU, worker or model of an instance has a queue of its own.
    OwnLane,
    /// The first of them alone: one step of an engine that takes requests in between steps.
    Step,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct StationKey {
    service: Sym,
    pub instance: Sym,
    /// Each version of a model has a queue of its own.
    version: Option<Value>,
    lane: [Option<Value>; 2],
    /// Empty if no span shows the wait.
    pub wait: Sym,
    pub work: Sym,
    pub reach: Reach,
}

#[derive(Clone, Copy, Debug)]
pub struct Job {
    /// The first span of the work, and its longest.
    pub first: SpanIdx,
    pub main: SpanIdx,
    pub arrived: Nanos,
    pub start: Nanos,
    pub end: Nanos,
    /// Input tokens; zero if unknown.
    pub length: f32,
    /// The earliest job of its batch, in order of start.
    pub(super) leader: u32,
}

impl Job {
    /// On one of its own spans, or, for a model's job, on a span around it. A sibling at another
    /// time belongs to another station.
    pub(super) fn attribute(&self, traces: &Traces, keys: &[Sym], is_model: bool) -> Option<Value> {
        const MAX_ANCESTORS: usize = 16;
        let (forest, spans) = (&traces.forest, &traces.recording.spans);
        let family = |span| forest.children(span).iter().copied().take(NEARBY);
        let ancestors = || std::iter::successors(forest.parent(self.main), |&it| forest.parent(it));
        let beside = (ancestors().take(1).flat_map(family))
            .filter(|&span| (self.arrived..self.end).contains(&spans.start[span as usize]));
        let around = ancestors().take(if is_model { MAX_ANCESTORS } else { 0 });
        let mut owners =
            [self.main].into_iter().chain(family(self.main)).chain(beside).chain(around);
        (!keys.is_empty()).then(|| owners.find_map(|span| spans.first_attribute(span, keys)))?
    }
}

pub(super) struct Siblings<'a> {
    traces: &'a Traces,
    /// By name, and by whether it is a call.
    kinds: HashMap<(Sym, bool), StageKind>,
    /// The same for a few names, found without hashing.
    recent_kinds: [Option<((Sym, bool), StageKind)>; 32],
    pub has_seen_decode: bool,
    /// Some job had several model stages in a row.
    pub has_seen_steps: bool,
    parent: SpanIdx,
    /// In order of start.
    spans: Vec<SpanIdx>,
    /// Their starts and ends.
    times: Vec<(Nanos, Nanos)>,
}

impl<'a> Siblings<'a> {
    pub(super) fn new(traces: &'a Traces) -> Siblings<'a> {
        Siblings {
            traces,
            kinds: HashMap::default(),
            recent_kinds: Default::default(),
            has_seen_decode: false,
            has_seen_steps: false,
            parent: 0,
            spans: Vec::new(),
            times: Vec::new(),
        }
    }

    /// The station that `span` belongs to, and the first span of its job.
    pub(super) fn locate(&mut self, span: SpanIdx, reach: Reach) -> Option<(StationKey, SpanIdx)> {
        self.open(self.traces.forest.parent(span)?);
        let mut at = self.spans.iter().position(|&other| other == span)?;
        if self.is_wait(at) {
            match self.work_after(at) {
                Some(work) => at = work,
                None => return Some((self.key(span, self.name(at), Sym::EMPTY, reach), span)),
            }
        } else if self.is_model(at) {
            while let Some(earlier) = self.led_to(at).filter(|&earlier| self.is_model(earlier)) {
                at = earlier;
            }
        }
        let wait = self
            .led_to(at)
            .filter(|&wait| self.is_wait(wait))
            .map_or(Sym::EMPTY, |wait| self.name(wait));
        Some((self.key(self.spans[at], wait, self.name(at), reach), self.spans[at]))
    }

    /// Whatever follows a wait of this name is the station's work too, whatever it is called.
    pub(super) fn jobs(&mut self, key: &StationKey, by_name: &Buckets) -> Vec<Job> {
        let named = [key.wait, key.work].into_iter().filter(|name| !name.is_empty());
        let mut parents: Vec<SpanIdx> = (named.flat_map(|name| by_name.get(name.index() as u32)))
            .filter(|&&span| self.key(span, key.wait, key.work, key.reach) == *key)
            .filter_map(|&span| self.traces.forest.parent(span))
            .collect();
        // Two runs that are nearly in order already.
        parents.sort();
        parents.dedup();
        parents.shrink_to_fit();
        let mut jobs = Vec::with_capacity(parents.len());
        let mut firsts = Vec::new();
        for parent in parents {
            self.open(parent);
            firsts.clear();
            for at in 0..self.spans.len() {
                match self.name(at) {
                    name if name == key.work => firsts.push(at),
                    name if name == key.wait => match self.work_after(at) {
                        None if key.work.is_empty() => jobs.push(self.rest_of_parent(at)),
                        // With another wait between them, the work is that one's.
                        work => firsts.extend(work.filter(|&work| {
                            self.led_to(work).is_none_or(|last| {
                                self.name(last) == key.wait || !self.is_wait(last)
                            })
                        })),
                    },
                    _ => {}
                }
            }
            firsts.sort_unstable();
            firsts.dedup();
            firsts.iter().for_each(|&first| jobs.push(self.job(first, key.reach)));
        }
        jobs
    }

    /// When the job waited in a span that is known to be a queue.
    pub(super) fn queued(&mut self, job: &Job) -> Option<(Nanos, Nanos)> {
        self.open(self.traces.forest.parent(job.first)?);
        let wait = self.led_to(self.spans.iter().position(|&span| span == job.first)?)?;
        (self.kind_of(self.spans[wait]) == StageKind::Queue).then(|| self.times(wait))
    }

    #[inline]
    pub(super) fn kind_of(&mut self, span: SpanIdx) -> StageKind {
        let spans = &self.traces.recording.spans;
        let name = (spans.name[span as usize], spans.kind[span as usize] == SpanKind::Client);
        let slot = name.0.index() % self.recent_kinds.len();
        match self.recent_kinds[slot] {
            Some((known, kind)) if known == name => kind,
            _ => {
                let kind = self.look_up_kind(span, name);
                self.recent_kinds[slot].insert((name, kind)).1
            }
        }
    }

    fn look_up_kind(&mut self, span: SpanIdx, name: (Sym, bool)) -> StageKind {
        let traces = self.traces;
        *self.kinds.entry(name).or_insert_with(|| span_kind(traces, span, StageKind::Other))
    }

    fn key(&self, span: SpanIdx, wait: Sym, work: Sym, reach: Reach) -> StationKey {
        let (traces, resource) = (self.traces, self.traces.recording.resource_of(span));
        let version = (traces.forest.parent(span)).and_then(|parent| {
            traces.recording.spans.first_attribute(parent, &traces.keys.model_version)
        });
        StationKey {
            service: resource.service,
            instance: resource.instance,
            version,
            lane: [&traces.keys.worker, &traces.keys.model].map(|keys| {
                (reach == Reach::OwnLane).then(|| traces.nearby_attribute(span, keys)).flatten()
            }),
            wait,
            work,
            reach,
        }
    }

    fn open(&mut self, parent: SpanIdx) {
        let spans = &self.traces.recording.spans;
        self.parent = parent;
        self.spans.clear();
        self.spans.extend(
            self.traces
                .forest
                .children(parent)
                .iter()
                .filter(|&&span| spans.kind[span as usize].is_awaited()),
        );
        self.spans.sort_unstable_by_key(|&span| {
            (spans.start[span as usize], spans.end[span as usize], self.traces.forest.id_rank(span))
        });
        let times = |&span: &SpanIdx| (spans.start[span as usize], spans.end[span as usize]);
        self.times.clear();
        self.times.extend(self.spans.iter().map(times));
    }

    fn job(&mut self, first: usize, reach: Reach) -> Job {
        let (start, mut end) = self.times(first);
        let mut arrived = start;
        let mut at = first;
        while let Some(wait) = self.led_to(at).filter(|&wait| self.is_wait(wait)) {
            (arrived, at) = (self.times(wait).0, wait);
        }
        if at == first {
            let parent_start = self.traces.recording.spans.start[self.parent as usize];
            let nearby = (first.saturating_sub(NEARBY)..first).map(|earlier| self.times(earlier).1);
            arrived =
                nearby.filter(|&ended| ended <= start).max().unwrap_or(parent_start).min(start);
        }
        let (mut main, mut at) = (first, first);
        // A connection is given back before the model runs.
        let goes_on =
            reach != Reach::Step && self.kind_of(self.spans[first]).class() != TimeClass::Waiting;
        while let Some(next) = (self.after(at))
            .filter(|&next| goes_on && self.is_model(next) && self.wait_beside(at, next).is_none())
        {
            if self.length(next) > self.length(main) || !self.is_model(main) {
                main = next;
            }
            (end, at) = (end.max(self.times(next).1), next);
        }
        self.has_seen_steps |= at != first;
        self.has_seen_decode |= self.kind_of(self.spans[at]) == StageKind::Decode;
        let (first, main) = (self.spans[first], self.spans[main]);
        Job {
            first,
            main,
            arrived,
            start,
            end,
            leader: 0,
            length: self.traces.input_length(main).unwrap_or(0.0) as f32,
        }
    }

    /// A call that waits for its connection in a child span holds it until the call ends.
    fn rest_of_parent(&self, wait: usize) -> Job {
        let (arrived, start) = self.times(wait);
        let end = self.traces.recording.spans.end[self.parent as usize].max(start);
        Job {
            first: self.spans[wait],
            main: self.parent,
            arrived,
            start,
            end,
            length: 0.0,
            leader: 0,
        }
    }

    fn work_after(&mut self, wait: usize) -> Option<usize> {
        let mut at = self.after(wait)?;
        while self.is_wait(at) {
            at = self.after(at)?;
        }
        Some(at)
    }

    /// The sibling that starts where this one ends.
    fn after(&self, at: usize) -> Option<usize> {
        let (start, end) = self.times(at);
        if start < end && self.times.get(at + 1)?.0 == end {
            return Some(at + 1);
        }
        let from_end = self.times.partition_point(|&(start, _)| start < end).max(at + 1);
        let candidates = (from_end - 1).max(at + 1)..(from_end + 1).min(self.spans.len());
        candidates
            .filter(|&next| self.follows(at, next))
            .min_by_key(|&next| (self.times(next).0 - end).abs())
    }

    /// The sibling before it, unless that is another input's work and it had a wait of its own.
    fn led_to(&mut self, at: usize) -> Option<usize> {
        let earlier = self.before(at)?;
        let own_wait = self.is_model(earlier).then(|| self.wait_beside(earlier, at));
        own_wait.flatten().or(Some(earlier))
    }

    /// A wait that ran beside the work `earlier`, and ended as `later` began.
    fn wait_beside(&mut self, earlier: usize, later: usize) -> Option<usize> {
        let (start, end) = self.times(earlier);
        (later.saturating_sub(NEARBY)..later).rev().find(|&wait| {
            let (from, to) = self.times(wait);
            let is_beside = wait != earlier && from < end && to > start.midpoint(end);
            is_beside && self.follows(wait, later) && self.is_wait(wait)
        })
    }

    fn before(&self, at: usize) -> Option<usize> {
        let earlier =
            (at.saturating_sub(NEARBY)..at).rev().filter(|&earlier| self.follows(earlier, at));
        earlier.min_by_key(|&earlier| (self.times(at).0 - self.times(earlier).1).abs())
    }

    /// The two touch, give or take a fifth of the longer one, and barely overlap.
    #[inline]
    fn follows(&self, earlier: usize, later: usize) -> bool {
        let gap = self.times(later).0 - self.times(earlier).1;
        let (first, second) = (self.length(earlier), self.length(later));
        (-first.min(second) / 5..=first.max(second) / 5).contains(&gap)
    }

    fn is_wait(&mut self, at: usize) -> bool {
        matches!(
            self.kind_of(self.spans[at]),
            StageKind::Queue | StageKind::BatchAssembly | StageKind::Unobserved
        )
    }

    fn is_model(&mut self, at: usize) -> bool {
        self.kind_of(self.spans[at]).class() == TimeClass::Model
    }

    fn name(&self, at: usize) -> Sym {
        self.traces.names.folded(self.traces.recording.spans.name[self.spans[at] as usize])
    }

    fn times(&self, at: usize) -> (Nanos, Nanos) {
        self.times[at]
    }

    fn length(&self, at: usize) -> Nanos {
        self.times[at].1 - self.times[at].0
    }
}

/// How many earlier siblings are searched for a span's predecessor.
const NEARBY: usize = 32;
