//! `tailsight whatif`.

use anyhow::Result;
use tailsight_model::{Change, ChangeKind};
use tailsight_sweep::{Objective, Objectives};
use tailsight_whatif as whatif;
use tailsight_whatif::Question;

use crate::arguments::{InputArgs, OutputArgs, SelectionArgs};
use crate::output;
use crate::reading::reading;

/// Predict what a change would buy, or find the best ones
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tailsight whatif traces.jsonl
  tailsight whatif traces.jsonl --buckets 32,128 --traffic 1.5
  tailsight whatif trace.json models/ranker/config.pbtxt --instances ranker=2
  tailsight whatif run1 --slo 'ttft.p95<1s'
  tailsight whatif traces.jsonl calibration.jsonl --max-batch 16")]
pub struct WhatIf {
    /// Correct one of today's settings, such as max-batch=8 or instances=MODEL=2
    #[arg(long, value_name = "SETTING=VALUE", value_parser = Change::parse_current)]
    current: Vec<Change>,
    /// Say whether this would hold, and search for a change that makes it hold: 'p99<200ms',
    /// 'ttft.p95<1s' or 'tpot.mean<40ms'. Repeat it for more
    #[arg(long, value_name = "OBJECTIVE", value_delimiter = ',')]
    slo: Vec<Objective>,
    /// The same seed gives the same answer
    #[arg(long, value_name = "N", default_value = "1")]
    seed: u64,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    changes: ChangeArgs,
    #[command(flatten)]
    selection: SelectionArgs,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Changes (they combine; with several queues, write MODEL=VALUE)")]
struct ChangeArgs {
    /// Batch inputs of like length together: the longest input of each bucket, such as 32,128
    #[arg(long, value_name = "EDGES", value_parser = change(ChangeKind::Buckets))]
    buckets: Vec<Change>,
    /// Serve these requests first, such as request.priority=interactive
    #[arg(long, value_name = "ATTR=VALUE", value_parser = change(ChangeKind::Priority))]
    priority: Option<Change>,
    /// The most requests in a batch; for an LLM server, its slots
    #[arg(long, value_name = "N", value_parser = change(ChangeKind::MaxBatch))]
    max_batch: Vec<Change>,
    /// How long a batch waits to fill, such as 5ms
    #[arg(long, value_name = "DURATION", value_parser = change(ChangeKind::Window))]
    window: Vec<Change>,
    /// The workers behind each queue, or the size of a pool
    #[arg(long, value_name = "N", value_parser = change(ChangeKind::Instances))]
    instances: Vec<Change>,
    /// Send each request to the replica with the fewest in flight
    #[arg(long)]
    balance: bool,
    /// Let requests join and leave a batch at each step; =false for static batching
    #[arg(long, value_name = "BOOL", value_parser = change(ChangeKind::Continuous))]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    continuous: Option<Change>,
    /// The tokens that the KV cache holds
    #[arg(long, value_name = "N", value_parser = change(ChangeKind::KvTokens))]
    kv_tokens: Vec<Change>,
    /// The most tokens of one step, so that longer prompts are prefilled in chunks; or none
    #[arg(long, value_name = "N", value_parser = change(ChangeKind::StepTokens))]
    step_tokens: Vec<Change>,
    /// Speculative decoding: the tokens drafted a step and the share accepted, such as 4,0.7
    #[arg(long, value_name = "DRAFT_TOKENS,ACCEPTANCE", value_parser = change(ChangeKind::Speculative))]
    speculative: Vec<Change>,
    /// Turn a request away when so many are waiting
    #[arg(long, value_name = "MAX_QUEUE", value_parser = change(ChangeKind::Admit))]
    admit: Vec<Change>,
    /// Make a stage so many times as fast, such as tokenize=2
    #[arg(long, value_name = "STAGE=FACTOR", value_parser = change(ChangeKind::Speedup))]
    speedup: Vec<Change>,
    /// Take a stage off the request's path
    #[arg(long, value_name = "STAGE", value_parser = change(ChangeKind::Remove))]
    remove: Vec<Change>,
    /// Give up on a stage after this long, and go on with a default
    #[arg(long, value_name = "STAGE=DURATION", value_parser = change(ChangeKind::Timeout))]
    timeout: Vec<Change>,
    /// Make a stage's repeated calls as one
    #[arg(long, value_name = "STAGE", value_parser = change(ChangeKind::BatchCalls))]
    batch_calls: Vec<Change>,
    /// Skip this share of a stage's calls, such as fetch=0.8
    #[arg(long, value_name = "STAGE=HIT_RATE", value_parser = change(ChangeKind::Cache))]
    cache: Vec<Change>,
    /// So many times the traffic, such as 1.5
    #[arg(long, value_name = "FACTOR", value_parser = change(ChangeKind::Traffic))]
    traffic: Option<Change>,
}

fn change(kind: ChangeKind) -> impl Fn(&str) -> Result<Change, String> + Clone {
    move |text| Change::parse(kind, text)
}

impl ChangeArgs {
    fn all(self) -> Vec<Change> {
        let [priority, continuous, traffic] =
            [self.priority, self.continuous, self.traffic].map(Vec::from_iter);
        let of_queues =
            [self.buckets, priority, self.max_batch, self.window, self.instances, self.admit];
        let balance =
            Vec::from_iter(self.balance.then(|| Change::new(tailsight_model::What::Balance)));
        let of_engines = [balance, continuous, self.kv_tokens, self.step_tokens, self.speculative];
        let of_stages = [self.speedup, self.remove, self.timeout, self.batch_calls, self.cache];
        Change::latest(
            [of_queues.concat(), of_engines.concat(), of_stages.concat(), traffic].concat(),
        )
    }
}

impl WhatIf {
    pub fn run(self) -> Result<()> {
        let (inputs, options) = (self.input.describe(), self.input.options(&self.selection));
        let (study, other_runs, configured) =
            reading(|watchers| inputs.open_to_replay(options, watchers))?;
        let question = Question {
            changes: self.changes.all(),
            configured,
            current: self.current,
            objectives: (!self.slo.is_empty()).then(|| Objectives::new(self.slo)),
            seed: self.seed,
        };
        let report = whatif::whatif(&study, &other_runs, &question)?;
        output::print(&report, &report.input, &self.output)
    }
}
