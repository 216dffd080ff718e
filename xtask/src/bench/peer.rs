//! The whole diagnosis, beside DuckDB's bare percentiles and a bare read of the same file.

use std::io::Read;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};

use super::{Bench, Cost, Input, held_to, in_turn, measure};
use crate::generate::{Format, Shape};
use crate::process;

/// The limits here guard what was reached. The figures page gives the targets, which are lower.
const MAX_BYTES_PER_SPAN: f64 = 142.0;
const DUCKDB_SCRIPT: &str = include_str!("duckdb_percentiles.py");
/// Each with the share of DuckDB's time that is allowed, if DuckDB reads it.
const FORMATS: [(&str, Format, Option<f64>); 4] = [
    ("OTLP JSON", Format::OtlpJson, Some(0.5)),
    ("Triton", Format::Triton, Some(0.7)),
    ("CSV", Format::Csv, Some(2.0)),
    ("OTLP protobuf", Format::OtlpProtobuf, None),
];

/// Says whether the limits hold.
pub(super) fn compare(bench: &Bench) -> Result<bool> {
    let python = process::python_with("duckdb", &bench.folder.join("venv"))?;
    let version = ["-c", "import duckdb; print(duckdb.__version__, end='')"];
    let version = String::from_utf8(process::run(Command::new(&python).args(version))?.stdout)?;
    println!("| format | file | bare read | Tailsight | bytes a span | DuckDB {version} | ratio |");
    println!("| --- | --: | --: | --: | --: | --: | --: |");
    let mut is_met = true;
    for (name, format, allowed) in FORMATS {
        let input = bench.input(format, Shape::Ordinary, bench.spans)?;
        let (read, ours) = (|| bare_read(input.path()), || bench.analyze(&input));
        let (read, ours, peer) = match allowed {
            Some(allowed) => {
                let theirs = || duckdb(&python, name, &input);
                let [read, ours, theirs] = in_turn(bench.runs, [&read, &ours, &theirs])?;
                let ratio = held_to(ours.seconds / theirs.seconds, allowed, 2, &mut is_met);
                let megabytes = theirs.peak_rss_bytes / 1e6;
                (read, ours, format!("{:.2} s, {megabytes:.0} MB | {ratio}", theirs.seconds))
            }
            None => {
                let [read, ours] = in_turn(bench.runs, [&read, &ours])?;
                (read, ours, "|".to_owned())
            }
        };
        println!(
            "| {name} | {:.0} MB | {:.2} s | {:.2} s | {} | {peer} |",
            input.path().metadata()?.len() as f64 / 1e6,
            read.seconds,
            ours.seconds,
            held_to(ours.peak_rss_bytes / input.spans as f64, MAX_BYTES_PER_SPAN, 0, &mut is_met),
        );
    }
    Ok(is_met)
}

fn duckdb(python: &Path, format: &str, input: &Input) -> Result<Cost> {
    let mut query = Command::new(python);
    query.args(["-c", DUCKDB_SCRIPT, format]).arg(input.path());
    let (cost, output) = measure(&mut query, "/spans", input.spans)?;
    let seconds = output["seconds"].as_f64().context("DuckDB's script gave no time")?;
    Ok(Cost { seconds, ..cost })
}

fn bare_read(path: &Path) -> Result<Cost> {
    let (started, mut buffer) = (Instant::now(), vec![0; 256 << 10]);
    let mut file = std::fs::File::open(path)?;
    while file.read(&mut buffer)? > 0 {}
    Ok(Cost { seconds: started.elapsed().as_secs_f64(), ..Cost::default() })
}
