//! Throttling, where the metrics are those of a whole cluster.

use std::ops::Range;

use serde_json::Value;

use crate::support::scrapes::run_on;
use crate::support::spans::*;
use crate::support::*;

const SLOW: Range<u64> = 400..440;
const NEVER: Range<u64> = 0..0;
/// Between them, the strangers are throttled all the time.
const STRANGERS: [Range<u64>; 3] = [0..350, 350..700, 700..1000];

/// A request a second from this place, and a reading every five. `readings` gives the lines of the
/// nth device at a second, and the first device is the service's.
fn diagnose(
    place: Option<(&'static str, &str)>,
    devices: usize,
    readings: impl Fn(usize, u64) -> String,
) -> Value {
    let resource = Vec::from_iter(place.map(|(key, name)| (key, Value::from(name))));
    let traces = requests(1000, |nth| {
        let spans =
            pipeline("request", &[("forward", if SLOW.contains(&nth) { 40.0 } else { 20.0 })]);
        spans.into_iter().map(|span| Span { resource: resource.clone(), ..span }).collect()
    });
    let scrape = |second: u64| {
        let lines: String = (0..devices).map(|nth| readings(nth, second)).collect();
        lines.replace('\n', &format!(" {}\n", EPOCH_US as u64 / 1000 + 1000 * second))
    };
    let files = [
        ("traces.jsonl", otlp(&traces)),
        ("cluster.prom", (0..=1000).step_by(5).map(scrape).collect()),
    ];
    run_on("analyze", &files, &["--json"]).json()["groups"][0].clone()
}

fn spells(own: Range<u64>) -> Vec<Range<u64>> {
    [own].into_iter().chain(STRANGERS).collect()
}

fn blames(group: &Value, cause: &str) -> bool {
    causes(&group["findings"]).contains(&cause)
}

#[test]
fn a_busy_gpu_whose_clock_falls_is_throttled_under_dcgms_old_and_new_names() {
    let group = |is_new: bool, utilization: f64| {
        diagnose(None, 1, |_, second| {
            let (mhz, used) =
                if SLOW.contains(&second) { (1100.0, utilization) } else { (1980.0, 0.9) };
            let series = match is_new {
                true => [
                    ("SM_CLOCK_HERTZ", mhz * 1e6),
                    ("GPU_UTIL_RATIO", used),
                    ("GPU_TEMP_CELSIUS", 68.0),
                ],
                false => [("SM_CLOCK", mhz), ("GPU_UTIL", 100.0 * used), ("GPU_TEMP", 68.0)],
            };
            series
                .map(|(name, value)| format!("DCGM_FI_DEV_{name}{{gpu=\"0\"}} {value}\n"))
                .concat()
        })
    };
    for is_new in [false, true] {
        let finding = &group(is_new, 0.9)["findings"][0];
        assert_contains(finding["summary"].as_str().unwrap(), "to 1,100 MHz from 1,980, at 68");
        assert!(!blames(&group(is_new, 0.1), "gpu_throttle"), "an idle GPU slows by itself");
    }
}

#[test]
fn other_hosts_gpus_do_not_speak_for_ours() {
    let group = |place, spells: Vec<Range<u64>>| {
        diagnose(place, spells.len(), |nth, second| {
            let labels = format!(r#"gpu="0",Hostname="node{nth}",exported_pod="pod{nth}""#);
            let clock = if spells[nth].contains(&second) { 900 } else { 1980 };
            format!(
                "DCGM_FI_DEV_SM_CLOCK{{{labels}}} {clock}\nDCGM_FI_DEV_GPU_TEMP{{{labels}}} 85\n"
            )
        })
    };
    assert_eq!(group(None, spells(SLOW))["findings"][0]["cause"], "gpu_throttle");
    let by_chance = group(None, spells(NEVER));
    assert!(
        !blames(&by_chance, "gpu_throttle")
            && !causes(&by_chance["ruled_out"]).contains(&"gpu_throttle")
    );
    for place in [("k8s.pod.name", "pod0"), ("host.name", "node0")] {
        assert!(blames(&group(Some(place), spells(SLOW)), "gpu_throttle"));
        assert!(
            causes(&group(Some(place), vec![NEVER, SLOW])["ruled_out"]).contains(&"gpu_throttle")
        );
    }
}

#[test]
fn other_containers_do_not_speak_for_ours_even_on_its_node() {
    let is_blamed = |place, spells: Vec<Range<u64>>| {
        let group = diagnose(place, spells.len(), |nth, second| {
            let labels = format!(r#"pod="pod{nth}",container="c",node="node0""#);
            let throttled =
                7 * (second.clamp(spells[nth].start, spells[nth].end) - spells[nth].start);
            [("periods", 10 * second), ("throttled_periods", throttled)]
                .map(|(name, count)| {
                    format!("container_cpu_cfs_{name}_total{{{labels}}} {count}\n")
                })
                .concat()
        });
        blames(&group, "cpu_throttle")
    };
    for place in [None, Some(("k8s.node.name", "node0")), Some(("k8s.pod.name", "pod0"))] {
        assert!(is_blamed(place, spells(SLOW)), "{place:?}");
        assert!(!is_blamed(place, vec![NEVER, 330..500, 600..800]), "{place:?}");
    }
    assert!(!is_blamed(Some(("k8s.pod.name", "unscraped")), vec![SLOW]));
}
