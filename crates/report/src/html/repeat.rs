//! What someone needs in order to repeat a result.

use std::collections::BTreeSet;

use maud::html;

use super::markup::{MAX_NAME_CHARS, join, name, shortened, text};
use super::prose::{note, table_of};
use super::{Html, Invocation, card};
use crate::charts::{GroupCharts, OverTime};
use crate::number::{count, duration, figure, timestamp};
use crate::{Group, MetricSeries, Row, Timeline, Workers, shell_word};

pub fn section(invocation: &Invocation, details: Html) -> Html {
    let command = note("Command", html! { code { (text(&invocation.command)) } });
    let version = note("Version", html! { "tailsight " (env!("CARGO_PKG_VERSION")) });
    let content = html! { div.wide { (command) (version) (details) } };
    card("repeat", "To repeat this", "", content)
}

/// `arguments` are those with which `explain` finds this group's requests, if any would.
pub fn of_group(group: &Group, charts: &GroupCharts, arguments: Option<&str>) -> Html {
    let sample = charts.examples.first().map(|example| &example.explanation.request);
    let interval = match (&charts.over_time, group.recorded_ms) {
        (Some(OverTime { began_at: Some(start), length_ms, .. }), _) => {
            let end = start.saturating_add((length_ms * 1e6) as i64);
            format!("{} to {}", timestamp(*start), timestamp(end))
        }
        (_, Some(length)) => format!("{}, with no wall clock to date it", duration(length)),
        _ => "unknown".to_owned(),
    };
    html! {
        h3 { (name(&group.name)) }
        (note("Interval", html! { (interval) }))
        (join(labels(group, sample.map_or(&[], |sample| &sample.rows))))
        @if !group.workers.is_empty() { (note("Batching", settings(&group.workers))) }
        @if let Some(sample) = sample { (note("Sample trace", trace(sample, arguments))) }
    }
}

fn labels(group: &Group, rows: &[Row]) -> Option<Html> {
    let chosen =
        group.labels.iter().filter_map(|(key, value)| Some((key.as_str(), value.as_ref()?)));
    let service = group.service.iter().map(|service| ("service", service));
    let models = rows.iter().filter_map(|row| Some(("model", row.model.as_ref()?)));
    let all: BTreeSet<_> = chosen.chain(service).chain(models).collect();
    (!all.is_empty()).then(|| note("Labels", html! { (text(&pairs(all.into_iter()))) }))
}

fn pairs<'a>(labels: impl Iterator<Item = (&'a str, &'a String)>) -> String {
    labels.map(|(key, value)| format!("{key}={}", name(value))).collect::<Vec<_>>().join(", ")
}

fn settings(all: &[Workers]) -> Html {
    let row = |workers: &Workers| {
        let batches = workers.batches.as_ref();
        let largest = batches.and_then(|batches| batches.sizes.last()).map_or(1, |size| size.size);
        let fill = batches.and_then(|batches| batches.fill_ms).map(|fill| duration(fill.p50));
        let mean = figure(batches.map_or(1.0, |batches| batches.mean_size));
        (
            workers.stage.clone(),
            vec![count(workers.workers), count(largest), mean, fill.unwrap_or_default()],
        )
    };
    let headings =
        ["as seen in the traces", "at once", "largest batch", "mean batch", "p50 time to fill"];
    table_of(&headings, all.iter().map(row))
}

fn trace(sample: &Timeline, arguments: Option<&str>) -> Html {
    let line = |row: &Row| {
        let Row { name: span, depth, start_ms, end_ms, attributes, .. } = row;
        let fields = serde_json::json!({
            "name": shortened(span, MAX_NAME_CHARS), "depth": depth, "start_ms": start_ms,
            "end_ms": end_ms, "attributes": attributes,
        });
        text(&fields.to_string())
    };
    html! {
        @if let Some(arguments) = arguments {
            @let id = shell_word(&sample.id);
            code { "tailsight explain " (text(arguments)) " --request " (text(&id)) }
        }
        details {
            summary { "Its spans, from trace " (text(&sample.trace_id)) }
            pre { @for row in &sample.rows { (line(row)) "\n" } }
        }
    }
}

pub fn counters(series: &MetricSeries) -> Html {
    let whole = &series.whole;
    let interval = match whole.from.zip(whole.to) {
        Some((from, to)) => [from, to].map(|ms| timestamp((ms * 1e6) as i64)).join(" to "),
        None if series.since_start => "since the server started".to_owned(),
        None => "between scrapes of unknown time".to_owned(),
    };
    let counts = [
        ("requests", whole.requests),
        ("failures", whole.failures),
        ("input tokens", whole.input_tokens),
        ("output tokens", whole.output_tokens),
        ("preemptions", whole.preemptions),
        ("resets", Some(whole.resets)),
    ];
    let counts =
        counts.into_iter().filter_map(|(name, value)| Some((name.to_owned(), vec![count(value?)])));
    let times = whole.stages.iter().chain(&whole.latencies).filter_map(|time| {
        let sum = figure(time.mean_ms? * time.count as f64);
        Some((
            format!("{} (ms)", time.name),
            vec![sum, format!("{} {}", count(time.count), time.denominator)],
        ))
    });
    let labels = pairs(series.labels.iter().map(|(key, value)| (key.as_str(), value)));
    html! {
        h3 { "Counters of " (name(&series.name)) }
        (note("Interval", html! { (interval) }))
        @if !labels.is_empty() { (note("Labels", html! { (text(&labels)) })) }
        (note("Increases", table_of(&["counter", "increase", "over"], counts.chain(times))))
    }
}
