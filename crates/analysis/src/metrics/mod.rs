//! Builds the report of `tailsight metrics`.

mod blocks;
mod caveats;
mod change;
mod gpus;
mod quantiles;
mod queueing;
mod series;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

pub use blocks::{ModelBlocks, by_model as blocks_by_model};
pub use series::Scope;
use tailsight_model::signals::{Counter, METRIC_LABEL, Signal};
use tailsight_model::time::to_ms;
use tailsight_model::{Nanos, Repairs, Sym, TimeSource};
use tailsight_report::number::{duration, list, timestamp};
use tailsight_report::{ContainerSummary, Flag, MetricSeries, Metrics, UnrecognisedTarget};

use crate::counters::{Track, figures};
use crate::{Error, Instant, Study};

/// Versions are never blended: a slow canary would vanish in the mean.
const MODEL_LABELS: &[&str] = &["model", "version"];
/// Each stands in for the others, since a scrape has no `pod` and a query's result may have none.
const PROCESS_LABELS: &[&str] = &["pod", "instance", "target"];
const MAX_EXAMPLES: usize = 3;

#[derive(Clone, Debug, Default)]
pub struct MetricsOptions {
    pub by: Vec<String>,
    /// Chosen to fit a screen if not given.
    pub interval: Option<Nanos>,
    pub from: Option<Instant>,
    pub to: Option<Instant>,
}

/// `amend` may change each series, with the tracks behind it at hand.
pub fn report(
    study: &Study,
    options: &MetricsOptions,
    amend: impl Fn(&mut MetricSeries, &Scope),
) -> Result<Metrics, Error> {
    let (from, to) = window(study, options)?;
    check_labels(study, &options.by)?;
    let mut series: Vec<MetricSeries> = Vec::new();
    let label_sets = |track: &Track| {
        labels(track, MODEL_LABELS.iter().copied().chain(options.by.iter().map(String::as_str)))
    };
    let scopes = scopes(study.counters.reported(), (from, to), label_sets);
    for (labels, scope) in &scopes {
        let is_same_model = |track: &Track| {
            MODEL_LABELS.iter().all(|key| track.label(key) == scope.tracks[0].label(key))
        };
        // Nothing says which pod a file of statistics came from.
        let is_only_one =
            scopes.iter().filter(|(_, other)| is_same_model(other.tracks[0])).count() == 1;
        let statistics: Vec<&Track> = (study.counters.tracks.iter())
            .filter(|track| track.is_duplicate && is_only_one && is_same_model(track))
            .collect();
        let strings = &study.recording.strings;
        let mut described =
            series::describe(scope, labels.clone(), &statistics, options.interval, strings);
        amend(&mut described, scope);
        series.push(described);
    }
    series.sort_by_key(|series| {
        let is_of_requests = series.labels.get(METRIC_LABEL).is_none_or(|it| names_requests(it));
        Reverse((
            is_of_requests,
            series.whole.requests,
            series.whole.request_ms().map(f64::to_bits),
        ))
    });
    let without_unit = without_unit(&study.recording.series.without_unit);
    if let Some(first) = series.first_mut() {
        first.caveats.extend(without_unit.clone());
    }
    let report = Metrics {
        schema: tailsight_report::SCHEMA_VERSION,
        input: study.input(&Repairs::default()),
        series,
        gpus: gpus::summarise(&study.recording, from, to),
        containers: containers(study, (from, to)),
        unrecognised: unrecognised(study),
    };
    let is_empty =
        report.series.is_empty() && report.gpus.is_empty() && report.containers.is_empty();
    match (report.unrecognised.first(), extent(study)) {
        _ if !is_empty => Ok(report),
        _ if let Some(message) = without_unit => Err(Error::UnknownMetrics { message }),
        (Some(unknown), _) => {
            let message = format!("{} {}", unknown.summary(), UnrecognisedTarget::REMEDY);
            Err(Error::UnknownMetrics { message })
        }
        _ if let Some(interval) = study.recording.coverage().scrape_interval => {
            Err(Error::NoScrapesKept { interval: duration(to_ms(interval)) })
        }
        (None, extent) => {
            let (first, last) = extent.unwrap_or_default();
            Err(Error::NoScrapes {
                start: timestamp(first),
                length: duration(to_ms(last.saturating_sub(first))),
            })
        }
    }
}

fn without_unit(names: &[String]) -> Option<String> {
    let mut names = Some(names.to_vec()).filter(|names| !names.is_empty())?;
    names.sort_by_key(|name| !names_requests(name));
    let more = names.split_off(names.len().min(MAX_EXAMPLES)).len();
    names.extend((more > 0).then(|| format!("{more} more")));
    Some(format!(
        "Left out for lack of a unit in the name: {}. Give one with {}.",
        list(&names),
        Flag::Unit
    ))
}

/// It only chooses which of a page's histograms come first.
fn names_requests(metric: &str) -> bool {
    let is_word = |word| ["request", "requests", "rq", "handling"].contains(&word);
    metric.split(['_', '.']).any(is_word) || metric.contains("server_duration")
}

/// Metrics alone, to hold against limits: with these percentiles, and without the stages of a model
/// that only calls others, which are not times that a request spent.
pub fn metrics_at(study: &Study, percentiles: &[f64]) -> Result<Option<Metrics>, Error> {
    let amend = |series: &mut MetricSeries, scope: &Scope| {
        let totals = scope.totals();
        series.quantiles = (scope.server().timers.iter())
            .flat_map(|timer| quantiles::at(percentiles, timer, &scope.tracks, &totals))
            .collect();
        if figures::is_pipeline(scope.server(), &totals) {
            series.whole.stages.clear();
        }
    };
    options_if_alone(study)?.map(|options| report(study, &options, amend)).transpose()
}

/// `None` unless the input has metrics and no requests.
pub fn options_if_alone(study: &Study) -> Result<Option<MetricsOptions>, Error> {
    if !study.groups().is_empty() || !study.recording.has_metrics() {
        return Ok(None);
    }
    let asked = &study.options;
    if !asked.conditions.is_empty() {
        return Err(Error::OnlyMetrics);
    }
    Ok(Some(MetricsOptions {
        by: asked.by.clone(),
        interval: None,
        from: asked.from,
        to: asked.to,
    }))
}

/// Those named by `keys`, and those that tell its pool from others.
pub(super) fn labels<'a>(
    track: &Track,
    keys: impl Iterator<Item = &'a str>,
) -> BTreeMap<String, String> {
    let value = |key: &str| {
        let stand_in = || PROCESS_LABELS.iter().find_map(|key| track.label(key));
        track.label(key).or_else(|| stand_in().filter(|_| PROCESS_LABELS.contains(&key)))
    };
    let label = |key: &str| Some((key.to_owned(), value(key)?.to_owned()));
    keys.filter_map(label)
        .chain(track.pool_labels.iter().map(String::as_str).filter_map(label))
        .collect()
}

/// Totals since a start are kept apart from increases, since they cover another time.
pub(super) fn scopes<'a>(
    tracks: impl Iterator<Item = &'a Track>,
    (from, to): (Nanos, Nanos),
    labels: impl Fn(&Track) -> BTreeMap<String, String>,
) -> Vec<(BTreeMap<String, String>, Scope<'a>)> {
    let mut members = BTreeMap::<_, Vec<&Track>>::new();
    for track in tracks {
        members
            .entry((labels(track), track.server.name, track.is_since_start()))
            .or_default()
            .push(track);
    }
    (members.into_iter().map(|((labels, ..), tracks)| (labels, Scope { tracks, from, to })))
        .filter(|(_, scope)| scope.steps().next().is_some())
        .collect()
}

pub(super) fn check_labels(study: &Study, by: &[String]) -> Result<(), Error> {
    let own = study.counters.reported().flat_map(|track| track.labels.keys().map(String::as_str));
    let known: BTreeSet<&str> = own.chain(PROCESS_LABELS.iter().copied()).collect();
    match by.iter().find(|name| !known.contains(name.as_str())) {
        Some(name) => Err(Error::UnknownLabel {
            name: name.clone(),
            known: known.into_iter().map(str::to_owned).collect(),
        }),
        None => Ok(()),
    }
}

/// The first and the last sample. A second view has a time of its own, which says nothing.
fn extent(study: &Study) -> Option<(Nanos, Nanos)> {
    let series = &study.recording.series;
    let has_history = series.all().iter().any(|own| own.points.len() > 1);
    let relevant = series.all().iter().filter(|own| own.points.len() > usize::from(has_history));
    let times =
        || relevant.clone().flat_map(|own| [own.points.first(), own.points.last()]).flatten();
    times().map(|point| point.time).min().zip(times().map(|point| point.time).max())
}

pub(super) fn window(study: &Study, options: &MetricsOptions) -> Result<(Nanos, Nanos), Error> {
    let untimed = study.counters.reported().find(|track| track.time_source == TimeSource::Unknown);
    let needs_times = options.from.is_some() || options.to.is_some() || options.interval.is_some();
    if let Some(track) = untimed.filter(|_| needs_times) {
        return Err(Error::UntimedScrapes {
            target: track.label("target").unwrap_or_default().to_owned(),
        });
    }
    let (first, last) = extent(study).unwrap_or_default();
    let resolve = |instant| match instant {
        Instant::Wall(time) => time,
        Instant::AfterFirst(offset) => first.saturating_add(offset),
        Instant::BeforeLast(offset) => last.saturating_sub(offset),
    };
    Ok((options.from.map_or(Nanos::MIN, resolve), options.to.map_or(Nanos::MAX, resolve)))
}

fn containers(study: &Study, window: (Nanos, Nanos)) -> Vec<ContainerSummary> {
    let all = || study.counters.tracks.iter().filter(|track| !track.serves_requests());
    // cAdvisor also reports each pod as a whole, without a container's name.
    let named_pods: BTreeSet<_> = all()
        .filter(|track| track.label("container").is_some())
        .map(|track| track.label("pod"))
        .collect();
    let own = all().filter(|track| {
        track.label("container").is_some() || !named_pods.contains(&track.label("pod"))
    });
    let name = |track: &Track| {
        let parts: Vec<_> =
            ["namespace", "pod", "container"].iter().filter_map(|key| track.label(key)).collect();
        let other =
            ["name", "id", "target"].iter().find_map(|key| track.label(key)).unwrap_or_default();
        BTreeMap::from([(
            String::new(),
            if parts.is_empty() { other.to_owned() } else { parts.join("/") },
        )])
    };
    let mut containers: Vec<ContainerSummary> = (scopes(own, window, name).into_iter())
        .map(|(name, scope)| {
            let totals = scope.totals();
            ContainerSummary {
                name: name.into_values().collect(),
                since_start: scope.tracks[0].is_since_start(),
                throttled_periods: totals.ratio(Counter::CpuThrottledPeriods, Counter::CpuPeriods),
                throttled_ms: totals.count(Counter::CpuThrottledMs),
            }
        })
        .filter(|container| container.throttled_periods.or(container.throttled_ms).is_some())
        .collect();
    containers.sort_by_key(|container| Reverse(container.throttled_periods.map(f64::to_bits)));
    containers
}

fn unrecognised(study: &Study) -> Vec<UnrecognisedTarget> {
    let (series, strings) = (&study.recording.series, &study.recording.strings);
    let understood =
        series.meanings.iter().filter(|(_, meaning)| meaning.signal != Signal::StartTime);
    let known: BTreeSet<Sym> = (understood.map(|(idx, _)| &series.all()[*idx]))
        .chain(series.all().iter().filter(|own| gpus::is_gpu_series(strings.get(own.key.name))))
        .map(|own| own.key.target)
        .collect();
    let describe = |target: &Sym| {
        let names: Vec<&str> = series
            .all()
            .iter()
            .filter(|own| own.key.target == *target)
            .map(|own| strings.get(own.key.name))
            .collect();
        let mut examples: Vec<String> = names.iter().map(|&name| name.to_owned()).collect();
        examples.dedup();
        // Every client library exports these, so they do not say which server this is.
        examples.sort_by_key(|name| {
            ["go_", "process_", "python_"].iter().any(|prefix| name.starts_with(prefix))
        });
        examples.truncate(MAX_EXAMPLES);
        UnrecognisedTarget {
            target: strings.get(*target).to_owned(),
            series: names.len() as u64,
            examples,
        }
    };
    series.targets.keys().filter(|target| !known.contains(target)).map(describe).collect()
}
