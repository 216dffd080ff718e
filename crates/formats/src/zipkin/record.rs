//! One Zipkin span as written, which may be only a part of the whole.

use tailsight_model::time::Unit;
use tailsight_model::{Nanos, NewSpan, Recording, SourceId, SpanKind, Sym, Value, vocabulary};

use crate::ids::span_id;
use crate::json::members::{self, unescaped};
use crate::json::{Cursor, Parsed, Scalar};
use crate::tags::{apply_field_tag, event_name};

const PEER: &str = "peer.service";

#[derive(Clone, Copy, Default)]
pub(super) struct Endpoint {
    pub service: Sym,
    pub ip: Sym,
}

/// Its tags and annotations wait in the recording, for the next span that is pushed.
#[derive(Clone, Copy, Default)]
pub(super) struct Record {
    /// Without its end and its resource.
    pub span: NewSpan,
    pub duration: Option<Nanos>,
    pub local: Endpoint,
}

impl Record {
    /// `None` if an id is missing.
    pub(super) fn parse(cursor: &mut Cursor, piece: &mut Recording) -> Parsed<Option<Record>> {
        let Record { mut span, mut duration, mut local } = Record::default();
        let (mut trace, mut is_shared) = (None, false);
        let (mut remote, mut has_peer_tag) = (Endpoint::default(), false);
        cursor.object(|cursor, key| {
            match key {
                b"traceId" => trace = members::trace(cursor)?,
                b"id" => span.id = span_id(cursor.scalar()?.bytes()),
                b"parentId" => span.parent = span_id(cursor.scalar()?.bytes()),
                b"name" => span.name = piece.strings.intern_bytes(cursor.scalar()?.bytes()),
                b"kind" => span.kind = SpanKind::from_name(cursor.scalar()?.bytes()),
                b"shared" => is_shared = cursor.scalar()? == Scalar::Bool(true),
                b"timestamp" => span.start = timestamp(cursor)?,
                b"duration" => duration = cursor.scalar()?.nanos(Unit::Microseconds),
                b"localEndpoint" => local = endpoint(cursor, piece)?,
                b"remoteEndpoint" => remote = endpoint(cursor, piece)?,
                b"annotations" => cursor.array(|cursor| annotation(cursor, piece))?,
                b"tags" => cursor.object(|cursor, key| {
                    has_peer_tag |= key == PEER.as_bytes();
                    tag(cursor, key, &mut span, piece)
                })?,
                _ => cursor.skip()?,
            }
            Ok(())
        })?;
        if !remote.service.is_empty() && !has_peer_tag {
            piece.add_attribute(PEER, Value::Text(remote.service));
        }
        if is_shared && span.kind == SpanKind::Internal {
            span.kind = SpanKind::Server;
        }
        // Some reporters write zero for a time that they do not know.
        let duration = duration.filter(|&duration| duration != 0 || span.start.is_some());
        let trace = trace.filter(|_| !span.id.is_none());
        Ok(trace.map(|trace| Record { span: NewSpan { trace, ..span }, duration, local }))
    }

    pub(super) fn is_timed(&self) -> bool {
        self.span.start.is_some() && self.duration.is_some()
    }

    /// Adds the span without counting it as read.
    pub(super) fn push(&self, recording: &mut Recording, source: SourceId) {
        let attributes = [(vocabulary::SERVICE, self.local.service), ("ip", self.local.ip)]
            .into_iter()
            .filter(|(_, text)| !text.is_empty())
            .map(|(key, text)| (recording.strings.intern(key), Value::Text(text)))
            .collect();
        let resource = recording.add_described_resource(source, attributes);
        let end =
            self.span.start.zip(self.duration).and_then(|(at, length)| at.checked_add(length));
        recording.push_derived(&NewSpan { resource, end, ..self.span });
    }
}

fn timestamp(cursor: &mut Cursor) -> Parsed<Option<Nanos>> {
    Ok(cursor.scalar()?.nanos(Unit::Microseconds).filter(|&time| time != 0))
}

fn endpoint(cursor: &mut Cursor, piece: &mut Recording) -> Parsed<Endpoint> {
    let mut endpoint = Endpoint::default();
    cursor.object(|cursor, key| {
        let text = cursor.scalar()?;
        let field = match key {
            b"serviceName" => &mut endpoint.service,
            b"ipv4" if !text.bytes().is_empty() => &mut endpoint.ip,
            b"ipv6" if endpoint.ip.is_empty() => &mut endpoint.ip,
            _ => return Ok(()),
        };
        *field = piece.strings.intern_bytes(text.bytes());
        Ok(())
    })?;
    Ok(endpoint)
}

fn tag(cursor: &mut Cursor, key: &[u8], span: &mut NewSpan, piece: &mut Recording) -> Parsed {
    let value = cursor.scalar()?;
    // Zipkin has a field for the kind, which a stray tag must not overrule.
    if key != b"span.kind"
        && !apply_field_tag(key, &value, span, piece)
        && let Some(value) = value.value(piece)
    {
        piece.spans.add_attribute(piece.strings.intern_bytes(&unescaped(key)), value);
    }
    Ok(())
}

fn annotation(cursor: &mut Cursor, piece: &mut Recording) -> Parsed {
    let (mut text, mut time) = (Scalar::Null, None);
    cursor.object(|cursor, key| match key {
        b"value" => cursor.scalar().map(|value| text = value),
        b"timestamp" => timestamp(cursor).map(|timestamp| time = timestamp),
        _ => cursor.skip(),
    })?;
    if let Some(time) = time {
        let name = event_name(&text, piece);
        piece.spans.add_event(name, time);
    }
    Ok(())
}
