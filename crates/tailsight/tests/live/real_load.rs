//! `load` and `sweep` against a real Triton and a real llama.cpp, each with one slot. The machine's
//! speed is unknown, so what the client measures is held against what the server reports.

use serde_json::Value;

use super::client::get;
use super::load::load;
use super::servers::{ENCODER_MS, Llama, Triton};
use super::sweep::{steps_with, sweep};
use crate::support::*;

const TINY_REQUESTS: &str = "--input-tokens 2 --output-tokens 2";

/// The sum of the samples whose lines begin so.
fn counter(page_url: &str, name: &str) -> f64 {
    let page = String::from_utf8(get(page_url).unwrap().body).unwrap();
    let lines = page.lines().filter(|line| line.starts_with(name));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

/// The client sees all of the server's time, and little more.
#[track_caller]
fn assert_means_agree(report: &Value, server_ms: f64) {
    let run = &report["run"];
    let client_ms = number(&run["latency_ms"]["mean"]) - number(&run["send_lag_ms"]["mean"]);
    let share = server_ms / client_ms;
    assert!((0.9..=1.002).contains(&share), "server {server_ms} ms, client {client_ms} ms");
}

#[track_caller]
fn assert_saturated(report: &Value, stage: &str) {
    let findings = &report["diagnosis"]["groups"][0]["findings"];
    assert_eq!(findings[0]["cause"], "saturation", "{findings:#}");
    assert_contains(findings[0]["stage"].as_str().unwrap(), stage);
}

/// The limit must lie where, by the server's own times for `work`, the slot is nearly always busy.
#[track_caller]
fn assert_finds_the_full_slot(report: &Value, work: &[&str], wait: &str) {
    assert_eq!(report["verdict"], "found", "{report:#}");
    let busy = |step: &Value| {
        let times = work.iter().map(|stage| number(&named(&step["stages"], stage)["mean_ms"]));
        number(&step["rate"]) * times.sum::<f64>() / 1000.0
    };
    let met = steps_with(report, "met");
    let best = met.iter().rfind(|step| step["rate"] == report["met_rate"]).unwrap();
    assert!(busy(best) <= 1.25, "{best:#}");
    let misses = [steps_with(report, "missed"), steps_with(report, "backlog")].concat();
    let first = misses.iter().rfind(|step| step["rate"] == report["missed_rate"]).unwrap();
    assert!(busy(first) >= 0.6, "{first:#}");
    assert_contains(first["growing_stage"].as_str().unwrap(), wait);
}

fn load_and_sweep_triton(url_of: fn(&Triton) -> String) {
    const REQUESTS: f64 = 150.0;
    let logs = Folder::with(&[]);
    let triton = Triton::start(&[&format!("triton,file={}", logs.path("trace.json"))]);
    let traced = format!("--model encoder --trace-triton {} --listen 127.0.0.1:0", triton.url);
    let (url, overload) = (url_of(&triton), 2.0 * 1000.0 / ENCODER_MS);

    let (report, _) = load(&url, &format!("{traced} --rate {overload} --requests {REQUESTS}"));
    let counted = |name: &str| {
        counter(&triton.metrics_url(), &format!("nv_inference_{name}{{model=\"encoder\""))
    };
    assert_eq!(number(&report["run"]["requests"]["ok"]), REQUESTS);
    assert_eq!(counted("request_success"), REQUESTS);
    assert_eq!(number(&report["diagnosis"]["input"]["joined_requests"]), REQUESTS);
    assert_means_agree(&report, counted("request_duration_us") / 1000.0 / REQUESTS);
    assert_saturated(&report, "encoder queue");

    let steps = "--arrivals constant --duration 1s --min-rate 20 --max-rate 200";
    let report = sweep(&url, &format!("{traced} {steps} --slo p90<150ms --json")).json();
    assert_finds_the_full_slot(&report, &["encoder compute_infer"], "encoder queue");
}

#[test]
#[ignore = "needs Triton: run .ci/install-servers"]
fn triton_over_http() {
    load_and_sweep_triton(|triton| triton.url.clone());
}

#[test]
#[ignore = "needs Triton: run .ci/install-servers"]
fn triton_over_grpc() {
    load_and_sweep_triton(|triton| format!("grpc://{}", triton.grpc_address));
}

#[test]
#[ignore = "needs llama.cpp: run .ci/install-llama"]
fn llama_cpp_with_one_slot() {
    let llama = Llama::start(1);
    let url = format!("{}/v1/completions", llama.url);
    let counted = |name: &str| counter(&llama.metrics_url(), &format!("llamacpp:{name}_total"));

    let (report, _) = load(&url, &format!("{TINY_REQUESTS} --concurrency 1 --requests 10"));
    let (run, stages) = (&report["run"], &report["diagnosis"]["groups"][0]["stages"]);
    assert_eq!(run["requests"]["ok"], 10);
    assert_eq!(number(&run["output_tokens"]), counted("tokens_predicted"));
    let mut work_ms = 0.0;
    for (stage, seconds) in [("prefill", "prompt_seconds"), ("decode", "tokens_predicted_seconds")]
    {
        // The counters drop each request's fraction of a millisecond.
        let server_ms = counted(seconds) * 1000.0 / 10.0;
        assert_close(&named(stages, stage)["duration_ms"]["mean"], server_ms, 1.0);
        work_ms += server_ms;
    }
    let client_ms = number(&run["latency_ms"]["mean"]);
    assert!((0.7..=1.002).contains(&(work_ms / client_ms)), "{work_ms} ms of {client_ms} ms");

    let capacity = 1000.0 / client_ms;
    let overload = format!("{TINY_REQUESTS} --rate {} --requests 20", 5.0 * capacity);
    let (report, _) = load(&format!("{}/v1/chat/completions", llama.url), &overload);
    assert_saturated(&report, "before prefill");

    let (limit, step) = (3.0 * client_ms, 12.0 * client_ms);
    let rates = format!("--min-rate {:.2} --max-rate {:.2}", 0.35 * capacity, 5.0 * capacity);
    let steps = format!("--arrivals constant --duration {step:.0}ms {rates}");
    let flags =
        format!("{TINY_REQUESTS} {steps} --slo ttft.p90<{limit:.0}ms --slo p90<{limit:.0}ms");
    let report = sweep(&url, &format!("{flags} --json")).json();
    assert_finds_the_full_slot(&report, &["prefill", "decode"], "before prefill");
}
