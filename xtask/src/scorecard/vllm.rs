//! Writes a run of the LLM engine as vLLM reports it: one span a request, and scrapes.

use std::path::Path;

use anyhow::Result;

use super::llm::Snapshot;
use super::otlp;
use super::request::Request;
use super::request::Role::{self, BeforeQueue, Decode, Prefill, Queue};
use super::series::{family, scrape_interval, write_scrape};

const LABELS: &str = r#"engine="0",model_name="chat-8b""#;
const BOUNDS: [f64; 12] = [0.3, 0.5, 0.8, 1.0, 1.5, 2.0, 2.5, 5.0, 10.0, 20.0, 60.0, f64::INFINITY];

/// Each duration's attribute, its histogram, and the stages that it covers.
const DURATIONS: [(&str, &str, &[Role]); 6] = [
    ("gen_ai.latency.e2e", "e2e_request_latency", &[BeforeQueue, Queue, Prefill, Decode]),
    ("gen_ai.latency.time_to_first_token", "time_to_first_token", &[BeforeQueue, Queue, Prefill]),
    ("gen_ai.latency.time_in_queue", "request_queue_time", &[Queue]),
    ("gen_ai.latency.time_in_model_prefill", "request_prefill_time", &[Prefill]),
    ("gen_ai.latency.time_in_model_decode", "request_decode_time", &[Decode]),
    ("gen_ai.latency.time_in_model_inference", "request_inference_time", &[Prefill, Decode]),
];

pub fn stage_name(role: Role) -> Option<&'static str> {
    match role {
        BeforeQueue => Some("before queue"),
        Queue => Some("queue"),
        Prefill => Some("prefill"),
        Decode => Some("decode"),
        _ => None,
    }
}

pub fn write(folder: &Path, requests: &mut [Request], snapshots: &[Snapshot]) -> Result<()> {
    for request in requests.iter_mut() {
        for (key, _, roles) in DURATIONS {
            let value = seconds(request, roles);
            request.root().set(key, value);
        }
    }
    otlp::write(folder, "vllm", requests)?;
    let duration = snapshots.last().map_or(0.0, |last| last.time);
    let interval = scrape_interval(duration);
    for tick in 0..=(duration / interval) as usize + 1 {
        let time = tick as f64 * interval;
        let past = &snapshots[..snapshots.partition_point(|snapshot| snapshot.time <= time)];
        let finished: Vec<_> = requests.iter().filter(|request| request.now() <= time).collect();
        write_scrape(folder, time, &scrape(past.last().copied().unwrap_or_default(), &finished))?;
    }
    Ok(())
}

fn seconds(request: &Request, roles: &[Role]) -> f64 {
    roles.iter().map(|&role| request.spent(role)).sum::<f64>() / 1000.0
}

fn scrape(state: Snapshot, finished: &[&Request]) -> String {
    let single = |name, kind, value| family(name, kind, [(LABELS.to_owned(), value)]);
    let stopped = (format!(r#"{LABELS},finished_reason="stop""#), finished.len() as f64);
    let mut text = [
        single("vllm:num_requests_running", "gauge", state.running as f64),
        single("vllm:num_requests_waiting", "gauge", state.waiting as f64),
        single("vllm:kv_cache_usage_perc", "gauge", state.kv_usage),
        single("vllm:num_preemptions_total", "counter", state.preemptions as f64),
        family("vllm:request_success_total", "counter", [stopped]),
    ]
    .concat();
    for (_, histogram, roles) in DURATIONS {
        let name = format!("vllm:{histogram}_seconds");
        let mut values: Vec<_> = finished.iter().map(|request| seconds(request, roles)).collect();
        values.sort_by(f64::total_cmp);
        text += &format!("# TYPE {name} histogram\n");
        for bound in BOUNDS {
            let count = values.partition_point(|&value| value <= bound);
            let bound = if bound.is_finite() { format!("{bound:?}") } else { "+Inf".to_owned() };
            text += &format!("{name}_bucket{{{LABELS},le=\"{bound}\"}} {count}\n");
        }
        text += &format!("{name}_count{{{LABELS}}} {}\n", values.len());
        text += &format!("{name}_sum{{{LABELS}}} {}\n", values.iter().fold(0.0, |a, b| a + b));
    }
    text
}
