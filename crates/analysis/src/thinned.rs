//! What follows when a recording was thinned to fit in memory.

use foldhash::HashSet;
use tailsight_model::{Problem, Recording, Sym};
use tailsight_report::number::count;

use crate::requests::Group;
use crate::{Error, Study};

pub(crate) const REMEDY: &str = "The input was thinned to fit in memory, and queues and batches need \
                                 every request. Raise --max-memory, or pass fewer files.";

/// For each trace, whether it passed through a service that lost any. Empty if none did.
pub(crate) fn affected_traces(recording: &Recording) -> Vec<bool> {
    if recording.left_out_spans.is_empty() {
        return Vec::new();
    }
    let services: HashSet<Sym> = (recording.resources().iter())
        .filter(|resource| recording.left_out_spans.contains_key(&resource.source))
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

impl Study {
    /// Whether the group, or the traffic that it may have queued with, lost requests to the limit.
    pub(crate) fn is_thinned(&self, group: &Group) -> bool {
        let mut views = group.requests.iter().flat_map(|it| self.forest.joins.views_of(it.root));
        let trace = |span| self.recording.spans.trace[span as usize] as usize;
        !self.thinned_traces.is_empty() && views.any(|view| self.thinned_traces[trace(view)])
    }

    /// What is not in the sample may yet be in the input.
    pub(crate) fn doubt_absence(&self, error: Error) -> Error {
        use Error::{NoSuchValue, NothingSelected, UnknownAttribute, UnknownRequest};
        match error {
            NoSuchValue { .. }
            | NothingSelected { .. }
            | UnknownAttribute { .. }
            | UnknownRequest { .. }
                if !self.thinned_traces.is_empty() =>
            {
                Error::NotInSample(error.into())
            }
            _ => error,
        }
    }
}

/// Of the file that lost most.
pub(crate) fn warning(recording: &Recording) -> Option<Problem> {
    let (&source, _) = recording.left_out_spans.iter().max_by_key(|(_, spans)| **spans)?;
    let read = recording.log.spans_read;
    let message = format!(
        "the input is too large for the memory limit, so this is a weighted sample that keeps the \
         slowest requests: {} spans, drawn from {}. For queues and batches, raise --max-memory or \
         pass fewer files",
        count(read.saturating_sub(recording.left_out_spans.values().sum())),
        count(read)
    );
    Some(Problem { source, message })
}
