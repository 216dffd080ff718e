//! llm-d's sidecar calls a prefill server and then a decode server, with a span for each call.
//!
//! Their names would pass for the model's own time. The second may be a child of the first, which
//! has ended by then, and the engines' spans may hang from the sidecar's caller.

use foldhash::{HashMap, HashSet};
use tailsight_model::StageKind::Downstream;
use tailsight_model::{NewSpan, Origin, Pool, Recording, Role, SpanIdx};

use super::stages::{DECODE_SIDE, PREFILL_SIDE};
use crate::dialects::forest::SpanForest;
use crate::dialects::rewrite::{Stage, attribute, restate};

const CONNECTOR: &str = "llm_d.pd_proxy.connector";
/// Of the spans' names, in some versions.
const PREFIX: &str = "llm_d.pd_proxy.";

const fn call(name: &'static str, pool: Pool) -> Stage {
    Stage {
        name,
        role: Role::new(Some(Downstream), Origin::Observed, "llm-d's own span").in_pool(pool),
    }
}

static CALLS: [Stage; 2] =
    [call("call to prefill", Pool::Prefill), call("call to decode", Pool::Decode)];

/// The calls' spans, each with its place in [`CALLS`].
fn calls(recording: &Recording) -> impl Iterator<Item = (SpanIdx, usize)> {
    let is_there = recording.strings.find(CONNECTOR).is_some();
    recording.spans.indices().take_while(move |_| is_there).filter_map(|span| {
        let name = recording.name_of(span);
        let nth =
            ["prefill", "decode"].iter().position(|&it| it == name.trim_start_matches(PREFIX))?;
        (name.starts_with(PREFIX) || attribute(recording, span, CONNECTOR).is_some())
            .then_some((span, nth))
    })
}

pub(super) fn traces(recording: &Recording) -> HashSet<u32> {
    calls(recording).map(|(span, _)| recording.spans.trace[span as usize]).collect()
}

pub(super) fn rewrite(recording: &mut Recording) {
    let traces = traces(recording);
    if traces.is_empty() {
        return;
    }
    let forest = SpanForest::of(recording, |recording, span| {
        traces.contains(&recording.spans.trace[span as usize])
    });
    let calls: HashMap<SpanIdx, usize> =
        calls(recording).filter(|it| !recording.spans.retired[it.0 as usize]).collect();
    let trace = |recording: &Recording, span: SpanIdx| recording.spans.trace[span as usize];
    let mut by_trace = HashMap::<_, Vec<SpanIdx>>::default();
    calls.iter().for_each(|(&span, &nth)| {
        by_trace.entry((trace(recording, span), nth)).or_default().push(span)
    });

    for &span in &forest.members {
        let row = recording.spans.row(span);
        if let Some(&nth) = calls.get(&span) {
            let earlier = forest.parent(recording, span).filter(|it| calls.get(it) == Some(&0));
            let parent = earlier.map_or(row.parent, |it| recording.spans.parent[it as usize]);
            let (name, role) = (recording.strings.intern(CALLS[nth].name), Some(&CALLS[nth].role));
            restate(recording, span, &NewSpan { parent, name, role, ..row }, &[]);
        } else if let Some(nth) =
            [PREFILL_SIDE, DECODE_SIDE].iter().position(|&it| it == recording.name_of(span))
            && let Some(&[call]) = by_trace.get(&(trace(recording, span), nth)).map(Vec::as_slice)
            && !forest.descendants(recording, call).contains(&span)
        {
            let parent = recording.spans.id[call as usize];
            restate(recording, span, &NewSpan { parent, ..row }, &[]);
        }
    }
}
