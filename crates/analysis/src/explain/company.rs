//! A request's batch-mates, and those that were in front of it.

use tailsight_model::time::to_ms;
use tailsight_model::{StageLabel, TimeClass};
use tailsight_report as report;

use crate::Study;
use crate::activity::{Job, Reach, Visit};
use crate::path::Tracer;
use crate::stats::mean_to_ms;
use crate::traces::Request;

const MAX_STAGES: usize = 8;

/// For the request that `tracer` has just followed.
pub(super) fn company(
    study: &Study,
    tracer: &Tracer,
    labels: &[StageLabel],
) -> Vec<report::Company> {
    let nodes = tracer.tree.nodes.iter().enumerate().skip(1);
    let blocking = nodes.filter(|&(idx, node)| {
        tracer.is_blocking(idx) && tracer.catalog[node.stage].kind.class() == TimeClass::Model
    });
    let visits = blocking.take(8 * MAX_STAGES).filter_map(|(_, node)| {
        let whole = study
            .visit(node.span, Reach::Whole)
            .filter(|visit| visit.station.jobs[visit.job].main == node.span)?;
        let step = study.visit(node.span, Reach::Step);
        // An engine that has room for everyone still takes them in only between its steps.
        let described = [Some(whole), step]
            .into_iter()
            .flatten()
            .map(|visit| describe(study, &visit, &labels[node.stage.index()].name));
        described.reduce(|whole, step| {
            if step.idle_ms + 0.2 * step.waited_ms < whole.idle_ms { step } else { whole }
        })
    });
    visits
        .filter(|company| !company.batch_mates.is_empty() || !company.ahead.is_empty())
        .take(MAX_STAGES)
        .collect()
}

fn describe(study: &Study, visit: &Visit, stage: &str) -> report::Company {
    let (station, own) = (&visit.station, &visit.station.jobs[visit.job]);
    let id = |job: &Job| Request::new(study, study.root_of(job.main)).id(study);
    let length = |job: &Job| (job.length > 0.0).then_some(f64::from(job.length));
    let arrived = if station.wait.is_empty() { own.start } else { own.arrived };
    let charge = visit.charge(arrived, own.start);
    // What ran beside a free worker was not in front.
    let was_held = charge.idle < (own.start - arrived) as f64 || station.is_continuous();
    let ahead = |&idx: &usize| {
        let (execution, largest) =
            (&station.executions[idx], &station.jobs[station.largest_job(idx)]);
        report::Ahead {
            request: id(largest),
            input_length: length(largest),
            batch_size: execution.size() as u64,
            duration_ms: to_ms(execution.duration()),
            is_slow: station.is_slow(execution),
        }
    };
    let mates = station.members(visit.execution()).iter().filter(|job| job.first != own.first);
    report::Company {
        stage: stage.to_owned(),
        input_length: length(own),
        batch_mates: mates
            .map(|job| report::Neighbour { request: id(job), input_length: length(job) })
            .collect(),
        waited_ms: to_ms(own.start - arrived),
        idle_ms: mean_to_ms(charge.idle),
        ahead: charge.ahead.iter().filter(|_| was_held).map(ahead).collect(),
    }
}
