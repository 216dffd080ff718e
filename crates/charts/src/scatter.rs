//! Requests as dots. Thinning by place, not by chance, keeps every outlier.

use tailsight_analysis::Study;
use tailsight_analysis::groups::Group;
use tailsight_analysis::stats::{median, weighted_quantile};
use tailsight_analysis::tail::Attribution;
use tailsight_model::time::to_ms;
use tailsight_model::{Nanos, SpanIdx};
use tailsight_report::charts::Scatter;

use super::{bin, log_axis};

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
    Some(thinned(study, group, attribution, |request| lengths[request], log_axis(range)))
}

/// The outermost that any span of the request states.
fn input_length(study: &Study, root: SpanIdx) -> Option<f64> {
    let recording = &study.recording;
    let stated = |&span: &_| {
        let value = recording.spans.first_attribute(span, &study.keys.input_tokens)?;
        value.number(&recording.strings).filter(|length| length.is_finite() && *length >= 1.0)
    };
    if let Some(length) = stated(&root) {
        return Some(length);
    }
    let mut level = study.forest.children(root).to_vec();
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

    // A cell keeps its slowest request. Keeping its earliest would draw a rhythm that is not there.
    let mut slowest = vec![[None::<(Nanos, usize)>; 2]; COLUMNS * ROWS];
    let mut slices = vec![Vec::new(); (profile.len() / REQUESTS_PER_MEDIAN).clamp(1, MAX_MEDIANS)];
    let up = log_axis(range);
    for (request, &latency) in profile.latency.iter().enumerate() {
        let Some(share) = x_of(request).map(&across) else { continue };
        let cell = bin(share, COLUMNS) * ROWS + bin(up(to_ms(latency)), ROWS);
        let kept = &mut slowest[cell][usize::from(is_tail[request])];
        *kept = Some((latency, request)).max(*kept);
        let slice = bin(share, slices.len());
        slices[slice].push(request as u32);
    }
    let mut dots = Vec::from_iter(slowest.into_iter().flatten().flatten());
    dots.sort_unstable_by(|a, b| b.cmp(a));
    let mut scatter = Scatter::default();
    for (latency, request) in dots {
        let dot = [x_of(request).unwrap_or_default(), to_ms(latency)];
        if is_tail[request] { &mut scatter.tail } else { &mut scatter.ordinary }.push(dot);
        scatter.traces.push((dot, study.recording.spans.trace_id(group.requests[request].root)));
    }
    // The median of one or two requests would only trace their noise.
    scatter.median = (slices.iter().filter(|slice| slice.len() > 2))
        .map(|slice| {
            let requests = slice.iter().map(|&request| request as usize);
            let weighted = |at: usize| (to_ms(profile.latency[at]), profile.weight[at]);
            [
                median(requests.clone().filter_map(&x_of)),
                weighted_quantile(requests.map(weighted), 0.5),
            ]
        })
        .collect();
    scatter
}
