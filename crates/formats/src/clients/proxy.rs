//! The files of `tailsight proxy`. Its log is that of `load`, with a few more keys.
//! docs/stored-formats.md describes them.

use tailsight_model::vocabulary::{self, prefix};
use tailsight_model::{Nanos, Recording, SourceId, SpanId, SpanKind, Status, TraceId, Value};
use tailsight_report::number::counted;
use tailsight_report::recording_help::PROXY_COMMAND;

use super::load::{Header, SENT_MS, add_text, read_lines, time};
use super::load_stages::STATED;
use super::{count, text};
use crate::encode::{self, AnyValue};
use crate::format::Format;
use crate::ids::{span_id, trace_id};
use crate::input::Input;
use crate::json::members::first_key;
use crate::json::{Cursor, Parsed};
use crate::{ReadError, ReadOptions};

/// Raise it only for a change that an older reader would misread; new keys are ignored.
pub const PROXY_VERSION: u64 = 1;
pub const PROXY_KEY: &str = "tailsight_proxy";
pub const PROXY_SUMMARY: &str = "proxy.json";
/// A stream whose client held it up for more than one part in so many timed the client.
const MAX_HELD_PARTS: Nanos = 4;

pub(crate) const PROXY: Format = Format {
    name: PROXY_COMMAND,
    recognises: |head| first_key(head) == Some(PROXY_KEY.as_bytes()),
    read,
};

fn read(input: &mut Input, _: &ReadOptions, recording: &mut Recording) -> Result<(), ReadError> {
    let mut documents = serde_json::Deserializer::from_slice(input.head()).into_iter();
    let first: serde_json::Value = documents.next().and_then(Result::ok).unwrap_or_default();
    match first[PROXY_KEY].as_u64() {
        None => Err(input.unusable("its first record is damaged. Copy the file again")),
        Some(version) if version > PROXY_VERSION => {
            Err(ReadError::NewerRecording { file: input.name.clone(), version })
        }
        Some(_) if first["run"].is_object() => {
            note_gaps(&first["run"], input.source, recording);
            Ok(())
        }
        Some(_) => read_lines(input, recording, Header::default()),
    }
}

fn note_gaps(run: &serde_json::Value, source: SourceId, recording: &mut Recording) {
    let [unwritten, in_flight, unread] =
        ["unwritten", "in_flight", "unread"].map(|key| run["requests"][key].as_u64().unwrap_or(0));
    let log = &mut recording.log;
    log.coverage.of_mut(source).unrecorded_requests = unwritten.saturating_add(in_flight);
    for (count, what) in [
        (unwritten, "that went through. The disk was full or too slow: free some space"),
        (in_flight, "that had not ended. The proxy is still running, or was killed"),
    ] {
        if count > 0 {
            log.problem(source, || format!("the log lacks {} {what}", counted(count, "request")));
        }
    }
    if unread > 0 {
        log.problem(source, || {
            format!(
                "tokens and the server's timings are missing for {} with a compressed or very \
                 large reply. Have the client send Accept-Encoding: identity",
                counted(unread, "request")
            )
        });
    }
}

/// What a line has only if a proxy wrote it.
#[derive(Default)]
pub(super) struct Relayed {
    pub name: Option<String>,
    /// The client's own, from its `traceparent`.
    pub trace: Option<TraceId>,
    pub parent: Option<SpanId>,
    held_by_client: Option<Nanos>,
}

impl Relayed {
    pub(super) fn read_member(
        &mut self,
        cursor: &mut Cursor,
        key: &[u8],
        piece: &mut Recording,
    ) -> Parsed {
        let mut number = |cursor: &mut Cursor, attribute: &str| {
            count(cursor)?
                .into_iter()
                .for_each(|it| piece.add_attribute(attribute, Value::Int(it)));
            Ok(())
        };
        match key {
            b"name" => self.name = text(cursor)?,
            b"trace" => self.trace = text(cursor)?.map(|id| trace_id(id.as_bytes())),
            b"parent" => self.parent = text(cursor)?.map(|id| span_id(id.as_bytes())),
            b"held_by_client_ms" => self.held_by_client = time(cursor)?,
            b"prompt_chars" => number(cursor, prefix::CHARS)?,
            b"shared_chars" => number(cursor, prefix::SHARED)?,
            b"departs_at" => number(cursor, prefix::DEPARTS_AT)?,
            b"repeated_chars" => number(cursor, prefix::REPEATED)?,
            b"model" => add_text(piece, vocabulary::MODEL[0], text(cursor)?.as_deref()),
            b"shared_with" => add_text(piece, prefix::SHARED_WITH, text(cursor)?.as_deref()),
            b"departs_in" => add_text(piece, prefix::DEPARTS_IN, text(cursor)?.as_deref()),
            _ => cursor.skip()?,
        }
        Ok(())
    }

    /// `streamed_for` is the latency of a stream, and `chunks` its pieces if no tokens were counted.
    pub(super) fn add_attributes(
        &self,
        piece: &mut Recording,
        streamed_for: Option<Nanos>,
        chunks: Option<i64>,
    ) {
        let Some(latency) = streamed_for else { return };
        if self.held_by_client > Some(latency / MAX_HELD_PARTS) {
            add_text(piece, vocabulary::NOT_A_REQUEST, Some("its client read slowly"));
        }
        chunks.into_iter().for_each(|it| piece.add_attribute(vocabulary::CHUNKS, Value::Int(it)));
    }
}

/// Whole lines of the log as an export request. Of a request's stages only those that its server
/// stated become spans: a reader derives the others again, unless the server's own trace is there.
pub fn proxy_lines_as_otlp(lines: &[u8], service: &str) -> Vec<u8> {
    let (mut recording, chunk_bytes) = (Recording::default(), ReadOptions::default().chunk_bytes);
    let header = Header { keeps_callers: true, ..Header::default() };
    // Lines of our own, which lie in memory, cannot fail to be read.
    let _ = Input::open(PROXY_COMMAND, SourceId(0), chunk_bytes, Box::new(lines))
        .and_then(|mut input| read_lines(&mut input, &mut recording, header));
    let Recording { spans, strings, .. } = &recording;
    let name = (vocabulary::SERVICE.as_bytes(), AnyValue::Text(service.as_bytes()));
    let (resource, sent) = (encode::resource([name]), strings.find(SENT_MS));
    let (mut request, mut bytes) = (encode::Request::default(), Vec::new());
    for idx in spans.indices() {
        let at = idx as usize;
        if spans.kind[at] != SpanKind::Server && spans.role(idx) != Some(&STATED) {
            continue;
        }
        let span = encode::Span {
            trace: spans.trace_id(idx),
            id: spans.id[at],
            parent: spans.parent[at],
            name: recording.name_of(idx).as_bytes(),
            kind: spans.kind[at],
            start: spans.start[at],
            end: spans.end[at],
            has_failed: spans.status[at] != Status::Ok,
            ..encode::Span::default()
        };
        let kept = spans.attributes(idx).filter(|(key, _)| Some(*key) != sent);
        let attributes =
            kept.map(|(key, it)| (strings.get(key).as_bytes(), AnyValue::of(it, strings)));
        span.encode(attributes, [], [], &mut bytes);
        request.add(&resource, &bytes);
    }
    request.finish()
}
