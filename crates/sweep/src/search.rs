//! Which rate to try next, from the steps so far.
//!
//! The rate doubles until it misses, and the gap is then halved until it is small. One step is weak
//! evidence, so both ends of the gap are run again, for longer, and the majority at a rate decides.
//! The gap is worked out afresh each time: when an end is overturned, the search simply goes on.

use tailsight_model::Nanos;
use tailsight_model::time::{MILLISECOND, SECOND};
use tailsight_report::{StepOutcome, SweepStep, SweepVerdict};

use crate::Objectives;

/// The search ends when the rate that missed is at most this many times the one that met.
const RESOLUTION: f64 = 1.05;
/// Steps with one outcome that settle a rate.
const MAJORITY: usize = 2;
const MAX_STEPS: usize = 40;
/// Of the rate at which requests sent one at a time are served: where to begin, and the least worth
/// trying, at which they hardly ever meet.
const FIRST_SHARE: f64 = 0.25;
const LOWEST_SHARE: f64 = 1.0 / 32.0;
/// Of the capacity. Few objectives hold nearer to it.
const CAPACITY_SHARE: f64 = 0.6;
const MIN_RATE: f64 = 0.001;
const MIN_LENGTH: Nanos = 10 * SECOND;
/// In unloaded latencies: how long a queue needs to show at all, and to show a slight overload.
const MIN_LATENCIES: f64 = 20.0;
const WANTED_LATENCIES: f64 = 60.0;
/// How far a step is stretched for that, or for the requests that a percentile needs: the first at
/// a rate, and a repeat.
const MAX_FIRST: Nanos = 30 * SECOND;
const MAX_REPEAT: Nanos = 300 * SECOND;
/// Slow requests come in clumps, which a short step often lacks. So a repeat aims at this many
/// requests beyond the percentile, where they can be had in this time.
const STEADY_TAIL: f64 = 40.0;
const MAX_STEADY: Nanos = 40 * SECOND;
/// Fewer would say nothing, whatever the user asked for. Nor would fewer than a percentile needs.
const MIN_REQUESTS: f64 = 5.0;

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    /// Also where the search begins. By default both follow from the baseline.
    pub lowest: Option<f64>,
    pub highest: f64,
    /// Of a step; a repeat is twice as long.
    pub length: Option<Nanos>,
    pub warm_up: Option<Nanos>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Order {
    /// `None` for the baseline: one request at a time.
    pub rate: Option<f64>,
    pub warm_up: Nanos,
    /// After the warm-up.
    pub length: Nanos,
}

impl Order {
    /// The first request, however long it takes, is part of the warm-up. Its [`Trial`](crate::Trial)
    /// ends it.
    pub const BASELINE: Order = Order { rate: None, warm_up: SECOND / 4, length: 3600 * SECOND };
}

/// Whether one request's latency shows that the server has worked off what earlier steps left it.
pub fn has_recovered(baseline: &SweepStep, latency_ms: f64) -> bool {
    const SLACK_MS: f64 = 50.0;
    baseline.latency_ms.is_none_or(|unloaded| latency_ms <= 2.0 * unloaded.max + SLACK_MS)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    Run(Order),
    End(SweepVerdict),
}

pub struct Search {
    first: f64,
    lowest: f64,
    bounds: Bounds,
    unloaded: Nanos,
    requests_needed: f64,
}

impl Search {
    /// `unloaded_ms` is the mean latency of requests that were sent one at a time.
    pub fn new(objectives: &Objectives, bounds: Bounds, unloaded_ms: f64) -> Search {
        let of_serial = |share: f64| rounded((share * 1000.0 / unloaded_ms).max(MIN_RATE));
        let first = bounds.lowest.unwrap_or(of_serial(FIRST_SHARE)).min(bounds.highest);
        Search {
            first,
            lowest: bounds.lowest.unwrap_or(of_serial(LOWEST_SHARE)).min(first),
            bounds,
            unloaded: (unloaded_ms * MILLISECOND as f64) as Nanos,
            requests_needed: objectives.requests_needed,
        }
    }

    /// `capacity` is the rate at which several callers were answered. It may be too low.
    pub fn starting_near(self, capacity: f64) -> Search {
        let first = rounded(CAPACITY_SHARE * capacity).min(self.bounds.highest);
        Search { first: first.max(self.first), ..self }
    }

    pub fn next(&self, steps: &[SweepStep]) -> Next {
        let levels = Level::all(steps);
        match self.choose(&levels) {
            Ok(_) if steps.len() >= MAX_STEPS => Next::End(SweepVerdict::Unsettled),
            Ok(rate) => {
                let is_repeat = levels.iter().any(|it| it.rate == rate && it.met + it.missed > 0);
                Next::Run(self.order(rate, is_repeat))
            }
            Err(verdict) => Next::End(verdict),
        }
    }

    fn choose(&self, levels: &[Level]) -> Result<f64, SweepVerdict> {
        if let Some(open) = levels.iter().find(|level| level.is_undecided()) {
            return Ok(open.rate);
        }
        let (below, above) = Level::gap(levels);
        let verdict = match (below, above) {
            (None, None) => return Ok(self.first),
            (Some(below), None) if below.rate < self.bounds.highest => {
                return Ok(rounded(2.0 * below.rate).min(self.bounds.highest));
            }
            (None, Some(above)) if above.rate > self.lowest => {
                let half = rounded(above.rate / 2.0);
                return Ok(if half < RESOLUTION * self.lowest { self.lowest } else { half });
            }
            (Some(below), Some(above)) if above.rate > RESOLUTION * below.rate => {
                return Ok(rounded((below.rate * above.rate).sqrt()));
            }
            (_, Some(above)) if !above.has_missed() => SweepVerdict::ClientLimited,
            (Some(_), Some(_)) => SweepVerdict::Found,
            (Some(_), None) => SweepVerdict::HighestMet,
            (None, Some(_)) => SweepVerdict::LowestMissed,
        };
        let unsettled = below.into_iter().chain(above).find(|level| !level.is_settled());
        unsettled.map(|level| level.rate).ok_or(verdict)
    }

    fn order(&self, rate: f64, is_repeat: bool) -> Order {
        let time_for = |requests: f64| (requests / rate * SECOND as f64) as Nanos;
        let latencies = |count: f64| (count * self.unloaded as f64) as Nanos;
        let factor = 1 + Nanos::from(is_repeat);
        let usual = self.bounds.length.unwrap_or(MIN_LENGTH.max(latencies(MIN_LATENCIES)));
        let needed = factor * time_for(self.requests_needed).max(latencies(WANTED_LATENCIES));
        let stretched = match (self.bounds.length, is_repeat) {
            (Some(_), _) => 0,
            (None, false) => needed.min(MAX_FIRST),
            (None, true) => {
                let steady = time_for(STEADY_TAIL * self.requests_needed).min(MAX_STEADY);
                needed.min(MAX_REPEAT).max(steady)
            }
        };
        Order {
            rate: Some(rate),
            warm_up: self.bounds.warm_up.unwrap_or((usual / 10).max(latencies(2.0))),
            length: (factor * usual)
                .max(stretched)
                .max(time_for(MIN_REQUESTS.max(self.requests_needed))),
        }
    }
}

/// To three significant digits, so that the rate in the report is the one that ran.
fn rounded(rate: f64) -> f64 {
    format!("{rate:.2e}").parse().unwrap_or(rate)
}

/// The steps at one rate, counted by outcome.
pub(crate) struct Level {
    pub rate: f64,
    pub met: usize,
    pub missed: usize,
    held_up: usize,
}

impl Level {
    /// From the lowest rate up.
    pub(crate) fn all(steps: &[SweepStep]) -> Vec<Level> {
        let counted = steps.iter().filter(|step| step.outcome != StepOutcome::Interrupted);
        let mut outcomes: Vec<_> = counted.filter_map(|it| Some((it.rate?, it.outcome))).collect();
        outcomes.sort_by(|a, b| a.0.total_cmp(&b.0));
        let level = |same: &[(f64, StepOutcome)]| {
            let count = |is: fn(StepOutcome) -> bool| same.iter().filter(|it| is(it.1)).count();
            Level {
                rate: same[0].0,
                met: count(|outcome| outcome == StepOutcome::Met),
                missed: count(StepOutcome::is_miss),
                held_up: count(|outcome| outcome == StepOutcome::ClientLimited),
            }
        };
        outcomes.chunk_by(|a, b| a.0 == b.0).map(level).collect()
    }

    /// The lowest level that is not met, and the one below it.
    pub(crate) fn gap(levels: &[Level]) -> (Option<&Level>, Option<&Level>) {
        let n_met = levels.iter().take_while(|level| level.met > level.missed).count();
        (levels[..n_met].last(), levels.get(n_met))
    }

    pub(crate) fn has_missed(&self) -> bool {
        self.missed > 0 && self.missed >= self.met
    }

    pub(crate) fn is_confirmed(&self) -> bool {
        self.met.max(self.missed) >= MAJORITY
    }

    /// The client gets one more try than the server, where it has managed the rate before.
    fn is_beyond_client(&self) -> bool {
        self.held_up >= MAJORITY + (self.met + self.missed).min(1)
    }

    fn is_undecided(&self) -> bool {
        self.met == self.missed && !self.is_beyond_client()
    }

    fn is_settled(&self) -> bool {
        self.is_confirmed() || self.is_beyond_client()
    }
}

#[cfg(test)]
mod tests;
