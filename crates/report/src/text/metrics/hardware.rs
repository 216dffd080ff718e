//! A line for each GPU, and for each container with a CPU quota.

use crate::number::{count, counted, duration, figure, fine_percent, list, percent};
use crate::text::page::Page;
use crate::{ContainerSummary, GpuSummary, Metrics, Spread};

const MAX_LISTED: usize = 16;
const GIB: f64 = (1u64 << 30) as f64;

pub(super) fn write(page: &mut Page, report: &Metrics) {
    write_lines(page, "GPU", report.gpus.iter().map(gpu).collect());
    write_lines(page, "CPU", report.containers.iter().map(container).collect());
}

fn write_lines(page: &mut Page, label: &str, mut lines: Vec<String>) {
    if lines.len() > MAX_LISTED && !page.shows_all {
        let more = lines.split_off(MAX_LISTED).len();
        lines.push(format!("{} more; --all shows them.", count(more as u64)));
    }
    page.gap();
    lines.iter().for_each(|line| page.labelled(label, line));
}

fn gpu(gpu: &GpuSummary) -> String {
    let reasons = [
        ("heat", gpu.thermal_throttled),
        ("a power limit", gpu.power_throttled),
        ("a hardware slowdown", gpu.hardware_throttled),
    ];
    let held: Vec<String> = (reasons.iter())
        .filter_map(|&(reason, share)| Some((reason, share.filter(|share| *share > 0.0)?)))
        .map(|(reason, share)| format!("by {reason} {} of the time", fine_percent(share)))
        .collect();
    let throttling = match (&held[..], gpu.thermal_throttled.and(gpu.power_throttled)) {
        ([], Some(_)) => "no throttling seen".to_owned(),
        ([], None) => "throttling not recorded".to_owned(),
        (held, _) => format!("clock held down {}", list(held)),
    };
    let range = |spread: Spread, limit: Option<f64>, unit: &str| {
        let mut figures = vec![figure(spread.min), figure(spread.max)];
        figures.dedup();
        let limit = limit.map_or(String::new(), |limit| format!(" of {}", figure(limit)));
        format!("{}{limit} {unit}", figures.join(".."))
    };
    let in_gib = |bytes: Spread| Spread { min: bytes.min / GIB, max: bytes.max / GIB, ..bytes };
    let total_gib = gpu.memory_total_bytes.map(|bytes| bytes / GIB);
    let figures = [
        gpu.utilization.map(|busy| format!("{} busy", percent(busy.mean))),
        gpu.temperature_celsius.map(|heat| range(heat, None, "C")),
        gpu.clock_mhz.map(|clock| range(clock, gpu.max_clock_mhz, "MHz")),
        gpu.power_watts.map(|power| range(power, gpu.power_limit_watts, "W")),
        gpu.memory_used_bytes.map(|used| range(in_gib(used), total_gib, "GiB")),
        Some(counted(gpu.samples, "sample")),
    ];
    let figures: Vec<String> = figures.into_iter().flatten().collect();
    format!("{}: {throttling}; {}.", gpu.name, figures.join(", "))
}

fn container(container: &ContainerSummary) -> String {
    let figures = [
        container
            .throttled_periods
            .map(|share| format!("in {} of its periods", fine_percent(share))),
        container.throttled_ms.map(|time| format!("for {} in all", duration(time))),
        container.since_start.then(|| "since it started".to_owned()),
    ];
    let figures: Vec<String> = figures.into_iter().flatten().collect();
    format!("{}: out of CPU quota {}.", container.name, figures.join(", "))
}
