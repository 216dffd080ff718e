//! A remedy in one server's own settings: the free one first, and who loses by it.

use super::{CauseId, Evidence};

/// Each completes a sentence of [`advice`].
struct Settings {
    server: &'static str,
    more_sequences: &'static str,
    smaller_prefills: Option<&'static str>,
    more_kv: Option<&'static str>,
    prefix_cache: Option<&'static str>,
    stay_loaded: Option<&'static str>,
}

const SERVERS: &[Settings] = &[
    Settings {
        server: "vLLM",
        more_sequences: "--max-num-seqs",
        smaller_prefills: Some(
            "Lower --max-num-batched-tokens, or set --long-prefill-token-threshold",
        ),
        more_kv: Some("Raise --gpu-memory-utilization, or set --kv-cache-dtype fp8"),
        prefix_cache: Some("--enable-prefix-caching is on"),
        stay_loaded: None,
    },
    Settings {
        server: "SGLang",
        more_sequences: "--max-running-requests",
        smaller_prefills: Some("Lower --chunked-prefill-size, with --enable-mixed-chunk"),
        more_kv: Some("Raise --mem-fraction-static or --schedule-conservativeness"),
        prefix_cache: Some("--disable-radix-cache is not set"),
        stay_loaded: None,
    },
    Settings {
        server: "TGI",
        more_sequences: "--max-batch-total-tokens, and --max-batch-size if it is set",
        smaller_prefills: Some("Lower --max-batch-prefill-tokens"),
        more_kv: None,
        prefix_cache: None,
        stay_loaded: None,
    },
    Settings {
        server: "llama.cpp",
        more_sequences: "-np (--parallel), with -c large enough for every slot",
        smaller_prefills: Some("Lower -b (--batch-size), with more than one slot (-np)"),
        more_kv: None,
        prefix_cache: Some("requests do not set cache_prompt to false"),
        stay_loaded: None,
    },
    Settings {
        server: "Ollama",
        more_sequences: "OLLAMA_NUM_PARALLEL",
        smaller_prefills: None,
        more_kv: None,
        prefix_cache: None,
        stay_loaded: Some(
            "Set OLLAMA_KEEP_ALIVE=-1, raise OLLAMA_MAX_LOADED_MODELS if models take turns, and send the same options each time",
        ),
    },
];

/// `None` where the server has no setting for the cause.
pub(super) fn advice(server: &str, cause: CauseId, evidence: &Evidence) -> Option<String> {
    let settings = SERVERS.iter().find(|it| it.server == server)?;
    let sequences = settings.more_sequences;
    Some(match (cause, evidence) {
        // The remedy depends on the pool.
        (_, Evidence::PoolQueue(_)) => return None,
        // No setting helps: the prompts must change.
        (_, Evidence::Departure(_)) => return None,
        (CauseId::HeadOfLine, Evidence::LongJobs { tokens: Some(_), .. }) => format!(
            "{}, so that a long prompt is cut into pieces. Its own first token then comes later.",
            settings.smaller_prefills?
        ),
        (_, Evidence::Waiting { while_kv_full: Some(_), .. }) => {
            format!("{}. Failing that, add replicas.", settings.more_kv?)
        }
        (CauseId::Saturation | CauseId::HeadOfLine, _) => format!(
            "If the KV cache has room, raise {sequences}. That costs no hardware, but each reply then streams more slowly. Add replicas only after that."
        ),
        (CauseId::KvPreemption, _) => format!(
            "{}. Failing that, lower {sequences}: requests then wait before they start, and not in mid-reply.",
            settings.more_kv?
        ),
        (CauseId::CacheMiss, Evidence::NeverHits { .. }) => format!(
            "Check that {}. Put what the prompts share first, and what varies (a time, an id) last.",
            settings.prefix_cache?
        ),
        (CauseId::CacheMiss, _) => {
            "Put what the prompts share first, and what varies (a time, an id) last. Send prompts that begin alike to one replica, and give its KV cache room to keep them.".to_owned()
        }
        (CauseId::ColdStart, Evidence::ModelLoad { .. }) => {
            format!("{}. The model then keeps its memory while it is idle.", settings.stay_loaded?)
        }
        _ => return None,
    })
}
