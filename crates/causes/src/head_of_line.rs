//! Ordinary requests waited behind a few long ones.

use tailsight_analysis::activity::{Reach, Visit};
use tailsight_analysis::intervals::union_length;
use tailsight_analysis::path::Node;
use tailsight_analysis::stats::{mean_to_ms as ms, median};
use tailsight_model::{SpanIdx, StageKind};
use tailsight_report::{CauseId, Evidence, Need, Strength};

use crate::case::{Case, Claims, Item, Part};
use crate::classes::{Class, search};
use crate::key_words::Keys;
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause = Cause::new(CauseId::HeadOfLine, Rank::Waiting, examine);

/// A job blocks the line if it takes this many times the normal length.
const MIN_FACTOR: f64 = 2.5;
/// If more of the work is like that, it is the ordinary work.
const MAX_SHARE: f64 = 0.2;
const MAX_NEIGHBOURS: usize = 32;

fn examine(case: &Case) -> Verdict {
    let mut blocked: Vec<(usize, f64, Visit)> = Vec::new();
    for (idx, item) in case.open_items() {
        // The job in front may itself have been stalled by a long prompt.
        let is_slow =
            matches!(item.part, Part::Own | Part::Idle(_) | Part::Behind { is_subject: true, .. });
        match (&item.part, is_slow.then(|| held_in_step(case, item)).flatten()) {
            (Part::Behind { job, .. }, stalled) if is_blocked(case, item) => {
                blocked.push((idx, 1.0, stalled.map_or_else(|| job.clone(), |it| it.1)))
            }
            (_, Some((share, job))) => blocked.push((idx, share, job)),
            _ => {}
        }
    }
    if blocked.is_empty() {
        return match case.has_waits() {
            true if case.is_sampled || (case.has_clock() && case.has_unexplained_idle_waits()) => {
                Verdict::NotChecked(Need::EveryRequest)
            }
            true if case.has_clock() => case.rule_out_if_most(
                &case.claim(|it| matches!(it.part, Part::Backlog(..) | Part::Idle(_))),
                "no unusually long job was in front",
            ),
            true => Verdict::NotChecked(Need::Timestamps),
            false => Verdict::Silent,
        };
    }
    let claims: Claims = blocked.iter().map(|&(idx, share, _)| (idx, share)).collect();
    let of_jobs = |figure: fn(&Visit) -> f64| median(blocked.iter().map(|(_, _, job)| figure(job)));
    let (tokens, usual) = (
        of_jobs(|job| f64::from(job.execution().longest)),
        of_jobs(|job| f64::from(job.station.median_length)),
    );
    let is_of_blockers = |class: &Class| {
        class.contrast.claims.iter().any(|&(idx, _)| claims.iter().any(|claim| claim.0 == idx))
    };
    let class = search(case, Keys::Inputs)
        .found
        .into_iter()
        .find(is_of_blockers)
        .map(|class| class.members);
    let reply = |span| case.study.nearby_number(span, &case.study.keys.output_tokens);
    let (jobs, blockers) = (&blocked[0].2.station.jobs, blocked.iter().map(|it| &it.2));
    let replies = (
        median(blockers.filter_map(|it| reply(it.station.jobs[it.job].main))),
        median(jobs.iter().step_by(jobs.len().div_ceil(500)).filter_map(|it| reply(it.main))),
    );
    let is_long = |&(theirs, usual): &(f64, f64)| theirs >= 2.0 * usual && usual > 0.0;
    let evidence = Evidence::LongJobs {
        time: ms(of_jobs(|job| job.execution().duration() as f64)),
        usual: ms(of_jobs(|job| job.execution().normal as f64)),
        tokens: Some((tokens, usual)).filter(is_long),
        replies: Some(replies).filter(is_long),
        class,
    };
    let also_fits = crate::queues::reading(case, case.item(claims[0].0)).and_then(|it| it.1);
    Verdict::explains(Strength::Direct, claims, evidence)
        .or(also_fits.filter(|&it| it == CauseId::LockWait))
}

/// Whether it waited for a worker that another request kept for unusually long.
pub(super) fn is_blocked(case: &Case, item: &Item) -> bool {
    matches!(&item.part, Part::Behind { job, .. } if !case.is_behind_itself(item) && is_outlier(job))
        && crate::queues::reading(case, item).is_some_and(|it| it.0 == CauseId::Saturation)
}

fn is_outlier(job: &Visit) -> bool {
    let is_long = |run: &tailsight_analysis::activity::Execution| {
        run.duration() as f64 >= MIN_FACTOR * run.normal as f64
    };
    let (executions, own) = (&job.station.executions, job.execution());
    // Counted on a sample, since this is asked for every item.
    let sample = || executions.iter().step_by(executions.len().div_ceil(500));
    let as_long = sample().filter(|run| is_long(run) && 2 * run.duration() >= own.duration());
    is_long(own) && as_long.count() as f64 <= (MAX_SHARE * sample().len() as f64).max(1.0)
}

/// In an engine that runs everyone in one step, another request's long input stalls a stream, or
/// slows the short inputs that are packed with it.
fn held_in_step(case: &Case, item: &Item) -> Option<(f64, Visit)> {
    let awaited = awaited_prefill(case, item);
    if case.is_sampled || !case.has_clock() || !(case.is_model(item.stage) || awaited.is_some()) {
        return None;
    }
    let is_held_up = awaited.is_some() || case.kind(item.stage) == StageKind::Decode;
    let is_generation = is_held_up || case.kind(item.stage) == StageKind::Prefill;
    let reach = if is_generation { Reach::Step } else { Reach::Whole };
    let visit = case.study.visit(awaited.unwrap_or(item.row.span), reach)?;
    let (station, own) = (&visit.station, visit.station.execution_of(visit.job));
    let job_in =
        |execution: usize| Visit { job: station.largest_job(execution), station: station.clone() };
    if !is_held_up {
        let is_short = 2.0 * station.jobs[visit.job].length <= visit.execution().longest
            && !station.has_missing_members;
        return (is_short && station.has_long_input(visit.execution()) && is_outlier(&visit))
            .then(|| (1.0, job_in(own)));
    }
    // Those that piled up behind a long prompt stall it too, with their own prefills.
    let (runs, arrived) =
        (&station.executions, station.jobs[visit.job].arrived.min(item.row.start));
    let earlier = (0..own).rev().take(MAX_NEIGHBOURS).filter(|&it| runs[it].end > arrived);
    let later = (own + 1..runs.len()).take_while(|&it| runs[it].start < item.row.end);
    let others = Vec::from_iter(earlier.chain(later));
    let long = others.iter().filter(|&&it| station.has_long_input(&runs[it])).map(|&it| job_in(it));
    let culprit = long.filter(is_outlier).max_by_key(|it| it.execution().duration())?;
    let within =
        |it: &usize| (runs[*it].start.max(item.row.start), runs[*it].end.min(item.row.end));
    let mut stalls = Vec::from_iter(others.iter().map(within).filter(|it| it.0 < it.1));
    stalls.sort_unstable();
    let stalled = union_length(stalls.into_iter()) - culprit.execution().normal;
    (station.kind == StageKind::Prefill && stalled > 0)
        .then(|| (stalled as f64 / item.excess, culprit))
}

/// The prefill that follows an unobserved gap. Even with a free slot, it starts only when the step
/// under way has ended.
fn awaited_prefill(case: &Case, item: &Item) -> Option<SpanIdx> {
    let (nodes, starts) = (&case.subject(item).nodes, &case.study.recording.spans.start);
    let follows = |it: &&Node| {
        case.kind(it.stage) == StageKind::Prefill && starts[it.span as usize] == item.row.end
    };
    let is_gap = case.kind(item.stage) == StageKind::Unobserved;
    Some(nodes.iter().filter(|_| is_gap).find(follows)?.span)
}
