//! Asks each cause in turn, and turns what it claims into findings.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rayon::prelude::*;
use tailsight_analysis::path::StageId;
use tailsight_analysis::stats::mean_to_ms;
use tailsight_analysis::summary::{Inquiry, is_notable};
use tailsight_analysis::tail::MIN_REQUESTS_FOR_INTERVALS;
use tailsight_analysis::traces::Request;
use tailsight_report as report;
use tailsight_report::{CauseId, Need, Scope, Strength};

use super::case::{Case, Ledger, Part};
use super::{CAUSES, Cause, Claims, Explanation, Verdict, trial};

/// Beside a large finding, one with less of the whole is noise.
const MIN_SHARE: f64 = 0.1;
const MAX_EXAMPLES: usize = 3;
const ASKED_AT_ONCE: usize = 5;

/// Fills in the findings of `report`, and what was ruled out or could not be checked.
pub(crate) fn diagnose(inquiry: Inquiry, report: &mut report::Group) -> bool {
    let Inquiry { study, group, attribution, is_sampled } = inquiry;
    let misses_slo = report.slo.as_ref().is_some_and(|slo| report.latency_ms.p50 > slo.limit_ms);
    for (scope, is_asked) in [(Scope::Tail, report.tail_is_notable), (Scope::Typical, misses_slo)] {
        if is_asked {
            let ledger =
                Ledger::gather(study, group, attribution, scope, !is_sampled && group.is_timed);
            examine(Case { study, group, attribution, scope, is_sampled, ledger }, report);
        }
    }
    report.findings.sort_by(|a, b| b.explains_ms.total_cmp(&a.explains_ms));
    let is_found = |cause| report.findings.iter().any(|finding| finding.cause == cause);
    report.ruled_out.retain(|entry| !is_found(entry.cause));
    report.not_checked.retain(|entry| !is_found(entry.cause));
    // Waits that the rebuilt workers cannot account for show that they were rebuilt wrongly.
    report.not_checked.iter().all(|entry| entry.cause != CauseId::Saturation)
}

fn examine(mut case: Case, report: &mut report::Group) {
    let whole_ms = mean_to_ms(case.ledger.items.iter().map(|item| item.worth).sum());
    let is_small =
        case.scope == Scope::Tail && case.group.requests.len() < MIN_REQUESTS_FOR_INTERVALS;
    let is_listed = case.scope == Scope::Tail || !report.tail_is_notable;
    let scope = case.scope;
    let causes: Vec<&Cause> = CAUSES.iter().filter(|it| it.scopes.contains(&scope)).collect();
    // Most causes claim nothing, so the next few are asked at once. A claim outdates their answers.
    let mut answers = VecDeque::new();
    for (nth, &cause) in causes.iter().enumerate() {
        if answers.is_empty() {
            let next = causes[nth..].par_iter().take(ASKED_AT_ONCE);
            answers = next.map(|cause| (cause.examine)(&case)).collect();
        }
        let Some(verdict) = answers.pop_front() else { break };
        let mut rule_out = |reason: String| {
            report
                .ruled_out
                .extend(is_listed.then(|| report::RuledOut { cause: cause.id, reason }));
        };
        let mut leave = |needs| {
            report
                .not_checked
                .extend(is_listed.then(|| report::NotChecked { cause: cause.id, needs }));
        };
        let claims = match verdict {
            Verdict::Explains(found)
                if is_small
                    && matches!(found.strength, Strength::Correlated | Strength::Hypothesis) =>
            {
                if found.strength == Strength::Correlated {
                    leave(Need::MoreRequests);
                }
                continue;
            }
            Verdict::Explains(found) => {
                let explains_ms = mean_to_ms(case.worth(&found.claims));
                if is_notable(explains_ms, report.latency_ms.p50)
                    && explains_ms >= MIN_SHARE * whole_ms
                {
                    report.findings.push(finding(&case, cause, &found));
                } else if explains_ms > 0.0 && found.strength != Strength::Hypothesis {
                    rule_out(format!("it explains only {}", report::number::duration(explains_ms)));
                }
                found.claims
            }
            Verdict::Ordinary(claims, reason) => {
                rule_out(reason);
                claims
            }
            Verdict::RuledOut(reason) => {
                rule_out(reason);
                continue;
            }
            Verdict::NotChecked(needs) => {
                leave(needs);
                continue;
            }
            Verdict::Irrelevant => continue,
        };
        for (idx, share) in claims {
            answers.clear();
            let open = &mut case.ledger.items[idx].open;
            *open = (*open - share).max(0.0);
        }
    }
}

fn finding(case: &Case, cause: &Cause, found: &Explanation) -> report::Finding {
    let mut by_stage = BTreeMap::<StageId, f64>::new();
    for &(idx, share) in &found.claims {
        *by_stage.entry(case.item(idx).booked_to).or_default() += case.worth(&vec![(idx, share)]);
    }
    let mut stages: Vec<_> = (by_stage.into_iter().filter(|&(_, worth)| worth > 0.0))
        .map(|(stage, worth)| report::StageTime {
            stage: case.name(stage).to_owned(),
            ms: mean_to_ms(worth),
        })
        .collect();
    stages.sort_by(|a, b| b.ms.total_cmp(&a.ms));
    let victims = case.victims(&found.claims);
    let examples: Vec<String> = victims
        .iter()
        .take(MAX_EXAMPLES)
        .map(|&victim| case.group.requests[victim].id(case.study))
        .collect();
    report::Finding {
        cause: cause.id,
        scope: case.scope,
        stage: stages.first().map(|largest| largest.stage.clone()).unwrap_or_default(),
        explains_ms: mean_to_ms(case.worth(&found.claims)),
        stages,
        strength: found.strength,
        victims: case.how_many(&found.claims),
        evidence: found.evidence.clone(),
        examples,
        culprits: culprits(case, &found.claims),
        lacks_memory: cause.id == CauseId::Unexplained && case.group.is_thinned,
        next_step: Some(found.next_step.clone()),
        trial: trial::of(case, cause.id, &found.claims),
        arguments: None,
    }
}

/// The slow jobs that the claimed waits were behind, those with most victims first.
fn culprits(case: &Case, claims: &Claims) -> Vec<report::Culprit> {
    let mut jobs = BTreeMap::new();
    for item in claims.iter().map(|&(idx, _)| case.item(idx)) {
        if let Part::Behind { job: visit, .. } = &item.part {
            let job = visit.station.jobs[visit.job];
            jobs.entry((job.start, job.end)).or_insert(visit);
        }
    }
    let mut culprits: Vec<report::Culprit> = (jobs.into_values())
        .map(|visit| {
            let (job, run) = (visit.station.jobs[visit.job], visit.execution());
            let root = case.study.root_of(job.main);
            let victims: BTreeSet<_> = visit
                .station
                .waiting_during(run)
                .map(|other| case.study.root_of(other.main))
                .collect();
            report::Culprit {
                request: Request::new(case.study, root).id(case.study),
                held_ms: mean_to_ms(run.duration() as f64),
                input_length: (job.length > 0.0).then_some(f64::from(job.length)),
                victims: victims.into_iter().filter(|&other| other != root).count() as u64,
            }
        })
        .filter(|culprit| culprit.victims > 0)
        .collect();
    culprits.sort_by(|a, b| b.victims.cmp(&a.victims).then(b.held_ms.total_cmp(&a.held_ms)));
    let mut seen = BTreeSet::new();
    culprits.retain(|culprit| seen.insert(culprit.request.clone()));
    culprits.truncate(MAX_EXAMPLES);
    culprits
}
