//! One engine on a virtual clock: the scheduler says what each step holds, the cost how long it
//! takes. Decode steps between which nothing changes are taken in one stride.

use std::collections::VecDeque;

use tailsight_batching::continuous::{Limits, Scheduler, Sequence, Step, Work};

use super::cost::{StepCost, attention};
use super::job::{Job, JobOutcome};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    pub limits: Limits,
    /// Each step is planned while the one before it runs, so a newcomer misses one more.
    pub plans_ahead: bool,
    /// The server starts a request's clock only between two steps, when it takes the request in.
    pub is_timed_from_intake: bool,
    /// Each job goes to the engine that holds the fewest, and not to its own.
    pub is_balanced: bool,
}

/// What all the engines of one replay read and write.
pub(super) struct Ledger<'a> {
    pub jobs: &'a [Job],
    pub outcomes: Vec<JobOutcome>,
    /// When each request that has ended got back to its client, in the order of their ending.
    pub replies: Vec<f64>,
    /// Seconds spent in steps, by their number of decoding rows.
    pub time_by_rows: Vec<f64>,
    /// The longest step in which anybody was decoding.
    pub longest_step: f64,
    /// The fraction of a token that each job has earned and not been given.
    pub credit: Vec<f64>,
    /// How long each job was at its engine before its clock started.
    pub untimed: Vec<f64>,
}

impl Ledger<'_> {
    fn since_arrival(&self, key: usize, now: f64) -> f64 {
        now - self.outcomes[key].sent - self.jobs[key].before - self.untimed[key]
    }

    fn end(&mut self, key: usize, now: f64) {
        self.outcomes[key].timing.end = self.since_arrival(key, now);
        self.replies.push(now + self.jobs[key].after);
    }
}

/// Like steps in a row, each longer than the last by `growth` as the context grows.
#[derive(Clone, Copy)]
struct Stride {
    start: f64,
    first: f64,
    growth: f64,
    steps: u32,
    rows: f64,
}

impl Stride {
    fn after(&self, steps: u32) -> f64 {
        let steps = f64::from(steps);
        self.start + steps * (self.first + self.growth * (steps - 1.0) / 2.0)
    }

    /// How many steps have begun by `time`.
    fn begun_by(&self, time: f64) -> u32 {
        let (mut low, mut high) = (1, self.steps);
        while low < high {
            let middle = low + (high - low) / 2;
            if self.after(middle) < time { low = middle + 1 } else { high = middle }
        }
        low
    }
}

pub(super) struct Engine {
    scheduler: Scheduler,
    cost: StepCost,
    settings: Settings,
    /// Arrivals that the scheduler has yet to hear of, with their times.
    inbox: VecDeque<(f64, usize)>,
    stride: Option<Stride>,
}

impl Engine {
    pub(super) fn new(settings: &Settings, cost: StepCost) -> Engine {
        let scheduler = Scheduler::new(settings.limits);
        Engine { scheduler, cost, settings: *settings, inbox: VecDeque::new(), stride: None }
    }

    pub(super) fn load(&self) -> usize {
        self.inbox.len() + self.scheduler.len()
    }

    pub(super) fn busy_until(&self) -> Option<f64> {
        self.stride.map(|stride| stride.after(stride.steps))
    }

    pub(super) fn receive(&mut self, key: usize, now: f64, ledger: &mut Ledger) {
        self.inbox.push_back((now, key));
        let Some(stride) = &mut self.stride else { return self.begin(now, now, ledger) };
        let begun = stride.begun_by(now);
        stride.steps = stride.steps.min(begun + u32::from(self.settings.plans_ahead));
        if self.settings.is_timed_from_intake {
            ledger.untimed[key] = stride.after(begun) - now;
        }
        if !self.settings.plans_ahead {
            self.take_in(now, now, ledger);
        }
    }

    pub(super) fn finish_stride(&mut self, ledger: &mut Ledger) {
        let Some(stride) = self.stride.take() else { return };
        let now = stride.after(stride.steps);
        let rows = stride.rows.round() as usize;
        if ledger.time_by_rows.len() <= rows {
            ledger.time_by_rows.resize(rows + 1, 0.0);
        }
        ledger.time_by_rows[rows] += now - stride.start;
        let progress = self.scheduler.complete(|work| {
            let credit = &mut ledger.credit[work.key];
            let earned = *credit + f64::from(stride.steps) * (1.0 + ledger.jobs[work.key].accepted);
            let given = (earned + ROUNDING).floor();
            *credit = earned - given;
            given as u32
        });
        for &key in &progress.first_tokens {
            ledger.outcomes[key].timing.first_token = ledger.since_arrival(key, now);
        }
        progress.finished.iter().for_each(|&key| ledger.end(key, now));
        let is_planned = self.settings.plans_ahead && !self.scheduler.is_empty();
        self.begin(if is_planned { stride.after(stride.steps - 1) } else { now }, now, ledger);
    }

    fn take_in(&mut self, arrived_by: f64, now: f64, ledger: &mut Ledger) {
        while let Some(&(_, key)) = self.inbox.front().filter(|(time, _)| *time <= arrived_by) {
            self.inbox.pop_front();
            let Job { prompt, cached, output, is_urgent, .. } = ledger.jobs[key];
            let offer = self.scheduler.offer(Sequence { key, prompt, cached, output, is_urgent });
            if let Err(refusal) = offer {
                ledger.outcomes[key].refusal = Some(refusal);
                ledger.end(key, now);
            }
        }
    }

    /// `planned` is when the step that starts `now` was put together.
    fn begin(&mut self, planned: f64, now: f64, ledger: &mut Ledger) {
        self.take_in(planned, now, ledger);
        let Some(step) = self.scheduler.plan() else { return };
        step.preempted.iter().for_each(|&key| ledger.outcomes[key].preemptions += 1);
        for work in &step.prefilling {
            let (job, outcome) = (&ledger.jobs[work.key], &ledger.outcomes[work.key]);
            if outcome.preemptions == 0 && work.context <= job.cached {
                ledger.outcomes[work.key].timing.start = ledger.since_arrival(work.key, planned);
            }
        }
        let (mut stride, gain) = time(step, &self.cost, ledger, now);
        if !step.decoding.is_empty() {
            ledger.longest_step = ledger.longest_step.max(stride.first);
        }
        if step.prefilling.is_empty() && step.preempted.is_empty() && self.inbox.is_empty() {
            let to_end = |work: &Work| {
                let tokens = f64::from(work.left) - ledger.credit[work.key] - ROUNDING;
                (tokens / (1.0 + ledger.jobs[work.key].accepted)).ceil() as u32
            };
            let to_first_end = step.decoding.iter().map(to_end).min().unwrap_or(1);
            let to_full_cache = (self.scheduler.kv_headroom() as f64 / gain) as u32;
            stride.steps = to_first_end.min(to_full_cache).max(1);
        }
        self.stride = Some(stride);
    }
}

/// Keeps a whole number of tokens whole.
const ROUNDING: f64 = 1e-6;

/// One step, and the tokens that its decoding sequences gain in it.
fn time(step: &Step, cost: &StepCost, ledger: &Ledger, start: f64) -> (Stride, f64) {
    let [mut sequences, mut rows, mut context, mut gain, mut slowdowns] = [0.0; 5];
    for work in step.decoding.iter().chain(&step.padding) {
        let job = &ledger.jobs[work.key];
        sequences += 1.0;
        rows += 1.0 + job.drafted;
        context += f64::from(work.context);
        gain += 1.0 + job.accepted;
        slowdowns += job.decode_slowdown;
    }
    let slowdown = slowdowns / f64::max(sequences, 1.0);
    let decode = if sequences > 0.0 { cost.decode(rows, context) } else { 0.0 };
    let growth = slowdown * (cost.decode(rows, context + gain) - cost.decode(rows, context));
    let mut first = slowdown * decode;
    if !step.prefilling.is_empty() {
        let [mut tokens, mut pairs, mut slowdowns] = [0.0; 3];
        for work in &step.prefilling {
            tokens += f64::from(work.tokens);
            pairs += attention(work.tokens.into(), work.context.into());
            slowdowns += f64::from(work.tokens) * ledger.jobs[work.key].prefill_slowdown;
        }
        let all_rows = rows + step.prefilling.len() as f64;
        let whole = cost.decode(all_rows, context) + cost.prefill(tokens, pairs);
        first += (whole - decode).max(0.0) * slowdowns / tokens;
    }
    (Stride { start, first, growth, steps: 1, rows }, gain)
}
