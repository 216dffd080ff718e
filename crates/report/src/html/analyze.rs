//! The page of `analyze`: for each group the verdict, the findings, and then their evidence.

use maud::html;

use super::markup::{join, name, text};
use super::{
    Html, Invocation, Links, batches, card, document, findings, prose, repeat, stages, trends,
    waterfall,
};
use crate::charts::{Charts, GroupCharts};
use crate::number::{count, counted, figure, list};
use crate::text::outline::{self, Block};
use crate::{Analysis, AnalyzeReport, Group, Metrics};

pub fn analysis_page(report: &AnalyzeReport, charts: &Charts, invocation: &Invocation) -> String {
    let counters = join(charts.counters.iter().map(repeat::counters));
    let (title, body, details) = match report {
        AnalyzeReport::OfRequests(report) => {
            let drawn = report.groups.iter().zip(&charts.groups);
            let groups = drawn.map(|(group, charts)| {
                repeat::of_group(group, charts, Some(&invocation.arguments))
            });
            (
                report.groups.first().map(|group| &group.name),
                of_requests(report, charts),
                html! { (prose::blocks(&outline::of_input(&report.input))) (join(groups)) },
            )
        }
        AnalyzeReport::OfMetrics(report) => (
            report.groups.first().map(|group| &group.name),
            of_metrics(&report.metrics, charts, invocation),
            Html::default(),
        ),
    };
    let repeat = repeat::section(invocation, html! { (details) (counters) });
    document(title.map_or("Report", String::as_str), html! { (body) (repeat) })
}

fn of_requests(report: &Analysis, charts: &Charts) -> Html {
    if report.groups.is_empty() {
        return prose::titled(&outline::of_report(report, ""), |_, rest| rest);
    }
    let drawn = || report.groups.iter().zip(&charts.groups).enumerate();
    let others = report.groups.get(charts.groups.len()..).filter(|others| !others.is_empty());
    let sections = drawn().map(|(nth, (group, charts))| {
        group_section(&format!("g{nth}"), report, group, charts, None)
    });
    html! {
        @if report.groups.len() > 1 {
            nav.chips {
                @for (nth, (group, _)) in drawn() {
                    a href={ "#g" (nth) } {
                        (name(&group.name)) " " small { (count(group.requests)) }
                    }
                }
                @if let Some(others) = others { a href="#others" { (others.len()) " more" } }
            }
        }
        (join(sections.chain(others.map(other_groups))))
    }
}

/// Every id inside it starts with `id`. A server gives its links, and what follows the first finding.
pub fn group_section(
    id: &str,
    report: &Analysis,
    group: &Group,
    charts: &GroupCharts,
    live: Option<(&dyn Links, Html)>,
) -> Html {
    let (links, after_cause) = live.unzip();
    let mut findings = group.findings.iter().map(|it| findings::finding(id, it, charts, links));
    let part = |part: &str| format!("{id}-{part}");
    let words = outline::of_group(report, group);
    let bands = stages::by_percentile(&part("percentiles"), &[("", charts)]);
    let table_caption = "Tail excess: a slow request's time in a stage, less a typical one's.";
    let table = card(
        &part("stages"),
        "Where the tail's time goes",
        table_caption,
        prose::blocks(&words.tables),
    );
    let by_length = charts
        .by_length
        .as_ref()
        .map(|points| trends::by_length(&part("length"), &[("", points)], links));
    let batches = (!charts.batches.is_empty())
        .then(|| batches::composition(&part("batches"), "", &charts.batches));
    let notes = html! { (prose::blocks(&words.notes)) (join(not_drawn(charts))) };
    html! {
        article id=(id) {
            header {
                (header(&words.heading, &words.verdict))
                @if let Some(sampling) = &group.tail_sampling { p { b { (text(&sampling.sentence())) } } }
            }
            (join(findings.next())) (join(after_cause)) (join(findings))
            div.pair { (join(bands)) (table) }
            (join(stages::distributions(&part("distributions"), &[("", charts)])))
            @if let Some(it) = &charts.over_time {
                (trends::over_time(&part("time"), &[("", it)], links))
            }
            div.pair { (join(by_length)) (join(batches)) }
            (waterfall::waterfalls(&part("requests"), "", charts, links))
            (card(&part("notes"), "Notes", "", notes))
        }
    }
}

/// The text's line of percentiles becomes a row of tiles under the verdict.
fn header(heading: &[Block], verdict: &[Block]) -> Html {
    let [title @ .., Block::Paragraph { text: figures, .. }] = heading else {
        return html! { (prose::blocks(heading)) (prose::blocks(verdict)) };
    };
    html! {
        (prose::blocks(title)) (prose::blocks(verdict))
        ul.tiles {
            @for figure in figures.split("   ") {
                @let (label, value) = figure.split_once(' ').unwrap_or((figure, ""));
                @if label.starts_with(char::is_alphabetic) {
                    li { (text(label)) " " b { (text(value)) } }
                } @else {
                    li { b { (text(label)) } " " (text(value)) }
                }
            }
        }
    }
}

fn not_drawn(charts: &GroupCharts) -> Option<Html> {
    let missing = [
        (charts.over_time.is_none(), "latency over time (the requests share no clock)"),
        (charts.by_length.is_none(), "input lengths (all alike, or not stated)"),
        (charts.batches.is_empty(), "batch composition (the traces show no fixed batches)"),
    ];
    let missing: Vec<String> =
        missing.iter().filter(|one| one.0).map(|one| one.1.to_owned()).collect();
    (!missing.is_empty()).then(|| prose::note("", html! { "Not drawn: " (list(&missing)) "." }))
}

fn other_groups(groups: &[Group]) -> Html {
    let row = |group: &Group| {
        let top = group
            .stages
            .first()
            .filter(|_| group.tail_is_notable)
            .map(|top| name(&top.name).to_string());
        let cause = group.findings.first().map(|finding| finding.cause.to_string());
        let figures =
            [count(group.requests), figure(group.latency_ms.p50), figure(group.latency_ms.p99)];
        let cells = figures.into_iter().chain([top, cause].map(Option::unwrap_or_default));
        (group.name.clone(), cells.collect())
    };
    let headings = ["group (times in ms)", "requests", "p50", "p99", "top stage", "cause"];
    let caption = "For the charts of one of these, add --where name=NAME.";
    let heading = counted(groups.len() as u64, "more group");
    card("others", &heading, caption, prose::table_of(&headings, groups.iter().map(row)))
}

fn of_metrics(report: &Metrics, charts: &Charts, invocation: &Invocation) -> Html {
    prose::titled(&outline::of_report(report, &invocation.arguments), |nth, figures| {
        let chart = charts
            .series
            .get(nth)
            .map(|chart| trends::over_time(&format!("g{nth}-time"), &[("", chart)], None));
        html! { (join(chart)) (figures) }
    })
}
