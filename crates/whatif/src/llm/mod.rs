//! The model of a server that generates tokens: requests as they were recorded, with their time in
//! the engine left to the simulator.

mod generation;
mod holdout;
mod remarks;
mod scenario;
mod setup;
mod stage_edits;
mod today;
mod traffic;

use generation::{Exclusion, Reader};
pub use holdout::hold_out;
use scenario::Plan;
use setup::Setup;
use tailsight_analysis::Study;
use tailsight_analysis::groups::Group;
use tailsight_model::time::to_ms;
use tailsight_model::{Change, ChangeKind, What};
use tailsight_report::Flag::Service;
use tailsight_report::QueueSettings;
use tailsight_sim::llm::{Known, Mode, Run, Server, Timing};
use traffic::{Traffic, start_of};

use super::batched::replayed;
use super::clients::ClosedLoop;
use super::model::{Basis, Model, Outcome, Scenario, Unanswered};

/// Each has hundreds of steps, so far fewer are enough than of requests to a batched model.
const MIN_REQUESTS: usize = 3;
const MAX_REQUESTS: usize = 5000;
/// The share of the requests that may be left out, though they took the engine's time.
const MAX_LEFT_OUT: f64 = 0.1;
/// The least that a search tries.
const MIN_STEP_TOKENS: u32 = 32;
/// A fitted limit this near the stated size is that size, as the simulator counts.
const KV_SCALES: std::ops::Range<f64> = 0.6..1.5;
const MS_PER_SECOND: f64 = 1000.0;

pub(super) struct Engines<'a> {
    study: &'a Study,
    group: &'a Group,
    /// Today's settings as the user corrected them.
    current: &'a [Change],
    /// Those that the server stated, and the user did not correct.
    stated: Vec<Change>,
    traffic: Traffic,
    server: Server,
    today: Setup,
    closed_loop: Option<ClosedLoop>,
    measured: Outcome,
}

/// Whether this is the model for `group`.
pub(super) fn generates_tokens(study: &Study, group: &Group) -> bool {
    const SAMPLE: usize = 50;
    let mut reader = Reader::new(study);
    let sample = group.requests.iter().step_by(group.requests.len().div_ceil(SAMPLE).max(1));
    let generating = sample.clone().filter(|request| reader.generates(request)).count();
    generating > 0 && 4 * generating >= sample.count()
}

impl<'a> Engines<'a> {
    pub(super) fn new(basis: Basis<'a>) -> Result<Engines<'a>, Unanswered> {
        Engines::of(
            basis,
            Traffic::new(basis.study, replayed(basis.study, basis.group, basis.most_requests / 10)),
        )
    }

    fn of(basis: Basis<'a>, mut traffic: Traffic) -> Result<Engines<'a>, Unanswered> {
        let Basis { study, group, current, .. } = basis;
        require_whole_traffic(basis, &traffic)?;
        let mut today = Setup::of_run(&traffic.run);
        let is_open = |it: &&Change| {
            it.target.is_none() && current.iter().all(|given| given.what.kind() != it.what.kind())
        };
        let mut stated = Vec::from_iter(basis.configured.iter().filter(is_open).cloned());
        let kv_size = stated.extract_if(.., |it| matches!(it.what, What::KvTokens(_))).last();
        for change in stated.iter().chain(current) {
            today.change(change, &traffic.name)?;
        }
        today.apply(study, &traffic.generations, &mut traffic.run.jobs)?;
        let others: Vec<Run> =
            basis.other_runs.iter().filter_map(|it| other_run(it, group)).collect();
        let limits = today.limits;
        let is_given = |kind| stated.iter().chain(current).any(|it| it.what.kind() == kind);
        let known = Known {
            step_tokens: is_given(ChangeKind::StepTokens).then_some(limits.step_tokens),
            is_continuous: is_given(ChangeKind::Continuous)
                .then_some(limits.mode == Mode::Continuous),
            slots: limits.slots,
            kv_tokens: limits.kv_tokens,
        };
        let mut server = Server::fit(&traffic.run, &others, known).ok_or_else(|| {
            let reason = "No reply has more than one token, so the cost of a step is unknown. \
                          Record some longer replies.";
            Unanswered::Refused(reason.to_owned())
        })?;
        if let Some(size @ Change { what: What::KvTokens(tokens), .. }) = kv_size {
            let scale = server.settings.limits.kv_tokens.map(|held| held as f64 / tokens as f64);
            // A shared prefix is held once and counted here for each request, so a cache that seems
            // overfull while nobody was kept out has more room than its size.
            if let Some(scale) = scale.filter(|it| KV_SCALES.contains(it)) {
                today.kv_scale = scale;
                stated.push(size);
            } else if scale.is_some() || server.peak_kv_tokens <= tokens {
                let known = Known { kv_tokens: Some(tokens), ..known };
                server = Server::fit(&traffic.run, &others, known).unwrap_or(server);
                stated.push(size);
            }
        }
        today.adopt(&server);

        let times = traffic.generations.iter().map(|generation| {
            let start = start_of(study, generation);
            (start, start + generation.latency)
        });
        let closed_loop = ClosedLoop::detect(&Vec::from_iter(times));
        let times = |idx: usize| {
            let generation = &traffic.generations[idx];
            let ttft = generation.ttft.map_or(f64::NAN, to_ms);
            (to_ms(generation.latency), ttft, traffic.run.timings[idx].unwrap_or_default())
        };
        let measured = outcome(&traffic, times);
        Ok(Engines { study, group, current, stated, traffic, server, today, closed_loop, measured })
    }
}

/// Of the group's own requests. `times` gives a job's latency, its TTFT and its way through the engine.
fn outcome(traffic: &Traffic, times: impl Fn(usize) -> (f64, f64, Timing)) -> Outcome {
    let mut outcome =
        Outcome { stages: vec![0.0; stage_names(traffic).len()], ..Outcome::default() };
    let is_timed = |idx: usize| traffic.run.timings[idx].is_some();
    let n_timed = traffic.own.iter().filter(|&&idx| is_timed(idx)).count() as f64;
    for &idx in &traffic.own {
        let (generation, (latency, ttft, at)) = (&traffic.generations[idx], times(idx));
        let start = if traffic.run.has_starts { at.start } else { 0.0 };
        let stages = [start, at.first_token - start, at.end - at.first_token];
        for (mean, seconds) in outcome.stages.iter_mut().rev().zip(stages.into_iter().rev()) {
            *mean += if is_timed(idx) { MS_PER_SECOND * seconds / n_timed } else { 0.0 };
        }
        let ttft = if generation.ttft.is_some() { ttft } else { f64::NAN };
        let later_tokens = Some(generation.output - 1).filter(|&tokens| tokens > 0);
        outcome.latency.push(latency);
        outcome.ttft.push(ttft);
        (outcome.time_per_token)
            .push(later_tokens.map_or(f64::NAN, |tokens| (latency - ttft) / f64::from(tokens)));
    }
    outcome
}

fn stage_names(traffic: &Traffic) -> &'static [&'static str] {
    match traffic.run.has_starts {
        true => &["the wait", "prefill", "decode"],
        false => &["the wait and prefill", "decode"],
    }
}

fn other_run(study: &Study, like: &Group) -> Option<Run> {
    let usable = || study.groups().iter().filter(|it| it.is_timed && generates_tokens(study, it));
    let group = usable().find(|group| group.name == like.name).or_else(|| usable().next())?;
    let requests = replayed(study, group, MAX_REQUESTS);
    (!study.is_sampled(group)).then(|| Traffic::new(study, requests).run)
}

/// Every step is shared, so an engine can be replayed only with everyone who was in it.
fn require_whole_traffic(basis: Basis, traffic: &Traffic) -> Result<(), Unanswered> {
    let is_common = |exclusion: Exclusion| {
        let met = traffic.exclusions.iter().filter(|&&met| met == exclusion).count();
        met as f64 > MAX_LEFT_OUT * (met + traffic.own.len()) as f64
    };
    let reason = if is_common(Exclusion::NoOutputCount) {
        "The requests do not say how many tokens they generated, so their steps cannot be counted. \
         Log gen_ai.usage.output_tokens; in a stream, ask for stream_options.include_usage."
    } else if is_common(Exclusion::SeveralGenerations) {
        &format!(
            "These requests each hold several generations, which cannot be replayed as one. Choose the \
         model's own requests with {Service}, or send one prompt a request."
        )
    } else if traffic.own.len() < MIN_REQUESTS {
        "Too few requests have a reply to fit anything to. Record a few hundred."
    } else if !basis.group.is_timed {
        "The input's timestamps are missing or too coarse to tell who shared a step. Log each \
         request's start to the millisecond."
    } else if basis.group.is_thinned {
        tailsight_report::THINNED_FOR_MEMORY
    } else if basis.study.is_sampled(basis.group) {
        "The traces are sampled too thinly: the requests that shared the steps are missing. Trace \
         every request for a few minutes."
    } else {
        return Ok(());
    };
    Err(Unanswered::Refused(reason.to_owned()))
}

impl Model for Engines<'_> {
    fn today(&self) -> Vec<QueueSettings> {
        vec![today::describe(self)]
    }

    fn measured(&self) -> &Outcome {
        &self.measured
    }

    fn stage_names(&self) -> Vec<String> {
        stage_names(&self.traffic).iter().map(|&it| it.to_owned()).collect()
    }

    fn rate(&self) -> Option<f64> {
        let (jobs, own) = (&self.server.jobs, &self.traffic.own);
        let length = jobs[*own.last()?].sent - jobs[own[0]].sent;
        (length > 0.0).then(|| (own.len() - 1) as f64 / length)
    }

    fn scenario(&self, changes: &[Change]) -> Result<Box<dyn Scenario + '_>, Unanswered> {
        Ok(Box::new(Plan::new(self, changes)?))
    }

    fn candidates(&self) -> Vec<Change> {
        let (limits, instances) = (self.today.limits, self.today.instances);
        let batch = limits.slots.unwrap_or(self.server.peak_running);
        let more = limits
            .slots
            .into_iter()
            .flat_map(|slots| [2, 4, 8].map(|times| slots.saturating_mul(times)));
        let fewer = [batch * 3 / 4, batch / 2, batch / 4, 1]
            .into_iter()
            .filter(|&it| (1..batch).contains(&it));
        let kv = self.today.kv_size().into_iter().flat_map(|tokens| [tokens * 3 / 2, tokens * 2]);
        // A step must hold a token of every sequence, and gains only by cutting some prompt.
        let longest = self.server.jobs.iter().map(|job| job.prompt - job.cached).max().unwrap_or(0);
        let today =
            limits.step_tokens.map_or(longest, |most| most.min(longest)).next_power_of_two();
        let budgets = [today / 4, today / 16, today * 4].into_iter().filter(|&it| {
            it >= MIN_STEP_TOKENS.max(2 * batch) && (it < today || limits.step_tokens.is_some())
        });
        let mut settings: Vec<What> = ((instances > 1).then_some(What::Balance).into_iter())
            .chain(more.chain(fewer).map(What::MaxBatch))
            .chain((limits.mode != Mode::Continuous).then_some(What::Continuous(true)))
            .chain(kv.map(What::KvTokens))
            .chain(budgets.map(|most| What::StepTokens(Some(most))))
            .chain([What::Instances(instances + instances.div_ceil(2))])
            .collect();
        settings.dedup();
        settings.into_iter().map(Change::new).collect()
    }

    fn caveats(&self) -> Vec<String> {
        today::caveats(self)
    }
}
