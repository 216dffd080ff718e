//! When a GPU was throttled.

use std::collections::BTreeMap;

use tailsight_model::time::SECOND;
use tailsight_model::vocabulary::gpu;
use tailsight_model::{Nanos, Point, Recording};

use crate::stats::{median, quantile_of};

/// NVML's reasons that mean a slowdown: hardware slowdown, both thermal ones and the power brake.
const SLOWDOWN: u64 = 0x8 | 0x20 | 0x40 | 0x80;
/// Set under any full load; it counts only with a fall in the clock.
const POWER_CAP: u64 = 0x4;
/// A clock holds while it stays above this share of its usual speed.
const HOLDS: f64 = 0.92;
/// Without reasons, a low clock is taken for throttling from this heat or share of the power limit.
const HOT_CELSIUS: f64 = 75.0;
const AT_POWER_LIMIT: f64 = 0.95;
/// DCGM's default counters have no power limit either. A GPU this busy does not lower its clock by
/// itself, but any heavy load takes a little off it, so the fall must be a deep one.
const BUSY: f64 = 0.8;
const DEEP_FALL: f64 = 0.8;

pub struct Gpu {
    pub host: String,
    /// Those that have used it, if its exporter says.
    pub pods: Vec<String>,
    /// In order of time.
    pub samples: Vec<GpuSample>,
    interval: Nanos,
}

#[derive(Clone, Copy)]
pub struct GpuSample {
    pub time: Nanos,
    pub is_throttled: bool,
    pub clock: Option<f64>,
    pub usual_clock: Option<f64>,
    pub temperature: Option<f64>,
}

impl Gpu {
    /// Those whose clock or throttling was recorded.
    pub fn all(recording: &Recording) -> Vec<Gpu> {
        let strings = &recording.strings;
        let mut by_gpu = BTreeMap::<_, (BTreeMap<&str, Vec<Point>>, Vec<String>)>::new();
        for series in recording
            .series
            .all()
            .iter()
            .filter(|series| strings.get(series.key.name).starts_with("tailsight_gpu_"))
        {
            let label = |key| {
                strings
                    .find(key)
                    .and_then(|key| series.key.label(key))
                    .map_or("", |value| strings.get(value))
            };
            let identity = (label(gpu::HOST), label(gpu::INDEX), strings.get(series.key.target));
            let (readings, pods) = by_gpu.entry(identity).or_default();
            readings.insert(strings.get(series.key.name), series.points.to_vec());
            pods.extend(Some(label(gpu::POD).to_owned()).filter(|pod| !pod.is_empty()));
        }
        by_gpu
            .into_iter()
            .filter_map(|((host, ..), (readings, pods))| Gpu::new(host, pods, &readings))
            .collect()
    }

    fn new(host: &str, pods: Vec<String>, readings: &BTreeMap<&str, Vec<Point>>) -> Option<Gpu> {
        let telling = [gpu::CLOCK, gpu::THROTTLE_REASONS, gpu::THERMAL_THROTTLED];
        let ticks = telling.iter().find_map(|name| readings.get(name))?;
        let position = |name, time| {
            readings.get(name).and_then(|points| {
                Some((points, points.binary_search_by_key(&time, |point| point.time).ok()?))
            })
        };
        let at = |name, time| position(name, time).map(|(points, idx)| points[idx].value);
        let rose = |name, time| {
            position(name, time)
                .is_some_and(|(points, idx)| idx > 0 && points[idx].value > points[idx - 1].value)
        };
        let usual_clock = readings
            .get(gpu::CLOCK)
            .map(|points| quantile_of(points.iter().map(|point| point.value), 0.95));
        let sample = |&Point { time, .. }: &Point| {
            let (clock, temperature) = (at(gpu::CLOCK, time), at(gpu::TEMPERATURE, time));
            let reasons = at(gpu::THROTTLE_REASONS, time).map(|mask| mask as u64);
            let has_fallen =
                |usual: Option<f64>| clock.zip(usual).map(|(clock, usual)| clock < HOLDS * usual);
            let is_hot = reasons.is_some_and(|mask| mask & SLOWDOWN != 0)
                || rose(gpu::THERMAL_THROTTLED, time);
            let is_capped = reasons.is_some_and(|mask| mask & POWER_CAP != 0)
                || rose(gpu::POWER_THROTTLED, time);
            let power = at(gpu::POWER, time)
                .zip(at(gpu::POWER_LIMIT, time))
                .map(|(drawn, limit)| drawn / limit);
            let is_slow_though_busy = at(gpu::UTILIZATION, time) >= Some(BUSY)
                && clock.zip(usual_clock).is_some_and(|(clock, usual)| clock < DEEP_FALL * usual);
            // An idle GPU lowers its clock too, but is neither hot nor at its limit.
            let may_be_either = reasons.is_none()
                && (temperature >= Some(HOT_CELSIUS)
                    || power >= Some(AT_POWER_LIMIT)
                    || is_slow_though_busy);
            // One that was throttled throughout has only its rated clock to fall from.
            let best = at(gpu::MAX_CLOCK, time)
                .map(|rated| rated * 0.8)
                .into_iter()
                .chain(usual_clock)
                .reduce(f64::max);
            let is_throttled = match is_hot {
                true => has_fallen(best).unwrap_or(true),
                false => (is_capped || may_be_either) && has_fallen(usual_clock) == Some(true),
            };
            GpuSample { time, is_throttled, clock, usual_clock, temperature }
        };
        Some(Gpu {
            host: host.to_owned(),
            pods,
            samples: ticks.iter().map(sample).collect(),
            interval: median(ticks.windows(2).map(|pair| (pair[1].time - pair[0].time) as f64))
                as Nanos,
        })
    }

    /// The nearest sample, if there is one near enough.
    pub fn at(&self, time: Nanos) -> Option<GpuSample> {
        let next = self.samples.partition_point(|sample| sample.time < time);
        let around = &self.samples[next.saturating_sub(1)..(next + 1).min(self.samples.len())];
        let nearest = around.iter().min_by_key(|sample| sample.time.abs_diff(time))?;
        (nearest.time.abs_diff(time) <= self.interval.max(SECOND).unsigned_abs())
            .then_some(*nearest)
    }
}
