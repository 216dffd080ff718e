//! Increases and levels added up over any tracks and any stretch of time.

use std::collections::BTreeMap;

use tailsight_model::signals::{Counter, Detail, Gauge, Per, Signal, Timer, Timing};
use tailsight_model::time::SECOND;
use tailsight_model::{Nanos, TimeSource};

use super::{Key, Step, Track};
use crate::intervals::union_length;

#[derive(Default)]
pub struct Totals {
    /// The first and last scrape; `None` if their times are unknown or there was only one.
    pub extent: Option<(Nanos, Nanos)>,
    /// The time within `extent` that some track covers.
    pub covered: Option<Nanos>,
    pub resets: u64,
    /// How many steps the track with the most has here.
    pub steps: usize,
    /// For each key, the increase and its rate per second. Zero if exported and unmoved.
    increases: BTreeMap<Key, (f64, f64)>,
    levels: BTreeMap<Key, Level>,
}

#[derive(Clone, Copy, Default)]
pub struct Level {
    /// The tracks' means over time, added up: for a number of requests.
    pub sum: f64,
    /// How many tracks that is, counting each by the share of the time that it was there.
    presence: f64,
    /// Of a number of requests, the most in all tracks at once; otherwise the most in any.
    pub max: f64,
    pub last: f64,
}

impl Level {
    /// The tracks' means over time, averaged: for a ratio.
    pub fn mean(&self) -> f64 {
        self.sum / self.presence
    }
}

impl Totals {
    /// Over the steps whose middle lies in `from..to`.
    pub fn between(tracks: &[&Track], from: Nanos, to: Nanos) -> Totals {
        let chosen = tracks.iter().map(|&track| {
            let reach = |time| track.steps.partition_point(|step| step.middle() < time);
            (track, &track.steps[reach(from)..reach(to.max(from))])
        });
        let chosen: Vec<_> = chosen.filter(|(_, steps)| !steps.is_empty()).collect();
        let mut stretches: Vec<(Nanos, Nanos)> = (chosen.iter())
            .filter_map(|(_, steps)| Some((steps.first()?.from?, steps.last()?.to)))
            .collect();
        stretches.sort_unstable();
        let covered = union_length(stretches.iter().copied());
        let is_timed = covered > 0
            && stretches.len() == chosen.len()
            && chosen.iter().all(|(track, _)| track.time_source != TimeSource::Unknown);
        let last = stretches.iter().map(|stretch| stretch.1).max();
        let mut totals = Totals {
            extent: stretches.first().map(|first| first.0).zip(last).filter(|_| is_timed),
            covered: is_timed.then_some(covered),
            ..Totals::default()
        };
        let mut resets = Vec::new();
        for &(track, steps) in &chosen {
            totals.add(track, steps, covered);
            let process = ["target", "instance", "pod"].map(|key| track.label(key));
            resets.extend(
                steps.iter().filter(|step| step.is_reset).map(|it| (process, it.to, it.from)),
            );
        }
        for (&key, level) in &mut totals.levels {
            if matches!(key.0, Signal::Gauge(gauge) if gauge.counts_requests()) {
                let steps = chosen.iter().map(|&(_, steps)| steps);
                level.max = level.max.max(highest_sum(steps, key));
            }
        }
        resets.sort_unstable();
        // A series that came back late shows a reset that the others have shown already.
        resets.dedup_by(|later, first| later.0 == first.0 && later.2 < Some(first.1));
        Totals { resets: resets.len() as u64, ..totals }
    }

    pub fn of(tracks: &[&Track]) -> Totals {
        Totals::between(tracks, Nanos::MIN, Nanos::MAX)
    }

    fn add(&mut self, track: &Track, steps: &[Step], covered: Nanos) {
        let own: Nanos = steps.iter().map(Step::length).sum();
        let longest = steps.iter().map(Step::length).max().unwrap_or(0);
        // Pods are scraped at different instants. One that misses no more than that was there
        // throughout, while one that came or went counts only for its time.
        let period = if (covered - own) / 2 < longest { own } else { covered };
        let seconds = period.max(1) as f64 / SECOND as f64;
        self.steps = self.steps.max(steps.len());
        for &key in track.keys.iter().filter(|key| key.0.is_cumulative()) {
            self.increases.entry(key).or_default();
        }
        let mut buckets = vec![0.0; track.buckets.len()];
        let mut add = |(key, increase): (Key, f64)| {
            let (total, rate) = self.increases.entry(key).or_default();
            (*total, *rate) = (*total + increase, *rate + increase / seconds);
        };
        for step in steps {
            step.increases.iter().copied().for_each(&mut add);
            buckets.iter_mut().enumerate().for_each(|(nth, sum)| *sum += step.buckets.get(nth));
            let weight = if own > 0 { step.length() as f64 / period as f64 } else { 1.0 };
            for &(key, [start, end]) in &step.levels {
                let level = self.levels.entry(key).or_default();
                level.sum += weight * start.midpoint(end);
                level.presence += weight;
                (level.max, level.last) = (level.max.max(start).max(end), end);
            }
        }
        track.buckets.iter().copied().zip(buckets).for_each(add);
    }

    /// Each detail of a signal with its increase, numbers in ascending order.
    pub fn details(&self, signal: Signal) -> impl Iterator<Item = (Detail, f64)> {
        self.of_signal(signal).map(|(key, (total, _))| (key.1, *total))
    }

    fn of_signal(&self, signal: Signal) -> impl Iterator<Item = (&Key, &(f64, f64))> {
        self.increases.range((signal, Detail::None)..).take_while(move |(key, _)| key.0 == signal)
    }

    /// `None` if no track exports it.
    pub fn increase(&self, signal: Signal) -> Option<f64> {
        self.details(signal).map(|(_, total)| total).reduce(|a, b| a + b)
    }

    /// Per second.
    pub fn rate(&self, signal: Signal) -> Option<f64> {
        self.covered?;
        self.of_signal(signal).map(|(_, (_, rate))| *rate).reduce(|a, b| a + b)
    }

    pub fn count(&self, counter: Counter) -> Option<f64> {
        self.increase(Signal::Counter(counter))
    }

    pub fn ratio(&self, part: Counter, whole: Counter) -> Option<f64> {
        Some(self.count(part)? / self.count(whole).filter(|whole| *whole > 0.0)?)
    }

    pub fn gauge(&self, gauge: Gauge) -> Option<Level> {
        self.level((Signal::Gauge(gauge), Detail::None))
    }

    pub fn level(&self, key: Key) -> Option<Level> {
        self.levels.get(&key).copied()
    }

    /// What counts the successful requests: their own counter, or else their histogram.
    pub fn request_signal(&self) -> Signal {
        let counter = Signal::Counter(Counter::Requests);
        self.increase(counter).map_or(Signal::Count(Timing::Request), |_| counter)
    }

    pub fn requests(&self) -> Option<f64> {
        self.increase(self.request_signal())
    }

    /// The summed milliseconds, and what they are to be divided by.
    pub fn time(&self, timer: &Timer) -> Option<(f64, f64)> {
        let count = match timer.per {
            Per::Observation => self.increase(Signal::Count(timer.timing))?,
            Per::Counter(counter) => self.count(counter)?,
            // Not the misses: one whose key was inserted meanwhile goes uncounted.
            Per::ComputedRequest => {
                (self.requests()? - self.count(Counter::CacheHits).unwrap_or(0.0)).max(0.0)
            }
        };
        Some((self.increase(Signal::Sum(timer.timing))?, count))
    }

    pub fn mean_ms(&self, timer: &Timer) -> Option<f64> {
        self.time(timer).filter(|(_, count)| *count > 0.0).map(|(sum, count)| sum / count)
    }
}

/// Tracks are scraped at different instants, so each keeps its level until its next scrape.
fn highest_sum<'a>(tracks: impl Iterator<Item = &'a [Step]>, key: Key) -> f64 {
    let mut changes = BTreeMap::<Nanos, f64>::new();
    let mut hold = |level: f64, from: Nanos, to: Nanos| {
        *changes.entry(from).or_default() += level;
        *changes.entry(to).or_default() -= level;
    };
    for steps in tracks {
        for (nth, step) in steps.iter().enumerate() {
            for &(_, [start, end]) in step.levels.iter().filter(|level| level.0 == key) {
                let Some(from) = step.from else {
                    hold(end, Nanos::MIN, Nanos::MAX);
                    continue;
                };
                hold(start, from, step.to);
                if nth + 1 == steps.len() {
                    hold(end, step.to, step.to.saturating_add(1));
                }
            }
        }
    }
    let sums = changes.values().scan(0.0, |sum, change| {
        *sum += change;
        Some(*sum)
    });
    sums.fold(0.0, f64::max)
}
