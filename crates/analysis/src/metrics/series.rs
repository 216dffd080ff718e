//! The report on one model.

use std::collections::{BTreeMap, BTreeSet};

use tailsight_model::signals::{Counter, Detail, METRIC_LABEL, Server, Signal};
use tailsight_model::time::SECOND;
use tailsight_model::{Nanos, Strings};
use tailsight_report::number::{duration, figure, percent};
use tailsight_report::recording_help::UNKNOWN_SERVER;
use tailsight_report::{BatchCost, FirstValues, MeanTime, MetricSeries, Period};

use super::{caveats, change, quantiles, queueing};
use crate::counters::{Age, Step, Totals, Track, figures};

/// What fits on a screen beside the means.
const DEFAULT_INTERVALS: Nanos = 12;
const ROUND_SECONDS: &[Nanos] =
    &[1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 43_200, 86_400];

/// The tracks of one series, and the time that was asked for.
pub struct Scope<'a> {
    /// Never empty, and all of one server.
    pub tracks: Vec<&'a Track>,
    pub from: Nanos,
    pub to: Nanos,
}

impl Scope<'_> {
    pub fn server(&self) -> &'static Server {
        self.tracks[0].server
    }

    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        let all = self.tracks.iter().flat_map(|track| &track.steps);
        all.filter(|step| (self.from..self.to).contains(&step.middle()))
    }

    pub fn totals(&self) -> Totals {
        Totals::between(&self.tracks, self.from, self.to)
    }

    /// Of the series of this age that begin midway.
    fn first_values(&self, age: Age, totals: &Totals) -> FirstValues {
        let sum = |signal| {
            let starts = self.tracks.iter().flat_map(|track| &track.late_starts);
            let own = starts.filter(|it| (it.0, it.1) == (signal, age)).map(|it| it.2);
            let in_range = own.filter(|it| (self.from..=self.to).contains(&it.time));
            figures::rounded(in_range.map(|it| it.value).sum())
        };
        FirstValues {
            requests: sum(totals.request_signal()),
            failures: sum(Signal::Counter(Counter::Failures)),
        }
    }
}

/// `statistics` are the tracks that count the same requests a second time.
pub fn describe(
    scope: &Scope,
    labels: BTreeMap<String, String>,
    statistics: &[&Track],
    interval: Option<Nanos>,
    strings: &Strings,
) -> MetricSeries {
    let (server, totals) = (scope.server(), scope.totals());
    let mut whole = figures::period(server, &totals);
    for time in whole.latencies.iter_mut().chain(&mut whole.stages) {
        let timer = server.timers.iter().find(|timer| timer.name == time.name);
        time.range_ms =
            timer.and_then(|it| quantiles::range_of_estimate(it, &scope.tracks, &totals));
    }
    let intervals = intervals(scope, interval);
    let reason = |(detail, failures): (Detail, f64)| match detail {
        Detail::Text(reason) if failures > 0.0 => {
            Some((strings.get(reason).to_owned(), figures::rounded(failures)))
        }
        _ => None,
    };
    let time_source = scope.tracks.iter().map(|track| track.time_source).max().unwrap_or_default();
    let mut series = MetricSeries {
        name: name(server, &labels),
        server: server.name.to_owned(),
        labels,
        time_source: time_source.name().to_owned(),
        since_start: scope.tracks[0].is_since_start(),
        verdict: match whole.request_ms().filter(|_| server.name == UNKNOWN_SERVER) {
            Some(mean) => format!("The mean of these times is {}.", duration(mean)),
            None => verdict(&whole, figures::is_pipeline(server, &totals)),
        },
        failure_reasons: totals
            .details(Signal::Counter(Counter::Failures))
            .filter_map(reason)
            .collect(),
        assumed_new: scope.first_values(Age::LikelyNew, &totals),
        left_out: scope.first_values(Age::MaybeOld, &totals),
        quantiles: server
            .timers
            .iter()
            .flat_map(|timer| quantiles::of_timer(timer, &scope.tracks, &totals))
            .collect(),
        change: change::find(&whole, &intervals),
        findings: Vec::new(),
        littles_law: queueing::littles_law(&totals, &whole),
        batches: match statistics {
            [] => batches(&totals),
            tracks => batches(&Totals::of(tracks)),
        },
        whole,
        intervals,
        caveats: Vec::new(),
        tracing: server.tracing.to_owned(),
    };
    series.verdict += &caveats::estimated_means(&series.whole).unwrap_or_default();
    series.caveats = caveats::of_series(&series, scope, &totals);
    series
}

pub fn name(server: &Server, labels: &BTreeMap<String, String>) -> String {
    let subject = if labels.contains_key(METRIC_LABEL) { METRIC_LABEL } else { "model" };
    let mut name = labels.get(subject).map_or(server.name, String::as_str).to_owned();
    if let Some(version) = labels.get("version") {
        name += &format!(" v{version}");
    }
    for (key, value) in
        labels.iter().filter(|(key, _)| ![subject, "version"].contains(&key.as_str()))
    {
        name += &format!(" [{key}={value}]");
    }
    name
}

fn verdict(whole: &Period, is_pipeline: bool) -> String {
    let Some(mean) = whole.request_ms().map(duration) else { return untimed_verdict(whole) };
    let mut shares: Vec<_> =
        whole.stages.iter().filter_map(|stage| Some((stage.share?, stage))).collect();
    shares.sort_by(|a, b| b.0.total_cmp(&a.0));
    let place = |stage: &MeanTime| match stage.kind.as_str() {
        "unobserved" => "unobserved".to_owned(),
        _ => format!("in {}", stage.name),
    };
    let rest = match shares[..] {
        _ if is_pipeline => {
            "Its time is spent in other models, which have their own figures".to_owned()
        }
        [(first, top), (second, next), ..] if second >= 0.25 => {
            format!(
                "{} of that is {}, and {} {}",
                percent(first),
                place(top),
                percent(second),
                place(next)
            )
        }
        [(first, top), ..] => format!("{} of that is {}", percent(first), place(top)),
        [] => "These metrics cannot split that into stages".to_owned(),
    };
    format!("The mean request takes {mean}. {rest}.")
}

fn untimed_verdict(whole: &Period) -> String {
    let is_stuck = [whole.queue_depth, whole.running].iter().flatten().any(|level| level.max > 0.0);
    match whole.requests {
        Some(0) if whole.failures > Some(0) => {
            return "Every request that ended failed.".to_owned();
        }
        Some(0) if is_stuck => {
            return "No request finished, though some were waiting or running.".to_owned();
        }
        Some(0) => return "No request finished in this time.".to_owned(),
        _ => {}
    }
    let mut verdict = "These metrics do not time whole requests.".to_owned();
    if let Some(waiting) = whole.queue_depth.filter(|depth| depth.mean >= 1.0) {
        verdict += &format!(" There is a queue, of {} on average.", figure(waiting.mean));
    }
    for stage in &whole.stages {
        if let Some(mean) = stage.mean_ms.map(duration) {
            verdict += &format!(" The mean {} takes {mean} of {}.", stage.unit(), stage.name);
        }
    }
    verdict
}

/// Each step goes whole to the interval that holds its middle, so counts stay exact.
fn intervals(scope: &Scope, length: Option<Nanos>) -> Vec<Period> {
    let Some(start) = scope.steps().filter_map(|step| step.from).min() else { return Vec::new() };
    let places = |length: Nanos| -> BTreeSet<Nanos> {
        scope.steps().map(|step| step.middle().saturating_sub(start) / length).collect()
    };
    let length = length.unwrap_or_else(|| {
        // Pods scraped at different instants must all be in each interval.
        let mut steps: Vec<Nanos> = scope.steps().map(Step::length).collect();
        steps.sort_unstable();
        let usual = steps[steps.len() / 2];
        let end = scope.steps().map(|step| step.to).max().unwrap_or(start);
        let round = ROUND_SECONDS.iter().map(|seconds| seconds * SECOND);
        (round.filter(|length| *length >= usual - usual / 10))
            .find(|&length| places(length).len() as Nanos <= DEFAULT_INTERVALS)
            .unwrap_or((end.saturating_sub(start) / DEFAULT_INTERVALS).max(usual))
    });
    let period = |nth: Nanos| {
        let from = start.saturating_add(nth.saturating_mul(length));
        let totals = Totals::between(
            &scope.tracks,
            from.max(scope.from),
            from.saturating_add(length).min(scope.to),
        );
        figures::period(scope.server(), &totals)
    };
    places(length).into_iter().map(period).collect()
}

fn batches(totals: &Totals) -> Vec<BatchCost> {
    let times: BTreeMap<_, _> = totals.details(Signal::Counter(Counter::BatchTimeOfSize)).collect();
    (totals.details(Signal::Counter(Counter::BatchesOfSize)).filter(|(_, runs)| *runs > 0.0))
        .filter_map(|(size, runs)| {
            let mean_ms = times.get(&size)? / runs;
            Some(BatchCost {
                size: figures::rounded(size.number()?),
                executions: figures::rounded(runs),
                mean_ms,
            })
        })
        .collect()
}
