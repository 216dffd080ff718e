//! The metrics of real recordings, against their traces.

use serde_json::Value;

use crate::recordings::{trace_files, triton_runs};
use crate::support::*;

fn series_of(input: &str) -> Vec<Value> {
    let report = tailsight(&["metrics", input, "--json"]).json();
    assert_eq!(repairs(&report), [""; 0], "{input}");
    items(&report["series"]).to_vec()
}

#[test]
#[ignore = "needs ../shared"]
fn stage_means_from_tritons_counters_equal_those_from_its_traces() {
    let mut compared = 0;
    // A killed server's trace file lacks its last requests.
    for (run, ..) in triton_runs().into_iter().filter(|(run, ..)| !run.contains("killed")) {
        let traces = analyze(&[trace_files(&run), vec!["--by=version".to_owned()]].concat());
        for series in series_of(&format!("{run}/metrics")) {
            let [model, version] = ["model", "version"].map(|key| &series["labels"][key]);
            let groups = items(&traces["groups"])
                .iter()
                .filter(|group| group["labels"]["version"] == *version);
            for stage in items(&series["stages"]) {
                let name =
                    format!("{} {}", model.as_str().unwrap(), stage["name"].as_str().unwrap());
                let traced = groups
                    .clone()
                    .flat_map(|group| items(&group["stages"]))
                    .find(|traced| traced["name"] == name);
                // An ensemble has no stages of its own, and a cache hit's trace has no queue.
                let is_diluted = stage["kind"] == "queue" && series["cache_hit_rate"].is_number();
                let Some(traced) = traced.filter(|_| !is_diluted && stage["kind"] != "other")
                else {
                    continue;
                };
                let [counted, traced] =
                    [&stage["mean_ms"], &traced["duration_ms"]["mean"]].map(number);
                assert!(
                    (counted - traced).abs() <= (0.01 * traced).max(0.001),
                    "{run} {name}: {counted} and {traced}"
                );
                compared += 1;
            }
        }
    }
    assert_eq!(compared, 32 * 4 - 1, "four stages of 32 models, less the cached one's queue");
}

#[test]
#[ignore = "needs ../shared"]
fn complete_traces_are_found_complete_and_only_ensembles_are_called_so() {
    for (run, ..) in triton_runs().into_iter().filter(|(run, ..)| !run.contains("killed")) {
        let report = analyze(&[trace_files(&run), vec![format!("{run}/metrics")]].concat());
        for group in items(&report["groups"]) {
            assert_eq!(group["counters"]["verdict"], "complete", "{run}: {}", group["counters"]);
        }
        for series in series_of(&format!("{run}/metrics")) {
            let is_ensemble = series["labels"]["model"] == "pipeline";
            assert_eq!(scrapes::caveats(&series).contains("ensemble"), is_ensemble, "{run}");
            assert!(series["change"].is_null(), "{run}: {}", series["change"]);
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn traces_with_a_wall_clock_are_compared_only_while_there_were_scrapes() {
    let run = shared("recordings/triton/10_ensemble_otel");
    let scrapes = entries(&format!("{run}/metrics"));
    let report = analyze(&[&trace_files(&run), &scrapes[4..10]].concat());
    let (group, check) = (&report["groups"][0], &report["groups"][0]["counters"]);
    assert_eq!(check["verdict"], "complete", "{check}");
    assert!(number(&check["traced"]) < number(&group["requests"]) / 2.0);
}

#[test]
#[ignore = "needs ../shared"]
fn doubled_traffic_is_more_work() {
    let series = series_of(&shared("recordings/triton/08_traffic_doubles"));
    assert_eq!(series[0]["change"]["verdict"], "more_work");
}

#[test]
#[ignore = "needs ../shared"]
fn every_llm_servers_scrapes_give_figures() {
    let runs = ["vllm", "llama.cpp"]
        .map(|server| entries(&shared(&format!("recordings/llm/{server}"))))
        .concat();
    let mut inputs: Vec<_> = runs.iter().map(|run| format!("{run}/metrics")).collect();
    inputs.retain(|folder| std::path::Path::new(folder).exists());
    inputs.extend(
        entries(&shared("public/llm/metrics")).into_iter().filter(|file| !file.contains("dcgm")),
    );
    assert_eq!(inputs.len(), 23);
    for input in inputs {
        let series = &series_of(&input)[0];
        let means = [items(&series["stages"]), items(&series["latencies"])].concat();
        assert!(means.iter().any(|mean| mean["mean_ms"].as_f64() > Some(0.0)), "{input}");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn vllms_spans_and_counters_agree() {
    let runs = entries(&shared("recordings/llm/vllm"));
    for run in runs.iter().filter(|run| !run.ends_with("startup")) {
        let check = &analyze(&[run])["groups"][0]["counters"];
        assert_eq!(
            (&check["verdict"], &check["traced"]),
            (&"finished_only".into(), &check["counted"]),
            "{run}"
        );
        for mean in items(&check["means"]) {
            let counted = number(&mean["counted_ms"]);
            assert_close(&mean["traced_ms"], counted, 0.01 * counted);
        }
    }
}
