//! The few figures that causes need, over any choice of scrape intervals.

use tailsight_model::signals::{Counter, Gauge, Signal, Timing};
use tailsight_model::time::to_ms;
use tailsight_model::{StageKind, TimeClass};

use super::Step;

impl Step {
    pub fn count(&self, counter: Counter) -> f64 {
        self.increase(|signal| signal == Signal::Counter(counter))
    }

    /// The milliseconds that a timer added up, and how many times it did.
    pub fn timed(&self, timing: Timing) -> [f64; 2] {
        [Signal::Sum(timing), Signal::Count(timing)].map(|it| self.increase(|signal| signal == it))
    }

    /// The share of the time in which the container's CPU quota was spent.
    pub fn throttled_share(&self) -> f64 {
        match self.count(Counter::CpuPeriods) {
            periods if periods > 0.0 => self.count(Counter::CpuThrottledPeriods) / periods,
            _ => (self.count(Counter::CpuThrottledMs) / to_ms(self.length().max(1))).min(1.0),
        }
    }

    fn work_ms(&self) -> f64 {
        let in_stages = |is_model: bool| {
            self.increase(|signal| match signal {
                Signal::Sum(Timing::Stage(kind)) => (kind.class() == TimeClass::Model) == is_model,
                _ => false,
            })
        };
        let whole = self.increase(|signal| signal == Signal::Sum(Timing::Request));
        // A wait is counted when it ends and its request later, so the difference can fall short.
        in_stages(true).max(if self.remainder_is_work { whole - in_stages(false) } else { 0.0 })
    }

    fn increase(&self, wanted: impl Fn(Signal) -> bool) -> f64 {
        self.increases
            .iter()
            .filter(|(key, _)| wanted(key.0))
            .fold(0.0, |sum, &(_, increase)| sum + increase)
    }

    fn ends(&self, gauge: Gauge) -> impl Iterator<Item = [f64; 2]> {
        self.levels
            .iter()
            .filter(move |(key, _)| key.0 == Signal::Gauge(gauge))
            .map(|&(_, ends)| ends)
    }
}

pub fn peak(steps: &[&Step], gauge: Gauge) -> Option<f64> {
    // One server may have several engines.
    let join = |a: f64, b: f64| if gauge.counts_requests() { a + b } else { a.max(b) };
    let whole = |step: &&Step| step.ends(gauge).reduce(|a, b| [join(a[0], b[0]), join(a[1], b[1])]);
    steps.iter().filter_map(whole).flatten().reduce(f64::max)
}

/// Times are milliseconds summed over requests. Intervals of several replicas each count.
#[derive(Clone, Copy, Default)]
pub struct Sums {
    pub seconds: f64,
    pub requests: f64,
    pub queue_ms: f64,
    /// In the model's stages.
    pub work_ms: f64,
    pub prefill_ms: f64,
    /// The area under the gauge of waiting requests.
    pub waiting_ms: f64,
    pub batches: f64,
    pub tokens: f64,
    pub cache_lookups: f64,
    pub cache_hits: f64,
    pub preemptions: f64,
}

impl Sums {
    pub fn of<'a>(steps: impl IntoIterator<Item = &'a Step>) -> Sums {
        let mut sums = Sums::default();
        for step in steps {
            let in_stage =
                |kind| step.increase(|signal| signal == Signal::Sum(Timing::Stage(kind)));
            sums.seconds += to_ms(step.length()) / 1000.0;
            sums.requests += step
                .count(Counter::Requests)
                .max(step.increase(|signal| signal == Signal::Count(Timing::Request)));
            sums.queue_ms += in_stage(StageKind::Queue);
            sums.work_ms += step.work_ms();
            sums.prefill_ms += in_stage(StageKind::Prefill);
            sums.waiting_ms += step
                .ends(Gauge::Waiting)
                .map(|[from, to]| from.midpoint(to) * to_ms(step.length()))
                .sum::<f64>();
            sums.batches += step.count(Counter::Batches);
            sums.tokens += step.count(Counter::OutputTokens);
            sums.cache_hits += step.count(Counter::PrefixHits) + step.count(Counter::CacheHits);
            sums.cache_lookups += step.count(Counter::PrefixLookups)
                + step.count(Counter::CacheHits)
                + step.count(Counter::CacheMisses);
            sums.preemptions += step.count(Counter::Preemptions);
        }
        sums
    }

    pub fn plus(self, other: Sums) -> Sums {
        Sums {
            seconds: self.seconds + other.seconds,
            requests: self.requests + other.requests,
            queue_ms: self.queue_ms + other.queue_ms,
            work_ms: self.work_ms + other.work_ms,
            prefill_ms: self.prefill_ms + other.prefill_ms,
            waiting_ms: self.waiting_ms + other.waiting_ms,
            batches: self.batches + other.batches,
            tokens: self.tokens + other.tokens,
            cache_lookups: self.cache_lookups + other.cache_lookups,
            cache_hits: self.cache_hits + other.cache_hits,
            preemptions: self.preemptions + other.preemptions,
        }
    }

    /// Over the steps that `is_in` accepts, and over the others.
    pub fn split(steps: &[&Step], is_in: impl Fn(&Step) -> bool) -> [Sums; 2] {
        let (inside, outside): (Vec<&Step>, Vec<&Step>) =
            steps.iter().partition(|step| is_in(step));
        [inside, outside].map(Sums::of)
    }

    /// A sum as a mean for each request.
    pub fn each(&self, sum: f64) -> f64 {
        sum / self.requests.max(1.0)
    }

    pub fn rate(&self) -> f64 {
        if self.seconds > 0.0 { self.requests / self.seconds } else { 0.0 }
    }

    pub fn batch_size(&self) -> f64 {
        if self.batches > 0.0 { (self.requests / self.batches).max(1.0) } else { 1.0 }
    }

    /// How many times as long the model took here as in `other`, for as many tokens and as large a
    /// batch.
    pub fn slowdown_from(&self, other: &Sums) -> f64 {
        let more = |ours: f64, theirs: f64| {
            if ours > 0.0 && theirs > 0.0 { (ours / theirs).max(1.0) } else { 1.0 }
        };
        let more_work = more(self.each(self.tokens), other.each(other.tokens))
            * more(self.batch_size(), other.batch_size());
        self.each(self.work_ms) / other.each(other.work_ms).max(f64::MIN_POSITIVE) / more_work
    }
}
