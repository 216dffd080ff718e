//! Every request's critical-path time in each stage, for a caller that keeps its own totals.

use std::ops::Range;

use tailsight_model::{Nanos, Repair, SpanKind, StageLabel, Status, TraceId};

use crate::Study;
use crate::groups::{Group, is_probe};
use crate::path::{Profile, labels};
use crate::traces::Request;

pub struct TimedRequest {
    pub trace: TraceId,
    pub start: Nanos,
    pub latency: Nanos,
    pub weight: f64,
    pub status: Status,
    /// Its span is a server's or a consumer's, and so no background job.
    pub is_served: bool,
}

pub struct EndpointName<'a> {
    /// As in the reports.
    pub group: &'a str,
    /// Empty if it has none.
    pub service: &'a str,
    /// Without the service, even where two services share it.
    pub name: &'a str,
}

impl EndpointName<'_> {
    fn of(group: &Group) -> EndpointName<'_> {
        let service = group.service.as_deref().unwrap_or_default();
        let bare = group.name.strip_prefix(service).and_then(|rest| rest.strip_prefix(": "));
        EndpointName { group: &group.name, service, name: bare.unwrap_or(&group.name) }
    }
}

/// One group.
pub struct Timings<'a> {
    pub endpoint: EndpointName<'a>,
    pub stages: Vec<StageLabel>,
    study: &'a Study,
    group: &'a Group,
    profile: Profile,
}

/// The largest group first. Each is worked out only when it is asked for.
pub fn timings(study: &Study) -> impl Iterator<Item = Timings<'_>> {
    (0..study.groups().len()).map(|nth| study.timings(nth))
}

impl Timings<'_> {
    /// A health check, which is set aside only where there are other requests.
    pub fn is_probe(&self) -> bool {
        is_probe(self.endpoint.name)
    }

    pub fn requests(&self) -> impl Iterator<Item = TimedRequest> {
        let spans = &self.study.recording.spans;
        self.group.requests.iter().zip(&self.profile.latency).map(|(request, &latency)| {
            let root = request.root as usize;
            TimedRequest {
                trace: spans.trace_id(request.root),
                start: spans.start[root],
                latency,
                weight: request.weight,
                status: request.status,
                is_served: matches!(spans.kind[root], SpanKind::Server | SpanKind::Consumer),
            }
        })
    }

    /// Indices into `stages`, with times that sum to the latency of the `nth` request.
    pub fn critical_path(&self, nth: usize) -> impl Iterator<Item = (usize, Nanos)> {
        let cells = self.profile.cells(nth).filter(|cell| cell.critical > 0);
        cells.map(|cell| (cell.stage.index(), cell.critical))
    }
}

impl Study {
    /// One for each group, in their order.
    pub fn endpoints(&self) -> impl Iterator<Item = EndpointName<'_>> {
        self.groups().iter().map(EndpointName::of)
    }

    /// Of the group at this place.
    pub fn timings(&self, nth: usize) -> Timings<'_> {
        let group = &self.groups()[nth];
        let profile = Profile::new(self, &group.requests);
        let stages = labels(profile.catalog(), &self.recording.strings);
        Timings { endpoint: EndpointName::of(group), stages, study: self, group, profile }
    }

    /// For each group, the time in which its requests start.
    pub fn starts(&self) -> impl Iterator<Item = Range<Nanos>> {
        let start =
            |it: Option<&Request>| it.map_or(0, |it| self.recording.spans.start[it.root as usize]);
        self.groups()
            .iter()
            .map(move |it| start(it.requests.first())..start(it.requests.last()) + 1)
    }

    /// Whether spans were taken for requests because their callers are missing, or yet to come.
    pub fn has_orphan_requests(&self) -> bool {
        self.recording.log.repairs.get(Repair::OrphanAsRequest) > 0
    }
}
