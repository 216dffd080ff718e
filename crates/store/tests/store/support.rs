//! Made-up requests, and a store with its upkeep.

use std::ops::Range;
use std::sync::Arc;

use tailsight_analysis::{Instant, KindRules, Options, Study};
use tailsight_causes::analyze_requests as analyze;
use tailsight_model::time::{MILLISECOND, SECOND};
use tailsight_model::{Nanos, NewSpan, Recording, SourceId, SpanId, SpanKind, TraceId};
use tailsight_report::Analysis;
use tailsight_store::{Batch, Query, Retention, Source, Summary, Upkeep, Writer};

/// 2026-01-01, when the requests start. They arrive much later, as a replay's do.
pub const START: Nanos = 1_767_225_600 * SECOND;
pub const HOUR: Nanos = 3600 * SECOND;
pub const ALL: Range<Nanos> = 0..Nanos::MAX;
pub const ROOMY: Retention =
    Retention { whole: 24 * HOUR, thinned: 100 * HOUR, max_bytes: 1 << 30 };

#[derive(Clone)]
pub struct Span {
    pub trace: u64,
    pub id: u64,
    pub parent: u64,
    pub name: String,
    pub times: Range<Nanos>,
}

/// The root comes last, as from an SDK.
pub fn request(trace: u64, start: Nanos, name: &str, stages: &[(&str, Nanos)]) -> Vec<Span> {
    let (mut spans, mut at) = (Vec::new(), START + start);
    for (id, &(stage, length)) in (2..).zip(stages) {
        spans.push(Span { trace, id, parent: 1, name: stage.into(), times: at..at + length });
        at += length;
    }
    spans.push(Span { trace, id: 1, parent: 0, name: name.into(), times: START + start..at });
    spans
}

/// One in fifty is slow in `tokenize`, by up to 300 ms.
pub fn traffic(traces: Range<u64>, gap: Nanos) -> Vec<Span> {
    let one = |nth: u64| {
        let noise = (nth.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as Nanos;
        let slow = if nth % 50 == 7 { noise * 18 } else { 0 };
        let stages = [("tokenize", MILLISECOND + slow), ("forward", 10 * MILLISECOND + noise / 4)];
        request(nth + 1, nth as Nanos * gap, "embed", &stages)
    };
    traces.flat_map(one).collect()
}

pub struct Fixture {
    pub writer: Arc<Writer>,
    pub upkeep: Upkeep,
    pub now: Nanos,
    pub folder: tempfile::TempDir,
}

impl Fixture {
    pub fn new(retention: Retention) -> Fixture {
        let folder = tempfile::tempdir().unwrap();
        let writer = Arc::new(Writer::open(folder.path()).unwrap());
        let upkeep = Upkeep::new(writer.clone(), retention, KindRules::default()).unwrap();
        Fixture { writer, upkeep, now: START + 1000 * HOUR, folder }
    }

    /// Says how many were new.
    pub fn send(&self, spans: &[Span]) -> u64 {
        let mut recording = Recording::default();
        let resource = recording.add_described_resource(SourceId(0), Vec::new());
        for span in spans {
            let row = NewSpan {
                trace: TraceId(span.trace.into()),
                id: SpanId(span.id),
                parent: SpanId(span.parent),
                name: recording.strings.intern(&span.name),
                resource,
                start: Some(span.times.start),
                end: Some(span.times.end),
                kind: if span.parent == 0 { SpanKind::Server } else { SpanKind::Internal },
                ..NewSpan::default()
            };
            recording.push(&row);
        }
        let batches = Batch::all_of(&recording, None);
        let appended = self.writer.append(&Vec::from_iter(&batches), self.now).unwrap();
        appended.iter().map(|it| it.new_spans).sum()
    }

    /// Lets `time` pass, and then whatever waits for quiet.
    pub fn wait(&mut self, time: Nanos) {
        for pause in [time, 11 * SECOND, 11 * SECOND, 11 * SECOND] {
            self.now += pause;
            while self.upkeep.step(self.now, drop).unwrap() {}
        }
    }

    pub fn totals(&self) -> Summary {
        self.writer.store.totals(ALL).unwrap()
    }

    pub fn analyze(&self, range: Range<Nanos>, max_spans: u64) -> Analysis {
        let [from, to] = [range.start, range.end].map(|time| Some(Instant::Wall(time)));
        let query = Query { range, max_spans, trace: None };
        let recording = self.writer.store.extract(&query).unwrap().load("store").unwrap();
        analyze(&Study::new(recording, Options { from, to, ..Options::default() }).unwrap())
    }
}
