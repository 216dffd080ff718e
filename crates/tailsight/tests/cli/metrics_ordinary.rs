//! `tailsight metrics` on any latency histogram, and on KServe, TorchServe, BentoML and Ray Serve.

use serde_json::{Value, json};

use crate::support::scrapes::*;
use crate::support::*;

/// As [`histogram`], with more labels, and with `count` observations of one `value`.
fn labelled(name: &str, labels: &str, count: u64, value: f64) -> String {
    histogram(name, &[value / 2.0, value * 2.0], &[(count, value)])
        .replace("{le", &format!("{{{labels},le"))
        .replace("_sum ", &format!("_sum{{{labels}}} "))
        .replace("_count ", &format!("_count{{{labels}}} "))
}

fn of_page(page: &[String], flags: &[&str]) -> Value {
    metrics(&[("page.prom", page.concat())], flags)["series"].take()
}

/// Each series with its requests and failures, and each of its means.
fn summary(all: &Value) -> Vec<String> {
    let line = |series: &Value| {
        let times = items(&series["stages"]).iter().chain(items(&series["latencies"]));
        let means = times.map(|it| format!(", {} {:.0}", it["name"], number(&it["mean_ms"])));
        let counts = format!("{}: {}/{}", series["name"], series["requests"], series["failures"]);
        (counts + &String::from_iter(means)).replace('"', "")
    };
    items(all).iter().map(line).collect()
}

#[test]
fn a_histogram_adds_up_its_routes_and_processes_and_leaves_out_probes() {
    let name = "http_request_duration_seconds";
    let page = [
        labelled(name, r#"handler="/healthz",status="2xx",pid="1""#, 900, 0.001),
        labelled(name, r#"handler="/rank",status="200",pid="1""#, 60, 0.1),
        labelled(name, r#"handler="/find",status="201",pid="2""#, 40, 0.1),
        labelled(name, r#"handler="/rank",status="5xx",pid="1""#, 7, 0.002),
        labelled("db_latency_ms", r#"step="connect""#, 500, 4.0),
        labelled("db_latency_ms", r#"step="read""#, 500, 2.0),
        labelled("response_size_bytes", r#"handler="/rank""#, 100, 512.0),
        labelled("go_gc_duration_seconds", r#"pid="1""#, 9, 0.001),
    ];
    let series = of_page(&page, &[]);
    let expected = [
        "http_request_duration_seconds: 100/7, time 100, time of a failure 2",
        "db_latency_ms [step=connect]: 500/null, time 4",
        "db_latency_ms [step=read]: 500/null, time 2",
    ];
    assert_eq!(summary(&series), expected);
    assert_eq!(series[0]["quantiles"][2]["bucket_ms"], json!([50.0, 200.0]));
    assert_eq!(series[0]["failure_reasons"], json!({"5xx": 7}));
    assert_contains(&caveats(&series[0]), "adds up 2 handlers; --by handler tells them apart");
}

#[test]
fn two_scrapes_of_a_summary_give_its_count_and_mean_between_them() {
    let page = |count: u64, seconds: u64| {
        format!("rank_seconds_count {count}\nrank_seconds_sum {seconds}\n")
    };
    let report = metrics(&[("a.prom", page(100, 10)), ("b.prom", page(300, 60))], &[]);
    assert_eq!(summary(&report["series"]), ["rank_seconds: 200/null, time 250"]);
}

#[test]
fn a_unit_is_never_guessed() {
    let page = [("page.prom", histogram("upstream_rq_time", &[10.0], &[(5, 8.0)]))];
    let error = run_on("metrics", &page, &[]).error();
    assert_contains(&error, "in the name: upstream_rq_time. Give one with --unit");
    let series = &metrics(&page, &["--unit", "ms"])["series"];
    assert_eq!(summary(series), ["upstream_rq_time: 5/null, time 8"]);
    let envoy = [histogram("envoy_http_downstream_rq_time", &[10.0], &[(5, 8.0)])];
    assert_eq!(summary(&of_page(&envoy, &[])), ["envoy_http_downstream_rq_time: 5/null, time 8"]);
}

#[test]
fn a_known_servers_other_histograms_do_not_count_its_requests_again() {
    let other = histogram("http_request_duration_seconds", &[1.0], &[(10, 0.5)]);
    assert_eq!(names(&of_page(&[triton("ranker", 10, 1.0, 9.0), other], &[])), ["ranker v1"]);
}

#[test]
fn kserve_and_torchserve_give_their_stages() {
    let step = |name, seconds| labelled(name, r#"model_name="m""#, 30, seconds);
    let kserve = [step("request_preprocess_seconds", 0.004), step("request_predict_seconds", 0.2)];
    assert_eq!(summary(&of_page(&kserve, &[])), ["m: 30/null, preprocess 4, predict 200"]);
    let counter =
        |name, value| format!("ts_{name}{{model_name=\"m\",model_version=\"default\",}} {value}\n");
    let torchserve = [
        counter("inference_requests_total", 10),
        counter("inference_latency_microseconds", 500_000),
        counter("queue_latency_microseconds", 400_000),
    ];
    let expected = "m: 10/null, queue 40, unobserved 10, request 50";
    assert_eq!(summary(&of_page(&torchserve, &[])), [expected]);
}

#[test]
fn bentoml_gives_each_endpoint_its_batches() {
    let requests = |endpoint: &str, code: u32, count, seconds| {
        let labels =
            format!(r#"endpoint="{endpoint}",http_response_code="{code}",runner_name="S""#);
        labelled("bentoml_service_request_duration_seconds", &labels, count, seconds)
    };
    let batches = r#"method_name="embed",runner_name="S",worker_index="1""#;
    let page = [
        requests("/embed", 200, 40, 0.05),
        requests("/embed", 503, 2, 1.0),
        requests("/rank", 200, 9, 0.001),
        requests("/readyz", 200, 99, 0.001),
        labelled("bentoml_service_adaptive_batch_size", batches, 10, 4.0),
    ];
    let series = of_page(&page, &[]);
    let expected = [
        "S [endpoint=/embed]: 40/2, request 50, failed request 1000",
        "S [endpoint=/rank]: 9/0, request 1",
    ];
    assert_eq!(summary(&series), expected);
    assert_eq!(series[0]["batch_size"], 4.0);
}

#[test]
fn ray_serve_gives_its_proxy_and_each_deployment() {
    let (app, own) =
        (r#"application="app",status_code="200""#, r#"application="app",deployment="M""#);
    let page = [
        labelled("ray_serve_http_request_latency_ms", app, 21, 90.0),
        labelled("ray_serve_request_router_fulfillment_time_ms", own, 20, 55.0),
        labelled("ray_serve_deployment_processing_latency_ms", own, 20, 30.0),
        labelled("ray_health_check_rpc_latency_ms", r#"Component="gcs""#, 70, 1.0),
        format!("ray_serve_deployment_request_counter{{{own}}} 20\n"),
        format!("ray_serve_deployment_request_counter_total{{{own}}} 20\n"),
    ];
    let expected = ["app: 21/0, request 90", "M: 20/null, queue 55, processing 30"];
    assert_eq!(summary(&of_page(&page, &[])), expected);
}

/// Each page is from the real server, cut down to its metrics of requests.
fn recorded(name: &str) -> String {
    format!("{}/tests/fixtures/metrics/{name}", env!("CARGO_MANIFEST_DIR"))
}

#[test]
fn real_pages_give_the_counts_of_their_runs() {
    let read = |name| summary(&tailsight(&["metrics", &recorded(name), "--json"]).json()["series"]);
    assert_eq!(read("kserve.prom"), ["m: 300/null, preprocess 19, predict 20, postprocess 0"]);
    assert_eq!(read("bentoml.prom"), ["S: 295/5, request 154, failed request 149"]);
}

#[test]
fn a_sum_of_midpoints_gives_no_exact_mean_and_narrows_no_percentile() {
    let page = recorded("ray.prom");
    let report = tailsight(&["metrics", &page, "--json"]).json();
    let proxy = named(&report["series"], "default");
    assert_contains(proxy["verdict"].as_str().unwrap(), "only estimates its means");
    // The proxy's log of the same run has a mean of 88 ms, and the page one of 101 ms.
    let range = &proxy["latencies"][0]["range_ms"];
    assert!((number(&range[0])..number(&range[1])).contains(&88.0), "{range}");
    for quantile in items(&proxy["quantiles"]) {
        assert_eq!(json!([quantile["low_ms"], quantile["high_ms"]]), quantile["bucket_ms"]);
    }
}
