//! One request's waterfall, beside a typical one's.

use maud::html;
use tailsight_charts::example;
use tailsight_report::charts::StageName;
use tailsight_report::html::markup::{join, name, text};
use tailsight_report::html::{Html, card, prose, waterfall};
use tailsight_report::number::{change, duration, figure};

use super::View;
use super::frame::field;
use crate::error::Unanswered;

pub(super) const PATH: &str = "request";
const MAX_COLOURED: usize = 7;

pub(super) fn form(view: &View) -> Html {
    let id = view.asked.get("request").unwrap_or_default();
    let id = field("trace or request id", "request", id, "by default, a representative slow one");
    view.form("times search", &view.shared(), id, "Open")
}

pub(super) fn render(view: &View) -> Result<Html, Unanswered> {
    let asked = match view.asked.get("request") {
        Some(_) => view.asked.clone(),
        None => view.app.of_endpoint_alone(view.asked, &view.range)?,
    };
    let example = example(view.app.explain(&asked, &view.range)?);
    let explanation = &example.explanation;
    let coloured: Vec<_> = (explanation.stages.iter().take(MAX_COLOURED))
        .map(|stage| StageName { id: stage.id.clone(), name: stage.name.clone() })
        .collect();
    let stages = explanation.stages.iter().map(|stage| {
        let others = [stage.control_ms.map(figure), stage.difference_ms.map(change)];
        let cells =
            [figure(stage.request_ms)].into_iter().chain(others.map(Option::unwrap_or_default));
        (stage.name.clone(), cells.collect())
    });
    let table =
        prose::table_of(&["stage (times in ms)", "request", "control", "difference"], stages);
    let request = &explanation.request;
    let attributes = request.rows.iter().filter(|row| !row.attributes.is_empty()).map(|row| {
        let pairs = row.attributes.iter().map(|(key, value)| format!("{key}={value}"));
        prose::note(
            &name(&row.name).to_string(),
            html! { (text(&pairs.collect::<Vec<_>>().join(", "))) },
        )
    });
    let attributes: Vec<Html> = attributes.collect();
    let waterfall = waterfall::beside_control(&example, &coloured);
    let caption =
        "Solid bars held the request up. Pale ones only contain other spans, or ran beside them.";
    Ok(html! {
        (view.tabs())
        (form(view))
        h1 { (name(&explanation.group)) " " small {
            (duration(request.latency_ms)) " at " @if let Some(it) = &request.started_at { (it) }
            ", trace " (text(&request.trace_id))
        } }
        (card("waterfall", "Beside a typical request", caption, waterfall))
        div.pair {
            (card("stages", "Time on the critical path", "", table))
            @if !attributes.is_empty() {
                (card("attributes", "Attributes", "", html! { div.wide { (join(attributes)) } }))
            }
        }
    })
}
