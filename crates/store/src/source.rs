//! All that the page, the API and the alerts ask of a store.

use std::ops::Range;

use tailsight_model::{Nanos, TraceId};

use crate::{Error, Extract, Summary};

/// Every time is on the wall clock, and a request belongs to the time of its start.
pub trait Source: Send + Sync {
    /// From the first span to the last; `None` if there is none.
    fn extent(&self) -> Result<Option<Range<Nanos>>, Error>;

    /// The traces of a range, with the scrapes around it. It may hold more than was asked for.
    fn extract(&self, query: &Query) -> Result<Extract, Error>;

    /// About when a trace started, if that was in `range` and it is still kept.
    fn locate(&self, trace: TraceId, range: Range<Nanos>) -> Result<Option<Nanos>, Error>;

    /// Totals over all requests, in order, for each `step` from the epoch that has any. `step` is
    /// whole seconds. A source may answer with longer ones where it has nothing finer.
    fn history(&self, range: Range<Nanos>, step: Nanos, detail: Detail)
    -> Result<Vec<Step>, Error>;

    /// All of a range as one step.
    fn totals(&self, range: Range<Nanos>) -> Result<Summary, Error>;

    /// Totals to hold a window against. A source may take less of `range`, or an earlier one.
    fn usual(&self, range: Range<Nanos>) -> Result<Summary, Error> {
        self.totals(range)
    }

    /// As [`Source::extract`], with the [`Extract::ended`] that chooses the requests which end in
    /// the range, or arrive in it with other times.
    fn extract_ended(&self, query: &Query) -> Result<Extract, Error>;

    /// As [`Source::extract`], for a replay. A source may give a part of the range whole.
    fn extract_unbroken(&self, query: &Query) -> Result<Extract, Error>;
}

pub struct Query {
    pub range: Range<Nanos>,
    /// With more spans than this, the answer is a weighted sample of fewer, and as many whole
    /// slices of time as there is room for.
    pub max_spans: u64,
    /// To be included even in a sample, if it is still kept.
    pub trace: Option<TraceId>,
}

#[derive(Clone, Copy)]
pub enum Detail<'a> {
    /// All of them, without their stages.
    Endpoints,
    /// Those that [answer to](crate::EndpointSummary::answers_to) this name, with their stages.
    Endpoint(&'a str),
}

pub struct Step {
    pub range: Range<Nanos>,
    pub summary: Summary,
}
