//! Zipkin's v2 JSON. Both halves of a shared span keep their one id; assembly tells them apart.

mod fragments;
mod record;

use std::sync::{Mutex, PoisonError};

use tailsight_model::Recording;
use tailsight_model::time::{SECOND, Unit};

use self::record::Record;
use crate::ReadError;
use crate::format::Format;
use crate::input::Input;
use crate::json::members::has_member;
use crate::json::{Cursor, Layout, has_key};
use crate::skipped::skip_span;

pub(crate) const FORMAT: Format = Format {
    name: "Zipkin JSON",
    recognises: |head| {
        let has_ids = has_key(head, "traceId") && has_key(head, "id");
        has_ids && (has_v2_endpoint(head) || is_v1(head) || starts_with_bare_span(head))
    },
    read: |input, _, recording| read(input, recording),
};

const LAYOUT: Layout = Layout { envelope: &[], openings: &[&["traceId"]], telltale_key: None };

fn has_v2_endpoint(head: &[u8]) -> bool {
    ["localEndpoint", "remoteEndpoint"].iter().any(|key| has_member(head, key, &["{"]))
}

fn is_v1(head: &[u8]) -> bool {
    let annotates_endpoints = has_member(head, "annotations", &["["])
        && has_member(head, "endpoint", &["{"])
        && has_key(head, "serviceName");
    !has_v2_endpoint(head) && (has_key(head, "binaryAnnotations") || annotates_endpoints)
}

/// Without an endpoint a span looks much like a line of a request log, so everything must fit.
fn starts_with_bare_span(head: &[u8]) -> bool {
    const YEAR_2001: i64 = 1_000_000_000 * SECOND;
    let mut cursor = Cursor::new(head, 0);
    while cursor.eat(b'[') {}
    let mut is_more_than_a_row = head.trim_ascii_start().starts_with(b"[");
    let (mut has_hex_id, mut has_micros) = (false, false);
    let parsed = cursor.object(|cursor, key| {
        let value = cursor.scalar()?;
        let text = value.bytes();
        match key {
            b"id" => has_hex_id = text.len() == 16 && text.iter().all(u8::is_ascii_hexdigit),
            b"timestamp" => has_micros = value.nanos(Unit::Microseconds) > Some(YEAR_2001),
            b"parentId" | b"annotations" => is_more_than_a_row = true,
            b"kind" => is_more_than_a_row |= matches!(text, b"SERVER" | b"CLIENT"),
            _ => {}
        }
        Ok(())
    });
    parsed.is_ok() && has_hex_id && has_micros && is_more_than_a_row
}

fn read(input: &mut Input, recording: &mut Recording) -> Result<(), ReadError> {
    if is_v1(input.head()) {
        return Err(input.unusable(
            "this is Zipkin's v1 format, and Tailsight reads v2. Fetch the traces from \
             /api/v2/traces, or set the reporter's encoding to JSON v2",
        ));
    }
    // A fragment's span may be anywhere in the file, so its text is set aside until the end.
    let set_aside = Mutex::new(Vec::new());
    let mut file = recording.apart();
    LAYOUT.read(input, &mut file, |cursor, chunk, piece| {
        let at = cursor.position();
        let Some(record) = Record::parse(cursor, piece)? else {
            skip_span(piece, chunk.source, || chunk.place(at), "lacks its traceId or id");
            return Ok(());
        };
        piece.log.spans_read += 1;
        if record.is_timed() {
            record.push(piece, chunk.source);
        } else {
            piece.spans.discard_pending();
            let fragment = (chunk.byte(at), chunk.bytes[at..cursor.position()].to_vec());
            set_aside.lock().unwrap_or_else(PoisonError::into_inner).push(fragment);
        }
        Ok(())
    })?;
    let mut set_aside = set_aside.into_inner().unwrap_or_else(PoisonError::into_inner);
    set_aside.sort_unstable();
    fragments::merge(&mut file, input.source, set_aside.into_iter().map(|(_, text)| text));
    recording.absorb(file);
    Ok(())
}
