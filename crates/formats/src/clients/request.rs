//! One request as a load generator timed it, and the span that it becomes.

use tailsight_model::time::to_ms;
use tailsight_model::{
    Nanos, NewSpan, Origin, Recording, ResourceId, Role, SpanId, SpanKind, StageKind, Status,
    TraceId, Value, vocabulary,
};

pub(super) static AT_THE_CLIENT: Role =
    Role::new(Some(StageKind::Other), Origin::Observed, "the load generator's own clock");

#[derive(Default)]
pub(super) struct ClientRequest {
    /// As the server would report it.
    pub id: Option<String>,
    /// Tells apart requests that have no id and start together.
    pub serial: u64,
    pub start: Option<Nanos>,
    pub latency: Option<Nanos>,
    pub ttft: Option<Nanos>,
    pub stall: Option<Nanos>,
    pub input_tokens: Option<i64>,
    pub output_tokens: Option<i64>,
    pub status: Status,
}

/// The group of a failure that was not timed. It counts, but not as a fast request among the others.
pub(crate) fn untimed_failure(name: &str) -> String {
    format!("{name} (failed, not timed)")
}

impl ClientRequest {
    /// Pushes the request into the group `name`, with any attributes that are pending.
    pub(super) fn push(&self, recording: &mut Recording, name: &str, resource: ResourceId) {
        let is_untimed_failure = self.latency.is_none() && self.status != Status::Ok;
        let (name, latency) = match is_untimed_failure {
            true => (&*untimed_failure(name), Some(0)),
            false => (name, self.latency),
        };
        let within = |length: Option<Nanos>| {
            let length = length.filter(|length| (0..=latency.unwrap_or(0)).contains(length))?;
            Some(Value::Float(to_ms(length)))
        };
        let tokens = |count: Option<i64>| count.filter(|&count| count > 0).map(Value::Int);
        let id = self.id.as_deref().unwrap_or_default();
        let attributes = [
            (
                vocabulary::REQUEST_ID[0],
                self.id.as_ref().and_then(|id| recording.text_value(id.as_bytes())),
            ),
            (vocabulary::TTFT_MS, within(self.ttft.filter(|&ttft| ttft > 0))),
            (vocabulary::STALL_MS, within(self.stall)),
            (vocabulary::INPUT_TOKENS[0], tokens(self.input_tokens)),
            (vocabulary::OUTPUT_TOKENS[0], tokens(self.output_tokens)),
        ];
        for (key, value) in attributes {
            value.into_iter().for_each(|value| recording.add_attribute(key, value));
        }
        // From the content alone, so that a second copy of the file gives duplicates.
        let identity = format!("{id} {} {:?} {latency:?}", self.serial, self.start);
        let span = NewSpan {
            trace: TraceId::hashed(identity.as_bytes()),
            id: SpanId::hashed(identity.as_bytes()),
            parent: SpanId::NONE,
            name: recording.strings.intern(name),
            resource,
            start: self.start,
            end: self.start.zip(latency).and_then(|(start, length)| start.checked_add(length)),
            kind: SpanKind::Server,
            status: self.status,
            role: Some(&AT_THE_CLIENT),
        };
        recording.push(&span);
    }
}
