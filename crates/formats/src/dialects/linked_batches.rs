//! A batch that is one span, tied to its requests by links in either direction.
//!
//! Each request gets a copy of the batch as a stage, unless it has a span for that time already, or
//! was not running for all of it.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use tailsight_model::{NewSpan, Origin, Recording, Role, SpanIdx, SpanKind, Value, vocabulary};

use super::rewrite::{attribute, extent, restate, set_aside};

static SHARED: Role = Role::new(None, Origin::Derived, "a span that is linked to this request");

/// A request with more spans is not searched for a place.
const MAX_SPANS: usize = 1000;

pub(super) fn rewrite(recording: &mut Recording) {
    let spans = &recording.spans;
    if spans.all_links().is_empty() {
        return;
    }
    let live = || spans.indices().filter(|&span| !spans.retired[span as usize]);
    let wanted: HashSet<_> =
        spans.all_links().iter().map(|link| (link.to_trace, link.to_span)).collect();
    let identity = |span: SpanIdx| (spans.trace_id(span), spans.id[span as usize]);
    let targets: HashMap<_, _> =
        live().map(|span| (identity(span), span)).filter(|(id, _)| wanted.contains(id)).collect();
    let trace = |span: SpanIdx| spans.trace[span as usize];
    let pairs: Vec<[SpanIdx; 2]> = (spans.all_links().iter())
        .filter_map(|link| Some([link.span, *targets.get(&(link.to_trace, link.to_span))?]))
        .filter(|&[from, to]| trace(from) != trace(to) && !spans.retired[from as usize])
        .collect();
    let mut by_trace: HashMap<u32, Vec<SpanIdx>> =
        pairs.iter().flatten().map(|&span| (trace(span), Vec::new())).collect();
    for span in live() {
        by_trace.get_mut(&trace(span)).into_iter().for_each(|members| members.push(span));
    }

    // A span that also holds the wait is nearly as short as a very long batch, so each name is judged
    // by all of its spans.
    let names = |span: SpanIdx, batch: SpanIdx| [span, batch].map(|it| spans.name[it as usize]);
    let mut votes = HashMap::<_, i64>::default();
    for [batch, member] in pairs.iter().flat_map(|&[from, to]| [[from, to], [to, from]]) {
        let ((start, end), request) = (extent(recording, batch), &by_trace[&trace(member)]);
        let overlaps =
            |&&it: &&SpanIdx| spans.start[it as usize] < end && start < spans.end[it as usize];
        for &span in request.iter().take(MAX_SPANS).filter(overlaps) {
            *votes.entry(names(span, batch)).or_default() +=
                if coincides(recording, span, batch) { 1 } else { -1 };
        }
    }
    let stands_for = |span, batch| {
        votes.get(&names(span, batch)) >= Some(&0) && coincides(recording, span, batch)
    };

    let mut homes = BTreeMap::<SpanIdx, Vec<SpanIdx>>::new();
    for &[from, to] in
        pairs.iter().filter(|it| !stands_for(it[0], it[1]) && !stands_for(it[1], it[0]))
    {
        let place = |batch: SpanIdx, member: SpanIdx| {
            let request = Some(&by_trace[&trace(member)]).filter(|it| {
                it.len() <= MAX_SPANS && !it.iter().any(|&span| stands_for(span, batch))
            });
            Some((batch, home(recording, batch, request?)?))
        };
        if let Some((batch, home)) = place(from, to).or_else(|| place(to, from)) {
            homes.entry(batch).or_default().push(home);
        }
    }
    for (batch, mut homes) in homes {
        homes.sort_unstable();
        homes.dedup();
        share(recording, batch, &homes);
    }
}

/// Whether `span` could be a request's own stage for the time of the batch.
fn coincides(recording: &Recording, span: SpanIdx, batch: SpanIdx) -> bool {
    let (spans, (start, end)) = (&recording.spans, extent(recording, batch));
    let ((own_start, own_end), slack) = (extent(recording, span), (end - start) / 5);
    let is_root =
        spans.parent[span as usize].is_none() || spans.kind[span as usize] == SpanKind::Server;
    !is_root && (own_start - start).abs() <= slack && (own_end - end).abs() <= slack
}

/// The innermost span of a request that holds the batch.
fn home(recording: &Recording, batch: SpanIdx, request: &[SpanIdx]) -> Option<SpanIdx> {
    let (spans, (start, end)) = (&recording.spans, extent(recording, batch));
    let is_work = matches!(spans.kind[batch as usize], SpanKind::Internal | SpanKind::Consumer);
    let is_taken = spans.role(batch).is_some()
        || attribute(recording, batch, vocabulary::NOT_A_REQUEST).is_some();
    if !is_work || is_taken {
        return None;
    }
    let holds = |&&span: &&SpanIdx| {
        let (own_start, own_end) = extent(recording, span);
        own_start <= start && end - (end - start) / 50 <= own_end && spans.role(span).is_none()
    };
    request
        .iter()
        .filter(holds)
        .min_by_key(|&&span| (spans.duration(span), spans.parent[span as usize].is_none()))
        .copied()
}

fn share(recording: &mut Recording, batch: SpanIdx, homes: &[SpanIdx]) {
    let original = recording.spans.row(batch);
    let id = attribute(recording, batch, vocabulary::BATCH_ID)
        .unwrap_or(Value::Int(original.id.0 as i64));
    let attributes: Vec<_> = recording.spans.attributes(batch).collect();
    for &home in homes {
        let host = recording.spans.row(home);
        recording.add_attribute(vocabulary::BATCH_ID, id);
        attributes.iter().for_each(|&(key, value)| recording.spans.add_attribute(key, value));
        recording.push_derived(&NewSpan {
            trace: host.trace,
            id: host.id.derived(original.id.0),
            parent: host.id,
            kind: SpanKind::Internal,
            role: Some(&SHARED),
            ..original
        });
    }
    match original.parent.is_none() {
        true => set_aside(recording, batch, "shared by its requests"),
        // It lies in the trace of one of its members.
        false => restate(recording, batch, &original, &[(vocabulary::BATCH_ID, Some(id))]),
    }
}
