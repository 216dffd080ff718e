//! A server that was started with one setting and has answered, and the runs that it is sent.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tailsight_collect::Observer;
use tailsight_load::{Arrivals, Control, Plan as Load, Progress, Target, TargetSpec};
use tailsight_report::{Flag, StepOutcome, TrialOutcome, TuneTrial};
use tailsight_sweep::{Objectives, Order, Trial};
use tailsight_tune::Choice;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::launch::fill;
use super::server::Server;
use super::{Deadline, Plan};
use crate::run::steering::{follow, nanos, steer};
use crate::{Runner, Sources};

const POLL: Duration = Duration::from_millis(100);
/// The first requests pay for loading and compiling.
const WARM_UP_REQUESTS: u64 = 3;
/// So that a prefix cache has not seen the text of any run.
const WARM_UP_SEED: u64 = u64::MAX;
/// A server that dies refuses requests a moment before its keeper has ended.
const DEATH_WAIT: Duration = Duration::from_millis(500);

pub(super) struct Session<'a> {
    plan: &'a Plan,
    server: Server,
    target: Target,
    observer: Arc<dyn Observer>,
    folder: PathBuf,
    n_runs: usize,
}

pub(super) enum Start<'a> {
    Ready(Box<Session<'a>>),
    /// With the end of its log.
    Failed(TrialOutcome, Vec<String>),
    OutOfTime,
}

/// Says whose progress it is, and keeps back the notes that every run would repeat.
struct Labelled(Arc<dyn Observer>, String);

impl Observer for Labelled {
    fn note(&self, _: &str) {}

    fn warn(&self, message: &str) {
        self.0.warn(&format!("{}: {message}", self.1));
    }

    fn progress(&self, state: &str) {
        self.0.progress(&format!("{}: {state}", self.1));
    }
}

impl<'a> Session<'a> {
    pub(super) async fn start(
        plan: &'a Plan,
        choice: &Choice,
        folder: PathBuf,
        patience: Option<Duration>,
        observer: &Arc<dyn Observer>,
        deadline: &mut Deadline,
    ) -> Result<Start<'a>> {
        let mut values = plan.launch.space.named(choice);
        let name = TuneTrial { settings: values.clone(), ..TuneTrial::default() }.name();
        let observer: Arc<dyn Observer> = Arc::new(Labelled(observer.clone(), name));
        plan.launch.prepare(&mut values, &folder)?;
        let spec = TargetSpec { url: fill(&plan.target.url, &values), ..plan.target.clone() };
        if tailsight_load::is_listening(&spec).await? {
            bail!(
                "a server already listens at {}, and would be measured in place of the one that is started. Stop it, or put {{port}} in {} and {}",
                Flag::Url,
                Flag::Start,
                Flag::Url
            );
        }
        let mut server = Server::start(&plan.launch, values, &folder)?;
        let (began, mut obstacle) = (Instant::now(), "it gave no reply".to_owned());
        let load = Load { seed: WARM_UP_SEED, ..plan.load.clone() };
        let asking = async {
            loop {
                let (spec, load) = (spec.clone(), load.clone());
                let warm_up = move || {
                    let target = Target::discover(&spec)?;
                    target.answers(&load, WARM_UP_REQUESTS).map(|_| target)
                };
                match spawn_blocking(warm_up).await? {
                    Ok(target) => return anyhow::Ok(target),
                    Err(error) => obstacle = error.to_string(),
                }
                observer.progress(&format!("starting; {obstacle}"));
                sleep(POLL).await;
            }
        };
        let failing = async {
            while !server.has_ended() {
                if patience.is_some_and(|it| began.elapsed() > it) {
                    return TrialOutcome::Hung;
                }
                sleep(POLL).await;
            }
            TrialOutcome::Crashed
        };
        let ready = tokio::select! {
            target = asking => Ok(target?),
            outcome = failing => Err(Some(outcome)),
            () = deadline.passes() => Err(None),
        };
        Ok(match ready {
            Ok(target) => {
                Start::Ready(Session { plan, server, target, observer, folder, n_runs: 0 }.into())
            }
            Err(Some(TrialOutcome::Hung)) => {
                let why = format!(
                    "It was not ready in time: {obstacle}. To wait longer, give {}.",
                    Flag::Startup
                );
                Start::Failed(TrialOutcome::Hung, [server.log_end(), vec![why]].concat())
            }
            Err(Some(outcome)) => Start::Failed(outcome, server.log_end()),
            Err(None) => {
                if !deadline.is_stopped() {
                    observer.warn(&format!("the time ran out before it was ready: {obstacle}"));
                }
                Start::OutOfTime
            }
        })
    }

    /// The replies to the same few requests, whatever the run. Empty if any fails.
    pub(super) async fn answers(
        &self,
        count: u64,
        deadline: &mut Deadline,
    ) -> Result<Vec<Vec<u8>>> {
        let (target, load) = (self.target.clone(), self.plan.load.clone());
        tokio::select! {
            replies = spawn_blocking(move || target.answers(&load, count)) => Ok(replies?.unwrap_or_default()),
            () = deadline.passes() => Ok(Vec::new()),
        }
    }

    /// `None` if the time ran out, or the user stopped it. With `hopeless`, it ends in that way as
    /// soon as it is sure to miss those objectives.
    pub(super) async fn run(
        &mut self,
        load: Load,
        hopeless: Option<(Objectives, Control)>,
        expected: Expected,
        deadline: &mut Deadline,
    ) -> Result<Option<TuneTrial>> {
        self.n_runs += 1;
        let out = self.folder.join(format!("run-{}", self.n_runs));
        let order = Order {
            rate: Some(expected.rate),
            warm_up: nanos(load.warm_up),
            length: nanos(expected.length),
        };
        let trial = Arc::new(Mutex::new(Trial::new(&self.plan.objectives, order)));
        let gave_up = Arc::new(Mutex::new(None));
        let mut watched = hopeless.map(|(limits, control)| (Trial::new(&limits, order), control));
        let steering = {
            let (trial, gave_up, end) = (trial.clone(), gave_up.clone(), deadline.at);
            move |progress: &Progress| {
                follow(&mut trial.lock().unwrap_or_else(PoisonError::into_inner), progress);
                let mut gave_up = gave_up.lock().unwrap_or_else(PoisonError::into_inner);
                if let Some((watched, control)) = &mut watched
                    && steer(watched, progress)
                    && gave_up.is_none()
                {
                    *gave_up = Some(*control);
                }
                if Instant::now() >= end {
                    Control::Abandon
                } else {
                    gave_up.unwrap_or(Control::Continue)
                }
            }
        };
        let is_open_loop = !matches!(load.arrivals, Arrivals::Concurrency(_));
        let mut runner = Runner::new(self.target.clone(), self.observer.clone())?;
        let sent = runner.run(Load { out: out.clone(), ..load }, &self.sources(), steering).await?;
        if deadline.has_passed().await {
            return Ok(None);
        }
        let step =
            trial.lock().unwrap_or_else(PoisonError::into_inner).conclude(sent.summary.run.valid);
        let has_failed = self.plan.objectives.has_too_many_failures(&step.measured);
        if has_failed {
            sleep(DEATH_WAIT).await;
        }
        let outcome = match *gave_up.lock().unwrap_or_else(PoisonError::into_inner) {
            _ if self.server.has_ended() => TrialOutcome::Crashed,
            _ if step.requests == 0 && sent.summary.run.requests.total > 0 => TrialOutcome::Hung,
            _ if has_failed => TrialOutcome::TooManyFailures,
            Some(_) => TrialOutcome::StoppedEarly,
            None => TrialOutcome::Measured,
        };
        let is_lost = matches!(outcome, TrialOutcome::Crashed | TrialOutcome::Hung);
        Ok(Some(TuneTrial {
            outcome,
            meets_objectives: outcome == TrialOutcome::Measured
                && self.plan.objectives.hold(&step.measured),
            rate: is_open_loop.then_some(expected.rate),
            requests: step.requests,
            failures: step.failures,
            latency_ms: step.latency_ms,
            was_held_up: step.outcome == StepOutcome::ClientLimited
                && outcome == TrialOutcome::Measured,
            measured: step.measured,
            log_end: if is_lost { self.server.log_end() } else { Vec::new() },
            run: out.strip_prefix(&self.plan.out).ok().map(|it| it.display().to_string()),
            ..TuneTrial::default()
        }))
    }

    fn sources(&self) -> Sources {
        let filled = |text: &String| fill(text, &self.server.values);
        let own = &self.plan.sources;
        Sources {
            listen: own.listen.as_ref().map(filled),
            scrape: own.scrape.iter().map(filled).collect(),
            trace_triton: own.trace_triton.iter().map(filled).collect(),
            ..own.clone()
        }
    }
}

/// What a whole run sends after its warm-up.
#[derive(Clone, Copy)]
pub(super) struct Expected {
    pub rate: f64,
    pub length: Duration,
}
