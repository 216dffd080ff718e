//! OTLP's trace messages in protobuf. Field numbers are those of `opentelemetry/proto/trace/v1`.

use tailsight_model::{Repair, ResourceId, SpanId, SpanKind, Status, Sym, TraceId, Value};

use super::Sink;
use super::wire::Field::{Bytes, Fixed64, Torn, Varint};
use super::wire::{Broken, fields};
use crate::sampling::add_tracestate_weight;

/// `scope_spans`, and the `instrumentation_library_spans` that it replaced.
const SCOPES: [u64; 2] = [2, 1000];
const STATUS_CODE_ERROR: u64 = 2;
const TEMPO_PARTIAL: u64 = 1;

/// Reads an export request or a Tempo reply. Whole spans before a fault are kept.
pub(super) fn read_body(body: &[u8], sink: &mut Sink) -> Result<(), Broken> {
    Reader { sink, body }.resources(body, true)
}

/// Whether a body, which may be cut short, holds a span.
pub(super) fn has_span(body: &[u8]) -> bool {
    let in_resource = |resource| {
        let mut items = nested(resource, &SCOPES).flat_map(|scope| nested(scope, &[2]));
        items.any(|item| {
            let has_id =
                fields(item).any(|field| matches!(field, Ok((1, Bytes(id))) if id.len() == 16));
            has_id && is_span(item) == Ok(true)
        })
    };
    nested(body, &[1]).any(|outer| in_resource(outer) || nested(outer, &[1]).any(in_resource))
}

/// The messages in the fields with these numbers, up to the first fault.
fn nested<'a>(message: &'a [u8], numbers: &'a [u64]) -> impl Iterator<Item = &'a [u8]> {
    fields(message).filter_map(|field| match field {
        Ok((number, Bytes(inner) | Torn(inner))) if numbers.contains(&number) => Some(inner),
        _ => None,
    })
}

/// Metrics and log records sit at the same place in their requests as spans do. Only a span has
/// times in fields 7 and 8; without those, only a span has bytes that are not a name in field 1.
fn is_span(item: &[u8]) -> Result<bool, Broken> {
    let mut has_binary_id = false;
    for field in fields(item) {
        match field? {
            (7 | 8, Fixed64(_)) => return Ok(true),
            (1, Bytes(id)) => has_binary_id = id.len() == 16 && !id.iter().all(is_in_names),
            _ => {}
        }
    }
    Ok(has_binary_id)
}

fn is_in_names(byte: &u8) -> bool {
    byte.is_ascii_graphic() || *byte == b' '
}

struct Reader<'a, 'sink> {
    sink: &'a mut Sink<'sink>,
    body: &'a [u8],
}

impl Reader<'_, '_> {
    /// Tempo v2 wraps the list of resources in one more message, which has no scopes of its own.
    fn resources(&mut self, list: &[u8], may_be_wrapped: bool) -> Result<(), Broken> {
        let mut outcome = Ok(());
        for field in fields(list) {
            let read = match field? {
                (1, Bytes(inner) | Torn(inner))
                    if may_be_wrapped && nested(inner, &SCOPES).next().is_none() =>
                {
                    self.resources(inner, false)
                }
                (1, Bytes(inner)) => self.resource_spans(inner, false),
                (1, Torn(inner)) => self.resource_spans(inner, true),
                (3, Varint(TEMPO_PARTIAL)) if may_be_wrapped => {
                    self.sink.piece.log.repaired(Repair::CutShort, self.sink.source, || {
                        "Tempo returned only part of this trace. Raise its max_bytes_per_trace"
                            .to_owned()
                    });
                    Ok(())
                }
                _ => Ok(()),
            };
            outcome = outcome.and(read);
        }
        outcome
    }

    fn resource_spans(&mut self, message: &[u8], is_torn: bool) -> Result<(), Broken> {
        let mut attributes = Vec::new();
        let mut is_described = false;
        let walked = fields(message).try_for_each(|field| {
            if let (1, Bytes(resource)) = field? {
                is_described = false;
                for field in fields(resource) {
                    if let (1, Bytes(pair)) = field? {
                        attributes.extend(self.attribute(pair)?);
                    }
                }
                is_described = true;
            }
            Ok(())
        });
        // The resource may have been in the part that is lost.
        if !is_described && (is_torn || walked.is_err()) {
            return Err(Broken);
        }
        let mut resource = None;
        let mut outcome = walked;
        for scope in nested(message, &SCOPES) {
            let pairs = nested(scope, &[1]).take(1).flat_map(|described| nested(described, &[3]));
            let of_scope = Vec::from_iter(pairs.filter_map(|pair| self.attribute(pair).ok()?));
            let mut scoped = None;
            let read = fields(scope).try_for_each(|field| {
                if let (2, Bytes(item)) = field? {
                    let read = is_span(item).and_then(|is_span| match is_span {
                        true => {
                            let add = || self.sink.add_resource(std::mem::take(&mut attributes));
                            let resource = *resource.get_or_insert_with(add);
                            let scope = || self.sink.scoped(resource, &of_scope);
                            let resource = *scoped.get_or_insert_with(scope);
                            self.span(item, resource)
                        }
                        false => Ok(()),
                    });
                    if read.is_err() {
                        self.sink.skip_span(self.offset(item), "is not valid protobuf");
                    }
                }
                Ok(())
            });
            outcome = outcome.and(read);
        }
        outcome
    }

    fn span(&mut self, message: &[u8], resource: ResourceId) -> Result<(), Broken> {
        let mut span = super::blank_span(resource);
        let mut trace = None;
        for field in fields(message) {
            match field? {
                (1, Bytes(id)) => trace = trace_id(id),
                (2, Bytes(id)) => span.id = span_id(id),
                (3, Bytes(state)) => add_tracestate_weight(self.sink.piece, state),
                (4, Bytes(id)) => span.parent = span_id(id),
                (5, Bytes(name)) => span.name = self.sink.piece.strings.intern_bytes(name),
                (6, Varint(kind)) => span.kind = SpanKind::from_number(kind),
                (7, Fixed64(time)) => span.start = time.try_into().ok(),
                (8, Fixed64(time)) => span.end = time.try_into().ok(),
                (9, Bytes(pair)) => {
                    if let Some((key, value)) = self.attribute(pair)? {
                        self.sink.piece.spans.add_attribute(key, value);
                    }
                }
                (11, Bytes(event)) => self.event(event)?,
                (13, Bytes(link)) => self.link(link)?,
                (15, Bytes(status)) if is_error(status) => span.status = Status::Failed,
                _ => {}
            }
        }
        self.sink.push_span(trace, span, self.offset(message));
        Ok(())
    }

    /// `None` for arrays, maps, bytes and long text.
    #[inline]
    fn attribute(&mut self, pair: &[u8]) -> Result<Option<(Sym, Value)>, Broken> {
        let (mut key, mut value) = (&[][..], None);
        for field in fields(pair) {
            match field? {
                (1, Bytes(text)) => key = text,
                (2, Bytes(any_value)) => {
                    for field in fields(any_value) {
                        value = match field? {
                            (1, Bytes(text)) => self.sink.piece.text_value(text),
                            (2, Varint(truth)) => Some(Value::Bool(truth != 0)),
                            (3, Varint(int)) => Some(Value::Int(int as i64)),
                            (4, Fixed64(bits)) => Some(Value::Float(f64::from_bits(bits))),
                            _ => value,
                        };
                    }
                }
                _ => {}
            }
        }
        Ok(value.map(|value| (self.sink.piece.strings.intern_bytes(key), value)))
    }

    fn event(&mut self, message: &[u8]) -> Result<(), Broken> {
        let (mut name, mut time) = (Sym::EMPTY, None);
        for field in fields(message) {
            match field? {
                (1, Fixed64(nanos)) => time = nanos.try_into().ok(),
                (2, Bytes(text)) => name = self.sink.piece.strings.intern_bytes(text),
                _ => {}
            }
        }
        self.sink.add_event(name, time);
        Ok(())
    }

    fn link(&mut self, message: &[u8]) -> Result<(), Broken> {
        let (mut trace, mut span) = (None, SpanId::NONE);
        for field in fields(message) {
            match field? {
                (1, Bytes(id)) => trace = trace_id(id),
                (2, Bytes(id)) => span = span_id(id),
                _ => {}
            }
        }
        if let Some(trace) = trace {
            self.sink.piece.spans.add_link(trace, span);
        }
        Ok(())
    }

    fn offset(&self, part: &[u8]) -> usize {
        part.as_ptr().addr().saturating_sub(self.body.as_ptr().addr())
    }
}

fn is_error(status: &[u8]) -> bool {
    fields(status).any(|field| field == Ok((3, Varint(STATUS_CODE_ERROR))))
}

#[inline]
fn trace_id(bytes: &[u8]) -> Option<TraceId> {
    (!bytes.is_empty()).then(|| number(bytes).map_or_else(|| TraceId::hashed(bytes), TraceId))
}

#[inline]
fn span_id(bytes: &[u8]) -> SpanId {
    let id = number(bytes).and_then(|id| id.try_into().ok());
    id.map_or_else(|| SpanId::hashed(bytes), SpanId)
}

#[inline]
fn number(big_endian: &[u8]) -> Option<u128> {
    let mut padded = [0; 16];
    padded[16usize.checked_sub(big_endian.len())?..].copy_from_slice(big_endian);
    Some(u128::from_be_bytes(padded))
}
