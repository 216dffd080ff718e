//! When things ran, for the causes that look beyond a request.

use tailsight_analysis::activity::Site;
use tailsight_analysis::intervals::merge;
use tailsight_analysis::stats::median;
use tailsight_model::{Nanos, SpanIdx};

use super::{Case, Item, Part, Row, views};

const BLOCK: usize = 64;

/// A time on the clock of a span's process.
#[derive(Clone, Copy)]
pub(crate) struct Stretch {
    pub span: SpanIdx,
    pub from: Nanos,
    pub to: Nanos,
}

impl Stretch {
    pub(crate) fn overlap(self, from: Nanos, to: Nanos) -> Nanos {
        (to.min(self.to) - from.max(self.from)).max(0)
    }
}

impl Case<'_> {
    /// When the subject was in the item's stage, on the clock of the spans concerned.
    pub(crate) fn intervals(&self, item: &Item) -> Vec<(Nanos, Nanos)> {
        let subject = self.subject(item);
        let segments = subject.path.iter().filter(|(stage, _)| *stage == item.stage);
        segments
            .map(|(_, segment)| views::on_own_clock(self.study, &subject.nodes, segment))
            .collect()
    }

    pub(crate) fn site(&self, item: &Item) -> Option<Site> {
        let subject = self.subject(item);
        Some(Site::of(self.study, &subject.nodes, subject.longest(item.stage)?))
    }

    /// For a gap around another process's span, the wait before that span. A request that reaches a
    /// stopped server waits there. The clocks may differ, so only the sum of both sides is known.
    pub(crate) fn before_callee(&self, row: &Row) -> Option<Stretch> {
        let span = self.study.callee_of(row.span)?;
        let to = self.study.recording.spans.start[span as usize];
        Some(Stretch { span, from: to.saturating_sub(row.time as Nanos), to })
    }

    /// All that ran during any of the times.
    pub(crate) fn spans_during<I: Iterator<Item = (Nanos, Nanos)>>(
        &self,
        times: I,
    ) -> impl Iterator<Item = SpanIdx> + use<I> {
        let (spans, mut times) = (&self.study.recording.spans, Vec::from_iter(times));
        merge(&mut times);
        let touches = |start: Nanos, end: Nanos| {
            times.get(times.partition_point(|it| it.1 < start)).is_some_and(|it| it.0 <= end)
        };
        // Spans that lie together mostly ran together, so most blocks are passed over whole.
        let blocks =
            spans.start.chunks(BLOCK).zip(spans.end.chunks(BLOCK)).zip((0..).step_by(BLOCK));
        let found: Vec<SpanIdx> = blocks
            .filter(|((starts, ends), _)| {
                let first = starts.iter().copied().fold(Nanos::MAX, Nanos::min);
                touches(first, ends.iter().copied().fold(Nanos::MIN, Nanos::max))
            })
            .flat_map(|((starts, _), first)| first..first + starts.len() as SpanIdx)
            .filter(|&span| touches(spans.start[span as usize], spans.end[span as usize]))
            .collect();
        found.into_iter()
    }

    /// Of the spans of its service with its name.
    pub(crate) fn usual_length(&self, span: SpanIdx) -> f64 {
        const SAMPLE: usize = 500;
        let mut known =
            self.usual_lengths.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        *known.entry((self.service_of(span), self.study.folded_name(span))).or_insert_with(|| {
            let like = self.study.spans_named_like(span).take(SAMPLE);
            median(like.map(|it| self.study.recording.spans.duration(it) as f64))
        })
    }

    /// Whether spans with its name were found to hold a wait for a worker.
    pub(crate) fn is_wait(&self, span: SpanIdx) -> bool {
        let name = self.study.folded_name(span);
        self.ledger.items.iter().any(|item| match &item.part {
            Part::Backlog(visit, _) | Part::Behind { job: visit, .. } => visit.station.wait == name,
            _ => false,
        })
    }
}
