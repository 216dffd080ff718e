//! OTLP as JSON, including what the specification forbids and real files hold: base64 ids, enum
//! names and snake_case keys.

use tailsight_model::time::Unit;
use tailsight_model::{
    NewSpan, Recording, ResourceId, SpanId, SpanKind, Status, Sym, TraceId, Value,
};

use super::{Sink, usual_json};
use crate::ReadError;
use crate::format::Format;
use crate::ids::span_id;
use crate::input::Input;
use crate::json::members::{self, first_key};
use crate::json::{Cursor, Parsed, Scalar, has_key, read_records};
use crate::sampling::add_tracestate_weight;

pub(crate) const JSON: Format = Format {
    name: "OTLP JSON",
    recognises: |head| has_spans(head) || is_other_signal(head) || is_tempo_search(head),
    read: |input, _, recording| read(input, recording),
};

/// The collector's and its snake_case twin, Tempo v1's, Tempo v2's and Jaeger v3's.
const ENVELOPE: &[&str] = &["resourceSpans", "resource_spans", "batches", "trace", "result"];
const MAX_ENVELOPE_DEPTH: usize = 4;

fn has_spans(head: &[u8]) -> bool {
    let keys = ["resourceSpans", "resource_spans", "scopeSpans", "instrumentationLibrarySpans"];
    keys.iter().any(|key| has_key(head, key))
}

/// Traces may follow any number of these lines.
fn is_other_signal(head: &[u8]) -> bool {
    matches!(first_key(head), Some(b"resourceMetrics" | b"resourceLogs"))
}

fn is_tempo_search(head: &[u8]) -> bool {
    let keys = ["rootServiceName", "spanSet", "spanSets", "inspectedBytes", "completedJobs"];
    matches!(first_key(head), Some(b"traces" | b"metrics"))
        && has_key(head, "traces")
        && keys.iter().any(|key| has_key(head, key))
}

fn read(input: &mut Input, recording: &mut Recording) -> Result<(), ReadError> {
    let is_known_to_be_traces = has_spans(input.head());
    if !is_known_to_be_traces && is_tempo_search(input.head()) {
        return Err(input.unusable(
            "this is a Tempo search reply, which holds summaries, not traces. Fetch each traceID \
             from /api/traces/ID and pass those files",
        ));
    }
    let spans_before = recording.log.spans_read;
    read_records(input, ENVELOPE, recording, |cursor, chunk, piece| {
        read_record(cursor, &mut Sink { piece, source: chunk.source, place: &|at| chunk.place(at) })
    })?;
    if !is_known_to_be_traces && recording.log.spans_read == spans_before {
        return Err(input.unusable(super::NO_SPANS));
    }
    Ok(())
}

pub(super) fn read_record(cursor: &mut Cursor, sink: &mut Sink) -> Parsed {
    Reader { sink }.record(cursor, 0)
}

struct Reader<'a, 'sink> {
    sink: &'a mut Sink<'sink>,
}

impl Reader<'_, '_> {
    /// An envelope, or one resource with its spans.
    fn record<'j>(&mut self, cursor: &mut Cursor<'j>, depth: usize) -> Parsed {
        let mut resource = None;
        // Spans that come before their resource wait for it, so that a cut cannot part the two.
        let mut waiting = Vec::new();
        cursor.object(|cursor, key| match key {
            b"resource" => self.resource(cursor).map(|id| resource = Some(id)),
            b"scopeSpans"
            | b"scope_spans"
            | b"instrumentationLibrarySpans"
            | b"instrumentation_library_spans" => match resource {
                Some(resource) => self.scopes(cursor, resource),
                None => {
                    waiting.push(cursor.clone());
                    cursor.skip()
                }
            },
            _ if depth < MAX_ENVELOPE_DEPTH && ENVELOPE.iter().any(|k| k.as_bytes() == key) => {
                match cursor.peek() {
                    Some(b'[') => cursor.array(|cursor| self.record(cursor, depth + 1)),
                    _ => self.record(cursor, depth + 1),
                }
            }
            _ => cursor.skip(),
        })?;
        for mut scopes in waiting {
            let resource = resource.unwrap_or_else(|| self.sink.add_resource(Vec::new()));
            self.scopes(&mut scopes, resource).inspect_err(|_| *cursor = scopes)?;
        }
        Ok(())
    }

    fn resource(&mut self, cursor: &mut Cursor) -> Parsed<ResourceId> {
        self.attributes_of(cursor).map(|attributes| self.sink.add_resource(attributes))
    }

    /// Of a resource or a scope.
    fn attributes_of(&mut self, cursor: &mut Cursor) -> Parsed<Vec<(Sym, Value)>> {
        let mut attributes = Vec::new();
        cursor.object(|cursor, key| match key {
            b"attributes" => cursor.array(|cursor| {
                attributes.extend(self.attribute(cursor)?);
                Ok(())
            }),
            _ => cursor.skip(),
        })?;
        Ok(attributes)
    }

    fn scopes(&mut self, cursor: &mut Cursor, resource: ResourceId) -> Parsed {
        cursor.array(|cursor| {
            let mut resource = resource;
            cursor.object(|cursor, key| match key {
                b"scope" => self.attributes_of(cursor).map(|attributes| {
                    resource = self.sink.scoped(resource, &attributes);
                }),
                b"spans" => cursor.array(|cursor| self.span(cursor, resource)),
                _ => cursor.skip(),
            })
        })
    }

    fn span(&mut self, cursor: &mut Cursor, resource: ResourceId) -> Parsed {
        let (at, blank) = (cursor.position(), super::blank_span(resource));
        let head = cursor.expecting(|text| usual_json::span_head(text, blank, self.sink.piece));
        let (mut span, mut trace) = (head.unwrap_or(blank), head.map(|head| head.trace));
        if head.is_some() {
            if cursor.expecting(|text| text.exactly(br#","attributes":"#)).is_some() {
                self.attributes(cursor)?;
            }
            if cursor.expecting(|text| text.exactly(br#","status":{}}"#)).is_none() {
                cursor.rest_of_object(|cursor, key| {
                    self.member(cursor, key, &mut span, &mut trace)
                })?;
            }
        } else {
            cursor.object(|cursor, key| self.member(cursor, key, &mut span, &mut trace))?;
        }
        self.sink.push_span(trace, span, at);
        Ok(())
    }

    fn member(
        &mut self,
        cursor: &mut Cursor,
        key: &[u8],
        span: &mut NewSpan,
        trace: &mut Option<TraceId>,
    ) -> Parsed {
        match key {
            b"traceId" | b"trace_id" => *trace = members::trace(cursor)?,
            b"spanId" | b"span_id" => span.id = span_id(cursor.scalar()?.bytes()),
            b"parentSpanId" | b"parent_span_id" => {
                span.parent = span_id(cursor.scalar()?.bytes());
            }
            b"name" => span.name = self.sym(cursor)?,
            b"kind" => {
                let kind = cursor.scalar()?;
                span.kind = match kind.int() {
                    Some(number) => SpanKind::from_number(number as u64),
                    None => SpanKind::from_name(kind.bytes()),
                };
            }
            b"startTimeUnixNano" | b"start_time_unix_nano" => {
                span.start = cursor.scalar()?.nanos(Unit::Nanoseconds);
            }
            b"endTimeUnixNano" | b"end_time_unix_nano" => {
                span.end = cursor.scalar()?.nanos(Unit::Nanoseconds);
            }
            b"attributes" => self.attributes(cursor)?,
            b"status" => span.status = status(cursor)?,
            b"traceState" | b"trace_state" => {
                add_tracestate_weight(self.sink.piece, cursor.scalar()?.bytes());
            }
            b"events" => cursor.array(|cursor| self.event(cursor))?,
            b"links" => cursor.array(|cursor| self.link(cursor))?,
            _ => cursor.skip()?,
        }
        Ok(())
    }

    #[inline]
    fn attributes(&mut self, cursor: &mut Cursor) -> Parsed {
        cursor.array(|cursor| {
            let attribute =
                match cursor.expecting(|text| usual_json::attribute(text, self.sink.piece)) {
                    None => self.attribute(cursor)?,
                    usual => usual,
                };
            if let Some((key, value)) = attribute {
                self.sink.piece.spans.add_attribute(key, value);
            }
            Ok(())
        })
    }

    /// `None` for arrays, maps, bytes and long text.
    fn attribute(&mut self, cursor: &mut Cursor) -> Parsed<Option<(Sym, Value)>> {
        let (mut name, mut value) = (Sym::EMPTY, None);
        cursor.object(|cursor, key| match key {
            b"key" => self.sym(cursor).map(|sym| name = sym),
            b"value" => cursor.object(|cursor, key| {
                let scalar = cursor.scalar()?;
                let typed = match key {
                    b"stringValue" | b"string_value" | b"boolValue" | b"bool_value" => {
                        scalar.value(self.sink.piece)
                    }
                    b"intValue" | b"int_value" => scalar.int().map(Value::Int),
                    b"doubleValue" | b"double_value" => scalar.float().map(Value::Float),
                    _ => None,
                };
                value = typed.or(value);
                Ok(())
            }),
            _ => cursor.skip(),
        })?;
        Ok(value.map(|value| (name, value)))
    }

    fn event(&mut self, cursor: &mut Cursor) -> Parsed {
        let (mut name, mut time) = (Sym::EMPTY, None);
        cursor.object(|cursor, key| match key {
            b"name" => self.sym(cursor).map(|sym| name = sym),
            b"timeUnixNano" | b"time_unix_nano" => {
                cursor.scalar().map(|scalar| time = scalar.nanos(Unit::Nanoseconds))
            }
            _ => cursor.skip(),
        })?;
        self.sink.add_event(name, time);
        Ok(())
    }

    fn link(&mut self, cursor: &mut Cursor) -> Parsed {
        let (mut trace, mut span) = (None, SpanId::NONE);
        cursor.object(|cursor, key| match key {
            b"traceId" | b"trace_id" => members::trace(cursor).map(|id| trace = id),
            b"spanId" | b"span_id" => cursor.scalar().map(|id| span = span_id(id.bytes())),
            _ => cursor.skip(),
        })?;
        if let Some(trace) = trace {
            self.sink.piece.spans.add_link(trace, span);
        }
        Ok(())
    }

    #[inline]
    fn sym(&mut self, cursor: &mut Cursor) -> Parsed<Sym> {
        Ok(self.sink.piece.strings.intern_bytes(cursor.scalar()?.bytes()))
    }
}

fn status(cursor: &mut Cursor) -> Parsed<Status> {
    let mut code = Scalar::Null;
    cursor.object(|cursor, key| match key {
        b"code" => cursor.scalar().map(|scalar| code = scalar),
        _ => cursor.skip(),
    })?;
    let failed = matches!(code.bytes(), b"2" | b"STATUS_CODE_ERROR" | b"ERROR" | b"Error");
    Ok(if failed { Status::Failed } else { Status::Ok })
}
