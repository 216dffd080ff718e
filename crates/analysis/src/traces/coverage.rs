//! What the recording's coverage means for a span: whether those that ran beside it are there.

use foldhash::HashSet;
use tailsight_model::{Recording, Selection, Slice, SpanIdx, Sym};

use super::Traces;
use crate::Error;

pub(super) fn affected_traces(recording: &Recording) -> Vec<bool> {
    let thinned: HashSet<_> = recording.coverage().dropped_spans().map(|it| it.0).collect();
    if thinned.is_empty() {
        return Vec::new();
    }
    let services: HashSet<Sym> = (recording.resources().iter())
        .filter(|resource| thinned.contains(&resource.source))
        .map(|resource| resource.service)
        .collect();
    let spans = &recording.spans;
    let mut is_affected = vec![false; spans.trace_ids().len()];
    for span in spans.indices() {
        is_affected[spans.trace[span as usize] as usize] |=
            services.contains(&recording.resource_of(span).service);
    }
    is_affected
}

impl Traces {
    /// Whether the traffic that its request may have queued with lost any to the memory limit.
    pub(crate) fn is_thinned(&self, root: SpanIdx) -> bool {
        let trace = |span| self.recording.spans.trace[span as usize] as usize;
        !self.lacks_neighbours.is_empty()
            && self.forest.joins.views_of(root).any(|view| self.lacks_neighbours[trace(view)])
    }

    /// What is not in the sample may yet be in the input.
    pub(crate) fn qualify_absence(&self, error: Error) -> Error {
        use Error::{NoSuchValue, NothingSelected, UnknownAttribute, UnknownRequest};
        match error {
            NoSuchValue { .. }
            | NothingSelected { .. }
            | UnknownAttribute { .. }
            | UnknownRequest { .. }
                if !self.lacks_neighbours.is_empty() =>
            {
                Error::NotInSample(error.into())
            }
            _ => error,
        }
    }

    #[inline]
    pub(super) fn selection_of(&self, span: SpanIdx) -> Option<&Selection> {
        let source = self.has_selections.then(|| self.recording.resource_of(span).source)?;
        self.recording.coverage().of(source)?.selection.as_ref()
    }

    /// What the span's store gave, if it left requests out.
    #[inline]
    pub fn partial_selection_of(&self, span: SpanIdx) -> Option<&Selection> {
        self.selection_of(span).filter(|selection| selection.is_partial())
    }

    /// Whether nothing that started beside `span` was left in a store.
    #[inline]
    pub fn has_neighbours_of(&self, span: SpanIdx) -> bool {
        (self.partial_selection_of(span))
            .is_none_or(|it| it.is_whole_at(self.recording.spans.start[span as usize]))
    }

    /// The slice that `span` started well inside.
    pub fn slice_of(&self, span: SpanIdx) -> Option<&Slice> {
        self.partial_selection_of(span)?.slice_at(self.recording.spans.start[span as usize])
    }
}
