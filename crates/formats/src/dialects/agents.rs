//! Agents and RAG pipelines, as OpenInference, OpenLLMetry and the GenAI conventions trace them.
//! An attribute says which spans call a model or a tool, since their names do not.
//!
//! ```text
//! chat    |---------------------------------|     an event or attribute marks the first token
//! POST     |-----|                                may end at the response's headers
//! added          |until first token|streaming|
//! ```

use foldhash::{HashMap, HashSet};
use tailsight_model::StageKind::{self, Compute, Decode, Downstream};
use tailsight_model::time::Unit;
use tailsight_model::{
    Nanos, NewSpan, Origin, Recording, Role, SpanIdx, SpanKind, Status, Sym, Value, vocabulary,
};

use super::forest::SpanForest;
use super::rewrite::{self, attribute, extent, longest_gap, millis, restate, text};

pub(crate) const OPENINFERENCE_KIND: &str = "openinference.span.kind";
pub(crate) const LANGFUSE_KIND: &str = "langfuse.observation.type";
pub(crate) const LANGSMITH_KIND: &str = "langsmith.span.kind";
pub(crate) const MLFLOW_KIND: &str = "mlflow.spanType";

/// An attribute, its values for a call of a model, and those for a call of anything else.
const KINDS: &[(&str, &[&str], &[&str])] = &[
    (OPENINFERENCE_KIND, &["llm", "embedding", "reranker"], &["retriever", "tool"]),
    (
        "gen_ai.operation.name",
        &["chat", "text_completion", "generate_content", "embeddings"],
        &["retrieval", "execute_tool"],
    ),
    ("llm.request.type", &["chat", "completion", "embedding", "rerank"], &[]),
    ("traceloop.span.kind", &[], &["tool"]),
    (LANGFUSE_KIND, &["generation", "embedding"], &["retriever", "tool"]),
    (LANGSMITH_KIND, &["llm", "embedding"], &["retriever", "tool"]),
    (MLFLOW_KIND, &["llm", "chat_model", "embedding", "reranker"], &["retriever", "tool"]),
];
const FIRST_CHUNK_SECONDS: &str = "gen_ai.response.time_to_first_chunk";
pub(crate) const FIRST_TOKEN_EVENT: &str = "First Token Stream Event";
pub(crate) const CHUNK_EVENTS: [&str; 2] =
    ["gen_ai.content.completion.chunk", "llm.content.completion.chunk"];
/// The SDKs' default. A span with this many events has probably lost its earliest.
const MAX_EVENTS: usize = 128;

const fn call(kind: Option<StageKind>, basis: &'static str) -> Role {
    Role::new(kind, Origin::Observed, basis).of_call()
}

// A role with a kind would count a call that nobody awaited, so these leave it to the attribute.
static CALL: Role = call(None, "a span that is marked as a call of a model");
static CALL_WITH_STEPS: Role = call(None, CALL.basis).owning_gaps();
static UNTIL_FIRST_TOKEN: Role = call(Some(Compute), "a call of a model, up to its first token");
static STREAMING: Role = call(Some(Decode), "a call of a model, from its first token");
static REST: Role = call(Some(Compute), "a call of a model, outside its HTTP requests");

struct Call {
    span: SpanIdx,
    first_token: Option<Nanos>,
    stall: Option<Nanos>,
}

pub(super) fn rewrite(recording: &mut Recording) {
    if KINDS.iter().all(|(key, ..)| recording.strings.find(key).is_none()) {
        return;
    }
    let marked: HashMap<SpanIdx, StageKind> = (recording.spans.indices())
        .filter_map(|span| Some((span, kind_of(recording, span)?)))
        .collect();
    let trace = |recording: &Recording, span: SpanIdx| recording.spans.trace[span as usize];
    let traces: HashSet<u32> = marked.keys().map(|&span| trace(recording, span)).collect();
    let forest = SpanForest::of(recording, |it, span| traces.contains(&trace(it, span)));
    let served = callers_of_servers(recording, &forest);
    let of_kind = |kind| {
        Vec::from_iter(forest.members.iter().copied().filter(|it| marked.get(it) == Some(&kind)))
    };
    let calls = Vec::from_iter(of_kind(Compute).into_iter().map(|span| {
        let (first_token, stall) = token_times(recording, span);
        Call { span, first_token, stall }
    }));

    // Calls of one name are treated alike, or those that differ would seem to take an extra step.
    let name = |recording: &Recording, span: SpanIdx| -> (Sym, Sym) {
        (recording.resource_of(span).service, recording.spans.name[span as usize])
    };
    let names_where = |is_so: &dyn Fn(&Call) -> bool| -> HashSet<_> {
        calls.iter().filter(|call| is_so(call)).map(|call| name(recording, call.span)).collect()
    };
    let left_alone = names_where(&|call| served.contains(&call.span));
    let streamed = names_where(&|call| call.first_token.is_some());
    let unstreamed = names_where(&|call| {
        call.first_token.is_none() && recording.spans.status[call.span as usize] == Status::Ok
    });
    // An agent's earlier calls choose tools. The user waits for the first token of its last.
    let mut answers = HashMap::<u32, (Nanos, SpanIdx)>::default();
    for call in calls.iter().filter(|call| call.first_token.is_some()) {
        let own = (extent(recording, call.span).1, call.span);
        let last = answers.entry(trace(recording, call.span)).or_insert(own);
        *last = own.max(*last);
    }

    for call in &calls {
        let name = name(recording, call.span);
        if left_alone.contains(&name) {
            continue;
        }
        let children = forest.children(recording, call.span);
        let kind = |span: SpanIdx| recording.spans.kind[span as usize];
        let has_steps =
            children.iter().any(|it| kind(*it) != SpanKind::Client || marked.contains_key(it));
        // The time of a request's own span belongs to no stage.
        let is_entry =
            kind(call.span) == SpanKind::Server || forest.parent(recording, call.span).is_none();
        let role = if has_steps && !is_entry { &CALL_WITH_STEPS } else { &CALL };
        let is_answer =
            answers.get(&trace(recording, call.span)).is_some_and(|it| it.1 == call.span);
        let ttft = call.first_token.map(|time| time - extent(recording, call.span).0);
        let figures = [(vocabulary::TTFT_MS, ttft), (vocabulary::STALL_MS, call.stall)]
            .map(|(key, time)| (key, time.filter(|_| is_answer).map(millis)));
        mark(recording, call.span, Compute, Some(role), &figures);
        if !has_steps {
            let is_divided = streamed.contains(&name) && !unstreamed.contains(&name);
            write_stages(recording, call, children, is_divided, is_entry);
        }
    }
    for tool in of_kind(Downstream) {
        mark(recording, tool, Downstream, None, &[]);
    }
}

pub(crate) fn is_model_call(key: &str, value: &str) -> bool {
    let mut models = KINDS.iter().filter(|it| it.0 == key).flat_map(|it| it.1);
    models.any(|it| it.eq_ignore_ascii_case(value))
}

/// `None` too if its kind has been stated.
fn kind_of(recording: &Recording, span: SpanIdx) -> Option<StageKind> {
    let kind = KINDS.iter().find_map(|(key, models, others)| {
        // MLflow sends each attribute as JSON.
        let value = text(recording, span, key)?.trim_matches('"');
        let is_among = |values: &[&str]| values.iter().any(|it| it.eq_ignore_ascii_case(value));
        is_among(models).then_some(Compute).or(is_among(others).then_some(Downstream))
    })?;
    let is_stated = recording.spans.role(span).is_some()
        || attribute(recording, span, vocabulary::STAGE_KIND).is_some();
    (!is_stated).then_some(kind)
}

/// The spans that have a server's span, or a stage that a dialect made, anywhere below them.
fn callers_of_servers(recording: &Recording, forest: &SpanForest) -> HashSet<SpanIdx> {
    let (spans, mut callers) = (&recording.spans, HashSet::default());
    for &span in &forest.members {
        if spans.kind[span as usize] == SpanKind::Server || spans.role(span).is_some() {
            let mut above = forest.parent(recording, span);
            while let Some(caller) = above.filter(|&caller| callers.insert(caller)) {
                above = forest.parent(recording, caller);
            }
        }
    }
    callers
}

/// When the first token came, and the longest gap between two chunks.
fn token_times(recording: &Recording, span: SpanIdx) -> (Option<Nanos>, Option<Nanos>) {
    let ((start, end), events) = (extent(recording, span), recording.spans.events(span));
    let times = |names: &[&str]| {
        let named = events.iter().filter(|it| names.contains(&recording.strings.get(it.name)));
        Vec::from_iter(named.map(|it| it.time).filter(|time| (start..=end).contains(time)))
    };
    let chunks = if events.len() == MAX_EVENTS { Vec::new() } else { times(&CHUNK_EVENTS) };
    let stated = rewrite::duration(recording, span, FIRST_CHUNK_SECONDS, Unit::Seconds);
    let first = (stated.map(|wait| start + wait).filter(|&time| time <= end))
        .or_else(|| times(&[FIRST_TOKEN_EVENT]).iter().chain(&chunks).copied().min());
    (first, longest_gap(chunks))
}

fn mark(
    recording: &mut Recording,
    span: SpanIdx,
    kind: StageKind,
    role: Option<&'static Role>,
    figures: &[(&str, Option<Value>)],
) {
    let kind = (vocabulary::STAGE_KIND, Some(Value::Text(recording.strings.intern(kind.name()))));
    let row = NewSpan { role, ..recording.spans.row(span) };
    restate(recording, span, &row, &[&[kind], figures].concat());
}

/// The call's HTTP `requests` are the model's time too, and so is what follows the last of them.
fn write_stages(
    recording: &mut Recording,
    call: &Call,
    requests: &[SpanIdx],
    is_divided: bool,
    is_entry: bool,
) {
    requests.iter().for_each(|&span| mark(recording, span, Compute, Some(&CALL), &[]));
    let (whole, (start, end)) = (recording.spans.row(call.span), extent(recording, call.span));
    let answered =
        requests.iter().map(|&span| extent(recording, span).1).fold(start, Nanos::max).min(end);
    let first_token = call.first_token.unwrap_or(end).max(answered);
    let stages: &[_] = match requests {
        _ if is_divided => &[
            ("until first token", &UNTIL_FIRST_TOKEN, answered, first_token),
            ("streaming", &STREAMING, first_token, end),
        ],
        [] if is_entry => &[("model call", &REST, start, end)],
        [] => &[],
        _ => &[("rest of the reply", &REST, answered, end)],
    };
    for (&(part, role, start, end), nth) in stages.iter().zip(1..) {
        let name = format!("{} ({part})", recording.strings.get(whole.name));
        let stage = NewSpan {
            id: whole.id.derived(nth),
            parent: whole.id,
            name: recording.strings.intern(&name),
            start: Some(start),
            end: Some(end),
            kind: SpanKind::Internal,
            status: Status::Ok,
            role: Some(role),
            ..whole
        };
        recording.push_derived(&stage);
    }
}
