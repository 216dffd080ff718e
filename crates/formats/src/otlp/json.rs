//! OTLP as JSON, including what the specification forbids and real files hold: base64 ids, enum
//! names and snake_case keys.

use tailsight_model::time::Unit;
use tailsight_model::{NewSpan, Recording, Repair, SpanId, SpanKind, Status, Sym, Value};

use crate::chunks::Chunk;
use crate::format::Format;
use crate::ids::{span_id, trace_id};
use crate::json::{Cursor, Parsed, Scalar, has_key, read_records};
use crate::sampling::add_tracestate_weight;

pub(crate) const JSON: Format = Format {
    name: "OTLP JSON",
    recognises: |head| {
        let keys = ["resourceSpans", "resource_spans", "scopeSpans", "instrumentationLibrarySpans"];
        keys.iter().any(|key| has_key(head, key))
    },
    read: |input, _, recording| {
        read_records(input, ENVELOPE, recording, |cursor, chunk, piece| {
            Reader { chunk, piece }.record(cursor, 0)
        })
    },
};

/// The collector's and its snake_case twin, Tempo v1's, Tempo v2's and Jaeger v3's.
const ENVELOPE: &[&str] = &["resourceSpans", "resource_spans", "batches", "trace", "result"];
const MAX_ENVELOPE_DEPTH: usize = 4;

struct Reader<'a> {
    chunk: &'a Chunk,
    piece: &'a mut Recording,
}

impl Reader<'_> {
    /// An envelope, or one resource with its spans.
    fn record(&mut self, cursor: &mut Cursor, depth: usize) -> Parsed {
        let mut attributes = Vec::new();
        let mut first_span = None;
        let parsed = cursor.object(|cursor, key| match key {
            b"resource" => cursor.object(|cursor, key| match key {
                b"attributes" => cursor.array(|cursor| {
                    attributes.extend(self.attribute(cursor)?);
                    Ok(())
                }),
                _ => cursor.skip(),
            }),
            b"scopeSpans"
            | b"scope_spans"
            | b"instrumentationLibrarySpans"
            | b"instrumentation_library_spans" => {
                first_span.get_or_insert(self.piece.spans.len());
                cursor.array(|cursor| self.scope(cursor))
            }
            _ if depth < MAX_ENVELOPE_DEPTH && ENVELOPE.iter().any(|k| k.as_bytes() == key) => {
                match cursor.peek() {
                    Some(b'[') => cursor.array(|cursor| self.record(cursor, depth + 1)),
                    _ => self.record(cursor, depth + 1),
                }
            }
            _ => cursor.skip(),
        });
        // The resource may follow its spans; and those before a fault are kept.
        if let Some(first_span) = first_span {
            let resource = self.piece.add_described_resource(self.chunk.source, attributes);
            self.piece.spans.resource[first_span..].fill(resource);
        }
        parsed
    }

    fn scope(&mut self, cursor: &mut Cursor) -> Parsed {
        cursor.object(|cursor, key| match key {
            b"spans" => cursor.array(|cursor| self.span(cursor)),
            _ => cursor.skip(),
        })
    }

    fn span(&mut self, cursor: &mut Cursor) -> Parsed {
        let at = cursor.position();
        let mut span = NewSpan::default();
        let mut trace = None;
        cursor.object(|cursor, key| {
            match key {
                b"traceId" | b"trace_id" => {
                    let text = cursor.scalar()?;
                    trace = (!text.bytes().is_empty()).then(|| trace_id(text.bytes()));
                }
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
                b"attributes" => cursor.array(|cursor| {
                    if let Some((key, value)) = self.attribute(cursor)? {
                        self.piece.spans.add_attribute(key, value);
                    }
                    Ok(())
                })?,
                b"status" => span.status = status(cursor)?,
                b"traceState" | b"trace_state" => {
                    add_tracestate_weight(self.piece, cursor.scalar()?.bytes());
                }
                b"events" => cursor.array(|cursor| self.event(cursor))?,
                b"links" => cursor.array(|cursor| self.link(cursor))?,
                _ => cursor.skip()?,
            }
            Ok(())
        })?;
        match trace {
            Some(trace) => super::push_span(self.piece, NewSpan { trace, ..span }),
            None => {
                self.piece.spans.discard_pending();
                self.piece.log.repaired(Repair::BadRecord, self.chunk.source, || {
                    format!("{}: a span without a traceId was skipped", self.chunk.place(at))
                });
            }
        }
        Ok(())
    }

    /// `None` for arrays, maps, bytes and long text.
    #[inline]
    fn attribute(&mut self, cursor: &mut Cursor) -> Parsed<Option<(Sym, Value)>> {
        let (mut name, mut value) = (Sym::EMPTY, None);
        cursor.object(|cursor, key| match key {
            b"key" => self.sym(cursor).map(|sym| name = sym),
            b"value" => cursor.object(|cursor, key| {
                let scalar = cursor.scalar()?;
                let typed = match key {
                    b"stringValue" | b"string_value" | b"boolValue" | b"bool_value" => {
                        scalar.value(self.piece)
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
        if let Some(time) = time {
            self.piece.spans.add_event(name, time);
        }
        Ok(())
    }

    fn link(&mut self, cursor: &mut Cursor) -> Parsed {
        let (mut trace, mut span) = (None, SpanId::NONE);
        cursor.object(|cursor, key| match key {
            b"traceId" | b"trace_id" => {
                cursor.scalar().map(|id| trace = Some(trace_id(id.bytes())))
            }
            b"spanId" | b"span_id" => cursor.scalar().map(|id| span = span_id(id.bytes())),
            _ => cursor.skip(),
        })?;
        if let Some(trace) = trace {
            self.piece.spans.add_link(trace, span);
        }
        Ok(())
    }

    #[inline]
    fn sym(&mut self, cursor: &mut Cursor) -> Parsed<Sym> {
        Ok(self.piece.strings.intern_bytes(cursor.scalar()?.bytes()))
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
