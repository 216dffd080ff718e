//! Findings, each linked to the requests and the chart that bear it out.

use super::{Html, prose, waterfall};
use crate::charts::GroupCharts;
use crate::text::findings::size;
use crate::text::outline;
use crate::{CauseId, Finding};

/// `group` is the id that the group's charts start theirs with.
pub fn finding(group: &str, finding: &Finding, charts: &GroupCharts) -> Html {
    let requests = format!("{group}-requests");
    let named = finding.examples.iter().chain(finding.culprits.iter().map(|one| &one.request));
    let mut drawn: Vec<usize> = Vec::new();
    for id in named {
        let nth = charts.examples.iter().position(|one| one.explanation.request.id == *id);
        drawn.extend(nth.filter(|nth| !drawn.contains(nth)));
    }
    let link = |&nth: &usize| {
        let label = waterfall::label(&charts.examples[nth].explanation.request);
        html!(r##"<a href="#{}">{}</a>"##, waterfall::anchor(&requests, nth), label)
    };
    let (chart, chart_name) = chart_for(finding.cause, charts);
    let links: Html = drawn.iter().map(link).collect();
    let evidence = html!(
        r##"<nav class="chips">{}<a href="#{}-{}">{}</a></nav>"##,
        links,
        group,
        chart,
        chart_name
    );

    let notes = outline::of_finding(finding);
    let Some((_, advice)) = notes.split_first() else {
        return Html::default();
    };
    html!(
        r##"<section class="card finding"><h2><a href="#{}">{} <small>{}</small></a></h2><p>{}</p>{}{}</section>"##,
        waterfall::anchor(&requests, drawn.first().copied().unwrap_or(0)),
        finding.cause.name().replace('_', " "),
        size(finding),
        finding.summary(),
        prose::blocks(advice),
        prose::note("See", evidence)
    )
}

fn chart_for(cause: CauseId, charts: &GroupCharts) -> (&'static str, &'static str) {
    use CauseId::*;
    match cause {
        Padding | BatchWindow if !charts.batches.is_empty() => ("batches", "batch composition"),
        Padding | LongInput if charts.by_length.is_some() => ("length", "input lengths"),
        Saturation | HeadOfLine | KvPreemption | GpuThrottle | CpuThrottle | ColdStart
        | IdleWakeup | GlobalPause | MemoryPressure | PoolWait
            if charts.over_time.is_some() =>
        {
            ("time", "latency over time")
        }
        _ => ("distributions", "each stage's distribution"),
    }
}
