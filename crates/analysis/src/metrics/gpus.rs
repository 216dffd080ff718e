//! A summary of each GPU, from the series that the readers give their common names.

use std::collections::BTreeMap;

use tailsight_model::time::SECOND;
use tailsight_model::vocabulary::gpu;
use tailsight_model::{Nanos, Point, Recording, Series};
use tailsight_report::{GpuSummary, Spread};

/// NVML's bits: software and hardware thermal slowdown; power cap and power brake; the slowdown
/// that either may set off.
const THERMAL_BITS: u64 = 0x20 | 0x40;
const POWER_BITS: u64 = 0x4 | 0x80;
const HARDWARE_BITS: u64 = 0x8;

pub(super) fn is_gpu_series(name: &str) -> bool {
    name.starts_with("tailsight_gpu_")
}

/// Two sources for one GPU are two entries: nothing proves that their indices mean the same.
pub(super) fn summarise(recording: &Recording, from: Nanos, to: Nanos) -> Vec<GpuSummary> {
    let text = |sym| recording.strings.get(sym);
    let mut gpus = BTreeMap::<_, BTreeMap<&str, Vec<Point>>>::new();
    for Series { key, points, .. } in
        recording.series.all().iter().filter(|own| is_gpu_series(text(own.key.name)))
    {
        let label =
            |name| recording.strings.find(name).and_then(|name| key.label(name)).map_or("", text);
        let (host, index) = (label(gpu::HOST), label(gpu::INDEX));
        let kept = points
            .iter()
            .filter(|point| (from..to).contains(&point.time) && point.value.is_finite());
        let readings = gpus.entry((host, text(key.target), index.len(), index)).or_default();
        readings.entry(text(key.name)).or_default().extend(kept);
    }
    let summaries = gpus.iter().map(|(&(host, target, _, index), readings)| {
        let is_ambiguous =
            gpus.keys().filter(|other| (other.0, other.3) == (host, index)).count() > 1;
        let mut name =
            if host.is_empty() { index.to_owned() } else { format!("{index} on {host}") };
        if is_ambiguous {
            name += &format!(" in {target}");
        }
        summary(name, readings)
    });
    summaries.filter(|summary| summary.samples > 0).collect()
}

fn summary(name: String, readings: &BTreeMap<&str, Vec<Point>>) -> GpuSummary {
    let points = |name| readings.get(name).map_or(&[][..], Vec::as_slice);
    let highest = |name| spread(points(name)).map(|spread| spread.max);
    let flagged = |bits: u64| {
        let masks = points(gpu::THROTTLE_REASONS);
        let set = masks.iter().filter(|mask| mask.value as u64 & bits != 0).count();
        (!masks.is_empty()).then(|| set as f64 / masks.len() as f64)
    };
    // The counters also catch what happens between samples, but not every driver moves them.
    let throttled = |counter, bits| {
        [share_of_time(points(counter)), flagged(bits)].into_iter().flatten().reduce(f64::max)
    };
    GpuSummary {
        name,
        samples: readings.values().map(Vec::len).max().unwrap_or(0) as u64,
        temperature_celsius: spread(points(gpu::TEMPERATURE)),
        clock_mhz: spread(points(gpu::CLOCK)),
        max_clock_mhz: highest(gpu::MAX_CLOCK),
        power_watts: spread(points(gpu::POWER)),
        power_limit_watts: highest(gpu::POWER_LIMIT),
        utilization: spread(points(gpu::UTILIZATION)),
        memory_used_bytes: spread(points(gpu::MEMORY_USED)),
        memory_total_bytes: highest(gpu::MEMORY_TOTAL),
        thermal_throttled: throttled(gpu::THERMAL_THROTTLED, THERMAL_BITS),
        power_throttled: throttled(gpu::POWER_THROTTLED, POWER_BITS),
        hardware_throttled: flagged(HARDWARE_BITS),
    }
}

fn spread(points: &[Point]) -> Option<Spread> {
    let values = || points.iter().map(|point| point.value);
    let mean = values().sum::<f64>() / points.len() as f64;
    Some(Spread { min: values().reduce(f64::min)?, mean, max: values().reduce(f64::max)? })
}

/// For a counter of seconds.
fn share_of_time(points: &[Point]) -> Option<f64> {
    let [first, .., last] = points else { return None };
    let seconds: f64 = points.windows(2).map(|pair| (pair[1].value - pair[0].value).max(0.0)).sum();
    Some((seconds * SECOND as f64 / last.time.saturating_sub(first.time).max(1) as f64).min(1.0))
}
