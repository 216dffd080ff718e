//! `tailsight load`.

pub(super) mod args;
pub(super) mod pace;
mod replay;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use tailsight_collect::Observer;
use tailsight_load::{Arrivals, Control, Plan};
use tailsight_pipeline::Runner;
use tailsight_report::{SCHEMA_VERSION, number};

use self::args::{DiagnosisArgs, RecordingArgs, TargetArgs, WorkloadArgs};
use self::pace::PaceArgs;
use crate::arguments::OutputArgs;
use crate::console::Console;
use crate::{network, output};

const DEFAULT_DURATION: Duration = Duration::from_secs(30);

/// Send requests at set times, time each one, and diagnose the result
#[derive(clap::Args)]
#[command(mut_group("pace", |group| group.required(true)))]
#[command(after_help = "Examples:
  tailsight load http://localhost:8000 --rate 100 --duration 30s --out run1
  tailsight load http://localhost:8000/v1/chat/completions --rate 2 --duration 5m \\
      --input-tokens lognormal:200:4000 --output-tokens 32-256 --metric ttft
  tailsight load grpc://localhost:8001/resnet --concurrency 8 --scrape http://localhost:8002/metrics
  tailsight load https://example.com/score --body '{\"text\": \"{{text}}\"}' --replay traces.jsonl")]
pub struct Load {
    /// A new or empty folder [default: load-DATE-TIME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Exit with 0 even if the client held the run up, which makes it invalid
    #[arg(long)]
    allow_invalid: bool,
    #[command(flatten)]
    pace: PaceArgs,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    workload: WorkloadArgs,
    #[command(flatten)]
    recording: RecordingArgs,
    #[command(flatten)]
    diagnosis: DiagnosisArgs,
    #[command(flatten)]
    output: OutputArgs,
}

impl Load {
    pub fn run(self) -> Result<()> {
        let plan = self.plan()?;
        plan.check()?;
        tailsight_load::check_unused(&plan.out)?;
        let target = self.target.discover()?;
        let console = Arc::new(Console::new());
        let outcome = tailsight_pipeline::block_on(async {
            let sources = self.recording.describe(&self.target.access);
            Runner::new(target, console.clone())?.run(plan, &sources, |_| Control::Continue).await
        });
        console.clear();
        let run = outcome?;
        let mut diagnosis = run.diagnose(self.diagnosis.options(), &*console);
        diagnosis.analysis.iter_mut().for_each(|it| it.suggest_commands(&diagnosis.arguments));
        let (summary, recorded) = (run.summary, run.recorded);
        let report = tailsight_report::Load {
            schema: SCHEMA_VERSION,
            folder: summary.folder.display().to_string(),
            backlog: tailsight_sweep::backlog_of(&summary.run),
            run: summary.run,
            diagnosis: diagnosis.analysis,
            diagnosed_only: diagnosis.only,
            arguments: diagnosis.arguments.selection(),
        };
        let mut input = report.diagnosis.as_ref().map(|it| it.input.clone()).unwrap_or_default();
        input.problems.retain(|problem| !problem.is_of_invalid_run);
        if self.output.json && !report.run.valid {
            let reasons = report.run.invalid_because.join(" ");
            output::complain("warning", &format!("the run is invalid. {reasons}"));
        }
        output::print(&report, &input, &self.output)?;
        let failures = recorded.into_iter().flat_map(|it| it.failures);
        match failures.map(|failure| failure.to_string()).collect::<Vec<_>>() {
            failures if !failures.is_empty() => bail!(failures.join(". ")),
            _ if report.run.valid || self.allow_invalid => Ok(()),
            _ => Err(crate::gate::GateFailed.into()),
        }
    }

    fn plan(&self) -> Result<Plan> {
        let out = self.out.clone().unwrap_or_else(|| dated_folder("load"));
        let plan = self.pace.plan(&self.workload, out)?;
        let has_end = plan.requests.is_some() || matches!(plan.arrivals, Arrivals::Replay { .. });
        Ok(Plan { duration: plan.duration.or((!has_end).then_some(DEFAULT_DURATION)), ..plan })
    }
}

/// Such as `load-20260301-093000`, in UTC.
pub(super) fn dated_folder(command: &str) -> PathBuf {
    let now = number::timestamp(tailsight_collect::now());
    let digits: String = now.chars().filter(char::is_ascii_digit).collect();
    format!("{command}-{:.8}-{:.6}", digits, digits.get(8..).unwrap_or_default()).into()
}

pub(super) fn rate(text: &str) -> Result<f64, &'static str> {
    (text.trim_end_matches("/s").parse().ok())
        .filter(|rate| (1e-6..=1e7).contains(rate))
        .ok_or("give requests a second, above 0 and at most 10000000, such as 100 or 0.5")
}

pub(super) fn warm_up(text: &str) -> Result<Duration, String> {
    if matches!(text, "0" | "0s" | "0ms") { Ok(Duration::ZERO) } else { network::duration(text) }
}
