//! Puts a request's spans on one timeline, each inside its parent, and notes what that took.

use std::cmp::Reverse;
use std::ops::Range;

use tailsight_model::{Nanos, Repair, SpanIdx, SpanKind};

use super::{StageId, stated_ttft};
use crate::Metric;
use crate::traces::{Traces, precedes_call};

/// How a span relates to its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    Inside,
    /// Moved into its parent, whose clock is another.
    Shifted,
    Clipped,
    /// Still running well after its parent ended: given up on, or never waited for.
    Outlived,
    Outside,
    /// A producer, a consumer or a follows-from span.
    Detached,
    /// A server's view inside its client's, placed by its length because their clocks disagree.
    Joined,
    /// After the first token, where only the time until then is asked for.
    Later,
}

impl Fit {
    pub fn is_awaited(self) -> bool {
        !matches!(self, Fit::Outside | Fit::Detached | Fit::Later)
    }

    pub fn repair(self) -> Option<Repair> {
        match self {
            Fit::Shifted => Some(Repair::Shifted),
            Fit::Clipped | Fit::Outlived => Some(Repair::Clipped),
            Fit::Outside => Some(Repair::Outside),
            Fit::Inside | Fit::Detached | Fit::Joined | Fit::Later => None,
        }
    }
}

/// All times count from the request's start.
#[derive(Clone, Debug)]
pub struct Node {
    pub span: SpanIdx,
    pub parent: usize,
    /// In order of their start.
    pub children: Range<usize>,
    /// As recorded, but for a shift.
    pub whole: (Nanos, Nanos),
    /// Clipped to its parent.
    pub start: Nanos,
    pub end: Nanos,
    /// When the request stopped waiting for it, from `start` to `end`.
    pub until: Nanos,
    pub fit: Fit,
    /// Whether its parent's clock is another.
    pub is_remote: bool,
    pub stage: StageId,
}

/// One request, breadth first: the root is node 0, and a parent comes before its children.
#[derive(Clone, Default)]
pub struct Tree {
    pub nodes: Vec<Node>,
}

/// An overlap or overhang is rounding or bookkeeping, not concurrency, if it is within 1% of the
/// parent or 10% of the span itself, and leaves most of the span.
pub(super) fn is_slight(overlap: Nanos, span_length: Nanos, parent_length: Nanos) -> bool {
    overlap <= (parent_length / 100).max(span_length / 10) && overlap <= span_length / 2
}

impl Tree {
    /// As far as the metric reaches.
    pub fn lay_out(&mut self, traces: &Traces, root: SpanIdx) {
        self.lay_out_whole(traces, root);
        if traces.options.metric == Metric::Ttft {
            self.end_at_first_token(traces);
        }
    }

    pub fn lay_out_whole(&mut self, traces: &Traces, root: SpanIdx) {
        let end = traces.recording.spans.duration(root);
        self.nodes.clear();
        self.nodes.push(Node {
            span: root,
            parent: 0,
            children: 0..0,
            whole: (0, end),
            start: 0,
            end,
            until: end,
            fit: Fit::Inside,
            is_remote: false,
            stage: StageId::ROOT,
        });
        let mut next = 0;
        while next < self.nodes.len() {
            self.add_children(traces, next);
            next += 1;
        }
    }

    /// Those that the parent may have waited for.
    pub fn awaited_children(&self, node: usize) -> impl Iterator<Item = usize> + '_ {
        self.nodes[node].children.clone().filter(|&child| self.nodes[child].fit.is_awaited())
    }

    fn add_children(&mut self, traces: &Traces, parent_idx: usize) {
        let parent = self.nodes[parent_idx].clone();
        let children = traces.forest.children(parent.span);
        if children.is_empty() {
            return;
        }
        let first = self.nodes.len();
        let place = |&span: &SpanIdx| place(traces, span, &parent, parent_idx, children.len() == 1);
        self.nodes.extend(children.iter().map(place));
        self.nodes[parent_idx].children = first..self.nodes.len();

        let (recording, siblings) = (&traces.recording, &mut self.nodes[first..]);
        siblings.sort_unstable_by(|a, b| {
            let times = |node: &Node| (node.whole.0, Reverse(node.whole.1));
            let rest =
                |node: &Node| (recording.name_of(node.span), traces.forest.id_rank(node.span));
            times(a).cmp(&times(b)).then_with(|| rest(a).cmp(&rest(b)))
        });
        end_waits_early(traces, siblings);
    }
}

fn place(
    traces: &Traces,
    span: SpanIdx,
    parent: &Node,
    parent_idx: usize,
    is_only_child: bool,
) -> Node {
    let (recording, spans) = (&traces.recording, &traces.recording.spans);
    let (at, parent_at) = (span as usize, parent.span as usize);
    let (length, parent_length) = (spans.duration(span), spans.duration(parent.span));
    let is_joined = traces.forest.joins.is_server(span);
    let is_remote = is_joined
        || (spans.resource[at] != spans.resource[parent_at]
            && !recording.resource_of(span).shares_clock_with(recording.resource_of(parent.span)));

    let recorded_offset = spans.start[at] - spans.start[parent_at];
    let offset = match parent_length - length {
        _ if is_joined => joined_offset(traces, span, parent.span, recorded_offset),
        _ if !is_remote || !is_callee(traces, span, parent.span, is_only_child) => recorded_offset,
        room @ 0.. => recorded_offset.clamp(0, room),
        // A callee may outlast a caller that gave up, but cannot start before it or after it.
        _ if (0..parent_length).contains(&recorded_offset) => recorded_offset,
        _ => 0,
    };
    let begins = parent.whole.0.saturating_add(offset);
    let whole = (begins, begins.saturating_add(length));

    let overhang = whole.1.saturating_sub(parent.whole.1);
    let is_inside = offset >= 0 && overhang <= 0;
    let fit = match () {
        _ if !spans.kind[at].is_awaited() || spans.kind[parent_at] == SpanKind::Producer => {
            Fit::Detached
        }
        _ if is_joined && offset != recorded_offset => Fit::Joined,
        _ if offset != recorded_offset => Fit::Shifted,
        _ if is_inside
            || (spans.role(span).is_some_and(|role| role.kind.is_some()) && !is_remote) =>
        {
            Fit::Inside
        }
        _ if whole.1 <= parent.whole.0 || whole.0 >= parent.whole.1 => Fit::Outside,
        _ if is_slight(overhang, length, parent_length) => Fit::Clipped,
        _ => Fit::Outlived,
    };
    let [start, end] = [whole.0, whole.1].map(|time| time.clamp(parent.start, parent.end));
    let stage = StageId::ROOT;
    Node {
        span,
        parent: parent_idx,
        children: 0..0,
        whole,
        start,
        end,
        until: end,
        fit,
        is_remote,
        stage,
    }
}

fn is_callee(traces: &Traces, span: SpanIdx, parent: SpanIdx, is_only_child: bool) -> bool {
    let kind = &traces.recording.spans.kind;
    match (kind[parent as usize], kind[span as usize]) {
        (SpanKind::Producer, _) => false,
        (SpanKind::Client, SpanKind::Server) => true,
        (_, SpanKind::Server) => is_only_child,
        // Without kinds, only a call to a named other host is clearly a call.
        (_, SpanKind::Internal) => {
            is_only_child && !traces.recording.resource_of(span).instance.is_empty()
        }
        _ => false,
    }
}

/// Where the server's view starts in the client's. No stage's time depends on the choice.
fn joined_offset(traces: &Traces, server: SpanIdx, client: SpanIdx, recorded: Nanos) -> Nanos {
    let spans = &traces.recording.spans;
    let room = spans.duration(client) - spans.duration(server);
    let room = match [client, server].map(|span| stated_ttft(traces, span)) {
        [Some(ours), Some(theirs)] if traces.options.metric == Metric::Ttft => ours - theirs,
        // Only the server's own first token is known, so nothing may be added to it.
        [None, Some(_)] => 0,
        _ => room,
    };
    let steps = (traces.forest.children(client).iter())
        .filter(|&&child| precedes_call(&traces.recording, child, client));
    let sent = steps.map(|&step| spans.end[step as usize] - spans.start[client as usize]).max();
    let earliest = sent.unwrap_or(0).min(room);
    // A server may close its span just after the client has read the reply. That is no skew.
    match (0..=room.saturating_add(room / 10)).contains(&recorded) {
        true => recorded.min(room),
        false => earliest.midpoint(room).max(0),
    }
}

/// A span that hands over, or that outlives its parent, holds the request up only until the next
/// sibling starts. One that outlives it and began beside a running sibling never held it up.
fn end_waits_early(traces: &Traces, siblings: &mut [Node]) {
    let carries_on = |node: &Node| node.fit.is_awaited() && node.fit != Fit::Outlived;
    let mut next_start = Nanos::MAX;
    for node in siblings.iter_mut().rev() {
        let hands_over = traces.recording.spans.role(node.span).is_some_and(|role| role.hands_over);
        if hands_over || node.fit == Fit::Outlived {
            node.until = node.until.min(next_start);
        }
        if carries_on(node) {
            next_start = node.start;
        }
    }
    let mut busy_until = Nanos::MIN;
    for node in siblings {
        if carries_on(node) {
            busy_until = busy_until.max(node.end);
        } else if node.start < busy_until {
            node.until = node.start;
        }
    }
}
