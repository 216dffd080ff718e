//! vLLM writes one childless span for each prompt, with the lengths of its phases as attributes.
//!
//! ```text
//! |-------------- time_to_first_token ----------------|
//! | before queue | time_in_queue | time_in_model_prefill | time_in_model_decode |
//! ```
//!
//! The queue's clock starts only when the engine takes the request in, between two steps. What
//! comes before holds templating, tokenising and the wait for the step in flight, undivided.

use foldhash::{HashMap, HashSet};
use tailsight_model::StageKind::{Compute, Decode, Prefill, Queue};
use tailsight_model::time::{MILLISECOND, SECOND, Unit};
use tailsight_model::{
    Nanos, NewSpan, Recording, Repair, SpanId, SpanIdx, SpanKind, Sym, Value, vocabulary,
};

use super::forest::{SAME_INSTANT, SpanForest};
use super::rewrite::{self, Stage, StageWriter, count, extent, millis, text};

const REQUEST_SPAN: &str = "llm_request";
const LATENCY_PREFIX: &str = "gen_ai.latency.";
const TTFT: &str = "gen_ai.latency.time_to_first_token";
const IN_QUEUE: &str = "gen_ai.latency.time_in_queue";
const IN_PREFILL: &str = "gen_ai.latency.time_in_model_prefill";
const IN_DECODE: &str = "gen_ai.latency.time_in_model_decode";

/// How ids start on the routes that generate nothing. These, and `/v1/completions`, append the
/// prompt's index.
const POOLING_IDS: &[&str] = &["embd-", "pool-", "pooling-", "classify-", "score-", "rerank-"];
const COMPLETION_ID: &str = "cmpl-";
const CHAT_ID: &str = "chatcmpl-";
/// Prompts of one request are rendered in turn, so one may finish before the next begins.
const MAX_PAUSE_BETWEEN_INPUTS: Nanos = SECOND;
/// The phases and the span are timed by different clocks.
const CLOCK_SLACK: Nanos = 10 * MILLISECOND;

static BEFORE_QUEUE: Stage = Stage::unobserved(
    "before queue",
    "time_to_first_token less time_in_queue and time_in_model_prefill",
);
static QUEUE: Stage = Stage::derived("queue", Queue, IN_QUEUE);
static PREFILL: Stage = Stage::derived("prefill", Prefill, IN_PREFILL).of("vLLM");
static FORWARD: Stage = Stage::derived("forward", Compute, IN_PREFILL);
static DECODE: Stage = Stage::derived("decode", Decode, IN_DECODE);
static V0_PREFILL: Stage =
    Stage::derived("prefill", Prefill, "time_to_first_token less time_in_queue").of("vLLM");
static V0_DECODE: Stage = Stage::derived("decode", Decode, "the first token to the span's end");
static UNTIL_FIRST_TOKEN: Stage = Stage::unobserved("until first token", TTFT);

pub(super) fn rewrite(recording: &mut Recording) {
    set_start_up_aside(recording);
    let strings = &recording.strings;
    let (Some(name), Some(ttft)) = (strings.find(REQUEST_SPAN), strings.find(TTFT)) else { return };
    let prompts = SpanForest::of(recording, |recording, span| {
        recording.spans.name[span as usize] == name
            && recording.spans.attribute(span, ttft).is_some()
    });
    for request in gather(recording, prompts.members) {
        write(recording, &request);
    }
}

fn set_start_up_aside(recording: &mut Recording) {
    let is_vllm = |recording: &Recording, span| {
        text(recording, span, "code.namespace").is_some_and(|module| module.starts_with("vllm."))
    };
    if recording.strings.find("vllm.process_id").is_none() {
        return;
    }
    let instrumented = SpanForest::of(recording, is_vllm);
    let ids: HashSet<(u32, SpanId)> =
        recording.spans.trace.iter().copied().zip(recording.spans.id.iter().copied()).collect();
    for span in instrumented.tops(recording) {
        let (spans, at) = (&recording.spans, span as usize);
        if spans.kind[at] == SpanKind::Internal
            && !ids.contains(&(spans.trace[at], spans.parent[at]))
        {
            rewrite::set_aside(recording, span, "start-up");
        }
    }
}

/// One `llm_request` span.
#[derive(Clone, Copy)]
struct Prompt {
    span: SpanIdx,
    index: u32,
}

struct Request {
    /// As the client sees it.
    id: Option<Sym>,
    /// In order of their start.
    prompts: Vec<Prompt>,
    end: Nanos,
    /// When the prompt with each index arrived.
    arrivals: HashMap<u32, Nanos>,
}

impl Request {
    /// Clients may reuse an id. The samples of one prompt (`n` above 1) share its arrival time.
    fn takes(&self, index: u32, start: Nanos) -> bool {
        match self.arrivals.get(&index) {
            Some(arrival) => start - arrival <= SAME_INSTANT,
            None => start - self.end <= MAX_PAUSE_BETWEEN_INPUTS,
        }
    }
}

/// Without a `traceparent` every prompt has a trace of its own, so only the id ties them together.
fn gather(recording: &mut Recording, mut spans: Vec<SpanIdx>) -> Vec<Request> {
    spans.sort_by_key(|&span| (extent(recording, span), recording.spans.id[span as usize]));
    let mut requests: Vec<Request> = Vec::new();
    let mut latest = HashMap::default();
    for span in spans {
        let split = text(recording, span, "gen_ai.request.id").map(split_id);
        let (id, index) = split.map_or((None, 0), |(id, index)| (Some(id.to_owned()), index));
        let id = id.map(|id| recording.strings.intern(&id));
        let row = recording.spans.row(span);
        let caller = (!row.parent.is_none()).then_some((row.trace, row.parent));
        let resource = recording.resource_of(span);
        let key = (id, caller, resource.service, resource.instance);
        let (start, end) = extent(recording, span);
        let open = latest.get(&key).copied().filter(|_| id.is_some());
        let at = open.filter(|&at: &usize| requests[at].takes(index, start)).unwrap_or_else(|| {
            requests.push(Request { id, prompts: Vec::new(), end, arrivals: HashMap::default() });
            requests.len() - 1
        });
        latest.insert(key, at);
        let request = &mut requests[at];
        request.prompts.push(Prompt { span, index });
        request.arrivals.entry(index).or_insert(start);
        request.end = request.end.max(end);
    }
    requests
}

/// The id that the client sees, and the prompt's index. A chat id has none, and may itself end in
/// a number.
fn split_id(id: &str) -> (&str, u32) {
    let is_indexed = |id: &str| id.starts_with(COMPLETION_ID) || is_pooling_id(id);
    // Some versions put the number of the sample in front.
    let id = match id.split_once('_') {
        Some((sample, rest))
            if sample.parse::<u32>().is_ok() && (is_indexed(rest) || rest.starts_with(CHAT_ID)) =>
        {
            rest
        }
        _ => id,
    };
    let split = id.rsplit_once('-').filter(|(stem, _)| is_indexed(stem));
    split.and_then(|(stem, index)| Some((stem, index.parse().ok()?))).unwrap_or((id, 0))
}

fn is_pooling_id(id: &str) -> bool {
    POOLING_IDS.iter().any(|prefix| id.starts_with(prefix))
}

fn write(recording: &mut Recording, request: &Request) {
    let first = request.prompts[0].span;
    let start = extent(recording, first).0;
    let spans = || request.prompts.iter().map(|prompt| prompt.span);
    let tokens = |keys, span| count(recording, span, keys);
    let mut seen = HashSet::default();
    let input_tokens = (request.prompts.iter().filter(|prompt| seen.insert(prompt.index)))
        .filter_map(|prompt| tokens(vocabulary::INPUT_TOKENS, prompt.span))
        .reduce(i64::saturating_add);
    let output_tokens = spans()
        .filter_map(|span| tokens(vocabulary::OUTPUT_TOKENS, span))
        .reduce(i64::saturating_add);
    let generates = output_tokens != Some(0)
        && !request.id.is_some_and(|id| is_pooling_id(recording.strings.get(id)));
    let phases: Vec<Option<Phases>> = spans().map(|span| Phases::of(recording, span)).collect();
    let first_token = phases.iter().flatten().map(|phases| phases.first_output).min();

    let root = NewSpan {
        end: Some(request.end),
        kind: SpanKind::Server,
        status: spans().map(|span| recording.spans.status[span as usize]).max().unwrap_or_default(),
        ..recording.spans.row(first)
    };
    let inputs = request.arrivals.len() as i64;
    let stated = [
        (vocabulary::REQUEST_ID[0], request.id.map(Value::Text)),
        (vocabulary::INPUT_TOKENS[0], input_tokens.map(Value::Int)),
        (vocabulary::OUTPUT_TOKENS[0], output_tokens.filter(|_| generates).map(Value::Int)),
        (vocabulary::TTFT_MS, first_token.filter(|_| generates).map(|at| millis(at - start))),
        (vocabulary::INPUTS, (inputs > 1).then_some(Value::Int(inputs))),
    ];
    write_root(recording, first, &root, &stated);

    let mut stages = StageWriter::under(root);
    for (prompt, phases) in request.prompts.iter().zip(phases) {
        recording.spans.retired[prompt.span as usize] = true;
        match phases {
            Some(phases) => phases.write(recording, prompt.span, start, generates, &mut stages),
            None => report_unusable_times(recording, prompt.span),
        }
    }
}

/// The root leaves out what holds for one prompt only, and the durations that are now stages.
fn write_root(
    recording: &mut Recording,
    first: SpanIdx,
    root: &NewSpan,
    stated: &[(&str, Option<Value>)],
) {
    let replaced = [vocabulary::REQUEST_ID, vocabulary::INPUT_TOKENS, vocabulary::OUTPUT_TOKENS];
    let is_kept = |key: &str| {
        !key.starts_with(LATENCY_PREFIX) && !replaced.iter().any(|keys| keys.contains(&key))
    };
    let kept: Vec<_> = (recording.spans.attributes(first))
        .filter(|&(key, _)| is_kept(recording.strings.get(key)))
        .collect();
    for &(key, value) in stated {
        value.into_iter().for_each(|value| recording.add_attribute(key, value));
    }
    kept.into_iter().for_each(|(key, value)| recording.spans.add_attribute(key, value));
    rewrite::inherit_events_and_links(recording, first);
    recording.push_derived(root);
}

fn report_unusable_times(recording: &mut Recording, span: SpanIdx) {
    let (source, row) = (recording.resource_of(span).source, recording.spans.row(span));
    recording.log.repaired(Repair::BadValue, source, || {
        format!(
            "trace {}: its gen_ai.latency attributes do not fit the span, so its time counts as \
             unobserved. Check whether the request was aborted, or the host's clock was set",
            row.trace
        )
    });
}

struct Phases {
    /// An instant.
    first_output: Nanos,
    queue: Option<Nanos>,
    prefill: Option<Nanos>,
    decode: Option<Nanos>,
}

impl Phases {
    /// `None` if they contradict each other or the span.
    fn of(recording: &Recording, span: SpanIdx) -> Option<Phases> {
        let (start, end) = extent(recording, span);
        let within = |key, limit: Nanos| match rewrite::attribute(recording, span, key) {
            None => Some(None),
            Some(_) => rewrite::duration(recording, span, key, Unit::Seconds)
                .filter(|&length| length <= limit + CLOCK_SLACK)
                .map(Some),
        };
        let ttft = within(TTFT, end - start)??;
        let queue = within(IN_QUEUE, ttft)?;
        Some(Phases {
            first_output: (start + ttft).min(end),
            queue,
            prefill: within(IN_PREFILL, ttft - queue.unwrap_or(0))?,
            decode: within(IN_DECODE, end - start)?,
        })
    }

    /// Every prompt's wait counts from `arrival`, that of the whole request.
    fn write(
        &self,
        recording: &mut Recording,
        span: SpanIdx,
        arrival: Nanos,
        generates: bool,
        stages: &mut StageWriter,
    ) {
        let (start, end) = extent(recording, span);
        let (scheduled, prefill) = match (self.queue, self.prefill) {
            (Some(queue), Some(prefill)) => {
                let scheduled = self.first_output - prefill;
                stages.between(recording, &BEFORE_QUEUE, arrival, scheduled - queue);
                stages.between(recording, &QUEUE, scheduled - queue, scheduled);
                (scheduled, &PREFILL)
            }
            // The V0 engine's queue clock starts at arrival, and it does not time the prefill.
            (Some(queue), None) => {
                stages.between(recording, &QUEUE, start, start + queue);
                (start + queue, &V0_PREFILL)
            }
            (None, _) => (arrival, &UNTIL_FIRST_TOKEN),
        };
        if let Some(tokens) = count(recording, span, vocabulary::INPUT_TOKENS) {
            recording.add_attribute(vocabulary::INPUT_TOKENS[0], Value::Int(tokens));
        }
        let is_forward = !generates && self.queue.is_some();
        let first_pass = if is_forward { &FORWARD } else { prefill };
        stages.between(recording, first_pass, scheduled, self.first_output);
        match self.decode {
            _ if !generates => {}
            Some(decode) => stages.then(recording, &DECODE, decode.min(end - self.first_output)),
            None => stages.between(recording, &V0_DECODE, self.first_output, end),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::split_id;

    #[test]
    fn only_a_prompts_index_is_cut_from_an_id() {
        assert_eq!(split_id("cmpl-b9e4-0"), ("cmpl-b9e4", 0));
        assert_eq!(split_id("embd-job-17-3"), ("embd-job-17", 3));
        assert_eq!(split_id("2_cmpl-b9e4-1"), ("cmpl-b9e4", 1));
        for whole in ["chatcmpl-job-17", "cmpl-17", "job-17", "3_job"] {
            assert_eq!(split_id(whole), (whole, 0));
        }
    }
}
