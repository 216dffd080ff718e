//! Findings from metrics alone, for fleets with no tracing.

use crate::support::{findings, *};

/// What a vLLM server did in one ten-second interval. Times are seconds for a request.
#[derive(Clone, Copy)]
struct Interval {
    requests: f64,
    queue: f64,
    prefill: f64,
    decode: f64,
    prefix_hit_rate: f64,
}

const HEALTHY: Interval =
    Interval { requests: 50.0, queue: 0.01, prefill: 0.1, decode: 0.9, prefix_hit_rate: 0.8 };
const START_S: usize = 1_767_225_600;

/// Twenty intervals: `HEALTHY`, and then `later`.
fn scrapes(
    folder: &str,
    later: Interval,
    extra: impl Fn(usize) -> String,
) -> Vec<(String, String)> {
    let scrape = |nth: usize| {
        let total = |each: fn(&Interval) -> f64| -> f64 {
            (0..nth)
                .map(|idx| if idx < 10 { HEALTHY } else { later })
                .map(|it| it.requests * each(&it))
                .sum()
        };
        let timer = |name: &str, each| {
            format!(
                "vllm:{name}_seconds_sum{{model_name=\"m\"}} {}\nvllm:{name}_seconds_count{{model_name=\"m\"}} {}\n",
                total(each),
                total(|_| 1.0)
            )
        };
        let counter =
            |name: &str, each| format!("vllm:{name}_total{{model_name=\"m\"}} {}\n", total(each));
        let lines = [
            timer("e2e_request_latency", |it| it.queue + it.prefill + it.decode),
            timer("request_queue_time", |it| it.queue),
            timer("request_prefill_time", |it| it.prefill),
            timer("request_decode_time", |it| it.decode),
            counter("prefix_cache_queries", |_| 100.0),
            counter("prefix_cache_hits", |it| 100.0 * it.prefix_hit_rate),
            extra(nth),
        ];
        (format!("{folder}/{}000.prom", START_S + 10 * nth), lines.concat())
    };
    (0..=20).map(scrape).collect()
}

fn found(files: &[(String, String)]) -> Vec<String> {
    let files: Vec<_> = files.iter().map(|(name, text)| (name.as_str(), text.as_bytes())).collect();
    findings(&analyze(&[Folder::with(&files).path("")])["groups"][0])
}

fn nothing(_: usize) -> String {
    String::new()
}

#[test]
fn more_traffic_is_saturation_only_if_it_queues() {
    assert!(found(&scrapes("a", Interval { requests: 100.0, ..HEALTHY }, nothing)).is_empty());
    assert_eq!(
        found(&scrapes("a", Interval { requests: 100.0, queue: 4.0, ..HEALTHY }, nothing)),
        ["saturation in queue"]
    );
    assert!(
        found(&scrapes("a", Interval { decode: 3.0, queue: 9.0, ..HEALTHY }, nothing)).is_empty(),
        "that is slower work"
    );
}

#[test]
fn a_fall_in_prefix_hits_counts_if_prefill_grew() {
    assert_eq!(
        found(&scrapes("a", Interval { prefix_hit_rate: 0.1, prefill: 0.4, ..HEALTHY }, nothing)),
        ["cache_miss in prefill"]
    );
    assert!(found(&scrapes("a", Interval { prefix_hit_rate: 0.1, ..HEALTHY }, nothing)).is_empty());
}

#[test]
fn one_replica_is_slow_or_overloaded() {
    let fleet = |odd| {
        [scrapes("a", HEALTHY, nothing), scrapes("b", HEALTHY, nothing), scrapes("c", odd, nothing)]
            .concat()
    };
    assert!(found(&fleet(HEALTHY)).is_empty());
    assert_eq!(found(&fleet(Interval { decode: 2.5, ..HEALTHY })), ["slow_instance in decode"]);
    assert_eq!(
        found(&fleet(Interval { requests: 150.0, queue: 2.0, ..HEALTHY })),
        ["imbalance in queue"]
    );
}

#[test]
fn throttling_counts_if_the_model_slowed_meanwhile() {
    let gpu = |nth: usize| {
        let clock = if nth > 10 { 700 } else { 1980 };
        format!("DCGM_FI_DEV_SM_CLOCK{{gpu=\"0\"}} {clock}\nDCGM_FI_DEV_GPU_TEMP{{gpu=\"0\"}} 85\n")
    };
    let cpu = |nth: usize| {
        let series = |name, value| {
            format!("container_cpu_cfs_{name}_total{{pod=\"p\",container=\"c\"}} {value}\n")
        };
        series("periods", 100 * nth) + &series("throttled_periods", 60 * nth.saturating_sub(10))
    };
    let slow = Interval { decode: 2.0, ..HEALTHY };
    assert_eq!(found(&scrapes("a", slow, gpu)), ["gpu_throttle in decode"]);
    assert_eq!(found(&scrapes("a", slow, cpu)), ["cpu_throttle in decode"]);
    assert!(
        found(&scrapes("a", HEALTHY, gpu)).is_empty()
            && found(&scrapes("a", HEALTHY, cpu)).is_empty()
    );
}
