//! What the words of an attribute's key say that it is.

use tailsight_model::stage_names::words;
use tailsight_model::vocabulary;

/// Words of keys that say where a request ran.
const PLACES: &[&str] = &[
    "host",
    "hostname",
    "pod",
    "instance",
    "node",
    "replica",
    "gpu",
    "device",
    "version",
    "zone",
    "region",
    "container",
    "worker",
    "revision",
    "deployment",
    "shard",
];
/// Words of keys that tell how a request went. Slow requests differ in them because they are slow.
const OUTCOMES: &[&str] = &[
    "batch",
    "latency",
    "duration",
    "time",
    "timestamp",
    "ms",
    "us",
    "ns",
    "elapsed",
    "status",
    "error",
    "exception",
    "timeout",
    "retry",
    "retries",
    "resend",
    "attempt",
    "fallback",
    "cache",
    "cached",
    "queue",
    "wait",
    "inflight",
    "tokens",
    "toks",
    "sampler",
    "sample",
    "sampling",
    "slow",
    "outcome",
    "finish",
    "tailsight",
    "timings",
    "response",
    "responses",
    "second",
    "lag",
    "offset",
    "ts",
    "temperature",
    "clock",
    "utilization",
    "memory",
    "tailsampling",
    "slo",
    "sla",
    "violated",
    "exceeded",
    "breached",
    "deadline",
    "degraded",
    "timed",
];
/// Words of keys whose numbers are names.
const IDS: &[&str] = &["id", "pid", "port", "code", "version"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Keys {
    Places,
    Inputs,
}

pub(super) fn is_searched(key: &str, keys: Keys) -> bool {
    let words = words(key);
    let has = |list: &[&str]| words.iter().any(|word| list.contains(&word.as_str()));
    let is_clients = has(&["client", "agent", "app", "api", "sdk", "schema", "protocol", "http"]);
    let is_peer = vocabulary::PEER_ADDRESS.contains(&key) || key == "server.port";
    let is_place = key.is_empty() || is_peer || (has(PLACES) && !is_clients);
    // Any other port is that of one connection, which leads to one replica.
    (is_peer || !has(&["port"]))
        && !has(OUTCOMES)
        && !is_length(key)
        && is_place == (keys == Keys::Places)
}

/// Whether its number may be the size of something, apart from the standard token counts.
pub(super) fn is_measure(key: &str) -> bool {
    let is_other = |word: &str| {
        IDS.contains(&word)
            || (OUTCOMES.contains(&word) && !["tokens", "toks", "response"].contains(&word))
    };
    !is_length(key) && !words(key).iter().any(|word| is_other(word))
}

fn is_length(key: &str) -> bool {
    [
        vocabulary::INPUT_TOKENS,
        vocabulary::INPUT_LENGTH,
        vocabulary::OUTPUT_LENGTH,
        vocabulary::OUTPUT_TOKENS,
    ]
    .iter()
    .any(|keys| keys.contains(&key))
}
