//! The event loop.
//!
//! A batch's end is known as it starts, so its members move on at once, to times in the future.
//! Only what must happen in order goes through the heap: arrivals at a queue, races, freed workers
//! and timers. The recorded arrivals stay in a sorted list beside it, which keeps the heap small.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use tailsight_batching::{Batcher, Job, Next};
use tailsight_model::Nanos;

use super::graph::Kind;
use super::server::Workers;
use super::{Closing, Graph, NodeId, Point, Server, Usage, Work};

pub struct Run {
    /// One for each server.
    pub usage: Vec<Usage>,
    states: Vec<State>,
}

impl Run {
    pub fn time(&self, point: Point) -> Nanos {
        point.time(|node| self.states[node.0 as usize].time)
    }

    /// Whether a queue on the way to `point` turned the request away.
    pub fn is_refused(&self, point: Point) -> bool {
        point.node().is_some_and(|node| self.states[node.0 as usize].is_refused)
    }
}

#[derive(Clone, Copy)]
struct State {
    time: Nanos,
    links_due: u32,
    is_refused: bool,
}

/// Of those at one time, arrivals come first, so that a freed worker finds them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Reach { node: NodeId, is_refused: bool },
    Freed { queue: u32 },
    Timer { queue: u32 },
}

struct Queue<'a> {
    batcher: Batcher<(NodeId, Work)>,
    workers: Workers<'a>,
    timer: Option<Duration>,
    closing: Closing,
    /// The batch that was closed ahead, and whether the next job may still join it.
    prepared: Vec<Job<(NodeId, Work)>>,
    takes_one_more: bool,
}

struct Engine<'a> {
    graph: &'a Graph,
    states: Vec<State>,
    queues: Vec<Queue<'a>>,
    events: BinaryHeap<Reverse<(Nanos, Event)>>,
    batch: Vec<Job<(NodeId, Work)>>,
    done: Vec<NodeId>,
}

/// `servers` are numbered as the graph's queues. No time in the graph may be negative.
pub fn simulate(graph: &Graph, servers: &[Server], seed: u64) -> Run {
    let queue = |(nth, server)| {
        let workers = Workers::new(server, seed.wrapping_add((nth as u64) << 32));
        let (batcher, closing) = (Batcher::new(server.policy.clone()), server.closing);
        Queue {
            batcher,
            workers,
            timer: None,
            closing,
            prepared: Vec::new(),
            takes_one_more: false,
        }
    };
    let state = |links_due| State { time: 0, links_due, is_refused: false };
    let mut engine = Engine {
        graph,
        states: graph.nodes.iter().map(|node| state(node.links_in)).collect(),
        queues: servers.iter().enumerate().map(queue).collect(),
        events: BinaryHeap::new(),
        batch: Vec::new(),
        done: Vec::new(),
    };
    let mut timed = Cow::from(&graph.timed);
    if !timed.is_sorted() {
        timed.to_mut().sort_unstable();
    }
    for &(time, node) in timed.iter() {
        engine.run_before(time);
        engine.reach(node, time, false);
    }
    engine.run_before(Nanos::MAX);
    let usage = engine.queues.into_iter().map(|queue| queue.workers.usage).collect();
    Run { usage, states: engine.states }
}

impl Engine<'_> {
    fn run_before(&mut self, limit: Nanos) {
        while let Some(&Reverse((now, event))) = self.events.peek().filter(|next| next.0.0 < limit)
        {
            self.events.pop();
            match event {
                Event::Reach { node, is_refused } => self.reach(node, now, is_refused),
                Event::Freed { queue } => {
                    self.queues[queue as usize].workers.release();
                    self.dispatch(queue, now, false);
                }
                Event::Timer { queue } => self.dispatch(queue, now, true),
            }
        }
    }

    fn reach(&mut self, node: NodeId, now: Nanos, is_refused: bool) {
        let state = &mut self.states[node.0 as usize];
        match self.graph.nodes[node.0 as usize].kind {
            Kind::Last if !state.meet(now, is_refused) => {}
            Kind::Last => self.finish(node),
            Kind::First if state.links_due == 0 => {}
            kind @ (Kind::First | Kind::Fresh) => {
                let is_refused = is_refused && matches!(kind, Kind::First);
                *state = State { time: now, links_due: 0, is_refused };
                self.finish(node);
            }
            Kind::Visit { queue, work } => {
                let job = Job::new((node, work)).length(work.length).priority(work.priority);
                let batcher = &mut self.queues[queue as usize].batcher;
                if !is_refused && batcher.offer(clock(now), job).is_ok() {
                    self.queues[queue as usize].workers.usage.waited -= now as f64;
                    self.queues[queue as usize].top_up(&mut self.batch);
                    return self.dispatch(queue, now, true);
                }
                *state = State { time: now, links_due: 0, is_refused: true };
                self.finish(node);
            }
        }
    }

    /// Passes a node's time on, and that of every node which this completes.
    fn finish(&mut self, node: NodeId) {
        self.done.push(node);
        while let Some(node) = self.done.pop() {
            let State { time, is_refused, .. } = self.states[node.0 as usize];
            for (to, delay) in self.graph.links_out(node) {
                let time = time.saturating_add(delay);
                if !matches!(self.graph.nodes[to.0 as usize].kind, Kind::Last) {
                    self.events.push(Reverse((time, Event::Reach { node: to, is_refused })));
                } else if self.states[to.0 as usize].meet(time, is_refused) {
                    self.done.push(to);
                }
            }
        }
    }

    fn dispatch(&mut self, at: u32, now: Nanos, was_idle: bool) {
        loop {
            let queue = &mut self.queues[at as usize];
            let (is_free, is_prepared) = (queue.workers.has_free(), !queue.prepared.is_empty());
            if !is_free && (is_prepared || queue.closing == Closing::AtStart) {
                return;
            }
            if !is_prepared {
                match queue.batcher.next(clock(now), &mut queue.prepared) {
                    Next::Batch => queue.takes_one_more = !was_idle,
                    Next::WaitUntil(time) if queue.timer.replace(time) != Some(time) => {
                        let event = Event::Timer { queue: at };
                        return self.events.push(Reverse((time.as_nanos() as Nanos, event)));
                    }
                    _ => return,
                }
            }
            if !is_free {
                return;
            }
            self.batch.clear();
            std::mem::swap(&mut self.batch, &mut queue.prepared);
            let members = self.batch.iter().map(|job| job.item.1);
            let (end, freed) = queue.workers.start(now, members, was_idle);
            self.events.push(Reverse((freed, Event::Freed { queue: at })));
            for nth in 0..self.batch.len() {
                let node = self.batch[nth].item.0;
                self.states[node.0 as usize].time = end;
                self.finish(node);
            }
        }
    }
}

impl Queue<'_> {
    fn top_up(&mut self, buffer: &mut Vec<Job<(NodeId, Work)>>) {
        let Closing::AheadAndToppedUp { max_batch } = self.closing else { return };
        let room = (max_batch as usize).saturating_sub(self.prepared.len());
        let is_joining = std::mem::take(&mut self.takes_one_more) || self.batcher.len() == room;
        if is_joining && !self.prepared.is_empty() && self.batcher.len() <= room {
            // At the end of time every window has passed.
            if self.batcher.next(Duration::MAX, buffer) == Next::Batch {
                self.prepared.append(buffer);
            }
        }
    }
}

impl State {
    /// Says whether that was the last link.
    fn meet(&mut self, time: Nanos, is_refused: bool) -> bool {
        self.time = self.time.max(time);
        self.is_refused |= is_refused;
        self.links_due -= 1;
        self.links_due == 0
    }
}

fn clock(time: Nanos) -> Duration {
    Duration::from_nanos(time as u64)
}
