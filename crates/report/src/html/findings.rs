//! Findings, each linked to the requests and the chart that bear it out.

use maud::html;

use super::markup::text;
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
    let (chart, chart_name) = chart_for(finding.cause, charts);
    let evidence = html! {
        nav.chips {
            @for &nth in &drawn {
                @let label = waterfall::label(&charts.examples[nth].explanation.request);
                a href={ "#" (waterfall::anchor(&requests, nth)) } { (label) }
            }
            a href={ "#" (group) "-" (chart) } { (chart_name) }
        }
    };

    let notes = outline::of_finding(finding);
    let Some((_, advice)) = notes.split_first() else {
        return Html::default();
    };
    let cause = finding.cause.name().replace('_', " ");
    let example = waterfall::anchor(&requests, drawn.first().copied().unwrap_or(0));
    html! {
        section.card.finding {
            h2 { a href={ "#" (example) } { (cause) " " small { (size(finding)) } } }
            p { (text(&finding.summary())) }
            (prose::blocks(advice))
            (prose::note("See", evidence))
        }
    }
}

fn chart_for(cause: CauseId, charts: &GroupCharts) -> (&'static str, &'static str) {
    use CauseId::*;
    match cause {
        Padding | BatchWindow if !charts.batches.is_empty() => ("batches", "batch composition"),
        Padding | LongInput if charts.by_length.is_some() => ("length", "input lengths"),
        Saturation | HeadOfLine | KvPreemption | GpuThrottle | CpuThrottle | ColdStart
        | IdleWakeup | GlobalPause | MemoryPressure | PoolWait | LockWait | BlockedProcess
        | WorkerRestart | CpuContention
            if charts.over_time.is_some() =>
        {
            ("time", "latency over time")
        }
        _ => ("distributions", "each stage's distribution"),
    }
}
