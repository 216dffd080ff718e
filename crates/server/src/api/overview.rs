//! Endpoints and their history, from totals over all requests.

use std::ops::Range;

use tailsight_model::Nanos;
use tailsight_model::time::{MILLISECOND, SECOND, to_ms};
use tailsight_report::SCHEMA_VERSION;
use tailsight_store::{Detail, EndpointSummary};

use super::{Endpoint, Endpoints, History, StageName, Step};
use crate::app::App;
use crate::error::Unanswered;
use crate::health::locked;
use crate::parameters::show_time;

const USUAL_STEPS: Nanos = 120;
const MAX_STEPS: Nanos = 2000;
const MAX_STAGES: usize = 100;
const ROUND_SECONDS: [Nanos; 14] =
    [1, 2, 5, 10, 30, 60, 120, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 24 * 3600];

pub(crate) fn endpoints(app: &App, range: &Range<Nanos>) -> Result<Endpoints, Unanswered> {
    let totals = app.source.totals(range.clone())?;
    let board = locked(&app.board);
    let describe = |endpoint: &EndpointSummary| {
        let p99 = endpoint.latency.quantile(0.99);
        let shares = endpoint.shares_from(p99).into_iter().zip(&endpoint.stages);
        Endpoint {
            id: endpoint.full_name(),
            service: Some(endpoint.service.clone()).filter(|service| !service.is_empty()),
            name: endpoint.name.clone(),
            requests: endpoint.requests(),
            failed: endpoint.failed,
            p50_ms: to_ms(endpoint.latency.quantile(0.5)),
            p99_ms: to_ms(p99),
            tail_stage: shares.max_by(|a, b| a.0.total_cmp(&b.0)).map(|it| it.1.name.clone()),
            budget: board.state_of(app.budget.as_ref(), endpoint).to_owned(),
        }
    };
    let mut endpoints: Vec<_> = totals.served().map(describe).collect();
    endpoints.sort_by(|a, b| a.service.cmp(&b.service).then(b.requests.total_cmp(&a.requests)));
    let [from, to] = [range.start, range.end].map(show_time);
    Ok(Endpoints { schema: SCHEMA_VERSION, from, to, endpoints })
}

/// The shortest round step of which the range has at most `count`.
pub(crate) fn usual_step(range: &Range<Nanos>, count: Nanos) -> Nanos {
    let least = (range.end - range.start + count - 1) / count;
    let day = ROUND_SECONDS[ROUND_SECONDS.len() - 1] * SECOND;
    let round = ROUND_SECONDS.into_iter().map(|it| it * SECOND).find(|step| *step >= least);
    round.unwrap_or((least / day + 1) * day)
}

pub(crate) fn history(
    app: &App,
    endpoint: &str,
    range: &Range<Nanos>,
    step: Option<Nanos>,
    percentile: f64,
) -> Result<History, Unanswered> {
    let step = step.unwrap_or(usual_step(range, USUAL_STEPS));
    if (range.end - range.start) / step > MAX_STEPS {
        let message = format!("that would be over {MAX_STEPS} steps. Give a longer step");
        return Err(Unanswered::BadQuestion(message));
    }
    let found = app.source.history(range.clone(), step, Detail::Endpoint(endpoint))?;
    let (mut whole, mut steps) = (EndpointSummary::default(), Vec::new());
    for step in found {
        let mut own = EndpointSummary::default();
        step.summary.endpoints.into_iter().for_each(|namesake| own.absorb(namesake));
        whole.absorb(own.clone());
        steps.push((step.range, own));
    }
    whole.stages.sort_by(|a, b| b.critical.sum.total_cmp(&a.critical.sum));
    whole.stages.truncate(MAX_STAGES);
    let describe = |(range, own): (Range<Nanos>, EndpointSummary)| {
        let threshold = own.latency.quantile(percentile / 100.0);
        let shares = own.shares_from(threshold);
        let places =
            || whole.stages.iter().map(|stage| own.stages.iter().position(|it| it.id == stage.id));
        let mean = |at: usize| own.stages[at].critical.sum / own.requests() / MILLISECOND as f64;
        Step {
            from_ms: range.start / MILLISECOND,
            to_ms: range.end / MILLISECOND,
            requests: own.requests(),
            failed: own.failed,
            p50_ms: to_ms(own.latency.quantile(0.5)),
            percentile_ms: to_ms(threshold),
            mean_ms: places().map(|at| at.map_or(0.0, mean)).collect(),
            tail_ms: places()
                .map(|at| at.map_or(0.0, |at| shares[at] * to_ms(threshold)))
                .collect(),
        }
    };
    let steps = steps.into_iter().map(describe).collect();
    let stages = (whole.stages.into_iter())
        .map(|stage| StageName { id: stage.id, name: stage.name, kind: stage.kind })
        .collect();
    Ok(History { schema: SCHEMA_VERSION, endpoint: endpoint.to_owned(), percentile, stages, steps })
}
