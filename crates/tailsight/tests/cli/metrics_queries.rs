//! `tailsight metrics` on the replies to Prometheus's queries.

use serde_json::{Value, json};

use crate::support::scrapes::*;
use crate::support::*;

/// The reply to a range query.
fn matrix(result: &[Value]) -> String {
    json!({"status": "success", "data": {"resultType": "matrix", "result": result}}).to_string()
}

#[test]
fn a_range_query_is_taken_apart_by_pod_before_it_is_added_up() {
    let series = |name: &str, pod: &str, values: [u64; 3], scale: u64| {
        let values: Vec<_> = (0..3)
            .map(|nth| json!([1_800_000_000 + 15 * nth, (values[nth] * scale).to_string()]))
            .collect();
        json!({"metric": {"__name__": name, "model": "ranker", "version": "1", "pod": pod}, "values": values})
    };
    let reply = |name: &str, scale| {
        matrix(&[series(name, "a", [100, 130, 20], scale), series(name, "b", [0, 500, 900], scale)])
    };
    let files = [
        ("ok.json", reply("nv_inference_request_success", 1)),
        ("time.json", reply("nv_inference_request_duration_us", 7000)),
    ];
    let all = &metrics(&files, &[])["series"][0];
    assert_eq!([&all["requests"], &all["resets"]], [950, 1]);
    assert_close(&all["latencies"][0]["mean_ms"], 7.0, 1e-9);
    assert_eq!(
        names(&metrics(&files, &["--by", "pod"])["series"]),
        ["ranker v1 [pod=b]", "ranker v1 [pod=a]"]
    );
}

/// One sample every 15 s, from the `start`th second on. `labels` is as in `status=200 pod=a`.
fn series(name: &str, labels: &str, start: u64, values: &[u64]) -> Value {
    let mut metric = json!({"__name__": name, "instance": "a:80"});
    for (key, value) in labels.split(' ').filter_map(|it| it.split_once('=')) {
        metric[key] = value.into();
    }
    let point =
        |(nth, value): (u64, &u64)| json!([1_800_000_000 + start + 15 * nth, value.to_string()]);
    json!({"metric": metric, "values": Vec::from_iter((0..).zip(values).map(point))})
}

/// Requests that took a second each.
fn timed(labels: &str, start: u64, values: &[u64]) -> Vec<Value> {
    let part = |it| series(&format!("http_request_seconds_{it}"), labels, start, values);
    vec![part("count"), part("sum")]
}

/// 30 requests of a process that has long been running.
fn steady() -> Vec<Value> {
    timed("route=/a status=200", 0, &[900, 910, 920, 930])
}

/// The requests, the failures and the caveats of the files' first series.
fn outcome(files: &[String]) -> (Value, String) {
    let named = ["a.json", "b.json"].into_iter().zip(files.iter().cloned());
    let series = metrics(&Vec::from_iter(named), &[])["series"][0].take();
    (json!([series["requests"], series["failures"]]), caveats(&series))
}

/// That of `labels`' histogram, which began at the `start`th second and was made at the `made`th.
fn created(labels: &str, start: u64, made: i64) -> Vec<Value> {
    let time = 1_800_000_000u64.checked_add_signed(made).unwrap();
    vec![series("http_request_seconds_created", labels, start, &[time])]
}

const FAILED: &str = "route=/a status=500";
const POD: &str = "route=/a status=500 instance=b:80";

#[test]
fn a_series_that_begins_midway_with_one_scrapes_worth_counts_from_zero() {
    for (new, expected, words) in [
        (timed(FAILED, 30, &[53, 55]), [30, 55], "53 failures"),
        (timed(FAILED, 15, &[53, 55]), [30, 55], "53 failures"),
        (timed(FAILED, 45, &[53]), [30, 53], "53 failures"),
        (timed("route=/b status=200", 30, &[7, 9]), [39, 0], "7 requests"),
        ([timed(POD, 45, &[53]), created(POD, 45, 5)].concat(), [30, 53], "53 failures"),
    ] {
        let (counts, caveats) = outcome(&[matrix(&[steady(), new].concat())]);
        assert_eq!(counts, json!(expected));
        assert_contains(&caveats, &format!("include {words} from the first samples"));
        assert!(!caveats.contains("leave out"), "{caveats}");
    }
}

#[test]
fn a_new_series_is_known_at_the_start_of_a_later_reply() {
    let later = [timed("route=/a status=200", 60, &[940]), timed(FAILED, 60, &[53])].concat();
    let before = timed("route=/a status=200", 0, &[900]);
    for earlier in [steady(), before] {
        assert_eq!(outcome(&[matrix(&earlier), matrix(&later)]).0, json!([40, 53]));
    }
}

#[test]
fn a_metric_that_is_made_at_the_first_failure_counts_from_zero() {
    let result = [
        series("tgi_request_success", "", 0, &[900, 910, 920, 930]),
        series("tgi_request_duration_count", "", 0, &[900, 910, 920, 930]),
        series("tgi_request_duration_sum", "", 0, &[900, 910, 920, 930]),
        series("tgi_request_failure", "err=overloaded", 30, &[53, 55]),
    ];
    assert_eq!(outcome(&[matrix(&result)]).0, json!([30, 55]));
}

#[test]
fn a_creation_time_settles_it_either_way() {
    for (first, made, failures, is_left_out) in [(5000, 22, 5002, false), (5, -9000, 2, true)] {
        let late = [timed(FAILED, 30, &[first, first + 2]), created(FAILED, 30, made)].concat();
        let (counts, caveats) = outcome(&[matrix(&[steady(), late].concat())]);
        assert_eq!(counts, json!([30, failures]));
        assert_eq!(caveats.contains("leave out"), is_left_out, "{caveats}");
        assert!(!caveats.contains("look new"), "{caveats}");
    }
}

#[test]
fn what_a_series_may_have_counted_earlier_is_named_and_not_added() {
    let failures = || timed(FAILED, 30, &[53, 55]);
    let (early, late) = (matrix(&steady()), matrix(&failures()));
    let beside = |other| vec![matrix(&[steady(), failures(), other].concat())];
    for (case, files, left_out) in [
        ("another query", vec![early.clone(), late.clone()], "53 failures"),
        (
            "a quiet process",
            vec![matrix(&[steady(), timed(POD, 30, &[53, 55])].concat())],
            "53 failures",
        ),
        ("one in the same file", vec![format!("{early}\n{late}\n")], "53 failures"),
        (
            "collected along with an old series",
            beside(timed("route=/b status=200", 30, &[8000, 8000])),
            "8,000 requests and 53 failures",
        ),
    ] {
        let (counts, caveats) = outcome(&files);
        assert_eq!(counts, json!([30, 2]), "{case}");
        assert_contains(&caveats, &format!("leave out {left_out} that some series had"));
    }
    let (counts, caveats) = outcome(&[matrix(&[steady(), timed(FAILED, 45, &[400])].concat())]);
    assert_eq!(counts, json!([30, 0]));
    assert_contains(&caveats, "leave out 400 failures");
}

#[test]
fn series_that_start_a_little_apart_are_not_late() {
    let behind = |labels, delay| timed(&format!("{FAILED} {labels}"), delay, &[53, 54, 55]);
    for files in [
        vec![matrix(&[steady(), behind("", 2)].concat())],
        vec![matrix(&[steady(), behind("instance=b:80", 14)].concat())],
        vec![matrix(&steady()), matrix(&behind("", 15))],
        // A process that missed one scrape, and an old one that missed several.
        vec![matrix(&[steady(), timed(POD, 20, &[53, 55])].concat())],
        vec![matrix(&[steady(), timed(POD, 40, &[53, 55]), created(POD, 40, -9000)].concat())],
    ] {
        let (counts, caveats) = outcome(&files);
        assert_eq!(counts, json!([30, 2]));
        assert!(!caveats.contains("The figures"), "{caveats}");
    }
}

#[test]
fn a_relabelled_series_does_not_bring_its_whole_life() {
    // A range query goes on repeating the old series' last value.
    let old = timed("route=/a status=200", 0, &[900, 910, 910, 910]);
    let new = timed("route=/a status=200 zone=1", 30, &[920, 930]);
    let report = metrics(&[("a.json", matrix(&[old, new].concat()))], &[]);
    let sum = |path| {
        items(&report["series"]).iter().map(|it| number(it.pointer(path).unwrap())).sum::<f64>()
    };
    assert_eq!([sum("/requests"), sum("/left_out/requests")], [20.0, 920.0]);
}

#[test]
fn an_error_limit_does_not_pass_on_failures_that_were_left_out() {
    let check = |late: Vec<Value>| {
        let steady = timed("route=/a status=200", 0, &[900, 1200, 1500, 1800]);
        let reply = matrix(&[steady, late].concat());
        let budget = b"version = 1\nmax_error_rate = \"1%\"\n";
        let folder = Folder::with(&[("budget.toml", budget), ("reply.json", reply.as_bytes())]);
        tailsight(&["check", "--budget", &folder.path("budget.toml"), &folder.path("reply.json")])
    };
    let burst = check(timed(FAILED, 30, &[9000, 9000]));
    assert_ne!(burst.code, Some(0));
    assert_contains(&burst.stdout, "without 9,000 failures");
    let old = |status, value| timed(&format!("route=/b status={status}"), 30, &[value; 2]);
    let collected = check([old(200, 900_000), old(500, 70)].concat());
    assert_contains(&collected.text(), "70 failures");
    let likely = check(timed(FAILED, 30, &[40, 40]));
    assert_ne!(likely.code, Some(0));
    assert_contains(&likely.stdout, "The figures include 40 failures");
}

#[test]
fn failures_that_were_away_during_a_restart_begin_again_though_they_are_no_fewer() {
    let failures =
        |away: u64| [timed(FAILED, 0, &[12, 12]), timed(FAILED, 30 + away, &[12])].concat();
    for (successes, away, expected) in [
        ([900, 910, 5, 15], 15, [25, 12]),
        ([900, 910, 920, 930], 15, [30, 0]),
        // An exporter may forget a series that is idle, and keep the others.
        ([900, 910, 5, 15], 0, [25, 0]),
    ] {
        let result = [timed("route=/a status=200", 0, &successes), failures(away)].concat();
        assert_eq!(outcome(&[matrix(&result)]).0, json!(expected));
    }
}

/// The replies of a server whose requests are `names`' first, and whose failures are the last.
fn with_failures(names: [&str; 3], successes: &[u64], failures: &[(u64, &[u64])]) -> String {
    let labels = "model=ranker version=1";
    let served = names[..2].iter().map(|name| series(name, labels, 0, successes));
    let failed = failures.iter().map(|(start, values)| series(names[2], labels, *start, values));
    matrix(&Vec::from_iter(served.chain(failed)))
}

const TGI: [&str; 3] =
    ["tgi_request_duration_count", "tgi_request_duration_sum", "tgi_request_failure"];
const TRITON: [&str; 3] = [
    "nv_inference_request_success",
    "nv_inference_request_duration_us",
    "nv_inference_request_failure",
];

#[test]
fn failures_begin_again_with_the_other_counters_of_their_process() {
    for (case, names, failures, expected) in [
        ("higher", TGI, &[(0, &[40, 40, 45, 45, 45][..])][..], 45),
        ("away, and then the same", TGI, &[(0, &[8, 8]), (45, &[8, 8])], 8),
        ("repeated by the query", TGI, &[(0, &[40; 5])], 0),
        ("repeated, and then higher", TGI, &[(0, &[40, 40, 40, 40, 45])], 45),
        ("repeated, and then lower", TGI, &[(0, &[40, 40, 40, 3, 4])], 4),
        ("a model was reloaded", TRITON, &[(0, &[40, 40, 45, 45, 45])], 5),
        ("its server was away", TRITON, &[(0, &[40]), (30, &[45, 45, 45])], 45),
    ] {
        let reply = with_failures(names, &[900, 910, 5, 15, 25], failures);
        assert_eq!(outcome(&[reply]).0, json!([35, expected]), "{case}");
    }
}

#[test]
fn a_dead_processs_series_that_a_query_repeats_is_not_counted_again() {
    let started = [1_700_000_000, 1_700_000_000, 1_800_000_020, 1_800_000_020, 1_800_000_020];
    let result = [
        vec![series("process_start_time_seconds", "", 0, &started)],
        timed("route=/a status=200", 0, &[900, 910, 5, 15, 25]),
        timed("route=/b status=200", 0, &[700, 700, 700, 2, 3]),
        timed(FAILED, 0, &[40; 5]),
    ];
    let all = &metrics(&[("a.json", matrix(&result.concat()))], &[])["series"][0];
    assert_eq!([&all["requests"], &all["failures"], &all["resets"]], [38, 0, 1]);
}
