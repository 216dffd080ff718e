//! How each server spells a change that `whatif` predicts.

use crate::ServerSetting;

/// The flag, the server, and its setting. `{}` is the flag's value, and `{us}` that in microseconds.
type Spelling = (&'static str, &'static str, &'static str);

const LIBRARY: &str = "tailsight-batching";
const FOR_BATCHES: &[Spelling] = &[
    ("max-batch", "Triton", "max_batch_size: {}, with dynamic_batching { }"),
    ("window", "Triton", "dynamic_batching { max_queue_delay_microseconds: {us} }"),
    ("instances", "Triton", "instance_group [{ count: {} }]"),
    ("admit", "Triton", "dynamic_batching { default_queue_policy { max_queue_size: {} } }"),
    ("cache", "Triton", "response_cache { enable: true }, and start it with --cache-config"),
    (
        "priority",
        "Triton",
        "dynamic_batching { priority_levels: 2 default_priority_level: 2 }, and send priority 1 where {}",
    ),
    ("buckets", "Triton", "no setting; route to a copy of the model for each bucket"),
    ("max-batch", LIBRARY, "Policy::new({}, window)"),
    ("window", LIBRARY, "Policy::new(max_batch, Duration::from_micros({us}))"),
    ("buckets", LIBRARY, ".buckets([{}])"),
    ("priority", LIBRARY, ".priorities(2), with Job::priority(0) where {} and 1 elsewhere"),
    ("admit", LIBRARY, ".max_queue({})"),
];
/// `{count}` is the first of two values, and `{blocks}` the value in vLLM's blocks of 16 tokens.
const FOR_TOKENS: &[Spelling] = &[
    ("max-batch", "vLLM", "--max-num-seqs {}"),
    ("instances", "vLLM", "--data-parallel-size {}, or as many servers"),
    (
        "kv-tokens",
        "vLLM",
        "--gpu-memory-utilization, --kv-cache-dtype fp8, or --num-gpu-blocks-override {blocks}",
    ),
    (
        "speculative",
        "vLLM",
        r#"--speculative-config '{"method": "ngram", "num_speculative_tokens": {count}}', or a draft model"#,
    ),
    (
        "priority",
        "vLLM",
        "--scheduling-policy priority, and send priority 0 where {} and 1 elsewhere",
    ),
    ("cache", "vLLM", "--enable-prefix-caching, with what prompts share put first"),
    ("max-batch", "llama.cpp", "--parallel {}, with --ctx-size enough for each slot"),
    ("instances", "llama.cpp", "{} servers behind a load balancer"),
    ("kv-tokens", "llama.cpp", "--ctx-size {} --kv-unified"),
    ("speculative", "llama.cpp", "--spec-draft-n-max {count}, with a --spec-type"),
    ("continuous", "llama.cpp", "--cont-batching"),
    ("cache", "llama.cpp", "--cache-prompt, with what prompts share put first"),
];

impl ServerSetting {
    /// For a server that generates tokens.
    pub fn for_tokens(flag: &str, value: &str) -> Vec<ServerSetting> {
        let count = value.split(',').next().unwrap_or_default();
        let blocks = value.parse::<u64>().map_or(0, |tokens| tokens.div_ceil(16)).to_string();
        let mut settings = spelled(FOR_TOKENS, flag, value);
        for ServerSetting { setting, .. } in &mut settings {
            *setting = setting.replace("{count}", count).replace("{blocks}", &blocks);
            if value == "false" {
                *setting = setting.replacen("--", "--no-", 1);
            }
        }
        settings
    }

    /// For a service that runs whole batches. `value` is as `whatif` prints it.
    pub fn for_batches(flag: &str, value: &str) -> Vec<ServerSetting> {
        spelled(FOR_BATCHES, flag, value)
    }
}

fn spelled(spellings: &[Spelling], flag: &str, value: &str) -> Vec<ServerSetting> {
    let micros = value.trim_end_matches("ms").parse::<f64>().map_or(0.0, |ms| (ms * 1e3).round());
    (spellings.iter().filter(|(known, ..)| *known == flag && value != "none"))
        .map(|&(_, server, setting)| ServerSetting {
            server: server.to_owned(),
            setting: setting.replace("{us}", &micros.to_string()).replace("{}", value),
        })
        .collect()
}
