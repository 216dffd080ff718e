//! Text Generation Inference. Its handler's span holds the lengths of three phases as text. Deep
//! below it lies a span for each step, linked to that step's `batch`, which is a trace of its own.
//!
//! ```text
//! generate                                  generate
//! └ … ├ validate                            ├ validate
//!     └ schedule                     into   ├ queue
//!       ├ queued                            ├ prefill
//!       ├ infer ─ send_generation           ├ decode          one for each step
//!       └ waiting                           └ paused for a prefill
//! ```

use foldhash::HashMap;
use tailsight_model::StageKind::{Compute, Decode, Prefill, Queue, Tokenize};
use tailsight_model::{
    Nanos, NewSpan, Recording, SpanId, SpanIdx, SpanKind, Status, TraceId, Value, vocabulary,
};

use super::forest::SpanForest;
use super::rewrite::{self, Stage, StageWriter, extent, longest_gap, millis, printed_duration};

const VALIDATION_TIME: &str = "validation_time";
const HANDLERS: &[&str] =
    &["generate", "generate_stream", "compat_generate", "completions", "chat_completions"];
const START_UP: &[&str] = &["warmup", "info", "service_discovery", "clear_cache"];

static VALIDATE: Stage = Stage::observed("validate", Tokenize, "the span validate");
static QUEUE: Stage = Stage::observed("queue", Queue, "the span queued");
static PREFILL: Stage =
    Stage::observed("prefill", Prefill, "infer spans up to the first token").of("TGI");
static DECODE: Stage = Stage::observed("decode", Decode, "infer spans after the first token");
static PAUSED: Stage = Stage::observed("paused for a prefill", Queue, "the span waiting");
static STATED: [(&str, Stage); 3] = [
    (VALIDATION_TIME, Stage::derived("validate", Tokenize, VALIDATION_TIME)),
    ("queue_time", Stage::derived("queue", Queue, "queue_time")),
    ("inference_time", Stage::derived("prefill and decode", Compute, "inference_time")),
];

pub(super) fn rewrite(recording: &mut Recording) {
    let forest = SpanForest::of_services_with(recording, VALIDATION_TIME);
    let batches = Batches::of(recording, &forest);
    for top in forest.tops(recording) {
        let reason = match recording.name_of(top) {
            "batch" | "next_batch" => "batching",
            "health" => "health check",
            name if START_UP.contains(&name) => "start-up",
            _ => {
                write_request(recording, &forest, &batches, top);
                continue;
            }
        };
        rewrite::set_aside(recording, top, reason);
    }
}

/// The `batch` span of each step. TGI links the two both ways, and either link may be lost.
struct Batches(HashMap<(TraceId, SpanId), SpanIdx>);

impl Batches {
    fn of(recording: &Recording, forest: &SpanForest) -> Batches {
        let spans = &recording.spans;
        let mut by_id = HashMap::default();
        for &batch in forest.members.iter().filter(|&&span| recording.name_of(span) == "batch") {
            by_id.insert((spans.trace_id(batch), spans.id[batch as usize]), batch);
            by_id.extend(spans.links(batch).iter().map(|to| ((to.to_trace, to.to_span), batch)));
        }
        Batches(by_id)
    }

    /// Gives the next span the id and size of this step's batch.
    fn describe(&self, recording: &mut Recording, step: SpanIdx) {
        let spans = &recording.spans;
        let linked = spans.links(step).first().map(|link| (link.to_trace, link.to_span));
        let own = (spans.trace_id(step), spans.id[step as usize]);
        let batch = linked.iter().chain([&own]).find_map(|id| self.0.get(id).copied());
        let id = batch.map(|batch| spans.id[batch as usize]).or(linked.map(|(_, id)| id));
        if let Some(size) = batch.and_then(|b| rewrite::count(recording, b, &["batch_size"])) {
            recording.add_attribute(vocabulary::BATCH_SIZE, Value::Int(size));
        }
        if let Some(id) = id {
            let id = Value::Text(recording.strings.intern(&id.to_string()));
            recording.add_attribute(vocabulary::BATCH_ID, id);
        }
    }
}

/// The steps of one prompt from one turn in the queue, in order.
struct Steps {
    spans: Vec<SpanIdx>,
    /// When each step sent a token. A chunk of a long prefill sends none.
    tokens: Vec<Option<Nanos>>,
}

impl Steps {
    fn of(recording: &Recording, forest: &SpanForest, spans: &[SpanIdx]) -> Steps {
        let sent = |&step: &SpanIdx| {
            let mut children = forest.children(recording, step).iter();
            let send = children.find(|&&child| recording.name_of(child) == "send_generation")?;
            Some(extent(recording, *send).0)
        };
        let mut tokens: Vec<_> = spans.iter().map(sent).collect();
        if tokens.iter().all(Option::is_none) {
            tokens = spans.iter().map(|&step| Some(extent(recording, step).1)).collect();
        }
        Steps { spans: spans.to_vec(), tokens }
    }

    fn token_times(&self) -> Vec<Nanos> {
        self.tokens.iter().flatten().copied().collect()
    }
}

fn write_request(recording: &mut Recording, forest: &SpanForest, batches: &Batches, top: SpanIdx) {
    let below = forest.descendants(recording, top);
    let all = || std::iter::once(top).chain(below.iter().copied());
    let timed = all().find(|&span| printed_duration(recording, span, VALIDATION_TIME).is_some());
    if timed.is_none() && !all().any(|span| HANDLERS.contains(&recording.name_of(span))) {
        return;
    }
    let named = |name: &str| -> Vec<SpanIdx> {
        below.iter().copied().filter(|&span| recording.name_of(span) == name).collect()
    };
    let mut steps = named("infer");
    let others =
        [(&VALIDATE, named("validate")), (&QUEUE, named("queued")), (&PAUSED, named("waiting"))];
    let parent = |span: &SpanIdx| recording.spans.parent[*span as usize];
    steps.sort_by_key(|step| (parent(step), extent(recording, *step)));
    let prompts: Vec<Steps> = (steps.chunk_by(|a, b| parent(a) == parent(b)))
        .map(|steps| Steps::of(recording, forest, steps))
        .collect();

    let root = NewSpan { kind: SpanKind::Server, ..recording.spans.row(top) };
    let root = NewSpan { status: rewrite::outcome(recording, top, &below), ..root };
    let was_served = timed.is_some() || root.status == Status::Ok;
    let first_token = prompts.iter().flat_map(Steps::token_times).min().filter(|_| was_served);
    let inputs = count_prompts(recording, &prompts, &named("queued"));
    let stall = match inputs {
        1 => longest_gap(prompts.iter().flat_map(Steps::token_times).collect()),
        _ => prompts.iter().filter_map(|steps| longest_gap(steps.token_times())).max(),
    };
    // With several prompts, the handler's attributes are those of whichever finished last.
    let tokens = timed.filter(|_| inputs <= 1).and_then(|span| generated(recording, span));
    let (start, end) = extent(recording, top);
    let changes = [
        (vocabulary::TTFT_MS, first_token.map(|at| millis(at.clamp(start, end) - start))),
        (vocabulary::STALL_MS, stall.map(millis)),
        (vocabulary::OUTPUT_TOKENS[0], tokens.map(Value::Int)),
        (vocabulary::INPUTS, (inputs > 1).then_some(Value::Int(inputs as i64))),
    ];
    rewrite::restate(recording, top, &root, &changes);
    rewrite::retire(recording, &below);

    let mut stages = StageWriter::under(root);
    if let Some(handler) = timed.filter(|_| prompts.is_empty()) {
        return write_stated_phases(recording, handler, &mut stages);
    }
    for (stage, spans) in others {
        spans.into_iter().for_each(|span| stages.in_place_of(recording, stage, span));
    }
    for steps in prompts {
        let prefills = steps.tokens.iter().position(Option::is_some).unwrap_or(0);
        for (nth, step) in steps.spans.into_iter().enumerate() {
            batches.describe(recording, step);
            stages.in_place_of(recording, if nth <= prefills { &PREFILL } else { &DECODE }, step);
        }
    }
}

/// A reply without a limit of its own is queued again after every 1,024 tokens. The prompts of one
/// request are all queued at its start, so a turn that begins after another has ended is none.
fn count_prompts(recording: &Recording, turns: &[Steps], queued: &[SpanIdx]) -> usize {
    let first_end = turns.iter().filter_map(|steps| steps.token_times().pop()).min();
    let is_again =
        |span: &&SpanIdx| first_end.is_some_and(|end| extent(recording, **span).0 >= end);
    turns.len().saturating_sub(queued.iter().filter(is_again).count()).max(1)
}

fn write_stated_phases(recording: &mut Recording, handler: SpanIdx, stages: &mut StageWriter) {
    let mut at = extent(recording, handler).0;
    for (key, stage) in &STATED {
        let Some(length) = printed_duration(recording, handler, key) else { continue };
        stages.between(recording, stage, at, at + length);
        at += length;
    }
}

/// The span has no token count, but `time_per_token` is `inference_time` divided by it.
fn generated(recording: &Recording, handler: SpanIdx) -> Option<i64> {
    let whole = printed_duration(recording, handler, "inference_time")?;
    let each = printed_duration(recording, handler, "time_per_token")?;
    (whole + each / 2).checked_div(each)
}
