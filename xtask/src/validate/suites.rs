//! The servers, their workloads, and the changes that are made to them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use super::Bench;
use crate::process;

const TRITON_MODEL: &str = include_str!("batch_model.py");

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Suite {
    Embedding,
    Triton,
    Llama,
}

pub struct Setup {
    pub name: &'static str,
    /// What `whatif` is asked; empty for the baseline, which comes first.
    pub change: &'static str,
    /// What the server is told: flags, or for Triton the batch size, delay and instances.
    pub server: &'static str,
}

const fn setup(name: &'static str, change: &'static str, server: &'static str) -> Setup {
    Setup { name, change, server }
}

const EMBEDDING: &[Setup] = &[
    setup("baseline", "", "--max-batch 8 --window 20ms"),
    setup("buckets", "--buckets 32,128", "--max-batch 8 --window 20ms --buckets 32,128"),
    setup(
        "priority",
        "--priority request.priority=interactive",
        "--max-batch 8 --window 20ms --policy priority",
    ),
    setup("window-5", "--window 5ms", "--max-batch 8 --window 5ms"),
    setup(
        "buckets-window-0",
        "--buckets 32 --window 0ms",
        "--max-batch 8 --window 0ms --buckets 32",
    ),
];
const TRITON: &[Setup] = &[
    setup("baseline", "", "4 2000 1"),
    setup("batch-2", "--max-batch 2", "2 2000 1"),
    setup("batch-8", "--max-batch 8", "8 2000 1"),
    setup("delay-0", "--window 0ms", "4 0 1"),
    setup("delay-20", "--window 20ms", "4 20000 1"),
    setup("instances-2", "--instances 2", "4 2000 2"),
];
const LLAMA: &[Setup] = &[
    setup("baseline", "", "--parallel 2"),
    setup("slots-1", "--max-batch 1", "--parallel 1"),
    setup("slots-4", "--max-batch 4", "--parallel 4"),
    setup("static", "--continuous=false", "--parallel 2 --no-cont-batching"),
    setup(
        "speculation",
        "--speculative 4,0.9",
        "--parallel 2 --spec-type ngram-simple --spec-ngram-simple-size-n 3 --spec-ngram-simple-size-m 4",
    ),
];

impl Suite {
    pub fn name(self) -> &'static str {
        ["embedding", "triton", "llama"][self as usize]
    }

    pub fn setups(self) -> &'static [Setup] {
        [EMBEDDING, TRITON, LLAMA][self as usize]
    }

    /// A page that answers 200 once the server is ready.
    pub fn ready_path(self) -> &'static str {
        ["/health", "/v2/health/ready", "/health"][self as usize]
    }

    /// What `analyze` and `whatif` read of a run, without its warm-up.
    pub fn inputs(self, run: &Path) -> Vec<String> {
        let path = |name: &str| run.join(name).display().to_string();
        match self {
            Suite::Llama => vec![path("load")],
            _ => vec![path("traces.json"), "--from".to_owned(), "1s".to_owned()],
        }
    }

    /// Of a run that checks a prediction, so that its p99 is not its slowest request.
    pub fn seconds(self) -> u32 {
        [50, 20, 90][self as usize]
    }

    /// The arguments of `tailsight load`. Its default seed gives every run the same arrivals.
    pub fn workload(self, address: &str, seconds: u32, run: &Path) -> Result<Vec<String>> {
        let (path, flags) = match self {
            Suite::Embedding => (
                "/v1/embeddings",
                "--rate 20 --input-tokens 8-16=96%,140-250=4% \
                 --priority interactive=80%,background=20%",
            ),
            Suite::Triton => ("/v2/models/ranker/infer", "--rate 90"),
            Suite::Llama => ("/v1/completions", "--rate 2.4 --warm-up 1s"),
        };
        let mut words = vec![format!("http://{address}{path}")];
        words.extend(flags.split_whitespace().map(str::to_owned));
        words.extend(["--duration".to_owned(), format!("{seconds}s")]);
        if self == Suite::Llama {
            fs::write(run.join("bodies.jsonl"), repetitive_prompts())?;
            words.extend(["--bodies".to_owned(), run.join("bodies.jsonl").display().to_string()]);
        }
        Ok(words)
    }

    /// `told` is as in [`Setup::server`]. It and `port` may hold the placeholders of `tune`.
    pub fn server(self, bench: &Bench, told: &str, port: &str, run: &Path) -> Result<Command> {
        let (traces, flags) = (run.join("traces.json"), told.split(' '));
        let mut command;
        match self {
            Suite::Embedding => {
                command = Command::new(&bench.embedding_server);
                command.args(flags).args(["--listen", &format!("127.0.0.1:{port}")]);
                command
                    .arg("--model")
                    .arg(installed("embedding/model"))
                    .arg("--traces")
                    .arg(traces);
            }
            Suite::Triton => {
                write_triton_model(&run.join("models/ranker"), &Vec::from_iter(flags))?;
                command = Command::new(installed("triton/bin/tritonserver"));
                // The Python backend finds numpy through the first python3 on PATH.
                let path = std::env::var_os("PATH").unwrap_or_default();
                let path =
                    [installed("python/bin")].into_iter().chain(std::env::split_paths(&path));
                let libraries = ["python-libs", "triton-libs"].map(installed);
                command.env("PATH", std::env::join_paths(path)?);
                command.env("LD_LIBRARY_PATH", std::env::join_paths(libraries)?);
                command.arg("--model-repository").arg(run.join("models"));
                command.arg("--backend-directory").arg(installed("triton/backends"));
                command.args([
                    "--allow-metrics=false",
                    "--allow-grpc=false",
                    "--disable-auto-complete-config",
                ]);
                command.args(["--http-address=127.0.0.1", &format!("--http-port={port}")]);
                for setting in
                    ["level=TIMESTAMPS", "rate=1", &format!("triton,file={}", traces.display())]
                {
                    command.args(["--trace-config", setting]);
                }
            }
            Suite::Llama => {
                command = Command::new(installed("llama/bin/llama-server"));
                command.arg("--model").arg(installed("llama/smol.gguf")).args(flags);
                command.args(["--offline", "--threads", "1", "--ctx-size", "2048"]);
                command.args(["--host", "127.0.0.1", "--port", port]);
            }
        }
        Ok(command)
    }
}

fn installed(path: &str) -> PathBuf {
    process::repository_root().join("target/servers").join(path)
}

fn write_triton_model(folder: &Path, settings: &[&str]) -> Result<()> {
    let [batch, delay, instances] = <[&str; 3]>::try_from(settings)?;
    let config = format!(
        r#"backend: "python" max_batch_size: {batch}
        input {{ name: "IN" data_type: TYPE_FP32 dims: 8 }}
        output {{ name: "OUT" data_type: TYPE_FP32 dims: 8 }}
        dynamic_batching {{ max_queue_delay_microseconds: {delay} }}
        instance_group {{ kind: KIND_CPU count: {instances} }}"#
    );
    fs::create_dir_all(folder.join("1"))?;
    fs::write(folder.join("config.pbtxt"), config)?;
    Ok(fs::write(folder.join("1/model.py"), TRITON_MODEL)?)
}

/// A model carries a repeated phrase on, so that drafts from n-grams have a chance.
fn repetitive_prompts() -> String {
    let body = |nth: usize| {
        let prompt = "red green blue yellow ".repeat(2);
        let body = json!({
            "prompt": prompt.trim_end(), "max_tokens": 3 + nth * 5 % 7, "temperature": 0,
            "ignore_eos": true, "cache_prompt": false, "stream": true,
            "stream_options": {"include_usage": true},
        });
        format!("{body}\n")
    };
    (0..7).map(body).collect()
}
