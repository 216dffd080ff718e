//! Gets every trace of a stretch of time, in windows short enough that no answer is cut off.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use foldhash::HashSet;
use futures_util::{StreamExt, TryStreamExt, stream};
use tailsight_model::Nanos;
use tailsight_model::time::{SECOND, to_ms};
use tailsight_report::Flag;
use tailsight_report::number::{count, counted, duration, timestamp};

use super::api::Api;
use super::hit::Hit;
use crate::{Ask, Error, compress};

const LIMIT: usize = 500;
/// For a window that cannot be split.
const HIGHEST_LIMIT: usize = 128_000;
/// No server has a lower limit of its own.
const LOWEST_LIMIT: usize = 10;
/// Tempo refuses a search of more than a week.
const LONGEST_WINDOW: Nanos = 6 * 24 * 3600 * SECOND;
/// A trace that needs a call of its own counts as at least this many spans.
pub(super) const SPANS_PER_CALL: f64 = 25.0;
const TRACES_AT_ONCE: usize = 4;
/// The plan rests on a few probes, and traffic may be this much heavier between them.
const MAX_OVERRUN: u64 = 4;

pub(super) struct Scan<'a> {
    pub api: &'a Api,
    service: Option<&'a str>,
    ask: &'a Ask<'a>,
    /// The most traces that one answer has had.
    largest: Cell<usize>,
    /// Where the server was found to stop by itself, whatever it is asked for.
    cap: Cell<usize>,
    seen: RefCell<HashSet<u128>>,
    spans: Cell<u64>,
    /// For single traces.
    calls: Cell<u64>,
    lost: Cell<u64>,
    /// The lengths of the traces that were too large to fetch.
    oversized: RefCell<Vec<Nanos>>,
    /// Lines of JSON, compressed.
    kept: RefCell<Vec<u8>>,
}

impl<'a> Scan<'a> {
    pub(super) fn new(api: &'a Api, service: Option<&'a str>, ask: &'a Ask<'a>) -> Scan<'a> {
        let (seen, kept, oversized) = Default::default();
        let (largest, spans, calls, lost) = Default::default();
        Scan {
            api,
            service,
            ask,
            largest,
            cap: Cell::new(usize::MAX),
            seen,
            spans,
            calls,
            lost,
            oversized,
            kept,
        }
    }

    /// Of what has been fetched, in spans.
    pub(super) fn cost(&self) -> f64 {
        let calls = self.calls.get() as f64;
        (self.spans.get() as f64).max(calls * SPANS_PER_CALL)
    }

    /// The traces, and notes on those that were listed and then could not be had.
    pub(super) fn finish(self) -> (Vec<u8>, Vec<String>) {
        let oversized = self.oversized.into_inner();
        let lost = (self.lost.get() > 0).then(|| {
            let traces = counted(self.lost.get(), "trace");
            format!("{traces} that a search listed could not be found afterwards")
        });
        let too_large = oversized.iter().max().map(|&longest| {
            format!(
                "{} of up to {} could not be fetched for being too large, so the slowest requests may be missing. Raise the store's limit on a trace's size",
                counted(oversized.len() as u64, "trace"),
                duration(to_ms(longest))
            )
        });
        (self.kept.into_inner(), lost.into_iter().chain(too_large).collect())
    }

    pub(super) async fn take_all(&self, mut rest: Range<Nanos>) -> Result<(), Error> {
        let mut length = rest.end - rest.start;
        while !rest.is_empty() {
            let (window, hits) = self.first_window(&rest, length).await?;
            // Windows that come back half full waste neither calls nor answers.
            let growth = (0.5 / self.fill(&hits, LIMIT)).clamp(0.5, 8.0);
            length = ((window.end - window.start) as f64 * growth) as Nanos;
            rest.start = window.end;
            self.keep(hits, &window).await?;
        }
        Ok(())
    }

    /// All the traces at the start of `range`: of `length`, or of less if those are too many.
    pub(super) async fn first_window(
        &self,
        range: &Range<Nanos>,
        mut length: Nanos,
    ) -> Result<(Range<Nanos>, Vec<Hit>), Error> {
        let (tick, mut limit) = (self.api.tick(), LIMIT);
        let start = range.start - range.start % tick;
        loop {
            length = (length.min(LONGEST_WINDOW) / tick).max(1) * tick;
            let window = start..range.end.min(start + length);
            if let Some(hits) = self.search(&window, limit).await? {
                return Ok((window, hits));
            }
            if window.end - start > tick {
                length = (window.end - start) / 4;
            } else if limit < HIGHEST_LIMIT.min(self.cap.get()) {
                limit *= 4;
            } else {
                return Err(self.api.caller.error(format!(
                    "has more traces at {} than one search returns, and a part of them would be \
                     no fair sample. Raise its limit on results, or read from ClickHouse or files",
                    timestamp(start)
                )));
            }
        }
    }

    /// `None` if the answer may have been cut off.
    async fn search(&self, window: &Range<Nanos>, limit: usize) -> Result<Option<Vec<Hit>>, Error> {
        let hits = match self.api.search(self.service, window, limit).await {
            Err(error) if error.is_too_large() => return Ok(None),
            hits => hits?,
        };
        let is_record = hits.len() >= self.largest.get().max(LOWEST_LIMIT);
        self.largest.set(self.largest.get().max(hits.len()));
        if self.fill(&hits, limit) >= 1.0 {
            return Ok(None);
        }
        if is_record && self.has_more_than(&hits, window, limit).await? {
            self.cap.set(hits.len());
            return Ok(None);
        }
        Ok(Some(hits))
    }

    /// Jaeger on Cassandra limits the rows of an index of spans, and so can return fewer traces
    /// than were asked for and still have more.
    fn fill(&self, hits: &[Hit], limit: usize) -> f64 {
        let matches: usize = hits.iter().map(|hit| hit.matches).sum();
        (hits.len() as f64 / limit.min(self.cap.get()) as f64)
            .max(matches as f64 / (2 * limit) as f64)
    }

    /// Until a longer answer is seen, this one's length may be a limit that the server keeps quiet
    /// about. If so, searching on each side of its middle trace finds others.
    async fn has_more_than(
        &self,
        hits: &[Hit],
        window: &Range<Nanos>,
        limit: usize,
    ) -> Result<bool, Error> {
        let mut starts: Vec<Nanos> = hits.iter().map(|hit| hit.start).collect();
        let middle =
            (*starts.select_nth_unstable(hits.len() / 2).1).clamp(window.start, window.end);
        let mut ids: HashSet<u128> = hits.iter().map(|hit| hit.id).collect();
        for half in [window.start..middle, middle..window.end].iter().filter(|it| !it.is_empty()) {
            let found = self.api.search(self.service, half, limit).await?;
            // Traces that arrived meanwhile are no sign of a limit, if an answer has grown by them.
            self.largest.set(self.largest.get().max(found.len()));
            ids.extend(found.iter().map(|hit| hit.id));
        }
        Ok(ids.len() > hits.len() && self.largest.get() == hits.len())
    }

    async fn keep(&self, mut hits: Vec<Hit>, window: &Range<Nanos>) -> Result<(), Error> {
        hits.retain(|hit| self.seen.borrow_mut().insert(hit.id));
        let summaries = hits.iter().filter(|hit| hit.trace.is_none()).count();
        self.calls.set(self.calls.get() + summaries as u64);
        let whole = async |hit: Hit| {
            if hit.trace.is_some() {
                return Ok(hit.trace);
            }
            match self.api.trace(hit.id, window).await.map(|it| it?.trace) {
                Err(error) if error.is_oversized_trace() => {
                    self.oversized.borrow_mut().push(hit.duration);
                    Ok(None)
                }
                Ok(None) => {
                    self.lost.set(self.lost.get() + 1);
                    Ok(None)
                }
                outcome => outcome,
            }
        };
        let mut traces = std::pin::pin!(stream::iter(hits).map(whole).buffered(TRACES_AT_ONCE));
        let mut lines = Vec::new();
        while let Some(trace) = traces.try_next().await? {
            let Some(trace) = trace else { continue };
            self.spans.set(self.spans.get() + trace.spans);
            lines.extend(trace.json);
            lines.push(b'\n');
            (self.ask.progress)(&format!("{} fetched", counted(self.spans.get(), "span")));
        }
        if !lines.is_empty() {
            self.kept.borrow_mut().extend(compress(&lines));
        }
        if self.spans.get() > self.ask.max_spans.saturating_mul(MAX_OVERRUN) {
            return Err(self.api.caller.error(format!(
                "has over {} spans in a burst near {}. Take a range around it, or raise {}",
                count(self.spans.get()),
                timestamp(window.start),
                Flag::MaxSpans
            )));
        }
        Ok(())
    }
}
