//! `tailsight metrics` on a day of scrapes, beside `gzip -1` on the same bytes.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use wait4::Wait4;

use super::{Bench, Cost, held_to, in_turn, measure};
use crate::generate::{SCRAPES_A_DAY, SEED, Scraped, write_pod};

const PODS: u64 = 5;
/// Of processor time.
const MAX_SHARE_OF_GZIP: f64 = 0.4;
/// Copies of the pods, and the bytes that a sample may take. The target is for 50 pods. Five are
/// held to what was reached, since the memory that reading takes weighs more there.
const SIZES: [(u64, f64); 2] = [(1, 9.0), (10, 8.0)];
const LIMIT_MEGABYTES: f64 = 200.0;

/// Says whether the targets are met.
pub(super) fn of_a_day(bench: &Bench) -> Result<bool> {
    let folder = tempfile::tempdir_in(&bench.folder)?;
    let pod = |nth: u64| folder.path().join(format!("pod-{nth}"));
    let written = (0..PODS).map(|nth| write_pod(&pod(nth), SCRAPES_A_DAY, SEED + nth));
    let written: Vec<Scraped> = written.collect::<Result<_, _>>()?;
    // Links, since the copies would fill 13 GB.
    for nth in PODS..10 * PODS {
        fs::create_dir(pod(nth))?;
        for file in fs::read_dir(pod(nth % PODS))? {
            let file = file?;
            fs::hard_link(file.path(), pod(nth).join(file.file_name()))?;
        }
    }
    println!("| pods | files | samples | processor time | gzip -1 | ratio | memory | a sample |");
    println!("| --: | --: | --: | --: | --: | --: | --: | --: |");
    let mut is_met = true;
    for (copies, most_bytes) in SIZES {
        let pods = Vec::from_iter((0..copies * PODS).map(pod));
        let total = |figure: fn(&Scraped) -> u64| copies * written.iter().map(figure).sum::<u64>();
        let run = |flags: &[&str]| metrics(bench, &pods, flags, total(|it| it.requests));
        let runs = if copies == 1 { bench.runs.min(3) } else { 1 };
        let [ours, gzip] = in_turn(runs, [&|| Ok(run(&[])?.0), &|| gzip(&pods)])?;
        let samples = total(|it| it.samples);
        println!(
            "| {} | {:.1} GB | {samples} | {:.1} s | {:.1} s | {} | {:.0} MB | {} bytes |",
            pods.len(),
            total(|it| it.bytes) as f64 / 1e9,
            ours.processor_seconds,
            gzip.processor_seconds,
            held_to(
                ours.processor_seconds / gzip.processor_seconds,
                MAX_SHARE_OF_GZIP,
                2,
                &mut is_met
            ),
            ours.peak_rss_bytes / 1e6,
            held_to(ours.peak_rss_bytes / samples as f64, most_bytes, 1, &mut is_met),
        );
        if copies > 1 {
            let (cost, _) = run(&["--max-memory", &format!("{LIMIT_MEGABYTES}MB")])?;
            println!(
                "\nWith --max-memory {LIMIT_MEGABYTES}MB: {:.1} s, {} MB, and every request counted",
                cost.processor_seconds,
                held_to(cost.peak_rss_bytes / 1e6, LIMIT_MEGABYTES, 0, &mut is_met),
            );
        }
    }
    Ok(is_met)
}

fn metrics(bench: &Bench, pods: &[PathBuf], flags: &[&str], count: u64) -> Result<(Cost, Value)> {
    let mut metrics = Command::new(&bench.binary);
    metrics.arg("metrics").args(pods).arg("--json").args(flags);
    measure(&mut metrics, "/series/0/requests", count)
}

/// The files are piped in, so gzip does not pay for opening them.
fn gzip(pods: &[impl AsRef<Path>]) -> Result<Cost> {
    let spawned =
        Command::new("gzip").arg("-1").stdin(Stdio::piped()).stdout(Stdio::null()).spawn();
    let mut gzip = spawned.context("cannot start gzip")?;
    let mut pipe = gzip.stdin.take().context("no pipe to gzip")?;
    for pod in pods {
        for file in fs::read_dir(pod)? {
            std::io::copy(&mut fs::File::open(file?.path())?, &mut pipe)?;
        }
    }
    drop(pipe);
    let usage = gzip.wait4()?;
    ensure!(usage.status.success(), "gzip failed ({})", usage.status);
    let processor_seconds = (usage.rusage.utime + usage.rusage.stime).as_secs_f64();
    Ok(Cost { processor_seconds, ..Cost::default() })
}
