//! The figures of one stretch of time.

use tailsight_model::StageKind;
use tailsight_model::signals::Counter::{self, *};
use tailsight_model::signals::{Gauge, Per, Server, Signal, Timer, Timing};
use tailsight_model::time::to_ms;
use tailsight_report::{Level, MeanTime, Period};

use super::Totals;

/// Stages may exceed their request by this much from rounding, and from being timed apart.
const OVERLAP_TOLERANCE: f64 = 0.02;
/// With this many tokens in an output, a gap between outputs is no time per token.
const BUNDLED_TOKENS: f64 = 1.25;

pub fn period(server: &Server, totals: &Totals) -> Period {
    let whole = |counter| totals.count(counter).map(rounded);
    let requests =
        |gauge| totals.gauge(gauge).map(|level| Level { mean: level.sum, max: level.max });
    let ratio =
        |gauge| totals.gauge(gauge).map(|level| Level { mean: level.mean(), max: level.max });
    // These gauges read 0 where the feature is off.
    let stated = |gauge| ratio(gauge).map(|level| level.mean).filter(|mean| *mean > 0.0);
    let prefix_hits = totals
        .ratio(PrefixHits, totals.count(PrefixLookups).map_or(InputTokens, |_| PrefixLookups));
    Period {
        from: totals.extent.map(|(from, _)| to_ms(from).round()),
        to: totals.extent.map(|(_, to)| to_ms(to).round()),
        interval_ms: totals.covered.map(to_ms),
        requests: totals.requests().map(rounded),
        requests_per_second: totals.rate(totals.request_signal()),
        failures: whole(Failures),
        resets: totals.resets,
        latencies: latencies(server, totals),
        stages: stages(server, totals),
        batch_size: totals.ratio(BatchRows, Batches),
        batch_tokens: totals.ratio(BatchTokens, Batches),
        queue_depth: requests(Gauge::Waiting),
        running: requests(Gauge::Running),
        cache_hit_rate: totals.ratio(CacheHits, Requests),
        prefix_cache_hit_rate: prefix_hits.or_else(|| stated(Gauge::PrefixHitRate)),
        kv_usage: ratio(Gauge::KvUsage),
        preemptions: whole(Preemptions),
        speculative_acceptance: totals
            .ratio(AcceptedTokens, DraftTokens)
            .or_else(|| stated(Gauge::AcceptanceRate)),
        speculative_length: (totals.ratio(AcceptedTokens, Drafts).map(|accepted| 1.0 + accepted))
            .or_else(|| stated(Gauge::AcceptedLength)),
        input_tokens: whole(InputTokens),
        output_tokens: whole(OutputTokens),
    }
}

pub fn rounded(count: f64) -> u64 {
    count.round() as u64
}

pub fn timer(server: &Server, timing: Timing) -> Option<&Timer> {
    server.timers.iter().find(|timer| timer.timing == timing)
}

pub fn mean_ms(server: &Server, totals: &Totals, timing: Timing) -> Option<f64> {
    totals.mean_ms(timer(server, timing)?)
}

/// Its `kind` in reports, and whether it is a stage.
fn kind(timing: Timing) -> (&'static str, bool) {
    match timing {
        Timing::Request => ("request", false),
        Timing::FirstToken => ("first_token", false),
        Timing::OutputGap => ("output_gap", false),
        Timing::TimePerToken => ("time_per_token", false),
        Timing::FailedRequest => ("failed_request", false),
        Timing::KvTransfer => (StageKind::KvTransfer.name(), false),
        Timing::Stage(kind) => (kind.name(), true),
        Timing::CacheHit | Timing::CacheMiss => (StageKind::Other.name(), true),
    }
}

fn mean_time(name: &str, kind: &str, denominator: &str, (sum, count): (f64, f64)) -> MeanTime {
    MeanTime {
        name: name.to_owned(),
        kind: kind.to_owned(),
        mean_ms: (count > 0.0).then(|| sum / count),
        range_ms: None,
        count: rounded(count),
        denominator: denominator.to_owned(),
        share: None,
    }
}

/// The timers that the tracks export, among the stages or else among the latencies.
fn timed<'a>(
    server: &'a Server,
    totals: &'a Totals,
    are_stages: bool,
) -> impl Iterator<Item = (&'a Timer, MeanTime)> {
    server.timers.iter().filter_map(move |timer| {
        let (kind, is_stage) = kind(timer.timing);
        let time = totals.time(timer).filter(|_| is_stage == are_stages)?;
        let is_optional = matches!(
            timer.timing,
            Timing::CacheHit | Timing::CacheMiss | Timing::FailedRequest | Timing::KvTransfer
        );
        (time.1 > 0.0 || !is_optional)
            .then(|| (timer, mean_time(timer.name, kind, timer.denominator, time)))
    })
}

fn latencies(server: &Server, totals: &Totals) -> Vec<MeanTime> {
    let mut all: Vec<MeanTime> = timed(server, totals, false).map(|(_, mean)| mean).collect();
    let per_token = time_per_bundled_token(totals);
    all.extend(
        per_token.map(|time| mean_time("gap for each token", "time_per_token", "tokens", time)),
    );
    all
}

/// The gaps' summed time and the tokens that they brought, if an output holds several.
pub fn time_per_bundled_token(totals: &Totals) -> Option<(f64, f64)> {
    let [gaps, firsts] = [Timing::OutputGap, Timing::FirstToken]
        .map(|timing| totals.increase(Signal::Count(timing)));
    let tokens = totals.count(OutputTokens)? - firsts.or(totals.requests())?;
    let time = totals.increase(Signal::Sum(Timing::OutputGap))?;
    (gaps? > 0.0 && tokens >= BUNDLED_TOKENS * gaps?).then_some((time, tokens))
}

/// What a stage adds to the mean request. `None` for one that is timed by the token.
fn per_request_ms(timer: &Timer, totals: &Totals) -> Option<f64> {
    match timer.per {
        Per::Observation => totals.mean_ms(timer),
        Per::Counter(Counter::InputTokens | Counter::OutputTokens) => None,
        _ => Some(totals.time(timer)?.0 / totals.requests().filter(|count| *count > 0.0)?),
    }
}

/// The mean request, and how much of it the stages account for.
fn accounted_ms(server: &Server, totals: &Totals) -> Option<(f64, f64)> {
    let parts = timed(server, totals, true).map(|(timer, _)| per_request_ms(timer, totals));
    let accounted = parts.reduce(|a, b| Some(a? + b?))??;
    Some((mean_ms(server, totals, Timing::Request).filter(|ms| *ms > 0.0)?, accounted))
}

pub fn stages_overlap(server: &Server, totals: &Totals) -> bool {
    accounted_ms(server, totals)
        .is_some_and(|(request, parts)| parts > request * (1.0 + OVERLAP_TOLERANCE))
}

/// Whether the model only calls others, and its stages are theirs added up.
pub fn is_pipeline(server: &Server, totals: &Totals) -> bool {
    let Some(pipelines) = &server.pipelines else { return false };
    let wait = timer(server, Timing::Stage(StageKind::Queue)).and_then(|queue| totals.time(queue));
    let computed = totals.requests().unwrap_or(0.0) - totals.count(CacheHits).unwrap_or(0.0);
    let has_no_queue = wait.is_some_and(|(sum, _)| sum < to_ms(pipelines.max_queue) * computed);
    has_no_queue || stages_overlap(server, totals)
}

fn stages(server: &Server, totals: &Totals) -> Vec<MeanTime> {
    let accounted = accounted_ms(server, totals).filter(|_| !stages_overlap(server, totals));
    let mut stages: Vec<MeanTime> = timed(server, totals, true)
        .map(|(timer, stage)| {
            let part = per_request_ms(timer, totals);
            MeanTime {
                share: accounted.zip(part).map(|((request, _), part)| part / request),
                ..stage
            }
        })
        .collect();
    let whole = timed(server, totals, false).find(|(timer, _)| timer.timing == Timing::Request);
    if let Some(((request, parts), (_, whole))) = accounted.zip(whole) {
        let (rest, name) = ((request - parts).max(0.0), StageKind::Unobserved.name().to_owned());
        let (mean_ms, share) = (Some(rest), Some(rest / request));
        stages.push(MeanTime { kind: name.clone(), name, mean_ms, share, ..whole });
    }
    stages
}
