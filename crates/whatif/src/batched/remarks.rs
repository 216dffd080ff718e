//! What a prediction says besides its percentiles: the limit, who may lose, and what is unknown.

use tailsight_analysis::stats::median;
use tailsight_model::time::SECOND;
use tailsight_model::{Change, ChangeKind, What};
use tailsight_report::Flag::Current;
use tailsight_report::number::{counted, fine_percent};
use tailsight_report::{Calibration, ServerSetting, SettingSource};
use tailsight_sim::batched::Usage;

use super::outline::{Call, Outlined};
use super::queue::Queue;
use super::scenario::Plan;
use super::settings::Settings;
use crate::model::{Cohort, Draw, Model, Remarks};

const DRAW: Draw = Draw { seed: 0, is_central: true };
/// Enough jobs in batches of a new shape to move p99.
const MIN_UNSEEN_SHARE: f64 = 0.01;
/// An input is long from this many times the median.
const LONG: f64 = 2.0;

pub(super) fn about(plan: &Plan) -> Remarks {
    let throughput_limit = throughput_limit(plan);
    let offered = plan.pipeline.closed_loop.is_none().then(|| offered(plan));
    let is_of_model = |change: &&Change| {
        plan.pipeline.queues.iter().any(|queue| queue.is_model && queue.is_meant_by(change))
    };
    let spans = &plan.pipeline.study.recording.spans;
    let server = plan
        .pipeline
        .queues
        .iter()
        .find_map(|queue| spans.role(queue.jobs.first()?.spans.main)?.server);
    let mut remarks = Remarks {
        throughput_limit,
        is_overloaded: offered
            .zip(throughput_limit)
            .is_some_and(|(offered, limit)| offered > limit)
            && plan.settings.iter().all(|settings| settings.admit.is_none()),
        cohorts: cohorts(plan),
        assumptions: plan.changes.iter().filter_map(|it| assumption(plan, &it.what)).collect(),
        server_settings: (plan.changes.iter().filter(is_of_model))
            .flat_map(|change| ServerSetting::for_batches(&change.what, server))
            .collect(),
        ..Remarks::default()
    };
    let usage = plan.simulate(DRAW).1;
    for (at, queue) in plan.pipeline.queues.iter().enumerate() {
        let doubts = doubts(queue, &plan.settings[at], usage[at], plan.traffic);
        if !doubts.is_empty() && remarks.calibration.is_none() {
            remarks.calibration = Some(calibration(queue, &plan.settings[at]));
        }
        remarks.unseen.extend(doubts);
    }
    if !plan.changes.is_empty() {
        remarks.unseen.extend(blind_spots(plan, &usage));
    }
    remarks.unseen.sort();
    remarks.unseen.dedup();
    remarks
}

/// What the recording leaves open about today's service, where this plan depends on it.
fn blind_spots(plan: &Plan, usage: &[Usage]) -> Vec<String> {
    let queues = &plan.pipeline.queues;
    let roomier = |(queue, settings): (&Queue, &Settings)| {
        queue.if_roomier(settings).unwrap_or(settings.clone())
    };
    let roomier =
        Plan { settings: queues.iter().zip(&plan.settings).map(roomier).collect(), ..plan.clone() };
    let roomy_usage = (roomier.settings != plan.settings).then(|| roomier.simulate(DRAW).1);
    let length = plan.pipeline.requests.len() as f64 * SECOND as f64 / offered(plan);
    let mut spots = Vec::new();
    for (at, (queue, settings)) in queues.iter().zip(&plan.settings).enumerate() {
        let (name, limit) = (&queue.name, settings.max_batch);
        let is_busy = usage[at].busy as f64 > 0.8 * length * f64::from(settings.workers);
        let is_bound = queue.source(ChangeKind::Instances) == SettingSource::LowerBound;
        if is_bound && settings.workers == queue.today.workers && (plan.traffic > 1.0 || is_busy) {
            spots.push(format!(
                "{name} may have more instances than the trace shows; say so with {Current} instances=N."
            ));
        }
        let outgrows = |usage: &Vec<Usage>| unseen_share(usage[at]) >= MIN_UNSEEN_SHARE;
        if roomier.settings[at] != *settings && roomy_usage.as_ref().is_some_and(outgrows) {
            spots.push(format!(
                "Batches at {name} would reach {limit}, which is only the most that was seen; give \
                 the real limit with {Current} max-batch=N."
            ));
        }
        if is_busy && queues.iter().filter(|other| other.name == *name).count() > 1 {
            spots.push(format!(
                "One of the queues of {name} would be nearly full. Each request stays with the queue \
                 that served it; a balancer that avoids busy ones would do better."
            ));
        }
    }
    spots.extend(plan.pipeline.crowded.iter().map(|name| {
        format!(
            "{name} takes longer the more requests are in it, so it seems to hold a queue that no \
             span shows, and a change would do more than this. Trace that wait."
        )
    }));
    spots
}

fn unseen_share(usage: Usage) -> f64 {
    usage.unseen_jobs as f64 / usage.jobs.max(1) as f64
}

/// Requests a second.
fn offered(plan: &Plan) -> f64 {
    plan.pipeline.rate().unwrap_or(0.0) * plan.traffic
}

/// With all requests sent at once, the busiest queue decides how long they take.
fn throughput_limit(plan: &Plan) -> Option<f64> {
    let admit_all = |settings: &Settings| Settings { admit: None, ..settings.clone() };
    let mut flood = plan.clone();
    (flood.traffic, flood.settings) =
        (f64::INFINITY, plan.settings.iter().map(admit_all).collect());
    let usage = flood.simulate(DRAW).1;
    let busy = |(at, _): (usize, &Queue)| usage[at].busy / i64::from(plan.settings[at].workers);
    let longest =
        plan.pipeline.queues.iter().enumerate().map(busy).max().filter(|&busy| busy > 0)?;
    Some(plan.pipeline.requests.len() as f64 * SECOND as f64 / longest as f64)
}

fn doubts(queue: &Queue, settings: &Settings, usage: Usage, traffic: f64) -> Vec<String> {
    let (name, (smallest, largest)) = (&queue.name, queue.cost.sizes);
    let unseen = unseen_share(usage);
    let is_changed = *settings != queue.today || traffic != 1.0;
    let shapes = match largest {
        1 if settings.max_batch > 1 && (unseen > 0.0 || queue.today.max_batch == 1) => {
            Some(format!(
                "The cost of a batch is unknown: {name} only ever ran one input at a time. This assumes \
             that a batch costs as much as its inputs one by one."
            ))
        }
        _ if unseen >= MIN_UNSEEN_SHARE => Some(format!(
            "{} of the jobs at {name} would run in batches of a shape that was never seen (it saw \
             {smallest} to {largest} inputs).",
            fine_percent(unseen)
        )),
        _ => None,
    };
    let workers = queue.has_unseen_workers(settings).then(|| {
        format!(
            "No more than {} of {name} ran at once. This assumes that more get hardware of their \
             own; on a shared GPU or shared cores they gain less, or nothing.",
            counted(queue.seen_workers.into(), "instance")
        )
    });
    [shapes, workers].into_iter().flatten().filter(|_| is_changed).collect()
}

/// Bursts near today's capacity give batches of every size, and work for every instance.
fn calibration(queue: &Queue, settings: &Settings) -> Calibration {
    let capacity = queue.jobs.len() as f64 * SECOND as f64 / queue.busy.max(1) as f64;
    let rate = (0.8 * capacity * f64::from(settings.workers)).max(1.0);
    let seconds = (400.0 / rate).clamp(20.0, 300.0).round();
    let lengths = || queue.jobs.iter().map(|job| job.work.length);
    let lengths = lengths().min().zip(lengths().max()).filter(|_| queue.has_lengths());
    let setup = match settings.max_batch {
        1 => counted(settings.workers.into(), "instance"),
        size if settings.workers == queue.today.workers => format!("batches of up to {size}"),
        size => format!("{} instances and batches of up to {size}", settings.workers),
    };
    let setup = format!(
        "Run {} with {setup}, trace every request, and pass that trace to whatif after this one.",
        queue.name
    );
    Calibration::bursts(setup, rate, seconds, lengths)
}

fn assumption(plan: &Plan, what: &What) -> Option<String> {
    let is_closed = plan.pipeline.closed_loop.is_some();
    let sentence = match what {
        What::Traffic(_) if is_closed => "There are that many times the clients.",
        What::Traffic(_) => {
            "The same requests arrive faster or slower; the stages outside the queues take as long as they did."
        }
        What::BatchCalls => "The one call takes as long as the slowest of those that it replaces.",
        What::Cache(_) => "That share of today's calls is skipped, at random and at no cost.",
        What::Timeout(_) => "The default costs nothing, and what follows takes as long as it did.",
        What::Admit(_) => {
            "The percentiles are of the requests that are served, and nobody retries."
        }
        _ => return None,
    };
    Some(sentence.to_owned())
}

fn cohorts(plan: &Plan) -> Vec<Cohort> {
    if !plan.changes.iter().any(|change| super::infer::is_setting(&change.what)) {
        return Vec::new();
    }
    let (outline, queues) = (&plan.pipeline.outline, &plan.pipeline.queues);
    let calls =
        |request: &Outlined| outline.parts[request.parts.clone()].iter().filter_map(|it| it.visit);
    let most = |figure: &dyn Fn(Call) -> u32| {
        Vec::from_iter(outline.requests.iter().map(|request| calls(request).map(figure).max()))
    };
    let mut cohorts = Vec::new();
    let mut split = |values: &[Option<u32>], edge: u32, names| {
        cohorts.extend(Cohort::pair(names, values.iter().map(|value| value.map(|it| it > edge))));
    };
    if let Some(first) = plan.settings.iter().find_map(|settings| settings.priority.as_ref()) {
        let priorities = most(&|call| plan.priorities[call.queue][call.job].into());
        split(
            &priorities,
            0,
            [format!("requests with {first}"), format!("requests without {first}")],
        );
    }
    let lengths = most(&|call| queues[call.queue].jobs[call.job].work.length);
    let usual = median(lengths.iter().flatten().map(|&length| f64::from(length)));
    let edges = plan.settings.iter().flat_map(|settings| &settings.buckets);
    let edge =
        edges.copied().find(|&edge| f64::from(edge) >= usual).unwrap_or((LONG * usual) as u32);
    split(
        &lengths,
        edge,
        [format!("inputs of up to {edge} tokens"), format!("inputs over {edge} tokens")],
    );
    cohorts
}
