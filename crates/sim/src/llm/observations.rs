//! Rebuilds what an engine computed during each recorded prefill and decode.
//!
//! No step is recorded, but between two instants at which anybody starts, has a first token or ends,
//! the same sequences decode. Overlapping prefills make a *burst*, whose steps are counted from its
//! tokens. The steps of a decode are known by number, and shared out over its intervals by time.

use super::cost::{StepCost, Terms, attention};
use super::intervals::{self, Interval};
use super::record::{Visit, sorted};

/// What the observations depend on, and the recording does not state.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Structure {
    pub step_tokens: Option<u32>,
    pub plans_ahead: bool,
    /// Tokens at the start of every prompt that come from the prefix cache.
    pub shared_prefix: u32,
}

#[derive(Clone, Debug)]
pub(super) struct Observation {
    pub terms: Terms,
    pub took: f64,
    pub is_prefill: bool,
    pub time: f64,
    /// The places in their run of the jobs that it timed.
    pub jobs: Vec<usize>,
}

struct Burst {
    visits: Vec<usize>,
    intervals: std::ops::Range<usize>,
    /// The instants at which first tokens came.
    first_tokens: f64,
    /// Others were decoding when it began.
    is_amid_decodes: bool,
}

pub(super) struct Timeline {
    visits: Vec<Visit>,
    was_preempted: Vec<bool>,
    instants: Vec<f64>,
    intervals: Vec<Interval>,
    bursts: Vec<Burst>,
    has_starts: bool,
}

impl Timeline {
    pub(super) fn new(visits: &[Visit], step: f64, has_starts: bool, kv: Option<u64>) -> Timeline {
        let mut visits = visits.to_vec();
        visits.sort_by(|a, b| a.start.total_cmp(&b.start));
        let times = |visit: &Visit| [visit.start, visit.first_token, visit.end];
        let mut instants = sorted(visits.iter().flat_map(times));
        instants.dedup();
        let (intervals, was_preempted) = intervals::find(&visits, &instants, step, kv);
        let bursts = Vec::new();
        let mut timeline =
            Timeline { visits, was_preempted, instants, intervals, bursts, has_starts };
        timeline.bursts = timeline.find_bursts(step);
        timeline
    }

    fn place(&self, time: f64) -> usize {
        self.instants.partition_point(|&instant| instant < time)
    }

    fn find_bursts(&self, step: f64) -> Vec<Burst> {
        let mut groups: Vec<(Vec<usize>, f64)> = Vec::new();
        for (nth, visit) in self.visits.iter().enumerate() {
            match groups.last_mut().filter(|(_, end)| visit.start < end - step / 2.0) {
                Some((members, end)) => {
                    members.push(nth);
                    *end = end.max(visit.first_token);
                }
                None => groups.push((vec![nth], visit.first_token)),
            }
        }
        let burst = |(visits, end): (Vec<usize>, f64)| {
            let intervals = self.place(self.visits[visits[0]].start)..self.place(end);
            let firsts = sorted(visits.iter().map(|&nth| self.visits[nth].first_token));
            let first_tokens = firsts.chunk_by(|a, b| b - a < step / 2.0).count() as f64;
            let is_amid_decodes =
                self.intervals.get(intervals.start).is_some_and(|at| at.rows > 0.0);
            Burst { visits, intervals, first_tokens, is_amid_decodes }
        };
        groups.into_iter().map(burst).collect()
    }

    /// The most tokens that one step could have held.
    pub(super) fn largest_burst(&self) -> f64 {
        let tokens =
            |burst: &Burst| burst.visits.iter().map(|&nth| self.visits[nth].uncached(0).0).sum();
        self.bursts.iter().map(tokens).fold(0.0, f64::max)
    }

    fn timed_decodes(&self) -> impl Iterator<Item = &Visit> {
        let undisturbed = self.visits.iter().zip(&self.was_preempted).filter(|(_, was)| !**was);
        undisturbed.map(|(visit, _)| visit).filter(|visit| visit.is_timed && visit.job.output > 1)
    }

    /// The rows of each interval that is part of an observation, with its length.
    pub(super) fn watched_rows(&self) -> impl Iterator<Item = (f64, f64)> {
        let mut changes = vec![0; self.instants.len()];
        for visit in self.timed_decodes() {
            changes[self.place(visit.first_token)] += 1;
            changes[self.place(visit.end)] -= 1;
        }
        let mut watchers = 0;
        self.intervals.iter().zip(changes).filter_map(move |(interval, change)| {
            watchers += change;
            (watchers > 0).then_some((interval.rows, interval.length))
        })
    }

    /// `cost` only says how fast the steps of one interval follow each other, against another's.
    pub(super) fn observations(
        &self,
        structure: &Structure,
        cost: &StepCost,
        into: &mut Vec<Observation>,
    ) {
        let mut in_bursts: Vec<Terms> = self.intervals.iter().map(|at| at.recomputed).collect();
        for burst in &self.bursts {
            into.extend(self.spread(burst, structure, &mut in_bursts));
        }
        // Running sums of the steps of bursts, and of the others.
        let mut sums = vec![[Terms::default(); 2]];
        for (interval, in_burst) in self.intervals.iter().zip(in_bursts) {
            let [mut mixed, mut plain] = sums[sums.len() - 1];
            mixed += in_burst;
            // A decode that lies wholly in bursts still needs a shape for the steps left over.
            let share = if in_burst.0[0] > 0.0 { 1e-3 } else { 1.0 };
            let steps =
                share * interval.length / cost.decode(interval.rows, interval.context).max(1e-9);
            plain += Terms::of_rows(interval.rows, interval.context) * steps;
            sums.push([mixed, plain]);
        }
        for visit in self.timed_decodes() {
            let [from, to] = [visit.first_token, visit.end].map(|time| sums[self.place(time)]);
            let (mut terms, plain) = (to[0] - from[0], to[1] - from[1]);
            let (steps, took) = (visit.job.decode_steps(), visit.end - visit.first_token);
            match steps - terms.0[0] {
                _ if plain.0[0] <= 0.0 => continue,
                left @ 0.0.. => terms += plain * (left / plain.0[0]),
                _ => terms = terms * (steps / terms.0[0]),
            }
            let (time, jobs) = (visit.first_token, vec![visit.idx]);
            into.push(Observation { terms, took, is_prefill: false, time, jobs });
        }
    }

    /// Adds a burst's work to its intervals, and gives its observation if all of it was timed.
    fn spread(
        &self,
        burst: &Burst,
        structure: &Structure,
        work: &mut [Terms],
    ) -> Option<Observation> {
        let intervals = &self.intervals[burst.intervals.clone()];
        let took: f64 = intervals.iter().map(|interval| interval.length).sum();
        if took <= 0.0 {
            return None;
        }
        let visits = || burst.visits.iter().map(|&nth| &self.visits[nth]);
        let tokens: f64 = visits().map(|visit| visit.uncached(structure.shared_prefix).0).sum();
        let rows = intervals.iter().map(|at| at.rows * at.length).sum::<f64>() / took;
        let room = structure.step_tokens.map_or(f64::INFINITY, |most| f64::from(most) - rows);
        let steps = (tokens / room.max(1.0)).ceil().max(burst.first_tokens);
        let prompts = (burst.visits.len() as f64 / steps).max(1.0);
        let first = &self.visits[burst.visits[0]];
        let steps_before = match burst.is_amid_decodes {
            true if self.has_starts => f64::from(u8::from(structure.plans_ahead)),
            // Its start is only its arrival, in the middle of a step.
            true if first.start <= first.arrival => 0.5,
            _ => 0.0,
        };
        let mut terms = Terms::default();
        for (interval, work) in intervals.iter().zip(&mut work[burst.intervals.clone()]) {
            let mut own = Terms::of_rows(interval.rows + prompts, interval.context) * steps;
            own += Terms::of_rows(interval.rows, interval.context) * steps_before;
            own += Terms::of_prefill(steps, 0.0, 0.0);
            *work += own * (interval.length / took);
            terms += own * (interval.length / took);
        }
        for visit in visits() {
            let (tokens, cached) = visit.uncached(structure.shared_prefix);
            let own = Terms::of_prefill(0.0, tokens, attention(tokens, cached));
            terms += own;
            let (first, end) = (self.place(visit.start), self.place(visit.first_token));
            for (work, interval) in work.iter_mut().zip(self.intervals.iter()).take(end).skip(first)
            {
                *work += own * (interval.length / (visit.first_token - visit.start));
            }
        }
        let jobs = visits().map(|visit| visit.idx).collect();
        let observation = Observation { terms, took, is_prefill: true, time: first.start, jobs };
        visits().all(|visit| visit.is_timed).then_some(observation)
    }
}
