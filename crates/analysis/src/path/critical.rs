//! The critical path: a partition of a request's time into segments that each have one owner.
//!
//! Within a parent, walk back from its end: to the child that ended last, then to the sibling that
//! ended nearest that child's start, and so on. What the chain leaves is the parent's gap.
//!
//! ```text
//! parent  |------------------------------|
//! a         |------|
//! b                |------------|             a touches b: sequential
//! c                  |-----|                  ran beside b: counts for nothing
//! d                               |----|
//! path    ..aaaaaaabbbbbbbbbbbbbb.dddddd..    dots are unobserved
//! ```

use tailsight_model::Nanos;

use super::Tree;
use super::layout::{Node, is_slight};

/// How many siblings that are running at a span's start are tried as its predecessor.
const MAX_OVERLAPPING: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub node: usize,
    /// For time between the children of `node`: those on either side, `None` at its edges.
    pub between: Option<(Option<usize>, Option<usize>)>,
    pub start: Nanos,
    pub end: Nanos,
}

#[derive(Clone, Default)]
pub(super) struct Walker {
    pub segments: Vec<Segment>,
    pub is_blocking: Vec<bool>,
    by_end: Vec<usize>,
}

impl Walker {
    /// Also trims `until` where siblings overlap slightly, so that each chain is strictly in turn.
    pub(super) fn walk(&mut self, tree: &mut Tree) {
        self.segments.clear();
        self.is_blocking.clear();
        self.is_blocking.resize(tree.nodes.len(), false);
        self.is_blocking[0] = true;
        for node in 0..tree.nodes.len() {
            self.by_end.clear();
            self.by_end.extend(tree.awaited_children(node));
            if self.by_end.is_empty() && node > 0 {
                let (start, end) = (tree.nodes[node].start, tree.nodes[node].until);
                self.emit(Segment { node, between: None, start, end });
            } else {
                self.chain(tree, node);
            }
        }
    }

    fn chain(&mut self, tree: &mut Tree, node: usize) {
        let parent = tree.nodes[node].clone();
        for &child in &self.by_end {
            let child = &mut tree.nodes[child];
            child.until = child.until.min(parent.until).max(child.start);
        }
        let nodes = &mut tree.nodes;
        self.by_end.retain(|&child| nodes[child].start < nodes[child].until);
        // Of two that end together, the one that began first explains more.
        self.by_end.sort_unstable_by_key(|&child| (nodes[child].until, std::cmp::Reverse(child)));

        let (mut cursor, mut later) = (parent.until, None);
        loop {
            let ended = self.by_end.partition_point(|&child| nodes[child].until <= cursor);
            let clear = ended.checked_sub(1).map(|at| (cursor - nodes[self.by_end[at]].until, at));
            let overlapping = (ended..self.by_end.len()).take(MAX_OVERLAPPING).find_map(|at| {
                let child = &nodes[self.by_end[at]];
                let overlap = child.until - cursor;
                let is_slight =
                    is_slight(overlap, child.until - child.start, parent.end - parent.start);
                is_slight.then_some((overlap, at))
            });
            let Some((_, at)) = clear.into_iter().chain(overlapping).min() else { break };
            let work = self.awaited_by(nodes, at, cursor, parent.end - parent.start);
            let child = self.by_end[work.unwrap_or(at)];
            self.by_end.truncate(work.unwrap_or(at));
            if work.is_some() {
                self.by_end.retain(|&it| nodes[it].start < nodes[it].until);
            }
            nodes[child].until = nodes[child].until.min(cursor);
            self.gap(nodes, node, (Some(child), later), nodes[child].until, cursor);
            self.is_blocking[child] = self.is_blocking[node];
            (cursor, later) = (nodes[child].start, Some(child));
        }
        self.gap(nodes, node, (None, later), parent.start, cursor);
    }

    /// A loop that only waits for the request's own work ends just as that work does. Of the two,
    /// the work is what holds the request up, and the loop's steps then count for nothing.
    fn awaited_by(
        &self,
        nodes: &mut [Node],
        at: usize,
        cursor: Nanos,
        whole: Nanos,
    ) -> Option<usize> {
        let is_tied = |&it: &usize| nodes[self.by_end[it]].until == nodes[self.by_end[at]].until;
        let is_leaf = |&it: &usize| nodes[self.by_end[it]].children.is_empty();
        let at = at
            .checked_sub(1)
            .filter(is_tied)
            .filter(is_leaf)
            .filter(|_| !is_leaf(&at))
            .unwrap_or(at);
        let last = nodes[self.by_end[at]].clone();
        let length = |node: &Node| node.until - node.start;
        let ties = |&other: &usize| {
            let work = &nodes[self.by_end[other]];
            other != at
                && !work.children.is_empty()
                && work.start <= last.start
                && (last.children.is_empty() || 10 * length(&last) <= length(work))
                && (work.until - last.until).abs() <= whole / 100
                && (last.until - length(&last) / 10..=cursor + length(work) / 10)
                    .contains(&work.until)
        };
        let nearby =
            at.saturating_sub(MAX_OVERLAPPING)..self.by_end.len().min(at + MAX_OVERLAPPING);
        let found = nearby.rev().find(ties)?;
        let work = nodes[self.by_end[found]].clone();
        for &other in &self.by_end {
            let step = &mut nodes[other];
            if step.children.is_empty() && work.start <= step.start && step.until <= cursor {
                step.until = step.start;
            }
        }
        Some(found)
    }

    /// In a fan-out the blocking call may be the last to start. The time until then is not
    /// unobserved while calls of the same stage are running.
    fn gap(
        &mut self,
        nodes: &[Node],
        node: usize,
        between: (Option<usize>, Option<usize>),
        start: Nanos,
        mut end: Nanos,
    ) {
        if !self.is_blocking[node] {
            return;
        }
        let mut later = between.1;
        while let Some(call) = later.filter(|_| start < end) {
            let is_like = |&other: &usize| {
                let other = &nodes[other];
                let is_call = other.stage == nodes[call].stage && other.children.is_empty();
                is_call && other.fit.is_awaited() && other.until >= end
            };
            later = (nodes[node].children.start..call).rev().take(MAX_OVERLAPPING).find(is_like);
            if let Some(other) = later.filter(|&other| nodes[other].start < end) {
                let from = nodes[other].start.max(start);
                self.segments.push(Segment { node: other, between: None, start: from, end });
                end = from;
            }
        }
        self.emit(Segment { node, between: Some(between), start, end });
    }

    fn emit(&mut self, segment: Segment) {
        if self.is_blocking[segment.node] && segment.start < segment.end {
            self.segments.push(segment);
        }
    }
}
