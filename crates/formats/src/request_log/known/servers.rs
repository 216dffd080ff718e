//! Model servers' own logs, and their replies as a client saved them.

use tailsight_model::StageKind::{
    self, Compute, Decode, Parse, Postprocess, Prefill, Preprocess, Queue, Tokenize, Unobserved,
};
use tailsight_model::time::Unit;
use tailsight_model::vocabulary;

use super::layout::Use::*;
use super::layout::*;
use crate::dialects::{TEI_UNDIVIDED, tei_phases_fill};
use crate::request_log::meaning::Meaning;

const FAILURES_ARE_UNTIMED: &[(&str, &str)] = &[(
    " ERROR ",
    "the log has errors. This server times no request that fails, so none is counted here. A \
     client's or a proxy's log has them",
)];

pub(super) static TEI: Layout = Layout {
    name: "TEI log",
    service: "TEI",
    signature: &["span.total_time", "span.tokenization_time"],
    lines: &["<timestamp>INFO <name>{<>total_time=\"<total_time>\" \
         tokenization_time=\"<tokenization_time>\" queue_time=\"<queue_time>\" \
         inference_time=\"<inference_time>\"<>Success<>"],
    telltale: Some("tokenization_time="),
    fields: &[
        ("timestamp", End),
        ("total_time|span.total_time", Total),
        (
            "tokenization_time|span.tokenization_time",
            Stage(stage("tokenize", Tokenize, "tokenization_time")),
        ),
        ("queue_time|span.queue_time", Stage(stage("queue", Queue, "queue_time"))),
        (
            "inference_time|span.inference_time",
            Stage(stage("inference", Compute, "inference_time")),
        ),
        ("undivided", Stage(stage(TEI_UNDIVIDED, Unobserved, "total_time"))),
        ("name|span.name", Name),
        ("message|fields.message", Other),
    ],
    // For several inputs each phase is a mean over them, and no part of the request's time.
    amend: Some(|entry| {
        const PHASES: [&str; 3] = ["tokenization_time", "queue_time", "inference_time"];
        keep_only_success(entry);
        let phases = PHASES.iter().filter_map(|name| entry.time(name)).fold(0, i64::saturating_add);
        if let Some(total) = entry.time("total_time").filter(|&it| !tei_phases_fill(phases, it)) {
            PHASES.iter().for_each(|name| entry.unset(name));
            entry.set("undivided", format_args!("{total}ns"));
        }
    }),
    losses: FAILURES_ARE_UNTIMED,
    ..Layout::EMPTY
};

pub(super) static TGI: Layout = Layout {
    name: "TGI log",
    service: "TGI",
    signature: &["span.total_time", "span.validation_time"],
    lines: &["<timestamp>INFO <name>{<>total_time=\"<total_time>\" \
         validation_time=\"<validation_time>\" queue_time=\"<queue_time>\" \
         inference_time=\"<inference_time>\" time_per_token=\"<time_per_token>\"<>Success<>"],
    fields: &[
        ("timestamp", End),
        ("total_time|span.total_time", Total),
        (
            "validation_time|span.validation_time",
            Stage(stage("validate", Parse, "validation_time")),
        ),
        ("queue_time|span.queue_time", Stage(stage("queue", Queue, "queue_time"))),
        (
            "inference_time|span.inference_time",
            Stage(stage("prefill and decode", Compute, "inference_time").of("TGI")),
        ),
        ("time_per_token|span.time_per_token", Other),
        ("tokens", OUTPUT_TOKENS),
        ("name|span.name", Name),
        ("message|fields.message", Other),
    ],
    amend: Some(|entry| {
        keep_only_success(entry);
        let each = entry.time("time_per_token").filter(|&each| each > 0);
        if let Some((all, each)) = entry.time("inference_time").zip(each) {
            entry.set("tokens", (all as f64 / each as f64).round());
        }
    }),
    losses: FAILURES_ARE_UNTIMED,
    ..Layout::EMPTY
};

/// Every later event in a request's span repeats its timings.
fn keep_only_success(entry: &mut Entry) {
    if entry.text("message").is_some_and(|message| message != b"Success") {
        entry.discard();
    }
}

const LLAMA_CPP_CAVEAT: &str = "llama.cpp does not time the wait for a slot, so that is in no \
    latency here. To see it, time the requests at the client too";
const LLAMA_CPP_FIELDS: &[Field] = &[
    ("uptime", Uptime),
    ("created", End),
    ("slot_ms", Total),
    ("prompt_ms|timings.prompt_ms", Stage(stage("prefill", Prefill, "prompt eval time"))),
    (
        "predicted_ms|timings.predicted_ms",
        Stage(stage("decode", Decode, "eval time").of("llama.cpp")),
    ),
    ("prompt_n|timings.prompt_n", Other),
    ("cache_n|timings.cache_n", kept("timings.cache_n")),
    ("predicted_n|timings.predicted_n", OUTPUT_TOKENS),
    ("prompt_tokens|usage.prompt_tokens|tokens_evaluated", INPUT_TOKENS),
    ("n_tokens", Other),
    ("id", REQUEST_ID),
    ("model", Name),
];

pub(super) static LLAMA_CPP_LOG: Layout = Layout {
    name: "llama.cpp log",
    service: "llama.cpp",
    lines: &[
        "<uptime>prompt eval time =<prompt_ms> ms /<prompt_n> tokens<>",
        "<uptime>eval time =<predicted_ms> ms /<predicted_n> tokens<>",
        "<uptime>total time =<slot_ms> ms /<> tokens<>",
        "<uptime>release: <>stop processing: n_<> = <n_tokens>, truncated = 0<>",
    ],
    records: Records::Lines,
    fields: LLAMA_CPP_FIELDS,
    amend: Some(count_cached_tokens),
    caveat: Some(LLAMA_CPP_CAVEAT),
    ..Layout::EMPTY
};

pub(super) static LLAMA_CPP_REPLIES: Layout = Layout {
    name: "llama.cpp replies",
    signature: &["timings.prompt_ms", "timings.predicted_ms"],
    is_reply: true,
    lines: &[],
    records: Records::Whole,
    sums_stages: true,
    ..LLAMA_CPP_LOG
};

/// When a slot is released it holds the whole prompt, and the reply less its last token.
fn count_cached_tokens(entry: &mut Entry) {
    let in_slot =
        || entry.count("n_tokens")?.checked_add(1)?.checked_sub(entry.count("predicted_n")?);
    let stated = || entry.count("cache_n")?.checked_add(entry.count("prompt_n")?);
    let prompt = stated().or(entry.count("prompt_tokens")).or_else(in_slot);
    if let Some((prompt, evaluated)) = prompt.zip(entry.count("prompt_n")) {
        entry.set("prompt_tokens", prompt.max(evaluated));
        entry.set("cache_n", prompt.saturating_sub(evaluated));
    }
}

/// The requests' lines are those of Gin, its web framework.
pub(super) static OLLAMA_LOG: Layout = Layout {
    name: "Ollama or Gin log",
    unit: Unit::Seconds,
    lines: &[
        "<> started in <load> seconds<?runner><>",
        "<>[GIN] <time> | <status> |<latency> |<>| <method> <>\"<path>\"<>",
    ],
    telltale: Some("[GIN] "),
    records: Records::Lines,
    fields: &[
        ("time", End),
        ("latency", Total),
        ("load", Stage(stage("model load", StageKind::Other, "runner started in").of("Ollama"))),
        ("rest", Bulk(stage("queue and work", Unobserved, "the request's line"))),
        ("method", Method),
        ("path", Name),
        ("status", STATUS),
    ],
    ..Layout::EMPTY
};

pub(super) static OLLAMA_REPLIES: Layout = Layout {
    name: "Ollama replies",
    service: "Ollama",
    unit: Unit::Nanoseconds,
    signature: &["total_duration", "load_duration"],
    is_reply: true,
    fields: &[
        ("created_at", End),
        ("total_duration", Total),
        ("load_duration", Stage(stage("model load", StageKind::Other, "load_duration"))),
        ("rest", Bulk(stage("outside the server's timings", Unobserved, "total_duration"))),
        ("prompt_eval_duration", Stage(stage("prefill", Prefill, "prompt_eval_duration"))),
        ("eval_duration", Stage(stage("decode", Decode, "eval_duration").of("Ollama"))),
        ("prompt_eval_count", INPUT_TOKENS),
        ("eval_count", OUTPUT_TOKENS),
        ("model", Name),
    ],
    ..Layout::EMPTY
};

/// Its periodic line has no requests, only gauges.
pub(super) static VLLM: Layout = Layout {
    name: "vLLM log",
    lines: &[
        "<time>Engine <engine>: Avg prompt <>Running: <running> reqs, Waiting: <waiting> reqs<>\
         KV cache usage: <kv>%<>",
        "<time>Avg prompt <>Running: <running> reqs, <>ing: <waiting> reqs<>KV cache usage: <kv>%<>",
    ],
    telltale: Some("Avg prompt throughput"),
    fields: &[
        ("time", End),
        ("engine", Writer),
        ("running", Gauge("vllm:num_requests_running", 1.0)),
        ("waiting", Gauge("vllm:num_requests_waiting", 1.0)),
        ("kv", Gauge("vllm:kv_cache_usage_perc", 0.01)),
    ],
    losses: &[(
        ", Preemptions: ",
        "the log shows preemptions, so the KV cache overflowed. For what they cost, give the \
         server's /metrics",
    )],
    ..Layout::EMPTY
};

/// `PredictionTime` comes through another thread, once a batch, and cannot be tied to a request.
pub(super) static TORCHSERVE: Layout = Layout {
    name: "TorchServe log",
    service: "TorchServe",
    lines: &[
        "<time>[INFO ] <thread> ACCESS_LOG - <>\"<method> <path> <>\" <status> <latency> <>",
        "<>[INFO ] <thread> TS_METRICS - QueueTime.<>:<queue>|<>",
        // access_log.log
        "<time> - /<>:<> \"<method> <path> HTTP/<>\" <status> <latency>",
    ],
    records: Records::Lines,
    fields: &[
        ("time", End),
        ("thread", Writer),
        ("latency", Total),
        ("queue", Stage(stage("queue", Queue, "QueueTime"))),
        ("backend", Rest(stage("backend", Compute, "ACCESS_LOG's time less QueueTime"))),
        ("method", Method),
        ("path", Name),
        ("status", STATUS),
    ],
    ..Layout::EMPTY
};

/// The access line goes to another stream than the rest and may be out of order, so it does not
/// name the request.
pub(super) static KSERVE: Layout = Layout {
    name: "KServe log",
    service: "KServe",
    lines: &[
        "<time><pid> kserve.trace requestId: <id>, preprocess_ms: <preprocess_ms>, explain_ms: \
         <explain_ms>, predict_ms: <predict_ms>, postprocess_ms: <postprocess_ms>",
        "<> uvicorn.access <><pid> - \"POST <path> <>",
        "<time><pid> kserve.trace kserve.<handler>: <wall_s> ['http_status:<status>', \
         'http_method:<method>', 'time:wall']",
    ],
    records: Records::Lines,
    fields: &[
        ("time", End),
        ("pid", Writer),
        ("wall_s", Total),
        ("rest", Rest(stage("parsing and replying", Unobserved, "time:wall less the stages"))),
        ("preprocess_ms", Stage(stage("preprocess", Preprocess, "preprocess_ms"))),
        ("explain_ms", Stage(stage("explain", Compute, "explain_ms"))),
        ("predict_ms", Stage(stage("predict", Compute, "predict_ms"))),
        ("postprocess_ms", Stage(stage("postprocess", Postprocess, "postprocess_ms"))),
        ("method", Method),
        ("handler", Name),
        ("status", STATUS),
        ("id", REQUEST_ID),
        ("path", kept("path")),
        ("worker", kept(vocabulary::INSTANCE[1])),
    ],
    sums_stages: true,
    amend: Some(|entry| {
        let text = |name| entry.text(name).map(|it| String::from_utf8_lossy(it).into_owned());
        let (handler, pid) = (text("handler"), text("pid"));
        // It is the path with dots for slashes, or in older versions the function that served it.
        if let Some(handler) = handler.as_ref().and_then(|it| it.strip_prefix("io.")) {
            let route = match handler.strip_prefix("kserve.").and_then(|it| it.rsplit('.').next()) {
                Some(function) => {
                    function.trim_end_matches("_handler").trim_start_matches("model_")
                }
                None => handler,
            };
            entry.set("handler", format_args!("/{}", route.replace('.', "/")));
        }
        // Each pod's server has the same number, and the pod tells them apart.
        if let Some(pid) = pid.filter(|_| entry.text("pod").or(entry.text("hostname")).is_none()) {
            entry.set("worker", pid);
        }
        if entry.text("id") == Some(b"N.A.") {
            entry.unset("id");
        }
        if entry.time("explain_ms") == Some(0) {
            entry.unset("explain_ms");
        }
    }),
    caveat: Some(
        "KServe's clock starts when its event loop takes a request up, so a wait behind a model \
         that blocks the loop is in no latency here. To see it, time the requests at the client too",
    ),
    ..Layout::EMPTY
};

pub(super) static RAY_SERVE: Layout = Layout {
    name: "Ray Serve log",
    signature: &["asctime", "levelname", "component_name", "request_id", "message"],
    lines: &[
        "<>INFO <time> <time> <component> <replica> <id> -- <method> <route> <status> <latency>ms<>",
        "<>INFO <time> <time> <component> <replica> <id> -- <> <method> <route> <status> \
         <latency>ms<>",
        // Before 2.40
        "<>INFO <time> <time> <component> <replica> <id> <route> <>.py:<> - <> <status> \
         <latency>ms<>",
    ],
    records: Records::Hops,
    fields: &[
        ("time|asctime", End),
        ("latency", Total),
        ("component|deployment|component_name", Is(Meaning::Service)),
        ("replica|component_id", kept(vocabulary::INSTANCE[1])),
        ("id|request_id", REQUEST_ID),
        ("method", Method),
        ("route", Name),
        ("status", STATUS),
        ("message", Other),
    ],
    amend: Some(|entry| {
        let Some(message) = entry.text("message") else { return };
        let message = String::from_utf8_lossy(message).into_owned();
        match message.strip_suffix("ms").map(|it| Vec::from_iter(it.split(' '))).as_deref() {
            Some([.., method, route, status, latency])
                if super::template::is_method(method.as_bytes()) =>
            {
                let names = ["method", "route", "status", "latency"].into_iter();
                names.zip([method, route, status, latency]).for_each(|it| entry.set(it.0, it.1));
            }
            _ => entry.discard(),
        }
    }),
    losses: &[(
        "x across cluster]",
        "Ray left out lines that it took for repeats, so requests are missing. Give the files in \
         /tmp/ray/session_latest/logs/serve, or set RAY_DEDUP_LOGS=0",
    )],
    ..Layout::EMPTY
};

pub(super) static BENTOML: Layout = Layout {
    name: "BentoML log",
    service: "BentoML",
    lines: &[
        "<time>[INFO] [<worker>] <>(scheme=<>,method=<method>,path=<path>,<>length=<length>) \
         (status=<status>,<>) <latency>ms<>",
        "<time>[INFO] [<worker>] <>(scheme=<>,method=<method>,path=<path>) (status=<status>) \
         <latency>ms<>",
    ],
    telltale: Some(") (status="),
    fields: &[
        ("time", End),
        ("latency", Total),
        ("service", Is(Meaning::Service)),
        ("worker", kept(vocabulary::INSTANCE[1])),
        ("method", Method),
        ("path", Name),
        ("status", STATUS),
        ("length", REQUEST_BYTES),
    ],
    // A worker is `entry_service:Name:1`, or `api_server:1` before 1.2.
    amend: Some(|entry| {
        let worker = String::from_utf8_lossy(entry.text("worker").unwrap_or(b"")).into_owned();
        if let [_, service, _] = Vec::from_iter(worker.split(':'))[..] {
            entry.set("service", service);
        }
        if let Some(pod) = entry.text("pod").map(|pod| String::from_utf8_lossy(pod).into_owned()) {
            entry.set("worker", format_args!("{pod} {worker}"));
        }
    }),
    ..Layout::EMPTY
};
