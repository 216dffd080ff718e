//! Checks traces against counters, which see every request: how many were traced, and whether
//! those are like the rest.
//!
//! The comparison is by model and over the whole recording, since counters know nothing of groups
//! and filters. A group gets the check of the outermost model in its requests.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use tailsight_model::signals::{Server, Timer, Timing};
use tailsight_model::time::to_ms;
use tailsight_model::{Clock, Nanos, SpanIdx, Status};
use tailsight_report::number::{count, duration, fine_percent};
use tailsight_report::{ComparedMean, CounterCheck};

use super::alignment::{Alignment, Fit};
use super::{Track, figures};
use crate::Study;
use crate::requests::{Group, Request};

/// Counts this close are the same requests, give or take those in flight at a scrape.
const COMPLETE_SHARE: f64 = 0.97;
/// A sample's mean is off if it differs by this share, by this many standard errors, and by this
/// share of the whole request.
const BIAS_SHARE: f64 = 0.15;
const BIAS_ERRORS: f64 = 3.5;
const BIAS_SHARE_OF_REQUEST: f64 = 0.05;
/// A smaller sample's standard error is itself a guess.
const MIN_SAMPLE: usize = 20;

/// The traced calls of one model, set against its counters.
pub(super) struct Sample {
    spans: HashSet<SpanIdx>,
    check: CounterCheck,
}

/// One traced call of a model.
pub(super) struct Call {
    span: SpanIdx,
    weight: f64,
    has_succeeded: bool,
    pub clock: Clock,
    pub end: Nanos,
}

/// `None` if no metrics are known to count this group's requests. `traced_share` in the result is
/// the share of them that the traces hold.
pub(crate) fn check_against_counters<'a>(
    study: &'a Study,
    group: &Group,
) -> Option<&'a CounterCheck> {
    let samples = study.metrics.samples.get_or_init(|| samples(study));
    if samples.is_empty() {
        return None;
    }
    group.requests.iter().find_map(|request| {
        let sample_of = |span| samples.iter().find(|sample| sample.spans.contains(&span));
        descendants(study, request.root).into_iter().find_map(sample_of).map(|sample| &sample.check)
    })
}

/// The span itself, and then the outermost first.
fn descendants(study: &Study, root: SpanIdx) -> Vec<SpanIdx> {
    let (mut all, mut next) = (vec![root], 0);
    while let Some(&span) = all.get(next) {
        all.extend(study.forest.children(span));
        next += 1;
    }
    all
}

fn samples(study: &Study) -> Vec<Sample> {
    let mut models = BTreeMap::<_, Vec<&Track>>::new();
    for track in study.metrics.models() {
        models.entry((track.server.name, track.label("model"))).or_default().push(track);
    }
    if models.is_empty() {
        return Vec::new();
    }
    let models: Vec<Vec<&Track>> = models.into_values().collect();
    let mut calls: Vec<Vec<Call>> = models.iter().map(|_| Vec::new()).collect();
    let (recording, spans) = (&study.recording, &study.recording.spans);
    let mut owners = HashMap::default();
    for root in spans.indices().filter(|&span| study.forest.is_root(span)) {
        let request = Request::new(study, root);
        for span in descendants(study, root) {
            let model = spans
                .first_attribute(span, &study.keys.model)
                .map(|model| model.text(&recording.strings));
            let name = recording.strings.get(study.names.folded(spans.name[span as usize]));
            let is_call = |server: &Server| match server.request_spans {
                [] => model.as_deref() == Some(name) && spans.role(span).is_some(),
                names => {
                    name.split(' ').any(|word| names.contains(&word)) && is_served(study, span)
                }
            };
            let find = || owner(&models, is_call, model.as_deref());
            let key = (name, model.clone(), spans.role(span).is_some(), is_served(study, span));
            let Some(idx) = *owners.entry(key).or_insert_with(find) else { continue };
            let (clock, end) = (recording.resource_of(span).clock, spans.end[span as usize]);
            let has_succeeded = request.status == Status::Ok;
            calls[idx].push(Call { span, weight: request.weight, has_succeeded, clock, end });
        }
    }
    let sample = |(tracks, calls): (&Vec<&Track>, &Vec<Call>)| {
        Some(Sample {
            check: compare(study, tracks, calls)?,
            spans: calls.iter().map(|call| call.span).collect(),
        })
    };
    models.iter().zip(&calls).filter_map(sample).collect()
}

/// Whether a dialect made stages inside the span, which a client's span of the same name lacks.
fn is_served(study: &Study, span: SpanIdx) -> bool {
    let spans = &study.recording.spans;
    spans.kind[span as usize] != tailsight_model::SpanKind::Client
        && study.forest.children(span).iter().any(|&child| spans.role(child).is_some())
}

/// A span that names no model belongs to its server's only one.
fn owner(
    models: &[Vec<&Track>],
    is_call: impl Fn(&Server) -> bool,
    model: Option<&str>,
) -> Option<usize> {
    let fits = |tracks: &Vec<&Track>| {
        is_call(tracks[0].server) && model.zip(tracks[0].label("model")).is_none_or(|(a, b)| a == b)
    };
    let mut fitting = (0..models.len()).filter(|&idx| fits(&models[idx]));
    fitting.next().filter(|_| fitting.next().is_none())
}

fn compare(study: &Study, tracks: &[&Track], calls: &[Call]) -> Option<CounterCheck> {
    let server = tracks[0].server;
    let succeeded: Vec<&Call> = calls.iter().filter(|call| call.has_succeeded).collect();
    let Alignment { totals, calls: compared, share, fit } = Alignment::new(tracks, &succeeded)?;
    let (traced, counted) = (compared.len() as u64, figures::rounded(totals.requests()?));
    let request_ms = figures::mean_ms(server, &totals, Timing::Request).unwrap_or(0.0);
    let mut means = Vec::new();
    let mut worst: Option<(f64, ComparedMean)> = None;
    for timer in server.timers.iter().filter(|_| !figures::is_pipeline(server, &totals)) {
        // A cache hit's few microseconds of queue are in the counters, and in no trace.
        let is_diluted = timer.timing == Timing::Stage(tailsight_model::StageKind::Queue)
            && totals.count(tailsight_model::signals::Counter::CacheHits) > Some(0.0);
        let Some((traced_ms, error)) = traced_mean(study, server, timer, &compared) else {
            continue;
        };
        let Some(counted_ms) = totals.mean_ms(timer).filter(|_| !is_diluted) else { continue };
        let mean = ComparedMean { name: timer.name.to_owned(), traced_ms, counted_ms };
        let gap = (traced_ms - counted_ms).abs();
        let least = (BIAS_SHARE * counted_ms)
            .max(BIAS_ERRORS * error)
            .max(BIAS_SHARE_OF_REQUEST * request_ms);
        if gap > least && worst.as_ref().is_none_or(|(known, _)| gap > *known) {
            worst = Some((gap, mean.clone()));
        }
        means.push(mean);
    }

    let name = tracks[0].label("model").unwrap_or(server.name);
    let counts = format!(
        "The traces hold {} of the {} successful requests that the counters saw for {name}",
        count(traced),
        count(counted)
    );
    let rate = match (share, fit) {
        (Some(share), Fit::Same) => format!("{counts} ({}).", fine_percent(share)),
        (Some(share), Fit::Assumed) => format!(
            "{counts}: {}, if both cover the same time, as their lengths suggest.",
            fine_percent(share)
        ),
        (Some(share), _) => format!(
            "Traces and scrapes cover different times. Going by their rates, about {} of the requests to {name} were traced.",
            fine_percent(share)
        ),
        (None, _) => format!(
            "The traces hold {} successful requests to {name} and the counters {}, but not for the same time, so the sampling rate is unknown.",
            count(traced),
            count(counted)
        ),
    };
    let is_complete = fit != Fit::Different && share >= Some(COMPLETE_SHARE);
    let (verdict, words) = match &worst {
        None if is_complete => (
            "complete",
            format!("{counts}{}.", if means.is_empty() { "" } else { ", and their means agree" }),
        ),
        _ if means.is_empty() || compared.len() < MIN_SAMPLE => {
            ("cannot_tell", format!("{rate} Whether they are like the rest cannot be told."))
        }
        None if fit == Fit::Different => ("cannot_tell", format!("{rate} Their means are alike.")),
        None => (
            "representative",
            format!(
                "{rate} Their means agree with the counters', which cannot vouch for the far tail."
            ),
        ),
        Some((_, mean)) => {
            let (verdict, meaning) = match mean.traced_ms < mean.counted_ms {
                _ if fit == Fit::Different => {
                    ("cannot_tell", "Either the sample is biased or the load differed")
                }
                true => (
                    "lost_slow",
                    "The sample has lost slow requests, by chance or by its sampler, so the real tail is worse than shown",
                ),
                false => (
                    "favoured_slow",
                    "The sample favours slow requests, so these percentiles are too high",
                ),
            };
            let means = format!(
                "{} averages {} in the traces and {} in the counters",
                mean.name,
                duration(mean.traced_ms),
                duration(mean.counted_ms)
            );
            (verdict, format!("{rate} {meaning}: {means}."))
        }
    };
    let failed = (calls.len() - succeeded.len()) as u64;
    let counted_failures =
        totals.count(tailsight_model::signals::Counter::Failures).map(figures::rounded);
    let failures = match (counted_failures, server.uncounted_failures) {
        (Some(seen), Some(why)) if failed > seen && fit != Fit::Different => {
            format!(
                " The traces show {} failures and the counters {}: {why}",
                count(failed),
                count(seen)
            )
        }
        _ => String::new(),
    };
    Some(CounterCheck {
        name: name.to_owned(),
        traced,
        counted,
        traced_share: share,
        verdict: verdict.to_owned(),
        means,
        summary: words + &failures,
    })
}

/// The weighted mean of what the traces have for a timer, and its standard error.
fn traced_mean(
    study: &Study,
    server: &Server,
    timer: &Timer,
    calls: &[&Call],
) -> Option<(f64, f64)> {
    let spans = &study.recording.spans;
    let length = |span: SpanIdx| to_ms(spans.end[span as usize] - spans.start[span as usize]);
    let time = |call: &Call| match timer.timing {
        Timing::Request if !server.request_spans.is_empty() => Some(length(call.span)),
        Timing::Stage(kind) => {
            let is_it =
                |child: &&SpanIdx| spans.role(**child).is_some_and(|role| role.kind == Some(kind));
            study
                .forest
                .children(call.span)
                .iter()
                .filter(is_it)
                .map(|&child| length(child))
                .reduce(|a, b| a + b)
        }
        _ => None,
    };
    let times: Vec<(f64, f64)> =
        calls.iter().filter_map(|call| Some((time(call)?, call.weight))).collect();
    let weight = times.iter().map(|(_, weight)| *weight).reduce(|a, b| a + b)?;
    let mean = times.iter().map(|(time, weight)| time * weight).sum::<f64>() / weight;
    let squares: f64 = times.iter().map(|(time, weight)| ((time - mean) * weight).powi(2)).sum();
    Some((mean, squares.sqrt() / weight))
}
