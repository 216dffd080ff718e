//! X-Ray names the service only on a segment. Its subsegments, which may be sent apart from it,
//! belong to the same one.

use tailsight_model::{NewSpan, Recording, SpanIdx};

use super::forest::SpanForest;
use super::rewrite::restate;

pub(crate) const FORMAT_NAME: &str = "X-Ray";

pub(super) fn rewrite(recording: &mut Recording) {
    let is_ours = Vec::from_iter(recording.sources.iter().map(|it| it.format == Some(FORMAT_NAME)));
    if !is_ours.contains(&true) {
        return;
    }
    let forest =
        SpanForest::of(recording, |it, span| is_ours[it.resource_of(span).source.0 as usize]);
    let is_segment = |it: &Recording, span: SpanIdx| !it.resource_of(span).service.is_empty();
    for &segment in &forest.members {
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
