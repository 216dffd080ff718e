//! One request of a server's log, and the spans that it becomes.

use tailsight_model::time::MAX_DURATION;
use tailsight_model::{
    Clock, Nanos, NewSpan, Origin, Pool, Recording, Repair, Resource, Role, SpanId, SpanIdx,
    SpanKind, StageKind, Status, TraceId, Value, vocabulary,
};

use crate::chunks::Chunk;
use crate::dialects::rewrite::{Stage, StageWriter, millis};

pub(super) const CACHED_TOKENS: &str = "gen_ai.usage.cache_read.input_tokens";
pub(super) const WORKER: &str = "worker.id";
/// On the request, to split a report by.
pub(super) const WORKER_KEYS: [&str; 2] = ["prefill_worker", "decode_worker"];

static LOGGED: Role = Role::new(Some(StageKind::Other), Origin::Derived, "the server's own log");

/// In turn from the request's start, each with its length.
pub(super) type Stages = Vec<(&'static Stage, Nanos)>;

#[derive(Default)]
pub(super) struct Logged {
    pub service: &'static str,
    pub name: &'static str,
    pub id: Option<String>,
    /// Requests with the same are of one trace. Without it, each has its own.
    pub trace: Option<String>,
    pub start: Nanos,
    pub clock: Clock,
    /// The worker that did all of it, or the host whose clock it is.
    pub instance: String,
    /// Of prefill and of decode.
    pub workers: [Option<String>; 2],
    pub stages: Stages,
    pub ttft: Option<Nanos>,
    pub status: Status,
    pub model: Option<String>,
    /// Input, cached and output.
    pub tokens: [Option<i64>; 3],
}

impl Logged {
    pub(super) fn push(&self, chunk: &Chunk, piece: &mut Recording) {
        let mut text = |text: &Option<String>| piece.text_value(text.as_ref()?.as_bytes());
        let (id, model) = (text(&self.id), text(&self.model));
        let workers = self.workers.each_ref().map(text);
        let [input, cached, output] = self.tokens.map(|it| it.filter(|&n| n >= 0).map(Value::Int));
        let attributes = [
            (vocabulary::REQUEST_ID[0], id),
            (vocabulary::MODEL[0], model),
            (vocabulary::TTFT_MS, self.ttft.map(millis)),
            (vocabulary::INPUT_TOKENS[0], input),
            (CACHED_TOKENS, cached),
            (vocabulary::OUTPUT_TOKENS[0], output),
            (WORKER_KEYS[0], workers[0]),
            (WORKER_KEYS[1], workers[1]),
        ];
        for (key, value) in attributes {
            value.into_iter().for_each(|value| piece.add_attribute(key, value));
        }
        let [service, instance, name] =
            [self.service, &self.instance, self.name].map(|text| piece.strings.intern(text));
        let (source, clock) = (chunk.source, self.clock);
        // From the content alone, so that a second copy of the file gives duplicates.
        let identity = format!("{} {:?} {}", self.name, self.id, self.start);
        let root = NewSpan {
            trace: TraceId::hashed(self.trace.as_ref().unwrap_or(&identity).as_bytes()),
            id: SpanId::hashed(identity.as_bytes()),
            parent: SpanId::NONE,
            name,
            resource: piece.add_resource(Resource {
                source,
                service,
                instance,
                clock,
                attributes: Vec::new(),
            }),
            start: Some(self.start),
            end: self.start.checked_add(total(&self.stages)),
            kind: SpanKind::Server,
            status: self.status,
            role: Some(&LOGGED),
        };
        if piece.push(&root).is_some() {
            write_stages(piece, root, &self.stages, workers);
        }
    }
}

pub(super) fn total(stages: &[(&'static Stage, Nanos)]) -> Nanos {
    stages.iter().fold(0, |sum, stage| sum.saturating_add(stage.1))
}

pub(super) fn are_plausible(stages: &Stages) -> bool {
    !stages.is_empty() && stages.iter().all(|stage| (0..=MAX_DURATION).contains(&stage.1))
}

/// `workers` are of prefill and of decode.
pub(super) fn write_stages(
    recording: &mut Recording,
    root: NewSpan,
    stages: &Stages,
    workers: [Option<Value>; 2],
) {
    let mut writer = StageWriter::under(root);
    for &(stage, length) in stages {
        let worker = stage.role.pool.and_then(|pool| workers[usize::from(pool == Pool::Decode)]);
        worker.into_iter().for_each(|worker| recording.add_attribute(WORKER, worker));
        writer.then(recording, stage, length);
    }
}

pub(super) fn is_logged(recording: &Recording, span: SpanIdx, service: &str) -> bool {
    recording.spans.role(span).is_some()
        && recording.strings.get(recording.resource_of(span).service) == service
}

/// `advice` says what is wrong with the record at `at`, and what to do.
pub(super) fn skip(chunk: &Chunk, at: usize, piece: &mut Recording, advice: &str) {
    piece.log.repaired(Repair::BadRecord, chunk.source, || {
        format!("line {}: a request was skipped, since {advice}", chunk.line(at))
    });
}
