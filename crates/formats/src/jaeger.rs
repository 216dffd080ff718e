//! Jaeger's v1 JSON, as its query API and the UI's download button write it.

use foldhash::HashMap;
use tailsight_model::time::Unit;
use tailsight_model::{
    NewSpan, Recording, Repair, ResourceId, SpanId, SpanKind, TraceId, Value, vocabulary,
};

use crate::ReadError;
use crate::chunks::Chunk;
use crate::format::Format;
use crate::ids::span_id;
use crate::input::Input;
use crate::json::members::{self, has_member};
use crate::json::{Cursor, Layout, Parsed, Scalar, has_key};
use crate::skipped::skip_span;
use crate::tags::{apply_field_tag, event_name};

pub(crate) const FORMAT: Format = Format {
    name: "Jaeger JSON",
    recognises: |head| has_traces(head) || has_lone_spans(head) || empty_reply(head).is_some(),
    read: |input, _, recording| read(input, recording),
};

const LAYOUT: Layout =
    Layout { envelope: &["data"], openings: &[&["traceID", "spans"]], telltale_key: None };
const MAX_QUOTED_CHARS: usize = 200;

fn has_spans(head: &[u8]) -> bool {
    has_key(head, "spanID") && has_key(head, "operationName")
}

fn has_traces(head: &[u8]) -> bool {
    has_spans(head) && has_member(head, "spans", &["[", "{"])
}

/// Spans outside any trace object, each with its process, as Jaeger stores them.
fn has_lone_spans(head: &[u8]) -> bool {
    has_spans(head)
        && !has_traces(head)
        && has_member(head, "process", &["{"])
        && has_key(head, "serviceName")
}

/// If `head` starts with an API reply that holds no trace, what to tell the user.
fn empty_reply(head: &[u8]) -> Option<String> {
    let (mut error, mut has_total, mut has_errors, mut has_more) = (None, false, false, false);
    let reply = Cursor::new(head, 0).object(|cursor, key| match key {
        b"data" => cursor.array(|cursor| cursor.skip().map(|()| has_more = true)),
        b"errors" => {
            has_errors = true;
            cursor.array(|cursor| {
                cursor.object(|cursor, key| match key {
                    b"msg" => cursor.scalar().map(|text| error = Some(quoted(&text))),
                    _ => cursor.skip(),
                })
            })
        }
        b"total" | b"limit" | b"offset" => cursor.skip().map(|()| has_total = true),
        _ => cursor.skip().map(|()| has_more = true),
    });
    if reply.is_err() || has_more || has_member(head, "data", &["{"]) {
        return None;
    }
    let fault = match error {
        Some(error) => format!("Jaeger replied with the error {error} and no traces"),
        None if has_total && has_errors => "Jaeger's reply holds no traces".to_owned(),
        None => return None,
    };
    Some(format!("{fault}. Check the service, trace id and time range, and fetch it again"))
}

fn quoted(text: &Scalar) -> String {
    let text: String =
        String::from_utf8_lossy(text.bytes()).chars().take(MAX_QUOTED_CHARS).collect();
    format!("{text:?}")
}

fn read(input: &mut Input, recording: &mut Recording) -> Result<(), ReadError> {
    if let Some(message) = empty_reply(input.head()).filter(|_| !has_spans(input.head())) {
        return Err(input.unusable(message));
    }
    let has_lone_spans = has_lone_spans(input.head());
    LAYOUT.read(input, recording, |cursor, chunk, piece| {
        let mut reader = Reader { chunk, piece };
        match has_lone_spans {
            true => reader.span(cursor, &Trace::default()),
            false => reader.record(cursor, false),
        }
    })
}

/// What the spans of one trace object refer to.
#[derive(Default)]
struct Trace<'json> {
    id: Option<TraceId>,
    processes: HashMap<&'json [u8], ResourceId>,
}

#[derive(Default)]
struct Reference {
    /// `None` for the span's own trace.
    trace: Option<TraceId>,
    span: SpanId,
    follows: bool,
}

struct Tag<'json> {
    key: Scalar<'json>,
    type_name: Scalar<'json>,
    value: Scalar<'json>,
}

struct Reader<'a> {
    chunk: &'a Chunk,
    piece: &'a mut Recording,
}

impl Reader<'_> {
    /// A reply, one of its traces or one of its errors.
    fn record(&mut self, cursor: &mut Cursor, is_nested: bool) -> Parsed {
        let mut trace = Trace::default();
        // The processes usually follow the spans. Reading the spans last also drops a torn trace
        // whole, where half of it would pass for a request with a gap.
        let mut spans = None;
        cursor.object(|cursor, key| match key {
            b"data" | b"errors" if !is_nested => match cursor.peek() {
                Some(b'[') => cursor.array(|cursor| self.record(cursor, true)),
                _ => self.record(cursor, true),
            },
            b"traceID" => members::trace(cursor).map(|id| trace.id = id),
            b"processes" => cursor.object(|cursor, id| {
                trace.processes.insert(id, self.process(cursor)?);
                Ok(())
            }),
            b"spans" => {
                spans = Some(cursor.clone());
                cursor.skip()
            }
            b"msg" => cursor.scalar().map(|text| {
                self.piece.log.problem(self.chunk.source, || {
                    let error = quoted(&text);
                    format!("Jaeger's reply has the error {error}. Fetch the missing traces again")
                });
            }),
            _ => cursor.skip(),
        })?;
        let Some(mut spans) = spans else { return Ok(()) };
        let parsed = spans.array(|cursor| {
            let start = cursor.clone();
            self.span(cursor, &trace).or_else(|_| {
                self.skip_span(cursor.position(), "is not valid JSON");
                *cursor = start;
                cursor.skip()
            })
        });
        parsed.inspect_err(|_| *cursor = spans)
    }

    fn process(&mut self, cursor: &mut Cursor) -> Parsed<ResourceId> {
        let mut attributes = Vec::new();
        cursor.object(|cursor, key| match key {
            b"serviceName" => {
                let key = self.piece.strings.intern(vocabulary::SERVICE);
                let name = self.piece.strings.intern_bytes(cursor.scalar()?.bytes());
                attributes.insert(0, (key, Value::Text(name)));
                Ok(())
            }
            b"tags" => tags(cursor, |tag| {
                if let Some(value) = tag.typed_value(self.piece) {
                    attributes.push((self.piece.strings.intern_bytes(tag.key.bytes()), value));
                }
            }),
            _ => cursor.skip(),
        })?;
        Ok(self.piece.add_described_resource(self.chunk.source, attributes))
    }

    fn span(&mut self, cursor: &mut Cursor, trace: &Trace) -> Parsed {
        let at = cursor.position();
        let mut span = NewSpan::default();
        let (mut trace_id, mut duration, mut resource) = (None, None, None);
        let (mut references, mut legacy_parent) = (Vec::new(), SpanId::NONE);
        cursor.object(|cursor, key| {
            match key {
                b"traceID" => trace_id = members::trace(cursor)?,
                b"spanID" => span.id = span_id(cursor.scalar()?.bytes()),
                b"parentSpanID" => legacy_parent = span_id(cursor.scalar()?.bytes()),
                b"operationName" => {
                    span.name = self.piece.strings.intern_bytes(cursor.scalar()?.bytes());
                }
                b"startTime" => span.start = cursor.scalar()?.nanos(Unit::Microseconds),
                b"duration" => duration = cursor.scalar()?.nanos(Unit::Microseconds),
                b"references" => {
                    cursor.array(|cursor| reference(cursor).map(|found| references.push(found)))?;
                }
                b"processID" => {
                    resource = resource.or(trace.processes.get(cursor.scalar()?.bytes()).copied());
                }
                b"process" if cursor.peek() == Some(b'{') => resource = Some(self.process(cursor)?),
                b"tags" => tags(cursor, |tag| self.span_tag(&tag, &mut span))?,
                b"logs" => cursor.array(|cursor| self.log(cursor))?,
                _ => cursor.skip()?,
            }
            Ok(())
        })?;
        let Some(trace_id) = trace_id.or(trace.id) else {
            self.skip_span(at, "has no traceID");
            return Ok(());
        };
        span.trace = trace_id;
        span.end = span.start.zip(duration).and_then(|(start, length)| start.checked_add(length));
        span.resource = resource.unwrap_or_else(|| self.unknown_process(at));
        if references.iter().all(|reference| reference.span != legacy_parent) {
            references.push(Reference { span: legacy_parent, ..Reference::default() });
        }
        self.relate(&mut span, references);
        self.piece.push(&span);
        Ok(())
    }

    /// Makes one reference the parent, and the others links.
    fn relate(&mut self, span: &mut NewSpan, mut references: Vec<Reference>) {
        references.retain(|reference| !reference.span.is_none());
        let parent = (references.iter().enumerate())
            .filter(|(_, reference)| reference.trace.is_none_or(|trace| trace == span.trace))
            .min_by_key(|(_, reference)| reference.follows);
        if let Some((idx, _)) = parent {
            let parent = references.remove(idx);
            span.parent = parent.span;
            if parent.follows {
                span.kind = SpanKind::Detached;
            }
        }
        for link in references {
            self.piece.spans.add_link(link.trace.unwrap_or(span.trace), link.span);
        }
    }

    fn span_tag(&mut self, tag: &Tag, span: &mut NewSpan) {
        if !apply_field_tag(tag.key.bytes(), &tag.value, span, self.piece)
            && let Some(value) = tag.typed_value(self.piece)
        {
            let key = self.piece.strings.intern_bytes(tag.key.bytes());
            self.piece.spans.add_attribute(key, value);
        }
    }

    fn log(&mut self, cursor: &mut Cursor) -> Parsed {
        let (mut name, mut time) = (Scalar::Null, None);
        cursor.object(|cursor, key| match key {
            b"timestamp" => cursor.scalar().map(|scalar| time = scalar.nanos(Unit::Microseconds)),
            b"fields" => tags(cursor, |field| match field.key.bytes() {
                b"event" => name = field.value,
                b"message" if name == Scalar::Null => name = field.value,
                _ => {}
            }),
            _ => cursor.skip(),
        })?;
        if let Some(time) = time {
            let name = event_name(&name, self.piece);
            self.piece.spans.add_event(name, time);
        }
        Ok(())
    }

    fn unknown_process(&mut self, at: usize) -> ResourceId {
        self.piece.log.repaired(Repair::BadValue, self.chunk.source, || {
            format!(
                "{}: a span's process is not in its trace, so it has no service. Export the trace \
                 with its `processes`",
                self.chunk.place(at)
            )
        });
        self.piece.add_described_resource(self.chunk.source, Vec::new())
    }

    fn skip_span(&mut self, at: usize, fault: &str) {
        skip_span(self.piece, self.chunk.source, || self.chunk.place(at), fault);
    }
}

impl Tag<'_> {
    /// A large integer arrives as a string, and a whole float without its point.
    fn typed_value(&self, recording: &mut Recording) -> Option<Value> {
        let declared = match self.type_name.bytes() {
            b"binary" => return None,
            b"int64" => self.value.int().map(Value::Int),
            b"float64" => self.value.float().map(Value::Float),
            _ => None,
        };
        declared.or_else(|| self.value.value(recording))
    }
}

fn tags<'json>(cursor: &mut Cursor<'json>, mut each: impl FnMut(Tag<'json>)) -> Parsed {
    cursor.array(|cursor| {
        let mut tag = Tag { key: Scalar::Null, type_name: Scalar::Null, value: Scalar::Null };
        cursor.object(|cursor, key| match key {
            b"key" => cursor.scalar().map(|key| tag.key = key),
            b"type" => cursor.scalar().map(|name| tag.type_name = name),
            b"value" => cursor.scalar().map(|value| tag.value = value),
            _ => cursor.skip(),
        })?;
        each(tag);
        Ok(())
    })
}

fn reference(cursor: &mut Cursor) -> Parsed<Reference> {
    let mut reference = Reference::default();
    cursor.object(|cursor, key| match key {
        b"refType" => {
            cursor.scalar().map(|name| reference.follows = name.bytes() == b"FOLLOWS_FROM")
        }
        b"traceID" => members::trace(cursor).map(|id| reference.trace = id),
        b"spanID" => cursor.scalar().map(|id| reference.span = span_id(id.bytes())),
        _ => cursor.skip(),
    })?;
    Ok(reference)
}
