//! Builds the report of `tailsight analyze`.

use rayon::prelude::*;
use tailsight_model::time::to_ms;
use tailsight_model::{Repairs, Status, TimeClass};
use tailsight_report as report;
use tailsight_report::number::{count, counted};

use crate::activity::{Load, in_flight};
use crate::path::{Label, Profile, labels};
use crate::requests::{Group, Request, Seen, fetched_weight};
use crate::stage_table::stages;
use crate::stats::{Distribution, mean_to_ms};
use crate::tail::{Cohorts, Excess, Means};
use crate::{Study, causes, caveats, metrics, slices, streams, thinned};

/// Every service has a slowest 1%. It is worth a look if it is this much slower than typical.
const NOTABLE_SHARE_OF_P50: f64 = 0.25;
const NOTABLE_MS: f64 = 1.0;
/// More come only from ids in names, and each takes kilobytes of the report.
const MAX_GROUPS: usize = 1000;
const MAX_OUTLIERS_LISTED: usize = 10;
/// The search for causes reads the whole recording once for each group.
const MAX_DIAGNOSED_GROUPS: usize = 50;
/// With less of the requests traced, too many batch-mates and queue neighbours are missing.
const MIN_TRACED_SHARE: f64 = 0.8;

pub(crate) fn is_notable(ms: f64, p50_ms: f64) -> bool {
    ms >= NOTABLE_MS.max(NOTABLE_SHARE_OF_P50 * p50_ms)
}

pub fn analyze(study: &Study) -> report::Analysis {
    let (groups, left_out) = study.groups().split_at(study.groups().len().min(MAX_GROUPS));
    let analysed: Vec<_> = groups.par_iter().map(|group| analyze_group(study, group)).collect();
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
                 Choose one with --where, or keep ids out of span names",
                count(MAX_GROUPS as u64),
                counted(requests, "request"),
                counted(left_out.len() as u64, "group"),
                first.name
            ),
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

/// A group's tail set against its typical requests.
pub(crate) struct Attribution {
    pub profile: Profile,
    pub cohorts: Cohorts,
    pub typical: Means,
    pub excess: Excess,
    pub labels: Vec<Label>,
}

impl Attribution {
    pub(crate) fn new(study: &Study, group: &Group) -> Attribution {
        let profile = Profile::new(study, &group.requests);
        let cohorts = Cohorts::new(&profile, study.options.percentile);
        let typical = Means::of(&profile, &cohorts.typical_by_start);
        let tail: Vec<_> = cohorts
            .tail()
            .iter()
            .map(|&request| (request, profile.weight[request as usize]))
            .collect();
        let excess = Excess::new(&profile, &tail, &typical);
        let labels = labels(profile.catalog(), &study.recording.strings);
        Attribution { profile, cohorts, typical, excess, labels }
    }

    pub(crate) fn latencies(&self, keep: impl Fn(usize) -> bool) -> Distribution {
        let ranked = self
            .cohorts
            .ranked
            .iter()
            .map(|&request| request as usize)
            .filter(|&request| keep(request));
        Distribution::new(
            ranked
                .map(|request| (self.profile.latency[request], self.profile.weight[request]))
                .collect(),
        )
    }

    /// Mean critical-path time in the tail, after the outlier cap.
    pub(crate) fn tail_time(&self, stage: usize) -> f64 {
        (self.typical.stage(stage) + self.excess.stages[stage]).max(0.0)
    }

    fn split(&self, time_in: impl Fn(usize) -> f64) -> report::Split {
        let mut split = report::Split::default();
        for (idx, stage) in self.profile.catalog().stages.iter().enumerate() {
            *match stage.kind.class() {
                TimeClass::Model => &mut split.model_ms,
                TimeClass::Waiting => &mut split.waiting_ms,
                TimeClass::Other => &mut split.other_ms,
            } += mean_to_ms(time_in(idx));
        }
        split
    }
}

pub(crate) fn analyze_group(study: &Study, group: &Group) -> (report::Group, Repairs) {
    let is_diagnosed = !group.is_left_over
        && study.groups().iter().take(MAX_DIAGNOSED_GROUPS).any(|large| std::ptr::eq(large, group));
    let is_sampled = is_diagnosed && is_sampled(study, group);
    let mut sliced = is_diagnosed.then(|| slices::with_neighbours(study, group)).flatten();
    sliced.take_if(|(wide, _)| self::is_sampled(study, wide));
    let has_load = is_diagnosed && (!is_sampled || sliced.is_some()) && group.is_timed;
    let ((mut attribution, in_flight), load) = rayon::join(
        || (Attribution::new(study, group), has_load.then(|| in_flight(study, group)).flatten()),
        || if has_load { Load::new(study, group) } else { Load::default() },
    );
    let Attribution { profile, cohorts, typical, excess, .. } = &attribution;
    let latency_ms = attribution.latencies(|_| true).summary();
    let tail_excess_ms = mean_to_ms(excess.total);
    let tail_weight: f64 =
        cohorts.tail().iter().map(|&request| profile.weight[request as usize]).sum();
    let mut report = report::Group {
        name: group.name.clone(),
        service: group.service.clone(),
        labels: group.labels.clone(),
        requests: group.requests.len() as u64,
        estimated_requests: cohorts.total_weight,
        recorded_ms: group.recorded.map(to_ms),
        requests_per_second: group
            .recorded
            .map(|length| cohorts.total_weight * 1000.0 / to_ms(length)),
        failures: failures(group, &attribution),
        latency_ms,
        streams: streams::summary(study, &group.requests),
        percentile_ms: to_ms(cohorts.threshold),
        tail_requests: cohorts.tail().len() as u64,
        tail_share: tail_weight / cohorts.total_weight,
        tail_widened: cohorts.is_widened,
        tail_excess_ms,
        tail_is_notable: is_notable(tail_excess_ms, latency_ms.p50),
        outliers_ms: mean_to_ms(excess.outliers),
        outliers: outliers(study, group, &attribution),
        typical_split: attribution.split(|stage| typical.stage(stage)),
        tail_split: attribution.split(|stage| attribution.tail_time(stage)),
        stages: Vec::new(),
        slo: study.options.slo.map(|limit| report::Slo {
            limit_ms: to_ms(limit),
            share_over: 1.0 - attribution.latencies(|_| true).rank_of(limit),
        }),
        in_flight,
        workers: Vec::new(),
        episodes: Vec::new(),
        findings: Vec::new(),
        ruled_out: Vec::new(),
        not_checked: Vec::new(),
        counters: metrics::check_against_counters(study, group).cloned(),
        caveats: Vec::new(),
    };
    let diagnose = || match &sliced {
        Some((wide, attribution)) => causes::diagnose(study, wide, attribution, false, &mut report),
        None if is_diagnosed => {
            causes::diagnose(study, group, &attribution, is_sampled, &mut report)
        }
        None => {}
    };
    let describe = || (stages(study, group, &attribution), causes::episodes(study, group, profile));
    ((), (report.stages, report.episodes)) = rayon::join(diagnose, describe);
    // Waits that the rebuilt workers cannot account for show that they were rebuilt wrongly.
    if report.not_checked.iter().all(|entry| entry.cause != "saturation") {
        report.workers = load.workers(study, &mut attribution);
    }
    report.caveats = caveats::of_group(&report, group, study.options.percentile);
    report.caveats.extend(caveats::lower_bounds(study, group, &mut attribution));
    if study.is_thinned(group) && report.findings.iter().all(|it| it.remedy != thinned::REMEDY) {
        report.caveats.push(thinned::REMEDY.to_owned());
    }
    report.caveats.extend(slices::caveat(study, group, sliced.is_some()));
    if !is_diagnosed && !group.is_left_over {
        report.caveats.push(format!("Causes are sought in the {MAX_DIAGNOSED_GROUPS} largest groups only. Choose this one with --where."));
    }
    (report, attribution.profile.repairs)
}

/// Whether weights, counters or a client's log show that requests are missing from the traces.
pub(crate) fn is_sampled(study: &Study, group: &Group) -> bool {
    if study.is_thinned(group) {
        return true;
    }
    let is_drawn = |request: &Request| study.thinned_excerpt_of(request.root).is_some();
    if !group.is_sliced
        && !study.recording.excerpts.is_empty()
        && group.requests.iter().any(is_drawn)
    {
        return true;
    }
    let count = |seen| {
        study
            .groups()
            .iter()
            .filter(|other| other.seen == seen)
            .map(|other| other.requests.len())
            .sum::<usize>() as f64
    };
    let shares = [
        Some(kept_share(study, std::iter::once(group))),
        // A rare endpoint may be kept whole, while those that it shares a queue with are not.
        Some(kept_share(
            study,
            study.groups().iter().filter(|other| other.service == group.service),
        )),
        metrics::check_against_counters(study, group).and_then(|check| check.traced_share),
        (group.seen == Seen::Both)
            .then(|| count(Seen::Both) / (count(Seen::Both) + count(Seen::ClientOnly)))
            .filter(|&share| share < 0.5),
    ];
    shares.into_iter().flatten().any(|share| share < MIN_TRACED_SHARE)
}

/// By the service's own sampler. What a store left out is still there in its whole slices.
fn kept_share<'a>(study: &Study, groups: impl Iterator<Item = &'a Group>) -> f64 {
    let requests = groups.flat_map(|group| &group.requests).filter(|it| it.weight > 0.0);
    let (kept, weight) = (requests.map(|it| it.weight / fetched_weight(study, it.root)))
        .fold((0.0, 0.0), |(kept, sum), weight| (kept + 1.0, sum + weight));
    kept / weight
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
