//! Runs from counters alone: means, with the noise that shows from one scrape to the next.

use std::cmp::Reverse;

use tailsight_analysis::metrics::{ModelBlocks, blocks_by_model};
use tailsight_analysis::{Error, Metric, Study};
use tailsight_model::StageKind;
use tailsight_model::signals::Timing;
use tailsight_report::{MeanTime, Period, Quantile};

use super::estimate::{BLOCKS, BlockMean, Estimate, resamples};
use super::of_requests::MIN_REQUESTS;
use super::run::{MEAN, Run, RunStage, Share, Workload};

/// Fewer scrape intervals say too little about the noise.
pub(super) const MIN_BLOCKS: usize = 5;

/// Largest first.
pub(super) fn runs(study: &Study) -> Result<Vec<Run>, Error> {
    let metric = study.options.metric;
    let timing = if metric == Metric::Ttft { Timing::FirstToken } else { Timing::Request };
    let models = blocks_by_model(study, timing, BLOCKS)?;
    let mut runs: Vec<Run> = models.into_iter().map(|model| run(model, metric)).collect();
    runs.sort_by_key(|run| Reverse(run.requests));
    Ok(runs)
}

/// What holds for each percentile in every one of these runs.
pub(super) fn widest_bounds(runs: &[Run]) -> Vec<Quantile> {
    let widened = |first: &Quantile| {
        runs.iter().try_fold(first.clone(), |mut all, run| {
            let own = run.bounds.iter().find(|it| it.percentile == all.percentile)?;
            all.low_ms = all.low_ms.min(own.low_ms);
            all.high_ms = all.high_ms.zip(own.high_ms).map(|(a, b)| a.max(b));
            Some(all)
        })
    };
    runs[0].bounds.iter().filter_map(widened).collect()
}

fn latency(period: &Period, metric: Metric) -> Option<&MeanTime> {
    let kind = if metric == Metric::Ttft { "first_token" } else { "request" };
    period.latencies.iter().find(|latency| latency.kind == kind)
}

fn run(model: ModelBlocks, metric: Metric) -> Run {
    let ModelBlocks { name, versions, whole, blocks, quantiles } = model;
    let (succeeded, failed) = (whole.requests.unwrap_or(0), whole.failures.unwrap_or(0));
    let requests = succeeded.saturating_add(failed);
    let is_enough = blocks.len() >= MIN_BLOCKS && requests >= MIN_REQUESTS as u64;
    let resamples = if is_enough { resamples(blocks.len()) } else { Vec::new() };
    // `of` gives a block's mean, and how many it is over.
    let estimate = |of: &dyn Fn(&Period) -> Option<(f64, u64)>| {
        let mut mean = BlockMean::default();
        for (nth, block) in blocks.iter().enumerate() {
            of(block).into_iter().for_each(|(value, count)| mean.add(nth, value, count as f64));
        }
        mean.estimate(&resamples)
    };
    let timed =
        |block: &Period| latency(block, metric).and_then(|it| Some((it.mean_ms?, it.count)));
    let tokens = |of: fn(&Period) -> Option<u64>| {
        estimate(&|block| {
            let requests = block.requests.filter(|count| *count > 0)?;
            Some((of(block)? as f64 / requests as f64, requests))
        })
    };
    // Stages have a share only where they divide the whole request between them.
    let stage = |stage: &MeanTime| {
        stage.share.filter(|_| metric == Metric::Latency)?;
        let mean = estimate(&|block| {
            let share = block.stages.iter().find(|it| it.name == stage.name).map(|it| it.share);
            let (ms, count) = timed(block)?;
            Some((share.unwrap_or(Some(0.0))? * ms, count))
        })?;
        let (name, kind) = (stage.name.clone(), stage.kind.clone());
        Some(RunStage { id: name.clone(), name, kind, requests: stage.count, mean, tail: None })
    };
    let stages: Vec<RunStage> = whole.stages.iter().filter_map(stage).collect();
    let mean = estimate(&timed);
    let queued: f64 =
        stages.iter().filter(|it| it.kind == StageKind::Queue.name()).map(|it| it.mean.value).sum();
    let work = mean.as_ref().map(|mean| (Default::default(), (mean.value - queued, 1.0)));
    let share = |share: f64| Share { share, among: requests as f64 };
    let arrivals =
        |rate: f64| Estimate::of_events(rate * requests as f64 / succeeded as f64, requests as f64);
    Run {
        name,
        requests,
        n_repeats: 0,
        n_blocks: if is_enough { blocks.len() } else { 0 },
        figures: Vec::from_iter(mean.map(|mean| (MEAN.to_owned(), mean))),
        bounds: quantiles,
        stages,
        workload: Workload {
            rate: whole.requests_per_second.filter(|_| succeeded > 0).map(arrivals),
            input_tokens: tokens(|block| block.input_tokens),
            output_tokens: tokens(|block| block.output_tokens),
            uncached: None,
            cache_hits: whole.cache_hit_rate.or(whole.prefix_cache_hit_rate).map(share),
            work: work.into_iter().collect(),
        },
        failures: estimate(&|block| {
            let ended = block.failures?.saturating_add(block.requests.unwrap_or(0));
            Some((block.failures? as f64 / ended.max(1) as f64, ended))
        }),
        fallbacks: None,
        machine: None,
        versions,
        ends_in_failure: false,
        tracing: None,
    }
}
