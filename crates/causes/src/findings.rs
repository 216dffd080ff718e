//! Turns the time that a cause has won into a finding.

use std::collections::{BTreeMap, BTreeSet};

use tailsight_analysis::path::StageId;
use tailsight_analysis::stats::mean_to_ms;
use tailsight_analysis::traces::Request;
use tailsight_model::StageKind;
use tailsight_report::{CauseId, Culprit, Finding, StageTime};

use crate::case::{Case, Claims, Part};
use crate::trial;
use crate::verdict::{Explanation, Holder};

const MAX_EXAMPLES: usize = 3;

pub(crate) fn finding(case: &Case, cause: CauseId, found: Explanation) -> Finding {
    let mut by_stage = BTreeMap::<StageId, f64>::new();
    for &(idx, share) in &found.claims {
        *by_stage.entry(case.item(idx).booked_to).or_default() += case.worth(&vec![(idx, share)]);
    }
    let mut stages: Vec<_> = (by_stage.into_iter().filter(|&(_, worth)| worth > 0.0))
        .map(|(stage, worth)| StageTime { stage: case.named(stage), ms: mean_to_ms(worth) })
        .collect();
    stages.sort_by(|a, b| b.ms.total_cmp(&a.ms));
    let victims = case.victims(&found.claims).into_iter().take(MAX_EXAMPLES);
    Finding {
        cause,
        scope: case.scope,
        stage: stages.first().map(|largest| largest.stage.clone()).unwrap_or_default(),
        explains_ms: mean_to_ms(case.worth(&found.claims)),
        stages,
        strength: found.strength,
        victims: case.how_many(&found.claims),
        also_fits: found.also_fits.filter(|&other| other != cause),
        examples: victims.map(|victim| case.group.requests[victim].id(case.study)).collect(),
        culprits: culprits(case, found.holders.into_iter().chain(slow_jobs(case, &found.claims))),
        lacks_memory: cause == CauseId::Unexplained && case.group.is_thinned,
        server: server(case, &found.claims),
        next_step: Some(found.next_step),
        trial: trial::of(case, cause, &found.evidence, &found.claims),
        evidence: found.evidence,
        arguments: None,
    }
}

/// The one that wrote the stages beside which the time lies, or else the only one that was scraped.
fn server(case: &Case, claims: &Claims) -> Option<&'static str> {
    let (catalog, main) = (case.attribution.profile.catalog(), case.main_stage(claims));
    let is_engines = matches!(catalog[main].kind, StageKind::Prefill | StageKind::Decode);
    let beside = catalog.stages.iter().filter(|it| it.parent == catalog[main].parent);
    let scraped = BTreeSet::from_iter(case.study.counters.models().map(|it| it.server.name));
    let is_derived = catalog[main].role.is_some();
    (beside.filter_map(|it| it.role?.server).next())
        .or(scraped.first().copied().filter(|_| scraped.len() == 1 && (is_engines || is_derived)))
}

/// Those that the claimed waits were behind.
fn slow_jobs<'a>(case: &'a Case, claims: &Claims) -> impl Iterator<Item = Holder> + 'a {
    let mut jobs = BTreeMap::new();
    for item in claims.iter().map(|&(idx, _)| case.item(idx)) {
        if let Part::Behind { job: visit, .. } = &item.part {
            let job = visit.station.jobs[visit.job];
            jobs.entry((job.start, job.end)).or_insert(visit);
        }
    }
    jobs.into_values().map(|visit| {
        let (span, run) = (visit.station.jobs[visit.job].main, visit.execution());
        let waiting = visit.station.waiting_during(run).map(|other| case.study.root_of(other.main));
        let victims = BTreeSet::from_iter(waiting.filter(|&it| it != case.study.root_of(span)));
        Holder { span, held: run.duration(), victims: victims.len() }
    })
}

/// Those with most victims first.
fn culprits(case: &Case, holders: impl Iterator<Item = Holder>) -> Vec<Culprit> {
    let mut holders = Vec::from_iter(holders.filter(|it| it.victims > 0));
    holders.sort_by_key(|it| std::cmp::Reverse((it.victims, it.held)));
    let (study, mut seen) = (case.study, BTreeSet::new());
    holders.retain(|it| seen.insert(study.root_of(it.span)));
    let describe = |holder: &Holder| Culprit {
        request: Request::new(study, study.root_of(holder.span)).id(study),
        endpoint: case.endpoint_of(holder.span),
        held_ms: mean_to_ms(holder.held as f64),
        input_length: study.input_length(holder.span).filter(|&length| length > 0.0),
        victims: holder.victims as u64,
    };
    holders.iter().take(MAX_EXAMPLES).map(describe).collect()
}
