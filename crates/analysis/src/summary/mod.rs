//! The figures of each group, with room for a diagnosis.

mod caveats;
mod episodes;
mod period;
mod replicas;
mod stage_table;
mod workers;

use rayon::prelude::*;
pub use replicas::replica_names;
use tailsight_model::time::to_ms;
use tailsight_model::{Repairs, Status};
use tailsight_report as report;
use tailsight_report::Flag::Where;
use tailsight_report::number::{count, counted};
use workers::{Utilisation, in_flight};
pub use workers::{executions_in_range, stations_of};

use crate::groups::Group;
use crate::stats::mean_to_ms;
use crate::tail::{Attribution, slices};
use crate::{Study, streams};

/// Every service has a slowest 1%. It is worth a look if it is this much slower than typical.
const NOTABLE_SHARE_OF_P50: f64 = 0.25;
const NOTABLE_MS: f64 = 1.0;
/// More come only from ids in names, and each takes kilobytes of the report.
const MAX_GROUPS: usize = 1000;
const MAX_OUTLIERS_LISTED: usize = 10;
/// The search for causes reads the whole recording once for each group.
const MAX_DIAGNOSED_GROUPS: usize = 50;

pub fn is_notable(ms: f64, p50_ms: f64) -> bool {
    ms >= NOTABLE_MS.max(NOTABLE_SHARE_OF_P50 * p50_ms)
}

/// The requests in which causes are sought.
#[derive(Clone, Copy)]
pub struct Inquiry<'a> {
    pub study: &'a Study,
    pub group: &'a Group,
    pub attribution: &'a Attribution,
    /// Not every request was traced, so batch-mates and those in front are missing.
    pub is_sampled: bool,
    /// The slow requests come at a fixed interval.
    pub is_periodic: bool,
}

impl<'a> Inquiry<'a> {
    pub fn new(study: &'a Study, group: &'a Group, attribution: &'a Attribution) -> Inquiry<'a> {
        let is_periodic = period::recurrence(study, group, attribution).is_some();
        Inquiry { study, group, attribution, is_sampled: study.is_sampled(group), is_periodic }
    }
}

/// Fills in a group's findings, and says whether its workers were rebuilt well enough to be shown.
pub type Diagnose<'a> = &'a (dyn Fn(Inquiry, &mut report::Group) -> bool + Sync);

pub fn of_all(study: &Study, diagnose: Diagnose) -> report::Analysis {
    let (groups, left_out) = study.groups().split_at(study.groups().len().min(MAX_GROUPS));
    let analysed: Vec<_> =
        groups.par_iter().map(|group| of_group(study, group, diagnose)).collect();
    let mut repairs = Repairs::default();
    analysed.iter().for_each(|(_, of_group)| repairs.absorb(of_group));
    let mut input = study.input(&repairs);
    if let Some(first) = left_out.first() {
        let source = study.recording.resource_of(first.requests[0].root).source;
        let requests = left_out.iter().map(|group| group.requests.len() as u64).sum();
        input.problems.push(report::Problem {
            file: study.recording.source_name(source).to_owned(),
            message: format!(
                "only the {} largest groups are reported, which leaves out {} in {}, such as {}. \
                 Choose one with {Where}, or keep ids out of span names",
                count(MAX_GROUPS as u64),
                counted(requests, "request"),
                counted(left_out.len() as u64, "group"),
                first.name
            ),
            is_of_invalid_run: false,
        });
    }
    report::Analysis {
        schema: tailsight_report::SCHEMA_VERSION,
        metric: study.options.metric.name().to_owned(),
        percentile: study.options.percentile,
        input,
        groups: analysed.into_iter().map(|(group, _)| group).collect(),
    }
}

pub fn of_group(study: &Study, group: &Group, diagnose: Diagnose) -> (report::Group, Repairs) {
    let is_diagnosed = !group.is_left_over
        && study.groups().iter().take(MAX_DIAGNOSED_GROUPS).any(|large| std::ptr::eq(large, group));
    let is_sampled = is_diagnosed && study.is_sampled(group);
    let mut sliced = is_diagnosed.then(|| slices::with_neighbours(study, group)).flatten();
    sliced.take_if(|(wide, _)| study.is_sampled(wide));
    let has_load = is_diagnosed && (!is_sampled || sliced.is_some()) && group.is_timed;
    let find_causes = |attribution: &Attribution| {
        let mut report = figures(study, group, attribution);
        let is_periodic = report.recurrence.is_some();
        let inquiry = match &sliced {
            Some((group, attribution)) => {
                Inquiry { study, group, attribution, is_sampled: false, is_periodic }
            }
            None => Inquiry { study, group, attribution, is_sampled, is_periodic },
        };
        (is_diagnosed && diagnose(inquiry, &mut report), report)
    };
    // The causes wait for the stations, so the table of stages is made while those are rebuilt.
    let ((attribution, stages, (has_workers, mut report)), load) = rayon::join(
        || {
            let attribution = study.attribution(group);
            let (stages, found) = rayon::join(
                || stage_table::stages(study, group, &attribution),
                || find_causes(&attribution),
            );
            (attribution, stages, found)
        },
        || if has_load { Utilisation::new(study, group) } else { Utilisation::default() },
    );
    report.stages = stages;
    (report.episodes, (report.in_flight, report.replicas)) = rayon::join(
        || episodes::episodes(study, group, &attribution),
        || {
            let replicas = if is_diagnosed { replicas::replicas(study, group) } else { Vec::new() };
            (has_load.then(|| in_flight(study, group)).flatten(), replicas)
        },
    );
    if has_workers {
        report.workers = load.workers(study, &attribution);
    }
    report.caveats = caveats::of_group(&report, group, study.options.percentile);
    report.caveats.extend(caveats::missing_at_engine(study, group, &attribution));
    report.caveats.extend(caveats::buffering(&report));
    report.caveats.extend(caveats::lower_bounds(study, group, &attribution));
    if group.is_thinned && report.findings.iter().all(|it| !it.lacks_memory) {
        report.caveats.push(report::THINNED_FOR_MEMORY.to_owned());
    }
    report.caveats.extend(slices::caveat(study, group, sliced.is_some()));
    if !is_diagnosed && !group.is_left_over {
        report.caveats.push(format!("Causes are sought in the {MAX_DIAGNOSED_GROUPS} largest groups only. Choose this one with {Where}."));
    }
    (report, attribution.profile.repairs.clone())
}

/// All that the attribution alone gives.
fn figures(study: &Study, group: &Group, attribution: &Attribution) -> report::Group {
    let Attribution { profile, cohorts, typical, excess, .. } = attribution;
    let latency_ms = attribution.latencies(|_| true).summary();
    let tail_excess_ms = mean_to_ms(excess.total);
    let tail_weight: f64 =
        cohorts.tail().iter().map(|&request| profile.weight[request as usize]).sum();
    report::Group {
        name: group.name.clone(),
        service: group.service.clone(),
        labels: group.labels.clone(),
        requests: group.requests.len() as u64,
        estimated_requests: cohorts.total_weight,
        recorded_ms: group.recorded.map(to_ms),
        requests_per_second: group
            .recorded
            .map(|length| cohorts.total_weight * 1000.0 / to_ms(length)),
        failures: failures(group, attribution),
        latency_ms,
        tail_sampling: group.tail_sampling,
        streams: streams::summary(study, &group.requests),
        percentile_ms: to_ms(cohorts.threshold),
        tail_requests: cohorts.tail().len() as u64,
        tail_share: tail_weight / cohorts.total_weight,
        tail_widened: cohorts.is_widened,
        tail_excess_ms,
        tail_is_notable: is_notable(tail_excess_ms, latency_ms.p50),
        tail_is_ordinary: cohorts.is_ordinary,
        outliers_ms: mean_to_ms(excess.outliers),
        outliers: outliers(study, group, attribution),
        typical_split: attribution.split(|stage| typical.stage(stage)),
        tail_split: attribution.split(|stage| attribution.tail_time(stage)),
        stages: Vec::new(),
        slo: study.options.slo.map(|limit| report::Slo {
            limit_ms: to_ms(limit),
            share_over: 1.0 - attribution.rank_of(limit),
        }),
        in_flight: None,
        workers: Vec::new(),
        replicas: Vec::new(),
        episodes: Vec::new(),
        inside: None,
        recurrence: period::recurrence(study, group, attribution),
        findings: Vec::new(),
        ruled_out: Vec::new(),
        not_checked: Vec::new(),
        counters: study.check_against_counters(group).cloned(),
        caveats: Vec::new(),
    }
}

fn failures(group: &Group, attribution: &Attribution) -> report::Failures {
    let count =
        |status| group.requests.iter().filter(|request| request.status == status).count() as u64;
    let failed = group.requests.iter().filter(|request| request.status != Status::Ok);
    let failed_weight = failed.fold(0.0, |sum, request| sum + request.weight);
    let succeeded = |request: usize| group.requests[request].status == Status::Ok;
    let (errors, timed_out, rejected) =
        (count(Status::Failed), count(Status::TimedOut), count(Status::Rejected));
    let total = errors + timed_out + rejected;
    let is_mixed = (1..group.requests.len() as u64).contains(&total);
    report::Failures {
        total,
        share: failed_weight / attribution.cohorts.total_weight,
        errors,
        timed_out,
        rejected,
        in_tail: attribution
            .cohorts
            .tail()
            .iter()
            .filter(|&&request| !succeeded(request as usize))
            .count() as u64,
        successful_latency_ms: is_mixed.then(|| attribution.latencies(succeeded).summary()),
    }
}

fn outliers(study: &Study, group: &Group, attribution: &Attribution) -> Vec<report::Outlier> {
    let Attribution { profile, cohorts, typical, excess, labels } = attribution;
    (cohorts.tail().iter().rev().map(|&request| request as usize))
        .take_while(|&request| profile.latency[request] as f64 - typical.latency() > excess.cap)
        .take(MAX_OUTLIERS_LISTED)
        .map(|request| {
            let extra = profile.cells(request).map(|cell| {
                (
                    cell.critical as f64 - typical.stage(cell.stage.index()),
                    &labels[cell.stage.index()].name,
                )
            });
            report::Outlier {
                request: group.requests[request].id(study),
                latency_ms: to_ms(profile.latency[request]),
                stage: extra
                    .max_by(|a, b| a.0.total_cmp(&b.0))
                    .map(|(_, name)| name.clone())
                    .unwrap_or_default(),
            }
        })
        .collect()
}
