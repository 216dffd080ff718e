//! GPU readings of every source, under one set of names and units.

use std::path::Path;

use tailsight_formats::{ReadOptions, load, load_bytes, parse_timestamp};
use tailsight_model::vocabulary::gpu;
use tailsight_model::{Recording, Repair, Series};

fn read(inputs: &[&str], zone: Option<&str>) -> Recording {
    let named: Vec<_> = ["a", "b"].into_iter().zip(inputs.iter().map(|i| i.as_bytes())).collect();
    let gpu_timezone = zone.map(|zone| zone.parse().unwrap());
    load_bytes(&named, &ReadOptions { gpu_timezone, ..ReadOptions::default() }).unwrap()
}

fn series<'a>(recording: &'a Recording, name: &'a str) -> impl Iterator<Item = &'a Series> {
    recording.series.all().iter().filter(move |s| recording.strings.get(s.key.name) == name)
}

/// Each series of that name, as its labels' values and then its readings.
fn readings(recording: &Recording, name: &str) -> Vec<String> {
    let describe = |series: &Series| {
        let keys = recording.keys(&[gpu::HOST, gpu::INDEX]).into_iter();
        let labels: Vec<_> =
            keys.filter_map(|key| Some(recording.strings.get(series.key.label(key)?))).collect();
        let values: Vec<_> = series.points.iter().map(|p| (p.value * 1e6).round() / 1e6).collect();
        format!("{} {values:?}", labels.join("/"))
    };
    series(recording, name).map(describe).collect()
}

fn first_time(recording: &Recording) -> Option<i64> {
    Some(series(recording, gpu::TEMPERATURE).next()?.points.first()?.time)
}

fn problems(recording: &Recording) -> String {
    recording.log.problems().map(|problem| problem.message).collect()
}

#[test]
fn nvidia_smi_reads_the_same_with_and_without_units() {
    let with_units = "\
timestamp, index, temperature.gpu, clocks.current.sm [MHz], power.draw [W], utilization.gpu [%], memory.used [MiB], clocks_throttle_reasons.active
2026/03/01 09:30:00.000, 0, 87, 360 MHz, 58.5 W, 100 %, 2 MiB, 0x0000000000000020
2026/03/01 09:30:00.001, 1, N/A, [N/A], [Not Supported], 5 %, [Insufficient Permissions], [N/A]
";
    let bare =
        [" MHz", " W", " %", " MiB"].iter().fold(with_units.to_owned(), |t, u| t.replace(u, ""));
    let retyped = bare.replace("clocks_throttle_", "Clocks Throttle ");
    for log in [with_units, &bare, &retyped] {
        let recording = read(&[log], Some("UTC"));
        assert_eq!(readings(&recording, gpu::TEMPERATURE), ["0 [87.0]"]);
        assert_eq!(readings(&recording, gpu::CLOCK), ["0 [360.0]"]);
        assert_eq!(readings(&recording, gpu::POWER), ["0 [58.5]"]);
        assert_eq!(readings(&recording, gpu::UTILIZATION), ["0 [1.0]", "1 [0.05]"]);
        assert_eq!(readings(&recording, gpu::MEMORY_USED), ["0 [2097152.0]"]);
        assert_eq!(readings(&recording, gpu::THROTTLE_REASONS), ["0 [32.0]"]);
        assert_eq!(problems(&recording), "");
    }
}

#[test]
fn a_bad_row_or_a_repeated_header_loses_nothing_else() {
    let header = "timestamp, temperature.gpu, clocks_event_reasons.sw_power_cap\n";
    let log = format!(
        "{header}2026/03/01 09:30:00.000, 60, Active\n2026/03/01 09:30:00.002, 40, Not Active\n\
         Unable to determine the device handle\n{header}2026/03/01 09:30:01.000, 61, Not Active\n"
    );
    let recording = read(&[&log], Some("UTC"));
    assert_eq!(readings(&recording, gpu::TEMPERATURE), ["0 [60.0, 61.0]", "1 [40.0]"]);
    assert_eq!(readings(&recording, gpu::THROTTLE_REASONS), ["0 [4.0, 0.0]", "1 [0.0]"]);
    assert_eq!(recording.log.repairs.get(Repair::BadRecord), 1);
    assert!(problems(&recording).starts_with("line 4:"));
}

#[test]
fn a_log_without_times_is_refused_with_the_remedy() {
    let log = b"index, temperature.gpu\n0, 60\n";
    let error = load_bytes(&[("gpu.csv", log)], &ReadOptions::default()).unwrap_err();
    assert!(error.to_string().contains("Add timestamp"), "{error}");
}

fn log(from: &str, to: &str) -> String {
    format!("timestamp, temperature.gpu\n2026/03/01 {from}.000, 60\n2026/03/01 {to}.000, 61\n")
}

const REQUESTS: &str =
    "timestamp,latency_ms\n2026-03-01T04:00:10.5Z,20\n2026-03-01T04:02:00.5Z,20\n";

#[test]
fn the_zone_comes_from_the_flag_or_from_the_overlap_with_the_requests() {
    let (log, expected) = (log("09:30:00", "09:33:00"), parse_timestamp("2026-03-01T04:00:00Z"));
    for zone in ["+05:30", "UTC+0530", "Asia/Kolkata"] {
        assert_eq!(first_time(&read(&[&log], Some(zone))), expected, "{zone}");
    }
    let inferred = read(&[&log, REQUESTS], None);
    assert_eq!(first_time(&inferred), expected);
    assert!(problems(&inferred).contains("taken as UTC+05:30"), "{}", problems(&inferred));
    assert!(problems(&read(&[&log], None)).contains("cannot be inferred"));
    for wrong in ["5", "+25", "+05:75", "Mars/Olympus", "é"] {
        assert!(wrong.parse::<tailsight_formats::Zone>().is_err(), "{wrong}");
    }
}

#[test]
fn a_log_that_fits_at_several_offsets_or_at_none_is_left_out() {
    for (log, why) in [
        (log("08:00:00", "11:00:00"), "several offsets"),
        (log("09:36:00", "09:39:00"), "no offset"),
    ] {
        let recording = read(&[&log, REQUESTS], None);
        assert!(recording.series.is_empty());
        assert!(problems(&recording).contains(why), "{}", problems(&recording));
    }
}

#[test]
fn aiperfs_telemetry_reads_under_its_old_and_new_names() {
    let export = r#"{"timestamp_ns": 1000000001, "gpu_index": 2, "hostname": "h", "telemetry_data": {"gpu_temperature": 40.0, "gpu_utilization": 50, "gpu_memory_used": 1.5}}
{"timestamp_ns": 2000000001, "gpu_index": 2, "hostname": "h", "telemetry_data": {"nvidia_temperature": 41.0, "nvidia_gpu_utilization": null, "nvidia_power_violation": 2500000}}
{"gpu_index": 2, "telemetry_data": {}}
"#;
    let recording = read(&[export], None);
    assert_eq!(readings(&recording, gpu::TEMPERATURE), ["h/2 [40.0, 41.0]"]);
    assert_eq!(readings(&recording, gpu::UTILIZATION), ["h/2 [0.5]"]);
    assert_eq!(readings(&recording, gpu::MEMORY_USED), ["h/2 [1500000000.0]"]);
    assert_eq!(readings(&recording, gpu::POWER_THROTTLED), ["h/2 [2.5]"]);
    assert_eq!(recording.log.repairs.get(Repair::BadRecord), 1);
}

const SCRAPE: &str = r#"# TYPE DCGM_FI_DEV_GPU_TEMP gauge
DCGM_FI_DEV_GPU_UTIL{gpu="0",UUID="GPU-a",Hostname="h",pod="p"} 75 1772337660000
DCGM_FI_DEV_GPU_UTIL{gpu="1",UUID="GPU-b",Hostname="h"} 9223372036854775794 1772337660000
DCGM_FI_DEV_FB_USED{gpu="0",UUID="GPU-a",Hostname="h"} 2 1772337660000
DCGM_FI_DEV_THERMAL_VIOLATION{gpu="0",UUID="GPU-a",Hostname="h"} 3000000000 1772337660000
DCGM_FI_DEV_SM_CLOCK{gpu="0",UUID="GPU-a",Hostname="h"} 2147483634 1772337660000
nv_gpu_utilization{gpu_uuid="GPU-c"} 0.5 1772337660000
nv_inference_request_success{model="m",version="1"} 7 1772337660000
"#;

#[test]
fn dcgm_and_triton_series_are_renamed_without_their_blanks() {
    let recording = read(&[SCRAPE], None);
    assert_eq!(readings(&recording, gpu::UTILIZATION), ["h/0 [0.75]", "GPU-c [0.5]"]);
    assert_eq!(readings(&recording, gpu::MEMORY_USED), ["h/0 [2097152.0]"]);
    assert_eq!(readings(&recording, gpu::THERMAL_THROTTLED), ["h/0 [3.0]"]);
    assert_eq!(series(&recording, gpu::CLOCK).count(), 0);
}

#[test]
fn scrapes_give_a_log_its_zone_and_keep_their_meanings() {
    let recording = read(&[&log("01:00:00", "01:03:00"), SCRAPE], None);
    assert!(problems(&recording).contains("UTC-03:00"), "{}", problems(&recording));
    let set = &recording.series;
    let name = |(idx, _): &(usize, _)| recording.strings.get(set.all()[*idx].key.name);
    assert_eq!(set.meanings.iter().map(name).collect::<Vec<_>>(), ["nv_inference_request_success"]);
    assert_eq!(set.targets.len(), 1);
}

fn public(path: &str) -> Recording {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/public/llm");
    let options = ReadOptions { gpu_timezone: "UTC".parse().ok(), ..ReadOptions::default() };
    load(&[folder.join(path)], &options, &()).unwrap()
}

#[test]
#[ignore = "needs ../shared"]
fn every_public_gpu_log_reads_whole() {
    for (path, logs, samples) in
        [("nvidia-smi", 7, 6 * 2 + 107), ("aiperf", 3, 60), ("metrics/dcgm-gb200.prom", 1, 4)]
    {
        let recording = public(path);
        assert_eq!(problems(&recording), "", "{path}");
        let temperatures = || series(&recording, gpu::TEMPERATURE);
        let targets: std::collections::HashSet<_> = temperatures().map(|s| s.key.target).collect();
        let points: usize = temperatures().map(|series| series.points.len()).sum();
        assert_eq!((targets.len(), points), (logs, samples), "{path}");
    }
}
