//! Checks `whatif` against real servers: predicts each change from a baseline, makes the change, and
//! measures it several times in turn with the baseline. Checks `tune` on the same servers.

mod record;
mod suites;
mod table;
mod tuning;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use suites::Suite;

use crate::process;

#[derive(clap::Args)]
pub struct Args {
    /// The servers to try. Install them first with the scripts in .ci
    #[arg(long, value_delimiter = ',', default_value = "embedding,triton,llama")]
    servers: Vec<Suite>,
    /// How often each configuration is measured
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=50))]
    rounds: u32,
    /// Where the recordings are kept. Those already there are not made again
    #[arg(long, value_name = "DIR")]
    folder: Option<PathBuf>,
    /// Record, and print no table
    #[arg(long)]
    only_record: bool,
    /// Use this binary, and build none
    #[arg(long)]
    binary: Option<PathBuf>,
    /// The example embedding server, if it is not where .ci/install-embedding builds it
    #[arg(long, value_name = "FILE")]
    embedding_server: Option<PathBuf>,
}

/// The programs and the folder of one validation.
struct Bench {
    tailsight: PathBuf,
    embedding_server: PathBuf,
    folder: PathBuf,
    rounds: u32,
}

impl Bench {
    fn new(args: &Args) -> Result<Bench> {
        let target = process::target_dir();
        Ok(Bench {
            tailsight: args.binary.clone().map_or_else(process::build_release, Ok)?,
            embedding_server: (args.embedding_server.clone())
                .unwrap_or_else(|| target.join("embedding/debug/embedding-server")),
            folder: std::path::absolute(
                args.folder.clone().unwrap_or_else(|| target.join("validation")),
            )?,
            rounds: args.rounds,
        })
    }

    fn run_folder(&self, suite: Suite, setup: &suites::Setup, round: u32) -> PathBuf {
        self.folder.join(suite.name()).join(setup.name).join(round.to_string())
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let bench = Bench::new(args)?;
    for &suite in &args.servers {
        // In turn, so that a machine that drifts slows all configurations alike.
        for round in 0..args.rounds {
            for setup in suite.setups() {
                let folder = bench.run_folder(suite, setup, round);
                record::run(&bench, suite, setup.server, suite.seconds(), &folder)?;
            }
        }
    }
    let is_met = args.only_record || table::print(&bench, &args.servers)?;
    Ok(if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub fn run_tune(args: &Args) -> Result<ExitCode> {
    let (bench, mut is_met) = (Bench::new(args)?, true);
    if !args.only_record {
        println!("{}", tuning::HEADING);
    }
    for &suite in &args.servers {
        let grid = tuning::Grid::measure(&bench, suite)?;
        is_met &= args.only_record || grid.compare_with_tune(&bench)?;
    }
    Ok(if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
