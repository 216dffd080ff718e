//! Examines `tailsight analyze` on services whose faults are known. See docs/figures.md.
//!
//! Nothing here links the analyser: the right answers come from the simulation, or from a real
//! service's own log.

mod case;
mod cause;
mod conditions;
mod dice;
mod exam;
mod faults;
mod judge;
mod llm;
mod model;
mod names;
mod nezha;
mod otlp;
mod pipeline;
mod queue;
mod recordings;
mod request;
mod series;
mod service;
mod tally;
mod traffic;
mod truth;
mod vllm;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::process;
use case::{Case, Kind};
use cause::Cause;
use tally::Outcome;

const AT_ONCE: usize = 2;

#[derive(clap::Args)]
pub struct Args {
    /// The seed of each cause's first case; the others count up from it [default: a fresh one]
    #[arg(long)]
    seed: Option<u32>,
    /// Cases per cause. A full run has twice as many with two faults, and five times as many healthy
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    cases: u32,
    /// Only this cause; or healthy, two_faults, recordings or nezha
    #[arg(long, value_name = "NAME")]
    cause: Option<String>,
    /// Keep each case in DIR/CAUSE-SEED, with its answer and settings in DIR/CAUSE-SEED.txt
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// Examine this binary, and build none
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// Only the exam of real services, which is recorded into target/exam if it is not there
    #[arg(long, conflicts_with_all = ["seed", "cases", "cause", "keep"])]
    exam_only: bool,
    /// Skip the exam, which takes about 15 minutes to record
    #[arg(long, conflicts_with = "exam_only")]
    no_exam: bool,
    /// Record the exam anew
    #[arg(long, conflicts_with_all = ["no_exam", "cause"])]
    record_again: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let is_wanted = |name: &str| args.cause.as_ref().is_none_or(|only| only == name);
    let singles = Cause::value_variants().iter().map(|&cause| (Kind::Single(cause), 1));
    let mut kinds: Vec<_> = singles.chain([(Kind::TwoFaults, 2), (Kind::Healthy, 5)]).collect();
    let names: Vec<_> = kinds.iter().map(|(kind, _)| kind.name()).collect();
    kinds.retain(|(kind, _)| is_wanted(&kind.name()));
    ensure!(
        !kinds.is_empty() || is_wanted("recordings") || is_wanted("nezha"),
        "--cause takes one of {}, recordings, nezha",
        names.join(", ")
    );
    let binary = args.binary.clone().map_or_else(process::build_release, Ok)?;
    ensure!(binary.is_file(), "there is no binary at {}", binary.display());

    if !args.no_exam && args.cause.is_none() {
        exam::report(&binary, args.record_again)?;
        if args.exam_only {
            return Ok(ExitCode::SUCCESS);
        }
        println!();
    }

    let mut is_met = true;
    if !kinds.is_empty() {
        let fresh = SystemTime::now().duration_since(UNIX_EPOCH)?.subsec_nanos();
        let first = u64::from(args.seed.unwrap_or(fresh));
        println!("Generated cases, seed {first}");
        let cases = kinds.iter().flat_map(|&(kind, times)| {
            let count = u64::from(args.cases) * if args.cause.is_some() { 1 } else { times };
            (first..first + count).map(move |seed| (kind, seed))
        });
        let outcomes = examine_all(&cases.collect::<Vec<_>>(), &binary, args.keep.as_deref())?;
        is_met = tally::report(&outcomes);
    }

    type Report = fn(&Path, &Path) -> Result<()>;
    let real: [(_, _, Report); 2] = [
        ("recordings", "../shared/recordings", recordings::report),
        ("nezha", "../shared/public/traces/nezha-csv", nezha::report),
    ];
    for (name, folder, report) in real.into_iter().filter(|part| is_wanted(part.0)) {
        match process::repository_root().join(folder) {
            path if path.is_dir() => report(&binary, &path)?,
            _ => println!("\nNot scored: {name}, since there is no {folder}"),
        }
    }
    Ok(if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn examine_all(cases: &[(Kind, u64)], binary: &Path, keep: Option<&Path>) -> Result<Vec<Outcome>> {
    let next = AtomicUsize::new(0);
    let work = || {
        let turns = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let turns = turns.map_while(|at| Some((at, *cases.get(at)?)));
        turns.map(|(at, (kind, seed))| (at, examine(kind, seed, binary, keep))).collect::<Vec<_>>()
    };
    let mut outcomes: Vec<_> = std::thread::scope(|scope| {
        let workers = [(); AT_ONCE].map(|()| scope.spawn(work));
        workers.into_iter().flat_map(|worker| worker.join().expect("a worker panicked")).collect()
    });
    outcomes.sort_by_key(|&(at, _)| at);
    outcomes.into_iter().map(|(_, outcome)| outcome).collect()
}

fn examine(kind: Kind, seed: u64, binary: &Path, keep: Option<&Path>) -> Result<Outcome> {
    let mut case = Case::draw(kind, seed).with_context(|| format!("seed {seed}"))?;
    let scratch = tempfile::tempdir()?;
    let folder = keep.unwrap_or(scratch.path()).join(format!("{}-{seed}", kind.name()));
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    case.write(&folder)?;
    // Beside the folder, where `analyze` cannot read it.
    fs::write(folder.with_extension("txt"), case.describe())?;

    // A run that fails is a miss, so that one crash does not hide the other results.
    let report = judge::analyze(binary, &[folder], case.slo_ms);
    let group = report.as_ref().map(|groups| &groups[0]);
    let miss = (!group.is_ok_and(|group| group.gives(&case.answers))).then(|| {
        let planted: Vec<_> = case.answers.iter().map(ToString::to_string).collect();
        format!(
            "planted {}{} (tail +{:.0}%); said {}",
            if planted.is_empty() { "nothing".to_owned() } else { planted.join(" and ") },
            case.slo_ms.map_or(String::new(), |ms| format!(" with --slo {ms}ms")),
            100.0 * case.relative_excess,
            group.map_or_else(|error| format!("{error:#}"), judge::Group::said),
        )
    });
    let is_top_stage_right = group.is_ok_and(|group| {
        let by = if case.slo_ms.is_some() { "typical_ms" } else { "tail_excess_ms" };
        case.answers.iter().any(|answer| group.has_right_top_stage(by, answer))
    });
    Ok(Outcome {
        kind,
        seed,
        conditions: case.conditions.drawn,
        miss,
        is_top_stage_right,
        is_largest_stage_right: case.is_largest_stage_right,
        relative_excess: case.relative_excess,
    })
}
