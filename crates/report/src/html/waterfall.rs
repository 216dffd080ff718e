//! Slow requests, each beside a control on one scale. The address's fragment picks which shows.

use super::markup::{name, shortened};
use super::scale::Scale;
use super::stages::colour;
use super::{Html, card, of_run, plot, prose};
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
    html!(
        "{} <small>{}</small>",
        shortened(&request.id, MAX_ID_CHARS),
        duration(request.latency_ms)
    )
}

pub fn waterfalls(id: &str, run: &str, charts: &GroupCharts) -> Html {
    let examples = || charts.examples.iter().enumerate();
    let panel = |(nth, example): (usize, &Example)| {
        let tab = |(other, example): (usize, &Example)| {
            let request = label(&example.explanation.request);
            html!(
                r##"<a href="#{}" aria-current="{}">{}</a>"##,
                anchor(id, other),
                (other == nth).to_string(),
                request
            )
        };
        html!(
            r#"<div class="waterfall" id="{}">{}{}</div>"#,
            anchor(id, nth),
            (charts.examples.len() > 1).then(|| html!(
                r#"<nav class="chips">{}</nav>"#,
                examples().map(tab).collect::<Html>()
            )),
            beside_control(example, &charts.coloured)
        )
    };
    let caption =
        "Solid bars held the request up. Pale ones only contain other spans, or ran beside them.";
    let panels =
        html!(r#"<div class="waterfalls">{}</div>"#, examples().map(panel).collect::<Html>());
    card(id, &of_run("A slow request beside a typical one", run), caption, panels)
}

pub fn beside_control(example: &Example, coloured: &[StageName]) -> Html {
    let explanation = &example.explanation;
    let timelines = || [&explanation.request].into_iter().chain(&explanation.control);
    let x = Scale::linear(timelines().fold(0.0, |most, one| one.latency_ms.max(most))).of_time();
    let one = |((timeline, title), omitted): ((&Timeline, &str), u64)| {
        let rows = timeline.rows.iter().map(|span| row(&x, span, coloured)).collect();
        let omitted = (omitted > 0).then(|| {
            html!(r#"<p class="quiet">{} left out.</p>"#, counted(omitted, "shorter row"))
        });
        let status =
            (timeline.status != "ok").then(|| format!(", {}", timeline.status.replace('_', " ")));
        html!(
            "<div><h3>{} <small>{}, p{}{}</small></h3>{}{}</div>",
            title,
            name(&timeline.id),
            (timeline.percentile * 10.0).floor() / 10.0,
            status,
            plot::rows("named spans", rows, Some(&x)),
            omitted
        )
    };
    let both = timelines().zip(["Request", "Control"]).zip(example.omitted_rows);
    html!(
        r#"<p class="strong">{}</p><div class="pair">{}</div>{}"#,
        explanation.verdict(),
        both.map(one).collect::<Html>(),
        prose::blocks(&outline::of_company(&explanation.request.company))
    )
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
    let label = html!(r#"<span class="d{}">{}</span>"#, indent, name(phase.unwrap_or(&span.name)));
    plot::row(label, bar, html!("{}", duration(length)))
}
