//! The requests that get a waterfall.

use foldhash::{HashMap, HashSet};
use tailsight_analysis::Study;
use tailsight_analysis::explain::explain_in;
use tailsight_analysis::groups::Group;
use tailsight_analysis::tail::Attribution;
use tailsight_report::charts::Example;
use tailsight_report::number::count;
use tailsight_report::{self as report, Row, Timeline};

const MAX_ROWS: usize = 32;
/// Beyond this many rows, a short span goes the way of a short gap.
const FEW_ROWS: usize = 10;
const MAX_ATTRIBUTES: usize = 8;
const MAX_ATTRIBUTE_BYTES: usize = 80;
/// A gap below this share of the latency is not worth a row.
const MINOR_SHARE: f64 = 0.01;
/// Short spans stay where together they make up this much of the latency.
const MAX_SPARED_SHARE: f64 = 0.1;

/// A representative slow request, then every finding's first example, its second, and so on.
pub(super) fn of_group(
    study: &Study,
    group: &Group,
    attribution: &Attribution,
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
    // Of several requests with one id the slowest is meant.
    let mut missing: HashSet<&String> = wanted.iter().map(|&(_, id)| id).collect();
    let (mut places, mut slowest) = (HashMap::default(), attribution.cohorts.ranked.iter().rev());
    while let Some(&at) = slowest.next().filter(|_| !missing.is_empty()) {
        let found = missing.take(&group.requests[at as usize].id(study));
        places.extend(found.map(|id| (id, at as usize)));
    }
    let named = wanted.iter().filter_map(|(_, id)| places.remove(id));
    let mut examples: Vec<Example> = Vec::new();
    for at in [None].into_iter().chain(named.map(Some)).take(limit) {
        let Ok(explanation) = explain_in(study, group, attribution, at) else { continue };
        if examples.iter().all(|known| known.explanation.request.id != explanation.request.id) {
            examples.push(example(explanation));
        }
    }
    examples
}

/// Cuts an explanation down to what a waterfall can show.
pub fn example(mut explanation: report::Explanation) -> Example {
    explanation.stages.truncate(MAX_ROWS);
    let omitted_rows =
        [shorten(&mut explanation.request), explanation.control.as_mut().map_or(0, shorten)];
    Example { explanation, omitted_rows }
}

/// With every row that a page can bear.
pub fn whole_example(mut explanation: report::Explanation) -> Example {
    const MOST: usize = 2000;
    let cut = |timeline: &mut Timeline| {
        timeline.rows.drain(MOST.min(timeline.rows.len())..).count() as u64
    };
    let omitted_rows = [cut(&mut explanation.request), explanation.control.as_mut().map_or(0, cut)];
    Example { explanation, omitted_rows }
}

/// Keeps the longest rows, blocking ones first, in their order. Returns how many it dropped.
fn shorten(timeline: &mut Timeline) -> u64 {
    let length = |row: &Row| row.end_ms - row.start_ms;
    let minor = MINOR_SHARE * timeline.latency_ms;
    let mut rows = std::mem::take(&mut timeline.rows);
    rows.retain(|row| row.depth == 0 || row.origin != "unobserved" || length(row) >= minor);
    let mut rows: Vec<(usize, Row)> = folded(&rows, minor).enumerate().collect();
    let all = rows.len();
    let short = || rows.iter().map(|(_, row)| row).filter(|row| length(row) < minor);
    let short_ms: f64 = short().map(|row| row.critical_ms).sum();
    let can_spare_short = all > FEW_ROWS && short_ms < MAX_SPARED_SHARE * timeline.latency_ms;
    let kept = if can_spare_short { all - short().count() } else { all };
    rows.sort_by(|(_, a), (_, b)| {
        let rank = |row: &Row| (length(row) >= minor, row.is_blocking);
        rank(b).cmp(&rank(a)).then(length(b).total_cmp(&length(a)))
    });
    rows.truncate(kept.clamp(1, MAX_ROWS));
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

/// A run of like calls, none of which held the request up for `minor` ms, becomes one row.
fn folded(rows: &[Row], minor: f64) -> impl Iterator<Item = Row> {
    let are_alike =
        move |a: &Row, b: &Row| a.stage == b.stage && a.critical_ms.max(b.critical_ms) < minor;
    rows.chunk_by(are_alike).map(|run| match run {
        [only] => only.clone(),
        _ => Row {
            name: format!("{} x {}", run[0].name, count(run.len() as u64)),
            end_ms: run.iter().map(|row| row.end_ms).fold(run[0].end_ms, f64::max),
            critical_ms: run.iter().map(|row| row.critical_ms).sum(),
            is_blocking: run.iter().any(|row| row.is_blocking),
            attributes: Default::default(),
            ..run[0].clone()
        },
    })
}
