//! The request that held another up, on that one's time axis.

use tailsight_model::time::to_ms;
use tailsight_model::{Nanos, SpanIdx};
use tailsight_report::{CauseId, Holder, HolderSpan};

use crate::Study;
use crate::traces::Request;

const MAX_DEPTH: usize = 32;

/// `span` is where it held the other, and `origin` that one's start.
pub(super) fn describe(study: &Study, cause: CauseId, span: SpanIdx, origin: Nanos) -> Holder {
    let inwards = |&it: &SpanIdx| study.forest.parent(it).filter(|_| !study.is_entry(it));
    let mut lineage = Vec::from_iter(std::iter::successors(Some(span), inwards).take(MAX_DEPTH));
    // The middleware between the request and that span says nothing.
    lineage.drain(1.min(lineage.len() - 1)..lineage.len() - 1);
    let row = |&it: &SpanIdx| HolderSpan {
        name: tailsight_model::privacy::kept_name(study.recording.name_of(it)).into(),
        start_ms: to_ms(study.recording.spans.start[it as usize] - origin),
        end_ms: to_ms(study.recording.spans.end[it as usize] - origin),
    };
    Holder {
        cause,
        request: Request::new(study, study.root_of(span)).id(study),
        spans: lineage.iter().rev().map(row).collect(),
    }
}
