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

impl ServerSetting {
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
