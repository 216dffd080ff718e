//! Each request as a tree of parts that can be retimed.
//!
//! As in "p99 if fixed", a part keeps its distance from the siblings that had ended when it began.
//! A wait at a queue and the work that ends it become one part, a *visit*:
//!
//! ```text
//! spans  tokenize | queue | input | infer | output | send
//! parts  tokenize | visit --------------------------| send
//!                         | input | infer | output |       its children, which scale its cost
//! ```

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use tailsight_analysis::Study;
use tailsight_analysis::activity::{Job, Reach, Station};
use tailsight_analysis::path::{Place, StageId, Tracer, labels};
use tailsight_analysis::traces::Request;
use tailsight_model::{Nanos, StageKind, StageLabel, TimeClass};

use super::stations::{Recorded, Stations, is_queueing};

/// How far among the siblings a job's other spans are looked for.
const NEARBY: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Gap {
    pub length: Nanos,
    pub stage: StageId,
}

#[derive(Clone)]
pub(super) struct Part {
    pub stage: StageId,
    /// From the end of the siblings that it follows, and how many those are.
    pub before: Gap,
    pub follows: usize,
    /// The place among the siblings of the one that ended nth, where this one began nth.
    pub nth_to_end: usize,
    /// Places among the request's parts, in order of start.
    pub children: Range<usize>,
    /// After the last child; all of it if it has none.
    pub rest: Gap,
    pub visit: Option<Call>,
}

#[derive(Clone, Copy)]
pub(super) struct Call {
    pub queue: usize,
    pub job: usize,
    /// As recorded.
    pub wait: Nanos,
    pub work: Nanos,
}

pub(super) struct Outlined {
    /// After the first request's.
    pub arrival: Nanos,
    pub latency: Nanos,
    /// Breadth first, from the root.
    pub parts: Range<usize>,
}

pub(super) struct Outline {
    pub requests: Vec<Outlined>,
    pub parts: Vec<Part>,
    /// By stage.
    pub labels: Vec<StageLabel>,
    pub kinds: Vec<StageKind>,
    pub is_span: Vec<bool>,
}

/// A part whose children are yet to be laid out. Times count from the request's start.
struct Item {
    /// The node in which its children lie, and those of them that it is made of.
    node: usize,
    members: Vec<usize>,
    /// Its first and last node, for naming the gaps beside it.
    sides: (usize, usize),
    start: Nanos,
    until: Nanos,
    stage: StageId,
    visit: Option<Call>,
    /// A call made while a worker is held is part of that worker's cost.
    is_in_visit: bool,
}

struct Builder<'a> {
    study: &'a Study,
    tracer: Tracer,
    stations: Stations<'a>,
    parts: Vec<Part>,
    arrival: Nanos,
}

impl Outline {
    pub(super) fn new(
        study: &Study,
        requests: &[Request],
        reach: Reach,
        ignored: &[Arc<Station>],
    ) -> (Outline, Vec<Recorded>) {
        let spans = &study.recording.spans;
        let origin = requests.first().map_or(0, |first| spans.start[first.root as usize]);
        let end = requests.iter().map(|request| spans.end[request.root as usize]).max();
        let stations = Stations::new(study, reach, end.unwrap_or(origin) - origin, ignored);
        let mut builder =
            Builder { study, tracer: Tracer::default(), stations, parts: Vec::new(), arrival: 0 };
        let outlined = |request: &Request| {
            builder.arrival = spans.start[request.root as usize] - origin;
            builder.add(request)
        };
        let requests = requests.iter().map(outlined).collect();
        let stages = &builder.tracer.catalog.stages;
        let outline = Outline {
            requests,
            parts: builder.parts,
            labels: labels(&builder.tracer.catalog, &study.recording.strings),
            kinds: stages.iter().map(|stage| stage.kind).collect(),
            is_span: stages.iter().map(|stage| matches!(stage.place, Place::Span { .. })).collect(),
        };
        (outline, builder.stations.queues)
    }
}

impl Builder<'_> {
    fn add(&mut self, request: &Request) -> Outlined {
        self.tracer.follow(self.study, request.root);
        let (first, none) = (self.parts.len(), Gap { length: 0, stage: StageId::ROOT });
        let root = self.item(0, false);
        self.push(&root, none, 0, 0);
        let mut pending = VecDeque::from([root]);
        let mut at = first;
        while let Some(parent) = pending.pop_front() {
            let children = self.children(&parent);
            let begin = self.parts.len() - first;
            self.parts[at].children = begin..begin + children.len();
            self.parts[at].rest = self.lay_out(&parent, &children);
            pending.extend(children);
            at += 1;
        }
        let latency = self.tracer.tree.nodes[0].end;
        Outlined { arrival: self.arrival, latency, parts: first..self.parts.len() }
    }

    fn item(&self, node: usize, is_in_visit: bool) -> Item {
        let (tree, sides) = (&self.tracer.tree, (node, node));
        let (members, own) = (tree.awaited_children(node).collect(), &tree.nodes[node]);
        let (start, until, stage) = (own.start, own.until, own.stage);
        Item { node, members, sides, start, until, stage, visit: None, is_in_visit }
    }

    fn push(&mut self, item: &Item, before: Gap, follows: usize, nth_to_end: usize) {
        let (stage, visit, rest) = (item.stage, item.visit, before);
        self.parts.push(Part { stage, before, follows, nth_to_end, children: 0..0, rest, visit });
    }

    /// Adds the children's parts, and gives what is left of the parent after them.
    fn lay_out(&mut self, parent: &Item, children: &[Item]) -> Gap {
        let begins = parent.start + parent.visit.map_or(0, |visit| visit.wait);
        let mut by_end: Vec<usize> = (0..children.len()).collect();
        by_end.sort_unstable_by_key(|&child| (children[child].until, Reverse(child)));
        let gap = |tracer: &mut Tracer, follows: usize, next: Option<&Item>| {
            let last = follows.checked_sub(1).map(|nth| &children[by_end[nth]]);
            let since = last.map_or(begins, |last| last.until);
            let sides = (last.map(|last| last.sides.1), next.map(|next| next.sides.0));
            let is_own = parent.visit.is_some() || (parent.members.is_empty() && parent.node > 0);
            Gap {
                length: (next.map_or(parent.until, |next| next.start) - since).max(0),
                stage: if is_own { parent.stage } else { tracer.gap_stage(parent.node, sides) },
            }
        };
        for (nth, child) in children.iter().enumerate() {
            let follows = by_end.partition_point(|&other| children[other].until <= child.start);
            let before = gap(&mut self.tracer, follows, Some(child));
            self.push(child, before, follows, by_end[nth]);
        }
        gap(&mut self.tracer, children.len(), None)
    }

    /// In order of start.
    fn children(&mut self, parent: &Item) -> Vec<Item> {
        let is_in_visit = parent.is_in_visit || parent.visit.is_some();
        let mut is_free = vec![true; parent.members.len()];
        let mut items = Vec::new();
        let mut has_news = !is_in_visit;
        while has_news {
            for nth in 0..is_free.len() {
                items.extend(is_free[nth].then(|| self.visit(parent, nth, &mut is_free)).flatten());
            }
            let (nodes, catalog) = (&self.tracer.tree.nodes, &self.tracer.catalog);
            let free = parent.members.iter().zip(&is_free).filter(|(_, is_free)| **is_free);
            has_news = (free.map(|(&node, _)| &nodes[node]))
                .any(|node| self.stations.explore(node, catalog[node.stage].kind, self.arrival));
        }
        let free = parent.members.iter().zip(is_free).filter(|(_, is_free)| *is_free);
        items.extend(free.map(|(&node, _)| self.item(node, is_in_visit)));
        items.retain(|item| item.start < item.until);
        items.sort_by_key(|item| item.start);
        items
    }

    /// The visit whose work begins with the parent's nth child, if the request waited it out.
    fn visit(&mut self, parent: &Item, nth: usize, is_free: &mut [bool]) -> Option<Item> {
        let (nodes, spans) = (&self.tracer.tree.nodes, &self.study.recording.spans);
        let first = &nodes[parent.members[nth]];
        let (queue, job) = self.stations.job_at(first.span)?;
        let recorded = self.stations.queues[queue].jobs[job].spans;
        let in_tree = |time: Nanos| time - spans.start[first.span as usize] + first.whole.0;
        let [arrived, start, end] = [recorded.arrived, recorded.start, recorded.end].map(in_tree);
        let (waits, work) = self.spans_of(parent, nth, &recorded, [arrived, start, end], is_free);
        let node = |place: &usize| parent.members[*place];
        let holds_to_the_end = recorded.main == nodes[parent.node].span;
        let last = work.last().map_or(nth, |&last| last);
        let until = if holds_to_the_end { parent.until } else { nodes[node(&last)].until };
        let begins = arrived.max(parent.start);
        if end - until > (end - start) / 5 || begins >= until {
            return None;
        }
        waits.iter().chain(&work).for_each(|&place| is_free[place] = false);
        self.stations.queues[queue].jobs[job].is_own = true;
        let main = work.iter().map(node).find(|&node| nodes[node].span == recorded.main);
        let start = start.clamp(begins, until);
        Some(Item {
            node: parent.node,
            sides: (node(waits.last().unwrap_or(&nth)), node(&last)),
            members: work.iter().map(node).collect(),
            start: begins,
            until,
            stage: main.map_or(parent.stage, |main| nodes[main].stage),
            visit: Some(Call { queue, job, wait: start - begins, work: until - start }),
            is_in_visit: false,
        })
    }

    /// The places of a job's waits, the latest first, and of its work. One request may have several
    /// jobs side by side, so each takes one chain of spans.
    fn spans_of(
        &self,
        parent: &Item,
        nth: usize,
        job: &Job,
        [arrived, start, end]: [Nanos; 3],
        is_free: &[bool],
    ) -> (Vec<usize>, Vec<usize>) {
        let node = |place: usize| &self.tracer.tree.nodes[parent.members[place]];
        if job.main == self.tracer.tree.nodes[parent.node].span {
            let is_later = |&place: &usize| is_free[place] && node(place).whole.0 >= start;
            return (vec![nth], (nth + 1..is_free.len()).filter(is_later).collect());
        }
        let kind = |place: usize| self.tracer.catalog[node(place).stage].kind;
        let near = nth.saturating_sub(NEARBY)..is_free.len().min(nth + NEARBY);
        let nearby = || near.clone().filter(|&place| is_free[place] && place != nth);
        let wait_before = |time: Nanos| {
            let is_wait = |&place: &usize| {
                (is_queueing(kind(place)) || kind(place) == StageKind::Unobserved)
                    && (arrived..time).contains(&node(place).whole.0)
            };
            let distance =
                |&place: &usize| ((node(place).whole.1 - time).abs(), node(place).whole.0);
            nearby().filter(is_wait).min_by_key(distance)
        };
        let work_after = |&last: &usize| {
            let (began, time) = node(last).whole;
            let is_work = |&place: &usize| {
                let (from, to) = node(place).whole;
                kind(place).class() == TimeClass::Model && from >= began && to > time && to <= end
            };
            nearby().filter(is_work).min_by_key(|&place| (node(place).whole.0 - time).abs())
        };
        let waits =
            std::iter::successors(wait_before(start), |&wait| wait_before(node(wait).whole.0));
        (waits.collect(), std::iter::successors(Some(nth), work_after).collect())
    }
}
