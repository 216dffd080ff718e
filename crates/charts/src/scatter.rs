//! Requests as dots. Thinning by place, not by chance, keeps every outlier.

use tailsight_analysis::Study;
use tailsight_analysis::groups::Group;
use tailsight_analysis::stats::{median, weighted_quantile};
use tailsight_analysis::tail::Attribution;
use tailsight_model::SpanIdx;
use tailsight_model::time::to_ms;
use tailsight_report::charts::Scatter;

use super::{bin, log_share};

/// One dot is kept in each cell of this grid.
const COLUMNS: usize = 140;
const ROWS: usize = 40;
const MAX_MEDIANS: usize = 48;
const REQUESTS_PER_MEDIAN: usize = 20;

pub(super) fn by_length(
    study: &Study,
    group: &Group,
    attribution: &Attribution,
) -> Option<Scatter> {
    if study.keys.input_tokens.is_empty() {
        return None;
    }
    let lengths: Vec<Option<f64>> =
        group.requests.iter().map(|request| input_length(study, request.root)).collect();
    let range = extent(lengths.iter().flatten().copied()).filter(|[least, most]| least < most)?;
    Some(thinned(
        study,
        group,
        attribution,
        |request| lengths[request],
        |length| log_share(length, range),
    ))
}

/// The outermost that any span of the request states.
fn input_length(study: &Study, root: SpanIdx) -> Option<f64> {
    let recording = &study.recording;
    let stated = |&span: &_| {
        let value = recording.spans.first_attribute(span, &study.keys.input_tokens)?;
        value.number(&recording.strings).filter(|length| length.is_finite() && *length >= 1.0)
    };
    let mut level = vec![root];
    while !level.is_empty() {
        if let Some(length) = level.iter().find_map(stated) {
            return Some(length);
        }
        level = level.iter().flat_map(|&span| study.forest.children(span)).copied().collect();
    }
    None
}

fn extent(values: impl Iterator<Item = f64>) -> Option<[f64; 2]> {
    values.map(|value| [value; 2]).reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])])
}

/// `x_of` places a request, and `across` says how far along the axis that is, from 0 to 1.
pub(super) fn thinned(
    study: &Study,
    group: &Group,
    attribution: &Attribution,
    x_of: impl Fn(usize) -> Option<f64>,
    across: impl Fn(f64) -> f64,
) -> Scatter {
    let Attribution { profile, cohorts, .. } = attribution;
    let latencies =
        profile.latency.iter().filter(|&&latency| latency > 0).map(|&latency| to_ms(latency));
    let range = extent(latencies).unwrap_or([1.0; 2]);
    let mut is_tail = vec![false; profile.len()];
    cohorts.tail().iter().for_each(|&request| is_tail[request as usize] = true);

    let mut scatter = Scatter::default();
    let mut is_taken = vec![[false; 2]; COLUMNS * ROWS];
    let mut slices = vec![Vec::new(); (profile.len() / REQUESTS_PER_MEDIAN).clamp(1, MAX_MEDIANS)];
    // A cell keeps its slowest request. Keeping its earliest would draw a rhythm that is not there.
    for request in cohorts.ranked.iter().rev().map(|&request| request as usize) {
        let is_tail = is_tail[request];
        let Some(x) = x_of(request) else { continue };
        let ms = to_ms(profile.latency[request]);
        let cell = bin(across(x), COLUMNS) * ROWS + bin(log_share(ms, range), ROWS);
        if !std::mem::replace(&mut is_taken[cell][usize::from(is_tail)], true) {
            if is_tail { &mut scatter.tail } else { &mut scatter.ordinary }.push([x, ms]);
            let trace = study.recording.spans.trace_id(group.requests[request].root);
            scatter.traces.push(([x, ms], trace));
        }
        let slice = bin(across(x), slices.len());
        slices[slice].push((x, (ms, profile.weight[request])));
    }
    // The median of one or two requests would only trace their noise.
    scatter.median = (slices.iter().filter(|slice| slice.len() > 2))
        .map(|slice| {
            [
                median(slice.iter().map(|one| one.0)),
                weighted_quantile(slice.iter().map(|one| one.1), 0.5),
            ]
        })
        .collect();
    scatter
}
