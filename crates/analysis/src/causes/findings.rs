//! Asks each cause in turn, and turns what it claims into findings.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rayon::prelude::*;
use tailsight_report as report;

use super::case::{Case, Evidence as Gathered, Part, Scope};
use super::{CAUSES, Cause, Claims, Evidence, Explanation, NextCheck, Verdict, unexplained};
use crate::analyze::{Attribution, is_notable};
use crate::path::StageId;
use crate::requests::{Group, Request};
use crate::stats::mean_to_ms;
use crate::tail::MIN_REQUESTS_FOR_INTERVALS;
use crate::{Study, thinned};

/// Beside a large finding, one with less of the whole is noise.
const MIN_SHARE: f64 = 0.1;
const MAX_EXAMPLES: usize = 3;
const ASKED_AT_ONCE: usize = 5;

/// Fills in the findings of `report`, and what was ruled out or could not be checked.
pub(crate) fn diagnose(
    study: &Study,
    group: &Group,
    attribution: &Attribution,
    is_sampled: bool,
    report: &mut report::Group,
) {
    let misses_slo = report.slo.as_ref().is_some_and(|slo| report.latency_ms.p50 > slo.limit_ms);
    for (scope, is_asked) in [(Scope::Tail, report.tail_is_notable), (Scope::Typical, misses_slo)] {
        if is_asked {
            let evidence =
                Gathered::gather(study, group, attribution, scope, !is_sampled && group.is_timed);
            examine(Case { study, group, attribution, scope, is_sampled, evidence }, report);
        }
    }
    report.findings.sort_by(|a, b| b.explains_ms.total_cmp(&a.explains_ms));
    let is_found = |cause: &str| report.findings.iter().any(|finding| finding.cause == cause);
    report.ruled_out.retain(|entry| !is_found(&entry.cause));
    report.not_checked.retain(|entry| !is_found(&entry.cause));
}

fn examine(mut case: Case, report: &mut report::Group) {
    let whole_ms = mean_to_ms(case.evidence.items.iter().map(|item| item.worth).sum());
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
            report.ruled_out.extend(
                is_listed.then(|| report::RuledOut { cause: cause.name.to_owned(), reason }),
            );
        };
        let mut leave = |needs: &str| {
            report.not_checked.extend(is_listed.then(|| report::NotChecked {
                cause: cause.name.to_owned(),
                needs: needs.to_owned(),
            }));
        };
        let claims = match verdict {
            Verdict::Explains(found)
                if is_small
                    && matches!(found.evidence, Evidence::Correlated | Evidence::Hypothesis) =>
            {
                if found.evidence == Evidence::Correlated {
                    leave("at least 100 requests");
                }
                continue;
            }
            Verdict::Explains(found) => {
                let explains_ms = mean_to_ms(case.worth(&found.claims));
                if is_notable(explains_ms, report.latency_ms.p50)
                    && explains_ms >= MIN_SHARE * whole_ms
                {
                    report.findings.push(finding(&case, cause, &found));
                } else if explains_ms > 0.0 && found.evidence != Evidence::Hypothesis {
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
            let open = &mut case.evidence.items[idx].open;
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
    let arguments = &case.study.options.arguments;
    let is_for_want_of_memory =
        cause.name == unexplained::CAUSE.name && case.study.is_thinned(case.group);
    report::Finding {
        cause: cause.name.to_owned(),
        scope: if case.scope == Scope::Tail { "tail" } else { "typical" }.to_owned(),
        stage: stages.first().map(|largest| largest.stage.clone()).unwrap_or_default(),
        explains_ms: mean_to_ms(case.worth(&found.claims)),
        stages,
        evidence: match found.evidence {
            Evidence::Direct => "direct",
            Evidence::Counters | Evidence::Correlated => "correlated",
            Evidence::Hypothesis => "hypothesis",
        }
        .to_owned(),
        summary: found.summary.clone(),
        remedy: if is_for_want_of_memory { thinned::REMEDY } else { cause.remedy }.to_owned(),
        whatif: super::trial::command(case, cause.name, &found.claims),
        next_check: match &found.next_check {
            NextCheck::Explain => examples.first().map(|id| {
                format!(
                    "tailsight explain {} --request {}",
                    arguments.selection,
                    report::shell_word(id)
                )
            }),
            NextCheck::Analyze(flags) if arguments.selection.contains(flags) => None,
            NextCheck::Analyze(flags) => {
                Some(format!("tailsight analyze {} {flags}", arguments.selection))
            }
            NextCheck::Metrics => Some(format!("tailsight metrics {}", arguments.inputs)),
            NextCheck::Other(check) => Some((*check).to_owned()),
        },
        examples,
        culprits: culprits(case, &found.claims),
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
