//! Each model's figures over consecutive blocks of time, for comparing two runs.

use std::collections::BTreeSet;

use tailsight_model::Nanos;
use tailsight_model::signals::{Counter, Timing};
use tailsight_report::{Period, Quantile};

use super::series::{self, Scope};
use super::{MetricsOptions, check_labels, labels, quantiles, scopes, window};
use crate::counters::{Step, Sums, Totals, Track, figures};
use crate::{Error, Study};

/// All versions of one model, from its first busy scrape interval to its last.
pub struct ModelBlocks {
    pub name: String,
    pub versions: BTreeSet<String>,
    pub whole: Period,
    pub blocks: Vec<Period>,
    /// Of the timing that was asked for.
    pub quantiles: Vec<Quantile>,
}

/// Models that had no request are left out.
pub fn by_model(
    study: &Study,
    timing: Timing,
    max_blocks: usize,
) -> Result<Vec<ModelBlocks>, Error> {
    let asked = &study.options;
    if !asked.conditions.is_empty() {
        return Err(Error::OnlyMetrics);
    }
    check_labels(study, &asked.by)?;
    let times = MetricsOptions { from: asked.from, to: asked.to, ..MetricsOptions::default() };
    let keys = || ["model"].into_iter().chain(asked.by.iter().map(String::as_str));
    let scopes = scopes(study.counters.reported(), window(study, &times)?, |it| labels(it, keys()));
    let described = scopes.iter().filter_map(|(labels, scope)| {
        describe(series::name(scope.server(), labels), scope, timing, max_blocks)
    });
    Ok(described.collect())
}

fn describe(name: String, scope: &Scope, timing: Timing, max_blocks: usize) -> Option<ModelBlocks> {
    let is_busy = |step: &&Step| {
        let sums = Sums::of([*step]);
        sums.requests + sums.tokens + step.count(Counter::Failures) > 0.0
    };
    let mut middles: Vec<Nanos> = scope.steps().filter(is_busy).map(Step::middle).collect();
    middles.sort_unstable();
    let (from, to) = (*middles.first()?, middles.last()?.saturating_add(1));
    let n_busy = |track: &Track| {
        track
            .steps
            .iter()
            .filter(|step| (from..to).contains(&step.middle()))
            .filter(is_busy)
            .count()
    };
    let n_blocks = scope.tracks.iter().map(|track| n_busy(track)).max()?.min(max_blocks);
    let mut edges: Vec<Nanos> =
        (0..n_blocks).map(|nth| middles[nth * middles.len() / n_blocks]).chain([to]).collect();
    edges.dedup();
    let (server, totals) = (scope.server(), Totals::between(&scope.tracks, from, to));
    let block = |edges: &[Nanos]| {
        figures::period(server, &Totals::between(&scope.tracks, edges[0], edges[1]))
    };
    Some(ModelBlocks {
        name,
        versions: (scope.tracks.iter().filter(|track| n_busy(track) > 0))
            .filter_map(|track| Some(track.label("version")?.to_owned()))
            .collect(),
        whole: figures::period(server, &totals),
        blocks: edges.windows(2).map(block).collect(),
        quantiles: figures::timer(server, timing)
            .map(|timer| quantiles::of_timer(timer, &scope.tracks, &totals))
            .unwrap_or_default(),
    })
}
