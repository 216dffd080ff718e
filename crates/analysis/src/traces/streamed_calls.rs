//! A stock HTTP client ends its span at the reply's headers. If the request then reads the body as
//! it comes, the call really lasts until the callee has finished. So does a step that only starts a
//! task, if the request ends with that task.
//!
//! ```text
//! request  |----------------------------|
//! call        |--|. . . . . . . . . . .|     lengthened
//! callee       |----------------------|
//! ```

use foldhash::HashMap;
use tailsight_model::{Nanos, SpanIdx, SpanKind, Status, Sym};

use super::Traces;
use crate::intervals::union_length;

const MAX_DEPTH: usize = 16;
const MAX_SPANS: usize = 512;
/// Of a callee's runs, the share that callers must be seen to wait for. Of several streams that
/// are read at once, only the last is.
const MIN_AWAITED: f64 = 0.4;
/// The reply says that the work goes on without the caller.
const ACCEPTED: f64 = 202.0;

/// A callee that outlasted its call, but not the request.
struct Overhang {
    /// The callee's service and name.
    endpoint: (Sym, Sym),
    /// The call, and the spans around it that ended too early as well, each with its true end.
    ends: Vec<(SpanIdx, Nanos)>,
    is_awaited: bool,
}

impl Traces {
    /// One request may wait by chance, or be late to go on, so an endpoint is judged by all of them.
    pub(super) fn follow_streams(&mut self) {
        let spans = &self.recording.spans;
        let tasks = spans.indices().filter(|&it| !self.forest.children(it).is_empty());
        let tasks = tasks.filter_map(|task| {
            let starter = self.forest.parent(task)?;
            (spans.end[task as usize] > spans.end[starter as usize]
                && spans.kind[task as usize].is_awaited()
                && spans.role(task).is_none()
                && !self.is_entry(task))
            .then_some((starter, task))
        });
        let found = Vec::from_iter(self.callees().chain(tasks).filter_map(|it| self.overhang(it)));
        let mut votes = HashMap::<_, f64>::default();
        for overhang in &found {
            *votes.entry(overhang.endpoint).or_default() +=
                f64::from(u8::from(overhang.is_awaited)) - MIN_AWAITED;
        }
        let streams = found.into_iter().filter(|it| votes[&it.endpoint] >= 0.0);
        for (span, end) in streams.flat_map(|it| it.ends) {
            let own = &mut self.recording.spans.end[span as usize];
            self.recorded_ends.entry(span).or_insert(*own);
            *own = end.max(*own);
        }
    }

    /// Where a span ended as it was recorded, if it was lengthened to the end of a stream.
    pub fn recorded_end(&self, span: SpanIdx) -> Option<Nanos> {
        self.recorded_ends.get(&span).copied()
    }

    fn overhang(&self, (call, callee): (SpanIdx, SpanIdx)) -> Option<Overhang> {
        let spans = &self.recording.spans;
        let start = |span: SpanIdx| spans.start[span as usize];
        let slack = spans.duration(callee) / 10;
        if spans.duration(callee) - spans.duration(call) <= slack {
            return None;
        }
        // Counted from each span's own start, since their clocks may differ.
        let (mut below, mut reach, mut ends) = (callee, spans.duration(callee), Vec::new());
        let reader = loop {
            let above = self.forest.parent(below)?;
            let offset = start(below) - start(above);
            let is_skewed = self.is_entry(below) && !(0..spans.duration(above)).contains(&offset);
            reach = reach.checked_add(if is_skewed { 0 } else { offset })?;
            if reach - spans.duration(above) <= slack {
                break above;
            }
            if ends.len() == MAX_DEPTH || !self.may_stream(above) {
                return None;
            }
            ends.push((above, start(above).checked_add(reach)?));
            below = above;
        };
        let finished = start(reader).checked_add(reach)?;
        let went_on = match self.is_entry(callee) {
            true => self.went_on(below, finished),
            // Meanwhile the request may poll for the task's results, so only its end tells.
            false => {
                Some(finished).filter(|it| (spans.end[reader as usize] - it).abs() <= slack / 10)
            }
        };
        let last = went_on.unwrap_or(finished).min(spans.end[reader as usize]);
        for (span, end) in &mut ends {
            let is_readers = self.process_of(*span) == self.process_of(reader);
            *end = if is_readers { last } else { *end - (finished - last).max(0) };
        }
        let endpoint = (self.recording.resource_of(callee).service, self.folded_name(callee));
        Some(Overhang { endpoint, ends, is_awaited: went_on.is_some() })
    }

    /// A call that failed or was given up has no body to read.
    fn may_stream(&self, span: SpanIdx) -> bool {
        let (recording, spans) = (&self.recording, &self.recording.spans);
        let code = spans.first_attribute(span, &self.keys.http_status);
        spans.status[span as usize] == Status::Ok
            && spans.kind[span as usize].is_awaited()
            && !self.is_cancelled(span)
            && code.and_then(|it| it.number(&recording.strings)) != Some(ACCEPTED)
    }

    /// When the request went on, if it did little else from the end of `call` until the callee had
    /// `finished`, and went on just then.
    fn went_on(&self, call: SpanIdx, finished: Nanos) -> Option<Nanos> {
        let spans = &self.recording.spans;
        let (from, entry) = (spans.end[call as usize], self.entry_of(self.forest.parent(call)?));
        let is_near = |time: Nanos| (time - finished).abs() <= (finished - from) / 4;
        let (mut pending, mut events, mut work) = (vec![entry], Vec::new(), Vec::new());
        for _ in 0..MAX_SPANS {
            let Some(span) = pending.pop() else { break };
            let (start, end) = (spans.start[span as usize], spans.end[span as usize]);
            let is_own = |&it: &SpanIdx| {
                it != call && !self.is_entry(it) && spans.kind[it as usize].is_awaited()
            };
            pending.extend(self.forest.children(span).iter().copied().filter(is_own));
            events.extend([start, end].into_iter().filter(|&it| is_near(it)));
            // A step that ends with the stream is the loop that reads it.
            if self.is_call(span) || (self.forest.children(span).is_empty() && !is_near(end)) {
                work.push((start.max(from), end.min(finished)));
            }
        }
        work.retain(|(start, end)| start < end);
        work.sort_unstable();
        let is_idle = 2 * union_length(work.into_iter()) < finished - from;
        let nearest = events.into_iter().min_by_key(|&it| (it < finished, (it - finished).abs()));
        nearest.filter(|_| is_idle)
    }

    /// Each call that was traced on both sides, with the other process's span.
    pub(super) fn callees(&self) -> impl Iterator<Item = (SpanIdx, SpanIdx)> {
        let kind = &self.recording.spans.kind;
        let servers =
            self.recording.spans.indices().filter(|&it| kind[it as usize] == SpanKind::Server);
        servers.filter_map(|callee| {
            let call = self.forest.parent(callee)?;
            (kind[call as usize] == SpanKind::Client
                && self.is_entry(callee)
                && !self.forest.joins.is_server(callee))
            .then_some((call, callee))
        })
    }
}
