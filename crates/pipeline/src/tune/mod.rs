//! From a start command, candidate values and a load to the best setting, and its proof.

mod folder;
mod guide;
pub mod keeper;
mod launch;
mod server;
mod session;
mod traffic;
mod trials;
mod verification;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tailsight_collect::Observer;
use tailsight_load::{Arrivals, Bodies, Plan as Load, TargetSpec};
use tailsight_model::SpanId;
use tailsight_report::number::counted;
use tailsight_report::{Best, Flag, Goal, Reason, SCHEMA_VERSION, Tune, TuneTrial, TuneVerdict};
use tailsight_sweep::Objectives;
use tailsight_tune::{Choice, Search, Tried, placeholders};
use tokio::time::{timeout, timeout_at};

use self::folder::Folder;
pub use self::launch::Launch;
use self::session::{Session, Start};
use self::traffic::Traffic;
use crate::{Sources, Stops};

/// A run of no given length takes this part of the time, within these bounds.
const RUNS_IN_TIME: [u32; 2] = [20, 40];
const RUN_LENGTH: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(30)];
/// A setting may take longer to start than today's, as with more workers.
const STARTUP_FACTOR: u32 = 5;
const STARTUP_SLACK: Duration = Duration::from_secs(10);

pub struct Plan {
    pub launch: Launch,
    /// Its URL may hold placeholders, as may those of `sources`.
    pub target: TargetSpec,
    pub sources: Sources,
    /// Without an end, each run gets a share of `time`.
    pub load: Load,
    pub objectives: Objectives,
    pub goal: Goal,
    pub out: PathBuf,
    pub time: Duration,
    /// For one start of the server. By default it follows from today's.
    pub startup: Option<Duration>,
    pub max_trials: usize,
}

/// The end of the time allowed, or the user's stop.
struct Deadline {
    at: Instant,
    stops: Stops,
}

impl Deadline {
    async fn passes(&mut self) {
        if !self.stops.has_come {
            let _ = timeout_at(self.at.into(), self.stops.next()).await;
        }
    }

    async fn has_passed(&mut self) -> bool {
        let _ = timeout(Duration::ZERO, self.stops.next()).await;
        self.stops.has_come || Instant::now() >= self.at
    }

    fn is_stopped(&self) -> bool {
        self.stops.has_come
    }
}

struct Tuner<'a> {
    plan: &'a Plan,
    traffic: Traffic,
    folder: Folder,
    observer: Arc<dyn Observer>,
    deadline: Deadline,
}

pub async fn run(plan: &Plan, observer: Arc<dyn Observer>) -> Result<Tune> {
    plan.check()?;
    let stops = Stops::catch().context("cannot catch Ctrl-C")?;
    let deadline = Deadline { at: Instant::now() + plan.time, stops };
    let folder = Folder::open(&plan.out, plan.fingerprint(), plan.default_length())?;
    let length = folder.state.run_seconds.and_then(|it| Duration::try_from_secs_f64(it).ok());
    let traffic = Traffic(Load { duration: plan.load.duration.or(length), ..plan.load.clone() });
    traffic.0.check()?;
    if let n_done @ 1.. = folder.state.trials.len() {
        observer.note(&format!("Going on after {}.", counted(n_done as u64, "trial")));
    }
    Tuner { plan, traffic, folder, observer, deadline }.tune().await
}

impl Plan {
    fn check(&self) -> Result<()> {
        let Sources { scrape, trace_triton, .. } = &self.sources;
        let urls = scrape.iter().chain(trace_triton).chain([&self.target.url]);
        let is_setting = |name| self.launch.space.settings.iter().any(|it| it.name == name);
        let mut names = urls.flat_map(|it| placeholders::find(it)).map(|it| it.1);
        if let Some(name) = names.find(|&it| !self.launch.has_port(it) && !is_setting(it)) {
            bail!(
                "a URL has {{{name}}}, but the server is not told of it. Put it in {} too",
                Flag::Start
            );
        }
        ensure!(
            self.load.duration.is_none_or(|it| 2 * it < self.time),
            "{} leaves no room for two runs. Raise it, or shorten {}",
            Flag::Time,
            Flag::Duration
        );
        ensure!(
            self.objectives.has_time_limit(),
            "there is nothing to improve. Give {} a limit on time, such as 'p99<200ms'",
            Flag::Slo
        );
        ensure!(
            self.goal == Goal::Latency || !matches!(self.load.arrivals, Arrivals::Concurrency(_)),
            "a closed loop has no rate to raise. Leave out {}",
            Flag::Concurrency
        );
        Ok(())
    }

    /// The tightest on the latency or the first token, or zero if there is none.
    fn limit(&self) -> Duration {
        Duration::from_nanos(self.objectives.tightest_limit().unwrap_or(0) as u64)
    }

    fn default_length(&self) -> Option<Duration> {
        let Load { duration, requests, arrivals, .. } = &self.load;
        let share = self.time / RUNS_IN_TIME[usize::from(self.goal == Goal::Rate)];
        // A long replay is cut to its beginning, or it would leave no time for the others.
        let most = if matches!(arrivals, Arrivals::Replay { .. }) { share } else { RUN_LENGTH[1] };
        (duration.is_none() && requests.is_none()).then(|| share.min(most).max(RUN_LENGTH[0]))
    }

    fn fingerprint(&self) -> String {
        let TargetSpec { url, model, no_stream, extra, bodies, .. } = &self.target;
        let bodies = bodies.as_ref().map(|it| match it {
            Bodies::Template(text) => text.clone(),
            Bodies::TemplateFile(path) | Bodies::Lines(path) => path.display().to_string(),
        });
        let load = Load { out: PathBuf::new(), ..self.load.clone() };
        let all =
            (&self.launch, url, model, no_stream, extra, bodies, load, &self.objectives, self.goal);
        format!("{:016x}", SpanId::hashed(format!("{all:?}").as_bytes()).0)
    }
}

impl<'a> Tuner<'a> {
    async fn tune(mut self) -> Result<Tune> {
        let (plan, space) = (self.plan, &self.plan.launch.space);
        let (is_whole, pruned) = self.search().await?;
        let trials = self.folder.state.trials.clone();
        let Some(baseline) = trials.first().cloned() else {
            bail!(
                "today's setting was not measured in time. Give a longer {}, or a shorter {}",
                Flag::Time,
                Flag::Duration
            );
        };
        let (mut tried, mut rejected) = (self.tried()?, Vec::new());
        let (leader, verification) = loop {
            let leader = Search { space, tried: &tried }.best();
            let verification = match leader {
                0 => None,
                _ => self.verify(leader, &tried[leader].choice).await?,
            };
            match verification {
                // The next best may be both quicker than today's and right.
                Some(proof) if proof.shows_harm() => rejected.push(proof),
                None if leader == 0 && !rejected.is_empty() => break (0, Some(rejected.remove(0))),
                verification => break (leader, verification),
            }
            tried[leader].score = None;
        };
        let (verdict, trial) = match &verification {
            Some(proof) if proof.holds() => (TuneVerdict::Improved, leader),
            Some(_) => (TuneVerdict::Unproven, 0),
            None if leader == 0 && is_whole => (TuneVerdict::NothingBetter, 0),
            None => (TuneVerdict::Unverified, leader),
        };
        let mut values = trials[trial].settings.clone();
        plan.launch.copy_template(&mut values, &plan.out.join("best"))?;
        Ok(Tune {
            schema: SCHEMA_VERSION,
            folder: plan.out.display().to_string(),
            goal: plan.goal,
            objectives: plan.objectives.describe(),
            verdict,
            baseline,
            best: Best {
                settings: trials[trial].settings.clone(),
                verified: verdict == TuneVerdict::Improved,
                trial,
                command: plan.launch.spell(&values),
                template: Launch::template_in(&values),
            },
            trials,
            combinations: space.combinations(),
            pruned: pruned as u64,
            can_resume: !is_whole || verdict == TuneVerdict::Unverified,
            verification,
            rejected,
        })
    }

    /// Whether it ran to its end, and how many combinations the simulator ruled out.
    async fn search(&mut self) -> Result<(bool, usize)> {
        let (plan, space) = (self.plan, &self.plan.launch.space);
        if self.folder.state.trials.is_empty()
            && !self.try_out(&space.today(), &Reason::Today, None).await?
        {
            return Ok((false, 0));
        }
        loop {
            let tried = self.tried()?;
            let search = Search { space, tried: &tried };
            self.observer.progress("choosing the next trial");
            let guide =
                guide::of(plan, &self.folder.state.trials, search.best()).unwrap_or_default();
            let Some((choice, reason)) =
                search.next(&guide).filter(|_| tried.len() < plan.max_trials)
            else {
                return Ok((true, search.n_pruned(&guide)));
            };
            let best = self.folder.state.trials[search.best()].clone();
            if !self.has_time_for_trial(search.best() > 0)
                || !self.try_out(&choice, &reason, Some(&best)).await?
            {
                return Ok((false, search.n_pruned(&guide)));
            }
        }
    }

    /// The proof gets up to half of the time.
    fn has_time_for_trial(&self, has_leader: bool) -> bool {
        let trials = &self.folder.state.trials;
        let whole = Duration::from_secs_f64(trials[0].duration_ms.clamp(0.0, 1e12) / 1e3);
        let one_run = match self.plan.goal {
            Goal::Latency => whole,
            Goal::Rate => whole.min(2 * self.traffic.at(None).1.length),
        };
        let proof =
            (2 * verification::PAIRS as u32 * one_run).min(self.plan.time / 2).max(2 * one_run);
        Instant::now() + one_run + if has_leader { proof } else { Duration::ZERO }
            < self.deadline.at
    }

    fn tried(&self) -> Result<Vec<Tried>> {
        let tried = |trial: &TuneTrial| {
            let choice = self.plan.launch.space.choice_of(&trial.settings)?;
            Some(Tried {
                choice,
                score: trials::score(self.plan, trial),
                was_predicted: trial.was_predicted,
            })
        };
        let all: Option<_> = self.folder.state.trials.iter().map(tried).collect();
        all.with_context(|| {
            format!("the saved trials have other values. Give {} a new folder", Flag::Out)
        })
    }

    /// Says whether it got a result in time.
    async fn try_out(
        &mut self,
        choice: &Choice,
        reason: &Reason,
        best: Option<&TuneTrial>,
    ) -> Result<bool> {
        let began = Instant::now();
        self.folder.save()?;
        let place =
            self.folder.place(&format!("trial-{:02}", self.folder.state.trials.len() + 1))?;
        let trial = match self.start(choice, place).await? {
            Start::Ready(mut session) => {
                trials::measure(self.plan, &mut session, &self.traffic, best, &mut self.deadline)
                    .await?
            }
            Start::Failed(_, log_end) if best.is_none() => {
                log_end.iter().for_each(|line| self.observer.note(line));
                bail!(
                    "the server did not answer with today's setting. The end of its log is above. Check {} and {}",
                    Flag::Start,
                    Flag::Url
                );
            }
            Start::Failed(outcome, log_end) => {
                Some(TuneTrial { outcome, log_end, ..TuneTrial::default() })
            }
            Start::OutOfTime => None,
        };
        let Some(trial) = trial else { return Ok(false) };
        ensure!(
            best.is_some()
                || trial.failures == trial.requests
                || trial.measured.iter().all(Option::is_some),
            "the replies do not show every figure of {}. That takes a stream and, for the time per token, two or more tokens",
            Flag::Slo
        );
        let trial = self.conclude(trial, choice, reason, began);
        self.folder.state.trials.push(trial);
        self.folder.save().map(|()| true)
    }

    async fn start(&mut self, choice: &Choice, place: PathBuf) -> Result<Start<'a>> {
        if self.deadline.has_passed().await {
            return Ok(Start::OutOfTime);
        }
        let usual =
            self.folder.state.startup_seconds.and_then(|it| Duration::try_from_secs_f64(it).ok());
        let patience = self.plan.startup.or(usual.map(|it| STARTUP_FACTOR * it + STARTUP_SLACK));
        let began = Instant::now();
        let start =
            Session::start(self.plan, choice, place, patience, &self.observer, &mut self.deadline)
                .await?;
        if matches!(start, Start::Ready(_)) {
            self.folder.state.startup_seconds.get_or_insert(began.elapsed().as_secs_f64());
        }
        Ok(start)
    }

    fn conclude(
        &self,
        trial: TuneTrial,
        choice: &Choice,
        reason: &Reason,
        began: Instant,
    ) -> TuneTrial {
        let trial = TuneTrial {
            settings: self.plan.launch.space.named(choice),
            why: reason.to_string(),
            was_predicted: matches!(reason, Reason::Predicted { .. }),
            duration_ms: began.elapsed().as_secs_f64() * 1e3,
            ..trial
        };
        self.observer.note(&trial.line(&self.plan.objectives.describe()));
        trial
    }
}
