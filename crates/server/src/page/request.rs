//! One request's waterfall, beside a typical one's.

use maud::html;
use tailsight_charts::{example, whole_example};
use tailsight_report::Explanation;
use tailsight_report::charts::StageName;
use tailsight_report::html::markup::{join, name, text};
use tailsight_report::html::stages::COLOURS;
use tailsight_report::html::{Html, card, prose, waterfall};
use tailsight_report::number::{change, duration, figure};

use super::frame::{chip, field};
use super::{View, is_named};
use crate::error::Unanswered;
use crate::parameters::Parameters;

pub(super) const PATH: &str = "request";
/// With `all`, no span is left out or folded.
pub(super) const ROWS: &str = "rows";
/// A stage with less of the request gets no colour of its own.
const MIN_COLOURED_SHARE: f64 = 0.01;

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
    let is_whole = view.asked.get(ROWS).is_some();
    let cut = if is_whole { whole_example } else { example };
    let example = cut(view.app.explain(&asked, &view.range)?);
    let explanation = &example.explanation;
    let asked = &of_its_own_endpoint(view.asked, explanation);
    let view = &View { app: view.app, asked, range: view.range.clone(), path: view.path };
    let least = MIN_COLOURED_SHARE * explanation.request.latency_ms;
    let mut coloured: Vec<_> = (explanation.stages.iter())
        .filter(|stage| stage.request_ms.max(stage.control_ms.unwrap_or(0.0)) >= least)
        .take(COLOURS.len())
        .map(|stage| StageName::new(&stage.id, &stage.name))
        .collect();
    view.paint(&mut coloured);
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
    let pinned = asked.clone().with("request", &request.trace_id);
    let waterfall = html! {
        nav.chips.corner {
            (chip("the longest spans", &view.link(&pinned.clone().without(&[ROWS])), !is_whole))
            (chip("every span", &view.link(&pinned.with(ROWS, "all")), is_whole))
        }
        (waterfall::beside_control(&example, &coloured))
    };
    let caption =
        "Solid bars held the request up. Pale ones only contain other spans, or ran beside them.";
    Ok(html! {
        (view.tabs())
        (form(view))
        h1 { (name(&explanation.group)) " " small {
            (duration(request.latency_ms))
            @if let Some(it) = &request.started_at { " at " time { (it) } }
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

/// An id may be that of another endpoint's request than the one which the view was about.
fn of_its_own_endpoint(asked: &Parameters, explanation: &Explanation) -> Parameters {
    let (group, root) = (&explanation.group, explanation.request.rows.first());
    let service = root.and_then(|row| row.service.as_deref());
    let is_right = asked.get("endpoint").is_some_and(|it| is_named(it, group, service));
    if is_right || asked.get("service").or(asked.get("by")).is_some() {
        return asked.clone();
    }
    match service.map(|it| format!("{it}: ")).filter(|prefix| !group.starts_with(prefix)) {
        Some(prefix) => asked.clone().with("endpoint", prefix + group),
        None => asked.clone().with("endpoint", group),
    }
}
