//! OpenTelemetry's ASGI instrumentation has a span for each call of `send` and `receive`. Where a
//! reply streams, those are the times of its chunks and no stages, and the framework keeps one
//! `receive` open only to hear of a disconnection.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use tailsight_model::{Nanos, Recording, SpanIdx, SpanKind, StageKind, Sym, vocabulary};

use super::forest::SpanForest;
use super::rewrite::{self, Stage, StageWriter, extent, millis};

const RECEIVE: &str = " http receive";
const SEND: &str = " http send";
const EVENT_TYPE: &str = "asgi.event.type";
const BODY: &str = "http.request";
/// Middleware may send even a whole reply as headers, a body and an empty end.
const MIN_SENDS_OF_STREAM: usize = 5;
const MAX_DEPTH: usize = 64;

static STREAMING: Stage =
    Stage::observed("streaming", StageKind::Other, "the reply's first chunk to its last");

pub(super) fn rewrite(recording: &mut Recording) {
    if ![RECEIVE, SEND].iter().any(|it| recording.strings.may_contain(it)) {
        return;
    }
    let spans = &recording.spans;
    let calls = spans.indices().filter(|&span| is_call(recording, span));
    let traces: HashSet<u32> = calls.map(|span| spans.trace[span as usize]).collect();
    let forest =
        SpanForest::of(recording, |it, span| traces.contains(&it.spans.trace[span as usize]));
    let mut requests = BTreeMap::<SpanIdx, Vec<SpanIdx>>::new();
    for &span in forest.members.iter().filter(|&&it| is_call(recording, it)) {
        // Its parent is whichever span was current, as in a generator that yields inside one.
        let lineage = std::iter::successors(forest.parent(recording, span), |&it| {
            forest.parent(recording, it)
        });
        let is_server = |&it: &SpanIdx| recording.spans.kind[it as usize] == SpanKind::Server;
        if let Some(request) =
            lineage.take(MAX_DEPTH).find(is_server).or(forest.parent(recording, span))
        {
            requests.entry(request).or_default().push(span);
        }
    }
    // A stream may be short, so it is the endpoint that streams.
    let mut streams = HashMap::<Sym, [usize; 2]>::default();
    for (&request, calls) in &requests {
        let is_long = sends(recording, calls).len() >= MIN_SENDS_OF_STREAM;
        streams.entry(recording.spans.name[request as usize]).or_default()[usize::from(is_long)] +=
            1;
    }
    for (request, calls) in requests {
        let [whole, streamed] = streams[&recording.spans.name[request as usize]];
        match 4 * streamed >= whole {
            true => state_chunks(recording, &forest, request, &calls),
            false => detach_listeners(recording, request, &calls),
        }
    }
}

fn is_call(recording: &Recording, span: SpanIdx) -> bool {
    recording.spans.kind[span as usize] == SpanKind::Internal
        && [RECEIVE, SEND].iter().any(|it| recording.name_of(span).ends_with(it))
}

/// When each ended, in order.
fn sends(recording: &Recording, calls: &[SpanIdx]) -> Vec<Nanos> {
    let sends = calls.iter().filter(|&&it| recording.name_of(it).ends_with(SEND));
    let mut times = Vec::from_iter(sends.map(|&it| extent(recording, it).1));
    times.sort_unstable();
    times
}

fn state_chunks(
    recording: &mut Recording,
    forest: &SpanForest,
    request: SpanIdx,
    calls: &[SpanIdx],
) {
    // The first carries the headers.
    let mut chunks = sends(recording, calls);
    chunks.drain(..chunks.len().min(1));
    let mut inside = forest.descendants(recording, request);
    inside.retain(|&it| !is_call(recording, it));
    // Sources, or a keep-alive, may be sent before the model has said anything.
    let earliest =
        inside.iter().filter_map(|&it| first_token(recording, forest, request, it)).max();
    chunks.retain(|&it| earliest.is_none_or(|earliest| it >= earliest));
    rewrite::retire(recording, calls);
    let (Some(&first), Some(&last)) = (chunks.first(), chunks.last()) else { return };
    let (row, start) = (recording.spans.row(request), extent(recording, request).0);
    // One with no spans inside gets the stages that a client's log would.
    if !inside.is_empty() && inside.iter().all(|&it| extent(recording, it).1 <= first) {
        StageWriter::under(row).between(recording, &STREAMING, first, last);
    }
    if rewrite::attribute(recording, request, vocabulary::TTFT_MS).is_none() {
        let stated = [
            (vocabulary::TTFT_MS, Some(millis(first - start))),
            (vocabulary::STALL_MS, rewrite::longest_gap(chunks).map(millis)),
        ];
        rewrite::restate(recording, request, &row, &stated);
    }
}

/// On the request's own clock, a time before which the first token that `span` states cannot have come.
fn first_token(
    recording: &Recording,
    forest: &SpanForest,
    request: SpanIdx,
    span: SpanIdx,
) -> Option<Nanos> {
    let unit = tailsight_model::time::Unit::Milliseconds;
    let ttft = rewrite::duration(recording, span, vocabulary::TTFT_MS, unit)?;
    let lineage = std::iter::successors(Some(span), |&it| forest.parent(recording, it));
    let is_here =
        |&it: &SpanIdx| recording.resource_of(it).shares_clock_with(recording.resource_of(request));
    Some(extent(recording, lineage.take(MAX_DEPTH).find(is_here)?).0.saturating_add(ttft))
}

/// Those calls that the request did not wait for.
fn detach_listeners(recording: &mut Recording, request: SpanIdx, calls: &[SpanIdx]) {
    let is_typed = recording.strings.find(EVENT_TYPE).is_some();
    for &span in calls {
        // A call that was cancelled has no type.
        let brought_no_body = is_typed && rewrite::text(recording, span, EVENT_TYPE) != Some(BODY);
        let is_left_open = extent(recording, span).1 >= extent(recording, request).1;
        if recording.name_of(span).ends_with(RECEIVE) && (brought_no_body || is_left_open) {
            recording.spans.kind[span as usize] = SpanKind::Detached;
        }
    }
}
