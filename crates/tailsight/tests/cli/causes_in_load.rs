//! Findings on logs of `load`, in which the server's stages are placed by the client's clock.

use serde_json::Value;

use crate::support::{causes, findings, *};

/// Each request is (due, latency, members of `stages_ms`), in milliseconds.
fn group(requests: impl IntoIterator<Item = (f64, f64, String)>) -> Value {
    let line = |((due, latency, stages), nth): ((f64, f64, String), u64)| {
        format!(
            "{{\"id\":\"{nth:016x}{nth:016x}\",\"n\":{nth},\"start_ns\":{},\
             \"latency_ms\":{latency:.3},\"lag_ms\":0.05,\"sent_ms\":0.1,\
             \"first_byte_ms\":{latency:.3},\"stages_ms\":{{{stages}}}}}\n",
            1_790_000_000_000_000_000 + (due * 1e6) as u64
        )
    };
    let lines: String = requests.into_iter().zip(1..).map(line).collect();
    let report =
        analyze_text(&format!("{{\"tailsight_load\":1,\"name\":\"GET /x\"}}\n{lines}"), &[]);
    assert!(repairs(&report).is_empty(), "{:?}", repairs(&report));
    report["groups"][0].clone()
}

struct Server {
    slots: usize,
    work_ms: f64,
    /// A reply takes up to this much longer to arrive.
    jitter_ms: f64,
    /// Of its capacity, at Poisson times.
    load: f64,
}

impl Server {
    /// `timings` writes a request's times in the queue and at work.
    fn serve(&self, timings: impl Fn(f64, f64) -> String) -> Value {
        let mut state = 1u64;
        let mut uniform = || {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1_442_695_040_888_963_407);
            ((state >> 11) + 1) as f64 / (1u64 << 53) as f64
        };
        let (mut due, mut free_at) = (0.0, vec![0.0_f64; self.slots]);
        group((0..1000).map(|nth| {
            due -= uniform().ln() * self.work_ms / (self.load * self.slots as f64);
            let (arrived, work) = (due + 0.2, self.work_ms * (1.0 + 0.01 * uniform()));
            let start = free_at[nth % self.slots].max(arrived);
            free_at[nth % self.slots] = start + work;
            let latency = start + work + 0.2 + self.jitter_ms * uniform() - due;
            (due, latency, timings(start - arrived, work))
        }))
    }
}

fn in_order(queue: f64, work: f64) -> String {
    format!(r#""queue":{queue:.3},"model":{work:.3}"#)
}

#[track_caller]
fn assert_saturated(group: &Value, workers: &str) {
    assert_eq!(
        findings(group).first().map(String::as_str),
        Some("saturation in queue"),
        "{group:#}"
    );
    assert_contains(group["findings"][0]["summary"].as_str().unwrap(), workers);
}

#[test]
fn the_jitter_of_replies_is_no_second_worker() {
    for load in [0.9, 1.04] {
        let server = Server { slots: 1, work_ms: 10.0, jitter_ms: 2.0, load };
        assert_saturated(&server.serve(in_order), "the one worker");
    }
}

#[test]
fn timings_in_whole_milliseconds_make_no_batches_of_overlapping_jobs() {
    let server = Server { slots: 4, work_ms: 80.0, jitter_ms: 0.2, load: 1.04 };
    let group = server.serve(|queue, work| in_order(queue.floor(), work.floor()));
    assert_saturated(&group, "all 4 workers");
}

#[test]
fn a_queue_that_is_listed_last_came_before_the_work() {
    let server = Server { slots: 1, work_ms: 40.0, jitter_ms: 0.1, load: 1.04 };
    let group = server.serve(|queue, work| format!(r#""model":{work:.3},"queue":{queue:.3}"#));
    assert_saturated(&group, "the one worker");
}

#[test]
fn a_total_under_any_name_is_dropped_from_slow_requests_too() {
    let server = Server { slots: 1, work_ms: 40.0, jitter_ms: 0.1, load: 0.7 };
    let group = server.serve(|_, work| format!(r#""app":{:.3},"model":{work:.3}"#, work + 0.2));
    let stages = names(&group["stages"]);
    assert!(stages.contains(&"model") && !stages.contains(&"app"), "{stages:?}");
}

#[test]
fn even_arrivals_are_no_rush_because_the_recording_has_a_beginning() {
    let due = (0..150).map(|nth| f64::from(nth) * 33.0);
    let group = group(due.map(|due| (due, 40.0 + due / 2.0, String::new())));
    assert!(!causes(&group["findings"]).contains(&"saturation"), "{:#}", group["findings"]);
}

#[test]
fn a_client_cannot_rule_out_a_pause_of_its_server() {
    let latency = |due: f64| if (2000.0..3000.0).contains(&due) { 3010.0 - due } else { 10.0 };
    let due = (0..300).map(|nth| f64::from(nth) * 20.0);
    let group = group(due.map(|due| (due, latency(due), String::new())));
    assert!(causes(&group["not_checked"]).contains(&"global_pause"), "{group:#}");
}
