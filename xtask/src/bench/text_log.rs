//! How fast a text log is read. The log is ingress-nginx's default, whose lines are the most work.

use std::io::{self, BufWriter, Write};
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::{Bench, Cost, Input, in_turn};
use crate::generate::SEED;

const MIN_MEGABYTES_PER_SECOND: f64 = 200.0;
/// The request, nginx's own part, and the upstream's.
const SPANS_PER_LINE: u64 = 3;
const LINES_PER_SECOND: u64 = 200;

/// Says whether the target is met.
pub(super) fn reading(bench: &Bench) -> Result<bool> {
    let mut file = tempfile::NamedTempFile::new_in(&bench.folder)?;
    let lines = bench.spans / SPANS_PER_LINE;
    write(BufWriter::new(&mut file), lines)?;
    file.as_file().sync_all()?;
    let input = Input { file: file.into_temp_path(), spans: lines * SPANS_PER_LINE };
    let megabytes = input.path().metadata()?.len() as f64 / 1e6;

    // `metrics` reads all of the file before it finds that there are none.
    let read = || {
        let started = Instant::now();
        let output = Command::new(&bench.binary).arg("metrics").arg(input.path()).output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        ensure!(said.contains("For traces and request logs"), "the log was not read: {said}");
        Ok(Cost { seconds: started.elapsed().as_secs_f64(), ..Cost::default() })
    };
    let [read, whole] = in_turn(bench.runs, [&read, &|| bench.analyze(&input)])?;
    let [read, whole] = [read, whole].map(|cost| megabytes / cost.seconds);
    let is_met = read >= MIN_MEGABYTES_PER_SECOND;
    let verdict =
        if is_met { String::new() } else { format!(", **under {MIN_MEGABYTES_PER_SECOND}**") };
    println!("| format | file | read, MB/s | read and analysed, MB/s |\n| --- | --: | --: | --: |");
    println!("| text log | {megabytes:.0} MB | {read:.0}{verdict} | {whole:.0} |");
    Ok(is_met)
}

/// One upstream of four is now and then slow.
fn write(mut out: impl Write, lines: u64) -> io::Result<()> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(SEED);
    for nth in 0..lines {
        let second = nth / LINES_PER_SECOND;
        let [day, hour, minute] = [1 + second / 86_400, second / 3600 % 24, second / 60 % 60];
        let (upstream, length) = (rng.random_range(5..9), rng.random_range(300..3000));
        let is_slow = upstream == 5 && rng.random_bool(0.1);
        let ms: u32 = rng.random_range(if is_slow { 300..900 } else { 20..60 });
        writeln!(
            out,
            "192.0.2.{} - - [{day:02}/Jan/2026:{hour:02}:{minute:02}:{:02} +0000] \"POST /v1/embed \
             HTTP/1.1\" 200 16021 \"-\" \"python-requests/2.32.3\" {length} 0.{:03} \
             [default-embedder-80] [] 10.0.0.{upstream}:8000 16021 0.{ms:03} 200 {:032x}",
            nth % 250,
            second % 60,
            ms + 1,
            rng.random::<u128>(),
        )?;
    }
    out.flush()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_log_reads_whole() {
        let mut bytes = Vec::new();
        super::write(&mut bytes, 500).unwrap();
        let read = tailsight_formats::load_bytes(&[("log", &bytes)], &Default::default()).unwrap();
        assert_eq!(
            (read.log.spans_read, read.log.problems().count()),
            (500 * super::SPANS_PER_LINE, 0)
        );
    }
}
