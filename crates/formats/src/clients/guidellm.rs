//! GuideLLM's report: one benchmark for each rate, each with its lists of requests. Older versions
//! keep a request's times beside its other fields, newer ones under `info.timings`.

use tailsight_model::time::Unit;
use tailsight_model::{Nanos, Recording, Resource, Status};

use super::request::ClientRequest;
use super::{count, read_documents, text};
use crate::ReadError;
use crate::chunks::Chunk;
use crate::format::Format;
use crate::input::Input;
use crate::json::members::has_member;
use crate::json::{Cursor, Parsed, has_key};

pub(crate) const GUIDELLM: Format = Format {
    name: "GuideLLM",
    recognises: |head| {
        head.trim_ascii_start().starts_with(b"{")
            && (has_key(head, "guidellm_version")
                || has_member(head, "type_", &["\"generative_benchmark\""])
                || (has_key(head, "benchmarks") && has_key(head, "run_id")))
    },
    read: |input, _, recording| read(input, recording),
};

const KEEP_ALL_REQUESTS: &str = "Run GuideLLM without sampling its requests";

fn read(input: &mut Input, recording: &mut Recording) -> Result<(), ReadError> {
    let before = (recording.log.spans_read, recording.log.repairs.clone());
    read_documents(input, recording, |cursor, chunk, piece| {
        let mut number = 0;
        cursor.object(|cursor, key| match key {
            b"benchmarks" => cursor.array(|cursor| {
                let mut benchmark = Benchmark::default();
                let outcome = benchmark.read(cursor);
                number += 1;
                benchmark.push(number, chunk, piece);
                outcome
            }),
            _ => cursor.skip(),
        })
    })?;
    if before == (recording.log.spans_read, recording.log.repairs.clone()) {
        let message = format!("this GuideLLM report lists no requests. {KEEP_ALL_REQUESTS}");
        return Err(input.unusable(message));
    }
    Ok(())
}

#[derive(Default)]
struct Benchmark {
    strategy: Option<String>,
    rate: Option<f64>,
    streams: Option<i64>,
    /// How many requests succeeded, listed or not.
    successes: Option<i64>,
    requests: Vec<ClientRequest>,
}

impl Benchmark {
    fn read(&mut self, cursor: &mut Cursor) -> Parsed {
        cursor.object(|cursor, key| match key {
            b"config" | b"args" => cursor.object(|cursor, key| match key {
                b"strategy" => self.read_strategy(cursor),
                _ => cursor.skip(),
            }),
            b"request_totals" => self.read_totals(cursor),
            b"metrics" => cursor.object(|cursor, key| match key {
                b"request_totals" => self.read_totals(cursor),
                _ => cursor.skip(),
            }),
            b"requests" => cursor.object(|cursor, key| {
                let status = match key {
                    b"successful" => Status::Ok,
                    b"errored" => Status::Failed,
                    // Still running when the benchmark's time was up.
                    b"incomplete" => Status::TimedOut,
                    _ => return cursor.skip(),
                };
                cursor.array(|cursor| {
                    let request = read_request(cursor, status)?;
                    self.requests
                        .push(ClientRequest { serial: self.requests.len() as u64, ..request });
                    Ok(())
                })
            }),
            _ => cursor.skip(),
        })
    }

    fn read_strategy(&mut self, cursor: &mut Cursor) -> Parsed {
        cursor.object(|cursor, key| match key {
            b"type_" => text(cursor).map(|name| self.strategy = name),
            b"rate" => cursor.scalar().map(|rate| self.rate = rate.float()),
            b"streams" => count(cursor).map(|streams| self.streams = streams),
            _ => cursor.skip(),
        })
    }

    fn read_totals(&mut self, cursor: &mut Cursor) -> Parsed {
        cursor.object(|cursor, key| match key {
            b"successful" => count(cursor).map(|total| self.successes = total),
            _ => cursor.skip(),
        })
    }

    fn name(&self, number: usize) -> String {
        let load = match (self.rate, self.streams) {
            (Some(rate), _) => format!(" {}/s", (rate * 100.0).round() / 100.0),
            (None, Some(streams)) => format!(" {streams}"),
            (None, None) => String::new(),
        };
        match &self.strategy {
            Some(strategy) => format!("benchmark {number}: {strategy}{load}"),
            None => format!("benchmark {number}"),
        }
    }

    fn push(&self, number: usize, chunk: &Chunk, piece: &mut Recording) {
        let name = self.name(number);
        let listed = self.requests.iter().filter(|request| request.status == Status::Ok).count();
        if let Some(successes) = self.successes.filter(|&successes| successes > listed as i64) {
            piece.log.problem(chunk.source, || {
                format!(
                    "{name} lists {listed} of its {successes} successful requests, so its tail may \
                     be missing. {KEEP_ALL_REQUESTS}"
                )
            });
        }
        let service = piece.strings.intern("guidellm");
        let resource =
            piece.add_resource(Resource { source: chunk.source, service, ..Resource::default() });
        self.requests.iter().for_each(|request| request.push(piece, &name, resource));
    }
}

#[derive(Default)]
struct Instants {
    start: Option<Nanos>,
    first_token: Option<Nanos>,
    end: Option<Nanos>,
}

impl Instants {
    fn read_member(&mut self, cursor: &mut Cursor, key: &[u8]) -> Parsed {
        let instant = match key {
            b"request_start" | b"start_time" => &mut self.start,
            b"first_token_iteration" | b"first_token_time" => &mut self.first_token,
            b"request_end" | b"end_time" => &mut self.end,
            _ => return cursor.skip(),
        };
        // Older versions write -1 for a moment that never came.
        *instant = cursor.scalar()?.nanos(Unit::Seconds).filter(|&instant| instant > 0);
        Ok(())
    }
}

fn read_request(cursor: &mut Cursor, status: Status) -> Parsed<ClientRequest> {
    let mut request = ClientRequest { status, ..ClientRequest::default() };
    let (mut instants, mut own_id) = (Instants::default(), None);
    let (mut taken_up, mut given_up) = (None, None);
    cursor.object(|cursor, key| match key {
        b"response_id" => text(cursor).map(|id| request.id = id),
        b"request_id" => text(cursor).map(|id| own_id = id),
        b"prompt_tokens" => count(cursor).map(|tokens| request.input_tokens = tokens),
        b"output_tokens" => count(cursor).map(|tokens| request.output_tokens = tokens),
        b"info" => cursor.object(|cursor, key| match key {
            b"timings" => cursor.object(|cursor, key| match key {
                b"resolve_start" => cursor.scalar().map(|at| taken_up = at.nanos(Unit::Seconds)),
                b"resolve_end" => cursor.scalar().map(|at| given_up = at.nanos(Unit::Seconds)),
                _ => instants.read_member(cursor, key),
            }),
            _ => cursor.skip(),
        }),
        _ => instants.read_member(cursor, key),
    })?;
    if status != Status::Ok {
        // Only the worker's own times bound a request that was cut off, and its output count is
        // what was asked for.
        instants.start = instants.start.or(taken_up);
        instants.end = instants.end.or(given_up);
        request.output_tokens = None;
    }
    let since_start = |instant: Option<Nanos>| instant?.checked_sub(instants.start?);
    Ok(ClientRequest {
        id: request.id.or(own_id),
        start: instants.start,
        latency: since_start(instants.end),
        ttft: since_start(instants.first_token),
        ..request
    })
}
