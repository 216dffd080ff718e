//! TensorRT-LLM's per-request metrics, from `/perf_metrics` or a `perf_metrics-*.jsonl`. The times
//! are instants, in seconds, on each host's monotonic clock.

use tailsight_model::time::Unit;
use tailsight_model::{Clock, Nanos, Recording, Status};

use super::request::{Logged, Stages, are_plausible, skip, total};
use super::stages::*;
use crate::chunks::Chunk;
use crate::format::Format;
use crate::json::{Cursor, Layout, Parsed, has_key};

pub(crate) const TENSORRT_LLM: Format = Format {
    name: "TensorRT-LLM perf metrics",
    recognises: |head| {
        ["perf_metrics", "timing_metrics", "arrival_time"].iter().all(|key| has_key(head, key))
    },
    read: |input, _, recording| {
        let file = input.name.to_owned();
        LAYOUT.read(input, recording, |cursor, chunk, piece| record(&file, cursor, chunk, piece))
    },
};

const LAYOUT: Layout = Layout { envelope: &[], openings: &[&["ctx_server"]], telltale_key: None };

/// One worker's part of a request.
#[derive(Default)]
struct Side {
    id: Option<String>,
    received: Option<Nanos>,
    arrived: Option<Nanos>,
    transfer: [Option<Nanos>; 2],
    scheduled: Option<Nanos>,
    first_token: Option<Nanos>,
    first_sent: Option<Nanos>,
    last_token: Option<Nanos>,
    is_disaggregated: bool,
}

#[derive(Default)]
struct Record {
    /// If a worker wrote the record itself.
    own: Side,
    /// Context and generation, if the router wrote it.
    sides: [Side; 2],
    workers: [Option<String>; 2],
    received: Option<Nanos>,
    first_sent: Option<Nanos>,
    status: Status,
}

fn record(file: &str, cursor: &mut Cursor, chunk: &Chunk, piece: &mut Recording) -> Parsed {
    let (at, mut record) = (cursor.position(), Record::default());
    cursor.object(|cursor, key| record.read(cursor, key))?;
    match record.into_request(file).filter(|it| are_plausible(&it.stages)) {
        Some(request) => request.push(chunk, piece),
        None => skip(
            chunk,
            at,
            piece,
            "its times are missing or out of order. Set return_perf_metrics on every server",
        ),
    }
    Ok(())
}

/// Zero stands for a moment that never came.
fn instant(cursor: &mut Cursor) -> Parsed<Option<Nanos>> {
    Ok(cursor.scalar()?.nanos(Unit::Seconds).filter(|&it| it > 0))
}

fn text(cursor: &mut Cursor) -> Parsed<Option<String>> {
    let text = String::from_utf8_lossy(cursor.scalar()?.bytes()).into_owned();
    Ok(Some(text).filter(|it| !it.is_empty()))
}

impl Side {
    fn read(&mut self, cursor: &mut Cursor, key: &[u8]) -> Parsed {
        match key {
            b"request_id" => text(cursor).map(|id| self.id = id),
            b"ctx_request_id" | b"disagg_request_id" => {
                text(cursor).map(|id| self.is_disaggregated |= id.is_some())
            }
            b"perf_metrics" => cursor.object(|cursor, key| match key {
                b"timing_metrics" => cursor.object(|cursor, key| self.read_time(cursor, key)),
                _ => cursor.skip(),
            }),
            _ => cursor.skip(),
        }
    }

    fn read_time(&mut self, cursor: &mut Cursor, key: &[u8]) -> Parsed {
        let time = match key {
            b"server_arrival_time" => &mut self.received,
            b"arrival_time" => &mut self.arrived,
            b"kv_cache_transfer_start" => &mut self.transfer[0],
            b"kv_cache_transfer_end" => &mut self.transfer[1],
            b"first_scheduled_time" => &mut self.scheduled,
            b"first_token_time" => &mut self.first_token,
            b"server_first_token_time" => &mut self.first_sent,
            b"last_token_time" => &mut self.last_token,
            _ => return cursor.skip(),
        };
        instant(cursor).map(|it| *time = it)
    }

    fn start(&self) -> Option<Nanos> {
        self.received.or(self.arrived)
    }

    fn end(&self) -> Option<Nanos> {
        self.last_token.or(self.first_token).or(self.first_sent)
    }

    /// The time before the engine had it, in its queue, and until the first token.
    fn opening(&self) -> Option<[Nanos; 3]> {
        let (arrived, scheduled) = (self.arrived?, self.scheduled?);
        Some([arrived - self.start()?, scheduled - arrived, self.first_token? - scheduled])
    }

    fn as_prefill(&self) -> Option<Stages> {
        let [before, queue, prefill] = self.opening()?;
        Some(vec![(&BEFORE_QUEUE, before), (&PREFILL_QUEUE, queue), (&PREFILL, prefill)])
    }

    /// `relay` is the time before the server had it.
    fn as_decode(&self, relay: Nanos) -> Option<Stages> {
        let (arrived, scheduled) = (self.arrived?, self.scheduled?);
        let mut stages = vec![(&RELAY, relay.checked_add(arrived - self.start()?)?)];
        match self.transfer {
            [Some(from), Some(to)] if arrived <= from && from <= to && to <= scheduled => stages
                .extend([
                    (&DECODE_MEMORY, from - arrived),
                    (&TRANSFER, to - from),
                    (&DECODE_QUEUE, scheduled - to),
                ]),
            _ => stages.push((&HANDOVER, scheduled - arrived)),
        }
        stages.push((&DECODE, self.end()? - scheduled));
        Some(stages)
    }

    /// From its first token to its end.
    fn streaming(&self) -> Option<Nanos> {
        Some((self.end()? - self.first_token.or(self.first_sent)?).max(0))
    }
}

impl Record {
    fn read(&mut self, cursor: &mut Cursor, key: &[u8]) -> Parsed {
        match key {
            b"ctx_perf_metrics" => cursor.object(|cursor, key| self.sides[0].read(cursor, key)),
            b"gen_perf_metrics" => cursor.object(|cursor, key| self.sides[1].read(cursor, key)),
            b"ctx_server" => text(cursor).map(|it| self.workers[0] = it),
            b"gen_server" => text(cursor).map(|it| self.workers[1] = it),
            b"disagg_server_arrival_time" => instant(cursor).map(|it| self.received = it),
            b"disagg_server_first_token_time" => instant(cursor).map(|it| self.first_sent = it),
            b"status" => text(cursor).map(|it| {
                self.status =
                    if it.is_none_or(|it| it == "complete") { Status::Ok } else { Status::Failed }
            }),
            _ => self.own.read(cursor, key),
        }
    }

    fn into_request(self, file: &str) -> Option<Logged> {
        let (own, [context, generation]) = (&self.own, &self.sides);
        let (name, start, stages, streaming) = if own.arrived.is_none() {
            let (router, relay) = self.outside_workers()?;
            let stages =
                [vec![(&ROUTER, router)], context.as_prefill()?, generation.as_decode(relay)?];
            (REQUEST, self.received.or(context.start())?, stages.concat(), generation.streaming())
        } else if own.transfer[1].is_some() {
            (DECODE_SIDE, own.start()?, own.as_decode(0)?, own.streaming())
        } else if own.is_disaggregated {
            (PREFILL_SIDE, own.start()?, own.as_prefill()?, None)
        } else {
            let ([before, queue, prefill], decode) = (own.opening()?, own.streaming()?);
            let stages = [&BEFORE_QUEUE, &unified::QUEUE, &unified::PREFILL, &unified::DECODE];
            let stages = stages.into_iter().zip([before, queue, prefill, decode]).collect();
            (REQUEST, own.start()?, stages, Some(decode))
        };
        Some(Logged {
            service: "tensorrt-llm",
            name,
            id: self.own.id.or_else(|| generation.id.clone()),
            start,
            clock: Clock::Monotonic,
            instance: file.to_owned(),
            workers: self.workers,
            ttft: streaming.map(|streaming| total(&stages).saturating_sub(streaming)),
            stages,
            status: self.status,
            ..Logged::default()
        })
    }

    /// The time before the context server, and between the two servers.
    fn outside_workers(&self) -> Option<(Nanos, Nanos)> {
        let [context, generation] = &self.sides;
        let (began, prefilled, relayed) =
            (context.start()?, context.first_token?, generation.start()?);
        let Some((received, sent)) = self.received.zip(self.first_sent) else {
            return Some((0, 0));
        };
        // The router sets its workers' clocks by its own in some versions, and only then are they in order.
        if [received, began, prefilled, relayed, sent].is_sorted() {
            return Some((began - received, relayed - prefilled));
        }
        let until_sent = generation.first_sent.or(generation.first_token)? - relayed;
        let inside = (prefilled - began).checked_add(until_sent)?;
        Some(((sent - received).checked_sub(inside)?.max(0), 0))
    }
}
