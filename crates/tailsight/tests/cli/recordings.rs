//! Real recordings, against figures that were computed apart from the product.

use serde_json::Value;

use crate::support::*;

/// The trace files of a run, and nothing else of its folder.
pub fn trace_files(run: &str) -> Vec<String> {
    let is_trace = |path: &String| {
        path.rsplit('/').next().is_some_and(|name| name.starts_with("trace") || name == "otlp")
    };
    entries(run).into_iter().filter(is_trace).collect()
}

/// Each run of Triton with its figures, and the answer expected of it.
pub fn triton_runs() -> Vec<(String, Value, Value)> {
    let mut runs = Vec::new();
    for scenario in entries(&shared("recordings/triton")) {
        let truth = read_json(&format!("{scenario}/truth.json"));
        if truth["figures"].is_object() {
            runs.push((scenario.clone(), truth["figures"].clone(), truth["expected"].clone()));
        }
        for half in ["before", "after"].into_iter().filter(|half| truth[half].is_object()) {
            runs.push((format!("{scenario}/{half}"), truth[half]["figures"].clone(), Value::Null));
        }
    }
    assert_eq!(runs.len(), 18);
    runs
}

#[test]
#[ignore = "needs ../shared"]
fn triton_counts_and_percentiles_equal_the_truth() {
    for (run, figures, _) in triton_runs() {
        let report = analyze(&trace_files(&run));
        let per_version = figures["trace"]["stages"].as_object().unwrap();
        let roots: Vec<_> =
            per_version.iter().filter(|(_, stages)| stages["end_to_end"].is_object()).collect();
        let is_pooled = roots.iter().any(|(model, _)| !model.ends_with(":1"));
        assert_eq!(
            items(&report["groups"]).len(),
            if is_pooled { 1 } else { roots.len() },
            "{run}"
        );
        for (model, stages) in roots {
            let truth =
                if is_pooled { &figures["trace"]["end_to_end"] } else { &stages["end_to_end"] };
            let group = named(&report["groups"], model.split(':').next().unwrap());
            assert_eq!(group["requests"], truth["n"], "{run} {model}");
            for percentile in ["p50", "p99"] {
                assert_eq!(
                    group["latency_ms"][percentile], truth[percentile],
                    "{run} {model} {percentile}"
                );
            }
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn the_expected_triton_stage_tops_its_group_and_decoys_are_not_blamed() {
    let mut checked = 0;
    for (run, _, expected) in triton_runs() {
        let (Some(model), Some(stage)) = (expected["model"].as_str(), expected["stage"].as_str())
        else {
            continue;
        };
        let phase = match stage {
            "queue_without_compute" => "queue (timed out)",
            "after_compute" => "wait after COMPUTE_END",
            "frontend_in" => "frontend before REQUEST_START",
            same => same,
        };
        let report = analyze(&trace_files(&run));
        let culprit = format!("{model} {phase}");
        let group = items(&report["groups"])
            .iter()
            .find(|group| names(&group["stages"]).contains(&culprit.as_str()));
        let group = group.unwrap_or_else(|| panic!("{run} has no {culprit}"));
        assert_eq!(group["stages"][0]["name"], culprit, "{run}");
        if let Some(decoy) = expected["decoy"].as_str() {
            let decoy = named(&group["stages"], &format!("{decoy} compute_infer"));
            assert!(
                number(&decoy["tail_excess_ms"]) < 0.01 * number(&group["tail_excess_ms"]),
                "{run}"
            );
            assert!(
                number(&decoy["if_fixed_ms"]) > 0.98 * number(&group["latency_ms"]["p99"]),
                "{run}"
            );
        }
        checked += 1;
    }
    assert_eq!(checked, 13);
}

#[test]
#[ignore = "needs ../shared"]
fn tritons_edge_cases_read() {
    let cases = [
        ("odd_requests.json", 4),
        ("unknown_model.json", 2),
        ("bad_shape_log_frequency.json.0", 2),
        ("quote_in_request_id.json", 3),
        ("sampled.json", 3),
    ];
    for (file, requests) in cases {
        let report = analyze(&[shared(&format!("recordings/triton/15_edge_cases/{file}"))]);
        assert_eq!(report["input"]["requests"], requests, "{file}");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn two_triton_servers_with_colliding_ids_stay_apart() {
    let pods = ["01_healthy", "11a_killed_unterminated"]
        .map(|run| shared(&format!("recordings/triton/{run}/trace.json.gz")));
    let count =
        |files: &[String]| number(&named(&analyze(files)["groups"], "classifier")["requests"]);
    assert_eq!(count(&pods), count(&pods[..1]) + count(&pods[1..]));
}

#[test]
#[ignore = "needs ../shared"]
fn pipeline_percentiles_equal_the_truth() {
    let runs = entries(&shared("recordings/pipelines"));
    assert_eq!(runs.len(), 5);
    for run in runs {
        let truth = read_json(&format!("{run}/truth.json"));
        let group = &analyze(&trace_files(&run))["groups"][0];
        assert_eq!(group["requests"], truth["requests"]);
        for percentile in ["p50", "p95", "p99"] {
            assert_close(
                &group["latency_ms"][percentile],
                number(&truth["latency_ms"][percentile]),
                0.00051,
            );
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn one_slow_read_in_forty_is_the_tail() {
    let group = &analyze(&trace_files(&shared("recordings/pipelines/fraud-slow-key")))["groups"][0];
    assert_eq!(
        (&group["stages"][0]["name"], &group["stages"][0]["kind"]),
        (&"GET".into(), &"feature_fetch".into())
    );
    assert_close(&named(&group["stages"], "feature_fetch")["duration_ms"]["p99"], 131.327, 0.00051);
}
