//! Checks traces against counters, which see every request: how many were traced, and whether
//! those are like the rest.
//!
//! The comparison is by model and over the whole recording, since counters know nothing of groups
//! and filters. A group gets the check of the outermost model in its requests.

use foldhash::HashSet;
use tailsight_model::signals::{Counter, Server, Timer, Timing};
use tailsight_model::time::to_ms;
use tailsight_model::{SpanIdx, StageKind};
use tailsight_report::number::{count, duration, fine_percent};
use tailsight_report::{ComparedMean, CounterCheck};

use super::alignment::{Alignment, Fit};
use super::calls::{self, Call, descendants};
use super::reweighting::Reweighting;
use super::{Totals, Track, View, figures};
use crate::traces::{Request, Traces};

pub(crate) const FAVOURED_SLOW: &str = "favoured_slow";
pub(crate) const LOST_SLOW: &str = "lost_slow";

/// Counts this close are the same requests, give or take those in flight at a scrape.
const COMPLETE_SHARE: f64 = 0.97;
/// A sample's mean is off if it differs by this share, by this many standard errors, and by this
/// share of the whole request.
const BIAS_SHARE: f64 = 0.15;
const BIAS_ERRORS: f64 = 3.5;
const BIAS_SHARE_OF_REQUEST: f64 = 0.05;
/// A smaller sample's standard error is itself a guess.
const MIN_SAMPLE: usize = 20;

/// For each model, its traced calls and how they compare with its counters.
pub(crate) struct Comparisons(Vec<(HashSet<SpanIdx>, Comparison)>);

pub(crate) struct Comparison {
    pub check: CounterCheck,
    /// If the sample favours slow requests, and has no weights of its own.
    pub reweighting: Option<Reweighting>,
}

impl Comparisons {
    pub(crate) fn new(traces: &Traces, counters: &View) -> Comparisons {
        let compared = |(tracks, calls): (Vec<&Track>, Vec<Call>)| {
            let check = compare(traces, &tracks, &calls)?;
            Some((calls.iter().map(|call| call.span).collect(), check))
        };
        Comparisons(calls::by_model(traces, counters).into_iter().filter_map(compared).collect())
    }

    pub(crate) fn of(&self, traces: &Traces, requests: &[Request]) -> Option<&Comparison> {
        self.0.first()?;
        let check_of =
            |span| self.0.iter().find(|(calls, _)| calls.contains(&span)).map(|it| &it.1);
        requests.iter().find_map(|it| descendants(traces, it.root).into_iter().find_map(check_of))
    }
}

fn compare(traces: &Traces, tracks: &[&Track], calls: &[Call]) -> Option<Comparison> {
    let server = tracks[0].server;
    let (succeeded, failed): (Vec<&Call>, Vec<&Call>) =
        calls.iter().partition(|call| call.has_succeeded);
    let aligned = Alignment::new(tracks, &succeeded)?;
    let (means, biased) = compare_means(traces, server, &aligned);
    let mut check = CounterCheck {
        name: tracks[0].label("model").unwrap_or(server.name).to_owned(),
        traced: figures::rounded(calls::counted_as(&aligned.calls)),
        counted: figures::rounded(aligned.totals.requests()?),
        traced_share: aligned.share,
        verdict: String::new(),
        means,
        summary: String::new(),
    };
    let (verdict, judgement) = judge(&check, &aligned, biased.as_ref());
    let may_lack_aborted = verdict == "complete" && server.omits_aborted;
    check.verdict = if may_lack_aborted { "finished_only" } else { verdict }.to_owned();
    check.summary = sampling_rate(&check, aligned.fit) + &judgement;
    if may_lack_aborted {
        check.summary +=
            " Neither has a request whose client gave up, so the worst may be missing.";
    }
    let counted_failures = Totals::of(tracks).count(Counter::Failures).map(figures::rounded);
    if let (Some(seen), Some(why)) = (counted_failures, server.uncounted_failures)
        && failed.len() as u64 > seen
        && aligned.fit != Fit::Different
    {
        let [traced, seen] = [failed.len() as u64, seen].map(count);
        check.summary +=
            &format!(" The traces show {traced} failed and the counters {seen}: {why}");
    }
    let reweighting = biased.filter(|_| verdict == FAVOURED_SLOW).and_then(|mean| {
        let timer = server.timers.iter().find(|timer| timer.name == mean.name)?;
        let timed = aligned.calls.iter().filter(|call| call.weight == 1.0).filter_map(|call| {
            let latency = traces.recording.spans.duration(traces.root_of(call.span));
            Some((latency, traced_time(traces, server, timer, call)?))
        });
        let timed = Some(Vec::from_iter(timed)).filter(|it| it.len() == aligned.calls.len())?;
        Reweighting::to_match(timed, aligned.share?, mean.counted_ms)
    });
    Some(Comparison { check, reweighting })
}

/// The means that both have, and the one that is furthest off, if any is.
fn compare_means(
    traces: &Traces,
    server: &Server,
    aligned: &Alignment,
) -> (Vec<ComparedMean>, Option<ComparedMean>) {
    let Alignment { totals, calls, .. } = aligned;
    // The stages of several inputs overlap in a trace, and are separate or averaged in counters.
    if figures::is_pipeline(server, totals) || calls.iter().any(|call| call.has_several_inputs) {
        return (Vec::new(), None);
    }
    let request_ms = figures::mean_ms(server, totals, Timing::Request).unwrap_or(0.0);
    // A cache hit's few microseconds of queue are in the counters, and in no trace.
    let is_diluted = |timer: &&Timer| {
        timer.timing == Timing::Stage(StageKind::Queue)
            && totals.count(Counter::CacheHits) > Some(0.0)
    };
    let mut means = Vec::new();
    let mut biased = Vec::new();
    for timer in server.timers.iter().filter(|timer| !is_diluted(timer)) {
        let both = traced_mean(traces, server, timer, calls).zip(totals.mean_ms(timer));
        let Some(((traced_ms, error), counted_ms)) = both else { continue };
        let mean = ComparedMean { name: timer.name.to_owned(), traced_ms, counted_ms };
        let gap = (traced_ms - counted_ms).abs();
        let least = (BIAS_SHARE * counted_ms)
            .max(BIAS_ERRORS * error)
            .max(BIAS_SHARE_OF_REQUEST * request_ms);
        biased.extend((gap > least).then(|| (gap, mean.clone())));
        means.push(mean);
    }
    (means, biased.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, mean)| mean))
}

fn sampling_rate(check: &CounterCheck, fit: Fit) -> String {
    let (name, traced, counted) = (&check.name, count(check.traced), count(check.counted));
    let counts = format!(
        "The traces hold {traced} of the {counted} successful requests that the counters saw for {name}"
    );
    match (check.traced_share.map(fine_percent), fit) {
        (Some(share), Fit::Same) => format!("{counts} ({share})."),
        (Some(share), Fit::Assumed) => {
            format!("{counts}: {share}, if both cover the same time, as their lengths suggest.")
        }
        (Some(share), Fit::Different) => format!(
            "Traces and scrapes cover different times. Going by their rates, about {share} of the requests to {name} were traced."
        ),
        (None, _) => format!(
            "The traces hold {traced} successful requests to {name} and the counters {counted}, but not for the same time or pods, so the sampling rate is unknown."
        ),
    }
}

fn judge(
    check: &CounterCheck,
    aligned: &Alignment,
    biased: Option<&ComparedMean>,
) -> (&'static str, String) {
    let is_lined_up = aligned.fit != Fit::Different;
    let is_complete = aligned.fit == Fit::Same && check.traced_share >= Some(COMPLETE_SHARE);
    let (verdict, words) = match biased {
        None if is_complete && check.means.is_empty() => ("complete", ""),
        None if is_complete => ("complete", " Their means agree."),
        _ if check.means.is_empty() || aligned.calls.len() < MIN_SAMPLE => {
            return ("cannot_tell", " Whether they are like the rest cannot be told.".to_owned());
        }
        None if is_lined_up => {
            ("representative", " Their means agree, which does not vouch for the far tail.")
        }
        None => ("cannot_tell", " Their means are alike."),
        Some(_) if !is_lined_up => {
            ("cannot_tell", " Either the sample is biased or the load differed:")
        }
        Some(mean) if mean.traced_ms < mean.counted_ms => (
            LOST_SLOW,
            " The sample has lost slow requests, by chance or by its sampler, so the real tail is worse than shown:",
        ),
        Some(_) => (FAVOURED_SLOW, " The sample favours slow requests:"),
    };
    let evidence = biased.map_or(String::new(), |mean| {
        let [traced, counted] = [mean.traced_ms, mean.counted_ms].map(duration);
        format!(" {} averages {traced} in the traces and {counted} in the counters.", mean.name)
    });
    (verdict, format!("{words}{evidence}"))
}

/// The weighted mean of what the traces have for a timer, and its standard error.
fn traced_mean(
    traces: &Traces,
    server: &Server,
    timer: &Timer,
    calls: &[&Call],
) -> Option<(f64, f64)> {
    let time = |call| traced_time(traces, server, timer, call);
    let times: Vec<(f64, f64)> =
        calls.iter().filter_map(|call| Some((time(call)?, call.weight))).collect();
    let weight = times.iter().map(|(_, weight)| *weight).reduce(|a, b| a + b)?;
    let mean = times.iter().map(|(time, weight)| time * weight).sum::<f64>() / weight;
    let squares: f64 = times.iter().map(|(time, weight)| ((time - mean) * weight).powi(2)).sum();
    Some((mean, squares.sqrt() / weight))
}

fn traced_time(traces: &Traces, server: &Server, timer: &Timer, call: &Call) -> Option<f64> {
    let spans = &traces.recording.spans;
    let length = |span: SpanIdx| to_ms(spans.end[span as usize] - spans.start[span as usize]);
    match timer.timing {
        Timing::Request if !server.request_spans.is_empty() => Some(length(call.span)),
        Timing::Stage(kind) => {
            // The name too, since a trace may have other waits that the counter leaves out.
            let is_it = |child: &&SpanIdx| {
                spans.role(**child).is_some_and(|role| role.kind == Some(kind))
                    && traces.recording.name_of(**child).ends_with(timer.name)
            };
            traces
                .forest
                .children(call.span)
                .iter()
                .filter(is_it)
                .map(|&child| length(child))
                .reduce(|a, b| a + b)
        }
        _ => None,
    }
}
