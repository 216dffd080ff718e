//! Stages that take a larger share of a request than they used to, whatever the budget allows.

use tailsight_model::time::MILLISECOND;
use tailsight_report::number::{duration, percent};
use tailsight_store::{EndpointSummary, StageSummary};

/// Each is the rise in a stage's share, and the growth of its own time, which rules out that
/// another stage merely got faster.
const DRIFTED: (f64, f64) = (0.15, 1.5);
const NOT_YET_BACK: (f64, f64) = (0.10, 1.3);
const MIN_RISE_MS: f64 = 1.0;
/// A stage's time counts up to this quantile of the latency, so that no few stalls are a drift.
const CAP: f64 = 0.95;

pub(super) struct Drift<'a> {
    pub stage: &'a StageSummary,
    /// `None` if it is too small for a new alert.
    pub message: Option<String>,
}

pub(super) fn find<'a>(usual: &EndpointSummary, current: &'a EndpointSummary) -> Vec<Drift<'a>> {
    let total = |endpoint: &EndpointSummary| -> f64 {
        endpoint.stages.iter().map(|stage| mean_ms(endpoint, stage)).sum()
    };
    let (usual_total, current_total) = (total(usual).max(f64::MIN_POSITIVE), total(current));
    let drift = |stage: &'a StageSummary| {
        let before = usual.stage(&stage.id).map_or(0.0, |stage| mean_ms(usual, stage));
        let after = mean_ms(current, stage);
        let shares = [before / usual_total, after / current_total];
        let reaches = |(rise, growth): (f64, f64)| {
            shares[1] - shares[0] >= rise && after >= (before * growth).max(before + MIN_RISE_MS)
        };
        let message = reaches(DRIFTED).then(|| {
            let ([usual, share], [before, after]) =
                (shares.map(percent), [before, after].map(duration));
            format!(
                "{} takes {share} of a request ({after}), up from {usual} ({before}).",
                stage.name
            )
        });
        reaches(NOT_YET_BACK).then_some(Drift { stage, message })
    };
    current.stages.iter().filter_map(drift).collect()
}

/// Of the stages that have clearly grown, the one that has most, with its rise in ms.
pub(super) fn largest_rise<'a>(
    usual: &EndpointSummary,
    current: &'a EndpointSummary,
) -> Option<(&'a StageSummary, f64)> {
    let rise = |stage: &'a StageSummary| {
        let before = usual.stage(&stage.id).map_or(0.0, |stage| mean_ms(usual, stage));
        let after = mean_ms(current, stage);
        let has_grown = after >= (before * NOT_YET_BACK.1).max(before + MIN_RISE_MS);
        has_grown.then_some((stage, after - before))
    };
    current.stages.iter().filter_map(rise).max_by(|a, b| a.1.total_cmp(&b.1))
}

fn mean_ms(endpoint: &EndpointSummary, stage: &StageSummary) -> f64 {
    let cap = endpoint.latency.quantile(CAP);
    let sum: f64 = stage.critical.bins().map(|(time, weight)| time.min(cap) as f64 * weight).sum();
    sum / endpoint.requests() / MILLISECOND as f64
}
