//! One endpoint in one range: what `analyze --html` shows, with its chart under the cause.

use std::cmp::Reverse;

use maud::html;
use tailsight_analysis::stats::Distribution;
use tailsight_analysis::{TimedRequest, Timings};
use tailsight_charts::group_charts;
use tailsight_model::time::{MILLISECOND, SECOND, to_ms};
use tailsight_report::html::markup::{join, name, text, with_whole_times};
use tailsight_report::html::prose::{self, TableRow};
use tailsight_report::html::{Html, Links, card, group_section};
use tailsight_report::number::{count, counted, duration};
use tailsight_report::{AnalyzeReport, Group};

use super::frame::chip;
use super::links::GroupLinks;
use super::{View, alerts, chart, is_named, news, request};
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
        let endpoint = view.asked.get("endpoint");
        endpoint.is_none_or(|it| is_named(it, &group.name, group.service.as_deref()))
    };
    let asked = report.groups.iter().enumerate().filter(|(_, group)| is_asked(group));
    let mut timed = Vec::from_iter(asked.map(|(nth, _)| (nth, window.study.timings(nth))));
    if timed.is_empty() {
        let names =
            report.groups.iter().take(MAX_GROUPS_NAMED).map(|group| name(&group.name).to_string());
        let others = Some(names.collect::<Vec<_>>().join(", ")).filter(|names| !names.is_empty());
        let others = others.map(|names| format!(". These had some: {names}")).unwrap_or_default();
        return Err(Unanswered::NoData(format!("this endpoint had no requests then{others}")));
    }
    sort_by_guilt(&mut timed, report.percentile);
    let starts = Vec::from_iter(window.study.starts());
    let mut sections = Vec::new();
    for &(nth, _) in timed.iter().take(MAX_GROUPS) {
        let (group, mut charts) = (&report.groups[nth], group_charts(&window.study, &report, nth));
        view.paint(&mut charts.coloured);
        let controls = match sections.is_empty() {
            true => html! {
                (alerts::of_endpoint(view))
                (chart::card(view, &charts.coloured, None)?)
                (view.selection_form())
                (join(thinning(view, &window)?))
            },
            false => Html::default(),
        };
        let links = GroupLinks { view, group, start: starts[nth].start };
        let after_cause = html! { (news::render(view, &window.study, nth, group)) (controls) };
        let live = Some((&links as &dyn Links, after_cause));
        sections.push(group_section(&format!("g{nth}"), &report, group, &charts, live));
    }
    let command = html! {
        code { "tailsight analyze " (with_whole_times(&window.arguments.selection())) }
    };
    let read = html! { (prose::note("Command", command)) (prose::of_input(&report.input)) };
    let left_out = timed.len().saturating_sub(MAX_GROUPS) as u64;
    Ok(html! {
        (view.tabs())
        @if timed.len() > 1 {
            nav.chips aria-label="Groups" { @for &(nth, _) in timed.iter().take(MAX_GROUPS) {
                @let group = &report.groups[nth];
                a href={ "#g" (nth) } {
                    (name(&group.name)) " " small { "p" (report.percentile) " " (duration(group.percentile_ms)) }
                }
            } }
        }
        (join(sections))
        @if left_out > 0 {
            p.notice { "Not shown: " (counted(left_out, "group")) " with fewer of the slow requests." }
        }
        (slowest(view, &timed))
        (card("read", "To repeat this", "", html! { div.wide { (read) } }))
    })
}

/// First comes the group that has most of the tail of them all.
fn sort_by_guilt(groups: &mut [(usize, Timings)], percentile: f64) {
    let all = groups.iter().flat_map(|(_, group)| group.requests());
    let all = Distribution::new(all.map(|it| (it.latency, it.weight)).collect());
    let least = all.quantile(percentile / 100.0);
    groups.sort_by_cached_key(|(_, group)| {
        let slow = group.requests().filter(|it| it.latency >= least);
        Reverse(slow.map(|it| it.latency as f64 * it.weight).sum::<f64>() as i128)
    });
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

fn slowest(view: &View, groups: &[(usize, Timings)]) -> Html {
    let mut requests = Vec::new();
    for (_, group) in groups {
        requests.extend(group.requests().enumerate().map(|(nth, request)| (group, nth, request)));
    }
    requests.sort_by_key(|(.., request)| Reverse(request.latency));
    let has_several = groups.len() > 1;
    let row = |(group, nth, request): &(&Timings, usize, TimedRequest)| {
        let link = view.shared().with("request", request.trace).link(request::PATH);
        let longest = group.critical_path(*nth).max_by_key(|(_, time)| *time);
        let mut cells = vec![
            chart::clock(request.start, SECOND, |clock, label| {
                html! { span data-clock=(clock) { (label) } }
            }),
            html! { (duration(to_ms(request.latency))) },
            html! { @if let Some((stage, _)) = longest { (name(&group.stages[stage].name)) } },
            html! { @if let Some((_, time)) = longest { (duration(to_ms(time))) } },
        ];
        cells.extend(has_several.then(|| html! { (name(group.endpoint.group)) }));
        TableRow { class: "", name: html! { a href=(text(&link)) { (request.trace) } }, cells }
    };
    let headings = ["trace", "start", "took", "longest stage", "in it", "group"];
    let headings = &headings[..headings.len() - usize::from(!has_several)];
    let table = prose::table_of_markup(headings, requests.iter().take(SLOWEST).map(row));
    card("slowest", "The slowest requests", "Open one for its waterfall.", table)
}
