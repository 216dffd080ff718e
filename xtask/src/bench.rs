//! Holds `tailsight analyze` to its budget: no slower than DuckDB takes for bare percentiles of the
//! same file, in little memory.

use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{generate, process};

const MAX_TIME_RATIO: f64 = 1.0;
const MAX_BYTES_PER_SPAN: f64 = 150.0;
const DUCKDB_SCRIPT: &str = include_str!("duckdb_percentiles.py");

#[derive(clap::Args)]
pub struct Args {
    /// The size of the generated file. The memory budget assumes a large one
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(1..))]
    spans: u64,
    /// How often to run each program
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Measure this binary, and build none
    #[arg(long)]
    binary: Option<PathBuf>,
}

#[derive(Clone, Copy)]
struct Cost {
    seconds: f64,
    peak_rss_bytes: f64,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let binary = args.binary.clone().map_or_else(process::build_release, Ok)?;
    let folder = process::target_dir().join("bench");
    std::fs::create_dir_all(&folder)?;
    let python = process::python_with("duckdb", &folder.join("venv"))?;
    let file = folder.join("spans.jsonl");
    generate::run(&generate::Args { spans: args.spans, seed: generate::SEED, out: file.clone() })?;

    // In turn, so that a machine that drifts slows both alike.
    let (mut ours, mut theirs, mut version) = (Vec::new(), Vec::new(), String::new());
    for _ in 0..args.runs {
        let mut analyze = Command::new(&binary);
        analyze.arg("analyze").arg(&file).arg("--json");
        ours.push(measure(&mut analyze, "/input/spans", args.spans)?.0);

        let mut query = Command::new(&python);
        query.args(["-c", DUCKDB_SCRIPT]).arg(&file);
        let (cost, output) = measure(&mut query, "/spans", args.spans)?;
        let seconds = output["seconds"].as_f64().context("DuckDB's script gave no time")?;
        theirs.push(Cost { seconds, ..cost });
        version = output["version"].as_str().unwrap_or_default().to_owned();
    }

    let (ours, theirs) = (median(&ours), median(&theirs));
    let megabytes = file.metadata()?.len() as f64 / 1e6;
    println!("{} spans, {megabytes:.0} MB, median of {} runs", args.spans, args.runs);
    for (name, cost) in [("tailsight".to_owned(), ours), (format!("DuckDB {version}"), theirs)] {
        println!("{:8.3} s {:8.0} MB  {name}", cost.seconds, cost.peak_rss_bytes / 1e6);
    }
    let is_fast = check("time ratio", ours.seconds / theirs.seconds, MAX_TIME_RATIO);
    let is_lean =
        check("bytes a span", ours.peak_rss_bytes / args.spans as f64, MAX_BYTES_PER_SPAN);
    Ok(if is_fast && is_lean { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Runs a program that prints JSON, in which `count_pointer` leads to the number of spans it saw.
fn measure(command: &mut Command, count_pointer: &str, spans: u64) -> Result<(Cost, Value)> {
    let finished = process::run(command)?;
    let program = command.get_program().display();
    let output: Value = serde_json::from_slice(&finished.stdout)
        .with_context(|| format!("{program} did not print JSON"))?;
    let seen = output.pointer(count_pointer).unwrap_or(&Value::Null);
    ensure!(seen.as_u64() == Some(spans), "{program} saw {seen} spans of {spans}");
    let seconds = finished.wall_time.as_secs_f64();
    Ok((Cost { seconds, peak_rss_bytes: finished.peak_rss_bytes as f64 }, output))
}

fn median(costs: &[Cost]) -> Cost {
    let middle = |figure: fn(&Cost) -> f64| {
        let mut figures: Vec<f64> = costs.iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures[figures.len() / 2]
    };
    Cost {
        seconds: middle(|cost| cost.seconds),
        peak_rss_bytes: middle(|cost| cost.peak_rss_bytes),
    }
}

fn check(name: &str, figure: f64, limit: f64) -> bool {
    let is_within = figure <= limit;
    println!("{name} {figure:.2}, limit {limit}: {}", if is_within { "ok" } else { "OVER" });
    is_within
}
