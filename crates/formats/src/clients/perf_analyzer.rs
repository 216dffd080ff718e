//! The `--profile-export-file` of Triton's perf_analyzer, which genai-perf keeps as
//! `profile_export.json`: when each request was sent, and when each of its responses came.

use memchr::memmem;
use tailsight_model::time::Unit;
use tailsight_model::{Nanos, Recording, Resource, Status};

use super::request::ClientRequest;
use super::{read_documents, text};
use crate::chunks::Chunk;
use crate::format::Format;
use crate::json::members::has_member;
use crate::json::{Cursor, Parsed, has_key};

pub(crate) const PERF_ANALYZER: Format = Format {
    name: "perf_analyzer",
    recognises: |head| {
        head.trim_ascii_start().starts_with(b"{")
            && has_member(head, "experiments", &["[", "{"])
            && ["request_inputs", "response_timestamps"].iter().any(|key| has_key(head, key))
    },
    read: |input, _, recording| {
        read_documents(input, recording, |cursor, chunk, piece| {
            cursor.object(|cursor, key| match key {
                b"experiments" => cursor.array(|cursor| read_experiment(cursor, chunk, piece)),
                _ => cursor.skip(),
            })
        })
    },
};

/// Each level of load is a group.
fn read_experiment(cursor: &mut Cursor, chunk: &Chunk, piece: &mut Recording) -> Parsed {
    let service = piece.strings.intern(PERF_ANALYZER.name);
    let resource =
        piece.add_resource(Resource { source: chunk.source, service, ..Resource::default() });
    let (mut level, mut requests) = ([None, None], Vec::new());
    let outcome = cursor.object(|cursor, key| match key {
        b"experiment" => cursor
            .object(|cursor, key| text(cursor).map(|it| level[usize::from(key != b"mode")] = it)),
        b"requests" => cursor.array(|cursor| read_request(cursor).map(|it| requests.push(it))),
        _ => cursor.skip(),
    });
    let name = Vec::from_iter(level.into_iter().flatten()).join(" ").replace('_', " ");
    requests.iter().for_each(|request| request.push(piece, &name, resource));
    outcome
}

fn read_request(cursor: &mut Cursor) -> Parsed<ClientRequest> {
    let serial = cursor.position() as u64;
    let (mut start, mut responses, mut are_empty) = (None, Vec::<Nanos>::new(), Vec::new());
    let instant = |cursor: &mut Cursor| Ok(cursor.scalar()?.nanos(Unit::Nanoseconds));
    cursor.object(|cursor, key| match key {
        b"timestamp" => instant(cursor).map(|time| start = time),
        b"response_timestamps" => cursor.array(|it| instant(it).map(|time| responses.extend(time))),
        b"response_outputs" => cursor.array(|it| has_no_text(it).map(|it| are_empty.push(it))),
        _ => cursor.skip(),
    })?;
    let since_start = |time: &Nanos| time.checked_sub(start?);
    let n_empty = are_empty.iter().take_while(|&&is_empty| is_empty).count();
    let streamed = responses.get(n_empty..).filter(|_| responses.len() > 1).unwrap_or_default();
    Ok(ClientRequest {
        serial,
        start,
        latency: responses.last().and_then(since_start),
        ttft: streamed.first().and_then(since_start),
        stall: streamed.windows(2).map(|pair| pair[1].saturating_sub(pair[0])).max(),
        status: if responses.is_empty() { Status::Failed } else { Status::Ok },
        ..ClientRequest::default()
    })
}

/// The first chunk of a chat may only name the role.
fn has_no_text(cursor: &mut Cursor) -> Parsed<bool> {
    let mut is_empty = false;
    cursor.object(|cursor, _| {
        let chunk = cursor.scalar()?;
        let chunk = chunk.bytes();
        let has_text =
            has_member(chunk, "content", &["\""]) && !has_member(chunk, "content", &["\"\""]);
        is_empty =
            memmem::find(chunk, b"\"delta\"").is_some() && has_key(chunk, "role") && !has_text;
        Ok(())
    })?;
    Ok(is_empty)
}
