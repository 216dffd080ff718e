//! llama.cpp's server, started with `--metrics`. It counts tokens, and no requests.
//!
//! Its throughput gauges are left out: a scrape or a health check resets them.

use tailsight_model::StageKind::{Decode, Prefill};
use tailsight_model::signals::Counter::*;
use tailsight_model::signals::Timing::Stage;
use tailsight_model::signals::{Gauge, Per, Server, Signal};
use tailsight_report::recording_help::LLAMA_CPP_TRACING;

use super::rules::*;

pub(super) const DIALECT: Dialect = Dialect {
    server: Server {
        name: "llama.cpp",
        timers: &[
            timer(Stage(Prefill), "prefill", Per::Counter(InputTokens), "computed prompt tokens"),
            timer(Stage(Decode), "decode", Per::Counter(OutputTokens), "output tokens"),
        ],
        caveat: Some(
            "llama.cpp counts neither requests nor their wait. Its times are for one token, and \
             include the work of other slots. A scrape waits for the running step, so its gauges \
             miss stalls.",
        ),
        tracing: LLAMA_CPP_TRACING,
        ..Server::UNDESCRIBED
    },
    prefixes: &["llamacpp:", "llamacpp_"],
    model_labels: &["model"],
    rules: &[
        counter(InputTokens, &["prompt_tokens"]),
        counter(OutputTokens, &["tokens_predicted"]),
        scaled(Signal::Sum(Stage(Prefill)), SECONDS, &["prompt_seconds"]),
        scaled(Signal::Sum(Stage(Decode)), SECONDS, &["tokens_predicted_seconds"]),
        gauge(Gauge::Waiting, &["requests_deferred"]),
        gauge(Gauge::Running, &["requests_processing"]),
        gauge(Gauge::KvUsage, &["kv_cache_usage_ratio"]),
    ],
    ..Dialect::EMPTY
};
