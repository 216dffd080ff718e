//! The request trace of NVIDIA Dynamo's front end: a line for each request, with lengths of time.
//!
//! ```text
//! |------------ ttft_ms ------------|
//! | prefill_wait_time | prefill_time | kv_transfer_estimated_latency | the rest of total_time |
//! ```
//!
//! `ttft_ms` ends with the prefill worker's token, which no client sees.

use tailsight_model::time::{MILLISECOND, Unit};
use tailsight_model::{Nanos, Recording, Status};

use super::prefill_queue::WITH_QUEUE;
use super::request::{Logged, are_plausible, skip};
use super::stages::{DECODE, HANDOVER, REQUEST, ROUTER, unified};
use crate::chunks::Chunk;
use crate::dialects::rewrite::Stage;
use crate::format::Format;
use crate::json::members::has_member;
use crate::json::{Cursor, Layout, Parsed, Scalar};

pub(crate) const DYNAMO: Format = Format {
    name: "Dynamo request trace",
    recognises: |head| {
        ["\"dynamo.request.trace.", "\"dynamo.agent.trace."]
            .iter()
            .any(|schema| has_member(head, "schema", &[schema]))
    },
    read: |input, _, recording| LAYOUT.read(input, recording, record),
};

const LAYOUT: Layout =
    Layout { envelope: &[], openings: &[&["timestamp"], &["schema"]], telltale_key: None };

static UNTIL_FIRST_TOKEN: Stage = Stage::unobserved("queue and prefill", "prefill_time_ms");
static UNTIMED: Stage = Stage::unobserved("unanswered", "the rest of total_time_ms");

#[derive(Default)]
struct Record {
    is_request: bool,
    request: Logged,
    /// The caller's own.
    x_request_id: Option<String>,
    received: Option<Nanos>,
    written: Option<Nanos>,
    wait: Option<Nanos>,
    ttft: Option<Nanos>,
    handover: Option<Nanos>,
    total: Option<Nanos>,
    /// Of prefill and of decode.
    ranks: [Option<i64>; 2],
}

fn record(cursor: &mut Cursor, chunk: &Chunk, piece: &mut Recording) -> Parsed {
    let (at, mut record) = (cursor.position(), Record::default());
    cursor.object(|cursor, key| match key {
        b"event" => cursor.object(|cursor, key| record.read_event(cursor, key)),
        _ => record.read_event(cursor, key),
    })?;
    if record.is_request {
        match record.into_request() {
            Some(request) => request.push(chunk, piece),
            None => skip(chunk, at, piece, "its times are missing or do not add up"),
        }
    }
    Ok(())
}

/// Ids have 64 bits, and neighbours are equal as floats.
fn text(value: &Scalar) -> Option<String> {
    (!value.bytes().is_empty()).then(|| String::from_utf8_lossy(value.bytes()).into_owned())
}

impl Record {
    fn read_event(&mut self, cursor: &mut Cursor, key: &[u8]) -> Parsed {
        match key {
            b"request" => cursor.object(|cursor, key| self.read_request(cursor, key)),
            b"event_type" => {
                cursor.scalar().map(|it| self.is_request = it.bytes() == b"request_end")
            }
            b"event_time_unix_ms" => {
                cursor.scalar().map(|it| self.written = it.nanos(Unit::Milliseconds))
            }
            _ => cursor.skip(),
        }
    }

    fn read_request(&mut self, cursor: &mut Cursor, key: &[u8]) -> Parsed {
        if matches!(key, b"worker" | b"replay" | b"finish_reason_metadata") {
            return cursor.object(|cursor, key| cursor.scalar().map(|it| self.take(key, &it)));
        }
        cursor.scalar().map(|it| self.take(key, &it))
    }

    fn take(&mut self, key: &[u8], value: &Scalar) {
        let (request, ms) = (&mut self.request, || value.nanos(Unit::Milliseconds));
        match key {
            b"request_id" => request.id = text(value),
            b"x_request_id" => self.x_request_id = text(value),
            b"model" => request.model = text(value),
            b"input_tokens" | b"input_length" => request.tokens[0] = value.int(),
            b"cached_tokens" => request.tokens[1] = value.int(),
            b"output_tokens" => request.tokens[2] = value.int(),
            b"request_received_ms" => self.received = ms(),
            b"prefill_wait_time_ms" => self.wait = ms(),
            b"ttft_ms" => self.ttft = ms(),
            b"kv_transfer_estimated_latency_ms" => self.handover = ms(),
            b"total_time_ms" => self.total = ms(),
            b"prefill_worker_id" => request.workers[0] = text(value),
            b"decode_worker_id" => request.workers[1] = text(value),
            b"prefill_dp_rank" => self.ranks[0] = value.int(),
            b"decode_dp_rank" => self.ranks[1] = value.int(),
            b"finish_reason" if value.bytes() == b"error" => request.status = Status::Failed,
            b"finish_reason" if value.bytes() == b"cancelled" => request.status = Status::TimedOut,
            _ => {}
        }
    }

    fn into_request(self) -> Option<Logged> {
        let mut request = self.request;
        for (worker, rank) in request.workers.iter_mut().zip(self.ranks) {
            if let Some((worker, rank @ 1..)) = worker.as_mut().zip(rank) {
                *worker += &format!("/{rank}");
            }
        }
        let start = self.received?;
        // Some versions write the lengths only for requests with session headers.
        let total = self.total.or_else(|| self.written?.checked_sub(start))?;
        let rest_after = |time: Nanos| {
            Some(total.checked_sub(time)?).filter(|&it| it >= -MILLISECOND).map(|it| it.max(0))
        };
        let wait = self.wait.unwrap_or(0);
        let is_split = matches!(&request.workers, [Some(one), Some(other)] if one != other);
        request.stages.extend(self.wait.map(|wait| (&ROUTER, wait)));
        match (self.ttft, self.handover) {
            (Some(prefilled), Some(handover)) => {
                let ttft = prefilled.checked_add(handover)?;
                let prefill = (&WITH_QUEUE, prefilled.checked_sub(wait)?);
                request.stages.extend([
                    prefill,
                    (&HANDOVER, handover),
                    (&DECODE, rest_after(ttft)?),
                ]);
                request.ttft = Some(ttft);
            }
            // It ended before a decode worker gave a token.
            (Some(prefilled), None) if is_split => {
                let prefill = (&WITH_QUEUE, prefilled.checked_sub(wait)?);
                request.stages.extend([prefill, (&UNTIMED, rest_after(prefilled)?)]);
            }
            (Some(ttft), None) => {
                let first = (&UNTIL_FIRST_TOKEN, ttft.checked_sub(wait)?);
                request.stages.extend([first, (&unified::DECODE, rest_after(ttft)?)]);
                request.ttft = Some(ttft);
                request.instance =
                    std::mem::take(&mut request.workers)[1].take().unwrap_or_default();
            }
            (None, _) => request.stages.push((&UNTIMED, rest_after(wait)?)),
        }
        let id = self.x_request_id.or(request.id.take());
        Some(Logged { service: "dynamo", name: REQUEST, id, start, ..request })
            .filter(|it| are_plausible(&it.stages))
    }
}
