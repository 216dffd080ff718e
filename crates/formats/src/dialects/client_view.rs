//! Stages for a request that only its client timed: from the server's own timings, where the client
//! logged those of the reply, or else from the time to the first token.

use foldhash::{HashMap, HashSet};
use tailsight_model::StageKind::{Decode, Other, Prefill, Queue};
use tailsight_model::time::Unit::{self, Milliseconds, Nanoseconds};
use tailsight_model::time::{MAX_DURATION, MILLISECOND};
use tailsight_model::{Nanos, Recording, Repair, SpanId, SpanIdx, Sym, Value, vocabulary};

use super::forest::SpanForest;
use super::rewrite::{self, Stage, StageWriter};
use crate::clients::SENT_MS;

/// Logs round, and the two clocks are not the same.
const ROUNDING: Nanos = MILLISECOND;

static UNTIL_FIRST_TOKEN: Stage =
    Stage::unobserved("until first token", "the request's start to its first token");
static STREAMING: Stage =
    Stage::observed("streaming", Decode, "the first token to the end of the reply");
static BEFORE_PREFILL: Stage =
    Stage::unobserved("before prefill", "the time to the first token less the server's timings");
static BEFORE_QUEUE: Stage =
    Stage::unobserved("before queue", "the time to the first token less the server's timings");
static OUTSIDE: Stage =
    Stage::unobserved("outside the server's timings", "the latency less the server's timings");

/// What one server says in its replies. A stage's basis is its field, which a log may nest deeper.
struct Timings {
    unit: Unit,
    /// Precedes the time that nothing accounts for.
    opening: Option<Stage>,
    unaccounted: &'static Stage,
    until_first_token: &'static [Stage],
    decode: Stage,
    /// To be summed.
    input_tokens: &'static [&'static str],
    output_tokens: &'static [&'static str],
}

/// llama.cpp, Ollama and vLLM.
static SERVERS: [Timings; 3] = [
    Timings {
        unit: Milliseconds,
        opening: None,
        unaccounted: &BEFORE_PREFILL,
        until_first_token: &[Stage::derived("prefill", Prefill, "timings.prompt_ms")],
        decode: Stage::derived("decode", Decode, "timings.predicted_ms").of("llama.cpp"),
        input_tokens: &["timings.cache_n", "timings.prompt_n"],
        output_tokens: &["timings.predicted_n"],
    },
    Timings {
        unit: Nanoseconds,
        opening: Some(Stage::derived("model load", Other, "load_duration")),
        unaccounted: &BEFORE_PREFILL,
        until_first_token: &[Stage::derived("prefill", Prefill, "prompt_eval_duration")],
        decode: Stage::derived("decode", Decode, "eval_duration").of("Ollama"),
        input_tokens: &["prompt_eval_count"],
        output_tokens: &["eval_count"],
    },
    Timings {
        unit: Milliseconds,
        opening: None,
        unaccounted: &BEFORE_QUEUE,
        until_first_token: &[
            Stage::derived("queue", Queue, "metrics.queue_time_ms"),
            // It counts from the first scheduling, whatever its name suggests.
            Stage::derived("prefill", Prefill, "metrics.time_to_first_token_ms"),
        ],
        decode: Stage::derived("decode", Decode, "metrics.generation_time_ms").of("vLLM"),
        input_tokens: &[],
        output_tokens: &[],
    },
];

impl Timings {
    fn stages(&self) -> impl Iterator<Item = &Stage> {
        self.opening.iter().chain(self.until_first_token).chain([&self.decode])
    }

    fn fields(&self) -> impl Iterator<Item = &'static str> {
        let counts = self.input_tokens.iter().chain(self.output_tokens).copied();
        self.stages().map(|stage| stage.role.basis).chain(counts)
    }
}

/// Whether a log's column is one of those that become stages here.
pub(crate) fn is_server_timing(key: &str) -> bool {
    SERVERS.iter().flat_map(Timings::stages).any(|stage| key.ends_with(stage.role.basis))
}

/// The attribute keys that end in a field of some server.
struct Fields(HashMap<Sym, &'static str>);

impl Fields {
    fn of(recording: &Recording) -> Fields {
        let field = |key: Sym| {
            let ends_in = |field: &&str| {
                let before = recording.strings.get(key).strip_suffix(field);
                before.is_some_and(|before| before.is_empty() || before.ends_with('.'))
            };
            Some((key, SERVERS.iter().flat_map(Timings::fields).find(ends_in)?))
        };
        let anywhere: HashMap<_, _> =
            recording.attribute_keys().into_iter().filter_map(field).collect();
        if anywhere.is_empty() {
            return Fields(anywhere);
        }
        let spans = &recording.spans;
        let requests = spans.indices().filter(|&span| spans.parent[span as usize].is_none());
        let keys = requests.flat_map(|span| spans.attributes(span)).map(|(key, _)| key);
        Fields(keys.filter_map(|key| Some((key, *anywhere.get(&key)?))).collect())
    }

    fn number(&self, recording: &Recording, span: SpanIdx, field: &str) -> Option<f64> {
        let mut attributes = recording.spans.attributes(span);
        let (_, value) = attributes.find(|(key, _)| self.0.get(key) == Some(&field))?;
        value.number(&recording.strings)
    }

    /// One for each of the server's stages, if the request has them all.
    fn lengths(&self, recording: &Recording, span: SpanIdx, of: &Timings) -> Option<Vec<Nanos>> {
        let length = |stage: &Stage| {
            let length = of.unit.times(self.number(recording, span, stage.role.basis)?)?;
            (0..=MAX_DURATION).contains(&length).then_some(length)
        };
        of.stages().map(length).collect()
    }
}

pub(super) fn rewrite(recording: &mut Recording) {
    let (fields, ttft) = (Fields::of(recording), recording.strings.find(vocabulary::TTFT_MS));
    if fields.0.is_empty() && ttft.is_none() {
        return;
    }
    let (spans, sent) = (&recording.spans, recording.strings.find(SENT_MS));
    let parents: HashSet<(u32, SpanId)> = (0..spans.len())
        .filter(|&at| !spans.retired[at] && !spans.parent[at].is_none())
        .map(|at| (spans.trace[at], spans.parent[at]))
        .collect();
    let bare = SpanForest::of(recording, |recording, span| {
        let (spans, at) = (&recording.spans, span as usize);
        let has_only_sending = || sent.is_some_and(|key| spans.attribute(span, key).is_some());
        spans.attributes(span).any(|(key, _)| Some(key) == ttft || fields.0.contains_key(&key))
            && (!parents.contains(&(spans.trace[at], spans.id[at])) || has_only_sending())
    });
    bare.members.into_iter().for_each(|span| write_stages(recording, &fields, span));
}

fn write_stages(recording: &mut Recording, fields: &Fields, span: SpanIdx) {
    // `tailsight load` has stages of its own until the request is sent.
    let sent = rewrite::duration(recording, span, SENT_MS, Milliseconds).unwrap_or(0);
    let latency = recording.spans.duration(span) - sent;
    let ttft = rewrite::duration(recording, span, vocabulary::TTFT_MS, Milliseconds)
        .map(|ttft| ttft - sent)
        .filter(|&ttft| ttft <= latency + ROUNDING);
    let mut stages = StageWriter::under(recording.spans.row(span));
    stages.skip(sent);
    let stated =
        SERVERS.iter().find_map(|server| Some((server, fields.lengths(recording, span, server)?)));
    if let Some((server, lengths)) = stated {
        if lengths.iter().sum::<Nanos>() <= latency + ROUNDING {
            write_timings(recording, server, &lengths, latency, ttft, &mut stages);
            return add_token_counts(recording, fields, span, server);
        }
        report_excess(recording, span);
    }
    if let Some(ttft) = ttft {
        stages.then(recording, &UNTIL_FIRST_TOKEN, ttft);
        stages.then(recording, &STREAMING, latency - ttft);
    }
}

fn write_timings(
    recording: &mut Recording,
    server: &'static Timings,
    lengths: &[Nanos],
    latency: Nanos,
    ttft: Option<Nanos>,
    stages: &mut StageWriter,
) {
    let Some((decode, early)) = lengths.split_last() else { return };
    // The first text may come some tokens after the first token, but decoding has to fit.
    let first_token = ttft.unwrap_or(latency).min(latency - decode);
    let gap = if ttft.is_some() { server.unaccounted } else { &OUTSIDE };
    for (nth, (stage, &length)) in server.stages().zip(lengths).enumerate() {
        if nth == server.opening.iter().len() {
            stages.then(recording, gap, first_token - early.iter().sum::<Nanos>());
        }
        stages.then(recording, stage, length);
    }
}

fn add_token_counts(recording: &mut Recording, fields: &Fields, span: SpanIdx, server: &Timings) {
    let missing = |keys: &'static [&'static str], parts: &[&str]| {
        let parts = parts.iter().filter_map(|field| fields.number(recording, span, field));
        let sum = parts.reduce(|sum, part| sum + part).map(|sum| Value::Int(sum as i64));
        (keys[0], sum.filter(|_| rewrite::count(recording, span, keys).is_none()))
    };
    let counts = [
        missing(vocabulary::INPUT_TOKENS, server.input_tokens),
        missing(vocabulary::OUTPUT_TOKENS, server.output_tokens),
    ];
    if counts.iter().any(|(_, count)| count.is_some()) {
        rewrite::restate(recording, span, &recording.spans.row(span), &counts);
    }
}

fn report_excess(recording: &mut Recording, span: SpanIdx) {
    let source = recording.resource_of(span).source;
    let id = rewrite::text(recording, span, vocabulary::REQUEST_ID[0])
        .map_or_else(|| recording.spans.trace_id(span).to_string(), str::to_owned);
    recording.log.repaired(Repair::BadValue, source, || {
        format!(
            "request {id}: the server's timings add up to more than its latency, and were left \
             out. Check the unit of the latency, and that it covers the whole reply"
        )
    });
}
