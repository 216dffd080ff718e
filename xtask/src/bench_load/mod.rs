//! Holds `tailsight load` to its targets, beside AIPerf and wrk on the same server. The server has
//! one core, and each client in turn another.

mod clients;
pub mod meter;
pub mod server;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::process;
use clients::Clients;
use meter::Pace;
use server::Server;

const AIPERF: &str = "aiperf==0.13.0";
const MIN_OF_AIPERF: f64 = 10.0;
const MIN_OF_WRK: f64 = 0.4;
const CHUNKS: u64 = 128;
const PACED_RATE: &str = "2000";
const MAX_LAG_MS: f64 = 1.0;

#[derive(clap::Args)]
pub struct Args {
    /// For how long each client is measured
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u64).range(1..=60))]
    seconds: u64,
    /// Run only these parts
    #[arg(long, value_delimiter = ',', default_value = "wrk,requests,chunks,single-chunks,lag")]
    parts: Vec<Part>,
    /// Measure this binary, and build none
    #[arg(long)]
    binary: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Part {
    /// Whole replies, against wrk
    Wrk,
    /// Whole replies, against AIPerf
    Requests,
    /// Streamed replies that are written at once, so that the client sets the pace, against AIPerf
    Chunks,
    /// The same with a write for each chunk, so that a quick client must wake for each
    SingleChunks,
    /// Send lag at a set rate
    Lag,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let python = process::python_with(AIPERF, &process::target_dir().join("bench/aiperf"))?;
    let clients = Clients {
        tailsight: args.binary.clone().map_or_else(process::build_release, Ok)?,
        aiperf: python.with_file_name("aiperf"),
        window: Duration::from_secs(args.seconds),
    };
    // Threads and processes stay on the core on which they were started.
    let allowed = sched_getaffinity(None)?;
    let mut cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
    let mut move_on = || {
        let mut only = CpuSet::new();
        only.set(cores.next().context("this benchmark needs two cores")?);
        anyhow::Ok(sched_setaffinity(None, &only)?)
    };
    move_on()?;
    let whole = Server::start(server::whole_reply())?;
    let at_once = Server::start(vec![server::streamed_reply(CHUNKS).concat()])?;
    let singly = Server::start(server::streamed_reply(CHUNKS))?;
    move_on()?;

    let mut all_met = true;
    for part in &args.parts {
        all_met &= match part {
            Part::Wrk => {
                let (ours, theirs) = (clients.tailsight(&whole, None)?, clients.wrk(&whole)?);
                show("requests", 1, [("tailsight", ours), ("wrk", theirs)]);
                // Where the server is what holds both back, their plain rates would flatter us.
                let ratio = (ours.per_second / theirs.per_second).min(per_core(ours, theirs));
                at_least("of wrk's rate, the lower of the two ratios", ratio, MIN_OF_WRK)
            }
            Part::Requests => against_aiperf(&clients, &whole, None)?,
            Part::Chunks => against_aiperf(&clients, &at_once, Some(CHUNKS))?,
            Part::SingleChunks => against_aiperf(&clients, &singly, Some(CHUNKS))?,
            Part::Lag => lag(&clients, &whole)?,
        };
    }
    Ok(if all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn against_aiperf(clients: &Clients, server: &Server, chunks: Option<u64>) -> Result<bool> {
    let (ours, theirs) = (clients.tailsight(server, chunks)?, clients.aiperf(server, chunks)?);
    let unit = if chunks.is_some() { "chunks" } else { "requests" };
    show(unit, chunks.unwrap_or(1), [("tailsight", ours), (AIPERF, theirs)]);
    Ok(at_least("times AIPerf's rate a core", per_core(ours, theirs), MIN_OF_AIPERF))
}

fn lag(clients: &Clients, server: &Server) -> Result<bool> {
    let (pace, run) = clients.load(server, &["--no-stream", "--rate", PACED_RATE])?;
    let lag = |percentile: &str| run["send_lag_ms"][percentile].as_f64().context("no send lag");
    let (p50, p99) = (lag("p50")?, lag("p99")?);
    show("requests", 1, [("tailsight", pace)]);
    let verdict = if p99 < MAX_LAG_MS { "ok" } else { "MISSED" };
    println!("send lag p50 {p50} ms, p99 {p99} ms, under {MAX_LAG_MS} ms wanted: {verdict}\n");
    Ok(p99 < MAX_LAG_MS)
}

fn per_core(ours: Pace, theirs: Pace) -> f64 {
    ours.per_core() / theirs.per_core()
}

fn show<const N: usize>(unit: &str, per_request: u64, paces: [(&str, Pace); N]) {
    for (name, pace) in paces {
        let [plain, per_core] =
            [pace.per_second, pace.per_core()].map(|it| it * per_request as f64);
        let busy = 100.0 * pace.busy;
        println!("{plain:9.0} {unit}/s on {busy:3.0}% of a core: {per_core:9.0} a core  {name}");
    }
}

fn at_least(name: &str, figure: f64, least: f64) -> bool {
    let verdict = if figure >= least { "ok" } else { "MISSED" };
    println!("{figure:.2} {name}, {least} wanted: {verdict}\n");
    figure >= least
}
