//! Scores the recordings of real servers whose cause is known.

use std::fs::{self, File};
use std::path::Path;

use anyhow::Result;
use flate2::read::GzDecoder;
use serde_json::Value;

use super::cause::Cause::{self, *};
use super::judge::{self, Answer, Place};

/// Which of a recording's files are given to `analyze`.
#[derive(Clone, Copy)]
enum Input {
    Whole,
    MetricsAlone,
    /// One Triton trace in ten, with the metrics.
    Thinned,
}

/// A folder, its input, its cause, and its right stages. No stages means any.
type Recording = (&'static str, Input, Option<Cause>, &'static [&'static str]);

const RECORDINGS: &[Recording] = {
    use Input::*;
    &[
        ("pipelines/embed-fifo", Whole, Some(Padding), &["forward", "queue"]),
        ("pipelines/embed-fifo-again", Whole, Some(Padding), &["forward", "queue"]),
        ("pipelines/fraud-slow-key", Whole, Some(FanoutStraggler), &["GET"]),
        ("triton/01_healthy", Whole, None, &[]),
        ("triton/02_queue_bursts", Whole, Some(Saturation), &["ranker queue"]),
        ("triton/02_queue_bursts", Thinned, Some(Saturation), &["ranker queue"]),
        ("triton/05_response_cache", Whole, Some(CacheMiss), &["embedder compute_infer"]),
        (
            "triton/06_versions_restart",
            Whole,
            Some(SlowInstance),
            &["sentiment compute_infer", "sentiment queue"],
        ),
        ("triton/13_grpc_failures_client_batches", Whole, Some(Saturation), &[]),
        ("llm/vllm/kv-preemption", Whole, Some(KvPreemption), &["decode"]),
        ("llm/vllm/kv-preemption", MetricsAlone, Some(KvPreemption), &[]),
        ("llm/vllm/kv-roomy", Whole, None, &[]),
        ("llm/vllm/baseline", Whole, None, &[]),
        ("llm/vllm/embed-mixed", Whole, Some(HeadOfLine), &["before queue", "prefill"]),
        ("llm/vllm/load-seqs2", Whole, Some(Saturation), &["queue"]),
        ("llm/vllm/prefix-cache", Whole, Some(CacheMiss), &["prefill"]),
        ("llm/llama.cpp/baseline", Whole, None, &[]),
        ("llm/llama.cpp/overload-slots1", Whole, Some(Saturation), &[]),
        ("llm/llama.cpp/overload-slots4", Whole, Some(Saturation), &[]),
        ("llm/llama.cpp/prefix-cache", Whole, Some(CacheMiss), &[]),
        ("llm/ollama/cold-start", Whole, Some(ColdStart), &[]),
    ]
};

pub fn report(binary: &Path, root: &Path) -> Result<()> {
    println!("\nReal recordings");
    let mut n_right = 0;
    for &(name, input, cause, stages) in RECORDINGS {
        let (folder, scratch) = (root.join(name), tempfile::tempdir()?);
        let (inputs, note) = match input {
            Input::Whole => (vec![folder], ""),
            Input::MetricsAlone => (vec![folder.join("metrics")], ", metrics alone"),
            Input::Thinned => {
                let thinned = scratch.path().join("trace.json");
                let original = GzDecoder::new(File::open(folder.join("trace.json.gz"))?);
                let records = one_trace_in_ten(serde_json::from_reader(original)?);
                fs::write(&thinned, serde_json::to_vec(&records)?)?;
                (vec![thinned, folder.join("metrics")], ", one trace in ten")
            }
        };
        let mut places: Vec<_> = stages.iter().copied().map(Place::Named).collect();
        places.extend(stages.is_empty().then_some(Place::Anywhere));
        let answer = cause.map(|cause| Answer { cause, places });
        let (is_right, said) = match judge::analyze(binary, &inputs, None) {
            Ok(groups) => (groups[0].gives(answer.as_slice()), groups[0].said()),
            Err(error) => (false, format!("{error:#}")),
        };
        n_right += usize::from(is_right);
        let truth = answer.map_or("nothing".to_owned(), |answer| answer.to_string());
        match is_right {
            true => println!("right {name}{note}: {said}"),
            false => println!("miss  {name}{note}: is {truth}; said {said}"),
        }
    }
    println!("{n_right} of {} right", RECORDINGS.len());
    Ok(())
}

/// Triton spreads a trace over many records, which share its id.
fn one_trace_in_ten(mut records: Vec<Value>) -> Vec<Value> {
    records.retain(|record| record["id"].as_u64().is_some_and(|id| id.is_multiple_of(10)));
    records
}
