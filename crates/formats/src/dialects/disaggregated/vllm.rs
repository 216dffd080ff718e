//! A proxy in front of two pools of vLLM sends each request twice: to a prefill server for one
//! token, which it discards, and then to a decode server. That one books the wait for the cache as
//! time in its queue.

use std::collections::BTreeMap;

use foldhash::HashSet;
use tailsight_model::StageKind::{Decode, Prefill, Queue, Unobserved};
use tailsight_model::time::Unit;
use tailsight_model::{
    Nanos, NewSpan, Recording, Resource, ResourceId, SpanIdx, Value, vocabulary,
};

use super::request::{Stages, total, write_stages};
use super::stages::*;
use crate::dialects::forest::SpanForest;
use crate::dialects::rewrite::{attribute, count, duration, extent, millis, restate, retire};

const ENGINE_SPAN: &str = "llm_request";

pub(super) fn join(recording: &mut Recording) {
    let pairs = pairs(recording);
    if pairs.is_empty() {
        return;
    }
    let trace = |recording: &Recording, span: SpanIdx| recording.spans.trace[span as usize];
    let traces: HashSet<u32> = pairs.iter().flatten().map(|&it| trace(recording, it)).collect();
    let forest = SpanForest::of(recording, |recording, it| traces.contains(&trace(recording, it)));
    pairs.into_iter().for_each(|pair| write(recording, &forest, pair));
}

/// The prefill's span and the decode's. They have one id, or are the two of a trace of llm-d.
fn pairs(recording: &Recording) -> Vec<[SpanIdx; 2]> {
    let Some(name) = recording.strings.find(ENGINE_SPAN) else { return Vec::new() };
    let spans = &recording.spans;
    let engines = spans
        .indices()
        .filter(|&it| spans.name[it as usize] == name && !spans.retired[it as usize]);
    let output = |span| count(recording, span, vocabulary::OUTPUT_TOKENS);
    if engines.clone().all(|span| output(span) != Some(1)) {
        return Vec::new();
    }
    let proxied = super::llm_d::traces(recording);
    let mut requests = BTreeMap::<_, Vec<SpanIdx>>::new();
    for span in engines.filter(|&it| attribute(recording, it, vocabulary::INPUTS).is_none()) {
        let trace = Some(spans.trace[span as usize]).filter(|it| proxied.contains(it));
        let id = attribute(recording, span, vocabulary::REQUEST_ID[0]).filter(|_| trace.is_none());
        let id = id.map(|id| id.text(&recording.strings));
        if let Some(input) = count(recording, span, vocabulary::INPUT_TOKENS)
            && (trace.is_some() || id.is_some())
        {
            requests.entry((trace, id, input)).or_default().push(span);
        }
    }
    let as_pair = |spans: Vec<SpanIdx>| {
        let mut pair: [SpanIdx; 2] = spans.try_into().ok()?;
        pair.sort_by_key(|&span| (output(span), extent(recording, span)));
        let [one, other] = pair.map(|span| recording.resource_of(span));
        let are_apart = (one.service, one.instance) != (other.service, other.instance);
        (output(pair[0]) == Some(1) && (are_apart || output(pair[1]) > Some(1))).then_some(pair)
    };
    requests.into_values().filter_map(as_pair).collect()
}

fn write(recording: &mut Recording, forest: &SpanForest, pair @ [prefill, decode]: [SpanIdx; 2]) {
    let [first, second] = pair.map(|side| {
        let children = forest.children(recording, side);
        let lengths = [Unobserved, Queue, Prefill, Decode].map(|kind| {
            let is_such =
                |&&it: &&SpanIdx| recording.spans.role(it).is_some_and(|it| it.kind == Some(kind));
            children.iter().filter(is_such).map(|&it| recording.spans.duration(it)).sum::<Nanos>()
        });
        retire(recording, children);
        lengths
    });
    let mut stages: Stages =
        [&BEFORE_QUEUE, &PREFILL_QUEUE, &PREFILL].into_iter().zip(first).collect();
    // What the decode server calls its prefill is its first step.
    let mut later: Stages =
        vec![(&RELAY, second[0]), (&HANDOVER, second[1]), (&DECODE, second[2] + second[3])];
    let workers = pair.map(|side| {
        Some(recording.resource_of(side).instance).filter(|it| !it.is_empty()).map(Value::Text)
    });
    let rows = pair.map(|side| recording.spans.row(side));
    let renamed = |recording: &mut Recording, row: NewSpan, name| NewSpan {
        id: row.id.derived(0),
        name: recording.strings.intern(name),
        ..row
    };
    retire(recording, &[prefill]);
    if pair.iter().all(|&side| forest.parent(recording, side).is_some()) {
        // Its token is no client's first, and so is left out.
        let dropped = recording.keys(&[vocabulary::TTFT_MS, vocabulary::OUTPUT_TOKENS[0]]);
        let kept = Vec::from_iter(
            recording.spans.attributes(prefill).filter(|it| !dropped.contains(&it.0)),
        );
        kept.into_iter().for_each(|(key, value)| recording.spans.add_attribute(key, value));
        let resource = resource_apart(recording, pair);
        let root = NewSpan { resource, ..renamed(recording, rows[0], PREFILL_SIDE) };
        recording.push_derived(&root);
        write_stages(recording, root, &stages, workers);
        let root = renamed(recording, rows[1], DECODE_SIDE);
        restate(recording, decode, &root, &[]);
        return write_stages(recording, root, &later, workers);
    }
    // The proxy is not traced, so only the two hosts' clocks tell how long it took.
    let start = extent(recording, prefill).0;
    let relayed = (extent(recording, decode).0 - start).max(total(&stages));
    later[0].1 += relayed - total(&stages);
    stages.append(&mut later);
    let ttft = duration(recording, decode, vocabulary::TTFT_MS, Unit::Milliseconds);
    let end = Some(start + relayed + recording.spans.duration(decode));
    let status = rows[0].status.max(rows[1].status);
    let root = NewSpan { start: Some(start), end, status, ..renamed(recording, rows[1], REQUEST) };
    restate(
        recording,
        decode,
        &root,
        &[(vocabulary::TTFT_MS, ttft.map(|it| millis(relayed + it)))],
    );
    write_stages(recording, root, &stages, workers);
}

/// That of the prefill, under a service of its own, or the two pools would pass for replicas.
fn resource_apart(recording: &mut Recording, [prefill, decode]: [SpanIdx; 2]) -> ResourceId {
    let own = recording.resource_of(prefill).clone();
    if own.service != recording.resource_of(decode).service {
        return recording.spans.resource[prefill as usize];
    }
    let name = format!("{} prefill", recording.strings.get(own.service));
    let service = recording.strings.intern(name.trim_start());
    recording.add_resource(Resource { service, ..own })
}
