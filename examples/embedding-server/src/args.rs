//! The command line.

use std::net::SocketAddr;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum, value_parser};
use tailsight_batching::Policy;

use crate::model::MAX_TOKENS;

const EXAMPLES: &str = "\
Examples:
  embedding-server --traces fifo.jsonl
  embedding-server --policy buckets --buckets 32,128 --traces buckets.jsonl
  embedding-server --policy priority,token-budget --token-budget 512 --max-queue 100";

/// Serves all-MiniLM-L6-v2 at POST /v1/embeddings, in batches, and traces every request.
#[derive(Parser)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// How requests are batched; several, separated by commas, combine
    #[arg(long, value_delimiter = ',', default_value = "fifo")]
    policy: Vec<PolicyName>,
    /// The most inputs in a batch
    #[arg(long, value_name = "N", default_value = "8")]
    max_batch: NonZeroU32,
    /// How long a batch waits to fill
    #[arg(long, value_name = "TIME", default_value = "20ms", value_parser = duration)]
    window: Duration,
    /// The upper bounds of the length buckets, in tokens. Implies that policy [default: 32,128]
    #[arg(long, value_name = "TOKENS", value_delimiter = ',')]
    buckets: Option<Vec<u32>>,
    /// The most tokens in a batch, padding included. Implies that policy [default: 256]
    #[arg(long, value_name = "TOKENS", value_parser = value_parser!(u64).range(u64::from(MAX_TOKENS)..))]
    token_budget: Option<u64>,
    /// Answer 429 when this many inputs are waiting
    #[arg(long, value_name = "N", default_value = "4096")]
    max_queue: NonZeroUsize,
    /// Answer 503 to a request that has queued for this long
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub queue_timeout: Option<Duration>,
    /// Model threads, each of which uses one core
    #[arg(long, value_name = "N", default_value = "1", value_parser = value_parser!(u16).range(1..=256))]
    pub workers: u16,
    /// With port 0 the system chooses. The address is printed when the server is ready
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
    pub listen: SocketAddr,
    /// The traces are appended here, as OTLP JSON lines
    #[arg(long, value_name = "FILE", default_value = "traces.jsonl")]
    pub traces: PathBuf,
    /// A folder with config.json, tokenizer.json and model.safetensors [default: downloaded once
    /// from HF_ENDPOINT or the Hugging Face hub]
    #[arg(long, value_name = "FOLDER")]
    pub model: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum PolicyName {
    /// First come, first served
    Fifo,
    /// Only inputs of like length share a batch
    #[value(alias = "bucket")]
    Buckets,
    /// Requests with the header `x-priority: background` give way
    Priority,
    /// A batch's padded tokens are capped
    TokenBudget,
}

impl Args {
    pub fn policy(&self) -> Policy {
        let is_on = |name| self.policy.contains(&name);
        let buckets = is_on(PolicyName::Buckets).then(|| vec![32, 128]);
        let budget = is_on(PolicyName::TokenBudget).then_some(MAX_TOKENS.into());
        Policy::new(self.max_batch.get(), self.window)
            .buckets(self.buckets.clone().or(buckets).unwrap_or_default())
            .token_budget(self.token_budget.or(budget).unwrap_or(u64::MAX))
            .priorities(if is_on(PolicyName::Priority) { 2 } else { 1 })
            .max_queue(self.max_queue.get())
    }
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    [("us", 1e-6), ("ms", 1e-3), ("s", 1.0)]
        .into_iter()
        .find_map(|(unit, seconds)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * seconds))
        .or((text == "0").then_some(0.0))
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("expected a time such as 500us, 5ms or 2s")
}
