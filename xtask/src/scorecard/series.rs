//! Writes the GPU and container telemetry of a pipeline service.

use std::fs;
use std::ops::Range;
use std::path::Path;

use anyhow::Result;

use super::cause::Cause;
use super::dice::Dice;
use super::otlp::{host_name, unix_ms};
use super::pipeline::{self, CFS_PERIOD_MS};
use super::queue::Stalls;
use super::service::{GpuLog, Service};

const MAX_CLOCK_MHZ: f64 = 1980.0;
const POWER_CAP: u64 = 0x4;
const THERMAL_SLOWDOWN: u64 = 0x20;
const NVIDIA_SMI_HEADER: &str = "timestamp, index, temperature.gpu, clocks.current.sm [MHz], \
    clocks.max.sm [MHz], power.draw [W], power.limit [W], utilization.gpu [%], memory.used [MiB], \
    clocks_event_reasons.active\n";

struct GpuReading {
    celsius: f64,
    clock_mhz: f64,
    watts: f64,
    reasons: u64,
}

/// Whole seconds that give a recording at most about 100 scrapes.
pub fn scrape_interval(duration: f64) -> f64 {
    (duration / 100_000.0).ceil() * 1000.0
}

pub fn write_scrape(folder: &Path, time: f64, text: &str) -> Result<()> {
    let folder = folder.join("metrics");
    fs::create_dir_all(&folder)?;
    Ok(fs::write(folder.join(format!("{}.prom", unix_ms(time))), text)?)
}

/// One metric in Prometheus's text format, from each series' labels and value.
pub fn family(name: &str, kind: &str, series: impl IntoIterator<Item = (String, f64)>) -> String {
    let lines = series.into_iter().map(|(labels, value)| format!("{name}{{{labels}}} {value}\n"));
    format!("# TYPE {name} {kind}\n{}", lines.collect::<String>())
}

pub fn write(folder: &Path, service: &Service, duration: f64) -> Result<()> {
    let throttled = service.episodes(Cause::GpuThrottle);
    let ticks = |every: f64| (0..=(duration / every) as usize + 1).map(move |n| n as f64 * every);
    // The log names no host, so it is written only where there is just one.
    let has_csv = matches!(service.gpu_log, Some(GpuLog::NvidiaSmi)) && service.hosts == 1;
    if has_csv {
        let mut text = NVIDIA_SMI_HEADER.to_owned();
        for time in ticks(1000.0) {
            let GpuReading { celsius, clock_mhz, watts, reasons } = gpu(service, &throttled, time);
            let stamp = jiff::Timestamp::from_millisecond(unix_ms(time) as i64)?;
            text += &format!(
                "{}, 0, {celsius}, {clock_mhz} MHz, {MAX_CLOCK_MHZ} MHz, {watts:.2} W, 350.00 W, \
                 41 %, 18230 MiB, {reasons:#018x}\n",
                stamp.strftime("%Y/%m/%d %H:%M:%S%.3f"),
            );
        }
        fs::write(folder.join("gpu.csv"), text)?;
    }
    let stalls = pipeline::stalls(service);
    for time in ticks(scrape_interval(duration)) {
        let mut text = String::new();
        if service.gpu_log.is_some() && !has_csv {
            text += &dcgm(service, &gpu(service, &throttled, time));
        }
        if service.has_cadvisor {
            text += &cadvisor(service, &stalls, time);
        }
        if !text.is_empty() {
            write_scrape(folder, time, &text)?;
        }
    }
    Ok(())
}

/// Unthrottled, the GPU is the decoy: warm, now and then at its power cap, and at full clock.
fn gpu(service: &Service, throttled: &[Range<f64>], time: f64) -> GpuReading {
    let dice = &mut Dice::new(service.seed, "gpu", time as usize);
    let celsius = (78.0 + 4.0 * (time / 40_000.0).sin() + dice.between(-1.0, 1.0)).round();
    let is_throttled = throttled.iter().any(|episode| episode.contains(&time));
    let Some(fault) = service.fault(Cause::GpuThrottle).filter(|_| is_throttled) else {
        return GpuReading {
            celsius,
            clock_mhz: MAX_CLOCK_MHZ - dice.pick(&[0.0, 0.0, 0.0, 15.0, 30.0]),
            watts: dice.between(240.0, 340.0).round(),
            reasons: if dice.chance(0.1) { POWER_CAP } else { 0 },
        };
    };
    let clock_mhz = (dice.around(MAX_CLOCK_MHZ / fault.slowdown, 0.03) / 15.0).round() * 15.0;
    match fault.is_second_form {
        true => GpuReading { celsius, clock_mhz, watts: 349.0, reasons: POWER_CAP },
        false => GpuReading { celsius: 89.0, clock_mhz, watts: 210.0, reasons: THERMAL_SLOWDOWN },
    }
}

fn dcgm(service: &Service, reading: &GpuReading) -> String {
    let mut fields = vec![
        ("SM_CLOCK", reading.clock_mhz),
        ("GPU_TEMP", reading.celsius),
        ("POWER_USAGE", reading.watts),
        ("GPU_UTIL", 41.0),
    ];
    // The exporter leaves the reasons out unless it is asked for them.
    if service.seed.is_multiple_of(2) {
        fields.push(("CLOCKS_EVENT_REASONS", reading.reasons as f64));
    }
    let labels = |host| {
        let name = host_name(service.names.service, host);
        format!(r#"gpu="0",UUID="GPU-5e1f{host}",device="nvidia0",Hostname="{name}""#)
    };
    let field = |(name, value)| {
        let series = (0..service.hosts).map(|host| (labels(host), value));
        family(&format!("DCGM_FI_DEV_{name}"), "gauge", series)
    };
    fields.into_iter().map(field).collect()
}

fn cadvisor(service: &Service, stalls: &Stalls, time: f64) -> String {
    let is_throttled = service.fault(Cause::CpuThrottle).is_some();
    let past = || stalls.0.iter().filter(|stall| is_throttled && stall.end <= time);
    let periods = time / CFS_PERIOD_MS;
    // The counters are old, and even a healthy container is briefly throttled now and then.
    let background = 300.0 + (periods / 400.0).floor();
    let stalled_ms: f64 = past().map(|stall| stall.end - stall.start).sum();
    let counters = [
        ("periods", 120_000.0 + periods),
        ("throttled_periods", background + past().count() as f64),
        ("throttled_seconds", (0.5 * background + stalled_ms) / 1000.0),
    ];
    let container = service.names.service;
    let labels = |host| {
        format!(r#"container="{container}",namespace="ml",pod="{}""#, host_name(container, host))
    };
    let counter = |(name, value)| {
        let series = (0..service.hosts).map(|host| (labels(host), value));
        family(&format!("container_cpu_cfs_{name}_total"), "counter", series)
    };
    counters.into_iter().map(counter).collect()
}
