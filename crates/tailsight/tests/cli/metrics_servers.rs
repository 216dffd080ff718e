//! The metrics of SGLang, TEI, TGI and vLLM, labelled as their source labels them.

use serde_json::Value;

use crate::support::scrapes::*;
use crate::support::*;

fn timer(name: &str, labels: &str, count: u64, seconds: f64) -> String {
    format!("{name}_count{{{labels}}} {count}\n{name}_sum{{{labels}}} {seconds}\n")
}

/// The series of what `scrape` gives at 0 and at 1.
fn series(scrape: impl Fn(u64) -> String) -> Vec<Value> {
    items(&metrics(&every(10, "scrapes", (0..2).map(scrape)), &[])["series"]).to_vec()
}

#[test]
fn sglangs_ranks_and_priorities_are_counted_once_and_its_replicas_added_up() {
    let series = series(|nth| {
        let scheduler = |(dp, tp): (u64, u64)| {
            let labels = format!(r#"tp_rank="{tp}",pp_rank="0",dp_rank="{dp}""#);
            let stage = |name: &str| {
                let labels = format!(r#"{labels},stage="{name}""#);
                timer("sglang:per_stage_req_latency_seconds", &labels, 50 * nth, 5.0 * nth as f64)
            };
            let waiting = |(priority, count)| {
                format!("sglang:num_queue_reqs{{{labels},priority=\"{priority}\"}} {count}\n")
            };
            format!("sglang:num_retracted_requests_total{{{labels}}} {}\n", 3 * nth)
                + &[("", 5), ("0", 4), ("1", 1)].map(waiting).concat()
                + &["prefill_forward", "chunked_prefill"].map(stage).concat()
        };
        let finished = |labels| {
            timer("sglang:e2e_request_latency_seconds", labels, 50 * nth, 50.0 * nth as f64)
        };
        [(0, 0), (0, 1), (1, 2), (1, 3)].map(scheduler).concat()
            + &[r#"priority="""#, r#"priority="1""#].map(finished).concat()
            + &format!("sglang:num_aborted_requests_total {}\n", 2 * nth)
    });
    let [only] = &series[..] else { panic!("{series:?}") };
    assert_eq!(["requests", "preemptions", "failures"].map(|key| &only[key]), [100, 6, 2]);
    assert_eq!([&only["queue_depth"]["mean"], &only["queue_depth"]["max"]], [10.0, 10.0]);
    assert_eq!(names(&only["stages"]), ["prefill", "unobserved"]);
    assert_eq!(["count", "mean_ms"].map(|key| number(&only["stages"][0][key])), [100.0; 2]);
}

#[test]
fn a_burst_at_sglang_is_saturation_though_it_times_no_decoding() {
    let found = |burst_rate: u64, burst_work: f64| {
        let scrape = |nth: u64| {
            let (calm, burst) = (50 * nth.min(10), burst_rate * nth.saturating_sub(10));
            let queued = 0.01 * calm as f64 + 4.0 * burst as f64;
            let whole = queued + calm as f64 + burst_work * burst as f64;
            timer(
                "sglang:e2e_request_latency_seconds",
                r#"is_streaming="true""#,
                calm + burst,
                whole,
            ) + &timer("sglang:queue_time_seconds", r#"tp_rank="0""#, calm + burst, queued)
        };
        let files = every(10, "scrapes", (0..=14).map(scrape));
        findings(&run_on("analyze", &files, &["--json"]).json()["groups"][0])
    };
    assert_eq!(found(200, 1.0), ["saturation in queue"]);
    assert!(found(50, 3.0).is_empty(), "that is slower work");
}

#[test]
fn roles_and_jobs_are_not_blended_and_are_named_only_where_they_differ() {
    let named = |metric: &str, pools: &[&str]| {
        let scrape =
            |nth| pools.iter().map(|it| timer(metric, it, 100 * nth, nth as f64)).collect();
        let describe = |it: &Value| format!("{}: {}", it["name"].as_str().unwrap(), it["requests"]);
        let mut named = Vec::from_iter(series(scrape).iter().map(describe));
        named.sort();
        named
    };
    assert_eq!(
        named(
            "sglang:e2e_request_latency_seconds",
            &[r#"engine_type="prefill",job="a""#, r#"engine_type="decode",job="a""#]
        ),
        ["SGLang [engine_type=decode]: 100", "SGLang [engine_type=prefill]: 100"]
    );
    let pods = [r#"job="embed",pod="a""#, r#"job="embed",pod="b""#, r#"job="rerank",pod="c""#];
    assert_eq!(
        named("te_request_duration", &pods),
        ["TEI [job=embed]: 200", "TEI [job=rerank]: 100"]
    );
    assert_eq!(named("te_request_duration", &pods[..2]), ["TEI: 200"]);
}

#[test]
fn teis_requests_are_counted_by_its_histogram() {
    let series = series(|nth| {
        format!("te_request_success{{method=\"batch\"}} {nth}\n")
            + &timer("te_request_duration", "", 90 * nth, nth as f64)
    });
    assert_eq!(series[0]["requests"], 90);
}

#[test]
fn the_requests_that_join_tgis_batch_are_not_its_size() {
    let series = series(|nth| {
        timer("tgi_batch_next_size", "", 9 * nth, 9.0 * nth as f64) + "tgi_batch_current_size 30\n"
    });
    assert_eq!(
        (&series[0]["batch_size"], &series[0]["running"]["mean"]),
        (&Value::Null, &30.0.into())
    );
}

#[test]
fn the_most_requests_running_is_of_all_engines_at_one_time() {
    let scrape = |running: [u64; 2]| {
        let engine = |nth: usize| {
            format!(
                "vllm:num_requests_running{{engine=\"{nth}\"}} {}\nvllm:kv_cache_usage_perc{{engine=\"{nth}\"}} 0.5\n",
                running[nth]
            )
        };
        engine(0) + &engine(1)
    };
    let series = only_series(10, [[9, 1], [2, 8], [7, 7]].map(scrape));
    assert_eq!([&series["running"]["max"], &series["kv_usage"]["max"]], [14.0, 0.5]);
}
