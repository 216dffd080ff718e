//! X-Ray names the service only on a segment. Its subsegments, which may be sent apart from it,
//! belong to the same one. The summary of a trace stands in for segments that are not there.

use foldhash::HashSet;
use tailsight_model::{NewSpan, Recording, SpanIdx};

use super::forest::SpanForest;
use super::rewrite::{note_on_first, restate, retire};

pub(crate) const FORMAT_NAME: &str = "X-Ray";

pub(super) fn rewrite(recording: &mut Recording) {
    let is_ours = Vec::from_iter(recording.sources.iter().map(|it| it.format == Some(FORMAT_NAME)));
    if !is_ours.contains(&true) {
        return;
    }
    let forest =
        SpanForest::of(recording, |it, span| is_ours[it.resource_of(span).source.0 as usize]);
    // A summary has no span id.
    let is_summary = |&span: &SpanIdx| recording.spans.id[span as usize].is_none();
    let (summaries, others): (Vec<_>, Vec<_>) =
        forest.members.iter().copied().partition(is_summary);
    let trace = |span: &SpanIdx| recording.spans.trace[*span as usize];
    let traced: HashSet<u32> = others.iter().map(trace).collect();
    let repeats = Vec::from_iter(summaries.into_iter().filter(|it| traced.contains(&trace(it))));
    retire(recording, &repeats);
    if others.is_empty() {
        note_on_first(
            recording,
            FORMAT_NAME,
            "it has only summaries of traces. For their stages, fetch them with `aws xray batch-get-traces`",
        );
    }
    let is_segment = |it: &Recording, span: SpanIdx| !it.resource_of(span).service.is_empty();
    for segment in others {
        if !is_segment(recording, segment) {
            continue;
        }
        let resource = recording.spans.resource[segment as usize];
        let mut left = forest.children(recording, segment).to_vec();
        while let Some(span) = left.pop() {
            if !is_segment(recording, span) && !recording.spans.retired[span as usize] {
                left.extend(forest.children(recording, span));
                restate(recording, span, &NewSpan { resource, ..recording.spans.row(span) }, &[]);
            }
        }
    }
}
