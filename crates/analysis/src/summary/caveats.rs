//! What a reader must know before trusting a group's figures.

use std::collections::{BTreeMap, BTreeSet};

use tailsight_model::time::to_ms;
use tailsight_model::{StageKind, Status};
use tailsight_report::Flag::Where;
use tailsight_report::number::{count, counted, duration, list};
use tailsight_report::{self as report, Stage};

use crate::Study;
use crate::groups::Group;
use crate::path::{self, StageId};
use crate::tail::{Attribution, MIN_REQUESTS_FOR_INTERVALS};
use crate::traces::Seen;

/// With fewer requests beyond it, a percentile moves by tens of per cent from run to run.
const FIRM_TAIL: u64 = 30;
/// A negative excess is worth a word from this share of the gap.
const NOTABLE_NEGATIVE_SHARE: f64 = 0.03;
const MAX_CANCELLED_NAMES: usize = 3;

pub fn of_group(report: &report::Group, group: &Group, percentile: f64) -> Vec<String> {
    let caveats = [
        sample_size(report, percentile),
        report.counters.as_ref().map(|check| check.summary.clone()),
        one_view(group).or_else(|| no_stages(report)),
        close_call(report),
        failures(report),
        outliers(report),
        negative_excess(report),
        (group.timelines > 1 && group.recorded.is_some()).then(|| {
            format!("The requests come from {} runs or hosts without a common clock; the rate is over the time that they recorded.", group.timelines)
        }),
    ];
    caveats.into_iter().flatten().collect()
}

/// Names the stages that were cut short: their work would have taken longer than the table says.
pub fn lower_bounds(study: &Study, group: &Group, attribution: &Attribution) -> Option<String> {
    if study.keys.cancelled.is_empty() {
        return None;
    }
    let tail: BTreeSet<u32> = attribution.cohorts.tail().iter().copied().collect();
    // For each stage: in how many of the tail's requests, and of all.
    let mut counts = BTreeMap::<_, (u64, u64)>::new();
    let mut tracer = attribution.profile.tracer.clone();
    for (request, at) in group.requests.iter().zip(0..) {
        tracer.follow(study, request.root);
        let cancelled = tracer.tree.nodes.iter().filter(|node| study.is_cancelled(node.span));
        for stage in cancelled.map(|node| node.stage).collect::<BTreeSet<_>>() {
            let (in_tail, in_all) = counts.entry(stage).or_default();
            (*in_tail, *in_all) = (*in_tail + u64::from(tail.contains(&at)), *in_all + 1);
        }
    }
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|&(_, counts)| std::cmp::Reverse(counts));
    let describe = |&(stage, (in_tail, in_all)): &(StageId, (u64, u64))| {
        let name = match stage {
            StageId::ROOT => "the whole request",
            _ => &attribution.labels[stage.index()].name,
        };
        format!("{name} in {} ({} in the tail)", counted(in_all, "request"), count(in_tail))
    };
    let mut stages: Vec<String> = counts.iter().take(MAX_CANCELLED_NAMES).map(describe).collect();
    let others = (counts.len() - stages.len()) as u64;
    stages.extend((others > 0).then(|| counted(others, "other stage")));
    (!stages.is_empty())
        .then(|| format!("Cancelled, so these times are lower bounds: {}.", list(&stages)))
}

/// An engine may write no span for a request whose client gave up, and those are often the slowest.
/// Only a caller's view shows them: a client's log, or a call with nothing below it.
pub fn missing_at_engine(
    study: &Study,
    group: &Group,
    attribution: &Attribution,
) -> Option<String> {
    const WHY: &str = "An engine may write no span for an aborted request";
    let Attribution { profile, cohorts, labels, .. } = attribution;
    let stages = &profile.catalog().stages;
    let is_engines = |it: &&path::Stage| it.kind == StageKind::Prefill && it.role.is_some();
    let engines = BTreeSet::from_iter(stages.iter().filter(is_engines).map(|it| it.parent));
    let &engine = engines.first()?;
    if group.seen == Seen::Both {
        let name = |group: &Group| study.folded_name(group.requests[0].root);
        let others = (study.groups().iter())
            .filter(|it| it.seen == Seen::ClientOnly && name(it) == name(group))
            .flat_map(|it| &it.requests);
        let failed = others.filter(|request| request.status != Status::Ok);
        let latencies = failed.map(|request| study.recording.spans.duration(request.root));
        let (number, longest) = (latencies.clone().count() as u64, latencies.max()?);
        return Some(format!(
            "These figures leave out {} that failed after up to {}, of which only the client knows. {WHY}.",
            counted(number, "request"),
            duration(to_ms(longest))
        ));
    }
    let call = Some(stages[engine.index()].parent).filter(|&call| call != StageId::ROOT)?;
    let has = |request: usize, stage| profile.cell(request, stage).is_some();
    let is_missing =
        |&request: &usize| has(request, call) && !engines.iter().any(|&it| has(request, it));
    let in_tail = cohorts.tail().iter().map(|&request| request as usize).filter(is_missing).count();
    let in_all = (0..profile.len()).filter(is_missing).count();
    // Where most lack it, the engine's traces are only a sample.
    (in_tail > 0 && 2 * in_all < profile.len()).then(|| {
        format!(
            "In {} ({} in the tail), {} has no span of the engine below it, so its queue and stages are unseen. {WHY}.",
            counted(in_all as u64, "request"),
            count(in_tail as u64),
            labels[call.index()].name
        )
    })
}

fn sample_size(report: &report::Group, percentile: f64) -> Option<String> {
    let tail = count(report.tail_requests);
    let needed = (100.0 / (100.0 - percentile)).round();
    Some(match report.requests {
        requests
            if (requests as usize) < MIN_REQUESTS_FOR_INTERVALS
                || (requests as f64) < needed.min(1e9) && percentile < 100.0 =>
        {
            format!(
                "Too few requests ({}) for a p{percentile}: it is simply the slowest one, or nearly.",
                count(requests)
            )
        }
        _ if report.tail_requests < FIRM_TAIL => {
            format!("The tail rests on only {tail} requests: read p{percentile} as rough.")
        }
        _ => format!("The tail rests on {tail} requests."),
    })
}

fn one_view(group: &Group) -> Option<String> {
    let caveat = match group.seen {
        Seen::ClientOnly if group.is_left_over => {
            "The server's traces are a sample without these requests, and its weights count those that arrived. Their tail may be missing, so no cause is sought: read the joined group."
        }
        Seen::ClientOnly => {
            "The server's traces do not have these requests: they were not sampled, were lost, never arrived, or were aborted."
        }
        Seen::ServerOnly => {
            "The client's results do not have these requests, so their time outside the server is unknown."
        }
        Seen::Once | Seen::Both => return None,
    };
    Some(caveat.to_owned())
}

fn no_stages(report: &report::Group) -> Option<String> {
    matches!(&report.stages[..], [only] if only.kind == "unobserved").then(|| {
        "These requests have no stages inside them, so nothing shows where their time went. Add spans, or log a column for each stage.".to_owned()
    })
}

fn close_call(report: &report::Group) -> Option<String> {
    let [first, second, ..] = &report.stages[..] else { return None };
    let (first_low, second_high) =
        (first.tail_excess_interval_ms?[0], second.tail_excess_interval_ms?[1]);
    (report.tail_is_notable
        && second_high > first.tail_excess_ms
        && first_low < second.tail_excess_ms)
        .then(|| {
            format!("This data cannot tell whether {} or {} matters more.", first.name, second.name)
        })
}

fn failures(report: &report::Group) -> Option<String> {
    let failures = &report.failures;
    let kinds = [
        (failures.errors, "ended in an error"),
        (failures.timed_out, "timed out"),
        (failures.rejected, "were rejected"),
    ];
    let kinds: Vec<String> = kinds
        .iter()
        .filter(|(number, _)| *number > 0)
        .map(|(number, how)| format!("{} {how}", count(*number)))
        .collect();
    let mut caveat = format!("Failed requests are included: {}", list(&kinds));
    if failures.in_tail == report.tail_requests {
        caveat += "; they are the whole tail";
    } else if failures.in_tail > 0 {
        caveat += &format!(
            "; they are {} of the tail's {}",
            count(failures.in_tail),
            count(report.tail_requests)
        );
    }
    if let Some(ok) = failures.successful_latency_ms {
        caveat += &format!(
            ". Without them ({Where} outcome=ok) p50 is {} and p99 {}",
            duration(ok.p50),
            duration(ok.p99)
        );
    }
    (failures.total > 0).then(|| caveat + ".")
}

fn outliers(report: &report::Group) -> Option<String> {
    let worst = report.outliers.first()?;
    let which = match report.outliers.len() {
        1 => "One outlier is capped so that it cannot own the answer:".to_owned(),
        _ => "Outliers are capped so that they cannot own the answer. The worst,".to_owned(),
    };
    let comma = if report.outliers.len() == 1 { "" } else { "," };
    Some(format!(
        "{which} {}{comma} took {}, mostly in {}.",
        worst.request,
        duration(worst.latency_ms),
        worst.stage
    ))
}

fn negative_excess(report: &report::Group) -> Option<String> {
    let is_notable =
        |stage: &&Stage| stage.tail_excess_ms < -NOTABLE_NEGATIVE_SHARE * report.tail_excess_ms;
    let lowest = report.stages.last().filter(is_notable).filter(|_| report.tail_is_notable)?;
    let others = report.stages.iter().filter(is_notable).count() as u64 - 1;
    let subject = match others {
        0 => format!("{} has", lowest.name),
        _ => format!("{} and {} have", lowest.name, counted(others, "other stage")),
    };
    Some(format!(
        "{subject} a negative excess: in slow requests it is shorter, skipped, or displaced from the critical path by another branch."
    ))
}

pub(super) fn buffering(group: &report::Group) -> Option<String> {
    let streams = group.streams.as_ref()?;
    let whole = streams.end_to_end_ms.p50;
    let decodes = |it: &report::Stage| it.kind == "decode" && it.duration_ms.p50 >= 0.25 * whole;
    (streams.ttft_ms.p50 >= 0.9 * whole && group.stages.iter().any(decodes)).then(|| {
        "The first token leaves only once the whole reply has been generated, so something on the way \
         buffers the stream. Passing each chunk on would cut the time to the first token."
            .to_owned()
    })
}
