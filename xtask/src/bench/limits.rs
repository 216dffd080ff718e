//! How soon a file past one of the limits is refused, with memory and processor time capped.

use std::io::Write;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;

use super::{Bench, Cost, held_to, in_turn};

const MAX_SECONDS: f64 = 1.0;
/// The address space in KiB, and processor time.
const CAPPED: &str = "ulimit -v 2097152 && ulimit -t 10 && exec \"$0\" analyze \"$1\"";
const OPEN_RECORD: &[u8] = br#"{"resourceSpans":[{"scopeSpans":[{"spans":[{"name":""#;

type Make = fn() -> Result<Vec<u8>>;

/// Each with words of its refusal.
const FILES: [(&str, Make, &str); 6] = [
    ("10 GB of text, gzipped twice", bomb, "10000 times its size"),
    ("5,000,000,000 rows of CSV, gzipped twice", bomb_of_rows, "10000 times its size"),
    ("gzipped five times", || (0..5).try_fold(OPEN_RECORD.to_vec(), |it, _| gzip(&it)), "4 layers"),
    ("one record of 600 MB", || Ok([OPEN_RECORD, &vec![b'a'; 600_000_000]].concat()), "512 MiB"),
    ("JSON nested 10,000,000 deep", nested_json, "no spans"),
    ("Parquet nested 100,000 deep", nested_parquet, "64 deep"),
];

pub(super) fn refusals(bench: &Bench) -> Result<bool> {
    println!("| file | refused after, in seconds |\n| --- | --: |");
    let mut is_met = true;
    for (name, make, words) in FILES {
        let mut file = tempfile::NamedTempFile::new_in(&bench.folder)?;
        file.write_all(&make()?)?;
        file.as_file().sync_all()?;
        let refusal = || {
            let started = Instant::now();
            let mut shell = Command::new("sh");
            let output = shell.args(["-c", CAPPED]).arg(&bench.binary).arg(file.path()).output()?;
            let said = String::from_utf8_lossy(&output.stderr);
            ensure!(output.status.code() == Some(2) && said.contains(words), "{name}: {said}");
            Ok(Cost { seconds: started.elapsed().as_secs_f64(), ..Cost::default() })
        };
        let [cost] = in_turn(bench.runs, [&refusal])?;
        println!("| {name} | {} |", held_to(cost.seconds, MAX_SECONDS, 2, &mut is_met));
    }
    Ok(is_met)
}

fn gzip(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes)?;
    Ok(encoder.finish()?)
}

fn bomb() -> Result<Vec<u8>> {
    gzip(&[gzip(OPEN_RECORD)?, gzip(&vec![b'a'; 1_000_000])?.repeat(10_000)].concat())
}

fn bomb_of_rows() -> Result<Vec<u8>> {
    let rows = gzip(&b"1\n".repeat(500_000))?.repeat(10_000);
    gzip(&[gzip(b"latency_ms\n")?, rows].concat())
}

fn nested_json() -> Result<Vec<u8>> {
    Ok([br#"{"resourceSpans":"#.to_vec(), vec![b'['; 10_000_000]].concat())
}

/// A footer in Thrift whose schema is a list of 100,000 elements, each with one child.
fn nested_parquet() -> Result<Vec<u8>> {
    let schema = b"\x48\x01a\x15\x02\x00".repeat(100_000);
    let footer = [b"\x15\x02\x19\xfc\xa0\x8d\x06", &schema[..], b"\x00"].concat();
    Ok([b"PAR1", &footer[..], &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat())
}
