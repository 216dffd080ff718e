//! Holds `analyze`, `whatif` and `metrics` to their budgets of time and memory.

mod beyond_analyze;
mod growth;
mod limits;
mod peer;
mod scrapes;
mod text_log;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::generate::{self, Format, Shape};
use crate::process;

#[derive(clap::Args)]
pub struct Args {
    /// What to measure
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "peer,log,scale,shapes,limits,beyond,scrapes"
    )]
    only: Vec<Part>,
    /// The size of the generated files. The budgets assume large ones
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(1000..))]
    spans: u64,
    /// How often to run each program
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Measure this binary, and build none
    #[arg(long)]
    binary: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Part {
    /// Each format, beside DuckDB and a bare read
    Peer,
    /// The reading of a text log
    Log,
    /// Ten times the spans, whole and under a memory limit
    Scale,
    /// Awkward recordings
    Shapes,
    /// Files that must be refused
    Limits,
    /// `--html` and the search of `whatif`, beside `analyze`
    Beyond,
    /// `metrics` on a day of scrapes, beside gzip
    Scrapes,
}

struct Bench {
    binary: PathBuf,
    folder: PathBuf,
    spans: u64,
    runs: u32,
}

/// Deleted when dropped, since some are gigabytes.
struct Input {
    file: tempfile::TempPath,
    spans: u64,
}

#[derive(Clone, Copy, Default)]
struct Cost {
    seconds: f64,
    processor_seconds: f64,
    peak_rss_bytes: f64,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let binary = args.binary.clone().map_or_else(process::build_release, Ok)?;
    let folder = process::target_dir().join("bench");
    std::fs::create_dir_all(&folder)?;
    let bench = Bench { binary, folder, spans: args.spans, runs: args.runs };
    let mut is_met = true;
    for part in &args.only {
        is_met &= match part {
            Part::Peer => peer::compare(&bench)?,
            Part::Log => text_log::reading(&bench)?,
            Part::Scale => growth::at_ten_times(&bench)?,
            Part::Shapes => growth::on_awkward_shapes(&bench)?,
            Part::Limits => limits::refusals(&bench)?,
            Part::Beyond => beyond_analyze::page_and_search(&bench)?,
            Part::Scrapes => scrapes::of_a_day(&bench)?,
        };
        println!();
    }
    Ok(if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Bench {
    fn input(&self, format: Format, shape: Shape, spans: u64) -> Result<Input> {
        let file = tempfile::NamedTempFile::new_in(&self.folder)?.into_temp_path();
        let (seed, out) = (generate::SEED, file.to_path_buf());
        let spans = generate::run(&generate::Args { spans, format, shape, seed, out })?;
        // Otherwise the kernel would write it out during the runs.
        std::fs::File::open(&file)?.sync_all()?;
        Ok(Input { file, spans })
    }

    fn analyze(&self, input: &Input) -> Result<Cost> {
        Ok(self.report(input, &[])?.0)
    }

    fn report(&self, input: &Input, flags: &[&str]) -> Result<(Cost, Value)> {
        let mut analyze = Command::new(&self.binary);
        analyze.arg("analyze").arg(&input.file).arg("--json").args(flags);
        measure(&mut analyze, "/input/spans", input.spans)
    }
}

impl Input {
    fn path(&self) -> &Path {
        &self.file
    }
}

/// Runs a program that prints JSON, in which `count_pointer` leads to how many spans or requests
/// it saw.
fn measure(command: &mut Command, count_pointer: &str, count: u64) -> Result<(Cost, Value)> {
    let finished = process::run(command)?;
    let program = command.get_program().display();
    let output: Value = serde_json::from_slice(&finished.stdout)
        .with_context(|| format!("{program} did not print JSON"))?;
    let seen = output.pointer(count_pointer).unwrap_or(&Value::Null);
    ensure!(seen.as_u64() == Some(count), "{program} saw {seen} of {count}");
    let [seconds, processor_seconds] =
        [finished.wall_time, finished.processor_time].map(|it| it.as_secs_f64());
    Ok((
        Cost { seconds, processor_seconds, peak_rss_bytes: finished.peak_rss_bytes as f64 },
        output,
    ))
}

/// The median cost of each. They run in turn, so that a machine that drifts slows all alike.
fn in_turn<const N: usize>(
    runs: u32,
    programs: [&dyn Fn() -> Result<Cost>; N],
) -> Result<[Cost; N]> {
    let mut costs = [(); N].map(|()| Vec::new());
    for _ in 0..runs {
        for (program, costs) in programs.iter().zip(&mut costs) {
            costs.push(program()?);
        }
    }
    Ok(costs.map(|costs| {
        let middle = |figure: fn(&Cost) -> f64| {
            let mut figures: Vec<f64> = costs.iter().map(figure).collect();
            figures.sort_by(f64::total_cmp);
            figures[figures.len() / 2]
        };
        Cost {
            seconds: middle(|it| it.seconds),
            processor_seconds: middle(|it| it.processor_seconds),
            peak_rss_bytes: middle(|it| it.peak_rss_bytes),
        }
    }))
}

/// A table's cell. `is_met` is cleared if the figure is over its limit.
fn held_to(figure: f64, limit: f64, decimals: usize, is_met: &mut bool) -> String {
    *is_met &= figure <= limit;
    let verdict = if figure <= limit { String::new() } else { format!(", **over {limit}**") };
    format!("{figure:.decimals$}{verdict}")
}
