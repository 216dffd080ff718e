//! What a change would buy: fits a model to the recording, and replays its arrivals.

mod aim;
mod batched;
mod clients;
mod forecast;
mod llm;
mod model;
mod pool;
mod runs;
mod search;
mod self_check;
mod stages;

use aim::Aim;
use forecast::Forecaster;
pub use llm::hold_out;
use model::{Basis, Model, Outcome, Unanswered};
pub use runs::separate_runs;
use tailsight_analysis::groups::Group;
use tailsight_analysis::path::Profile;
use tailsight_analysis::{Error, Metric, Study};
use tailsight_model::time::to_ms;
use tailsight_model::{Change, StageKind, Status, What};
use tailsight_report::Flag::{Percentile, Slo, Where};
use tailsight_report::number::{count, counted};
use tailsight_report::{Prediction, SCHEMA_VERSION, WhatIf};
use tailsight_sweep::Objectives;

/// Fewer cannot show a cost, a setting or a percentile.
const MIN_REQUESTS: usize = 10;
/// A token costs a step to simulate, so an engine replays a tenth as many.
const MAX_REQUESTS: usize = 50_000;
/// For trying a suggestion, which must not slow `analyze` down.
const MAX_TRIED_REQUESTS: usize = 2000;
/// Under this many, p99 is a single request.
const FEW_REQUESTS: usize = 200;
/// So many groups are tried for the stage or the model that a change names.
const MAX_GROUPS_TRIED: usize = 12;

#[derive(Default)]
pub struct Question {
    /// With none, the best changes are searched for.
    pub changes: Vec<Change>,
    /// Today's settings, from the server's own files and as the user corrected them.
    pub configured: Vec<Change>,
    pub current: Vec<Change>,
    pub objectives: Option<Objectives>,
    pub seed: u64,
}

/// Replays the largest group that has what the question names. `other_runs` only feed the fit.
pub fn whatif(study: &Study, other_runs: &[Study], question: &Question) -> Result<WhatIf, Error> {
    let mut first_error = None;
    for group in study.groups().iter().take(MAX_GROUPS_TRIED) {
        let (configured, current) = (&question.configured[..], &question.current[..]);
        match answer(
            Basis { study, group, other_runs, configured, current, most_requests: MAX_REQUESTS },
            question,
        ) {
            Err(error @ (Error::UnknownStage { .. } | Error::UnknownQueue { .. })) => {
                first_error.get_or_insert(error);
            }
            answered => return answered,
        }
    }
    Err(first_error.unwrap_or(Error::NothingToReplay))
}

/// Whether `whatif` would answer, and show a gain: for the change, or else for one that it tries.
pub fn helps(study: &Study, group: &Group, change: Option<&Change>) -> bool {
    // Looking for queues in all of a large group would take as long as its analysis.
    let part = (group.requests.len() > MAX_TRIED_REQUESTS)
        .then(|| group.with_requests(batched::replayed(study, group, MAX_TRIED_REQUESTS).to_vec()));
    let group = part.as_ref().unwrap_or(group);
    let basis = Basis {
        study,
        group,
        other_runs: &[],
        configured: &[],
        current: &[],
        most_requests: MAX_TRIED_REQUESTS,
    };
    let named = Vec::from_iter(change.cloned());
    let Ok(model) = model_of(basis, &named) else { return false };
    let changes = if named.is_empty() { model.candidates() } else { named };
    search::any_gains(model.as_ref(), &changes, study.options.metric)
}

/// For each set of changes, its figure at the study's percentile over today's, and whether that needs
/// something that no run showed. It is quicker than `whatif`, since it gives no ranges.
pub fn ratios(
    study: &Study,
    other_runs: &[Study],
    current: &[Change],
    candidates: &[Vec<Change>],
) -> Vec<Option<(f64, bool)>> {
    let Some(group) = study.groups().first().filter(|_| !candidates.is_empty()) else {
        return Vec::new();
    };
    let basis = Basis {
        study,
        group,
        other_runs,
        configured: &[],
        current,
        most_requests: MAX_TRIED_REQUESTS,
    };
    let model = model_of(basis, &candidates.concat()).ok();
    model.and_then(|it| search::ratios(it.as_ref(), candidates, &study.options)).unwrap_or_default()
}

fn answer(basis: Basis, question: &Question) -> Result<WhatIf, Error> {
    let Basis { study, group, .. } = basis;
    let profile = &study.attribution(group).profile;
    let latency = profile.latency.iter().map(|&latency| to_ms(latency)).collect();
    let measured = Outcome { latency, weight: profile.weight.clone(), ..Outcome::default() };
    let mut report = WhatIf {
        schema: SCHEMA_VERSION,
        group: group.name.clone(),
        requests: group.requests.len() as u64,
        rate: None,
        metric: study.options.metric.name().to_owned(),
        objectives: question.objectives.as_ref().map(Objectives::describe).unwrap_or_default(),
        refused: None,
        queues: Vec::new(),
        baseline: forecast::unsimulated(&measured),
        is_search: question.changes.is_empty(),
        predictions: Vec::new(),
        caveats: Vec::new(),
        input: study.input(&profile.repairs),
    };
    match model_of(basis, &question.changes)
        .and_then(|model| predict(model.as_ref(), basis, question, &mut report))
    {
        Ok(predictions) => report.predictions = predictions,
        Err(Unanswered::Refused(reason)) => report.refused = Some(reason),
        Err(Unanswered::Usage(error)) => return Err(error),
    }
    report.caveats.extend(scope(basis, &report));
    Ok(report)
}

fn model_of<'a>(basis: Basis<'a>, changes: &[Change]) -> Result<Box<dyn Model + 'a>, Unanswered> {
    if is_disaggregated(basis) {
        return Err(Unanswered::Refused(
            "Prefill and decode run on separate pools here, and only an engine that does both can \
             be simulated. Change one pool, record again and compare the runs."
                .to_owned(),
        ));
    }
    if llm::generates_tokens(basis.study, basis.group) {
        return Ok(Box::new(llm::Engines::new(basis)?));
    }
    let requests = basis.group.requests.len();
    if requests < MIN_REQUESTS {
        return Err(Unanswered::Refused(format!(
            "Too few requests: nothing can be fitted to {requests}. Record a few hundred."
        )));
    }
    if changes.iter().any(|it| it.what == What::Balance) {
        let pool = pool::Pool::answers(changes).then(|| pool::Pool::of_replicas(basis));
        return match pool.flatten() {
            Some(pool) => Ok(Box::new(pool)),
            None => Err(Unanswered::Refused(format!(
                "{} needs several replicas, each with a span for its queue, that generate tokens or \
                 serve requests one by one. For the latter it combines with no change to batches, \
                 calls or caches.",
                tailsight_report::Flag::Change(What::Balance.kind())
            ))),
        };
    }
    let pool =
        (basis.current.is_empty() && pool::Pool::answers(changes)).then(|| pool::Pool::new(basis));
    Ok(match pool.flatten() {
        Some(pool) => Box::new(pool),
        None => Box::new(batched::Pipeline::new(basis)?),
    })
}

/// A router may send only some requests to both pools, so many are looked at.
fn is_disaggregated(basis: Basis) -> bool {
    let requests = &basis.group.requests;
    let profile = Profile::new(basis.study, &requests[..requests.len().min(MAX_TRIED_REQUESTS)]);
    profile.catalog().stages.iter().any(|stage| {
        stage.kind == StageKind::KvTransfer || stage.role.is_some_and(|role| role.pool.is_some())
    })
}

fn predict(
    model: &dyn Model,
    basis: Basis,
    question: &Question,
    report: &mut WhatIf,
) -> Result<Vec<Prediction>, Unanswered> {
    report.requests = model.measured().latency.len() as u64;
    (report.rate, report.queues, report.caveats) = (model.rate(), model.today(), model.caveats());
    let forecaster = Forecaster::new(model, question.seed)?;
    report.baseline = forecaster.baseline.clone();
    let aim = aim_of(basis, question, report.baseline.ttft.is_some());
    if aim.is_of_ttft {
        Metric::Ttft.name().clone_into(&mut report.metric);
    }
    report.baseline.slo = aim.slo(std::slice::from_ref(model.measured()));
    // A slip in the question is worth knowing of, even if there would be no answer.
    let asked = model.scenario(&question.changes)?;
    if report.baseline.slo.iter().any(|slo| slo.figures.contains(&None)) {
        return Err(Unanswered::Refused(format!(
            "The input does not show every figure of {Slo}. That takes each request's first token \
             and its number of output tokens."
        )));
    }
    if let Some(reason) = self_check::misfit(&report.baseline, report.requests, aim.needs_ttft()) {
        return Err(Unanswered::Refused(reason));
    }
    let (mut predictions, unjudged) = match question.changes.is_empty() {
        true => search::best(model, &forecaster, aim),
        false => (vec![forecaster.predict(&question.changes, asked.as_ref(), aim)], None),
    };
    report.caveats.extend(unjudged);
    if let Some(miss) = self_check::ttft_misfit(&report.baseline, report.requests) {
        for prediction in &mut predictions {
            prediction.ttft = None;
            prediction.cohorts.iter_mut().for_each(|cohort| cohort.ttft_ms = None);
        }
        report
            .caveats
            .push(format!("The first token is not predicted, since the model misses it: {miss}."));
    }
    Ok(predictions)
}

fn aim_of<'a>(basis: Basis, question: &'a Question, has_ttft: bool) -> Aim<'a> {
    let (objectives, requests) = (question.objectives.as_ref(), &basis.group.requests);
    let weight = |failed_only: bool| {
        let counted = requests.iter().filter(|it| !failed_only || it.status != Status::Ok);
        counted.map(|it| it.weight).sum::<f64>()
    };
    let wants_ttft = basis.study.options.metric == Metric::Ttft
        || objectives.is_some_and(Objectives::end_at_first_token);
    Aim { is_of_ttft: wants_ttft && has_ttft, objectives, failures: weight(true) / weight(false) }
}

/// What the answer covers, and what it does not.
fn scope(basis: Basis, report: &WhatIf) -> Vec<String> {
    let is_other = |other: &&Group| !std::ptr::eq(*other, basis.group);
    let others = basis.study.groups().iter().filter(is_other).count() as u64;
    let notes = [
        (report.refused.is_none() && (report.requests as usize) < FEW_REQUESTS)
            .then(|| format!("With only {} requests, read p99 as rough.", count(report.requests))),
        (!basis.other_runs.is_empty()).then(|| {
            let runs = counted(basis.other_runs.len() as u64, "other run");
            format!("The first run was replayed. The costs were fitted to it and to {runs}.")
        }),
        (basis.study.options.percentile != 99.0)
            .then(|| format!("{Percentile} has no effect: predictions are of p50, p95 and p99.")),
        (others > 0).then(|| {
            let groups = counted(others, "other group");
            format!("The input has {groups}; choose one with {Where} name=NAME.")
        }),
    ];
    notes.into_iter().flatten().collect()
}
