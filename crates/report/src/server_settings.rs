//! How each server spells a change that `whatif` predicts.

use tailsight_model::ChangeKind::{self, *};
use tailsight_model::What;
use tailsight_model::time::MICROSECOND;

use crate::ServerSetting;

/// The change, the server, and its setting. `{}` is the change's value, and `{us}` that in microseconds.
type Spelling = (ChangeKind, &'static str, &'static str);

const LIBRARY: &str = "tailsight-batching";
const FOR_BATCHES: &[Spelling] = &[
    (MaxBatch, "Triton", "max_batch_size: {}, with dynamic_batching { }"),
    (Window, "Triton", "dynamic_batching { max_queue_delay_microseconds: {us} }"),
    (Instances, "Triton", "instance_group [{ count: {} }]"),
    (Admit, "Triton", "dynamic_batching { default_queue_policy { max_queue_size: {} } }"),
    (Cache, "Triton", "response_cache { enable: true }, and start it with --cache-config"),
    (
        Priority,
        "Triton",
        "dynamic_batching { priority_levels: 2 default_priority_level: 2 }, and send priority 1 where {}",
    ),
    (Buckets, "Triton", "no setting; route to a copy of the model for each bucket"),
    (MaxBatch, LIBRARY, "Policy::new({}, window)"),
    (Window, LIBRARY, "Policy::new(max_batch, Duration::from_micros({us}))"),
    (Buckets, LIBRARY, ".buckets([{}])"),
    (Priority, LIBRARY, ".priorities(2), with Job::priority(0) where {} and 1 elsewhere"),
    (Admit, LIBRARY, ".max_queue({})"),
];
/// `{count}` is the first of two values, and `{blocks}` the value in vLLM's blocks of 16 tokens.
const FOR_TOKENS: &[Spelling] = &[
    (MaxBatch, "vLLM", "--max-num-seqs {}"),
    (StepTokens, "vLLM", "--max-num-batched-tokens {}"),
    (Instances, "vLLM", "--data-parallel-size {}, or as many servers"),
    (
        KvTokens,
        "vLLM",
        "--gpu-memory-utilization, --kv-cache-dtype fp8, or --num-gpu-blocks-override {blocks}",
    ),
    (
        Speculative,
        "vLLM",
        r#"--speculative-config '{"method": "ngram", "num_speculative_tokens": {count}}', or a draft model"#,
    ),
    (
        Priority,
        "vLLM",
        "--scheduling-policy priority, and send priority 0 where {} and 1 elsewhere",
    ),
    (Cache, "vLLM", "--enable-prefix-caching, with what prompts share put first"),
    (MaxBatch, "llama.cpp", "--parallel {}, with --ctx-size enough for each slot"),
    (StepTokens, "llama.cpp", "--batch-size {}"),
    (Instances, "llama.cpp", "{} servers behind a load balancer"),
    (KvTokens, "llama.cpp", "--ctx-size {} --kv-unified"),
    (Speculative, "llama.cpp", "--spec-draft-n-max {count}, with a --spec-type"),
    (Continuous, "llama.cpp", "--cont-batching"),
    (Cache, "llama.cpp", "--cache-prompt, with what prompts share put first"),
];

impl ServerSetting {
    /// For a server that generates tokens.
    pub fn for_tokens(what: &What) -> Vec<ServerSetting> {
        spelled(FOR_TOKENS, what)
    }

    /// For a service that runs whole batches. One that is no known server may use our library.
    pub fn for_batches(what: &What, server: Option<&str>) -> Vec<ServerSetting> {
        let mut settings = spelled(FOR_BATCHES, what);
        settings.retain(|it| it.server == server.unwrap_or(LIBRARY));
        settings
    }
}

fn spelled(spellings: &[Spelling], what: &What) -> Vec<ServerSetting> {
    let fill = |setting: &str| match what {
        What::StepTokens(None) => None,
        What::Priority(None) | What::Speculative { draft_tokens: 0, .. } => None,
        What::Buckets(edges) if edges.is_empty() => None,
        What::Window(time) => Some(setting.replace("{us}", &(time / MICROSECOND).to_string())),
        What::KvTokens(tokens) => {
            Some(setting.replace("{blocks}", &tokens.div_ceil(16).to_string()))
        }
        What::Speculative { draft_tokens, .. } => {
            Some(setting.replace("{count}", &draft_tokens.to_string()))
        }
        What::Continuous(false) => Some(setting.replacen("--", "--no-", 1)),
        _ => Some(setting.to_owned()),
    };
    (spellings.iter().filter(|(kind, ..)| *kind == what.kind()))
        .filter_map(|&(_, server, setting)| {
            let setting = fill(setting)?.replace("{}", &what.value());
            Some(ServerSetting { server: server.to_owned(), setting })
        })
        .collect()
}
