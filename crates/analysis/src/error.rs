//! Questions that the recording cannot answer.

use tailsight_report::Flag::{
    Anchor, By, From as FromTime, Interval, MaxMemory, Metric, To, Where,
};

const MAX_LISTED: usize = 12;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no span belongs to a service named {name:?}. {}", choices(name, "services", known))]
    UnknownService { name: String, known: Vec<String> },
    #[error("no request has an attribute {name:?}. {}", choices(name, "attributes", known))]
    UnknownAttribute { name: String, known: Vec<String> },
    #[error("no request has {condition}. {}", choices(value, "values", known))]
    NoSuchValue { condition: String, value: String, known: Vec<String> },
    #[error("none of the {requests} requests passes all the filters. {hint}")]
    NothingSelected { requests: usize, hint: String },
    #[error(
        "{file} has no wall-clock time, so {FromTime} and {To} cannot be dates. Give an offset from \
         its first request, such as {FromTime} 30s, or date it with {Anchor}"
    )]
    NoWallClock { file: String },
    #[error(
        "{file} has no timestamps, so {FromTime} and {To} cannot be used. Add a timestamp column"
    )]
    NoClock { file: String },
    #[error("no request has the id {id:?}. Give a request id, or a trace id or its start")]
    UnknownRequest { id: String },
    #[error(
        "the input was thinned to fit in memory (raise {MaxMemory} to search all of it), and in that sample {0}"
    )]
    NotInSample(Box<Error>),
    #[error("there is no request to explain: no span has a start, an end and a place in a request")]
    NoRequests,
    #[error(
        "{requests} has requests and {metrics} only metrics, which do not measure the same thing. Give traces for both runs, or metrics for both"
    )]
    UnlikeInputs { requests: String, metrics: String },
    #[error(
        "{name} has no request to compare, traced or counted. Check that the service had traffic in that time"
    )]
    NothingToCompare { name: String },
    #[error(
        "the runs have no group in common: the earlier has {before}, and the later {after}. Compare runs of one service, or narrow each to one group with {Where}"
    )]
    NoCommonGroup { before: String, after: String },
    #[error("no model's metrics have a label {name:?}. {}", choices(name, "labels", known))]
    UnknownLabel { name: String, known: Vec<String> },
    #[error(
        "no two scrapes of a model lie in that time. They start at {start} and cover {length}: \
         widen {FromTime} and {To}, or scrape for longer"
    )]
    NoScrapes { start: String, length: String },
    #[error(
        "only one scrape in every {interval} fitted in memory, and no two of those lie in that time. \
         Raise {MaxMemory}, or widen {FromTime} and {To}"
    )]
    NoScrapesKept { interval: String },
    #[error("{message}")]
    UnknownMetrics { message: String },
    #[error(
        "the times of the scrapes in {target} are unknown, so {FromTime}, {To} and {Interval} cannot \
         be used. Name each file after its Unix time"
    )]
    UntimedScrapes { target: String },
    #[error("the input has only metrics, and {Where} chooses requests. Leave it out, or use {By}")]
    OnlyMetrics,
    #[error(
        "no request says when its first token came, so {Metric} ttft cannot be used. It needs an LLM server's traces, a load generator's results, or a request log with a ttft_ms column"
    )]
    NoFirstToken,
    #[error(
        "{name} needs token counts. Put gen_ai.usage.input_tokens and output_tokens on the request's span, or log them as columns"
    )]
    NoLengths { name: String },
    #[error("the input has no requests, and no metrics that time them, to propose a budget from")]
    NothingToBudget,
    #[error("the input has no requests to export. That needs traces or a request log")]
    NothingToExport,
    #[error("no request has a stage named {name:?}. {}", choices(name, "stages", known))]
    UnknownStage { name: String, known: Vec<String> },
    #[error("no queue belongs to a model named {name:?}. {}", choices(name, "queues", known))]
    UnknownQueue { name: String, known: Vec<String> },
    #[error(
        "there are several queues ({}), so say which is meant: {flag} {}={value}", known.join(", "), known[0]
    )]
    SeveralQueues { flag: tailsight_report::Flag, value: String, known: Vec<String> },
    #[error("the input has no requests to replay. That needs traces or a request log")]
    NothingToReplay,
}

/// The one of `known` that `typed` is most likely a slip for.
pub fn closest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        let is_part = typed.len() >= 3 && name.contains(&typed);
        strsim::normalized_damerau_levenshtein(&typed, &name).max(if is_part { 0.7 } else { 0.0 })
    };
    (known.into_iter().map(|name| (likeness(name), name)))
        .filter(|(likeness, _)| *likeness >= 0.6)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

pub fn choices(typed: &str, noun: &str, known: &[String]) -> String {
    if let Some(name) = closest(typed, known.iter().map(String::as_str)) {
        return format!("Did you mean {name:?}?");
    }
    match known.len() {
        0 => format!("The input names no {noun}"),
        1..=MAX_LISTED => format!("The {noun} are: {}", known.join(", ")),
        _ => format!("The {noun} include: {}", known[..MAX_LISTED].join(", ")),
    }
}
