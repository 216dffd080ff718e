//! One endpoint in two ranges: what `diff --html` shows.

use tailsight_analysis::diff_charts;
use tailsight_report::html;
use tailsight_report::html::{Html, diff_sections};

use super::frame::field;
use super::{View, chart, is_named};
use crate::error::Unanswered;
use crate::parameters::{BASELINE, show_time};
use crate::questions;

pub(super) const PATH: &str = "compare";

pub(super) fn render(view: &View) -> Result<Html, Unanswered> {
    let (mut report, studies) = view.app.diff(view.asked, &view.range)?;
    if let Some(endpoint) =
        view.asked.get("endpoint").filter(|_| view.asked.get("service").is_none())
    {
        let service_of = |name: &str| {
            let mut known = studies.iter().flat_map(|study| study.endpoints());
            known.find(|it| it.group == name).map(|it| it.service)
        };
        report.groups.retain(|group| is_named(endpoint, &group.name, service_of(&group.name)));
        report.unmatched_groups.clear();
        if report.groups.is_empty() {
            let message = "this endpoint does not have requests in both ranges";
            return Err(Unanswered::NoData(message.to_owned()));
        }
    }
    let charts = diff_charts(studies.each_ref(), &report);
    let first = charts.groups.first().and_then(|runs| runs[1].requests.as_ref());
    let baseline = questions::baseline(view.asked, &view.range)?;
    let fields =
        [("baseline from", baseline.start), ("to", baseline.end)].into_iter().zip(BASELINE);
    let fields = fields.map(|((label, time), key)| field(label, key, &show_time(time), ""));
    let sampled = [&report.before, &report.after].into_iter().flat_map(|side| {
        side.input
            .problems
            .iter()
            .map(|it| html!(r#"<p class="notice">{}: {}.</p>"#, side.name, it.message))
    });
    Ok(html!(
        "{}{}{}{}{}{}",
        view.tabs(),
        chart::card(view, first.map_or(&[], |(_, charts)| &charts.coloured))?,
        view.form("times", &view.shared(), fields.collect(), "Compare"),
        view.selection_form(),
        sampled.collect::<Html>(),
        diff_sections(&report, &charts)
    ))
}
