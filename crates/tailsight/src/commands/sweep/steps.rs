//! Runs the steps that the search asks for, and lets the server recover between them.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tailsight_analysis::RequestTable;
use tailsight_load::{Arrivals, Control, Plan, Progress};
use tailsight_model::Nanos;
use tailsight_model::time::MILLISECOND;
use tailsight_pipeline::{Run, Runner, options_for, steer};
use tailsight_report::{CauseId, Finding, StepOutcome, SweepStep, number};
use tailsight_sweep::{Objectives, Order, Trial};
use tempfile::TempDir;

use super::Sweep;

const RECOVERY_PATIENCE: Duration = Duration::from_secs(120);
const PROBE_CALLERS: usize = 8;
const MIN_PROBE: Duration = Duration::from_secs(1);
const BETWEEN_PROBES: Duration = Duration::from_secs(1);

pub(super) struct Steps<'a> {
    args: &'a Sweep,
    objectives: &'a Objectives,
    runner: Runner,
    n_runs: u64,
    /// The baseline is the first.
    pub done: Vec<SweepStep>,
}

impl<'a> Steps<'a> {
    pub(super) fn new(args: &'a Sweep, objectives: &'a Objectives, runner: Runner) -> Steps<'a> {
        Steps { args, objectives, runner, n_runs: 0, done: Vec::new() }
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.runner.stops.has_come
    }

    pub(super) async fn run(&mut self, order: Order) -> Result<()> {
        let (args, scratch) = (self.args, scratch_folder()?);
        let name = order.rate.map_or("baseline".to_owned(), |rate| format!("rate-{rate}"));
        let kept = args.out.as_ref().map(|out| out.join(format!("{:02}-{name}", self.done.len())));
        let arrivals = order.rate.map_or(Arrivals::Concurrency(1), |per_second| Arrivals::Rate {
            per_second,
            spacing: args.arrivals,
        });
        let plan = Plan {
            duration: Some(Duration::from_nanos(order.length as u64)),
            warm_up: Duration::from_nanos(order.warm_up as u64),
            ..self.plan(kept.clone().unwrap_or(scratch.path().to_owned()), arrivals)
        };
        let trial = Arc::new(Mutex::new(Trial::new(self.objectives, order)));
        let steering = {
            let trial = trial.clone();
            move |progress: &Progress| {
                let trial = &mut trial.lock().unwrap_or_else(PoisonError::into_inner);
                if steer(trial, progress) { Control::Drain } else { Control::Continue }
            }
        };
        let sent =
            self.runner.run(plan, &args.recording.describe(&args.target.access), steering).await?;
        let run = &sent.summary.run;
        let mut trial = trial.lock().unwrap_or_else(PoisonError::into_inner);
        trial.stop(order.warm_up + (run.duration_ms * MILLISECOND as f64) as Nanos);
        let mut step = trial.conclude(run.valid);
        if self.is_stopped() {
            step.outcome = StepOutcome::Interrupted;
        }
        step.folder = kept.map(|folder| folder.display().to_string());
        self.diagnose(&mut step, &sent);
        let console = &self.runner.observer;
        console.note(&tailsight_report::Sweep::line_of(&self.objectives.describe(), &step));
        if step.outcome == StepOutcome::ClientLimited {
            run.invalid_because.iter().for_each(|reason| console.warn(reason));
        }
        if step.requests > 0 || !self.is_stopped() {
            self.done.push(step);
        }
        match sent.recorded.as_ref().and_then(|recorded| recorded.failures.first()) {
            Some(failure) => bail!("{failure}"),
            None => Ok(()),
        }
    }

    /// The replies a second that several callers get. `None` if they might exceed the highest rate.
    pub(super) async fn probe_capacity(&mut self, unloaded_ms: f64) -> Result<Option<f64>> {
        let unloaded = Duration::from_secs_f64(unloaded_ms / 1e3);
        if PROBE_CALLERS as f64 > self.args.max_rate * unloaded.as_secs_f64() {
            return Ok(None);
        }
        let (scratch, began) = (scratch_folder()?, Instant::now());
        let plan = self.plan(scratch.path().to_owned(), Arrivals::Concurrency(PROBE_CALLERS));
        let probe = Plan { duration: Some(MIN_PROBE.max(2 * unloaded)), ..plan };
        // A server that turns callers away would otherwise be flooded.
        let steering =
            |it: &Progress| if it.failed > 0 { Control::Drain } else { Control::Continue };
        let answered = self.runner.send(probe, steering).await?.ok_latency.count();
        Ok(Some(answered as f64 / began.elapsed().as_secs_f64()))
    }

    /// Every run has a seed of its own, or a prefix cache would remember its prompts.
    fn plan(&mut self, out: PathBuf, arrivals: Arrivals) -> Plan {
        let plan = self.args.workload.plan(out, arrivals);
        self.n_runs += 1;
        Plan { seed: plan.seed.wrapping_mul(1000).wrapping_add(self.n_runs), ..plan }
    }

    fn diagnose(&self, step: &mut SweepStep, run: &Run) {
        let options = options_for(self.objectives);
        let diagnosis = run
            .diagnose((step.failures < step.requests).then_some(options), &*self.runner.observer);
        let Some((mut analysis, study)) = diagnosis.analysis.zip(diagnosis.study) else { return };
        // Otherwise a command would name files that are about to go.
        if step.folder.is_some() {
            analysis.suggest_commands(&diagnosis.arguments);
        }
        let (Some(group), Ok(table)) = (analysis.groups.first(), RequestTable::new(&study)) else {
            return;
        };
        let rows = table.rows().filter(|row| row.group == group.name).map(|row| row.stages_ms);
        step.stages = tailsight_sweep::mean_stages(table.stage_names(), rows);
        if let Some(baseline) = self.done.first() {
            tailsight_sweep::compare_stages(baseline, step);
        }
        let is_news = |finding: &&Finding| match finding.cause {
            // The stages say as much, and its remedy points at a part of `analyze` that is not shown.
            CauseId::Unexplained => false,
            // It says that nothing is known of that time, but the steps show that it grows with load.
            CauseId::Untraced => Some(&finding.stage) != step.growing_stage.as_ref(),
            _ => true,
        };
        step.findings = group.findings.iter().filter(is_news).cloned().collect();
    }

    /// A step waits for its replies. But a server may still be at work on requests that timed out,
    /// or be restarting, so after failures single requests are sent until one is quick again.
    pub(super) async fn await_recovery(&mut self) -> Result<bool> {
        let [_, .., SweepStep { failures: 1.., .. }] = self.done[..] else { return Ok(true) };
        let began = Instant::now();
        while began.elapsed() < RECOVERY_PATIENCE && !self.is_stopped() {
            let scratch = scratch_folder()?;
            let plan = self.plan(scratch.path().to_owned(), Arrivals::Concurrency(1));
            let probe = Plan { requests: Some(1), ..plan };
            let summary = self.runner.send(probe, |_| Control::Continue).await?;
            let latency_ms = summary.ok_latency.percentile_ms(100.0);
            if latency_ms.is_some_and(|ms| tailsight_sweep::has_recovered(&self.done[0], ms)) {
                return Ok(true);
            }
            let waited = number::duration(began.elapsed().as_secs_f64() * 1e3);
            self.runner.observer.progress(&format!("waiting for the server to recover, {waited}"));
            let _ = tokio::time::timeout(BETWEEN_PROBES, self.runner.stops.next()).await;
        }
        Ok(false)
    }
}

fn scratch_folder() -> Result<TempDir> {
    TempDir::with_prefix("tailsight-sweep-")
        .context("cannot make a temporary folder. Set TMPDIR to one that you may write to")
}
