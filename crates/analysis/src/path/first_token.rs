//! Ends a request's timeline at its first token, for `--metric ttft`.

use tailsight_model::time::Unit;
use tailsight_model::{Nanos, SpanIdx};

use super::{Fit, Node, Tree};
use crate::traces::Traces;

/// From the span's own start, if it states one.
#[inline]
pub fn stated_ttft(traces: &Traces, span: SpanIdx) -> Option<Nanos> {
    let recording = &traces.recording;
    let ms =
        recording.spans.first_attribute(span, &traces.keys.ttft)?.number(&recording.strings)?;
    Some(
        Unit::Milliseconds.times(ms).filter(|&ttft| ttft >= 0)?.min(recording.spans.duration(span)),
    )
}

impl Tree {
    /// The outermost node that states a first token, and when that came.
    pub fn first_token(&self, traces: &Traces) -> Option<(usize, Nanos)> {
        if traces.keys.ttft.is_empty() {
            return None;
        }
        self.nodes.iter().enumerate().find_map(|(idx, node)| {
            let time = node.whole.0.saturating_add(stated_ttft(traces, node.span)?);
            Some((idx, time.clamp(0, self.nodes[0].end)))
        })
    }

    /// Of the siblings that run at the first token, only the one that brings it was waited for: the
    /// one that states a first token, or else the last to end.
    fn pass_over_bystanders(&mut self, traces: &Traces, first_token: Nanos) {
        let mut streams =
            Vec::from_iter(self.nodes.iter().map(|it| stated_ttft(traces, it.span).is_some()));
        for idx in (1..self.nodes.len()).rev() {
            streams[self.nodes[idx].parent] |= streams[idx];
        }
        for idx in 0..self.nodes.len() {
            let runs =
                |it: &Node| it.fit.is_awaited() && it.start < first_token && it.until > first_token;
            let running = Vec::from_iter(
                self.nodes[idx].children.clone().filter(|&it| runs(&self.nodes[it])),
            );
            let awaited =
                running.iter().copied().max_by_key(|&it| (streams[it], self.nodes[it].until));
            for other in running.into_iter().filter(|&it| Some(it) != awaited) {
                self.nodes[other].until = self.nodes[other].start;
            }
        }
    }

    /// Each span that states a first token ends there, and so does all that lies inside it.
    pub(super) fn end_at_first_token(&mut self, traces: &Traces) {
        let Some((_, first_token)) = self.first_token(traces) else { return };
        self.pass_over_bystanders(traces, first_token);
        let mut limits = vec![first_token];
        for (idx, node) in self.nodes.iter_mut().enumerate() {
            let own = stated_ttft(traces, node.span).map(|ttft| node.whole.0.saturating_add(ttft));
            // A reply that was read whole before the first token held the request up to its end.
            let own = own.filter(|_| {
                node.whole.1 >= first_token || traces.forest.joins.is_server(node.span)
            });
            let limit = own.unwrap_or(Nanos::MAX).min(limits[node.parent]);
            if idx > 0 {
                limits.push(limit);
                if node.whole.0 >= limits[node.parent] {
                    node.fit = Fit::Later;
                }
            }
            for time in [
                &mut node.whole.0,
                &mut node.whole.1,
                &mut node.start,
                &mut node.end,
                &mut node.until,
            ] {
                *time = limit.min(*time);
            }
        }
    }
}
