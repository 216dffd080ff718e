//! Findings on real recordings whose causes are known.

use std::io::Read;

use serde_json::Value;

use crate::recordings::{trace_files, triton_runs};
use crate::support::{findings, *};

fn group(inputs: &[&str]) -> Value {
    let inputs: Vec<String> =
        inputs.iter().map(|input| shared(&format!("recordings/{input}"))).collect();
    analyze(&inputs)["groups"][0].clone()
}

#[test]
#[ignore = "needs ../shared"]
fn each_recording_gets_its_cause() {
    /// The first finding, and a detail of its summary.
    type Expected = Option<(&'static str, &'static str)>;
    let cases: &[(&[&str], Expected)] = &[
        (&["pipelines/embed-fifo"], Some(("padding in forward", "31% of all computed tokens"))),
        (&["pipelines/fraud-slow-key"], Some(("fanout_straggler in GET", "feature.key=f17"))),
        (&["triton/01_healthy"], None),
        (
            &["triton/02_queue_bursts/trace.json.gz"],
            Some(("saturation in ranker queue", "in bursts")),
        ),
        (&["triton/05_response_cache"], Some(("cache_miss in embedder compute_infer", "30%"))),
        (
            &["triton/06_versions_restart"],
            Some(("slow_instance in sentiment compute_infer", "version=2")),
        ),
        (
            &["triton/13_grpc_failures_client_batches"],
            Some(("saturation in scorer queue (timed out)", "ordinary")),
        ),
        (
            &["llm/vllm/kv-preemption/otlp", "llm/vllm/kv-preemption/metrics"],
            Some(("kv_preemption in decode", "2 preemptions")),
        ),
        (&["llm/vllm/kv-preemption/metrics"], Some(("kv_preemption in decode", "2 preemptions"))),
        (&["llm/vllm/kv-roomy"], None),
        (&["llm/vllm/kv-roomy/metrics"], None),
        (&["llm/vllm/embed-mixed/otlp"], Some(("head_of_line in before queue", "222 tokens"))),
    ];
    for (inputs, expected) in cases {
        let group = group(inputs);
        assert_eq!(
            findings(&group).first().map(String::as_str),
            expected.map(|(finding, _)| finding),
            "{inputs:?}"
        );
        if let Some((_, detail)) = expected {
            assert_contains(group["findings"][0]["summary"].as_str().unwrap(), detail);
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn batches_and_padding_equal_the_truth() {
    for run in ["embed-fifo", "embed-bucket", "embed-priority"] {
        let truth = read_json(&shared(&format!("recordings/pipelines/{run}/truth.json")));
        let workers = &group(&[&format!("pipelines/{run}")])["workers"][0];
        assert_eq!(workers["batches"]["count"], truth["batches"], "{run}");
        assert_close(&workers["batches"]["padding_share"], number(&truth["padding_share"]), 0.0001);
    }
    let mut compared = 0;
    for (run, figures, _) in triton_runs() {
        let report = analyze(&trace_files(&run));
        let batched = items(&report["groups"]).iter().flat_map(|group| items(&group["workers"]));
        for workers in batched.filter(|workers| workers["batches"].is_object()) {
            let model = workers["stage"].as_str().unwrap().split(' ').next().unwrap();
            let sizes = items(&workers["batches"]["sizes"])
                .iter()
                .map(|size| (size["size"].to_string(), size["batches"].clone()));
            let truth = &figures["trace"]["executions_by_requests_sharing_compute_start"]
                [format!("{model}:1")];
            assert_eq!(&Value::Object(sizes.collect()), truth, "{run}");
            compared += 1;
        }
    }
    assert!(compared >= 4, "only {compared} batched models");
}

#[test]
#[ignore = "needs ../shared"]
fn one_trace_in_ten_needs_the_counters_to_show_saturation() {
    let run = shared("recordings/triton/02_queue_bursts");
    let mut text = String::new();
    flate2::read::GzDecoder::new(std::fs::File::open(format!("{run}/trace.json.gz")).unwrap())
        .read_to_string(&mut text)
        .unwrap();
    let mut records: Vec<Value> = serde_json::from_str(&text).unwrap();
    records.retain(|record| record["id"].as_u64().unwrap() % 10 == 0);
    let thinned = Folder::with(&[("trace.json", Value::from(records).to_string().as_bytes())]);

    let with_counters = &analyze(&[thinned.path(""), format!("{run}/metrics")])["groups"][0];
    assert_eq!(findings(with_counters), ["saturation in ranker queue"]);
    assert!(items(&with_counters["workers"]).is_empty());
    assert!(findings(&analyze(&[thinned.path("")])["groups"][0]).is_empty());
}
