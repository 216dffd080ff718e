//! What dialects do to spans. A span cannot be changed, so it is retired and written anew.

use tailsight_model::time::{MAX_DURATION, Unit, parse_duration, to_ms};
use tailsight_model::{
    Nanos, NewSpan, Origin, Recording, Role, SourceId, SpanId, SpanIdx, SpanKind, StageKind,
    Status, Sym, Value, vocabulary,
};

/// A stage that a dialect makes.
pub(super) struct Stage {
    pub name: &'static str,
    pub role: Role,
}

impl Stage {
    pub(super) const fn observed(name: &'static str, kind: StageKind, basis: &'static str) -> Self {
        Stage { name, role: Role::new(Some(kind), Origin::Observed, basis) }
    }

    pub(super) const fn derived(name: &'static str, kind: StageKind, basis: &'static str) -> Self {
        Stage { name, role: Role::new(Some(kind), Origin::Derived, basis) }
    }

    /// The settings of this server govern it.
    pub(super) const fn of(self, server: &'static str) -> Self {
        Stage { role: Role { server: Some(server), ..self.role }, ..self }
    }

    pub(super) const fn unobserved(name: &'static str, basis: &'static str) -> Self {
        Stage { name, role: Role::new(Some(StageKind::Unobserved), Origin::Unobserved, basis) }
    }
}

/// Writes the stages of one request, each cut to fit inside it.
pub(super) struct StageWriter {
    root: NewSpan,
    start: Nanos,
    end: Nanos,
    /// Where the last stage ended.
    at: Nanos,
    written: u64,
}

impl StageWriter {
    pub(super) fn under(root: NewSpan) -> StageWriter {
        let (start, end) = (root.start.unwrap_or(0), root.end.unwrap_or(0));
        StageWriter { root, start, end, at: start, written: 0 }
    }

    /// Leaves the next stretch to stages that exist already.
    pub(super) fn skip(&mut self, length: Nanos) {
        self.at = self.at.saturating_add(length).min(self.end);
    }

    /// A stage that starts where the last one ended.
    pub(super) fn then(&mut self, recording: &mut Recording, stage: &'static Stage, length: Nanos) {
        self.between(recording, stage, self.at, self.at.saturating_add(length));
    }

    /// A stage with the times, events and links of a span that lay deeper.
    pub(super) fn in_place_of(
        &mut self,
        recording: &mut Recording,
        stage: &'static Stage,
        span: SpanIdx,
    ) {
        let (start, end) = extent(recording, span);
        inherit_events_and_links(recording, span);
        self.between(recording, stage, start, end);
    }

    pub(super) fn between(
        &mut self,
        recording: &mut Recording,
        stage: &'static Stage,
        start: Nanos,
        end: Nanos,
    ) {
        let start = start.clamp(self.start, self.end);
        self.at = end.clamp(start, self.end);
        self.written += 1;
        let span = NewSpan {
            id: self.root.id.derived(self.written),
            parent: self.root.id,
            name: recording.strings.intern(stage.name),
            start: Some(start),
            end: Some(self.at),
            kind: SpanKind::Internal,
            status: Status::Ok,
            role: Some(&stage.role),
            ..self.root
        };
        recording.push_derived(&span);
    }
}

/// Replaces `span` by `row`, which inherits its events, links and attributes. Those in `changes`
/// win over its own.
pub(super) fn restate(
    recording: &mut Recording,
    span: SpanIdx,
    row: &NewSpan,
    changes: &[(&str, Option<Value>)],
) {
    let mut attributes: Vec<(Sym, Value)> = (changes.iter())
        .filter_map(|&(key, value)| value.map(|value| (recording.strings.intern(key), value)))
        .collect();
    let inherited: Vec<_> = (recording.spans.attributes(span))
        .filter(|(key, _)| attributes.iter().all(|(changed, _)| changed != key))
        .collect();
    attributes.extend(inherited);
    attributes.into_iter().for_each(|(key, value)| recording.spans.add_attribute(key, value));
    inherit_events_and_links(recording, span);
    recording.spans.retired[span as usize] = true;
    recording.push_derived(row);
}

/// Gives them to the next span that is pushed.
pub(super) fn inherit_events_and_links(recording: &mut Recording, span: SpanIdx) {
    let spans = &mut recording.spans;
    for event in spans.events(span).to_vec() {
        spans.add_event(event.name, event.time);
    }
    for link in spans.links(span).to_vec() {
        spans.add_link(link.to_trace, link.to_span);
    }
}

/// Marks a top-level span as no request. Its parent, if it names one, is not in the data, and
/// would make it an orphan for some request to adopt.
pub(super) fn set_aside(recording: &mut Recording, span: SpanIdx, reason: &str) {
    let row = NewSpan { parent: SpanId::NONE, ..recording.spans.row(span) };
    let reason = Value::Text(recording.strings.intern(reason));
    restate(recording, span, &row, &[(vocabulary::NOT_A_REQUEST, Some(reason))]);
}

pub(super) fn retire(recording: &mut Recording, spans: &[SpanIdx]) {
    spans.iter().for_each(|&span| recording.spans.retired[span as usize] = true);
}

/// Says something of the first file in this format, if there is one.
pub(super) fn note_on_first(recording: &mut Recording, format: &str, message: &str) {
    if let Some(source) = recording.sources.iter().position(|it| it.format == Some(format)) {
        recording.log.problem(SourceId(source as u32), || message.to_owned());
    }
}

/// The worst outcome among a request's spans.
pub(super) fn outcome(recording: &Recording, root: SpanIdx, others: &[SpanIdx]) -> Status {
    let status = |span: &SpanIdx| recording.spans.status[*span as usize];
    others.iter().map(status).fold(status(&root), Status::max)
}

pub(super) fn extent(recording: &Recording, span: SpanIdx) -> (Nanos, Nanos) {
    (recording.spans.start[span as usize], recording.spans.end[span as usize])
}

pub(super) fn attribute(recording: &Recording, span: SpanIdx, key: &str) -> Option<Value> {
    recording.spans.attribute(span, recording.strings.find(key)?)
}

pub(super) fn text<'a>(recording: &'a Recording, span: SpanIdx, key: &str) -> Option<&'a str> {
    match attribute(recording, span, key)? {
        Value::Text(text) => Some(recording.strings.get(text)),
        _ => None,
    }
}

/// The first of `keys` that holds a count.
pub(super) fn count(recording: &Recording, span: SpanIdx, keys: &[&str]) -> Option<i64> {
    let number = |key| attribute(recording, span, key)?.number(&recording.strings);
    keys.iter().copied().find_map(number).filter(|number| *number >= 0.0).map(|n| n as i64)
}

/// A number of `unit`s, unless it is negative or absurd.
pub(super) fn duration(
    recording: &Recording,
    span: SpanIdx,
    key: &str,
    unit: Unit,
) -> Option<Nanos> {
    let length = unit.times(attribute(recording, span, key)?.number(&recording.strings)?)?;
    (0..=MAX_DURATION).contains(&length).then_some(length)
}

/// A duration as Rust prints one, such as `505.264µs`.
pub(super) fn printed_duration(recording: &Recording, span: SpanIdx, key: &str) -> Option<Nanos> {
    parse_duration(text(recording, span, key)?.trim_matches('"')).filter(|&n| n <= MAX_DURATION)
}

pub(super) fn millis(length: Nanos) -> Value {
    Value::Float(to_ms(length))
}

/// The longest gap between two of these instants, in order of time.
pub(super) fn longest_gap(mut instants: Vec<Nanos>) -> Option<Nanos> {
    instants.sort_unstable();
    instants.windows(2).map(|pair| pair[1] - pair[0]).max()
}
