//! A group's rules, checked on a server's metrics as far as means and buckets decide them.

use tailsight_analysis::metrics::metrics_at;
use tailsight_analysis::{Error, Study};
use tailsight_model::signals::METRIC_LABEL;
use tailsight_model::time::to_ms;
use tailsight_model::{Nanos, StageKind};
use tailsight_report::number::counted;
use tailsight_report::{CheckedGroup, LimitOutcome, MeanTime, MetricSeries, Metrics};

use super::judge::{Judged, Question, Reading, stated};
use super::{Budget, Rate, Rules, StageRule, Statistic, Timed, fit, unknown_stages};

/// The percentiles whose buckets bound the share of requests past a timeout.
const LADDER: [f64; 11] = [1.0, 25.0, 50.0, 75.0, 90.0, 95.0, 98.0, 99.0, 99.5, 99.9, 100.0];

/// The models that had requests, with every percentile that the budget asks about. `None` if the
/// input has requests, or no metrics.
pub(super) fn read(study: &Study, budget: &Budget) -> Result<Option<Metrics>, Error> {
    let mut percentiles = LADDER.to_vec();
    for rules in budget.groups.iter().map(|group| &group.rules).chain([&budget.for_all]) {
        let of_stages = rules.stages.iter().flat_map(|stage| &stage.limits);
        for limit in rules.times.values().flatten().chain(of_stages) {
            if let Statistic::Percentile(at) = limit.statistic {
                percentiles.push(at);
            }
        }
    }
    let mut metrics = metrics_at(study, &percentiles)?;
    if let Some(metrics) = &mut metrics {
        metrics.series.retain(|series| requests(series) != Some(0));
    }
    Ok(metrics)
}

/// With and without its version.
pub(super) fn names(series: &MetricSeries) -> [&str; 2] {
    [
        &series.name,
        [METRIC_LABEL, "model"]
            .iter()
            .find_map(|it| series.labels.get(*it))
            .unwrap_or(&series.server),
    ]
}

pub(super) fn requests(series: &MetricSeries) -> Option<u64> {
    Some(series.whole.requests? + series.whole.failures.unwrap_or(0))
}

pub(super) fn error_rate(series: &MetricSeries) -> Option<f64> {
    Some(series.whole.failures? as f64 / requests(series)? as f64)
}

/// A limit that holds only without the failures that were left out has not been shown to hold.
fn read_error_rate(series: &MetricSeries, most: f64) -> Option<Reading> {
    let (value, requests) = (error_rate(series)?, requests(series)?);
    let failures = series.whole.failures? + series.left_out.failures;
    let all = requests + series.left_out.requests + series.left_out.failures;
    if value <= most && failures as f64 / all as f64 > most {
        return Some(Reading::Unsettled(format!(
            "It holds only without {} that a series had counted when it first appears. Give pages \
             saved from /metrics, which show whether those belong to this time.",
            counted(series.left_out.failures, "failure")
        )));
    }
    Some(Reading::Exact { value, requests })
}

/// A time divided by tokens is not a time for each request.
fn is_per_request(time: &MeanTime) -> bool {
    time.mean_ms.is_some() && !time.denominator.ends_with("tokens")
}

pub(super) fn latency(series: &MetricSeries, timed: Timed) -> Option<&MeanTime> {
    let kind = match timed {
        Timed::Latency => "request",
        Timed::Ttft => "first_token",
        Timed::TimePerToken => "time_per_token",
    };
    series.whole.latencies.iter().find(|time| time.kind == kind && is_per_request(time))
}

/// What the counters leave over is not what the spans do, and `other` is no one stage.
pub(super) fn stages(series: &MetricSeries) -> impl Iterator<Item = &MeanTime> {
    let vague = [StageKind::Unobserved.name(), StageKind::Other.name()];
    (series.whole.stages.iter())
        .filter(move |stage| is_per_request(stage) && !vague.contains(&stage.kind.as_str()))
}

pub(super) fn check(series: &MetricSeries, rules: &Rules) -> (CheckedGroup, Vec<Judged>) {
    let network = rules.network.unwrap_or(0);
    let untimed = || Reading::Unknown("These metrics do not time that; it needs traces.".into());
    let mut judged = Vec::new();
    for (&timed, limits) in &rules.times {
        let added = to_ms(timed.network_part(network));
        judged.extend(limits.iter().map(|limit| {
            let reading =
                latency(series, timed).map(|time| read_time(series, time, limit.statistic, added));
            Question::of_time(timed, limit).judge(reading.unwrap_or_else(untimed))
        }));
    }
    for (&rate, &most) in &rules.rates {
        let reading = match rate {
            Rate::Timeout => timeout_rate(series, rules.timeout.map(|own| own.value - network)),
            Rate::Error => read_error_rate(series, most.value),
            Rate::Fallback => None,
        };
        let uncounted =
            Reading::Unknown("These metrics do not count that; it needs traces.".into());
        judged.push(Question::of_rate(rate, most).judge(reading.unwrap_or(uncounted)));
    }
    let (mut parts, mut seen) = (Vec::new(), Vec::new());
    for rule in &rules.stages {
        let stage = select(series, rule);
        judged.extend(rule.limits.iter().map(|limit| {
            let reading = stage.map(|time| read_time(series, time, limit.statistic, 0.0));
            Question::of_stage(rule, limit, rules.total(limit.statistic))
                .judge(reading.unwrap_or_else(untimed))
        }));
        judged.extend(rule.max_share.map(|most| {
            let share = stage
                .and_then(|time| Some(Reading::Exact { value: time.share?, requests: time.count }));
            Question::of_share(rule, most).judge(share.unwrap_or_else(untimed))
        }));
        if stage.is_some() && !seen.contains(&stage) {
            parts.extend(&rule.limits);
            seen.push(stage);
        }
    }
    if !rules.stages.is_empty() {
        let reason = "Metrics have a fixed set of stages; a new one shows only in traces.";
        let (rule, title) = (unknown_stages::RULE, unknown_stages::TITLE);
        judged.push(stated(rule, title, LimitOutcome::NotChecked, reason.to_owned()));
    }
    let mut warnings = fit::warnings(rules, &parts, network);
    if series.since_start {
        warnings
            .push("One scrape: the figures cover all the time since the server started.".into());
    }
    warnings.extend(series.late_start_caveats().into_iter().flatten());
    let group = CheckedGroup {
        name: series.name.clone(),
        requests: requests(series),
        network_ms: to_ms(network),
        timeout_ms: rules.timeout.map(|timeout| to_ms(timeout.value)),
        warnings,
        ..CheckedGroup::default()
    };
    (group, judged)
}

/// In traces a model's stage may have the model's name before it.
fn select<'a>(series: &'a MetricSeries, rule: &StageRule) -> Option<&'a MeanTime> {
    let last_step = rule.selector.rsplit(" > ").next().unwrap_or_default();
    let name = last_step.strip_prefix(names(series)[1]).and_then(|rest| rest.strip_prefix(' '));
    let name = name.unwrap_or(&rule.selector).replace('_', " ");
    let kind = rule.kind().map(StageKind::name);
    let of_kind: Vec<_> = stages(series).filter(|stage| Some(&*stage.kind) == kind).collect();
    (stages(series).find(|stage| stage.name.replace('_', " ") == name))
        .or(of_kind.first().copied().filter(|_| of_kind.len() == 1))
}

fn read_time(series: &MetricSeries, time: &MeanTime, statistic: Statistic, added: f64) -> Reading {
    let (mean, requests) = (time.mean_ms.unwrap_or_default(), time.count);
    let Statistic::Percentile(at) = statistic else {
        return time.range_ms.map_or(
            Reading::Exact { value: mean + added, requests },
            |(low, high)| Reading::Between {
                low: low + added,
                high: high.map(|high| high + added),
                requests,
            },
        );
    };
    // A server's own estimate covers only its latest window, so it decides nothing.
    let from_buckets = series.quantiles.iter().find(|quantile| {
        quantile.name == time.name && quantile.percentile == at && quantile.bucket_ms.is_some()
    });
    // The requests at and beyond a percentile cannot together take more time than all did.
    let from_mean = highest_mean(time).filter(|_| at < 100.0).map(|mean| mean / (1.0 - at / 100.0));
    let high = [from_buckets.and_then(|own| own.high_ms), from_mean].into_iter().flatten();
    Reading::Between {
        low: from_buckets.map_or(0.0, |own| own.low_ms) + added,
        high: high.reduce(f64::min).map(|high| high + added),
        requests,
    }
}

fn highest_mean(time: &MeanTime) -> Option<f64> {
    time.range_ms.map_or(time.mean_ms, |(_, high)| high)
}

/// Any failure may have been a timeout, and the mean bounds how many successes were late.
fn timeout_rate(series: &MetricSeries, deadline: Option<Nanos>) -> Option<Reading> {
    let (requests, succeeded) = (requests(series)?, series.whole.requests? as f64);
    let (least_late, most_late) = match deadline.map(to_ms) {
        None => (0.0, 0.0),
        Some(deadline) => late_share(series, latency(series, Timed::Latency)?, deadline),
    };
    let share = |count: f64| count / requests as f64;
    Some(Reading::Between {
        low: share(least_late * succeeded),
        high: series.whole.failures.map(|failed| share(most_late * succeeded + failed as f64)),
        requests,
    })
}

/// The least and the most of the successful requests that can have taken longer than `deadline`.
fn late_share(series: &MetricSeries, time: &MeanTime, deadline: f64) -> (f64, f64) {
    if deadline <= 0.0 {
        return (1.0, 1.0);
    }
    let (mut least, mut most) =
        (0.0f64, highest_mean(time).map_or(1.0, |mean| (mean / deadline).min(1.0)));
    for quantile in &series.quantiles {
        let beyond = 1.0 - quantile.percentile / 100.0;
        if quantile.name != time.name || quantile.bucket_ms.is_none() {
            continue;
        } else if quantile.low_ms > deadline {
            least = least.max(beyond);
        } else if quantile.high_ms.is_some_and(|high| high <= deadline) {
            most = most.min(beyond);
        }
    }
    (least, most.max(least))
}
