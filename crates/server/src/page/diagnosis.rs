//! One endpoint in one range: its chart, and under it what `analyze --html` shows.

use maud::html;
use tailsight_analysis::{Timings, timings};
use tailsight_charts::group_charts;
use tailsight_model::time::{MILLISECOND, SECOND, to_ms};
use tailsight_report::html::markup::{join, name, text, with_whole_times};
use tailsight_report::html::{Html, card, group_section, prose};
use tailsight_report::number::{count, duration};
use tailsight_report::{AnalyzeReport, Group};

use super::frame::chip;
use super::{View, chart, is_named, request};
use crate::api;
use crate::error::Unanswered;
use crate::questions::{self, Window};

pub(super) const PATH: &str = "endpoint";
/// Of those that `by` makes.
const MAX_GROUPS: usize = 6;
const MAX_GROUPS_NAMED: usize = 12;
const SLOWEST: usize = 10;

pub(super) fn render(view: &View) -> Result<Html, Unanswered> {
    let window = view.app.window(view.asked, &view.range)?;
    let mut report = match questions::analyze(&window)? {
        AnalyzeReport::OfRequests(report) => report,
        of_metrics => {
            return Ok(html! {
                (view.tabs())
                (prose::of_report(&of_metrics, &window.arguments.selection()))
            });
        }
    };
    view.hide_context(&mut report.input);
    let is_asked = |group: &Group| {
        let endpoint = view.asked.get("endpoint").filter(|_| view.asked.get("service").is_none());
        endpoint.is_none_or(|it| is_named(it, &group.name, group.service.as_deref()))
    };
    let drawn: Vec<_> = (report.groups.iter().enumerate().filter(|(_, group)| is_asked(group)))
        .take(MAX_GROUPS)
        .map(|(nth, group)| (nth, group, group_charts(&window.study, &report, nth)))
        .collect();
    let Some((first, _, charts)) = drawn.first() else {
        let names =
            report.groups.iter().take(MAX_GROUPS_NAMED).map(|group| name(&group.name).to_string());
        let others = Some(names.collect::<Vec<_>>().join(", ")).filter(|names| !names.is_empty());
        let others = others.map(|names| format!(". These had some: {names}")).unwrap_or_default();
        return Err(Unanswered::NoData(format!("this endpoint had no requests then{others}")));
    };
    let command = html! {
        code { "tailsight analyze " (with_whole_times(&window.arguments.selection())) }
    };
    let read = html! { (prose::note("Command", command)) (prose::of_input(&report.input)) };
    Ok(html! {
        (view.tabs())
        (chart::card(view, &charts.coloured)?)
        (view.selection_form())
        (join(thinning(view, &window)?))
        @for (nth, group, charts) in &drawn {
            (group_section(&format!("g{nth}"), &report, group, charts))
        }
        @if let Some(group) = timings(&window.study).nth(*first) { (slowest(view, &group)) }
        (card("read", "To repeat this", "", html! { div.wide { (read) } }))
    })
}

/// Says that the range was sampled, and offers its worst seconds whole.
pub(super) fn thinning(view: &View, window: &Window) -> Result<Option<Html>, Unanswered> {
    let Some(message) = tailsight_report::describe_stored_sample(&window.coverage) else {
        return Ok(None);
    };
    let mut link = None;
    if let Some((length, endpoint)) =
        window.whole_length(&view.range).zip(view.asked.get("endpoint"))
    {
        let history =
            api::history(view.app, endpoint, &view.range, None, view.asked.percentile()?)?;
        let worst = history.steps.iter().max_by(|a, b| a.percentile_ms.total_cmp(&b.percentile_ms));
        link = worst.map(|step| {
            let middle = step.from_ms.midpoint(step.to_ms) * MILLISECOND;
            let start = ((middle - length / 2) / SECOND * SECOND).max(view.range.start);
            let shown = view.asked.range(chart::SHOWN).ok().flatten().unwrap_or(view.range.clone());
            let whole = view.asked.clone().during(&(start..start + length));
            let label = format!("Read the slowest {} s whole", count((length / SECOND) as u64));
            chip(&label, &view.link(&whole.with_range(chart::SHOWN, &shown)), false)
        });
    }
    Ok(Some(html! { p.sentence.notice { (text(&message)) ". " (join(link)) } }))
}

fn slowest(view: &View, group: &Timings) -> Html {
    let mut requests: Vec<_> = group.requests().enumerate().collect();
    requests.sort_unstable_by_key(|(nth, request)| (-request.latency, *nth));
    let row = |(nth, request): &(usize, tailsight_analysis::TimedRequest)| {
        let link = view.shared().with("request", request.trace).link(request::PATH);
        let longest = group.critical_path(*nth).max_by_key(|(_, time)| *time);
        html! {
            tr {
                th { a href=(text(&link)) { (request.trace) } }
                td { (chart::clock(request.start, SECOND)) }
                td { (duration(to_ms(request.latency))) }
                td { @if let Some((stage, _)) = longest { (name(&group.stages[stage].name)) } }
                td { @if let Some((_, time)) = longest { (duration(to_ms(time))) } }
            }
        }
    };
    let table = html! {
        div.scrolls { table {
            thead { tr {
                @for it in ["trace", "start", "took", "longest stage", "in it"] { th { (it) } }
            } }
            tbody { (join(requests.iter().take(SLOWEST).map(row))) }
        } }
    };
    card("slowest", "The slowest requests", "Open one for its waterfall.", table)
}
