//! A budget that a healthy run, and an honest rerun of it, keep to.

use tailsight_analysis::path::StageId;
use tailsight_analysis::stats::Distribution;
use tailsight_analysis::{Error, Study};
use tailsight_model::time::{MILLISECOND, Unit};
use tailsight_model::{Nanos, StageKind, TimeClass};
use tailsight_report::{MeanTime, MetricSeries};

use super::measured::{Measured, all_groups};
use super::{
    Budget, GroupRules, Limit, Rate, Rules, Setting, StageRule, Statistic, Timed, on_metrics,
};

/// A rerun on a machine that was 14% slower moved p99 by 37%. Waits grow faster than the work does.
const MARGIN: f64 = 1.5;
const WAITING_MARGIN: f64 = 2.0;
/// One scheduling delay multiplies a small stage. So each may grow by this share of the request.
const SLACK_SHARE: f64 = 0.05;
const MIN_SLACK: Nanos = MILLISECOND;
const MIN_TAIL_SLACK: Nanos = 5 * MILLISECOND;
/// Each percentile, the requests that put ten beyond it, and the higher one that its limit is made
/// from: where a few requests are much slower, a rerun may have a few more of them.
const TAILS: [(f64, u64, f64); 3] = [(99.0, 1000, 0.995), (95.0, 200, 0.975), (90.0, 100, 0.95)];
const MEDIAN: (f64, u64, f64) = (50.0, 1, 0.6);
/// A stage in fewer requests is listed without limits, since a rerun may lack it.
const MIN_STAGE_REQUESTS: u64 = 20;
const MIN_RATE: f64 = 0.01;

pub fn propose_budget(study: &Study) -> Result<Budget, Error> {
    let entry = |name: &str, rules| GroupRules { name: proposed(name.to_owned()), rules };
    let groups: Vec<GroupRules> = match on_metrics::read(study, &Budget::default())? {
        Some(metrics) => {
            metrics.series.iter().map(|own| entry(&own.name, of_metrics(own))).collect()
        }
        None => {
            all_groups(study).map(|mut own| entry(own.names()[0], of_requests(&mut own))).collect()
        }
    };
    let groups: Vec<_> = groups.into_iter().filter(|group| !group.rules.is_empty()).collect();
    if groups.is_empty() {
        return Err(Error::NothingToBudget);
    }
    Ok(Budget { for_all: Rules::default(), groups })
}

fn of_requests(measured: &mut Measured) -> Rules {
    let mut rules = Rules::default();
    for timed in Timed::ALL {
        let times = measured.times(timed, 0);
        if times.count() > 0 {
            // With a mean, the same budget also decides something on metrics alone.
            let mean = Unit::Milliseconds.times(times.summary().mean).unwrap_or(0);
            let mean = limit(Statistic::Mean, mean, MARGIN, mean);
            rules.times.insert(timed, [vec![mean], limits(&times, MARGIN, &times)].concat());
        }
    }
    for rate in Rate::ALL {
        let seen = measured.rate(rate, Nanos::MAX);
        rules.rates.extend(seen.map(|seen| (rate, rate_limit(seen, measured.calls.len() as u64))));
    }
    let latency = measured.times(Timed::Latency, 0);
    let spans: Vec<StageId> = measured.stages().filter(|&stage| !measured.is_gap(stage)).collect();
    for &stage in &spans {
        let (times, kind) = (measured.durations(&[stage]), measured.profile.catalog()[stage].kind);
        let is_common = times.count() >= MIN_STAGE_REQUESTS.min(latency.count());
        let selector = measured.labels[stage.index()].id.clone();
        // Spans that differ only in blanks around their names have one id.
        if rules.stages.iter().all(|rule| rule.selector != selector) {
            let limits =
                if is_common { limits(&times, margin(kind), &latency) } else { Vec::new() };
            // Such as a retry or a refusal, whose absence is good news.
            let is_optional = is_common && 2 * times.count() < measured.profile.len() as u64;
            rules.stages.push(StageRule { selector, limits, is_optional, max_share: None });
        }
    }
    if !spans.is_empty() {
        let rule = StageRule::of_kind(StageKind::Unobserved.name());
        let times = measured.durations(&measured.select(&rule));
        let is_common = times.count() >= latency.count().div_ceil(2);
        let limits = if is_common { limits(&times, WAITING_MARGIN, &latency) } else { Vec::new() };
        rules.stages.push(StageRule { limits, ..rule });
    }
    rules
}

/// Means, which are all that every server's metrics decide.
fn of_metrics(series: &MetricSeries) -> Rules {
    let mut rules = Rules::default();
    let mean = |time: &MeanTime| time.mean_ms.and_then(|ms| Unit::Milliseconds.times(ms));
    let whole = on_metrics::latency(series, Timed::Latency).and_then(mean).unwrap_or(0);
    for timed in Timed::ALL {
        let seen = on_metrics::latency(series, timed).and_then(mean);
        let limit = seen.map(|seen| limit(Statistic::Mean, seen, MARGIN, seen));
        rules.times.extend(limit.map(|limit| (timed, vec![limit])));
    }
    if let Some((seen, requests)) = on_metrics::error_rate(series).zip(on_metrics::requests(series))
    {
        rules.rates.insert(Rate::Error, rate_limit(seen, requests));
    }
    for stage in on_metrics::stages(series) {
        let margin = StageKind::from_name(&stage.kind).map_or(MARGIN, margin);
        let limits =
            Vec::from_iter(mean(stage).map(|own| limit(Statistic::Mean, own, margin, whole)));
        let rule = StageRule { limits, ..StageRule::of_kind(&stage.kind) };
        if rules.stages.iter().all(|other| other.selector != rule.selector) {
            rules.stages.push(rule);
        }
    }
    rules
}

fn margin(kind: StageKind) -> f64 {
    if kind.class() == TimeClass::Waiting { WAITING_MARGIN } else { MARGIN }
}

/// The median, and the highest percentile that this many requests support.
fn limits(times: &Distribution, margin: f64, whole: &Distribution) -> Vec<Limit> {
    let tail = TAILS.into_iter().find(|&(_, needed, _)| times.count() >= needed);
    ([MEDIAN].into_iter().chain(tail))
        .map(|(at, _, from)| {
            limit(Statistic::Percentile(at), times.quantile(from), margin, whole.quantile(from))
        })
        .collect()
}

fn limit(statistic: Statistic, seen: Nanos, margin: f64, whole: Nanos) -> Limit {
    let is_tail = matches!(statistic, Statistic::Percentile(at) if at > MEDIAN.0);
    let least = if is_tail { MIN_TAIL_SLACK } else { MIN_SLACK };
    let slack = (SLACK_SHARE * whole as f64).max(least as f64);
    let most = rounded_up((seen as f64 * margin).max(seen as f64 + slack));
    Limit { statistic, most: proposed(most as Nanos) }
}

/// Twice what was seen; and where some were, room for two more requests.
fn rate_limit(seen: f64, requests: u64) -> Setting<f64> {
    let room = if seen > 0.0 { 2.0 / requests as f64 } else { 0.0 };
    let percent = (100.0 * (2.0 * seen + room).max(MIN_RATE)).ceil();
    // Were it 100%, a run in which every request fails would pass.
    proposed(percent.min((100.0 * seen.midpoint(1.0)).ceil()) / 100.0)
}

/// To two significant digits.
fn rounded_up(value: f64) -> f64 {
    let step = 10f64.powi(value.log10().floor() as i32 - 1);
    (value / step).ceil() * step
}

/// It has no line until it is written.
fn proposed<T>(value: T) -> Setting<T> {
    Setting { value, line: 0 }
}
