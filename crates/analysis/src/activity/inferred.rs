//! Finds a queue that no name gives away. Each way of reading a slow stretch as a wait is tried on
//! all the spans like it, and believed if the work then never passes a ceiling.
//!
//! ```text
//! a span of its own   |-- connect --|== the rest of the request, or a part of it ==|
//! a gap               |.............|== run ==|
//! before a callee     |------------- POST --------------|
//!                                   |== the callee ==|
//! inside a span       |- - - - - - -|==== SELECT ====|
//! ```

use foldhash::HashSet;
use tailsight_model::{Nanos, SpanIdx, StageKind, Sym};

use super::jobs::Job;
use super::{Inferred, Station, WaitPlace, ceiling};
use crate::path::{Node, Segment, span_kind};
use crate::stats::median;
use crate::traces::{Process, Traces};

/// A reading is tried on about this many spans around the example.
const MAX_TRIED: usize = 3000;
const MAX_SIBLINGS: usize = 64;
const MAX_HOLDS_TRIED: usize = 8;

/// Where a request lost time.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub span: SpanIdx,
    pub(super) part: Part,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Part {
    Whole,
    /// Since the sibling before it, or the start of its parent or its caller.
    GapBefore,
    /// After its last child.
    LastGap,
}

/// For how long a job keeps its place.
#[derive(Clone, Copy, PartialEq)]
enum Hold {
    /// To the end of the site itself, which begins with the wait.
    Inside,
    Own,
    Through(Sym),
    Parent,
    Entry,
}

/// Whose jobs share the places.
#[derive(Clone, Copy, PartialEq)]
enum Sharing {
    Process,
    /// The calls of one process to one peer.
    Peer,
    /// The requests that one process sent.
    Caller,
    Service,
}

/// Sites with one key have one queue.
pub(super) type SiteKey = (Part, Sym, Process, Option<String>);

impl Site {
    /// `nodes` are those of the segment's request.
    pub fn of(traces: &Traces, nodes: &[Node], segment: &Segment) -> Site {
        let own = nodes[segment.node].span;
        match (segment.between, traces.callee_of(own)) {
            (None, _) => Site { span: own, part: Part::Whole },
            (_, None) if traces.is_call(own) => Site { span: own, part: Part::Whole },
            (Some(_), Some(callee)) if nodes[segment.node].children.len() <= 2 => {
                Site { span: callee, part: Part::GapBefore }
            }
            (Some((_, Some(next))), _) => Site { span: nodes[next].span, part: Part::GapBefore },
            (Some((_, None)), _) => Site { span: own, part: Part::LastGap },
        }
    }

    /// The same place in the request of another span with its name.
    pub fn at(self, span: SpanIdx) -> Site {
        Site { span, ..self }
    }

    pub(super) fn key(self, traces: &Traces) -> SiteKey {
        let peer = traces.is_call(self.span).then(|| traces.peer_of(self.span)).flatten();
        (self.part, traces.folded_name(self.span), traces.process_of(self.span), peer)
    }

    /// Its start and end, on the clock of its span.
    pub fn times(self, traces: &Traces) -> (Nanos, Nanos) {
        let (spans, at) = (&traces.recording.spans, self.span as usize);
        let last_end = |parent: SpanIdx, by: Nanos| {
            let ends = family(traces, parent).map(|it| spans.end[it as usize]);
            ends.filter(|&end| end <= by).max().unwrap_or(spans.start[parent as usize]).min(by)
        };
        match (self.part, traces.forest.parent(self.span)) {
            (Part::Whole, _) | (Part::GapBefore, None) => (spans.start[at], spans.end[at]),
            (Part::LastGap, _) => (last_end(self.span, spans.end[at]), spans.end[at]),
            // The caller's clock may be another, so only lengths are compared.
            (Part::GapBefore, Some(caller)) if traces.is_entry(self.span) => {
                let outside = (spans.duration(caller) - spans.duration(self.span)).max(0);
                (spans.start[at] - outside, spans.start[at])
            }
            (Part::GapBefore, Some(parent)) => (last_end(parent, spans.start[at]), spans.start[at]),
        }
    }
}

fn family(traces: &Traces, parent: SpanIdx) -> impl Iterator<Item = SpanIdx> {
    let spans = &traces.recording.spans;
    let children = traces.forest.children(parent).iter().copied().take(MAX_SIBLINGS);
    let mut family = Vec::from_iter(children.filter(|&it| spans.kind[it as usize].is_awaited()));
    // Ties must not go by the order in which they were read.
    family.sort_unstable_by_key(|&it| (spans.start[it as usize], traces.forest.id_rank(it)));
    family.into_iter()
}

/// The siblings of the span and of its parent that end after `time`, in its own process.
fn later(traces: &Traces, span: SpanIdx, time: Nanos) -> impl Iterator<Item = SpanIdx> {
    let up = |&it: &SpanIdx| traces.forest.parent(it).filter(|_| !traces.is_entry(it));
    let parents = std::iter::successors(up(&span), up).take(2);
    let spans = &traces.recording.spans;
    (parents.flat_map(|parent| family(traces, parent))).filter(move |&it| {
        spans.start[it as usize] >= time - spans.duration(it) / 10 && spans.end[it as usize] > time
    })
}

fn job(traces: &Traces, site: Site, hold: Hold) -> Option<Job> {
    let (spans, (arrived, start)) = (&traces.recording.spans, site.times(traces));
    let (first, entry) = (site.span, || traces.entry_of(site.span));
    let end = |span: SpanIdx| spans.end[span as usize];
    let last = match hold {
        Hold::Inside => {
            return Some(Job {
                first,
                main: first,
                arrived,
                start: arrived,
                end: start,
                length: 0.0,
                leader: 0,
            });
        }
        Hold::Own => first,
        Hold::Through(name) => {
            let named = later(traces, first, start).filter(|&it| traces.folded_name(it) == name);
            named.max_by_key(|&it| end(it)).unwrap_or_else(entry)
        }
        Hold::Parent => traces.forest.parent(first)?,
        Hold::Entry => entry(),
    };
    let held = later(traces, first, start).filter(|&it| end(it) <= end(last));
    let main = if hold == Hold::Own {
        first
    } else {
        held.max_by_key(|&it| spans.duration(it)).unwrap_or(last)
    };
    (end(last) > start).then_some(Job {
        first,
        main,
        arrived,
        start,
        end: end(last),
        length: 0.0,
        leader: 0,
    })
}

/// `namesakes` gives all spans with the name of one.
pub(super) fn infer<'a>(
    traces: &'a Traces,
    site: Site,
    namesakes: impl Fn(SpanIdx) -> &'a [SpanIdx],
) -> Option<Station> {
    let (spans, example) = (&traces.recording.spans, site.span);
    let (from, to) = site.times(traces);
    let is_callee = site.part == Part::GapBefore && traces.is_entry(example);
    let is_call = site.part == Part::Whole && traces.is_call(example);
    let peer = traces.peer_of(example).filter(|_| is_call);
    let caller = |span| traces.forest.parent(span).map(|it| traces.process_of(it));
    let service = |span| traces.recording.resource_of(span).service;
    let shares = |sharing, span: SpanIdx| match sharing {
        Sharing::Process => traces.process_of(span) == traces.process_of(example),
        Sharing::Peer => {
            traces.process_of(span) == traces.process_of(example) && traces.peer_of(span) == peer
        }
        Sharing::Caller => service(span) == service(example) && caller(span) == caller(example),
        Sharing::Service => service(span) == service(example),
    };
    // Calls of several names may go through one pool.
    let mut kinds = vec![example];
    let is_fellow =
        |&it: &SpanIdx| peer.is_some() && traces.is_call(it) && traces.peer_of(it) == peer;
    kinds.extend(
        traces
            .forest
            .parent(example)
            .into_iter()
            .flat_map(|it| family(traces, it))
            .filter(is_fellow),
    );
    let mut seen = HashSet::default();
    kinds.retain(|&it| seen.insert(traces.folded_name(it)));

    let jobs = |sharing, hold, is_trial: bool| {
        let kinds = &kinds[..if hold == Hold::Inside { kinds.len() } else { 1 }];
        let all = kinds.iter().flat_map(|&it| {
            if is_trial { around(traces, namesakes(it), from) } else { namesakes(it).to_vec() }
        });
        let own = all.filter(|&span| shares(sharing, span));
        let mut jobs =
            Vec::from_iter(own.filter_map(|span| job(traces, Site { span, ..site }, hold)));
        let identity = |span| (spans.trace_id(span), traces.forest.id_rank(span));
        jobs.sort_by_key(|job| (job.arrived, job.end, identity(job.first)));
        jobs
    };
    let sharings: &[Sharing] = match () {
        _ if is_callee => &[Sharing::Process, Sharing::Service, Sharing::Caller],
        _ if peer.is_some() => &[Sharing::Peer, Sharing::Process],
        _ => &[Sharing::Process],
    };
    let build = |sharing, hold, ceiling: Option<usize>| {
        let mut jobs = jobs(sharing, hold, false);
        let place = match (hold, site.part) {
            (Hold::Inside, _) => WaitPlace::Inside,
            _ if is_callee => WaitPlace::BeforeCallee,
            (_, Part::Whole) => WaitPlace::OwnSpan,
            _ => WaitPlace::Gap,
        };
        if let Some(places) = ceiling.filter(|_| hold == Hold::Inside) {
            let starts = Vec::from_iter(ceiling::starts(&jobs, places));
            // One that overtook the others did not wait.
            jobs.iter_mut()
                .zip(starts)
                .filter(|(job, start)| *start < job.end)
                .for_each(|(job, start)| job.start = start);
        }
        if hold == Hold::Inside && ceiling.is_none() {
            ceiling::place_batches(&mut jobs);
        }
        jobs.iter_mut()
            .for_each(|job| job.length = traces.input_length(job.main).unwrap_or(0.0) as f32);
        let in_calls = |job: &Job| {
            if hold == Hold::Inside {
                f64::from(u8::from(is_call))
            } else {
                traces.share_in_calls(traces.entry_of(job.first), job.start, job.end)
            }
        };
        let inferred = Inferred {
            place,
            ceiling,
            holds_calls: median(jobs.iter().step_by(jobs.len().div_ceil(50)).map(in_calls)) >= 0.5,
            processes: HashSet::from_iter(jobs.iter().map(|job| traces.process_of(job.first)))
                .len(),
        };
        let kind = span_kind(traces, jobs[jobs.len() / 2].main, StageKind::Other);
        let mut station = Station::of_jobs(traces, jobs, kind, Some(inferred), false, |_| None);
        station.instance = traces.recording.resource_of(example).instance;
        station.wait =
            if place == WaitPlace::OwnSpan { traces.folded_name(example) } else { Sym::EMPTY };
        station
    };

    // Spans that begin and end together are a batch at work, and no wait.
    let inside = jobs(Sharing::Process, Hold::Inside, true);
    if mostly_run_together(&inside) {
        return None;
    }
    let mut next = Vec::from_iter(later(traces, example, to).filter(|&it| it != example));
    next.sort_by_key(|&it| spans.start[it as usize]);
    let mut seen = HashSet::default();
    let names = next.iter().map(|&it| traces.folded_name(it)).filter(|&it| seen.insert(it));
    let mut holds = Vec::from_iter((site.part == Part::GapBefore).then_some(Hold::Own));
    if !traces.is_entry(example) {
        holds.extend(
            names.take(MAX_HOLDS_TRIED).map(Hold::Through).chain([Hold::Parent, Hold::Entry]),
        );
    }
    let mut best = None;
    for (&sharing, &hold) in sharings.iter().flat_map(|it| holds.iter().map(move |hold| (it, hold)))
    {
        let fit = ceiling::during_waits(&jobs(sharing, hold, true), (to - from) / 5);
        // Of two that fit alike, the shorter hold is the simpler.
        let better = fit.filter(|fit| best.is_none_or(|(_, _, _, share)| fit.1 > share + 0.03));
        best = better.map(|(ceiling, share)| (sharing, hold, ceiling, share)).or(best);
    }
    if let Some((sharing, hold, ceiling, _)) = best {
        return Some(build(sharing, hold, Some(ceiling)));
    }
    // A wait for a batch to fill has no ceiling, but ends together with the others'.
    let first_hold = holds.first().copied().filter(|_| !is_callee && !is_call);
    if let Some(hold) =
        first_hold.filter(|&hold| mostly_run_together(&jobs(Sharing::Process, hold, true)))
    {
        return Some(build(Sharing::Process, hold, None));
    }

    if !is_callee && ceiling::mostly_end_together(&inside) {
        return Some(build(Sharing::Process, Hold::Inside, None));
    }
    let ceiling_of = |&sharing: &Sharing| {
        Some((sharing, ceiling::from_departures(&jobs(sharing, Hold::Inside, true))?))
    };
    let (sharing, ceiling) = sharings.iter().filter(|_| !is_callee).find_map(ceiling_of)?;
    Some(build(sharing, Hold::Inside, Some(ceiling)))
}

/// Those that started nearest to `time`.
fn around(traces: &Traces, spans: &[SpanIdx], time: Nanos) -> Vec<SpanIdx> {
    let distance = |span: SpanIdx| traces.recording.spans.start[span as usize].abs_diff(time);
    let step = spans.len().div_ceil(MAX_TRIED).max(1);
    let mut sample = Vec::from_iter(spans.iter().step_by(step).map(|&it| distance(it)));
    sample.sort_unstable();
    let reach = sample.get(MAX_TRIED / step).copied().unwrap_or(u64::MAX);
    spans.iter().copied().filter(|&it| distance(it) <= reach).collect()
}

fn mostly_run_together(jobs: &[Job]) -> bool {
    let mut holds = Vec::from_iter(jobs.iter().map(|job| (job.start, job.end)));
    holds.sort_unstable();
    holds.dedup_by(|a, b| (a.0 - b.0).max((a.1 - b.1).abs()) <= (b.1 - b.0) / 100);
    4 * holds.len() < 3 * jobs.len()
}
