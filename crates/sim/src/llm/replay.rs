//! Sends jobs to their engines, each at its time or once its client has had a reply.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::cost::StepCost;
use super::engine::{Engine, Ledger, Settings};
use super::job::{Follows, Job, JobOutcome};

pub struct Replay {
    /// One for each job.
    pub outcomes: Vec<JobOutcome>,
    /// Seconds spent in steps, by their number of decoding rows.
    pub time_by_rows: Vec<f64>,
    /// Of those in which anybody was decoding: the longest that a reply stood still.
    pub longest_step: f64,
}

pub fn replay(jobs: &[Job], settings: &Settings, cost: &StepCost) -> Replay {
    let instances = jobs.iter().map(|job| job.instance + 1).max().unwrap_or(0);
    let mut engines: Vec<Engine> = (0..instances).map(|_| Engine::new(settings, *cost)).collect();
    let mut ledger = Ledger {
        jobs,
        outcomes: vec![JobOutcome::default(); jobs.len()],
        replies: Vec::new(),
        time_by_rows: Vec::new(),
        longest_step: 0.0,
        credit: vec![0.0; jobs.len()],
        untimed: vec![0.0; jobs.len()],
    };
    let mut senders = Senders::default();
    loop {
        senders.send(&mut ledger);
        let next_end = (engines.iter().enumerate())
            .filter_map(|(idx, engine)| Some((engine.busy_until()?, idx)))
            .min_by(|a, b| a.0.total_cmp(&b.0));
        match (senders.arrival_by(next_end.map_or(f64::INFINITY, |end| end.0)), next_end) {
            (Some((time, key)), _) => {
                // Of equals, they take turns.
                let in_turn = (0..engines.len()).map(|nth| (key + nth) % engines.len());
                let emptiest =
                    settings.is_balanced.then(|| in_turn.min_by_key(|&it| engines[it].load()));
                engines[emptiest.flatten().unwrap_or(jobs[key].instance as usize)].receive(
                    key,
                    time,
                    &mut ledger,
                );
            }
            (None, Some((_, idx))) => engines[idx].finish_stride(&mut ledger),
            (None, None) => break,
        }
    }
    let Ledger { outcomes, time_by_rows, longest_step, .. } = ledger;
    Replay { outcomes, time_by_rows, longest_step }
}

#[derive(Default)]
struct Senders {
    next: usize,
    /// The bits of a time that is not negative sort as the time does.
    on_the_way: BinaryHeap<Reverse<(u64, usize)>>,
}

impl Senders {
    /// Sends every job that may arrive before those already on their way.
    fn send(&mut self, ledger: &mut Ledger) {
        while let Some(job) = ledger.jobs.get(self.next) {
            let sent = match (job.follows, self.next.checked_sub(1)) {
                (Some(Follows { replies, pause }), _) => match ledger.replies.get(replies - 1) {
                    Some(reply) => reply + pause,
                    None => return,
                },
                (None, Some(last)) => {
                    ledger.outcomes[last].sent + job.sent - ledger.jobs[last].sent
                }
                (None, None) => 0.0,
            };
            if self.on_the_way.peek().is_some_and(|first| f64::from_bits(first.0.0) < sent) {
                return;
            }
            ledger.outcomes[self.next].sent = sent;
            self.on_the_way.push(Reverse(((sent + job.before).max(0.0).to_bits(), self.next)));
            self.next += 1;
        }
    }

    fn arrival_by(&mut self, time: f64) -> Option<(f64, usize)> {
        let &Reverse((bits, key)) = self.on_the_way.peek()?;
        (f64::from_bits(bits) <= time).then(|| {
            self.on_the_way.pop();
            (f64::from_bits(bits), key)
        })
    }
}

/// The most requests a second that one engine ends, with jobs like these always waiting.
pub fn capacity(jobs: &[Job], settings: &Settings, cost: &StepCost) -> Option<f64> {
    /// Sequences that each slot serves in turn, so that the start and the end count for little.
    const TURNS: usize = 8;
    const COUNTS: std::ops::RangeInclusive<usize> = 200..=4000;
    let slots = settings.limits.slots.unwrap_or(0) as usize;
    let count = (TURNS * slots).clamp(*COUNTS.start(), *COUNTS.end());
    let at_once = |nth: usize| {
        let job =
            jobs[if jobs.len() > count { nth * jobs.len() / count } else { nth % jobs.len() }];
        Job { sent: 0.0, follows: None, before: 0.0, instance: 0, is_urgent: false, ..job }
    };
    let backlog: Vec<Job> = (0..if jobs.is_empty() { 0 } else { count }).map(at_once).collect();
    let mut settings = Settings { is_timed_from_intake: false, ..*settings };
    settings.limits.max_queue = None;
    let mut outcomes = replay(&backlog, &settings, cost).outcomes;
    outcomes.retain(|outcome| outcome.refusal.is_none());
    // From the first round's end until the last is admitted, a job starts whenever one ends.
    let first_end = outcomes.iter().map(|outcome| outcome.timing.end).reduce(f64::min)?;
    let later: Vec<f64> = outcomes
        .iter()
        .map(|outcome| outcome.timing.start)
        .filter(|&start| start >= first_end)
        .collect();
    let (served, took) = match later.len() * 2 > outcomes.len() {
        true => {
            let steady = &later[later.len() / TURNS..];
            let from = steady[0];
            (steady.iter().filter(|&&start| start > from).count(), steady[steady.len() - 1] - from)
        }
        false => {
            (outcomes.len(), outcomes.iter().map(|outcome| outcome.timing.end).fold(0.0, f64::max))
        }
    };
    (took > 0.0).then(|| served as f64 / took)
}
