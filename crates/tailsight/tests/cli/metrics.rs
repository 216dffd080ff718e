//! `tailsight metrics`: whose scrapes they are, resets, intervals, and the output.

use serde_json::{Value, json};

use crate::support::scrapes::*;
use crate::support::{check_schema, *};

/// `requests` that each waited 1 ms and ran for 10.
fn steady(requests: u64) -> String {
    triton("ranker", requests, requests as f64, requests as f64 * 10.0)
}

/// Scrapes after stretches of `(requests, queue ms, infer ms)`.
fn history(stretches: impl IntoIterator<Item = (u64, f64, f64)>) -> Vec<String> {
    let mut totals = (0, 0.0, 0.0);
    let scrape = |(requests, queue, infer): (u64, f64, f64)| {
        totals = (
            totals.0 + requests,
            totals.1 + requests as f64 * queue,
            totals.2 + requests as f64 * infer,
        );
        triton("ranker", totals.0, totals.1, totals.2)
    };
    [(0, 0.0, 0.0)].into_iter().chain(stretches).map(scrape).collect()
}

fn counts(series: &Value) -> [f64; 2] {
    [number(&series["requests"]), number(&series["resets"])]
}

#[test]
fn a_reset_is_seen_across_a_scrape_without_the_series() {
    let unloaded = "nv_inference_request_failure{model=\"ranker\",version=\"1\"} 0\n".to_owned();
    let series = only_series(10, [steady(100), steady(140), unloaded, steady(22), steady(60)]);
    assert_eq!(counts(&series), [100.0, 1.0]);
    assert_close(&named(&series["stages"], "compute_infer")["mean_ms"], 10.0, 1e-9);
}

#[test]
fn a_models_counters_reset_together_even_if_some_climb_past() {
    let series = only_series(10, [steady(0), triton("ranker", 10, 10.0, 900.0), steady(30)]);
    assert_eq!(counts(&series), [40.0, 1.0]);
}

#[test]
fn a_new_start_time_is_a_reset_though_nothing_fell() {
    let started =
        |at: u64, requests| format!("process_start_time_seconds {at}\n{}", steady(requests));
    let series = only_series(10, [started(1000, 5), started(1000, 10), started(2000, 30)]);
    assert_eq!(counts(&series), [35.0, 1.0]);
}

/// As Python's client writes a route, from its first request on.
fn route(labels: &str, count: u64, created: u64) -> String {
    let parts = [("count", count), ("sum", count), ("created", 1_700_000_000 + created)];
    parts.map(|(part, value)| format!("http_request_seconds_{part}{{{labels}}} {value}\n")).concat()
}

#[test]
fn a_route_that_is_first_used_long_after_a_restart_resets_no_other() {
    let busy = |count, created| route("route=\"/a\",status=\"200\"", count, created);
    let rare = |count, created| {
        ["200", "500"]
            .map(|it| route(&format!("route=\"/b\",status=\"{it}\""), count, created))
            .concat()
    };
    let scrapes =
        [busy(100, 0) + &rare(2, 0), busy(30, 10), busy(60, 10), busy(90, 10) + &rare(3, 25)];
    let series = only_series(10, scrapes);
    assert_eq!((counts(&series), number(&series["failures"])), ([93.0, 1.0], 3.0));
}

#[test]
fn counters_that_return_no_lower_carry_on_with_a_caveat() {
    let series = only_series(10, [steady(100), "nv_cpu_utilization 0.1\n".to_owned(), steady(120)]);
    assert_eq!(counts(&series), [20.0, 0.0]);
    assert_contains(&caveats(&series), "vanished");
}

#[test]
fn a_model_loaded_later_counts_from_zero() {
    let series = only_series(10, ["nv_cpu_utilization 0.1\n".to_owned(), steady(7), steady(10)]);
    assert!(!caveats(&series).contains("first appear"));
    assert_eq!(counts(&series), [10.0, 0.0]);
}

#[test]
fn a_torn_scrape_is_neither_a_reset_nor_a_count_without_its_sum() {
    let whole = steady(3000);
    let lost_digits = whole.rfind(" 30000000").unwrap() + 4;
    for cut in [lost_digits, whole.find('\n').unwrap() + 9] {
        for scrapes in [[&whole[..cut], &steady(4000)], [&steady(4000), &steady(5000)[..cut]]] {
            let series =
                only_series(10, [&steady(1000)[..], scrapes[0], scrapes[1]].map(str::to_owned));
            assert_eq!(counts(&series), [3000.0, 0.0]);
            assert_close(&named(&series["stages"], "compute_infer")["mean_ms"], 10.0, 1e-9);
        }
    }
}

#[test]
fn a_line_lost_from_the_first_of_two_scrapes_spoils_no_other_figure() {
    let spoiled = steady(1000).replace("} 10000000", "} ten");
    let series = only_series(10, [spoiled, steady(1100)]);
    assert_eq!(counts(&series), [100.0, 0.0]);
    assert!(!names(&series["stages"]).contains(&"compute_infer"), "{series:#}");
}

#[test]
fn one_scrape_gives_means_since_the_start_and_no_rate() {
    let series = &piped(&["metrics", "-", "--json"], steady(50).as_bytes()).json()["series"][0];
    assert_eq!((&series["since_start"], &series["requests"]), (&json!(true), &json!(50)));
    assert!(series["requests_per_second"].is_null() && series["from"].is_null());
}

#[test]
fn files_without_times_give_increases_and_no_rate() {
    for [early, late] in [["before.prom", "after.prom"], ["9.txt", "10.txt"], ["a", "b"]] {
        let series = &metrics(&[(early, steady(100)), (late, steady(130))], &[])["series"][0];
        assert_eq!(counts(series), [30.0, 0.0], "{early}");
        assert!(series["requests_per_second"].is_null());
        assert_contains(&caveats(series), "time between the scrapes is not known");
    }
}

#[test]
fn modification_times_give_a_rate_with_a_caveat() {
    let (early, late) = (steady(100), steady(130));
    let folder = Folder::with(&[("one.prom", early.as_bytes()), ("another.prom", late.as_bytes())]);
    for (file, seconds) in [("one.prom", 1_800_000_000), ("another.prom", 1_800_000_060)] {
        let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(seconds);
        std::fs::File::open(folder.path(file)).unwrap().set_modified(time).unwrap();
    }
    let series = &tailsight(&["metrics", &folder.path(""), "--json"]).json()["series"][0];
    assert_close(&series["requests_per_second"], 0.5, 1e-9);
    assert_contains(&caveats(series), "modification times");
}

#[test]
fn one_pods_counters_are_never_subtracted_from_anothers() {
    let pairs = [
        ["pod-a.prom", "pod-b.prom"],
        ["triton-0.prom", "triton-1.prom"],
        ["10.0.0.1.txt", "10.0.0.2.txt"],
    ];
    for [one, other] in pairs {
        let series = &metrics(&[(one, steady(100)), (other, steady(130))], &[])["series"][0];
        assert_eq!((counts(series), &series["since_start"]), ([230.0, 0.0], &json!(true)), "{one}");
    }
    let files = [
        ("east-1800000000", 100),
        ("west-1800000001", 500),
        ("east-1800000010", 110),
        ("west-1800000011", 530),
    ];
    let report = metrics(&files.map(|(name, requests)| (name, steady(requests))), &[]);
    assert_eq!(counts(&report["series"][0]), [40.0, 0.0]);
    assert_close(&report["series"][0]["requests_per_second"], 4.0, 1e-9);
}

#[test]
fn a_slow_pod_is_named_and_by_tells_pods_apart() {
    let files = [
        every(10, "fast", history([(90, 1.0, 10.0)])),
        every(10, "slow", history([(30, 1.0, 50.0)])),
    ]
    .concat();
    assert_contains(&caveats(&metrics(&files, &[])["series"][0]), "from 11 ms to 51 ms");
    let apart = metrics(&files, &["--by", "pod"]);
    assert!(apart["series"][1]["labels"]["pod"].as_str().unwrap().ends_with("slow"));
    assert_eq!(apart["series"][1]["requests"], 30);
    assert_contains(
        &run_on("metrics", &files, &["--by", "modle"]).error(),
        "Did you mean \"model\"?",
    );
}

#[test]
fn statistics_beside_scrapes_add_only_their_batches() {
    let time = |count: u64, ms: u64| json!({"count": count, "ns": ms * 1_000_000});
    let statistics = json!({"model_stats": [{
        "name": "ranker", "version": "1", "inference_count": 400, "execution_count": 100,
        "inference_stats": {"success": time(400, 4400), "queue": time(400, 400), "compute_infer": time(400, 4000)},
        "batch_stats": [{"batch_size": 4, "compute_infer": time(100, 1000)}],
    }]});
    let mut files = vec![("stats.json".to_owned(), statistics.to_string())];
    let batches = json!([{"size": 4, "executions": 100, "mean_ms": 10.0}]);
    for requests in [400, 300] {
        let report = metrics(&files, &[]);
        assert_eq!(items(&report["series"]).len(), 1);
        assert_eq!(
            (&report["series"][0]["requests"], &report["series"][0]["batches"]),
            (&json!(requests), &batches)
        );
        files.extend(every(10, "metrics", [steady(100), steady(400)]));
    }
}

#[test]
fn intervals_and_the_window_choose_whole_steps() {
    let files = every(10, "scrapes", history((1..=6).map(|nth| (nth * 10, 1.0, 10.0))));
    let requests = |flags: &[&str]| -> Vec<f64> {
        items(&metrics(&files, flags)["series"][0]["intervals"])
            .iter()
            .map(|row| number(&row["requests"]))
            .collect()
    };
    assert_eq!(requests(&["--interval", "30s"]), [60.0, 150.0]);
    assert_eq!(requests(&["--from", "20s", "--to", "-10s"]), [30.0, 40.0, 50.0]);
    assert_contains(&run_on("metrics", &files, &["--from", "2h"]).error(), "cover 60 s");
}

#[test]
fn more_work_is_told_from_slower_work_and_a_burst_from_both() {
    let usual = (300, 1.0, 10.0);
    let verdict = |later: [(u64, f64, f64); 4]| {
        only_series(10, history([usual; 4].into_iter().chain(later)))["change"]["verdict"].clone()
    };
    assert_eq!(verdict([(600, 1.0, 10.0); 4]), "more_work");
    assert_eq!(verdict([(600, 30.0, 10.0); 4]), "more_work");
    assert_eq!(verdict([(300, 1.0, 20.0); 4]), "slower_work");
    assert_eq!(verdict([(300, 30.0, 10.0); 4]), "longer_wait");
    assert_eq!(verdict([(600, 1.0, 20.0); 4]), "more_and_slower_work");
    assert_eq!(verdict([usual, usual, (900, 200.0, 10.0), usual]), Value::Null);
}

#[test]
fn old_and_new_names_in_one_scrape_count_once_with_or_without_ray() {
    for prefix in ["vllm:", "ray_vllm_"] {
        let scrape = [
            "kv_cache_usage_perc 0.4",
            "gpu_cache_usage_perc 0.4",
            "time_in_queue_requests_sum 8",
            "time_in_queue_requests_count 4",
            "request_queue_time_seconds_sum 8",
            "request_queue_time_seconds_count 4",
        ];
        let series = only_series(10, [scrape.map(|line| format!("{prefix}{line}\n")).concat()]);
        assert_eq!(
            (&series["kv_usage"]["mean"], &series["stages"][0]["count"]),
            (&json!(0.4), &json!(4))
        );
    }
}

#[test]
fn gpus_and_cpu_quotas_give_a_report_on_their_own() {
    let sample = |nth: u64| {
        let (clock, mask) = if nth == 3 { (600, 0x20) } else { (1980, 0) };
        let time = START_MS + nth * 1000;
        format!(
            "tailsight_gpu_sm_clock_mhz{{gpu=\"0\"}} {clock} {time}\n\
             tailsight_gpu_throttle_reasons{{gpu=\"0\"}} {mask} {time}\n\
             container_cpu_cfs_periods_total{{pod=\"api\"}} {} {time}\n\
             container_cpu_cfs_throttled_periods_total{{pod=\"api\"}} {} {time}\n",
            1000 + nth * 10,
            nth * 4
        )
    };
    let text = run_on("metrics", &[("gpu.prom", (0..4).map(sample).collect())], &[]).text();
    assert_contains(&text, "0: clock held down by heat 25% of the time; 600..1,980 MHz");
    assert_contains(&text, "api: out of CPU quota in 40% of its periods");
}

#[test]
fn a_page_with_nothing_to_report_is_an_error() {
    let text = piped(&["metrics", "-"], b"go_threads 7\nacme_requests_total 5\n").error();
    assert_contains(
        &text,
        "knows none of the 2 series of standard input, such as acme_requests_total",
    );
}

#[test]
fn the_text_reads_well_and_the_schema_describes_the_json() {
    let files =
        every(10, "scrapes", history([[(300, 2.0, 10.0); 2], [(600, 45.0, 10.0); 2]].concat()));
    let text = run_on("metrics", &files, &[]).text();
    assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");
    insta::assert_snapshot!("metrics", text);
    check_schema::<tailsight_report::Metrics>("metrics", &metrics(&files, &[]));
}

#[test]
fn analyze_on_metrics_alone_gives_the_means_and_the_tracing_flags() {
    let files = every(10, "scrapes", [steady(0), steady(100)]);
    let text = run_on("analyze", &files, &[]).text();
    assert_contains(&text, "The mean request takes 11 ms. 91% of that is in compute_infer.");
    assert_contains(&text, "--trace-config level=TIMESTAMPS");
    assert_eq!(
        run_on("analyze", &files, &["--json"]).json()["metrics"]["series"][0]["requests"],
        100
    );
}
