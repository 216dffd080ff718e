//! `tailsight tune`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tailsight_collect::Observer;
use tailsight_pipeline::tune::{self, Launch, Plan};
use tailsight_report::{Goal, Input, html};
use tailsight_sweep::{Objective, Objectives};
use tailsight_tune::Setting;

use super::load::args::{RecordingArgs, TargetArgs, WorkloadArgs, up_to};
use super::load::dated_folder;
use super::load::pace::PaceArgs;
use crate::arguments::OutputArgs;
use crate::console::Console;
use crate::invocation::Invocation;
use crate::page::PageArgs;
use crate::{network, output};

const PAGE: &str = "report.html";
const MIN_TRIALS: usize = 8;

/// Find a server's best settings by real trials, and prove the gain
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tailsight tune --start 'llama-server -m m.gguf --port {port} -np {slots}' --try slots=1,2,4,8 \\
      --url 'http://127.0.0.1:{port}' --slo 'ttft.p95<1s' --replay run1 --time 20m
  tailsight tune --start 'WORKERS={workers} python app.py {port}' --try workers=2,1,4 \\
      --url 'http://127.0.0.1:{port}/score' --slo 'p99<200ms' --goal rate --rate 50")]
#[command(mut_arg("url", |arg| arg.long("url").help("The server, or one of its routes, with {port} for its port")))]
#[command(mut_arg("duration", |arg| arg.help("The length of each run [default: a twentieth of --time, and at most 30s unless it is a replay]")))]
pub struct Tune {
    /// The command that runs the server in the foreground. {NAME} takes a value of --try, and {port}
    /// or {port2} a free port. It may begin with VARIABLE=VALUE, and is not run by a shell
    #[arg(long, value_name = "COMMAND")]
    start: String,
    /// A setting and its values, today's first. Part them by | if they hold commas. Repeat it for more
    #[arg(long = "try", value_name = "NAME=VALUES", required = true)]
    settings: Vec<Setting>,
    /// A file or folder with placeholders, such as Triton's model repository. {template} in --start
    /// is the path of a filled copy
    #[arg(long, value_name = "PATH")]
    template: Option<PathBuf>,
    /// What to improve: 'p99<200ms', 'ttft.p95<1s' or 'tpot.mean<40ms'. Repeat it for more. Unless
    /// you say otherwise, errors<1% must hold too
    #[arg(long, value_name = "OBJECTIVE", required = true, value_delimiter = ',')]
    slo: Vec<Objective>,
    /// latency, the lowest at this traffic, or rate, the highest within --slo [default: latency, or
    /// rate if no traffic is given]
    #[arg(long, value_parser = ["latency", "rate"], hide_possible_values = true)]
    goal: Option<String>,
    /// The most time for all of it
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = network::duration)]
    time: Duration,
    /// The most combinations to run [default: 8, or two for each setting and two more]
    #[arg(long, value_name = "N", value_parser = up_to(10_000))]
    trials: Option<usize>,
    /// A server that has not answered by then has hung [default: five times as long as today's
    /// setting took, and 10s more]
    #[arg(long, value_name = "DURATION", value_parser = network::duration)]
    startup: Option<Duration>,
    /// A new or empty folder, or that of a search to go on with [default: tune-DATE-TIME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    pace: PaceArgs,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    workload: WorkloadArgs,
    #[command(flatten)]
    recording: RecordingArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    page: PageArgs,
}

impl Tune {
    pub fn run(self, invocation: &Invocation) -> Result<()> {
        let (plan, console) = (self.plan()?, Arc::new(Console::new()));
        let report = tailsight_pipeline::block_on(tune::run(&plan, console.clone()));
        console.clear();
        let report = report?;
        output::print(&report, &Input::default(), &self.output)?;
        let path = plan.out.join(PAGE);
        std::fs::write(&path, html::tune_page(&report, &invocation.for_page()))
            .with_context(|| format!("cannot write {}", path.display()))?;
        output::note(&format!("Wrote {}", path.display()));
        self.page.write(invocation, |invocation| html::tune_page(&report, invocation))
    }

    fn plan(&self) -> Result<Plan> {
        let out = self.out.clone().unwrap_or_else(|| dated_folder("tune"));
        let is_of_rate = self.goal.as_ref().map_or(!self.pace.is_given(), |it| it == "rate");
        anyhow::ensure!(
            is_of_rate || self.pace.is_given(),
            "--goal latency needs the traffic. Give --replay, --rate or --concurrency"
        );
        Ok(Plan {
            launch: Launch::new(&self.start, self.template.as_deref(), self.settings.clone())?,
            target: self.target.spec()?,
            sources: self.recording.describe(&self.target.access),
            load: self.pace.plan(&self.workload, out.clone())?,
            objectives: Objectives::new(self.slo.clone()),
            goal: if is_of_rate { Goal::Rate } else { Goal::Latency },
            out,
            time: self.time,
            startup: self.startup,
            max_trials: self.trials.unwrap_or(MIN_TRIALS.max(2 * self.settings.len() + 2)),
        })
    }
}
