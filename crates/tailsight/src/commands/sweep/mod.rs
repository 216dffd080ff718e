//! `tailsight sweep`.

mod steps;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tailsight_collect::Observer;
use tailsight_load::{Spacing, Target};
use tailsight_pipeline::{Runner, nanos};
use tailsight_report::{Input, SweepStep, SweepVerdict, html};
use tailsight_sweep::{Bounds, Next, Objective, Objectives, Order, Search};

use self::steps::Steps;
use super::load::args::{RecordingArgs, TargetArgs, WorkloadArgs};
use super::load::{rate, warm_up};
use crate::arguments::OutputArgs;
use crate::console::Console;
use crate::invocation::Invocation;
use crate::page::PageArgs;
use crate::{network, output};

/// Find the highest rate that meets a latency objective
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tailsight sweep http://localhost:8000 --slo 'p99<200ms' --html sweep.html
  tailsight sweep http://localhost:8000/v1/chat/completions --output-tokens 32-256 \\
      --slo 'ttft.p95<500ms' --slo 'tpot.p95<50ms' --slo 'errors<0.1%'
  tailsight sweep grpc://localhost:8001/resnet --slo 'p99<50ms' --max-rate 2000 \\
      --trace-triton http://localhost:8000 --out sweep1")]
pub struct Sweep {
    /// What must hold: 'p99<200ms', 'ttft.p95<1s', 'tpot.mean<40ms' (time per output token) or
    /// 'errors<0.1%'. Repeat it for more. Unless you say otherwise, errors<1% must hold too
    #[arg(long, value_name = "OBJECTIVE", required = true, value_delimiter = ',')]
    slo: Vec<Objective>,
    /// The first and lowest rate, in requests a second [default: from a short probe]
    #[arg(long, value_name = "N", value_parser = rate)]
    min_rate: Option<f64>,
    /// Never send more requests a second
    #[arg(long, value_name = "N", default_value = "100000", value_parser = rate)]
    max_rate: f64,
    /// The spacing of requests: constant, poisson, bursty or bursty:CV
    #[arg(long, value_name = "KIND", default_value = "poisson")]
    arrivals: Spacing,
    /// The length of a step; one that repeats a rate is twice as long [default: 10s, or more for a
    /// slow server]
    #[arg(long, value_parser = network::duration)]
    duration: Option<Duration>,
    /// Send for this long before each step [default: a tenth of it]
    #[arg(long, value_name = "DURATION", value_parser = warm_up)]
    warm_up: Option<Duration>,
    /// Keep each step's requests under this new or empty folder, for analyze and diff
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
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

impl Sweep {
    pub fn run(self, invocation: &Invocation) -> Result<()> {
        ensure!(
            self.min_rate.is_none_or(|lowest| lowest <= self.max_rate),
            "--min-rate is above --max-rate. Lower the one, or raise the other"
        );
        self.out.as_deref().map(tailsight_load::check_unused).transpose()?;
        let target = self.target.discover()?;
        let console = Arc::new(Console::new());
        let outcome = tailsight_pipeline::block_on(self.sweep(target, console.clone()));
        console.clear();
        let (report, failure) = outcome?;
        // The figures come first: a page that cannot be written must not lose a long run.
        output::print(&report, &Input::default(), &self.output)?;
        self.page.write(invocation, |invocation| html::sweep_page(&report, invocation))?;
        failure.map_or(Ok(()), Err)
    }

    /// An error after the baseline comes with the report of what was measured until then.
    async fn sweep(
        &self,
        target: Target,
        console: Arc<Console>,
    ) -> Result<(tailsight_report::Sweep, Option<anyhow::Error>)> {
        let (url, objectives) = (target.url().to_owned(), Objectives::new(self.slo.clone()));
        let mut steps = Steps::new(self, &objectives, Runner::new(target, console)?);
        let outcome = self.search(&objectives, &mut steps).await;
        let (verdict, failure) = match outcome {
            Ok(verdict) => (verdict, None),
            Err(error) if steps.done.len() > 1 => (SweepVerdict::Interrupted, Some(error)),
            Err(error) => return Err(error),
        };
        Ok((tailsight_sweep::report(url, &objectives, verdict, steps.done), failure))
    }

    async fn search(&self, objectives: &Objectives, steps: &mut Steps<'_>) -> Result<SweepVerdict> {
        steps.run(Order::BASELINE).await?;
        let Some(baseline) = steps.done.first().filter(|_| !steps.is_stopped()) else {
            return Ok(SweepVerdict::Interrupted);
        };
        let bounds = Bounds {
            lowest: self.min_rate,
            highest: self.max_rate,
            length: self.duration.map(nanos),
            warm_up: self.warm_up.map(nanos),
        };
        let unloaded_ms = unloaded_ms(objectives, baseline)?;
        let mut search = Search::new(objectives, bounds, unloaded_ms);
        if self.min_rate.is_none()
            && let Some(capacity) = steps.probe_capacity(unloaded_ms).await?
        {
            search = search.starting_near(capacity);
        }
        loop {
            let order = match search.next(&steps.done) {
                Next::End(verdict) => return Ok(verdict),
                Next::Run(order) => order,
            };
            let has_recovered = steps.await_recovery().await?;
            match (steps.is_stopped(), has_recovered) {
                (true, _) => return Ok(SweepVerdict::Interrupted),
                (_, false) => return Ok(SweepVerdict::NotRecovered),
                _ => steps.run(order).await?,
            }
        }
    }
}

/// Fails if no rate could be judged.
fn unloaded_ms(objectives: &Objectives, baseline: &SweepStep) -> Result<f64> {
    let latency = baseline.latency_ms.filter(|_| baseline.failures < baseline.requests).context(
        "every request failed, even one at a time. Check the URL, --model, the body and --timeout",
    )?;
    let objectives = objectives.describe();
    match objectives.iter().zip(&baseline.measured).find(|(_, value)| value.is_none()) {
        None => Ok(latency.mean),
        Some((objective, _)) => bail!(
            "the replies show no {}. That takes a stream and, for the time per token, two or more \
             tokens that the server counts. Leave out --no-stream, or set --slo on the latency",
            objective.name
        ),
    }
}
