//! What happened across requests: who shared a batch, who was in front, and how busy the workers
//! were.
//!
//! A *station* is a queue with its workers, on one instance. It is rebuilt from every span of the
//! recording, whatever group or filter a request falls under: all of them took its time.

mod batches;
mod jobs;
mod occupancy;
mod station;
mod summary;
mod waits;

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

pub(crate) use batches::{Execution, are_packed};
use foldhash::HashMap;
pub(crate) use jobs::{Job, Reach};
use jobs::{Siblings, StationKey};
pub(crate) use station::{LONG_INPUT, Station};
pub(crate) use summary::{Load, executions_in_range, in_flight, stations_of};
use tailsight_model::SpanIdx;
pub(crate) use waits::Charge;

use crate::Study;
use crate::requests::Buckets;

/// Stations are built when first asked for, and shared between groups.
#[derive(Default)]
pub(crate) struct Activity {
    spans_by_name: OnceLock<Buckets>,
    stations: Mutex<HashMap<StationKey, Arc<Station>>>,
}

/// One request's pass through a station.
#[derive(Clone)]
pub(crate) struct Visit {
    pub station: Arc<Station>,
    pub job: usize,
}

impl Visit {
    /// The visit that `span` is part of: as the wait, or as the work or a piece of it.
    pub(crate) fn of(study: &Study, span: SpanIdx, reach: Reach) -> Option<Visit> {
        let (key, first) = Siblings::new(study).locate(span, reach)?;
        let activity = &study.activity;
        let by_name = spans_by_name(study);
        let mut stations = activity.stations.lock().unwrap_or_else(PoisonError::into_inner);
        let station =
            stations.entry(key).or_insert_with(|| Arc::new(Station::new(study, &key, by_name)));
        Some(Visit { job: station.job_starting_with(first)?, station: station.clone() })
    }

    pub(crate) fn execution(&self) -> &Execution {
        &self.station.executions[self.station.execution_of(self.job)]
    }
}

fn spans_by_name(study: &Study) -> &Buckets {
    study.activity.spans_by_name.get_or_init(|| {
        let is_linked =
            |&span: &SpanIdx| study.forest.parent(span).is_some() || study.forest.is_root(span);
        let bucket = |span| Some(span).filter(is_linked).map(|span| name_index(study, span));
        Buckets::new(study.recording.strings.count(), study.recording.spans.len(), bucket)
    })
}

fn name_index(study: &Study, span: SpanIdx) -> u32 {
    study.names.folded(study.recording.spans.name[span as usize]).index() as u32
}

/// Those of its service with its name, itself included.
pub(crate) fn spans_named_like(study: &Study, span: SpanIdx) -> impl Iterator<Item = SpanIdx> {
    let service = |span| study.recording.resource_of(span).service;
    let named = spans_by_name(study).get(name_index(study, span)).iter().copied();
    named.filter(move |&other| service(other) == service(span))
}
