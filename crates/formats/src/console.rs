//! What OpenTelemetry Python's `ConsoleSpanExporter` prints, amid a program's other output.

use memchr::memmem;
use tailsight_model::{Nanos, NewSpan, Recording, SpanId, SpanKind, Status, Sym, TraceId, Value};

use crate::chunks::Chunk;
use crate::format::Format;
use crate::ids::span_id;
use crate::json::members::{self, has_member};
use crate::json::{Cursor, Layout, Parsed, Scalar, has_key};
use crate::parse_timestamp;
use crate::sampling::add_tracestate_weight;
use crate::skipped::skip_span;

pub(crate) const FORMAT: Format = Format {
    name: "OpenTelemetry console",
    recognises: |head| {
        has_member(head, "context", &["{"])
            && has_member(head, "span_id", &["\"0x"])
            && ["parent_id", "start_time"].iter().all(|key| has_key(head, key))
// MLflow 2 wrote its spans much like this.
&& crate::exports::recognise(head).is_none()
    },
    read: |input, _, recording| LAYOUT.read(input, recording, record),
};

const LAYOUT: Layout =
    Layout { envelope: &[], openings: &[&["name", "context"]], telltale_key: Some("parent_id") };

struct Context<'json> {
    trace: Option<TraceId>,
    span: SpanId,
    state: Scalar<'json>,
}

const NO_CONTEXT: Context = Context { trace: None, span: SpanId::NONE, state: Scalar::Null };

/// A span, or any other object: metrics, a log record or the program's own.
fn record(cursor: &mut Cursor, chunk: &Chunk, piece: &mut Recording) -> Parsed {
    let at = cursor.position();
    let mut span = NewSpan::default();
    let (mut context, mut resource) = (NO_CONTEXT, Vec::new());
    let (mut has_parent_key, mut has_start_key) = (false, false);
    cursor.object(|cursor, key| {
        match key {
            b"name" => span.name = piece.strings.intern_bytes(cursor.scalar()?.bytes()),
            b"context" => context = read_context(cursor)?,
            b"kind" => span.kind = SpanKind::from_name(cursor.scalar()?.bytes()),
            b"parent_id" => {
                (span.parent, has_parent_key) = (span_id(cursor.scalar()?.bytes()), true)
            }
            b"start_time" => (span.start, has_start_key) = (time(cursor)?, true),
            b"end_time" => span.end = time(cursor)?,
            b"status" => cursor.object(|cursor, key| {
                if cursor.scalar()?.bytes() == b"ERROR" && key == b"status_code" {
                    span.status = Status::Failed;
                }
                Ok(())
            })?,
            b"attributes" => cursor.object(|cursor, key| {
                if let Some((key, value)) = members::attribute(cursor, key, piece)? {
                    piece.spans.add_attribute(key, value);
                }
                Ok(())
            })?,
            b"events" => cursor.array(|cursor| event(cursor, piece))?,
            b"links" => cursor.array(|cursor| link(cursor, piece))?,
            b"resource" => resource = resource_attributes(cursor, piece)?,
            _ => cursor.skip()?,
        }
        Ok(())
    })?;
    match context.trace {
        _ if !(has_parent_key && has_start_key) => piece.spans.discard_pending(),
        None => skip_span(piece, chunk.source, || chunk.place(at), "has no trace_id"),
        Some(trace) => {
            add_weight(context.state.bytes(), piece);
            let resource = piece.add_described_resource(chunk.source, resource);
            piece.push(&NewSpan { trace, id: context.span, resource, ..span });
        }
    }
    Ok(())
}

fn read_context<'json>(cursor: &mut Cursor<'json>) -> Parsed<Context<'json>> {
    let mut context = NO_CONTEXT;
    cursor.object(|cursor, key| match key {
        b"trace_id" => members::trace(cursor).map(|id| context.trace = id),
        b"span_id" => cursor.scalar().map(|id| context.span = span_id(id.bytes())),
        b"trace_state" => cursor.scalar().map(|state| context.state = state),
        _ => cursor.skip(),
    })?;
    Ok(context)
}

/// The state is a Python repr, such as `['{key=ot, value=th:c}']`.
fn add_weight(state: &[u8], piece: &mut Recording) {
    const ENTRY: &[u8] = b"{key=ot, value=";
    if let Some(at) = memmem::find(state, ENTRY)
        && let Some(value) = state[at + ENTRY.len()..].split(|&byte| byte == b'}').next()
    {
        add_tracestate_weight(piece, &[b"ot=", value].concat());
    }
}

/// Old SDKs put the attributes directly in the resource.
fn resource_attributes(cursor: &mut Cursor, piece: &mut Recording) -> Parsed<Vec<(Sym, Value)>> {
    let mut attributes = Vec::new();
    let mut add = |cursor: &mut Cursor, key: &[u8]| {
        members::attribute(cursor, key, piece).map(|attribute| attributes.extend(attribute))
    };
    cursor.object(|cursor, key| match key {
        b"attributes" => cursor.object(&mut add),
        b"schema_url" => cursor.skip(),
        _ => add(cursor, key),
    })?;
    Ok(attributes)
}

fn event(cursor: &mut Cursor, piece: &mut Recording) -> Parsed {
    let (mut name, mut timestamp) = (Scalar::Null, None);
    cursor.object(|cursor, key| match key {
        b"name" => cursor.scalar().map(|text| name = text),
        b"timestamp" => time(cursor).map(|time| timestamp = time),
        _ => cursor.skip(),
    })?;
    if let Some(timestamp) = timestamp {
        piece.spans.add_event(piece.strings.intern_bytes(name.bytes()), timestamp);
    }
    Ok(())
}

fn link(cursor: &mut Cursor, piece: &mut Recording) -> Parsed {
    cursor.object(|cursor, key| match key {
        b"context" => read_context(cursor).map(|context| {
            if let Some(trace) = context.trace {
                piece.spans.add_link(trace, context.span);
            }
        }),
        _ => cursor.skip(),
    })
}

fn time(cursor: &mut Cursor) -> Parsed<Option<Nanos>> {
    Ok(str::from_utf8(cursor.scalar()?.bytes()).ok().and_then(parse_timestamp))
}
