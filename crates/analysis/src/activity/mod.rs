//! What happened across requests: who shared a batch, who was in front, and how busy the workers
//! were.
//!
//! A *station* is a queue with its workers, on one instance. It is rebuilt from every span of the
//! recording, whatever group or filter a request falls under: all of them took its time.

mod batches;
mod ceiling;
mod inferred;
mod jobs;
mod occupancy;
mod station;
mod waits;

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

pub use batches::{Execution, are_packed};
use foldhash::HashMap;
pub use inferred::Site;
use inferred::SiteKey;
pub use jobs::{Job, Reach};
use jobs::{Siblings, StationKey};
pub(crate) use occupancy::levels;
pub use station::{LONG_INPUT, Station, usual_bucket_edges};
use tailsight_model::SpanIdx;
pub use waits::Charge;

use crate::traces::{Buckets, Traces};

/// Stations are built when first asked for, and shared between groups.
#[derive(Default)]
pub struct Activity {
    spans_by_name: OnceLock<Buckets>,
    stations: Mutex<HashMap<StationKey, Arc<Station>>>,
    inferred: Mutex<HashMap<SiteKey, Option<Arc<Station>>>>,
}

/// What behaviour alone showed of a station.
#[derive(Clone, Copy, Debug)]
pub struct Inferred {
    pub place: WaitPlace,
    /// `None` if it is known by its batches.
    ceiling: Option<usize>,
    /// A job keeps its place mostly while it waits for other services.
    pub holds_calls: bool,
    /// How many run its jobs.
    pub processes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitPlace {
    OwnSpan,
    Gap,
    BeforeCallee,
    /// In the same span or gap as the work.
    Inside,
}

impl Inferred {
    fn may_batch(self) -> bool {
        self.ceiling.is_none()
            || (!self.holds_calls && matches!(self.place, WaitPlace::OwnSpan | WaitPlace::Gap))
    }
}

/// One request's pass through a station.
#[derive(Clone)]
pub struct Visit {
    pub station: Arc<Station>,
    pub job: usize,
}

impl Visit {
    pub fn execution(&self) -> &Execution {
        &self.station.executions[self.station.execution_of(self.job)]
    }
}

impl Activity {
    pub(crate) fn visit(&self, traces: &Traces, span: SpanIdx, reach: Reach) -> Option<Visit> {
        let (key, first) = Siblings::new(traces).locate(span, reach)?;
        let by_name = self.spans_by_name(traces);
        let mut stations = self.stations.lock().unwrap_or_else(PoisonError::into_inner);
        let mut station_of = |key| {
            let build = || Arc::new(Station::new(traces, &key, by_name));
            stations.entry(key).or_insert_with(build).clone()
        };
        let mut whole = key;
        whole.reach = Reach::Whole;
        // Where each job is one step, a station of steps would be the same again.
        let same = (reach == Reach::Step).then(|| station_of(whole)).filter(|it| !it.has_steps);
        let station = same.unwrap_or_else(|| station_of(key));
        Some(Visit { job: station.job_starting_with(first)?, station })
    }

    /// The first site of its kind that is asked about decides for all, so ask about a slow one.
    pub(crate) fn inferred_visit(&self, traces: &Traces, site: Site) -> Option<Visit> {
        let namesakes = |span| self.namesakes(traces, span);
        let mut inferred = self.inferred.lock().unwrap_or_else(PoisonError::into_inner);
        let station = inferred
            .entry(site.key(traces))
            .or_insert_with(|| inferred::infer(traces, site, namesakes).map(Arc::new))
            .clone()?;
        Some(Visit { job: station.job_starting_with(site.span)?, station })
    }

    /// In any service.
    pub(crate) fn namesakes(&self, traces: &Traces, span: SpanIdx) -> &[SpanIdx] {
        self.spans_by_name(traces).get(name_index(traces, span))
    }

    fn spans_by_name(&self, traces: &Traces) -> &Buckets {
        self.spans_by_name.get_or_init(|| {
            let is_linked = |&span: &SpanIdx| {
                traces.forest.parent(span).is_some() || traces.forest.is_root(span)
            };
            let bucket = |span| Some(span).filter(is_linked).map(|span| name_index(traces, span));
            Buckets::new(traces.recording.strings.count(), traces.recording.spans.len(), bucket)
        })
    }
}

fn name_index(traces: &Traces, span: SpanIdx) -> u32 {
    traces.names.folded(traces.recording.spans.name[span as usize]).index() as u32
}
