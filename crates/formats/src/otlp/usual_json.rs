//! The parts of a span that collectors and SDKs all write alike: without spaces, and in the order of
//! the protocol's fields.

use tailsight_model::{NewSpan, Recording, SpanId, SpanKind, Sym, TraceId, Value};

use crate::json::Expected;

/// From the opening brace to the end time.
#[inline(always)]
pub(super) fn span_head(
    text: &mut Expected,
    blank: NewSpan,
    piece: &mut Recording,
) -> Option<NewSpan> {
    text.exactly(br#"{"traceId":""#)?;
    let trace = TraceId(u128::from(text.hex()?) << 64 | u128::from(text.hex()?));
    text.exactly(br#"","spanId":""#)?;
    let id = SpanId(text.hex()?);
    let parent = text.exactly(br#"","parentSpanId":""#).and_then(|()| text.hex());
    text.exactly(b"\",")?;
    if text.exactly(br#""flags":"#).is_some() {
        text.int()?;
        text.exactly(b",")?;
    }
    text.exactly(br#""name":""#)?;
    let name = text.text();
    text.exactly(br#"","kind":"#)?;
    let kind = SpanKind::from_number(text.int()? as u64);
    text.exactly(br#","startTimeUnixNano":""#)?;
    let start = Some(text.unix_nanos()?);
    text.exactly(br#"","endTimeUnixNano":""#)?;
    let end = Some(text.unix_nanos()?);
    text.exactly(b"\"")?;
    let (name, parent) = (piece.strings.intern_bytes(name), parent.map_or(SpanId::NONE, SpanId));
    Some(NewSpan { trace, id, parent, name, kind, start, end, ..blank })
}

/// One of text or a whole number.
#[inline(always)]
pub(super) fn attribute(text: &mut Expected, piece: &mut Recording) -> Option<(Sym, Value)> {
    text.exactly(br#"{"key":""#)?;
    let key = text.text();
    if text.exactly(br#"","value":{"intValue":""#).is_some() {
        let int = text.int()?;
        text.exactly(b"\"}}")?;
        return Some((piece.strings.intern_bytes(key), Value::Int(int)));
    }
    text.exactly(br#"","value":{"stringValue":""#)?;
    let value = text.text();
    text.exactly(b"\"}}")?;
    Some((piece.strings.intern_bytes(key), piece.text_value(value)?))
}
