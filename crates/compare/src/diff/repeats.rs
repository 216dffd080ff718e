//! Several runs of one side as one: each figure is the mean of theirs.

use std::collections::BTreeMap;

use super::estimate::Estimate;
use super::machine::Machine;
use super::run::{Run, RunStage, Share, Tracing, Workload};

static ABSENT: Estimate = Estimate::ZERO;

pub(super) fn merge(mut runs: Vec<Run>) -> Run {
    if runs.len() < 2 {
        return runs.pop().unwrap_or_default();
    }
    let mean = |of: &dyn Fn(&Run) -> Option<&Estimate>| {
        Estimate::mean_of(runs.iter().map(of).collect::<Option<_>>()?)
    };
    let figure = |(nth, (name, _)): (usize, &(String, Estimate))| {
        Some((name.clone(), mean(&|run| run.figures.get(nth).map(|it| &it.1))?))
    };
    let mut work = BTreeMap::<_, (f64, f64)>::new();
    for (class, (time, count)) in runs.iter().flat_map(|run| &run.workload.work) {
        let sums = work.entry(*class).or_default();
        *sums = (sums.0 + time, sums.1 + count);
    }
    let tracings = Vec::from_iter(runs.iter().flat_map(|run| &run.tracing));
    Run {
        name: runs[0].name.clone(),
        requests: runs.iter().map(|run| run.requests).sum(),
        n_repeats: runs.len() as u64 - 1,
        n_blocks: runs.iter().map(|run| run.n_blocks).min().unwrap_or(0),
        figures: runs[0].figures.iter().enumerate().filter_map(figure).collect(),
        bounds: super::of_metrics::widest_bounds(&runs),
        stages: stages(&runs),
        workload: Workload {
            rate: mean(&|run| run.workload.rate.as_ref()),
            input_tokens: mean(&|run| run.workload.input_tokens.as_ref()),
            output_tokens: mean(&|run| run.workload.output_tokens.as_ref()),
            uncached: mean(&|run| run.workload.uncached.as_ref()),
            cache_hits: share(&runs, |run| run.workload.cache_hits),
            work,
        },
        machine: (runs.iter().map(|run| run.machine).collect::<Option<Vec<_>>>())
            .map(|all| Machine::mean(&all)),
        failures: mean(&|run| run.failures.as_ref()),
        ends_in_failure: runs.iter().any(|run| run.ends_in_failure),
        fallbacks: share(&runs, |run| run.fallbacks),
        versions: runs.iter().flat_map(|run| run.versions.clone()).collect(),
        tracing: tracings.first().map(|_| Tracing {
            traced_share: tracings.iter().map(|it| it.traced_share).sum::<f64>()
                / runs.len() as f64,
            is_biased: tracings.iter().any(|it| it.is_biased),
            is_joined: tracings.iter().all(|it| it.is_joined),
            is_thinned: tracings.iter().any(|it| it.is_thinned),
        }),
    }
}

/// A run without it counts as one with a share of zero.
fn share(runs: &[Run], of: fn(&Run) -> Option<Share>) -> Option<Share> {
    let count = runs.iter().filter_map(of).map(|it| it.share * it.among).reduce(|a, b| a + b)?;
    let among: f64 =
        runs.iter().map(|run| of(run).map_or(run.requests as f64, |it| it.among)).sum();
    Some(Share { share: count / among, among })
}

fn stages(runs: &[Run]) -> Vec<RunStage> {
    let mut by_id = BTreeMap::<&str, Vec<&RunStage>>::new();
    for stage in runs.iter().flat_map(|run| &run.stages) {
        by_id.entry(&stage.id).or_default().push(stage);
    }
    let merged = |all: Vec<&RunStage>| {
        let mean = |of: fn(&RunStage) -> Option<&Estimate>| {
            let mut known: Vec<_> = all.iter().map(|it| of(it)).collect::<Option<_>>()?;
            known.resize(runs.len().max(known.len()), &ABSENT);
            Estimate::mean_of(known)
        };
        Some(RunStage {
            id: all[0].id.clone(),
            name: all[0].name.clone(),
            kind: all[0].kind.clone(),
            requests: all.iter().map(|it| it.requests).sum(),
            mean: mean(|it| Some(&it.mean))?,
            tail: mean(|it| it.tail.as_ref()),
        })
    };
    by_id.into_values().filter_map(merged).collect()
}
