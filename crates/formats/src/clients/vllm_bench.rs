//! The result of `vllm bench serve --save-result --save-detailed`: parallel lists, in seconds, on
//! the client's monotonic clock.

use tailsight_model::time::{MAX_DURATION, Unit};
use tailsight_model::{Clock, Nanos, Recording, Repair, Resource, Status};
use tailsight_report::recording_help::{VLLM_BENCH_DETAILS, VLLM_BENCH_RESULT};

use super::request::ClientRequest;
use super::{count, read_documents, text};
use crate::ReadError;
use crate::chunks::Chunk;
use crate::format::Format;
use crate::input::Input;
use crate::json::{Cursor, Parsed, has_key};

pub(crate) const VLLM_BENCH: Format = Format {
    name: "vllm bench serve",
    recognises: |head| {
        let has_all = |keys: &[&str]| keys.iter().all(|key| has_key(head, key));
        head.trim_ascii_start().starts_with(b"{")
            && (has_all(&["completed", "request_throughput", "total_input_tokens"])
                || has_all(&["completed", "burstiness"]))
    },
    read: |input, _, recording| read(input, recording),
};

/// A first gap this many times the usual one is the wait for the first token, not a token's time.
const LONG_GAP_FACTOR: Nanos = 3;

fn read(input: &mut Input, recording: &mut Recording) -> Result<(), ReadError> {
    let before = (recording.log.spans_read, recording.log.repairs.clone());
    read_documents(input, recording, |cursor, chunk, piece| {
        let (at, mut run) = (cursor.position(), Run::default());
        let outcome = cursor.object(|cursor, key| run.read_member(cursor, key));
        run.push(at, chunk, piece);
        outcome
    })?;
    if before == (recording.log.spans_read, recording.log.repairs.clone()) {
        return Err(input.unusable(format!(
            "this result of vllm bench serve holds only a summary, not the time of each request. \
             Run it again with {VLLM_BENCH_RESULT} {VLLM_BENCH_DETAILS}"
        )));
    }
    Ok(())
}

#[derive(Default)]
struct Run {
    date: Option<String>,
    model: Option<String>,
    rate: Option<String>,
    is_chat: bool,
    starts: Vec<Option<Nanos>>,
    latencies: Vec<Option<Nanos>>,
    ttfts: Vec<Option<Nanos>>,
    /// Between chunks, of which each may hold several tokens or none.
    gaps: Vec<Vec<Nanos>>,
    input_tokens: Vec<Option<i64>>,
    output_tokens: Vec<Option<i64>>,
    failures: Vec<bool>,
}

impl Run {
    fn read_member(&mut self, cursor: &mut Cursor, key: &[u8]) -> Parsed {
        match key {
            b"date" => self.date = text(cursor)?,
            b"model_id" => self.model = text(cursor)?,
            b"request_rate" => self.rate = text(cursor)?,
            b"backend" | b"endpoint_type" => {
                self.is_chat |= text(cursor)?.is_some_and(|backend| backend.ends_with("chat"));
            }
            b"start_times" => self.starts = list(cursor, seconds)?,
            b"latencies" => self.latencies = list(cursor, seconds)?,
            b"ttfts" => self.ttfts = list(cursor, seconds)?,
            b"itls" => {
                let gaps = |cursor: &mut Cursor| {
                    let gaps = list(cursor, seconds)?.into_iter().flatten();
                    Ok(gaps.map(|gap| gap.min(MAX_DURATION)).collect())
                };
                self.gaps = list(cursor, gaps)?;
            }
            b"input_lens" => self.input_tokens = list(cursor, count)?,
            b"output_lens" => self.output_tokens = list(cursor, count)?,
            b"errors" => self.failures = list(cursor, |cursor| Ok(text(cursor)?.is_some()))?,
            _ => cursor.skip()?,
        }
        Ok(())
    }

    fn push(&self, at: usize, chunk: &Chunk, piece: &mut Recording) {
        let count = self.ttfts.len().max(self.latencies.len());
        if self.latencies.len() < count && self.gaps.len() < count {
            return piece.log.repaired(Repair::BadRecord, chunk.source, || {
                format!(
                    "{}: this run lacks the itls of some requests, so their latency is unknown and \
                     it was skipped. Run it again with {VLLM_BENCH_DETAILS}",
                    chunk.place(at)
                )
            });
        }
        let has_clock = self.starts.len() >= count;
        let resource = Resource {
            source: chunk.source,
            service: piece.strings.intern("vllm bench"),
            // Runs may come from different hosts, whose monotonic clocks have nothing in common.
            instance: piece.strings.intern(self.date.as_deref().unwrap_or_default()),
            clock: if has_clock { Clock::Monotonic } else { Clock::Absent },
            attributes: Vec::new(),
        };
        let (name, resource) = (self.name(), piece.add_resource(resource));
        let mut corrected = 0;
        for nth in 0..count {
            let (request, opens_empty) = self.request(nth, has_clock);
            corrected += usize::from(opens_empty);
            request.push(piece, &name, resource);
        }
        if corrected > 0 {
            piece.log.problem(chunk.source, || {
                format!(
                    "{corrected} of {count} replies have more chunks than tokens and a long first \
                     gap, so their first chunk was taken for an empty one and their first token \
                     for the second. Use a completions backend to time the first token directly"
                )
            });
        }
    }

    fn name(&self) -> String {
        let model = self.model.as_deref().unwrap_or("vllm bench serve");
        match self.rate.as_deref().and_then(|rate| rate.parse::<f64>().ok()) {
            Some(rate) if rate.is_finite() => format!("{model} at {rate}/s"),
            _ => model.to_owned(),
        }
    }

    /// Also says whether its first chunk was taken for an empty one.
    fn request(&self, nth: usize, has_clock: bool) -> (ClientRequest, bool) {
        let of = |list: &[Option<i64>]| list.get(nth).copied().flatten().filter(|&n| n > 0);
        let gaps = self.gaps.get(nth).map_or(&[][..], Vec::as_slice);
        let first_chunk = of(&self.ttfts);
        let after = |gaps: &[Nanos]| gaps.iter().try_fold(first_chunk?, |at, &n| at.checked_add(n));
        let latency = of(&self.latencies).or_else(|| after(gaps));
        let opens_empty = self.is_chat && opens_with_empty_chunk(gaps, of(&self.output_tokens));
        let (before_text, within_text) = gaps.split_at(usize::from(opens_empty));
        let has_failed = self.failures.get(nth) == Some(&true) || latency.is_none();
        let request = ClientRequest {
            id: None,
            serial: nth as u64,
            start: if has_clock { of(&self.starts) } else { Some(nth as Nanos) },
            latency,
            ttft: after(before_text),
            stall: within_text.iter().copied().max(),
            input_tokens: of(&self.input_tokens),
            output_tokens: of(&self.output_tokens),
            status: if has_failed { Status::Failed } else { Status::Ok },
        };
        (request, opens_empty)
    }
}

/// The benchmark times the first chunk of a chat, which may only name the role. The file keeps no
/// text for each chunk, so this shows only as a chunk too many and a long wait after the first.
fn opens_with_empty_chunk(gaps: &[Nanos], tokens: Option<i64>) -> bool {
    let Some((first, rest)) = gaps.split_first() else { return false };
    let mut rest = rest.to_vec();
    rest.sort_unstable();
    tokens.is_some_and(|tokens| gaps.len() as i64 >= tokens)
        && rest.get(rest.len() / 2).is_some_and(|usual| *first > usual * LONG_GAP_FACTOR)
}

fn seconds(cursor: &mut Cursor) -> Parsed<Option<Nanos>> {
    Ok(cursor.scalar()?.nanos(Unit::Seconds).filter(|&time| time >= 0))
}

fn list<T>(cursor: &mut Cursor, item: impl Fn(&mut Cursor) -> Parsed<T>) -> Parsed<Vec<T>> {
    let mut items = Vec::new();
    cursor.array(|cursor| item(cursor).map(|item| items.push(item)))?;
    Ok(items)
}
