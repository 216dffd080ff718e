//! AIPerf's `profile_export.jsonl`: a line for each request, with a unit beside every metric.

use tailsight_model::time::{Unit, to_ms};
use tailsight_model::{Nanos, Recording, Repair, Resource, Status, Value, vocabulary};

use super::request::ClientRequest;
use super::{FIRST_ANSWER_MS, text};
use crate::chunks::Chunk;
use crate::format::Format;
use crate::json::members::has_member;
use crate::json::{Cursor, Layout, Parsed, Scalar, has_key};

pub(crate) const AIPERF: Format = Format {
    name: "AIPerf",
    recognises: |head| {
        ["metadata", "metrics"].iter().all(|key| has_member(head, key, &["{"]))
            && ["benchmark_phase", "credit_phase", "record_processor_id"]
                .iter()
                .any(|key| has_key(head, key))
    },
    read: |input, _, recording| LAYOUT.read(input, recording, record),
};

const LAYOUT: Layout = Layout { envelope: &[], openings: &[&["metadata"]], telltale_key: None };
/// The code that AIPerf gives a request which it cancelled itself.
const CANCELLED: i64 = 499;

#[derive(Default)]
struct Record {
    request: ClientRequest,
    end: Option<Nanos>,
    is_warm_up: bool,
    was_cancelled: bool,
    error_code: Option<i64>,
    /// The first token that is not reasoning.
    first_answer: Option<Nanos>,
    /// The server's counts, which win over those of AIPerf's own tokenizer.
    usage: [Option<i64>; 2],
    has_unknown_unit: bool,
}

fn record(cursor: &mut Cursor, chunk: &Chunk, piece: &mut Recording) -> Parsed {
    let at = cursor.position();
    let mut record = Record::default();
    cursor.object(|cursor, key| match key {
        b"metadata" => cursor.object(|cursor, key| record.read_metadata(cursor, key)),
        b"metrics" => cursor.object(|cursor, key| record.read_metric(cursor, key)),
        b"error" => cursor.object(|cursor, key| record.read_error(cursor, key)),
        _ => cursor.skip(),
    })?;
    if record.has_unknown_unit {
        piece.log.repaired(Repair::BadValue, chunk.source, || {
            let place = chunk.place(at);
            format!("{place}: a time without a known unit was left out. Use ns, us, ms or s")
        });
    }
    if record.request.start.is_none() {
        piece.log.repaired(Repair::BadRecord, chunk.source, || {
            let place = chunk.place(at);
            format!("{place}: a record without request_start_ns was skipped. Export the run again")
        });
        return Ok(());
    }
    record.push(chunk, piece);
    Ok(())
}

impl Record {
    fn read_metadata(&mut self, cursor: &mut Cursor, key: &[u8]) -> Parsed {
        if key == b"x_request_id" {
            return text(cursor).map(|id| self.request.id = id);
        }
        let value = cursor.scalar()?;
        match key {
            b"request_start_ns" | b"timestamp_ns" => {
                self.request.start = value.nanos(Unit::Nanoseconds);
            }
            b"request_end_ns" => self.end = value.nanos(Unit::Nanoseconds),
            b"benchmark_phase" | b"credit_phase" => self.is_warm_up = value.bytes() == b"warmup",
            b"was_cancelled" => self.was_cancelled = value == Scalar::Bool(true),
            _ => {}
        }
        Ok(())
    }

    fn read_error(&mut self, cursor: &mut Cursor, key: &[u8]) -> Parsed {
        let value = cursor.scalar()?;
        let is_timeout =
            key == b"type" && memchr::memmem::find(value.bytes(), b"Timeout").is_some();
        let status = if is_timeout { Status::TimedOut } else { Status::Failed };
        self.request.status = self.request.status.max(status);
        if key == b"code" {
            self.error_code = value.int();
        }
        Ok(())
    }

    fn read_metric(&mut self, cursor: &mut Cursor, key: &[u8]) -> Parsed {
        let request = &mut self.request;
        let time = match key {
            b"request_latency" => &mut request.latency,
            b"time_to_first_token" | b"ttft" => &mut request.ttft,
            b"time_to_first_output_token" => &mut self.first_answer,
            b"inter_chunk_latency" => &mut request.stall,
            _ => {
                let count = match key {
                    b"input_sequence_length" => &mut request.input_tokens,
                    b"output_sequence_length" => &mut request.output_tokens,
                    b"usage_prompt_tokens" => &mut self.usage[0],
                    b"usage_completion_tokens" => &mut self.usage[1],
                    _ => return cursor.skip(),
                };
                return largest(cursor).map(|(amount, _)| *count = amount.map(|n| n as i64));
            }
        };
        let (amount, unit) = largest(cursor)?;
        self.has_unknown_unit |= amount.is_some() && unit.is_none();
        *time = amount.zip(unit).and_then(|(amount, unit)| unit.times(amount));
        Ok(())
    }

    fn push(self, chunk: &Chunk, piece: &mut Recording) {
        let mut request = self.request;
        request.latency = request.latency.or_else(|| self.end?.checked_sub(request.start?));
        request.input_tokens = self.usage[0].or(request.input_tokens);
        request.output_tokens = self.usage[1].or(request.output_tokens);
        if self.was_cancelled || self.error_code == Some(CANCELLED) {
            request.status = Status::TimedOut;
        } else if let Some(code) = self.error_code.filter(|code| (400..600).contains(code)) {
            piece.add_attribute(vocabulary::HTTP_STATUS[0], Value::Int(code));
        }
        if let Some(answer) = self.first_answer.filter(|&answer| Some(answer) > request.ttft) {
            piece.add_attribute(FIRST_ANSWER_MS, Value::Float(to_ms(answer)));
        }
        if self.is_warm_up {
            let reason = Value::Text(piece.strings.intern("warm-up"));
            piece.add_attribute(vocabulary::NOT_A_REQUEST, reason);
        }
        let service = piece.strings.intern("aiperf");
        let resource =
            piece.add_resource(Resource { source: chunk.source, service, ..Resource::default() });
        request.push(piece, "aiperf", resource);
    }
}

/// A metric's value, or the largest of its list, and its unit if that is one of time.
fn largest(cursor: &mut Cursor) -> Parsed<(Option<f64>, Option<Unit>)> {
    let (mut amount, mut unit) = (None, None);
    let mut take = |cursor: &mut Cursor| {
        let number = cursor.scalar()?.float();
        amount = amount.into_iter().chain(number).reduce(f64::max);
        Ok(())
    };
    cursor.object(|cursor, key| match key {
        b"value" if cursor.peek() == Some(b'[') => cursor.array(&mut take),
        b"value" => take(cursor),
        b"unit" => text(cursor).map(|name| unit = name.as_deref().and_then(Unit::parse)),
        _ => cursor.skip(),
    })?;
    Ok((amount, unit))
}
