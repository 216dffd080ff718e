//! Whether a budget's parts fit inside its whole.

use tailsight_analysis::path::StageId;
use tailsight_model::Nanos;
use tailsight_model::time::to_ms;
use tailsight_report::number::{duration, list};

use super::measured::Measured;
use super::{Limit, Rules, StageRule, Statistic, Timed};

/// A stage with less of its time than this on the critical path runs beside another.
const MIN_BLOCKING_SHARE: f64 = 0.5;

/// The rules whose limits add up, for each statistic: not those of a stage that runs beside another,
/// or inside one that has such a limit too.
pub(super) fn in_sequence(
    measured: &mut Measured,
    rules: &Rules,
    selected: &[Vec<StageId>],
) -> Vec<Limit> {
    let mut blocking: Vec<(&StageRule, &[StageId], Vec<bool>)> = Vec::new();
    for (rule, stages) in rules.stages.iter().zip(selected) {
        if rule.limits.is_empty() || stages.is_empty() {
            continue;
        }
        if measured.critical_within(stages) >= MIN_BLOCKING_SHARE * measured.durations(stages).sum()
        {
            blocking.push((rule, stages, measured.within(stages)));
        }
    }
    // Outermost first.
    blocking.sort_by_key(|(.., within)| within.iter().filter(|is_within| !**is_within).count());
    let mut counted: Vec<(Limit, &[bool])> = Vec::new();
    for (rule, stages, within) in &blocking {
        for limit in &rule.limits {
            let is_counted = counted.iter().any(|(outer, within)| {
                outer.statistic == limit.statistic && stages.iter().all(|own| within[own.index()])
            });
            if !is_counted {
                counted.push((*limit, within));
            }
        }
    }
    counted.into_iter().map(|(limit, _)| limit).collect()
}

/// `parts` are the limits of stages that follow one another.
pub(super) fn warnings(rules: &Rules, parts: &[Limit], network: Nanos) -> Vec<String> {
    let show = |time: Nanos| duration(to_ms(time));
    let mut warnings = Vec::new();
    for Limit { statistic, most } in rules.limits(Timed::Latency) {
        if let Some(timeout) = rules.timeout.filter(|timeout| timeout.value < most.value) {
            warnings.push(format!(
                "The latency limit at {statistic}, {}, is longer than the timeout of {}.",
                show(most.value),
                show(timeout.value)
            ));
        }
    }
    let mut sums: Vec<(Statistic, Nanos)> = Vec::new();
    for Limit { statistic, most } in parts {
        match sums.iter_mut().find(|(own, _)| own == statistic) {
            Some((_, sum)) => *sum = sum.saturating_add(most.value),
            None => sums.push((*statistic, network.saturating_add(most.value))),
        }
    }
    let excess = |(statistic, sum): (Statistic, Nanos)| {
        let total = rules.total(statistic).filter(|&total| total < sum)?;
        Some(format!("{} of {} at {statistic}", show(sum), show(total)))
    };
    let excesses: Vec<String> = sums.into_iter().filter_map(excess).collect();
    if !excesses.is_empty() {
        warnings.push(format!(
            "The stage limits{} do not fit inside the total: {}. Every stage could pass while the request is late.",
            if network > 0 { " and the network" } else { "" },
            list(&excesses)
        ));
    }
    warnings
}
