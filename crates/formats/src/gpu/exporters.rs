//! The GPU series that the DCGM exporter and Triton publish for Prometheus.

use tailsight_model::vocabulary::gpu;
use tailsight_model::{Point, Recording, SeriesKey, SeriesSet};

use super::{MEBIBYTE, NANOSECOND, PERCENT, is_dcgm_reading};

/// An exporter's name, ours, and what converts the unit. Of two names for one series, the first
/// that a GPU has is used.
const SERIES: &[(&str, &str, f64)] = &[
    ("DCGM_FI_DEV_GPU_TEMP", gpu::TEMPERATURE, 1.0),
    ("DCGM_FI_DEV_SM_CLOCK", gpu::CLOCK, 1.0),
    ("DCGM_FI_DEV_MAX_SM_CLOCK", gpu::MAX_CLOCK, 1.0),
    ("DCGM_FI_DEV_POWER_USAGE", gpu::POWER, 1.0),
    ("DCGM_FI_DEV_ENFORCED_POWER_LIMIT", gpu::POWER_LIMIT, 1.0),
    ("DCGM_FI_DEV_POWER_MGMT_LIMIT", gpu::POWER_LIMIT, 1.0),
    ("DCGM_FI_DEV_GPU_UTIL", gpu::UTILIZATION, PERCENT),
    ("DCGM_FI_DEV_FB_USED", gpu::MEMORY_USED, MEBIBYTE),
    ("DCGM_FI_DEV_FB_TOTAL", gpu::MEMORY_TOTAL, MEBIBYTE),
    ("DCGM_FI_DEV_CLOCKS_EVENT_REASONS", gpu::THROTTLE_REASONS, 1.0),
    ("DCGM_FI_DEV_CLOCK_THROTTLE_REASONS", gpu::THROTTLE_REASONS, 1.0),
    ("DCGM_FI_DEV_THERMAL_VIOLATION", gpu::THERMAL_THROTTLED, NANOSECOND),
    ("DCGM_FI_DEV_POWER_VIOLATION", gpu::POWER_THROTTLED, NANOSECOND),
    // Since dcgm-exporter 4.9.
    ("DCGM_FI_DEV_GPU_TEMP_CELSIUS", gpu::TEMPERATURE, 1.0),
    ("DCGM_FI_DEV_SM_CLOCK_HERTZ", gpu::CLOCK, 1e-6),
    ("DCGM_FI_DEV_BOARD_POWER_WATTS", gpu::POWER, 1.0),
    ("DCGM_FI_DEV_BOARD_POWER_LIMIT_ENFORCED_WATTS", gpu::POWER_LIMIT, 1.0),
    ("DCGM_FI_DEV_BOARD_POWER_LIMIT_REQUESTED_WATTS", gpu::POWER_LIMIT, 1.0),
    ("DCGM_FI_DEV_GPU_UTIL_RATIO", gpu::UTILIZATION, 1.0),
    ("DCGM_FI_DEV_FB_USED_BYTES", gpu::MEMORY_USED, 1.0),
    ("DCGM_FI_DEV_FB_CAPACITY_BYTES", gpu::MEMORY_TOTAL, 1.0),
    ("nv_gpu_utilization", gpu::UTILIZATION, 1.0),
    ("nv_gpu_memory_used_bytes", gpu::MEMORY_USED, 1.0),
    ("nv_gpu_memory_total_bytes", gpu::MEMORY_TOTAL, 1.0),
    ("nv_gpu_power_usage", gpu::POWER, 1.0),
    ("nv_gpu_power_limit", gpu::POWER_LIMIT, 1.0),
];
/// Triton names a GPU only by its UUID.
const INDEX_LABELS: &[&str] = &["gpu", "gpu_uuid", "UUID"];
const HOST_LABELS: &[&str] = &["Hostname", "hostname", "instance"];
/// Prometheus renames the pod that uses a GPU if the exporter has a pod of its own.
const POD_LABELS: &[&str] = &["exported_pod", "pod"];
/// Set where a GPU is split. Its parts each report their own memory.
const PART_LABEL: &str = "GPU_I_ID";

pub(super) fn rename(recording: &mut Recording) {
    if SERIES.iter().all(|(name, ..)| recording.strings.find(name).is_none()) {
        return;
    }
    let mut old = std::mem::take(&mut recording.series);
    let rank = |key: &SeriesKey| {
        SERIES.iter().position(|(name, ..)| *name == recording.strings.get(key.name))
    };
    let mut renamed = SeriesSet::default();
    renamed.targets = std::mem::take(&mut old.targets);
    let mut ranked = Vec::from_iter(old.into_all().into_iter().map(|it| (rank(&it.key), it)));
    // Sorting the set keeps the first of two points at one instant.
    ranked.sort_by_key(|(rank, _)| *rank);
    for (rank, series) in ranked {
        let Some((_, name, scale)) = rank.map(|rank| SERIES[rank]) else {
            renamed.add(series);
            continue;
        };
        let readings = series.points.iter().filter(|point| is_dcgm_reading(point.value));
        let points: Vec<Point> =
            readings.map(|point| Point { value: point.value * scale, ..point }).collect();
        if points.is_empty() {
            continue;
        }
        let pod = recording.keys(POD_LABELS).into_iter().find_map(|key| series.key.label(key));
        if let Some(pod) = pod.filter(|_| name == gpu::CLOCK) {
            let mut key = canonical_key(recording, &series.key, gpu::USED_BY);
            key.labels.push((recording.strings.intern(gpu::POD), pod));
            renamed.extend(key, points.iter().map(|point| Point { value: 1.0, ..*point }));
        }
        renamed.extend(canonical_key(recording, &series.key, name), points);
    }
    renamed.sort();
    recording.series = renamed;
}

/// The pod that uses a GPU may change while it stays the same GPU, so other labels are dropped.
fn canonical_key(recording: &mut Recording, key: &SeriesKey, name: &str) -> SeriesKey {
    let label = |names: &[&str]| recording.keys(names).into_iter().find_map(|name| key.label(name));
    let (index, part, host) = (label(INDEX_LABELS), label(&[PART_LABEL]), label(HOST_LABELS));
    let strings = &mut recording.strings;
    let mut index = index.map_or("0", |index| strings.get(index)).to_owned();
    if let Some(part) = part.filter(|part| !part.is_empty()) {
        index = format!("{index}/{}", strings.get(part));
    }
    let mut labels = vec![(strings.intern(gpu::INDEX), strings.intern(&index))];
    labels.extend(host.map(|host| (strings.intern(gpu::HOST), host)));
    SeriesKey { target: key.target, name: strings.intern(name), labels }
}
