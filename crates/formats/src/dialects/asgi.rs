//! OpenTelemetry's ASGI instrumentation has a span for each call of `receive`. While a reply
//! streams, the framework keeps one such call open only to hear of a disconnection.

use foldhash::HashMap;
use tailsight_model::{Nanos, Recording, SpanId, SpanIdx, SpanKind};

const RECEIVE: &str = " http receive";
const EVENT_TYPE: &str = "asgi.event.type";
const BODY: &str = "http.request";

/// Detaches the calls that the request did not wait for.
pub(super) fn rewrite(recording: &mut Recording) {
    if !recording.strings.may_contain(RECEIVE) {
        return;
    }
    let spans = &recording.spans;
    let is_receive = |&span: &SpanIdx| {
        spans.kind[span as usize] == SpanKind::Internal
            && recording.name_of(span).ends_with(RECEIVE)
    };
    let receives: Vec<SpanIdx> = spans.indices().filter(is_receive).collect();
    if receives.is_empty() {
        return;
    }
    let parent = |span: SpanIdx| (spans.trace[span as usize], spans.parent[span as usize]);
    let mut parent_ends: HashMap<(u32, SpanId), Nanos> =
        receives.iter().map(|&span| (parent(span), Nanos::MAX)).collect();
    for at in 0..spans.len() {
        parent_ends.entry((spans.trace[at], spans.id[at])).and_modify(|end| *end = spans.end[at]);
    }
    let event_type = recording.strings.find(EVENT_TYPE);
    let only_listens = |&span: &SpanIdx| {
        // A call that was cancelled has no type.
        let brought_no_body = event_type.is_some_and(|key| {
            spans.attribute(span, key).is_none_or(|kind| kind.text(&recording.strings) != BODY)
        });
        brought_no_body || spans.end[span as usize] >= parent_ends[&parent(span)]
    };
    let listeners: Vec<SpanIdx> = receives.into_iter().filter(only_listens).collect();
    for span in listeners {
        recording.spans.kind[span as usize] = SpanKind::Detached;
    }
}
