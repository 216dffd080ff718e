//! Asks a server that generates tokens for its limits, which a run shows only once it reaches them.

use std::collections::BTreeMap;

use serde_json::Value;
use tailsight_model::ChangeKind::{self, KvTokens, MaxBatch, StepTokens};

use super::probe::Probe;

/// By the names that `whatif` uses.
pub(crate) type Settings = BTreeMap<&'static str, u64>;

/// The owner that a server gives its models, its page of settings, and the keys there. No other key
/// is kept, since the page may hold the server's credentials.
type Page = (&'static str, &'static str, &'static [(&'static str, ChangeKind)]);

const PAGES: [Page; 2] = [
    ("llamacpp", "/props", &[("total_slots", MaxBatch)]),
    (
        "sglang",
        "/get_server_info",
        &[
            ("max_running_requests", MaxBatch),
            ("max_total_num_tokens", KvTokens),
            ("chunked_prefill_size", StepTokens),
        ],
    ),
];

/// `base` is the path of its OpenAI routes. Empty if it does not say.
pub(super) async fn ask(probe: &Probe, base: &str) -> Settings {
    let models = probe.get::<Value>(&format!("{base}/models")).await.unwrap_or_default();
    let Some((_, path, keys)) = PAGES.iter().find(|it| models["data"][0]["owned_by"] == it.0)
    else {
        return Settings::new();
    };
    let root = base.strip_suffix("/v1").unwrap_or(base);
    let page = probe.get::<Value>(&format!("{root}{path}")).await.unwrap_or_default();
    keys.iter().filter_map(|(key, kind)| Some((kind.name(), page[key].as_u64()?))).collect()
}
