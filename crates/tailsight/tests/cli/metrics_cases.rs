//! Ways in which users have misread their metrics, each with figures like those they reported.

use serde_json::{Value, json};

use crate::support::scrapes::*;
use crate::support::*;

const VLLM_BOUNDS: &[f64] = &[0.3, 0.5, 1.0, 10.0, 60.0];

/// The series of a server that was scraped when idle, and again after `seconds`.
fn after(seconds: u64, scrape: String) -> Value {
    only_series(seconds, ["process_open_fds 9\n".to_owned(), scrape])
}

fn batched(requests: u64, rows: f64, batches: f64, queue_ms: f64, infer_ms: f64) -> String {
    triton("ranker", requests, queue_ms, infer_ms)
        + &of_model("nv_inference_count", "ranker", rows)
        + &of_model("nv_inference_exec_count", "ranker", batches)
}

fn p99<'a>(series: &'a Value, name: &str) -> &'a Value {
    items(&series["quantiles"])
        .iter()
        .find(|q| q["name"] == name && q["percentile"] == 99.0)
        .unwrap()
}

#[test]
fn latency_is_divided_by_requests_and_holds_the_queue_once() {
    let series = after(10, batched(400, 800.0, 100.0, 2000.0, 8000.0));
    let request = named(&series["latencies"], "request");
    assert_eq!((&request["mean_ms"], &request["count"]), (&json!(25.0), &json!(400)));
    assert_eq!(request["denominator"], "successful requests");
    let parts: f64 = items(&series["stages"]).iter().map(|stage| number(&stage["mean_ms"])).sum();
    assert_close(&request["mean_ms"], parts, 1e-9);
}

#[test]
fn the_rate_of_a_duration_counter_is_no_latency() {
    let series = after(60, triton("ranker", 30 * 60, 10.0 * 60.0, 160.0 * 60.0));
    assert_close(&series["requests_per_second"], 30.0, 1e-9);
    assert_close(&named(&series["latencies"], "request")["mean_ms"], 5.67, 0.01);
}

#[test]
fn hours_of_summed_time_are_concurrent_requests_waiting_in_an_ensembles_steps() {
    let ensemble = triton("pipeline", 3076, 6.0, 40_000.0).replace("} 40006000", "} 13579000000");
    let scrapes = [
        "nv_cpu_utilization 0\n".to_owned(),
        ensemble + &triton("step", 3076, 13_530_000.0, 40_000.0),
    ];
    let report = metrics(&every(20, "scrapes", scrapes), &[]);
    let [pipeline, step] = ["pipeline v1", "step v1"].map(|name| named(&report["series"], name));
    assert_close(&pipeline["latencies"][0]["mean_ms"], 4414.5, 0.1);
    assert_close(&pipeline["littles_law"]["in_server"], 679.0, 0.1);
    assert_contains(&caveats(pipeline), "looks like an ensemble");
    assert_contains(step["verdict"].as_str().unwrap(), "100% of that is in queue");
}

#[test]
fn time_experienced_in_a_batch_is_kept_apart_from_device_time() {
    let series = after(10, batched(800, 800.0, 100.0, 800.0, 800.0 * 20.0));
    assert_eq!(
        (&named(&series["stages"], "compute_infer")["mean_ms"], &series["batch_size"]),
        (&json!(20.0), &json!(8.0))
    );
    assert_contains(&caveats(&series), "what a request experienced, not its share of the device");
}

#[test]
fn littles_law_shows_that_the_load_makes_the_queue() {
    let requests = 4006 * 10;
    let all = requests as f64;
    let law = &after(10, batched(requests, all, all / 8.0, all * 243.0, all * 1.6))["littles_law"];
    assert_close(&law["in_server"], 980.0, 1.0);
    assert_contains(law["summary"].as_str().unwrap(), "comes from the load");

    let window = &after(10, batched(400, 400.0, 100.0, 400.0 * 50.0, 400.0 * 1.6))["littles_law"];
    assert!(!window["summary"].as_str().unwrap().contains("load"));
}

#[test]
fn a_queue_gauge_that_littles_law_cannot_explain_is_called_out() {
    let scrape = |nth: u64| {
        triton("ranker", nth * 100, nth as f64 * 100.0, nth as f64 * 900.0)
            + &of_model("nv_inference_pending_request_count", "ranker", 40.0)
    };
    assert_eq!(only_series(1, (0..12).map(scrape))["littles_law"]["agrees_with_gauge"], false);
}

#[test]
fn overhead_is_unobserved_time_between_named_timestamps() {
    let series = after(10, triton("ranker", 10, 1.0, 18.0).replace("} 19000", "} 2358000"));
    assert_close(&named(&series["stages"], "unobserved")["mean_ms"], 233.9, 1e-6);
    assert_contains(series["verdict"].as_str().unwrap(), "99% of that is unobserved");
    assert_contains(
        &caveats(&series),
        "between REQUEST_START and QUEUE_START, or after COMPUTE_END",
    );
}

#[test]
fn with_a_cache_each_stage_has_its_own_denominator() {
    let scrape = triton("ranker", 1000, 200.0, 300.0 * 20.0)
        + &of_model("nv_cache_num_hits_per_model", "ranker", 700.0)
        + &of_model("nv_cache_num_misses_per_model", "ranker", 290.0);
    let series = after(10, scrape);
    let [queue, infer] = ["queue", "compute_infer"].map(|name| named(&series["stages"], name));
    assert_eq!(
        [&queue["count"], &infer["count"], &infer["mean_ms"]],
        [&json!(1000), &json!(300), &json!(20.0)]
    );
    assert_eq!(series["cache_hit_rate"], 0.7);
    assert_contains(&caveats(&series), "The miss counter says 290");
}

#[test]
fn a_p99_in_the_first_or_last_bucket_is_not_given_as_the_buckets_edge() {
    let latency = |observations| {
        after(10, histogram("vllm:e2e_request_latency_seconds", VLLM_BOUNDS, observations))
    };
    let fast = latency(&[(1000, 0.002)]);
    assert_eq!(p99(&fast, "request")["bucket_ms"], json!([0.0, 300.0]));
    assert_close(&p99(&fast, "request")["high_ms"], 2000.0 / 11.0, 1e-6);
    assert_contains(&caveats(&fast), "cannot give a p99 for request (in the first, up to 300 ms)");

    let slow = latency(&[(100, 200.0)]);
    assert_eq!(p99(&slow, "request")["bucket_ms"], json!([60_000.0, null]));
    assert!(number(&p99(&slow, "request")["high_ms"]) >= 200_000.0);
    assert_contains(&caveats(&slow), "beyond the last, at 60 s");
}

#[test]
fn recomputing_after_preemption_is_not_taken_for_shared_prompts() {
    let series = |lookups: u64, preemptions: u64| {
        after(
            10,
            format!(
                "vllm:prompt_tokens_total 10000\nvllm:prefix_cache_queries_total {lookups}\n\
             vllm:prefix_cache_hits_total 4700\nvllm:num_preemptions_total {preemptions}\n"
            ),
        )
    };
    assert_close(&series(14_700, 40)["prefix_cache_hit_rate"], 0.32, 0.001);
    assert_contains(&caveats(&series(14_700, 40)), "may not be shared prompts");
    assert!(!caveats(&series(10_000, 40)).contains("prefix"));
}

#[test]
fn under_speculation_a_gap_between_outputs_is_no_time_per_token() {
    let scrape = histogram("sglang:inter_token_latency_seconds", &[0.01], &[(1000, 0.00872)])
        + &histogram("sglang:time_to_first_token_seconds", &[0.1], &[(10, 0.05)])
        + "sglang:generation_tokens_total 2560\n";
    let series = after(10, scrape);
    assert_close(&named(&series["latencies"], "gap between outputs")["mean_ms"], 8.72, 0.001);
    assert_close(&named(&series["latencies"], "gap for each token")["mean_ms"], 3.42, 0.001);
}

#[test]
fn teis_stages_are_means_over_inputs_and_need_not_add_up() {
    let times = [("", 0.5), ("tokenization_", 0.01), ("queue_", 0.2), ("inference_", 0.05)];
    let scrape = times.map(|(stage, seconds)| {
        histogram(&format!("te_request_{stage}duration"), &[1.0], &[(50, seconds)])
    });
    let series = after(10, scrape.concat());
    assert_close(&named(&series["stages"], "unobserved")["mean_ms"], 240.0, 1e-6);
    assert_contains(&caveats(&series), "each stage's mean over the inputs");
}

#[test]
fn llama_cpp_is_timed_by_the_token() {
    let series = after(
        10,
        "llamacpp:tokens_predicted_total 200\nllamacpp:tokens_predicted_seconds_total 5\n"
            .to_owned(),
    );
    let decode = named(&series["stages"], "decode");
    assert_eq!(
        (&decode["mean_ms"], &decode["denominator"]),
        (&json!(25.0), &json!("output tokens"))
    );
    assert!(series["requests"].is_null() && decode["share"].is_null());
}

#[test]
fn an_aborted_request_is_no_success() {
    let series = after(10, "vllm:request_success_total{finished_reason=\"stop\"} 8\nvllm:request_success_total{finished_reason=\"abort\"} 2\n".to_owned());
    assert_eq!(
        (&series["requests"], &series["failure_reasons"]),
        (&json!(8), &json!({"abort": 2}))
    );
}
