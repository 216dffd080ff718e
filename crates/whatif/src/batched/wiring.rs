//! Turns the outlines, with their stages changed, into the simulator's graph.
//!
//! Each request takes three passes, none recursive: down, for what is left of each part; up, for the
//! length of the parts that meet no queue; and down again to link the others.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tailsight_model::Nanos;
use tailsight_sim::batched::{Graph, NodeId, Point, Run, Work};

use super::outline::{Gap, Part};
use super::queue::Queue;
use super::stage_edits::Edit;

/// At worst, a further key in one call costs this share of a call of its own.
const DEAREST_KEY: f64 = 0.15;

/// What holds for a whole run.
pub(super) struct Conditions<'a> {
    pub queues: &'a [Queue],
    /// By queue and job.
    pub priorities: &'a [Vec<u8>],
    /// By stage.
    pub edits: &'a [Edit],
    /// Of the machine; one is as recorded.
    pub slowness: f64,
    /// From -1 to 1: how dear what was never seen turns out to be.
    pub extrapolation: f64,
}

pub(super) struct Wiring<'a> {
    pub graph: Graph,
    conditions: Conditions<'a>,
    rng: Xoshiro256PlusPlus,
    /// For each request, whether a timeout surely cuts it short.
    defaulted: Vec<bool>,
    /// A request, the end of a stage, and its deadline.
    races: Vec<(usize, Point, Point)>,
    states: Vec<State>,
    ends: Vec<Point>,
}

/// All requests, ready for any number of runs.
pub(super) struct Wired {
    pub graph: Graph,
    /// The start and end of each request.
    pub times: Vec<(Point, Point)>,
    defaulted: Vec<bool>,
    races: Vec<(usize, Point, Point)>,
}

impl Wired {
    /// For each request, whether it got a default in place of an answer.
    pub(super) fn defaulted(&self, run: &Run) -> Vec<bool> {
        let mut defaulted = self.defaulted.clone();
        for &(request, end, deadline) in &self.races {
            defaulted[request] |= run.time(end) > run.time(deadline);
        }
        defaulted
    }
}

/// Of one part of the current request.
#[derive(Clone, Copy)]
struct State {
    factor: f64,
    /// It meets a queue, so its length is the simulator's to find.
    is_queued: bool,
    /// For a visit, of its work alone.
    length: Nanos,
    /// An earlier call has fetched what this one did.
    is_merged: bool,
    /// Where a queued part starts, and the node that stands for its end.
    place: Option<(Point, NodeId)>,
}

/// For each part, whether it is a visit to a model or holds one.
pub(super) fn with_visits(parts: &[Part], queues: &[Queue]) -> Vec<bool> {
    let mut is_queued = vec![false; parts.len()];
    for (at, part) in parts.iter().enumerate().rev() {
        is_queued[at] = part.visit.is_some_and(|call| queues[call.queue].is_model)
            || is_queued[part.children.clone()].contains(&true);
    }
    is_queued
}

impl<'a> Wiring<'a> {
    pub(super) fn new(conditions: Conditions<'a>, seed: u64) -> Wiring<'a> {
        let (graph, rng) = (Graph::default(), Xoshiro256PlusPlus::seed_from_u64(seed));
        let (defaulted, races, states, ends) = Default::default();
        Wiring { graph, conditions, rng, defaulted, races, states, ends }
    }

    /// Adds a request, and gives its end.
    pub(super) fn request(&mut self, parts: &[Part], arrival: Point) -> Point {
        self.defaulted.push(false);
        self.scale(parts);
        (0..parts.len()).rev().for_each(|at| self.measure(parts, at));
        // Nothing is linked to a request's end before it is known, so it needs no placeholder.
        let is_open = self.states[0].is_queued
            && parts[0].visit.is_none()
            && self.edit(&parts[0]).timeout.is_none();
        let end = match is_open {
            true => self.replay_children(parts, 0, arrival),
            false => self.end_of(parts, 0, arrival),
        };
        for at in 0..parts.len() {
            if let Some((start, node)) = self.states[at].place {
                let end = self.replay_children(parts, at, start);
                self.graph.link(end, node);
            }
        }
        end
    }

    /// A job that no replayed request waits for.
    pub(super) fn background(&mut self, queue: usize, job: usize, arrival: Nanos) {
        let work = self.work(queue, job, self.conditions.slowness);
        self.graph.visit(Point::at(arrival), queue, work);
    }

    pub(super) fn finish(self, times: Vec<(Point, Point)>) -> Wired {
        let Wiring { mut graph, defaulted, races, .. } = self;
        graph.sort_arrivals();
        Wired { graph, times, defaulted, races }
    }

    fn edit(&self, part: &Part) -> Edit {
        self.conditions.edits[part.stage.index()]
    }

    fn scale(&mut self, parts: &[Part]) {
        let factor = self.conditions.slowness;
        self.states.clear();
        self.states.resize(
            parts.len(),
            State { factor, is_queued: false, length: 0, is_merged: false, place: None },
        );
        for (at, parent) in parts.iter().enumerate() {
            for child in parent.children.clone() {
                // A visit goes by the name of its main stage, which must not be changed twice.
                let is_named_already = parts[child].stage == parent.stage;
                let edit = self.edit(&parts[child]);
                let is_hit =
                    edit.hit_rate > 0.0 && !is_named_already && self.rng.random_bool(edit.hit_rate);
                let own = match parts[child].visit {
                    _ if is_hit || edit.factor == 0.0 => 0.0,
                    Some(_) => 1.0,
                    None => edit.factor,
                };
                self.states[child].factor = self.states[at].factor * own;
            }
        }
    }

    fn measure(&mut self, parts: &[Part], at: usize) {
        let part = &parts[at];
        if self.states[at].factor == 0.0 {
            return;
        }
        if self.states[part.children.clone()].iter().any(|child| child.is_queued) {
            self.states[at].is_queued = true;
            return self.merge_calls(parts, at);
        }
        self.merge_calls(parts, at);
        let length = match part.children.is_empty() {
            true => self.scaled(part, at, part.rest),
            false => self.replay_children(parts, at, Point::at(0)).delay(),
        };

        let limit = self.edit(part).timeout.filter(|_| part.visit.is_none()).unwrap_or(Nanos::MAX);
        self.states[at].is_queued = part.visit.is_some();
        self.states[at].length = length.min(limit);
        if let Some(defaulted) = self.defaulted.last_mut() {
            *defaulted |= length > limit;
        }
    }

    /// One call in place of many takes as long as the slowest of them did.
    fn merge_calls(&mut self, parts: &[Part], parent: usize) {
        let children = parts[parent].children.clone();
        for first in children.clone() {
            if !self.edit(&parts[first]).is_one_call || self.states[first].is_merged {
                continue;
            }
            let calls =
                (first..children.end).filter(|&other| parts[other].stage == parts[first].stage);
            let lengths = || calls.clone().map(|call| self.states[call].length as f64);
            let (slowest, all) = (lengths().fold(0.0, f64::max), lengths().sum::<f64>());
            let mean = all / calls.clone().count() as f64;
            // Calls that ran side by side have shown already what they cost together.
            let follows = || calls.clone().map(|call| parts[call].follows);
            let in_turn = follows().zip(follows().skip(1)).filter(|(a, b)| a < b).count();
            let room = match self.conditions.extrapolation > 0.0 {
                true => DEAREST_KEY * mean * in_turn as f64,
                false => slowest - mean,
            };
            for other in calls.skip(1) {
                self.states[other] =
                    State { is_queued: false, length: 0, is_merged: true, ..self.states[other] };
            }
            self.states[first].length = (slowest + self.conditions.extrapolation * room) as Nanos;
        }
    }

    /// When the part ends if it starts at `start`, from the ends of its children.
    fn replay_children(&mut self, parts: &[Part], at: usize, start: Point) -> Point {
        let (part, children) = (&parts[at], &parts[parts[at].children.clone()]);
        let (mut all_done, mut done) = (start, 0);
        self.ends.clear();
        for nth in 0..=children.len() {
            while done < children.get(nth).map_or(children.len(), |child| child.follows) {
                let ended = children[done].nth_to_end;
                // One that began after all the others had ended is the latest by itself.
                all_done = match children[ended].follows == done {
                    true => self.ends[ended],
                    false => self.graph.later(all_done, self.ends[ended]),
                };
                done += 1;
            }
            if let Some(child) = children.get(nth) {
                let place = part.children.start + nth;
                let gap = if self.states[place].is_merged {
                    0
                } else {
                    self.scaled(part, at, child.before)
                };
                let end = self.end_of(parts, place, all_done.plus(gap));
                self.ends.push(end);
            }
        }
        all_done.plus(self.scaled(part, at, part.rest))
    }

    fn scaled(&self, part: &Part, at: usize, gap: Gap) -> Nanos {
        let edits = self.conditions.edits;
        let own = if gap.stage == part.stage { 1.0 } else { edits[gap.stage.index()].factor };
        (gap.length as f64 * self.states[at].factor * own) as Nanos
    }

    fn end_of(&mut self, parts: &[Part], at: usize, start: Point) -> Point {
        let State { is_queued, length, .. } = self.states[at];
        match parts[at].visit {
            Some(call) if is_queued => {
                let work = self.work(call.queue, call.job, length as f64 / call.work.max(1) as f64);
                self.graph.visit(start, call.queue, work)
            }

            _ if !is_queued => start.plus(length),
            _ => {
                let node = self.graph.placeholder();
                self.states[at].place = Some((start, node));
                let Some(limit) = self.edit(&parts[at]).timeout else { return Point::after(node) };
                self.races.push((self.defaulted.len() - 1, Point::after(node), start.plus(limit)));
                self.graph.earlier(Point::after(node), start.plus(limit))
            }
        }
    }

    fn work(&self, queue: usize, job: usize, scale: f64) -> Work {
        let priority = self.conditions.priorities[queue][job];
        Work { priority, scale: scale as f32, ..self.conditions.queues[queue].jobs[job].work }
    }
}
