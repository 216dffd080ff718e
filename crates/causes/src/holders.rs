//! Who held one request up, and where a group's requests queued.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use tailsight_analysis::Study;
use tailsight_analysis::activity::{Reach, Station};
use tailsight_analysis::groups::Group;
use tailsight_analysis::summary::Inquiry;
use tailsight_model::SpanIdx;
use tailsight_report::{CauseId, Scope};

use crate::case::{Case, Item, Part};
use crate::{CAUSES, engine};

/// The span of another request to which this one lost most time, and how.
pub(crate) fn holder_of(inquiry: Inquiry, request: usize) -> Option<(CauseId, SpanIdx)> {
    let (study, spans) = (inquiry.study, &inquiry.study.recording.spans);
    let root = inquiry.group.requests[request].root;
    let mut case = Case::new(inquiry, Scope::Tail, Some(request));
    let won = engine::allocate(&mut case, CAUSES).won;
    let own = won.into_iter().map(|(cause, mut found)| {
        found.claims.retain(|it| case.item(it.0).victim == request);
        (case.worth(&found.claims), cause, found)
    });
    let (_, cause, found) = own.filter(|it| it.0 > 0.0).max_by(|a, b| a.0.total_cmp(&b.0))?;
    let largest =
        found.claims.iter().map(|it| case.item(it.0)).max_by(|a, b| a.worth.total_cmp(&b.worth))?;
    let overlap = |&span: &SpanIdx| {
        spans.end[span as usize].min(spans.end[root as usize])
            - spans.start[span as usize].max(spans.start[root as usize])
    };
    let named =
        found.holders.iter().map(|it| it.span).filter(|it| overlap(it) > 0).max_by_key(overlap);
    let in_front = match &largest.part {
        Part::Behind { job, .. } => Some(job.station.jobs[job.job].main),
        // The one whose release let it go on.
        Part::Backlog(visit, charge) if cause != CauseId::Saturation => {
            let last = charge.ahead.iter().filter(|&&it| {
                visit.station.executions[it].end
                    <= visit.execution().start + visit.execution().normal / 10
            });
            last.max_by_key(|&&it| visit.station.executions[it].end)
                .map(|&it| visit.station.jobs[visit.station.largest_job(it)].main)
        }
        _ => None,
    };
    Some((cause, named.or(in_front).filter(|&it| study.root_of(it) != study.root_of(root))?))
}

/// The stage in which most of the tail waited, with its queues, if only timing shows those.
pub fn inferred_queue(study: &Study, group: &Group) -> Option<(String, Vec<Arc<Station>>)> {
    let attribution = study.attribution(group);
    let inquiry = Inquiry::new(study, group, &attribution);
    let case = Case::new(inquiry, Scope::Tail, None);
    let station = |item: &Item| {
        crate::queues::behind(item)
            .map(|it| it.station.clone())
            .filter(|it| it.inferred.is_some() && !it.is_batched())
    };
    let waits = case.claim(|item| station(item).is_some());
    let mut items = Vec::from_iter(waits.iter().map(|it| case.item(it.0)));
    items.sort_by(|a, b| b.worth.total_cmp(&a.worth));
    let (stage, mut stations) = (items.first()?.booked_to, Vec::new());
    for station in items.into_iter().filter(|it| it.booked_to == stage).filter_map(station) {
        if !stations.iter().any(|known| Arc::ptr_eq(known, &station)) {
            stations.push(station);
        }
    }
    (case.worth(&waits) >= 0.3 * case.whole()).then(|| (case.named(stage), stations))
}

/// The same, with the queue of every replica, where spans show it.
pub fn replica_queues(study: &Study, group: &Group) -> Option<(String, Vec<Arc<Station>>)> {
    let attribution = study.attribution(group);
    let case = Case::new(Inquiry::new(study, group, &attribution), Scope::Tail, None);
    let waits = case.open_items().filter_map(|(_, it)| Some((it, crate::queues::behind(it)?)));
    let (item, visit) = waits.max_by(|a, b| a.0.worth.total_cmp(&b.0.worth))?;
    let namesakes = study.spans_named_like(visit.station.jobs[visit.job].first);
    let mut stations = BTreeMap::new();
    for span in namesakes {
        if let Entry::Vacant(place) = stations.entry(study.recording.resource_of(span).instance)
            && let Some(visit) = study.visit(span, Reach::Whole)
        {
            place.insert(visit.station);
        }
    }
    let mut stations = Vec::from_iter(stations.into_values());
    // The busiest shows best how many workers each has.
    stations.sort_by_key(|it| std::cmp::Reverse(it.jobs.len()));
    let is_plain = visit.station.inferred.is_none() && !visit.station.is_batched();
    (is_plain && stations.len() > 1).then(|| (case.named(item.booked_to), stations))
}
