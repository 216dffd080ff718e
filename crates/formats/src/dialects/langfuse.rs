//! In Langfuse a request is a trace, which is no span. Its older SDKs put several observations side
//! by side under one, and each of those would pass for a request.
//!
//! ```text
//! observations   |retrieve| |----generate----|
//! added          |---------- trace ----------|
//! ```

use foldhash::{HashMap, HashSet};
use tailsight_model::time::MILLISECOND;
use tailsight_model::{Nanos, NewSpan, Recording, SpanId, SpanIdx, Sym, Value, vocabulary};

use super::agents::LANGFUSE_KIND;
use super::rewrite::{attribute, extent, note_on_first, restate, retire};

pub(crate) const FORMAT_NAME: &str = "Langfuse";
/// On the observations of an export that names their traces.
pub(crate) const TRACE_NAME: &str = "langfuse.trace.name";
/// Langfuse's times are whole milliseconds.
const ROUNDING: Nanos = 2 * MILLISECOND;

#[derive(Default)]
struct Trace {
    /// Of the trace itself, once for each file that has it.
    records: Vec<SpanIdx>,
    observations: Vec<SpanIdx>,
    /// Those that have no parent.
    tops: Vec<SpanIdx>,
}

pub(super) fn rewrite(recording: &mut Recording) {
    let Some(kind) = recording.strings.find(LANGFUSE_KIND) else {
        let advice = "it has only a list of traces. For their stages, export the observations too";
        return note_on_first(recording, FORMAT_NAME, advice);
    };
    let spans = &recording.spans;
    let mut traces = HashMap::<u32, Trace>::default();
    for span in spans.indices().filter(|&span| spans.attribute(span, kind).is_some()) {
        let trace = traces.entry(spans.trace[span as usize]).or_default();
        trace.observations.push(span);
        trace.tops.extend(spans.parent[span as usize].is_none().then_some(span));
    }
    for span in spans.indices().filter(|&span| spans.id[span as usize].is_none()) {
        let trace = traces.get_mut(&spans.trace[span as usize]);
        trace.into_iter().for_each(|trace| trace.records.push(span));
    }
    let mut traces = Vec::from_iter(traces.into_values());
    traces.sort_by_key(|trace| trace.observations[0]);
    // An observation that is in two files is still one.
    let has_several = |trace: &&Trace| {
        trace.tops.iter().any(|&it| spans.id[it as usize] != spans.id[trace.tops[0] as usize])
    };
    let steps: HashSet<Sym> = (traces.iter().filter(has_several).flat_map(|it| &it.tops))
        .map(|&span| spans.name[span as usize])
        .collect();
    for trace in &traces {
        let extents = trace.observations.iter().map(|&span| extent(recording, span));
        let covered = extents.reduce(union).unwrap_or_default();
        // The export may hold only some of the trace's observations, such as its generations.
        let longer = (trace.records.first().map(|&span| extent(recording, span)))
            .filter(|stated| stated.1 - stated.0 > covered.1 - covered.0 + ROUNDING);
        let is_step = |&span: &SpanIdx| steps.contains(&recording.spans.name[span as usize]);
        if longer.is_some() || trace.tops.iter().any(is_step) {
            add_root(recording, trace, longer.map_or(covered, |it| union(it, covered)));
        }
        retire(recording, &trace.records);
        recording.log.spans_read -= trace.records.len() as u64;
    }
}

fn union(a: (Nanos, Nanos), b: (Nanos, Nanos)) -> (Nanos, Nanos) {
    (a.0.min(b.0), a.1.max(b.1))
}

fn add_root(recording: &mut Recording, trace: &Trace, (start, end): (Nanos, Nanos)) {
    let first = trace.observations[0];
    let stated = |recording: &Recording, key: &str| {
        let mut spans = trace.records.iter().chain(&trace.tops);
        spans.find_map(|&span| attribute(recording, span, key))
    };
    let own_name = trace.records.first().map(|&it| Value::Text(recording.spans.name[it as usize]));
    let name = match own_name.or_else(|| stated(recording, TRACE_NAME)) {
        Some(Value::Text(name)) if !name.is_empty() => name,
        _ => recording.strings.intern("trace"),
    };
    let root = NewSpan {
        id: SpanId::hashed(b"trace"),
        parent: SpanId::NONE,
        name,
        start: Some(start),
        end: Some(end),
        // A failure that the request recovered from is followed by more work.
        status: (trace.tops.iter().max_by_key(|&&span| extent(recording, span).1))
            .map_or_else(Default::default, |&last| recording.spans.status[last as usize]),
        ..recording.spans.row(first)
    };
    let request_id = vocabulary::REQUEST_ID[0];
    match trace.records.first() {
        Some(&record) => restate(recording, record, &root, &[]),
        None => {
            stated(recording, request_id).inspect(|&id| recording.add_attribute(request_id, id));
            recording.push_derived(&root);
        }
    }
    for &top in &trace.tops {
        restate(recording, top, &NewSpan { parent: root.id, ..recording.spans.row(top) }, &[]);
    }
}
