//! Findings, each linked to the requests and the chart that bear it out.

use maud::html;

use super::markup::text;
use super::{Html, Links, prose, waterfall};
use crate::charts::GroupCharts;
use crate::text::findings::size;
use crate::text::outline::{self, Block};
use crate::{CauseId, Finding, NextStep, change_flags};

/// `group` is the id that the group's charts start theirs with.
pub fn finding(
    group: &str,
    finding: &Finding,
    charts: &GroupCharts,
    links: Option<&dyn Links>,
) -> Html {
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
            @for note in advice {
                (links.and_then(|it| as_link(note, finding, it)).unwrap_or_else(|| prose::block(note)))
            }
            (prose::note("See", evidence))
        }
    }
}

/// In place of a command that the page can carry out itself.
fn as_link(note: &Block, finding: &Finding, links: &dyn Links) -> Option<Html> {
    let Block::Note { label, is_command: true, .. } = note else { return None };
    let (link, words) = match label.as_str() {
        "Try" => {
            let trial = finding.trial.as_ref()?;
            let words = match &trial.change {
                Some(it) => {
                    format!("Predict what {} would buy", change_flags(std::slice::from_ref(it)))
                }
                None => "Search for the change that would buy most".to_owned(),
            };
            (links.trial(trial), words)
        }
        _ => {
            let words = match finding.next_step.as_ref()? {
                NextStep::SplitBy(key) => format!("Split the requests by {key}"),
                NextStep::SkipStart(_) => "Leave out the start".to_owned(),
                NextStep::Service(name) => format!("See the requests as {name} saw them"),
                _ => "Open one of those requests".to_owned(),
            };
            (links.next_step(finding)?, words)
        }
    };
    Some(prose::note(label, html! { a.action href=(text(&link)) { (text(&words)) } }))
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
