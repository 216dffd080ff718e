//! The lines of `--enable-request-time-stats-logging` in SGLang's logs. Both servers get a request
//! at once, and the decode server's wait for the cache spans all that the other does.
//!
//! ```text
//! prefill  | bootstrap ...........| queue | forward, with the transfer |
//! decode   | bootstrap | alloc_wait | transfer ........................ | queue | forward |
//! ```
//!
//! The sides are joined by their `bootstrap_room`, on the decode server's clock.

use std::collections::BTreeMap;

use memchr::memmem;
use tailsight_model::StageKind::{Compute, Network};
use tailsight_model::time::{MILLISECOND, SECOND, Unit};
use tailsight_model::{Clock, Nanos, NewSpan, Recording, SpanIdx};

use super::request::*;
use super::stages::*;
use crate::chunks::{Chunk, read_chunks};
use crate::dialects::forest::SpanForest;
use crate::dialects::rewrite::{Stage, attribute, extent, restate, retire};
use crate::format::Format;

pub(crate) const SGLANG: Format = Format {
    name: "SGLang request time stats",
    recognises: |head| find_stats(head).is_some(),
    read: |input, _, recording| {
        let file = input.name.to_owned();
        let mut cutter = |bytes: &[u8]| memchr::memrchr(b'\n', bytes).map(|at| at + 1);
        read_chunks(input, &mut cutter, recording, |chunk, piece| read(&file, chunk, piece))
    },
};

const SERVICE: &str = "sglang";
/// A later `start` is a date, and no time since the host's boot.
const FIRST_DATE: Nanos = 1_000_000_000 * SECOND;
/// Versions that log on every rank do so within this time.
const RANKS_APART: Nanos = 100 * MILLISECOND;

static FORWARD: Stage = Stage::derived("prefill and decode", Compute, "forward_duration");
static BOOTSTRAP: Stage = Stage::derived("bootstrap", Network, "the handshake of the two servers");
static ELSEWHERE: Stage =
    Stage::unobserved("prefill and KV transfer", "no field separates the two");
static BETWEEN: Stage =
    Stage::derived("between the servers", Network, "transfer_duration less the prefill's stages");
/// Those of a side of a request.
static STAGES: [&Stage; 8] = [
    &BOOTSTRAP,
    &ELSEWHERE,
    &PREFILL_QUEUE,
    &PREFILL,
    &TRANSFER,
    &DECODE_MEMORY,
    &DECODE_QUEUE,
    &DECODE,
];

fn find_stats(bytes: &[u8]) -> Option<usize> {
    ["ReqTimeStats(rid=", "Req Time Stats(rid="]
        .iter()
        .find_map(|it| memmem::find(bytes, it.as_bytes()))
}

fn read(file: &str, chunk: &Chunk, piece: &mut Recording) {
    let mut at = 0;
    for line in chunk.bytes.split_inclusive(|&byte| byte == b'\n') {
        if let Some(start) = find_stats(line) {
            let [prefix, stats] = [&line[..start], &line[start..]].map(String::from_utf8_lossy);
            match Line(&stats).request(&worker(file, &prefix)) {
                _ if stats.contains("(rid=HEALTH_CHECK") => {}
                Some(request) => request.push(chunk, piece),
                None => {
                    skip(chunk, at, piece, "its times are missing or absurd, as after an abort")
                }
            }
        }
        at += line.len();
    }
}

/// A log is one server's, and each of its data-parallel ranks has a queue.
fn worker(file: &str, prefix: &str) -> String {
    let is_rank = |word: &&str| word.strip_prefix("DP").is_some_and(|it| it.parse::<u32>().is_ok());
    let rank = prefix.split([' ', '[', ']']).find(is_rank);
    rank.map_or(file.to_owned(), |rank| format!("{file} {rank}"))
}

struct Line<'a>(&'a str);

impl Line<'_> {
    /// The first of the fields that is there, as `name=value` or `name(value)`.
    fn text(&self, names: &[&str]) -> Option<&str> {
        let value = |(at, name): (usize, &str)| {
            let rest = self.0[at + name.len()..].strip_prefix(['=', '('])?;
            self.0[..at].ends_with([' ', '(']).then(|| rest.split([',', ';', ')', ' ']).next())?
        };
        names.iter().find_map(|&name| self.0.match_indices(name).find_map(value))
    }

    /// Without its unit.
    fn number(&self, names: &[&str]) -> Option<&str> {
        self.text(names)?.split(|c: char| !(c.is_ascii_digit() || c == '.' || c == '-')).next()
    }

    fn length(&self, names: &[&str]) -> Option<Nanos> {
        Unit::Milliseconds.decimal(self.text(names)?.split_once("ms")?.0.as_bytes())
    }

    /// The handshake, and the wait for memory.
    fn opening(&self, whole: &str) -> Option<[Nanos; 2]> {
        let memory = self.length(&["alloc_wait_duration", "alloc_wait"]).unwrap_or(0);
        let rest = self.length(&[whole]).and_then(|whole| whole.checked_sub(memory));
        let handshake =
            rest.map(|it| it.max(0)).or_else(|| self.length(&["bootstrap_duration"]))?;
        Some([handshake, memory])
    }

    /// The part of a prefill's `forward_duration` after its last step.
    fn transfer(&self) -> Option<Nanos> {
        let [megabytes, gigabytes_a_second] = ["transfer_total", "transfer_speed"]
            .map(|name| self.number(&[name])?.parse::<f64>().ok());
        Unit::Seconds.times(megabytes? / 1024.0 / gigabytes_a_second?).filter(|&it| it >= 0)
    }

    fn request(&self, worker: &str) -> Option<Logged> {
        let (queue, forward) =
            (self.length(&["queue_duration"])?, self.length(&["forward_duration"])?);
        let start = self.number(&["entry_time", "start", "start_time"])?;
        let start = Unit::Seconds.decimal(start.as_bytes()).filter(|&it| it > 0)?;
        let count = |names: &[&str]| self.number(names)?.parse().ok();
        let mut request = Logged {
            service: SERVICE,
            id: self.text(&["rid"]).map(str::to_owned),
            trace: self
                .text(&["bootstrap_room"])
                .filter(|&it| it != "None")
                .or(self.text(&["rid"]))
                .map(str::to_owned),
            start,
            clock: if start >= FIRST_DATE { Clock::Wall } else { Clock::Monotonic },
            tokens: [
                &["input_len", "input len"][..],
                &["cached_input_len"],
                &["output_len", "output len"],
            ]
            .map(count),
            ..Logged::default()
        };
        match self.text(&["type"])?.to_ascii_lowercase().as_str() {
            "prefill" => {
                let [handshake, memory] = self.opening("bootstrap_queue_duration")?;
                request.stages =
                    vec![(&BOOTSTRAP, handshake.checked_add(memory)?), (&PREFILL_QUEUE, queue)];
                match self.transfer().map(|it| it.min(forward)) {
                    Some(transfer) => request
                        .stages
                        .extend([(&PREFILL, forward - transfer), (&TRANSFER, transfer)]),
                    None => request.stages.push((&ELSEWHERE, forward)),
                }
                (request.name, request.workers[0]) = (PREFILL_SIDE, Some(worker.to_owned()));
            }
            "decode" => {
                let [handshake, memory] = self.opening("prealloc_queue_duration")?;
                request.stages = vec![
                    (&BOOTSTRAP, handshake),
                    (&DECODE_MEMORY, memory),
                    (&ELSEWHERE, self.length(&["transfer_duration"])?),
                    (&DECODE_QUEUE, queue),
                ];
                // The prefill's token goes out as the request joins the batch.
                request.ttft = Some(total(&request.stages));
                request.stages.push((&DECODE, forward));
                (request.name, request.workers[1]) = (DECODE_SIDE, Some(worker.to_owned()));
            }
            _ => {
                (request.name, request.stages) =
                    (REQUEST, vec![(&unified::QUEUE, queue), (&FORWARD, forward)])
            }
        }
        if request.name == REQUEST || request.clock == Clock::Monotonic {
            request.instance = worker.to_owned();
        }
        are_plausible(&request.stages).then_some(request)
    }
}

pub(super) fn join(recording: &mut Recording) {
    if recording.sources.iter().all(|source| source.format != Some(SGLANG.name)) {
        return;
    }
    let forest = SpanForest::of(recording, |recording, span| {
        recording.sources[recording.resource_of(span).source.0 as usize].format == Some(SGLANG.name)
    });
    let mut rooms = BTreeMap::<u32, Vec<SpanIdx>>::new();
    for root in forest.tops(recording) {
        let room = rooms.entry(recording.spans.trace[root as usize]).or_default();
        let is_other_rank = room.last().is_some_and(|&last| {
            recording.name_of(last) == recording.name_of(root)
                && (extent(recording, last).0 - extent(recording, root).0).abs() <= RANKS_APART
        });
        match is_other_rank {
            true => retire(recording, &[forest.children(recording, root), &[root]].concat()),
            false => room.push(root),
        }
    }
    for mut room in rooms.into_values() {
        room.sort_by_key(|&root| recording.name_of(root) == DECODE_SIDE);
        if let [prefill, decode] = room[..]
            && [prefill, decode].map(|it| recording.name_of(it)) == [PREFILL_SIDE, DECODE_SIDE]
        {
            write_joined(recording, &forest, prefill, decode);
        }
    }
}

fn write_joined(recording: &mut Recording, forest: &SpanForest, prefill: SpanIdx, decode: SpanIdx) {
    let [of_prefill, of_decode] = [prefill, decode].map(|side| {
        let children = forest.children(recording, side);
        let stage = |&span: &SpanIdx| {
            let stage = STAGES.iter().find(|it| it.name == recording.name_of(span))?;
            Some((*stage, recording.spans.duration(span)))
        };
        let stages: Stages = children.iter().filter_map(stage).collect();
        retire(recording, children);
        stages
    });
    let mut stages = Stages::new();
    for (stage, length) in of_decode {
        if stage.name != ELSEWHERE.name {
            stages.push((stage, length));
            continue;
        }
        // The prefill server may notice a step late that the cache has gone, so its last stage is cut.
        let inner = of_prefill.get(1..).unwrap_or_default();
        let mut left = length.min(total(inner));
        stages.push((&BETWEEN, length - left));
        for &(stage, length) in inner {
            stages.push((stage, length.min(left)));
            left -= length.min(left);
        }
    }
    let workers = [
        attribute(recording, prefill, WORKER_KEYS[0]),
        attribute(recording, decode, WORKER_KEYS[1]),
    ];
    let cached = attribute(recording, prefill, CACHED_TOKENS);
    let row = recording.spans.row(decode);
    let root = NewSpan { id: row.id.derived(0), name: recording.strings.intern(REQUEST), ..row };
    restate(recording, decode, &root, &[(WORKER_KEYS[0], workers[0]), (CACHED_TOKENS, cached)]);
    retire(recording, &[prefill]);
    write_stages(recording, root, &stages, workers);
}
