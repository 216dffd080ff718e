//! Writes seeded recordings, for benchmarks.

mod csv;
mod json;
mod protobuf;
mod scrapes;
mod service;
mod shapes;
mod triton;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
pub use protobuf::ProtobufExport;
pub use scrapes::{SCRAPES_A_DAY, Scraped, write_pod};
pub use service::Service;
pub use shapes::Shape;

pub const SEED: u64 = 1;
/// An SDK's default.
pub const SPANS_PER_EXPORT: u64 = 512;

const MICROSECOND: u64 = 1_000;
/// 2026-01-01, in nanoseconds.
const START: u64 = 1_767_225_600_000_000_000;
const SERVICE: &str = "embedder";
const HOST: &str = "gpu-1";
const SPANS_PER_REQUEST: u64 = 5;

#[derive(clap::Args)]
pub struct Args {
    /// How many spans to write. A request has five, or nine in Triton's format
    #[arg(long, default_value_t = 1_000_000)]
    pub spans: u64,
    #[arg(long, default_value = "otlp-json")]
    pub format: Format,
    #[arg(long, default_value = "ordinary")]
    pub shape: Shape,
    /// The same seed gives the same file
    #[arg(long, default_value_t = SEED)]
    pub seed: u64,
    /// The file to write
    #[arg(long)]
    pub out: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    OtlpJson,
    Triton,
    Csv,
    OtlpProtobuf,
}

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Int(u64),
    Text(&'a str),
}

#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub trace: u128,
    pub id: u64,
    pub parent: Option<u64>,
    pub name: &'a str,
    pub start: u64,
    pub end: u64,
    pub attributes: &'a [(&'a str, Value<'a>)],
}

type Export<'a> = dyn FnMut(&Span) -> io::Result<()> + 'a;

/// Says how many spans the file has: Triton's holds whole requests only.
pub fn run(args: &Args) -> Result<u64> {
    ensure!(
        args.format != Format::Triton || matches!(args.shape, Shape::Ordinary | Shape::Backlog),
        "Triton's format cannot hold that shape"
    );
    File::create(&args.out)
        .and_then(|file| write(BufWriter::new(file), args))
        .with_context(|| format!("cannot write {}", args.out.display()))
}

fn write(mut out: impl Write, args: &Args) -> io::Result<u64> {
    let requests = args.spans / triton::SPANS_PER_REQUEST;
    let (limit, spans) = match args.format {
        Format::Triton => (requests * SPANS_PER_REQUEST, requests * triton::SPANS_PER_REQUEST),
        _ => (args.spans, args.spans),
    };
    let (mut export, mut requests) = (ProtobufExport::new(HOST), triton::Requests::default());
    let mut numbers = 0..limit;
    args.shape.export(limit, args.seed, &mut |span| {
        let Some(nth) = numbers.next() else { return Ok(()) };
        let is_last = nth + 1 == limit;
        match args.format {
            Format::OtlpJson => json::write(&mut out, span, nth, is_last),
            Format::Triton => requests.write(&mut out, span, is_last),
            Format::Csv => csv::write(&mut out, span, nth),
            Format::OtlpProtobuf => protobuf::write(&mut out, span, &mut export, is_last),
        }
    })?;
    out.flush().map(|()| spans)
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    fn generated(format: Format, spans: u64, seed: u64) -> Vec<u8> {
        let mut bytes = Vec::new();
        let args = Args { spans, format, shape: Shape::Ordinary, seed, out: PathBuf::new() };
        assert_eq!(write(&mut bytes, &args).unwrap(), spans);
        bytes
    }

    #[test]
    fn the_seed_decides_the_file() {
        let [one, again, other] = [1, 1, 2].map(|seed| generated(Format::OtlpJson, 100, seed));
        assert!(one == again && one != other);
    }

    #[test]
    fn every_format_reads_whole_and_has_a_tail() {
        for &format in Format::value_variants() {
            let bytes = generated(format, 36_000, SEED);
            let read =
                tailsight_formats::load_bytes(&[("spans", &bytes)], &Default::default()).unwrap();
            let spans = &read.spans;
            assert_eq!((spans.len(), read.log.repairs.iter().count()), (36_000, 0), "{format:?}");

            let roots = spans.indices().filter(|&span| spans.parent[span as usize].is_none());
            let mut durations: Vec<_> = roots.map(|span| spans.duration(span)).collect();
            durations.sort_unstable();
            let count = spans.trace_ids().len();
            assert_eq!(durations.len(), count, "{format:?}");
            assert!(durations[count * 99 / 100] > 3 * durations[count / 2], "{format:?}");
        }
    }
}
