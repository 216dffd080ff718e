//! What a change would buy: fits a model to the recording, and replays its arrivals.

mod batched;
mod clients;
mod forecast;
mod llm;
mod model;
mod runs;
mod search;
mod stages;

use forecast::Forecaster;
pub use llm::hold_out;
use model::{Basis, Model, Outcome, Unanswered};
pub use runs::separate_runs;
use tailsight_analysis::groups::Group;
use tailsight_analysis::path::Profile;
use tailsight_analysis::{Error, Study};
use tailsight_model::Change;
use tailsight_model::time::to_ms;
use tailsight_report::Flag::{Current, From as FromTime, Percentile, To, Where};
use tailsight_report::number::{count, counted, duration};
use tailsight_report::{Baseline, Prediction, SCHEMA_VERSION, WhatIf};

/// Fewer cannot show a cost, a setting or a percentile.
const MIN_REQUESTS: usize = 10;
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
    pub seed: u64,
}

/// Replays the largest group that has what the question names. `other_runs` only feed the fit.
pub fn whatif(study: &Study, other_runs: &[Study], question: &Question) -> Result<WhatIf, Error> {
    let mut first_error = None;
    for group in study.groups().iter().take(MAX_GROUPS_TRIED) {
        let (configured, current) = (&question.configured[..], &question.current[..]);
        match answer(Basis { study, group, other_runs, configured, current }, question) {
            Err(error @ (Error::UnknownStage { .. } | Error::UnknownQueue { .. })) => {
                first_error.get_or_insert(error);
            }
            answered => return answered,
        }
    }
    Err(first_error.unwrap_or(Error::NothingToReplay))
}

fn answer(basis: Basis, question: &Question) -> Result<WhatIf, Error> {
    let Basis { study, group, .. } = basis;
    let profile = Profile::new(study, &group.requests);
    let latency = profile.latency.iter().map(|&latency| to_ms(latency)).collect();
    let measured = Outcome { latency, weight: profile.weight, ..Outcome::default() };
    let mut report = WhatIf {
        schema: SCHEMA_VERSION,
        group: group.name.clone(),
        requests: group.requests.len() as u64,
        rate: None,
        refused: None,
        queues: Vec::new(),
        baseline: forecast::unsimulated(&measured),
        is_search: question.changes.is_empty(),
        predictions: Vec::new(),
        caveats: Vec::new(),
        input: study.input(&profile.repairs),
    };
    match model_of(basis).and_then(|model| predict(model.as_ref(), study, question, &mut report)) {
        Ok(predictions) => report.predictions = predictions,
        Err(Unanswered::Refused(reason)) => report.refused = Some(reason),
        Err(Unanswered::Usage(error)) => return Err(error),
    }
    report.caveats.extend(scope(basis, &report));
    Ok(report)
}

fn model_of(basis: Basis<'_>) -> Result<Box<dyn Model + '_>, Unanswered> {
    if llm::generates_tokens(basis.study, basis.group) {
        return Ok(Box::new(llm::Engines::new(basis)?));
    }
    let requests = basis.group.requests.len();
    if requests < MIN_REQUESTS {
        return Err(Unanswered::Refused(format!(
            "Too few requests: nothing can be fitted to {requests}. Record a few hundred."
        )));
    }
    Ok(Box::new(batched::Pipeline::new(basis)?))
}

fn predict(
    model: &dyn Model,
    study: &Study,
    question: &Question,
    report: &mut WhatIf,
) -> Result<Vec<Prediction>, Unanswered> {
    report.requests = model.measured().latency.len() as u64;
    (report.rate, report.queues, report.caveats) = (model.rate(), model.today(), model.caveats());
    let forecaster = Forecaster::new(model, question.seed)?;
    report.baseline = forecaster.baseline.clone();
    // A slip in the question is worth knowing of, even if there would be no answer.
    let asked = model.scenario(&question.changes)?;
    if let Some(reason) = misfit(&report.baseline, report.requests) {
        return Err(Unanswered::Refused(reason));
    }
    Ok(match question.changes.is_empty() {
        true => search::best(model, &forecaster, study.options.metric),
        false => vec![forecaster.predict(&question.changes, asked.as_ref())],
    })
}

/// Why the unchanged run is not reproduced well enough to predict from.
fn misfit(baseline: &Baseline, requests: u64) -> Option<String> {
    // Each with the error allowed, and the requests that make it more than a few freaks.
    const LIMITS: [(&str, f64, u64); 3] = [("p50", 0.2, 0), ("p95", 0.3, 100), ("p99", 0.5, 400)];
    let (measured, simulated) = (baseline.latency.measured_ms, baseline.latency.simulated_ms?);
    let pairs = measured.all().into_iter().zip(simulated.all());
    pairs.zip(LIMITS).find_map(|((measured, simulated), (rank, allowed, least))| {
        (requests >= least && (simulated - measured).abs() > allowed * measured).then(|| {
            format!(
                "The model does not reproduce the unchanged run: its {rank} is {}, and the real one \
                 {}. A setting may be wrong (correct it with {Current}), the settings may have \
                 changed meanwhile (choose a stretch with {FromTime} and {To}), the traces may be a \
                 sample, or a log may be stamped at each request's end.",
                duration(simulated),
                duration(measured)
            )
        })
    })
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
