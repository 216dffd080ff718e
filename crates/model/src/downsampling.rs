//! Keeps metrics under a memory limit while they are read, by keeping fewer scrapes.
//!
//! What is left is what a longer scrape interval would have given. Totals stay exact, since each
//! series keeps its first and last point and both sides of every restart.

use foldhash::{HashMap, HashSet};

use crate::signals::Signal;
use crate::time::SECOND;
use crate::{Nanos, Recording, Series, SeriesSet, Strings, Sym};

/// Of the room. The rest is for what is read next.
const SHARE_KEPT: f64 = 0.7;
/// The program itself, and the scrapes that its threads are reading.
const BYTES_OF_READING: u64 = 24 << 20;
/// Its key, and what a dialect makes of it.
pub(crate) const BYTES_A_SERIES: usize = 700;
/// What an analysis adds for each point of a series that it understands.
const BYTES_A_BUCKET: usize = 3;
const BYTES_AN_INCREASE: usize = 50;
/// Where so few do not fit, the room goes to something else, such as restarts.
const MIN_SCRAPES: Nanos = 32;
/// Weighing takes a pass over all series, so it waits until the points have grown by this part.
const GROWTH_BETWEEN_CHECKS: usize = 16;

/// What the series of this name mean, if anything.
pub type SignalOf = fn(&str, &Strings) -> Option<Signal>;

#[derive(Clone, Debug)]
pub(crate) struct Downsampler {
    signal_of: SignalOf,
    /// One scrape is kept in each stretch of this length. It only doubles, so that a later round
    /// finds the scrapes that it wants.
    interval: Nanos,
    next_check_at: usize,
    /// What the metrics took at the last check.
    pub bytes: u64,
}

impl Downsampler {
    pub(crate) fn new(signal_of: SignalOf) -> Downsampler {
        Downsampler { signal_of, interval: SECOND, next_check_at: 1, bytes: 0 }
    }

    pub(crate) fn is_due(&self, series: &SeriesSet) -> bool {
        series.point_count() >= self.next_check_at
    }

    /// With `is_last`, what was read since the last round is brought to the same interval.
    pub(crate) fn fit(&mut self, recording: &mut Recording, room: u64, is_last: bool) {
        let Recording { series, strings, log, .. } = recording;
        let mut signals = HashMap::default();
        for name in series.all().iter().map(|it| it.key.name) {
            signals.entry(name).or_insert_with(|| (self.signal_of)(strings.get(name), strings));
        }
        let [fixed, mut needed] = weigh(series, &signals);
        // What cannot be dropped must not crowd out all the rest.
        let room = room.saturating_sub(BYTES_OF_READING + fixed).max(room / 4);
        let wanted = if needed > room { (SHARE_KEPT * room as f64) as u64 } else { room };
        let mut goes_on = needed > room || (is_last && log.coverage.scrape_interval.is_some());
        while goes_on {
            series.sort();
            let before = series.point_count();
            series.retain_scrapes(&kept_times(series, &signals, self.interval));
            if series.point_count() < before {
                log.coverage.scrape_interval = Some(self.interval);
            }
            needed = weigh(series, &signals)[1];
            goes_on = needed > wanted && self.interval < longest(series) / (2 * MIN_SCRAPES);
            self.interval = self.interval.saturating_mul(if goes_on { 2 } else { 1 });
        }
        self.bytes = fixed + needed;
        self.next_check_at =
            series.point_count() + series.point_count() / GROWTH_BETWEEN_CHECKS + 1;
    }
}

/// A GPU's log has no target, and is not made of scrapes.
fn is_reducible(set: &SeriesSet, series: &Series) -> bool {
    series.points.len() > 2 && set.targets.contains_key(&series.key.target)
}

/// The bytes that fewer scrapes would not save, and those that they would.
fn weigh(set: &SeriesSet, signals: &HashMap<Sym, Option<Signal>>) -> [u64; 2] {
    let mut bytes = [BYTES_A_SERIES * set.all().len(), 0];
    for series in set.all() {
        let derived = match signals[&series.key.name] {
            None | Some(Signal::StartTime) => 0,
            Some(Signal::Bucket(_)) => BYTES_A_BUCKET,
            Some(_) => BYTES_AN_INCREASE,
        };
        bytes[usize::from(is_reducible(set, series))] +=
            series.points.heap_bytes() + derived * series.points.len();
    }
    bytes.map(|it| it as u64)
}

fn longest(set: &SeriesSet) -> Nanos {
    let length = |it: &Series| Some(it.points.last()?.time.saturating_sub(it.points.first()?.time));
    set.all().iter().filter_map(length).max().unwrap_or(0)
}

/// By target. All series keep a time that one of them needs: a count without its sum would spoil
/// the mean.
fn kept_times(
    set: &SeriesSet,
    signals: &HashMap<Sym, Option<Signal>>,
    interval: Nanos,
) -> HashMap<Sym, HashSet<Nanos>> {
    let mut kept = HashMap::<Sym, HashSet<Nanos>>::default();
    for Series { key, points, .. } in set.all() {
        if !set.targets.contains_key(&key.target) {
            continue;
        }
        let (times, signal) = (kept.entry(key.target).or_default(), signals[&key.name]);
        times.extend([points.first(), points.last()].into_iter().flatten().map(|it| it.time));
        for (before, after) in points.pairs() {
            if signal.is_some_and(|it| it.shows_restart(before.value, after.value)) {
                times.extend([before.time, after.time]);
            } else if before.time.div_euclid(interval) != after.time.div_euclid(interval) {
                times.insert(after.time);
            }
        }
    }
    kept
}
