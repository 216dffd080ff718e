//! What a reader must know before trusting a series' figures.

use std::collections::BTreeMap;

use tailsight_model::TimeSource;
use tailsight_model::signals::{Counter, Server, Signal, Timing};
use tailsight_report::Flag::By;
use tailsight_report::number::{count, counted, duration, figure, list};
use tailsight_report::{MeanTime, MetricSeries, Period, Quantile};

use super::series::Scope;
use crate::counters::{ROUTE_LABELS, Totals, figures};

/// Means this far apart are worth telling apart.
const UNLIKE_FACTOR: f64 = 1.5;
const MIN_REQUESTS_TO_COMPARE: f64 = 20.0;
/// Unobserved time is explained from this share of the request.
const NOTABLE_SHARE: f64 = 0.1;
/// Lookups may run this far ahead of the prompt tokens, which are counted a step later.
const REPEATED_LOOKUPS: f64 = 1.1;

pub(super) fn of_series(series: &MetricSeries, scope: &Scope, totals: &Totals) -> Vec<String> {
    let server = scope.server();
    let is_pipeline = figures::is_pipeline(server, totals);
    let [assumed_new, left_out] = series.late_start_caveats();
    let caveats = [
        timing(series),
        scope.tracks.iter().any(|track| track.is_assumed).then(|| {
            "The files of one folder were taken for scrapes of one server. If they come from different pods, give each pod a folder.".to_owned()
        }),
        resets(series, scope),
        assumed_new,
        left_out,
        match &server.pipelines {
            Some(pipelines) if is_pipeline => Some(pipelines.caveat.to_owned()),
            _ => figures::stages_overlap(server, totals).then(|| {
                "The stages add up to more than a request, so they get no shares: they overlap, or were counted for different requests.".to_owned()
            }),
        },
        unobserved(series, server, totals).filter(|_| !is_pipeline),
        unlike_parts(scope, &["pod", "instance", "target", "engine"]),
        unlike_parts(scope, ROUTE_LABELS).filter(|_| server.splits_by_all),
        failures(series, server),
        shared_batches(series, server, totals),
        cache(totals),
        preemptions(series, totals),
        bundled_tokens(totals),
        buckets(series),
        series.quantiles.iter().any(|quantile| quantile.bucket_ms.is_none()).then(|| {
            "The percentiles are the server's own estimates, for its sliding window at the last scrape.".to_owned()
        }),
        server.caveat.map(str::to_owned),
    ];
    caveats.into_iter().flatten().collect()
}

/// It follows the verdict, which states those means.
pub(super) fn estimated_means(whole: &Period) -> Option<String> {
    let range = |time: &MeanTime| {
        let (low, high) = time.range_ms?;
        let high = high.map_or("or more".to_owned(), |high| format!("to {}", duration(high)));
        Some(format!("{} {high} for {}", duration(low), time.name))
    };
    let ranges = Vec::from_iter(whole.latencies.iter().chain(&whole.stages).filter_map(range));
    (!ranges.is_empty()).then(|| {
        format!(" The server only estimates its means, from buckets that allow {}.", list(&ranges))
    })
}

fn timing(series: &MetricSeries) -> Option<String> {
    let words = match series.time_source.as_str() {
        _ if series.since_start => {
            "One scrape gives only means since the server started, warm-up included, and no rates. Scrape again a minute later and pass both."
        }
        source if source == TimeSource::Unknown.name() => {
            "The time between the scrapes is not known, so there are no rates. Name each file after its Unix time."
        }
        source if source == TimeSource::FileModified.name() => {
            "The interval, and so every rate, comes from the files' modification times, which copying changes. Name each file after its Unix time to be sure."
        }
        _ => return None,
    };
    Some(words.to_owned())
}

fn resets(series: &MetricSeries, scope: &Scope) -> Option<String> {
    if series.whole.resets > 0 {
        return Some(format!(
            "The counters had {} (a restart, or a model reloaded). Increases are taken across that; what was served between the last scrape and a reset is lost.",
            counted(series.whole.resets, "reset")
        ));
    }
    scope.steps().any(|step| step.had_vanished).then(|| {
        "The counters vanished for a while and came back no lower. They are taken to have carried on; if the server restarted, some requests are missing.".to_owned()
    })
}

fn unobserved(series: &MetricSeries, server: &Server, totals: &Totals) -> Option<String> {
    let rest = series
        .whole
        .stages
        .last()
        .filter(|stage| stage.kind == "unobserved" && stage.share >= Some(NOTABLE_SHARE))?;
    let missing: Vec<String> = (server.timers.iter())
        .filter(|timer| matches!(timer.timing, Timing::Stage(_)) && totals.time(timer).is_none())
        .map(|timer| timer.name.to_owned())
        .collect();
    let what = match missing.is_empty() || server.remainder_is_work {
        true => server.remainder.to_owned(),
        false => format!("It includes {}, for which the input has no metric.", list(&missing)),
    };
    Some(format!(
        "The unobserved {} is the request's time less its stages. {what}",
        duration(rest.mean_ms?)
    ))
}

/// A mean over pods or routes hides a slow one.
fn unlike_parts(scope: &Scope, keys: &[&'static str]) -> Option<String> {
    let split_by = |key| {
        let mut members = BTreeMap::<_, Vec<_>>::new();
        for (value, track) in scope.tracks.iter().filter_map(|&own| Some((own.label(key)?, own))) {
            members.entry(value).or_default().push(track);
        }
        (members.len() > 1).then_some((key, members))
    };
    let (key, members) = keys.iter().copied().find_map(split_by)?;
    let mean = |tracks: &Vec<_>| {
        let totals = Totals::between(tracks, scope.from, scope.to);
        figures::mean_ms(scope.server(), &totals, Timing::Request)
            .filter(|_| totals.requests() >= Some(MIN_REQUESTS_TO_COMPARE))
    };
    let mut means: Vec<_> =
        members.iter().filter_map(|(name, tracks)| Some((mean(tracks)?, name))).collect();
    means.sort_by(|a, b| a.0.total_cmp(&b.0));
    let spread = match means[..] {
        [(low, _), .., (high, name)] if high > UNLIKE_FACTOR * low => {
            format!(", whose means run from {} to {} ({name})", duration(low), duration(high))
        }
        _ => String::new(),
    };
    Some(format!(
        "This adds up {}{spread}; {By} {key} tells them apart.",
        counted(members.len() as u64, key)
    ))
}

fn failures(series: &MetricSeries, server: &Server) -> Option<String> {
    let failures = series.whole.failures.filter(|failures| *failures > 0)?;
    let reasons: Vec<_> = series
        .failure_reasons
        .iter()
        .map(|(reason, n)| match reason.starts_with(|it: char| it.is_ascii_digit()) {
            true => format!("{} with status {reason}", count(*n)),
            false => format!("{} {reason}", count(*n)),
        })
        .collect();
    let reasons = if reasons.is_empty() { String::new() } else { format!(" ({})", list(&reasons)) };
    let more = server
        .uncounted_failures
        .map_or(String::new(), |words| format!(" There may be more: {words}"));
    Some(format!(
        "{}{reasons}. A request that fails may add to no mean, so overload can lower the means.{more}",
        counted(failures, "failure")
    ))
}

/// The time that a request saw is not its share of the device's time.
fn shared_batches(series: &MetricSeries, server: &Server, totals: &Totals) -> Option<String> {
    let compute = figures::timer(server, Timing::Stage(tailsight_model::StageKind::Compute))?;
    let sharing = totals.time(compute)?.1 / totals.count(Counter::Batches).filter(|n| *n > 0.0)?;
    let cost = match series.batches.is_empty() {
        true => ", and these counters cannot give the time of one execution",
        false => "",
    };
    (sharing >= 1.1).then(|| {
        format!(
            "A batch holds {} requests on average, and each is charged the whole batch's time. So {} is what a request experienced, not its share of the device{cost}.",
            figure(sharing),
            compute.name
        )
    })
}

fn cache(totals: &Totals) -> Option<String> {
    let hits = totals.count(Counter::CacheHits).filter(|hits| *hits > 0.0)?;
    let computed = figures::rounded(totals.requests()? - hits);
    let mut caveat = format!(
        "{} skipped the model, so compute means are over the other {}; the queue's mean is over both.",
        counted(figures::rounded(hits), "cache hit"),
        count(computed)
    );
    if let Some(misses) = totals
        .count(Counter::CacheMisses)
        .map(figures::rounded)
        .filter(|misses| *misses != computed)
    {
        caveat += &format!(
            " The miss counter says {}, and is not used: it skips a miss whose key was inserted meanwhile.",
            count(misses)
        );
    }
    Some(caveat)
}

fn preemptions(series: &MetricSeries, totals: &Totals) -> Option<String> {
    let preemptions = series.whole.preemptions.filter(|preemptions| *preemptions > 0)?;
    let mut caveat = format!(
        "The KV cache ran out: {}. The time lost to those is booked as decode or prefill, not as queue.",
        counted(preemptions, "preemption")
    );
    let lookups = totals.ratio(Counter::PrefixLookups, Counter::InputTokens);
    if series.whole.prefix_cache_hit_rate > Some(0.0)
        && lookups.is_none_or(|ratio| ratio > REPEATED_LOOKUPS)
    {
        caveat += " The prefix cache hits may not be shared prompts: a preempted request finds its own blocks again when it is recomputed.";
        if let Some(ratio) = lookups {
            caveat += &format!(" Each prompt token was looked up {} times.", figure(ratio));
        }
    }
    Some(caveat)
}

fn bundled_tokens(totals: &Totals) -> Option<String> {
    let (time, tokens) = figures::time_per_bundled_token(totals)?;
    let outputs = totals.increase(Signal::Count(Timing::OutputGap))?;
    Some(format!(
        "An output holds {} tokens on average, so the {} between outputs is not a time per token. Token throughput gives {} for that.",
        figure(tokens / outputs),
        duration(time / outputs),
        duration(time / tokens)
    ))
}

/// Where a dashboard's `histogram_quantile` shows a bucket's edge and not a measurement.
fn buckets(series: &MetricSeries) -> Option<String> {
    let beyond = |wanted: fn([Option<f64>; 2]) -> Option<f64>, place: &str| {
        let edge = |quantile: &Quantile| {
            let edge = wanted(
                quantile
                    .bucket_ms
                    .filter(|_| quantile.percentile == 99.0 && quantile.high_ms != Some(0.0))?,
            )?;
            Some(format!("{} ({place} {})", quantile.name, duration(edge)))
        };
        series.quantiles.iter().filter_map(edge).collect::<Vec<_>>()
    };
    let mut names = beyond(|[low, high]| high.filter(|_| low == Some(0.0)), "in the first, up to");
    names.extend(beyond(|[low, high]| low.filter(|_| high.is_none()), "beyond the last, at"));
    (!names.is_empty()).then(|| {
        format!(
            "The buckets cannot give a p99 for {}. A dashboard shows about that edge whatever the truth; the ranges here also use the sum.",
            list(&names)
        )
    })
}
