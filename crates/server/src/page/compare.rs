//! One endpoint in two ranges: what `diff --html` shows.

use std::ops::Range;

use maud::html;
use tailsight_charts::diff_charts;
use tailsight_model::Nanos;
use tailsight_model::time::SECOND;
use tailsight_report::html::markup::{join, text};
use tailsight_report::html::{Html, diff_sections};
use tailsight_store::Detail;

use super::frame::field;
use super::{View, chart, is_named};
use crate::error::Unanswered;
use crate::parameters::{BASELINE, show_time};
use crate::{api, questions};

pub(super) const PATH: &str = "compare";
/// How finely the time that has requests is found.
const STEPS: Nanos = 1000;

pub(super) fn render(view: &View) -> Result<Html, Unanswered> {
    let Some([before, after]) = halves(view)? else { return compared(view, None) };
    let asked = &view.asked.clone().during(&after).with_range(BASELINE, &before);
    let notice = "There were no requests just before this range, so its two halves are compared.";
    compared(&View { app: view.app, asked, range: after, path: view.path }, Some(notice))
}

/// Of the part of the range that has requests, if no baseline is given and the usual one has none.
fn halves(view: &View) -> Result<Option<[Range<Nanos>; 2]>, Unanswered> {
    let detail = view.asked.get("endpoint").map_or(Detail::Endpoints, Detail::Endpoint);
    let steps = |range: &Range<Nanos>, count| {
        view.app.source.history(range.clone(), api::usual_step(range, count), detail)
    };
    let usual = questions::baseline(view.asked, &view.range)?;
    if view.asked.range(BASELINE)?.is_some() || !(usual.is_empty() || steps(&usual, 1)?.is_empty())
    {
        return Ok(None);
    }
    let steps = steps(&view.range, STEPS)?;
    let Some((first, last)) = steps.first().zip(steps.last()) else { return Ok(None) };
    let (start, end) =
        (first.range.start.max(view.range.start), last.range.end.min(view.range.end));
    let middle = start.midpoint(end) / SECOND * SECOND;
    Ok((start < middle).then_some([start..middle, middle..end]))
}

fn compared(view: &View, notice: Option<&str>) -> Result<Html, Unanswered> {
    let (mut report, studies) = view.app.diff(view.asked, &view.range)?;
    view.hide_context(&mut report.before.input);
    view.hide_context(&mut report.after.input);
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
    Ok(html! {
        (view.tabs())
        @if let Some(notice) = notice { p.notice { (notice) } }
        (chart::card(view, first.map_or(&[], |(_, charts)| &charts.coloured))?)
        (view.form("times", &view.shared(), join(fields), "Compare"))
        (view.selection_form())
        @for side in [&report.before, &report.after] {
            @for it in &side.input.problems {
                p.notice { (text(&side.name)) ": " (text(&it.message)) "." }
            }
        }
        (diff_sections(&report, &charts))
    })
}
