//! One step as it runs: whether to end it early, and what it showed. Times count from its start.

use tailsight_model::Nanos;
use tailsight_model::time::{SECOND, to_ms};
use tailsight_report::{Percentiles, StepOutcome, SweepStep};

use crate::objective::statistic;
use crate::sample::{Ending, Sample};
use crate::{Objectives, Order, backlog};

/// Of a step: before the first it is never ended, and before the second only if the objective is
/// lost and worse is to come.
const MIN_WATCHED: f64 = 0.2;
const WELL_WATCHED: f64 = 0.5;
/// A backlog of this share of the arrivals ends a step even while the objectives hold.
const STEEP_EXCESS: f64 = 0.2;
/// With most of this many requests over a limit, nothing more is to be learnt.
const MIN_HOPELESS: usize = 20;
/// The baseline ends with this many requests and this much time, or else at the longer time.
const BASELINE_REQUESTS: usize = 8;
const BASELINE_LENGTH: [Nanos; 2] = [SECOND / 2, 30 * SECOND];
/// Send lag of this share of a limit can decide whether it holds.
const LAG_SHARE: f64 = 0.1;
/// A client that falls behind by more than this part of a step has sent a lower rate.
const STEPS_PER_LAG: Nanos = 20;

pub struct Trial {
    objectives: Objectives,
    order: Order,
    /// Those that fell due after the warm-up.
    samples: Vec<Sample>,
    /// Throughput counts what ends during the step, and so some of these too.
    warm_up: Vec<Sample>,
    /// For each objective, how many of `samples` broke its limit.
    breaches: Vec<usize>,
    in_flight: Vec<u64>,
    stopped_at: Option<Nanos>,
}

impl Trial {
    pub fn new(objectives: &Objectives, order: Order) -> Trial {
        Trial {
            objectives: objectives.clone(),
            order,
            samples: Vec::new(),
            warm_up: Vec::new(),
            breaches: vec![0; objectives.all.len()],
            in_flight: Vec::new(),
            stopped_at: None,
        }
    }

    /// A request has ended.
    pub fn add(&mut self, sample: Sample) {
        if sample.due < self.order.warm_up {
            return self.warm_up.push(sample);
        }
        for (objective, breaches) in self.objectives.all.iter().zip(&mut self.breaches) {
            *breaches += usize::from(objective.is_broken_by(&sample));
        }
        self.samples.push(sample);
    }

    /// To be called at even intervals, with the number of requests that are due and unanswered.
    /// Says whether to stop sending.
    pub fn watch(&mut self, now: Nanos, in_flight: u64) -> bool {
        let Order { warm_up, length, .. } = self.order;
        if self.stopped_at.is_none() && (warm_up..=warm_up + length).contains(&now) {
            self.in_flight.push(in_flight);
            if self.is_decided(now - warm_up) {
                self.stop(now);
            }
        }
        self.stopped_at.is_some()
    }

    /// Nothing falls due from now on.
    pub fn stop(&mut self, now: Nanos) {
        self.stopped_at.get_or_insert(now);
    }

    fn is_decided(&self, watched: Nanos) -> bool {
        let Some(rate) = self.order.rate else {
            let [least, most] = BASELINE_LENGTH;
            let needed = if watched < most { BASELINE_REQUESTS } else { 1 };
            return watched >= least && self.samples.len() >= needed;
        };
        let progress = watched as f64 / self.order.length as f64;
        let planned = rate * seconds(self.order.length);
        // The most breaches of a limit that would be missed even if all further requests were good.
        let lost = (self.objectives.all.iter().zip(&self.breaches))
            .filter(|(it, count)| it.allowance().is_some_and(|may| **count as f64 > may * planned))
            .map(|(_, &count)| count)
            .max();
        let is_hopeless =
            lost.is_some_and(|count| count >= MIN_HOPELESS && 2 * count > self.samples.len());
        match progress {
            ..MIN_WATCHED => false,
            ..WELL_WATCHED => is_hopeless || (lost.is_some() && self.excess(watched).is_some()),
            _ => lost.is_some() || self.excess(watched).is_some_and(|it| it >= STEEP_EXCESS),
        }
    }

    fn excess(&self, watched: Nanos) -> Option<f64> {
        backlog::excess(&self.in_flight, self.order.rate? * seconds(watched))
    }

    /// Once every request has ended. `is_valid` is the client's opinion of its own work. The stages
    /// and findings are left for the caller.
    pub fn conclude(&self, is_valid: bool) -> SweepStep {
        let Order { rate, warm_up, length } = self.order;
        let (start, end) = match (rate, self.samples.first().zip(self.samples.last())) {
            (None, Some((first, last))) => (first.due, last.due + last.latency),
            _ => (warm_up, self.stopped_at.unwrap_or(Nanos::MAX).min(warm_up + length)),
        };
        let watched = (end - start).max(0);
        let objectives = &self.objectives.all;
        let per_second = |keep: &dyn Fn(&Sample) -> bool| {
            let ended = (self.warm_up.iter().chain(&self.samples))
                .filter(|sample| (start + 1..=end).contains(&(sample.due + sample.latency)));
            ended.filter(|sample| keep(sample)).count() as f64 / seconds(watched.max(1))
        };
        let measured: Vec<_> = objectives.iter().map(|it| it.measure(&self.samples)).collect();
        let has_backlog = self.excess(watched).is_some();
        let outcome = match rate {
            None => StepOutcome::Baseline,
            Some(_) if self.objectives.hold(&measured) && !has_backlog => {
                match is_valid || self.is_on_time() {
                    true => StepOutcome::Met,
                    false => StepOutcome::ClientLimited,
                }
            }
            Some(_) if !is_valid => StepOutcome::ClientLimited,
            Some(_) if has_backlog => StepOutcome::Backlog,
            Some(_) if self.is_lost_to_lag(&measured) => StepOutcome::ClientLimited,
            Some(_) => StepOutcome::Missed,
        };
        SweepStep {
            rate,
            outcome,
            duration_ms: to_ms(watched),
            requests: self.samples.len() as u64,
            failures: self.samples.iter().filter(|it| it.ending != Ending::Succeeded).count()
                as u64,
            throughput: per_second(&|sample| sample.ending == Ending::Succeeded),
            goodput: per_second(&|sample| objectives.iter().all(|it| it.is_kept_by(sample))),
            latency_ms: self.latency(),
            measured,
            stages: Vec::new(),
            growing_stage: None,
            findings: Vec::new(),
            folder: None,
        }
    }

    /// Whether the server got the whole load, nearly in time. Times count from when a request was
    /// due, so a step that then meets the objectives does so in spite of the client.
    fn is_on_time(&self) -> bool {
        let Order { rate, length, .. } = self.order;
        let is_whole = (self.samples.len() + 1) as f64 >= rate.unwrap_or(0.0) * seconds(length);
        let mut lags: Vec<_> = self.samples.iter().map(|sample| sample.lag).collect();
        let most = self.objectives.tightest_limit().unwrap_or(0).min(length / STEPS_PER_LAG);
        is_whole && statistic(&mut lags, Some(99.0)) <= Some(to_ms(most))
    }

    /// Whether the objectives would have held but for a lag of some size.
    fn is_lost_to_lag(&self, measured: &[Option<f64>]) -> bool {
        let as_sent = |it: &Sample| Sample {
            latency: it.latency - it.lag,
            ttft: it.ttft.map(|ttft| ttft - it.lag),
            ..*it
        };
        let samples: Vec<_> = self.samples.iter().map(as_sent).collect();
        let objectives = &self.objectives.all;
        let without: Vec<_> = objectives.iter().map(|it| it.measure(&samples)).collect();
        let is_large = |nth: usize| {
            let added = measured[nth].zip(without[nth]).map(|(with, without)| with - without);
            added > Some(LAG_SHARE * objectives[nth].describe().limit)
        };
        self.objectives.hold(&without) && (0..objectives.len()).any(is_large)
    }

    fn latency(&self) -> Option<Percentiles> {
        let answered = self.samples.iter().filter(|sample| sample.ending != Ending::Failed);
        let mut times: Vec<_> = answered.map(|sample| sample.latency).collect();
        let [p50, p95, p99, max, mean] = [Some(50.0), Some(95.0), Some(99.0), Some(100.0), None]
            .map(|percentile| statistic(&mut times, percentile));
        Some(Percentiles { p50: p50?, p95: p95?, p99: p99?, mean: mean?, max: max? })
    }
}

fn seconds(time: Nanos) -> f64 {
    time as f64 / SECOND as f64
}

#[cfg(test)]
mod tests {
    use tailsight_model::time::MILLISECOND;

    use super::*;

    /// Of a step of 1,000 requests that take 5 ms, save that five take `slow_ms` in the server and
    /// `n_late` leave `lag_ms` late.
    fn outcome(slow_ms: i64, (n_late, lag_ms): (i64, i64), is_valid: bool) -> StepOutcome {
        let objectives = Objectives::new(vec!["p99.9<100ms".parse().unwrap()]);
        let order = Order { rate: Some(100.0), warm_up: 0, length: 10 * SECOND };
        let mut trial = Trial::new(&objectives, order);
        for nth in 0..1000 {
            let lag = if nth < n_late { lag_ms * MILLISECOND } else { 0 };
            let latency = lag + if nth < 5 { slow_ms } else { 5 } * MILLISECOND;
            trial.add(Sample { lag, ..Sample::of(nth * 10 * MILLISECOND, latency) });
        }
        trial.conclude(is_valid).outcome
    }

    #[test]
    fn a_reply_without_a_first_token_is_no_goodput_under_a_limit_on_it() {
        let objectives = Objectives::new(vec!["ttft<1s".parse().unwrap()]);
        let order = Order { rate: Some(2.0), warm_up: 0, length: SECOND };
        let mut trial = Trial::new(&objectives, order);
        for ttft in [Some(MILLISECOND), None] {
            trial.add(Sample { ttft, ..Sample::of(0, MILLISECOND) });
        }
        let step = trial.conclude(true);
        assert_eq!((step.throughput, step.goodput), (2.0, 1.0));
    }

    #[test]
    fn the_clients_lag_counts_where_it_could_decide_the_outcome() {
        assert_eq!(outcome(5, (500, 50), false), StepOutcome::Met);
        assert_eq!(outcome(5, (500, 150), false), StepOutcome::ClientLimited);
        assert_eq!(outcome(300, (500, 50), false), StepOutcome::ClientLimited);
        assert_eq!(outcome(5, (5, 300), true), StepOutcome::ClientLimited);
        assert_eq!(outcome(300, (5, 300), true), StepOutcome::Missed);
        assert_eq!(outcome(100, (500, 1), true), StepOutcome::Missed);
    }
}
