//! `whatif` against real LLM servers: pairs of runs with one setting changed, and runs on GPUs.

use std::path::{Path, PathBuf};

use serde_json::Value;
use tailsight_analysis::{Options, Study};
use tailsight_formats::ReadOptions;
use tailsight_model::Change;
use tailsight_report::number::{duration, figure};
use tailsight_report::{Baseline, SettingSource};
use tailsight_whatif::hold_out;

use crate::support::{entries, number, shared, tailsight};
use crate::whatif_llm::setting;

fn whatif(run: &str, flags: &str) -> Value {
    let input = shared(&format!("recordings/llm/{run}"));
    let flags: Vec<&str> = flags.split_whitespace().collect();
    tailsight(&[&["whatif", &input, "--json"], &flags[..]].concat()).json()
}

/// Two runs, each with the flags that lead to the other.
const PAIRS: [[(&str, &str); 2]; 6] = [
    [("vllm/load-seqs2", "--max-batch 8"), ("vllm/load-seqs8", "--max-batch 2")],
    [("vllm/kv-roomy", "--kv-tokens 832"), ("vllm/kv-preemption", "--kv-tokens 10000")],
    [("vllm/spec-off", "--speculative 4,0.85"), ("vllm/spec-ngram", "--speculative none")],
    [("llama.cpp/load-slots1", "--max-batch 4"), ("llama.cpp/load-slots4", "--max-batch 1")],
    [
        ("llama.cpp/overload-slots1", "--max-batch 4"),
        ("llama.cpp/overload-slots4", "--max-batch 1"),
    ],
    [("llama.cpp/spec-off", "--speculative 4,0.9"), ("llama.cpp/spec-ngram", "--speculative none")],
];

/// With `--nocapture`, prints the rows that docs/figures.md summarises.
#[test]
#[ignore = "needs ../shared"]
fn each_run_of_a_pair_predicts_the_other() {
    let (mut errors, mut inside) = (Vec::new(), 0);
    for pair in PAIRS {
        let reports = pair.map(|(run, flags)| whatif(run, flags));
        for (from, to) in [(0, 1), (1, 0)] {
            let prediction = &reports[from]["predictions"][0];
            let cells = ["p50", "p99"].map(|rank| {
                let [before, real] = [from, to]
                    .map(|run| number(&reports[run]["baseline"]["measured_ms"][rank]) / 1e3);
                let predicted = number(&prediction["latency_ms"][rank]) / 1e3;
                let [low, high] =
                    [0, 1].map(|end| number(&prediction["interval_ms"][rank][end]) / 1e3);
                errors.push((predicted / real - 1.0).abs());
                inside += usize::from((low..=high).contains(&real));
                format!("{before:.1} | {predicted:.1} ({low:.1}-{high:.1}) | {real:.1}")
            });
            let mark = if prediction["calibration"].is_null() { "" } else { " (marked)" };
            println!("| {} | `{}`{mark} | {} |", pair[from].0, pair[from].1, cells.join(" | "));
        }
    }
    errors.sort_by(f64::total_cmp);
    let median = errors[errors.len() / 2];
    println!("median error {median:.3}; {inside} of {} inside their ranges", errors.len());
    // Single short runs on an unsteady machine, most of them marked as guesses: the ranges must hold.
    assert!(inside * 10 >= errors.len() * 8);
}

#[test]
#[ignore = "needs ../shared"]
fn the_settings_of_real_servers_are_found() {
    let found = |run, name| setting(&whatif(run, "--traffic 1"), name);
    assert_eq!(found("vllm/load-seqs2", "max-batch"), "2 (inferred)");
    assert_eq!(found("vllm/load-seqs8", "max-batch"), "7 (lower_bound)");
    assert_eq!(found("llama.cpp/load-slots4", "max-batch"), "4 (inferred)");
    assert_eq!(found("ollama/queue", "max-batch"), "1 (inferred)");
    assert_eq!(found("llama.cpp/spec-ngram", "speculative"), "4,0.9 (inferred)");
    assert_eq!(found("vllm/kv-preemption", "kv-tokens"), "832 (config)");
    // Without the scrapes, nothing shows that the cache was ever full.
    assert_eq!(found("vllm/kv-preemption/otlp", "kv-tokens"), "1054 (lower_bound)");
}

#[test]
#[ignore = "needs ../shared"]
fn the_sequences_that_fill_a_kv_cache_are_not_taken_for_a_limit() {
    let input = shared("cases/llm/vllm-kv-preemption");
    let report = tailsight(&["whatif", &input, "--kv-tokens", "8000", "--json"]).json();
    assert_eq!(setting(&report, "max-batch"), "5 (lower_bound)");
    let today = number(&report["baseline"]["ttft"]["measured_ms"]["p99"]);
    assert!(number(&report["predictions"][0]["ttft"]["predicted_ms"]["p99"]) < 0.5 * today);
}

#[test]
#[ignore = "needs ../shared"]
fn smaller_steps_shorten_a_stall() {
    let prediction = &whatif("vllm/prefill-stall", "--step-tokens 64")["predictions"][0];
    let [before, after] = [0, 1].map(|it| number(&prediction["longest_stall_ms"][it]));
    assert!(after < before / 2.0, "{prediction:#}");
    assert_eq!(prediction["server_settings"][0]["setting"], "--max-num-batched-tokens 64");
}

/// Prints a row of the table, and gives the errors of p50 and p99 for latency, TTFT and time per token.
fn held_out(folder: &str, file: &str, current: &[&str]) -> Vec<f64> {
    let path: PathBuf = [folder, file].iter().collect();
    let recording = tailsight_formats::load(&[path], &ReadOptions::default(), &()).unwrap();
    let study = Study::new(recording, Options::default()).unwrap();
    let changes: Vec<Change> =
        current.iter().map(|it| Change::parse_current(it).unwrap()).collect();
    let (today, Baseline { latency, ttft, time_per_token, .. }) =
        hold_out(&study, &changes).unwrap();
    let limits =
        today[0].settings.iter().filter(|it| ["max-batch", "kv-tokens"].contains(&&*it.name));
    let mut cells = Vec::from_iter(limits.map(|it| match it.source {
        SettingSource::LowerBound => format!("≥ {}", it.value),
        SettingSource::Flag => format!("{} (given)", it.value),
        _ => it.value.clone(),
    }));
    let mut errors = Vec::new();
    for fidelity in [latency, ttft.unwrap(), time_per_token.unwrap()] {
        let (measured, error) = (fidelity.measured_ms, fidelity.error.unwrap());
        for (measured, error) in [(measured.p50, error.p50), (measured.p99, error.p99)] {
            let measured =
                if measured < 1000.0 { duration(measured) } else { figure(measured / 1e3) + " s" };
            cells.push(format!("{:+.1}% of {measured}", 100.0 * error));
            errors.push(error.abs());
        }
    }
    println!("| {} | {} |", Path::new(folder).file_name().unwrap().display(), cells.join(" | "));
    errors
}

/// With `--nocapture`, prints the rows that docs/figures.md summarises.
#[test]
#[ignore = "needs ../shared"]
fn the_first_half_of_a_gpu_run_predicts_the_second() {
    let mut rows = Vec::new();
    for (kind, file) in
        [("engine-timestamps", "requests.jsonl"), ("otel-traces", "traces.jsonl.gz")]
    {
        let folders = entries(&shared(&format!("public/llm/{kind}")));
        rows.extend(folders.iter().map(|folder| held_out(folder, file, &[])));
    }
    assert_eq!(rows.len(), 8);
    for column in 0..6 {
        let mut errors: Vec<f64> = rows.iter().map(|row| row[column]).collect();
        errors.sort_by(f64::total_cmp);
        let median = errors[3].midpoint(errors[4]);
        println!("median error of column {column}: {:.1}%", 100.0 * median);
        assert!(median < 0.05 && (column > 1 || errors[7] < 0.08), "{column}: {errors:?}");
    }
    // Its first half never fills the slots.
    let folder = shared("public/llm/engine-timestamps/RTXPRO6000-Qwen3-30B-A3B-Instruct-2507");
    let errors = held_out(&folder, "requests.jsonl", &["max-batch=256"]);
    assert!(errors.iter().all(|&error| error < 0.25), "{errors:?}");
}
