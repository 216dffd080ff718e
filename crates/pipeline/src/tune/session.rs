//! A server that was started with one setting and has answered, and the runs that it is sent.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tailsight_collect::Observer;
use tailsight_load::{Arrivals, Control, Plan as Load, Progress, Target, TargetSpec};
use tailsight_report::{Flag, TrialOutcome, TuneTrial};
use tailsight_sweep::{Objectives, Order, Trial};
use tailsight_tune::Choice;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::launch::fill;
use super::server::Server;
use super::{Deadline, Plan};
use crate::run::steering::{follow, nanos, steer};
use crate::{Runner, Sources};

/// A server that is still loading may not know its routes yet, but soon does.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(10);
/// A server has hung if it answers nothing for this long, and for so many times the limit.
const SILENCE: (Duration, u32) = (Duration::from_secs(1), 3);
/// Send lag of this share of a limit can decide whether it holds.
const LAG_SHARE: f64 = 0.1;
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
            let mut refused_since = None;
            loop {
                let (spec, load) = (spec.clone(), load.clone());
                let warm_up = move || {
                    let target = Target::discover(&spec)?;
                    target.answers(&load, WARM_UP_REQUESTS).map(|_| target)
                };
                let error = match spawn_blocking(warm_up).await? {
                    Ok(target) => return anyhow::Ok(Ok(target)),
                    Err(error) => error,
                };
                obstacle = error.to_string();
                refused_since =
                    refused_since.or(Some(Instant::now())).filter(|_| error.is_the_callers());
                if refused_since.is_some_and(|it| it.elapsed() > REFUSAL_PATIENCE) {
                    return Ok(Err(Some(TrialOutcome::TooManyFailures)));
                }
                let reason = (began.elapsed() > REFUSAL_PATIENCE).then(|| format!("; {obstacle}"));
                observer.progress(&format!("starting{}", reason.unwrap_or_default()));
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
            target = asking => target?,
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
            Err(Some(outcome @ TrialOutcome::TooManyFailures)) => Start::Failed(
                outcome,
                [server.log_end(), vec![format!("It is up, but {obstacle}.")]].concat(),
            ),
            Err(Some(outcome)) => Start::Failed(outcome, server.log_end()),
            Err(None) => {
                if !deadline.is_stopped() {
                    observer.warn(&format!("the time ran out before it was ready: {obstacle}"));
                }
                Start::OutOfTime
            }
        })
    }

    /// The replies to the same few requests, whatever the run. `None` if any fails.
    pub(super) async fn answers(
        &self,
        count: u64,
        deadline: &mut Deadline,
    ) -> Result<Option<Vec<Vec<u8>>>> {
        let (target, load) = (self.target.clone(), self.plan.load.clone());
        tokio::select! {
            replies = spawn_blocking(move || target.answers(&load, count)) => Ok(replies?.ok()),
            () = deadline.passes() => Ok(None),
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
        let watch = Arc::new(Mutex::new(Watch {
            trial: Trial::new(&self.plan.objectives, order),
            hopeless: hopeless.map(|(limits, control)| (Trial::new(&limits, order), control)),
            control: Control::Continue,
            last_reply: Duration::ZERO,
            silence: Duration::ZERO,
            hang: SILENCE.0.max(SILENCE.1 * self.plan.limit()),
        }));
        let steering = {
            let (watch, end) = (watch.clone(), deadline.at);
            move |progress: &Progress| {
                let control = watch.lock().unwrap_or_else(PoisonError::into_inner).steer(progress);
                if Instant::now() >= end { Control::Abandon } else { control }
            }
        };
        let is_open_loop = !matches!(load.arrivals, Arrivals::Concurrency(_));
        let mut runner = Runner::new(self.target.clone(), self.observer.clone())?;
        let sent = runner.run(Load { out: out.clone(), ..load }, &self.sources(), steering).await?;
        if deadline.has_passed().await {
            return Ok(None);
        }
        sent.keep_triton_files()?;
        let (step, control, has_hung) = {
            let watch = watch.lock().unwrap_or_else(PoisonError::into_inner);
            (watch.trial.conclude(true), watch.control, watch.silence > watch.hang)
        };
        let limit = self.plan.limit();
        let is_silent = control == Control::Abandon && has_hung;
        let has_failed = self.plan.objectives.has_too_many_failures(&step.measured);
        if has_failed {
            sleep(DEATH_WAIT).await;
        }
        let outcome = match control {
            _ if self.server.has_ended() => TrialOutcome::Crashed,
            _ if is_silent => TrialOutcome::Hung,
            _ if has_failed => TrialOutcome::TooManyFailures,
            Control::Continue => TrialOutcome::Measured,
            _ => TrialOutcome::StoppedEarly,
        };
        // The requests that had ended by then are the quick ones.
        let is_whole = control != Control::Abandon || has_failed;
        let run = &sent.summary.run;
        let send_lag_ms = run.send_lag_ms.filter(|_| is_open_loop).map(|it| it.p99);
        let is_slight = send_lag_ms.is_some_and(|it| it <= LAG_SHARE * limit.as_secs_f64() * 1e3);
        Ok(Some(TuneTrial {
            outcome,
            meets_objectives: outcome == TrialOutcome::Measured
                && self.plan.objectives.hold(&step.measured),
            rate: is_open_loop.then_some(expected.rate),
            requests: step.requests,
            failures: step.failures,
            latency_ms: step.latency_ms.filter(|_| is_whole),
            send_lag_ms,
            was_held_up: !run.valid && !is_slight && outcome == TrialOutcome::Measured,
            measured: if is_whole { step.measured } else { Vec::new() },
            log_end: if is_lost(outcome) { self.server.log_end() } else { Vec::new() },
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

/// Whether the server answers no more.
pub(super) fn is_lost(outcome: TrialOutcome) -> bool {
    matches!(outcome, TrialOutcome::Crashed | TrialOutcome::Hung)
}

/// A run as it goes.
struct Watch {
    trial: Trial,
    hopeless: Option<(Trial, Control)>,
    control: Control,
    last_reply: Duration,
    /// For how long requests had been waiting with no reply at all, when it was last looked at.
    silence: Duration,
    /// A longer silence is a hang.
    hang: Duration,
}

impl Watch {
    fn steer(&mut self, progress: &Progress) -> Control {
        follow(&mut self.trial, progress);
        // Giving up ends the requests in flight, which is no reply.
        if self.control == Control::Abandon {
            return self.control;
        }
        if !progress.ended.is_empty() || progress.in_flight == 0 {
            self.last_reply = progress.elapsed;
        }
        self.silence = progress.elapsed - self.last_reply;
        if let Some((trial, control)) = &mut self.hopeless
            && steer(trial, progress)
        {
            // A silent server gets the time to show whether it has hung.
            let is_unclear = (POLL * 3..self.hang + SILENCE.0).contains(&self.silence);
            self.control = self.control.max(if is_unclear { Control::Drain } else { *control });
        }
        self.control
    }
}

/// What a whole run sends after its warm-up.
#[derive(Clone, Copy)]
pub(super) struct Expected {
    pub rate: f64,
    pub length: Duration,
}
