//! A stage's kind from its name, in the usual spellings.

use crate::StageKind::{self, *};

/// The first rule with a match wins. A pattern is one or more words that must all be in the name;
/// a trailing `*` matches any ending.
const RULES: &[(StageKind, &[&str])] = &[
    (Unobserved, &["unobserved", "untraced", "unaccounted"]),
    (Queue, &["queue*", "queuing", "backlog"]),
    (KvTransfer, &["kv transfer*"]),
    (Detokenize, &["detok*", "de tokeni*"]),
    (Tokenize, &["tokeni*", "tok", "bpe"]),
    (
        Preprocess,
        &[
            "preproc*",
            "pre proc*",
            "pre",
            "prep",
            "featuriz*",
            "featuris*",
            "resize",
            "image decod*",
            "audio decod*",
            "feature extract*",
            "feature transform*",
        ],
    ),
    (Postprocess, &["postproc*", "post proc*", "nms", "serializ*", "serialis*", "json encod*"]),
    (FeatureFetch, &["feature", "features", "featurestore", "feast"]),
    (
        BatchAssembly,
        &[
            "batching",
            "collat*",
            "pad",
            "padding",
            "batch assembl*",
            "batch form*",
            "batch build*",
            "batch fill*",
            "batch window",
        ],
    ),
    (Queue, &["wait", "waiting", "pending", "semaphore", "acquire"]),
    (
        Parse,
        &["pars*", "deserial*", "unmarshal*", "validat*", "json", "request decod*", "body decod*"],
    ),
    (Prefill, &["prefill", "prompt eval*", "prompt proc*"]),
    (Decode, &["decode", "decoding", "generation"]),
    (ComputeInput, &["compute input", "h2d", "htod", "to device", "to gpu"]),
    (ComputeOutput, &["compute output", "d2h", "dtoh", "to host", "to cpu"]),
    (Other, &["model load*", "warmup", "warm up"]),
    (
        Compute,
        &[
            "compute",
            "forward",
            "fwd",
            "infer",
            "inference",
            "predict*",
            "model",
            "generate",
            "embed",
            "embedding",
            "encoder",
            "decoder",
            "rerank*",
            "score",
            "scoring",
            "classif*",
            "gpu",
            "onnx*",
            "tensorrt",
        ],
    ),
    (
        Network,
        &[
            "network", "net", "dns", "tls", "connect", "recv", "receive", "send", "upload",
            "download", "rtt",
        ],
    ),
    (
        Downstream,
        &[
            "downstream",
            "upstream",
            "db",
            "database",
            "sql",
            "redis",
            "rpc",
            "fetch",
            "lookup",
            "retriev*",
        ],
    ),
];

pub fn kind_from_name(name: &str) -> Option<StageKind> {
    let words = words(name);
    let has = |pattern: &str| match pattern.strip_suffix('*') {
        Some(stem) => words.iter().any(|word| word.starts_with(stem)),
        None => words.iter().any(|word| word == pattern),
    };
    StageKind::from_name(&words.join("_")).or_else(|| {
        let matches =
            |patterns: &[&str]| patterns.iter().any(|pattern| pattern.split(' ').all(has));
        RULES.iter().find(|(_, patterns)| matches(patterns)).map(|&(kind, _)| kind)
    })
}

/// By the verb that the conventions put at the start of a call's name or statement.
pub fn names_a_write(text: &str) -> bool {
    const VERBS: [&str; 11] = [
        "post", "put", "patch", "delete", "insert", "update", "commit", "set", "del", "incr",
        "publish",
    ];
    words(text).iter().take(3).any(|word| VERBS.contains(&word.as_str()))
}

/// Splits at punctuation and at the humps of camelCase.
pub fn words(name: &str) -> Vec<String> {
    let mut spaced = String::with_capacity(name.len());
    let mut follows_lower_case = false;
    for c in name.chars() {
        if (c.is_uppercase() && follows_lower_case) || !c.is_alphanumeric() {
            spaced.push(' ');
        }
        spaced.extend(c.to_lowercase().filter(|c| c.is_alphanumeric()));
        follows_lower_case = c.is_lowercase();
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_spellings_are_known() {
        let cases = [
            ("Tokenisation", Some(Tokenize)),
            ("batcher.queueWait", Some(Queue)),
            ("get_online_features", Some(FeatureFetch)),
            ("Post-Processing", Some(Postprocess)),
            ("model.forward", Some(Compute)),
            ("load_model", Some(Other)),
            ("json_decode", Some(Parse)),
            ("decode step", Some(Decode)),
            ("Compute Input", Some(ComputeInput)),
            ("transfer_kv_cache", Some(KvTransfer)),
            ("POST", None),
            ("audit", None),
        ];
        for (name, kind) in cases {
            assert_eq!(kind_from_name(name), kind, "{name}");
        }
    }
}
