//! Text Embeddings Inference. Its handler's span holds the lengths of three phases as text.
//!
//! For a request with several inputs each length is a mean over them. Means are no partition of
//! the request's time, so they never become stages: all that is seen then is when each input was
//! tokenised and when it was done.

use foldhash::HashSet;
use tailsight_model::StageKind::{Compute, Queue, Tokenize};
use tailsight_model::time::MILLISECOND;
use tailsight_model::{Nanos, NewSpan, Recording, SpanIdx, SpanKind, Sym, Value, vocabulary};

use super::forest::SpanForest;
use super::rewrite::{self, Stage, StageWriter, extent, millis, printed_duration, text};

const TOKENIZATION_TIME: &str = "tokenization_time";
/// Under the handler, one for each input.
const INPUT_SPANS: &[&str] = &["embed_pooled", "embed_all", "embed_sparse", "predict"];
const PERMIT: &str = "acquire_permit";
const BACKGROUND: &[&str] =
    &["next_batch", "batching_task", "backend_task", "init_backend", "warmup", "health_watcher"];
/// What the router's own work after the last input may add to a request of one input.
const OVERHEAD: Nanos = MILLISECOND;

pub(crate) const UNDIVIDED_NAME: &str = "queue or inference (several inputs)";

/// Each phase's attribute, its stage, and the attribute that keeps it where it is a mean.
static PHASES: [(&str, Stage, &str); 3] = [
    (
        TOKENIZATION_TIME,
        Stage::derived("tokenize", Tokenize, TOKENIZATION_TIME),
        "tailsight.mean_tokenize_ms",
    ),
    ("queue_time", Stage::derived("queue", Queue, "queue_time"), "tailsight.mean_queue_ms"),
    (
        "inference_time",
        Stage::derived("inference", Compute, "inference_time"),
        "tailsight.mean_inference_ms",
    ),
];
static ADMISSION: Stage = Stage::observed("admission", Queue, "the span acquire_permit");
static ENCODE: Stage = Stage::observed("tokenize", Tokenize, "the span encode");
static UNDIVIDED: Stage = Stage::unobserved(
    UNDIVIDED_NAME,
    "an input's tokenising to its result; TEI gives only means over the inputs",
);

pub(super) fn rewrite(recording: &mut Recording) {
    let forest = SpanForest::of_services_with(recording, TOKENIZATION_TIME);
    let timed = forest.members.iter().filter(|&&span| lengths(recording, span).is_some());
    let handler_names: HashSet<Sym> =
        timed.map(|&span| recording.spans.name[span as usize]).collect();
    for top in forest.tops(recording) {
        let below = forest.descendants(recording, top);
        let handlers: Vec<SpanIdx> = (std::iter::once(top).chain(below.iter().copied()))
            .filter(|&span| lengths(recording, span).is_some())
            .collect();
        if handlers.is_empty() {
            place_untimed(recording, top, &below, &handler_names);
        }
        for handler in handlers {
            if !recording.spans.retired[handler as usize] {
                write_request(recording, &forest, handler, handler == top);
            }
        }
    }
}

/// Means over several inputs do not.
pub(crate) fn phases_fill(phases: Nanos, total: Nanos) -> bool {
    total.saturating_sub(phases) <= OVERHEAD.max(total / 20)
}

fn lengths(recording: &Recording, span: SpanIdx) -> Option<[Nanos; 3]> {
    let length = |nth: usize| printed_duration(recording, span, PHASES[nth].0);
    Some([length(0)?, length(1)?, length(2)?])
}

/// A request that failed has no times. Nor has the backend's span for a batch, which may even have
/// a handler's name.
fn place_untimed(recording: &mut Recording, top: SpanIdx, below: &[SpanIdx], names: &HashSet<Sym>) {
    let row = recording.spans.row(top);
    let took_permit = below.iter().any(|&span| recording.name_of(span).ends_with(PERMIT));
    let is_routers =
        text(recording, top, "code.namespace").is_some_and(|module| module.contains("router::"));
    let reason = match recording.name_of(top) {
        "health" => "health check",
        name if BACKGROUND.contains(&name) => "batching or start-up",
        _ if took_permit || (is_routers && names.contains(&row.name)) => {
            let status = rewrite::outcome(recording, top, below);
            rewrite::retire(recording, below);
            let row = NewSpan { kind: SpanKind::Server, status, ..row };
            return rewrite::restate(recording, top, &row, &[]);
        }
        "embed" | "predict" if !is_routers => "batching or start-up",
        _ => return,
    };
    rewrite::set_aside(recording, top, reason);
}

fn write_request(recording: &mut Recording, forest: &SpanForest, handler: SpanIdx, is_top: bool) {
    let Some(lengths) = lengths(recording, handler) else { return };
    let below = forest.descendants(recording, handler);
    let named = |names: &[&str]| -> Vec<SpanIdx> {
        below.iter().copied().filter(|&span| names.contains(&recording.name_of(span))).collect()
    };
    let (inputs, permits) = (named(INPUT_SPANS), named(&[PERMIT]));
    let total = printed_duration(recording, handler, "total_time")
        .unwrap_or(recording.spans.duration(handler));
    // Without the inputs' spans, only phases that fill the request can be taken for its own.
    let is_partition = match inputs.len() {
        0 => phases_fill(lengths.iter().sum(), total),
        inputs => inputs == 1,
    };

    let tokens = rewrite::count(recording, handler, &["compute_tokens"]);
    let mut changes = vec![
        (vocabulary::INPUT_TOKENS[0], tokens.map(Value::Int)),
        (vocabulary::INPUTS, (inputs.len() > 1).then_some(Value::Int(inputs.len() as i64))),
    ];
    if !is_partition {
        changes.extend(PHASES.iter().zip(lengths).map(|(phase, n)| (phase.2, Some(millis(n)))));
    }
    let mut root = recording.spans.row(handler);
    if is_top {
        root.kind = SpanKind::Server;
    }
    rewrite::restate(recording, handler, &root, &changes);
    rewrite::retire(recording, &below);

    let mut stages = StageWriter::under(root);
    for permit in permits {
        stages.in_place_of(recording, &ADMISSION, permit);
    }
    if is_partition {
        for ((_, stage, _), length) in PHASES.iter().zip(lengths) {
            stages.then(recording, stage, length);
        }
    } else if inputs.is_empty() {
        stages.then(recording, &UNDIVIDED, total);
    } else {
        inputs.into_iter().for_each(|input| write_input(recording, forest, input, &mut stages));
    }
}

fn write_input(
    recording: &mut Recording,
    forest: &SpanForest,
    input: SpanIdx,
    stages: &mut StageWriter,
) {
    let (mut from, done) = extent(recording, input);
    let children = forest.children(recording, input);
    if let Some(&encode) = children.iter().find(|&&span| recording.name_of(span) == "encode") {
        stages.in_place_of(recording, &ENCODE, encode);
        from = extent(recording, encode).1;
    }
    stages.between(recording, &UNDIVIDED, from, done);
}
