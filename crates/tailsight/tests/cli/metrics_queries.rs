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

#[test]
fn a_series_that_its_process_lacked_before_counts_from_zero() {
    for (new, expected) in [
        (timed("route=/a status=500", 30, &[53, 55]), [30, 55]),
        (timed("route=/a status=500", 45, &[53]), [30, 53]),
        (timed("route=/b status=200", 30, &[7, 9]), [39, 0]),
    ] {
        let (counts, caveats) = outcome(&[matrix(&[steady(), new].concat())]);
        assert_eq!(counts, json!(expected));
        assert!(!caveats.contains("first appear"), "{caveats}");
    }
}

#[test]
fn a_new_series_is_known_in_any_window_of_a_long_range() {
    let later = [
        timed("route=/a status=200", 60, &[940, 950, 960, 970]),
        timed("route=/a status=500", 90, &[53, 55]),
    ];
    assert_eq!(outcome(&[matrix(&steady()), matrix(&later.concat())]).0, json!([70, 55]));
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
fn what_a_series_may_have_counted_earlier_is_named_and_not_added() {
    let failures = |labels: &str| timed(&format!("route=/a status=500 {labels}"), 30, &[53, 55]);
    let (early, late) = (matrix(&steady()), matrix(&failures("")));
    for (case, files) in [
        ("another query", vec![early.clone(), late.clone()]),
        ("another query in the same file", vec![format!("{early}\n{late}\n")]),
        ("another process", vec![matrix(&[steady(), failures("instance=b:80")].concat())]),
        ("behind a collector", vec![matrix(&[steady(), failures("exported_job=b")].concat())]),
    ] {
        let (counts, caveats) = outcome(&files);
        assert_eq!(counts, json!([30, 2]), "{case}");
        assert_contains(&caveats, "leave out 53 failures that some series had already counted");
    }
}

#[test]
fn replies_that_start_a_little_apart_add_nothing_though_they_are_merged() {
    for delay in [2, 15] {
        let behind = timed("route=/a status=500", delay, &[53, 54, 55]);
        let (counts, caveats) = outcome(&[matrix(&[steady(), behind].concat())]);
        assert_eq!(counts, json!([30, 2]));
        assert!(!caveats.contains("first appear"), "{caveats}");
    }
}

#[test]
fn a_relabelled_series_does_not_bring_its_whole_life() {
    // A range query goes on repeating the old series' last value.
    let old = timed("route=/a status=200 node_pool=x", 0, &[900, 910, 910, 910]);
    for (labels, values) in
        [("node_pool=x zone=1", &[920, 930][..]), ("node_pool=y", &[920, 930, 930])]
    {
        let new = timed(&format!("route=/a status=200 {labels}"), 30, values);
        let report = metrics(&[("a.json", matrix(&[old.clone(), new].concat()))], &[]);
        let requests = items(&report["series"]).iter().map(|it| number(&it["requests"]));
        assert_eq!(requests.sum::<f64>(), 20.0, "{labels}");
    }
}

#[test]
fn a_metric_that_was_filtered_out_does_not_bring_its_whole_life() {
    let triton = |name: &str, start, values: &[u64]| {
        series(&format!("nv_inference_{name}"), "model=ranker version=1", start, values)
    };
    let result = [
        triton("request_duration_us", 0, &[9000, 9100, 9200, 9300]),
        triton("request_success", 30, &[920, 930]),
    ];
    assert_eq!(outcome(&[matrix(&result)]).0[0], 10);
}
