//! Slow requests, each beside a control on one scale. The address's fragment picks which shows.

use maud::html;

use super::markup::{name, num, shortened, text};
use super::scale::Scale;
use super::stages::colour;
use super::{Html, Links, card, of_run, plot, prose};
use crate::charts::{Example, GroupCharts, StageName};
use crate::number::{counted, duration};
use crate::text::outline;
use crate::{Row, Timeline};

const MAX_INDENT: usize = 5;
const MAX_ID_CHARS: usize = 12;
const MAX_TIP_CHARS: usize = 160;

pub(super) fn anchor(id: &str, nth: usize) -> String {
    format!("{id}-{nth}")
}

pub(super) fn label(request: &Timeline) -> Html {
    html! {
        (text(&shortened(&request.id, MAX_ID_CHARS))) " " small { (duration(request.latency_ms)) }
    }
}

pub fn waterfalls(id: &str, run: &str, charts: &GroupCharts, links: Option<&dyn Links>) -> Html {
    let examples = || charts.examples.iter().enumerate();
    let caption =
        "Solid bars held the request up. Pale ones only contain other spans, or ran beside them.";
    let panels = html! {
        div.waterfalls { @for (nth, example) in examples() { div.waterfall id=(anchor(id, nth)) {
            @if charts.examples.len() > 1 {
                nav.chips { @for (other, example) in examples() {
                    a href={ "#" (anchor(id, other)) } aria-current=(other == nth) {
                        (label(&example.explanation.request))
                    }
                } }
            }
            (beside_control(example, &charts.coloured))
            @if let Some(links) = links {
                @let link = links.request(&example.explanation.request.trace_id);
                p { a.action href=(text(&link)) { "Open it with every span" } }
            }
        } } }
    };
    card(id, &of_run("A slow request beside a typical one", run), caption, panels)
}

pub fn beside_control(example: &Example, coloured: &[StageName]) -> Html {
    let explanation = &example.explanation;
    let timelines = || [&explanation.request].into_iter().chain(&explanation.control);
    let x = Scale::linear(timelines().fold(0.0, |most, one| one.latency_ms.max(most))).of_time();
    let one = |timeline: &Timeline, title: &str, omitted: u64| {
        let rows = timeline.rows.iter().map(|span| row(&x, span, coloured));
        html! {
            h3 { (title) " " small {
                (name(&timeline.id)) ", p" (num((timeline.percentile * 10.0).floor() / 10.0))
                @if timeline.status != "ok" { ", " (timeline.status.replace('_', " ")) }
            } }
            (plot::rows("named spans", rows, Some(&x)))
            @if omitted > 0 { p.quiet { (counted(omitted, "shorter row")) " left out." } }
        }
    };
    let both = timelines().zip(["Request", "Control"]).zip(example.omitted_rows);
    html! {
        p.strong { (text(&explanation.verdict())) }
        div.pair { @for ((it, title), omitted) in both { div { (one(it, title, omitted)) } } }
        @if let Some(holder) = &explanation.holder { p { (text(&holder.in_words())) } }
        (prose::blocks(&outline::of_company(&explanation.request.company)))
    }
}

fn row(x: &Scale, span: &Row, coloured: &[StageName]) -> Html {
    let length = span.end_ms - span.start_ms;
    let shade = if span.critical_ms > length / 2.0 { "solid" } else { "pale" };
    let mut facts = vec![format!("{} on the critical path", duration(span.critical_ms))];
    facts.extend(span.note.clone());
    facts.extend(span.attributes.iter().map(|(key, value)| format!("{key}={value}")));
    let class = format!("{} {shade}", colour(coloured, &span.stage));
    let bar = plot::bar(
        x,
        [span.start_ms, span.end_ms],
        &class,
        &shortened(&facts.join(", "), MAX_TIP_CHARS),
    );
    // Under a model's row, its name before every phase only takes up room.
    let phase =
        span.parent.as_ref().and_then(|parent| span.name.strip_prefix(&format!("{parent} ")));
    let indent = (span.depth as usize).min(MAX_INDENT);
    let label = html! { span.{ "d" (indent) } { (name(phase.unwrap_or(&span.name))) } };
    plot::row(label, bar, html! { (duration(length)) })
}
