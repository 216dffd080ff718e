//! The requests that get a waterfall.

use foldhash::HashMap;
use tailsight_report::charts::Example;
use tailsight_report::{self as report, Row, Timeline};

use crate::Study;
use crate::analyze::Attribution;
use crate::explain::explain_in;
use crate::requests::Group;

const MAX_ROWS: usize = 32;
/// Beyond this many rows, a short span goes the way of a short gap.
const FEW_ROWS: usize = 10;
const MAX_ATTRIBUTES: usize = 8;
const MAX_ATTRIBUTE_BYTES: usize = 80;
/// A gap below this share of the latency is not worth a row.
const MIN_GAP_SHARE: f64 = 0.01;

/// A representative slow request, then every finding's first example, its second, and so on.
pub(super) fn of_group(
    study: &Study,
    group: &Group,
    attribution: &mut Attribution,
    report: &report::Group,
    limit: usize,
) -> Vec<Example> {
    let mut wanted: Vec<(usize, &String)> = (report.findings.iter())
        .flat_map(|finding| {
            let culprit = finding.culprits.first().map(|culprit| &culprit.request);
            finding.examples.iter().chain(culprit).enumerate()
        })
        .collect();
    wanted.sort_by_key(|&(rank, _)| rank);
    // Of several requests with one id the slowest is meant, and comes last.
    let mut places: HashMap<&String, Option<usize>> =
        wanted.iter().map(|&(_, id)| (id, None)).collect();
    for &at in attribution.cohorts.ranked.iter().filter(|_| !wanted.is_empty()) {
        if let Some(place) = places.get_mut(&group.requests[at as usize].id(study)) {
            *place = Some(at as usize);
        }
    }
    let named = wanted.iter().filter_map(|(_, id)| places.remove(id).flatten());
    let mut examples: Vec<Example> = Vec::new();
    for at in [None].into_iter().chain(named.map(Some)).take(limit) {
        let Ok(mut explanation) = explain_in(study, group, attribution, at) else { continue };
        if examples.iter().all(|known| known.explanation.request.id != explanation.request.id) {
            explanation.stages.truncate(MAX_ROWS);
            let omitted_rows = [
                shorten(&mut explanation.request),
                explanation.control.as_mut().map_or(0, shorten),
            ];
            examples.push(Example { explanation, omitted_rows });
        }
    }
    examples
}

/// Keeps the longest rows, blocking ones first, in their order. Returns how many it had to drop.
fn shorten(timeline: &mut Timeline) -> u64 {
    let length = |row: &Row| row.end_ms - row.start_ms;
    let least_gap = MIN_GAP_SHARE * timeline.latency_ms;
    let mut rows: Vec<(usize, Row)> =
        std::mem::take(&mut timeline.rows).into_iter().enumerate().collect();
    rows.retain(|(nth, row)| *nth == 0 || row.origin != "unobserved" || length(row) >= least_gap);
    let all = rows.len();
    let long = rows.iter().filter(|(_, row)| length(row) >= least_gap).count();
    rows.sort_by(|(_, a), (_, b)| {
        let rank = |row: &Row| (length(row) >= least_gap, row.is_blocking);
        rank(b).cmp(&rank(a)).then(length(b).total_cmp(&length(a)))
    });
    rows.truncate(if all <= FEW_ROWS { all } else { long.clamp(1, MAX_ROWS) });
    rows.sort_by_key(|(nth, _)| *nth);
    for (_, mut row) in rows {
        row.attributes = (row.attributes.into_iter())
            .filter(|(key, value)| key.len() + value.len() <= MAX_ATTRIBUTE_BYTES)
            .take(MAX_ATTRIBUTES)
            .collect();
        timeline.rows.push(row);
    }
    (all - timeline.rows.len()) as u64
}
