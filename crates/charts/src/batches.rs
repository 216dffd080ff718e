//! Batches by their size and by their longest input.

use std::collections::BTreeMap;
use std::sync::Arc;

use tailsight_analysis::Study;
use tailsight_analysis::activity::{Execution, Station};
use tailsight_analysis::groups::Group;
use tailsight_model::time::to_ms;
use tailsight_report::charts::{BatchClass, BatchMakeup};

const MAX_STAGES: usize = 3;
/// With no size above this, each has a row of its own; otherwise a row spans a doubling.
const MAX_EXACT_SIZE: usize = 8;

/// An engine that generates tokens regroups them at every step, which no trace shows. Otherwise:
/// of the batches that began while the group's requests were at their server.
pub(super) fn makeup(
    study: &Study,
    group: &Group,
    stations: &[(String, Arc<Station>)],
) -> Vec<BatchMakeup> {
    let spans = &study.recording.spans;
    let roots =
        || group.requests.iter().map(|request| study.forest.joins.innermost(request.root) as usize);
    let window =
        roots().map(|root| spans.start[root]).min()..=roots().map(|root| spans.end[root]).max();
    let is_narrowed = study.options.from.or(study.options.to).is_some();
    let of_station = |(stage, station): &(String, Arc<Station>)| {
        let runs = || {
            station
                .executions
                .iter()
                .filter(|run| !is_narrowed || window.contains(&Some(run.start)))
        };
        let is_exact = runs().all(|run| run.size() <= MAX_EXACT_SIZE);
        let with_lengths = runs().filter(|run| run.longest >= 1.0);
        BatchMakeup {
            stage: stage.clone(),
            by_size: classes(station, runs().map(|run| (run.size() as u64, run)), is_exact),
            by_longest: classes(station, with_lengths.map(|run| (run.longest as u64, run)), false),
        }
    };
    stations
        .iter()
        .filter(|(_, station)| station.is_batched() && !station.is_continuous())
        .take(MAX_STAGES)
        .map(of_station)
        .collect()
}

fn classes<'a>(
    station: &Station,
    runs: impl Iterator<Item = (u64, &'a Execution)>,
    is_exact: bool,
) -> Vec<BatchClass> {
    let mut members = BTreeMap::<_, Vec<(u64, &Execution)>>::new();
    for (value, run) in runs {
        let class =
            if is_exact { value } else { value.checked_next_power_of_two().unwrap_or(u64::MAX) };
        members.entry(class).or_default().push((value, run));
    }
    let is_padded = !station.is_packed();
    let class = |runs: Vec<(u64, &Execution)>| {
        let sum = |of: fn(&Execution) -> f64| runs.iter().map(|(_, run)| of(run)).sum::<f64>();
        let computed = sum(Execution::padded_tokens);
        BatchClass {
            range: runs
                .iter()
                .fold([u64::MAX, 0], |[low, high], &(value, _)| [low.min(value), high.max(value)]),
            batches: runs.len() as u64,
            mean_ms: sum(|run| to_ms(run.duration())) / runs.len() as f64,
            padding_share: (is_padded && computed > 0.0)
                .then(|| 1.0 - sum(|run| f64::from(run.tokens)) / computed),
        }
    };
    members.into_values().map(class).collect()
}
