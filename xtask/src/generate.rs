//! Writes a recording of a made-up embedding service, as the collector's file exporter would.
//!
//! Requests arrive at random, are tokenised, and queue for one model that takes them in batches and
//! pads each batch to its longest input. The planted tail: one input in 400 is very long.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use self::Value::{Int, Text};

pub const SEED: u64 = 1;

const MICROSECOND: u64 = 1_000;
/// 2026-01-01, in nanoseconds.
const START: u64 = 1_767_225_600_000_000_000;
const MEAN_ARRIVAL_GAP: f64 = 4e6;
const LONG_INPUT_SHARE: f64 = 1.0 / 400.0;
const MAX_BATCH: usize = 8;
const FORWARD_FIXED_COST: u64 = 5_000 * MICROSECOND;
const FORWARD_COST_PER_PADDED_TOKEN: u64 = 15 * MICROSECOND;
const TENANTS: [&str; 4] = ["search", "support", "catalog", "ads"];

const SPANS_PER_LINE: u64 = 512;
const LINE_START: &str = concat!(
    r#"{"resourceSpans":[{"resource":{"attributes":["#,
    r#"{"key":"service.name","value":{"stringValue":"embedder"}},"#,
    r#"{"key":"host.name","value":{"stringValue":"gpu-1"}}]},"#,
    r#""scopeSpans":[{"scope":{"name":"embedder"},"spans":["#,
);
const LINE_END: &str = "]}]}]}\n";

#[derive(clap::Args)]
pub struct Args {
    /// How many spans to write; a request has five
    #[arg(long, default_value_t = 1_000_000)]
    pub spans: u64,
    /// The same seed gives the same file
    #[arg(long, default_value_t = SEED)]
    pub seed: u64,
    /// The file to write
    #[arg(long)]
    pub out: PathBuf,
}

pub fn run(args: &Args) -> Result<()> {
    File::create(&args.out)
        .and_then(|file| write(BufWriter::new(file), args.spans, args.seed))
        .with_context(|| format!("cannot write {}", args.out.display()))
}

fn write(out: impl Write, spans: u64, seed: u64) -> io::Result<()> {
    let mut lines = Lines { out, written: 0, limit: spans };
    let mut service = Service::new(START, seed);
    while lines.written < spans {
        service.serve_batch(&mut |span| lines.add(span))?;
    }
    lines.out.flush()
}

/// One host of the service.
pub struct Service {
    rng: Xoshiro256PlusPlus,
    next: Request,
    /// When the last batch ended.
    pub free_at: u64,
    batches: u64,
}

type Export<'a> = dyn FnMut(&Span) -> io::Result<()> + 'a;

impl Service {
    pub fn new(start: u64, seed: u64) -> Service {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        Service { next: Request::after(start, &mut rng), rng, free_at: start, batches: 0 }
    }

    pub fn serve_batch(&mut self, export: &mut Export) -> io::Result<()> {
        let Service { rng, next, free_at, batches } = self;
        let start = (next.queued_at + 20 * MICROSECOND).max(*free_at);
        let mut requests = Vec::new();
        while next.queued_at <= start && requests.len() < MAX_BATCH {
            requests.push(*next);
            *next = Request::after(next.arrived_at, rng);
        }
        let longest = requests.iter().map(|request| request.tokens).max().unwrap_or(0);
        let size = requests.len() as u64;
        let cost = FORWARD_FIXED_COST + FORWARD_COST_PER_PADDED_TOKEN * size * longest;
        *free_at = start + rng.random_range(cost * 95 / 100..cost * 105 / 100);
        *batches += 1;
        let batch = Batch { id: *batches, size, start, end: *free_at };
        requests.iter().try_for_each(|request| request.write(&batch, export, rng))
    }
}

#[derive(Clone, Copy)]
struct Request {
    arrived_at: u64,
    queued_at: u64,
    tokens: u64,
}

struct Batch {
    id: u64,
    size: u64,
    start: u64,
    end: u64,
}

impl Request {
    fn after(previous_arrival: u64, rng: &mut Xoshiro256PlusPlus) -> Request {
        let gap = -MEAN_ARRIVAL_GAP * (1.0 - rng.random::<f64>()).ln();
        let is_long = rng.random_bool(LONG_INPUT_SHARE);
        let tokens = rng.random_range(if is_long { 800..1200 } else { 8..64 });
        let arrived_at = previous_arrival + gap as u64;
        let tokenizing = rng.random_range(150 * MICROSECOND..250 * MICROSECOND) + tokens * 200;
        Request { arrived_at, queued_at: arrived_at + tokenizing, tokens }
    }

    /// Children come first, since an SDK exports a span when it ends.
    fn write(
        &self,
        batch: &Batch,
        export: &mut Export,
        rng: &mut Xoshiro256PlusPlus,
    ) -> io::Result<()> {
        let (trace, root): (u128, u64) = (rng.random(), rng.random());
        let pooled_at = batch.end + rng.random_range(100 * MICROSECOND..300 * MICROSECOND);
        let tokens = ("gen_ai.usage.input_tokens", Int(self.tokens));
        let batched = [("batch.id", Int(batch.id)), ("batch.size", Int(batch.size))];
        let stages = [
            ("tokenize", self.arrived_at + 40 * MICROSECOND, self.queued_at, &[tokens][..]),
            ("queue", self.queued_at, batch.start, &[("request.priority", Int(0))]),
            ("forward", batch.start, batch.end, &batched),
            ("postprocess", batch.end, pooled_at, &[("pooling", Text("mean"))]),
        ];
        for (name, start, end, attributes) in stages {
            let (id, parent) = (rng.random(), Some(root));
            export(&Span { trace, id, parent, name, start, end, attributes })?;
        }
        let attributes = [
            ("http.route", Text("/embed")),
            ("http.response.status_code", Int(200)),
            ("tenant", Text(TENANTS[rng.random_range(0..TENANTS.len())])),
            tokens,
        ];
        export(&Span {
            trace,
            id: root,
            parent: None,
            name: "POST /embed",
            start: self.arrived_at,
            end: pooled_at + 30 * MICROSECOND,
            attributes: &attributes,
        })
    }
}

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Int(u64),
    Text(&'a str),
}

pub struct Span<'a> {
    pub trace: u128,
    pub id: u64,
    pub parent: Option<u64>,
    pub name: &'static str,
    pub start: u64,
    pub end: u64,
    pub attributes: &'a [(&'a str, Value<'a>)],
}

fn attribute((key, value): &(&str, Value)) -> String {
    match value {
        Int(value) => format!(r#"{{"key":"{key}","value":{{"intValue":"{value}"}}}}"#),
        Text(value) => format!(r#"{{"key":"{key}","value":{{"stringValue":"{value}"}}}}"#),
    }
}

/// Gathers spans into lines, and stops at the limit.
struct Lines<W> {
    out: W,
    written: u64,
    limit: u64,
}

impl<W: Write> Lines<W> {
    fn add(&mut self, span: &Span) -> io::Result<()> {
        if self.written == self.limit {
            return Ok(());
        }
        let Span { trace, id, parent, name, start, end, attributes } = span;
        let attributes = attributes.iter().map(attribute).collect::<Vec<_>>().join(",");
        let before = if self.written.is_multiple_of(SPANS_PER_LINE) { LINE_START } else { "," };
        self.written += 1;
        let ends_line = self.written.is_multiple_of(SPANS_PER_LINE) || self.written == self.limit;
        let after = if ends_line { LINE_END } else { "" };
        let (parent, kind) = parent.map_or((String::new(), 2), |id| (format!("{id:016x}"), 1));
        write!(
            self.out,
            "{before}{{\"traceId\":\"{trace:032x}\",\"spanId\":\"{id:016x}\",\
             \"parentSpanId\":\"{parent}\",\"name\":\"{name}\",\"kind\":{kind},\
             \"startTimeUnixNano\":\"{start}\",\"endTimeUnixNano\":\"{end}\",\
             \"attributes\":[{attributes}],\"status\":{{}}}}{after}"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn generated(spans: u64, seed: u64) -> Vec<u8> {
        let mut bytes = Vec::new();
        write(&mut bytes, spans, seed).unwrap();
        bytes
    }

    #[test]
    fn the_seed_decides_the_file() {
        assert_eq!(generated(100, 1), generated(100, 1));
        assert_ne!(generated(100, 1), generated(100, 2));
    }

    #[test]
    fn the_file_reads_whole_and_has_a_tail() {
        let bytes = generated(20_000, SEED);
        assert!((320..360).contains(&(bytes.len() / 20_000)), "{} bytes", bytes.len());
        let read =
            tailsight_formats::load_bytes(&[("spans", &bytes)], &Default::default()).unwrap();
        let spans = &read.spans;
        assert_eq!((spans.len(), spans.trace_ids().len()), (20_000, 4_000));
        assert_eq!(read.log.repairs.iter().count(), 0);

        let roots = spans.indices().filter(|&span| spans.parent[span as usize].is_none());
        let mut durations: Vec<_> = roots.map(|span| spans.duration(span)).collect();
        durations.sort_unstable();
        assert!(durations[3_960] > 3 * durations[2_000]);
    }
}
