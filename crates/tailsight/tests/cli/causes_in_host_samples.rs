//! Waits for a core, in samples of the host and in its exporters' series.

use serde_json::{Value, json};

use crate::support::*;

const START_MS: u64 = 1_800_000_000_000;
const SECONDS: u64 = 200;

fn in_spell(second: u64) -> bool {
    (80..90).contains(&second)
}

fn diagnose(
    is_slow: fn(u64) -> bool,
    is_hit: fn(u64) -> bool,
    series: &[(&str, f64, f64)],
) -> Value {
    analyze(&[recording(is_slow, is_hit, series).path("")])["groups"][0].take()
}

/// A request each second, which takes 500 ms, or twice that if it `is_slow`. Each series has its
/// usual rate, and its rate while the service `is_hit`.
fn recording(
    is_slow: fn(u64) -> bool,
    is_hit: fn(u64) -> bool,
    series: &[(&str, f64, f64)],
) -> Folder {
    let (mut log, mut samples) = ("{\"tailsight_proxy\":1}\n".to_owned(), String::new());
    for second in 0..SECONDS {
        let ms = if is_slow(second) { 990 } else { 500 } + second % 7;
        let start_ns = (START_MS + 1000 * second) * 1_000_000;
        let line = json!({"id": format!("r{second}"), "name": "POST /", "start_ns": start_ns, "latency_ms": ms});
        log += &format!("{line}\n");
    }
    for second in 0..=SECONDS {
        for (name, usual, hit) in series {
            let total: f64 = (0..second).map(|it| if is_hit(it) { hit } else { usual }).sum();
            let prefix = if name.contains('{') { "" } else { "tailsight_host_" };
            samples += &format!("{prefix}{name} {} {}\n", total + 0.0, START_MS + 1000 * second);
        }
    }
    Folder::with(&[("requests.jsonl", log.as_bytes()), ("host.prom", samples.as_bytes())])
}

const WAITING: [(&str, f64, f64); 3] = [
    ("run_seconds_total", 0.5, 0.5),
    ("wait_seconds_total", 0.002, 0.49),
    ("longest_wait_seconds_total", 0.002, 0.49),
];

#[track_caller]
fn assert_found(group: &Value, cause: &str, evidence: &str, words: &str) {
    let found = &group["findings"][0];
    assert_eq!([&found["cause"], &found["evidence"]], [cause, evidence], "{:#}", group["findings"]);
    assert_contains(found["summary"].as_str().unwrap(), words);
    assert_close(&found["explains_ms"], 490.0, 50.0);
}

#[test]
fn whoever_had_the_cores_is_named() {
    let quota = [
        ("periods_total", 10.0, 10.0),
        ("throttled_periods_total", 0.0, 10.0),
        ("throttled_seconds_total", 0.0, 0.49),
    ];
    let named = ("tailsight_host_neighbour_seconds_total{name=\"backup\"}", 0.0, 0.4);
    for (more, cause, words) in [
        (&[("others_seconds_total", 0.1, 0.5), named][..], "cpu_contention", "above all backup"),
        (&[("own_seconds_total", 0.1, 0.5)], "cpu_contention", "behind Tailsight itself"),
        (&[("others_seconds_total", 0.05, 0.05)], "cpu_contention", "behind each other"),
        (&quota, "cpu_throttle", "stopped by their CPU quota"),
    ] {
        let group = diagnose(in_spell, in_spell, &[&WAITING, more].concat());
        assert_found(&group, cause, "direct", words);
        assert_eq!(items(&group["findings"]).len(), 1);
    }
    let stolen =
        [WAITING[0], ("wait_seconds_total", 0.0, 0.0), ("stolen_seconds_total", 0.0, 0.49)];
    assert_found(&diagnose(in_spell, in_spell, &stolen), "cpu_contention", "direct", "hypervisor");
}

#[test]
fn a_neighbour_that_never_leaves_is_named_without_a_tail() {
    let group = diagnose(
        |_| true,
        |_| true,
        &[&WAITING[..], &[("others_seconds_total", 0.0, 0.5)]].concat(),
    );
    assert_found(&group, "cpu_contention", "direct", "Typical requests ran while");
}

#[test]
fn a_busy_host_is_ruled_out_where_the_service_did_not_wait() {
    let series = [
        ("run_seconds_total", 0.5, 0.99),
        ("wait_seconds_total", 0.002, 0.01),
        ("others_seconds_total", 0.0, 3.0),
        ("cpu_pressure_seconds_total", 0.0, 0.9),
        ("periods_total", 0.0, 0.0),
    ];
    let group = diagnose(in_spell, in_spell, &series);
    let ruled_out = causes(&group["ruled_out"]);
    assert!(
        ruled_out.contains(&"cpu_contention") && ruled_out.contains(&"cpu_throttle"),
        "{group:#}"
    );
    let at_another_time = diagnose(in_spell, |second| in_spell(second + 30), &WAITING);
    assert!(!causes(&at_another_time["findings"]).contains(&"cpu_contention"));
}

#[test]
fn a_service_that_mostly_sleeps_loses_only_what_it_waited() {
    let series = [("run_seconds_total", 0.01, 0.02), ("wait_seconds_total", 0.0, 0.05)];
    let group = diagnose(in_spell, in_spell, &series);
    assert!(causes(&group["ruled_out"]).contains(&"cpu_contention"), "{group:#}");
}

#[test]
fn exporters_show_pressure_and_steal() {
    for (name, words) in [
        ("node_pressure_cpu_waiting_seconds_total{instance=\"a\"}", "tasks waited for a core"),
        ("node_schedstat_waiting_seconds_total{cpu=\"0\"}", "tasks waited for a core"),
        ("container_pressure_cpu_waiting_seconds_total{pod=\"a\"}", "tasks waited for a core"),
        ("node_cpu_seconds_total{cpu=\"0\",mode=\"steal\"}", "the hypervisor took the cores"),
    ] {
        let group = diagnose(in_spell, in_spell, &[(name, 0.01, 0.5)]);
        assert_found(&group, "cpu_contention", "correlated", words);
    }
    let working =
        diagnose(in_spell, in_spell, &[("node_cpu_seconds_total{mode=\"user\"}", 0.01, 0.5)]);
    assert!(!causes(&working["findings"]).contains(&"cpu_contention"));
}

#[test]
fn a_regression_on_a_busier_machine_is_not_laid_on_the_service() {
    let series = [&WAITING[..], &[("others_seconds_total", 0.01, 0.5)]].concat();
    let before = recording(|_| false, |_| false, &series);
    let diff = |is_hit| {
        let after = recording(|_| true, is_hit, &series);
        tailsight(&["diff", &before.path(""), &after.path(""), "--json"]).json()["groups"][0].take()
    };
    assert_eq!(diff(|_| false)["attribution"], "service");
    let busier = diff(|_| true);
    assert_eq!([&busier["verdict"], &busier["attribution"]], ["regressed", "unclear"]);
    assert_contains(busier["summary"].as_str().unwrap(), "more waiting behind other processes");
}
