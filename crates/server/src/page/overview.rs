//! The first view: alerts, and the endpoints in most trouble first.

use std::cmp::Ordering;

use maud::html;
use tailsight_model::time::{SECOND, to_ms};
use tailsight_report::html::markup::{join, name, pct, text};
use tailsight_report::html::prose::{self, TableRow};
use tailsight_report::html::{Html, card};
use tailsight_report::number::{count, duration, figure, fine_percent};
use tailsight_report::{AnalyzeReport, shell_word};
use tailsight_store::{Detail, Step};

use super::frame::field;
use super::{View, alerts, diagnosis, request, services, welcome};
use crate::api::{self, Endpoint};
use crate::error::Unanswered;
use crate::parameters::{RANGE, show_time};
use crate::questions;

pub(super) const SEARCH: &str = "search";
/// As in a budget that sets no limit on errors.
const NOTABLE_FAILURES: f64 = 0.01;

/// What endpoints, services and replicas all have.
pub(super) struct Figures {
    pub requests: f64,
    pub failed: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
}

impl Figures {
    pub(super) const HEADINGS: [&str; 5] = ["requests", "a second", "failed", "p50", "p99"];

    fn of(&Endpoint { requests, failed, p50_ms, p99_ms, .. }: &Endpoint) -> Figures {
        Figures { requests, failed, p50_ms, p99_ms }
    }

    /// The share that failed, if that is notable.
    pub(super) fn failing(&self) -> Option<f64> {
        Some(self.failed / self.requests).filter(|share| *share >= NOTABLE_FAILURES)
    }

    /// By failures, and then by how far the tail lies beyond the median.
    pub(super) fn compare_trouble(&self, other: &Figures) -> Ordering {
        let trouble = |it: &Figures| (it.failing(), it.p99_ms / it.p50_ms.max(1.0));
        trouble(self).partial_cmp(&trouble(other)).unwrap_or(Ordering::Equal)
    }

    pub(super) fn cells(&self, seconds: f64) -> [Html; 5] {
        let failed = fine_percent(self.failed / self.requests);
        [
            html! { (count(self.requests.round() as u64)) },
            html! { (figure(self.requests / seconds)) },
            html! { @if self.failing().is_some() { span.state.firing { (failed) } } @else { (failed) } },
            html! { (duration(self.p50_ms)) },
            html! { (duration(self.p99_ms)) },
        ]
    }
}

pub(super) fn render(view: &View) -> Result<Html, Unanswered> {
    let endpoints = api::endpoints(view.app, &view.range)?.endpoints;
    let body = match endpoints.is_empty() {
        true => without_requests(view)?,
        false => with_requests(view, endpoints)?,
    };
    Ok(html! { (alerts::current(view)) (body) (alerts::history(view)) })
}

/// Whether the search, if there is one, takes in this name.
pub(super) fn is_sought(view: &View, name: &str) -> bool {
    let (name, words) = (name.to_lowercase(), view.asked.get(SEARCH).unwrap_or_default());
    words.to_lowercase().split_whitespace().all(|word| name.contains(word))
}

fn with_requests(view: &View, mut endpoints: Vec<Endpoint>) -> Result<Html, Unanswered> {
    let View { app, asked, range, .. } = view;
    let steps = app.outline(range, Detail::Endpoints)?;
    let busy = app.busy_part(range, &steps, Detail::Endpoints)?.unwrap_or(range.clone());
    let seconds = (busy.end - busy.start) as f64 / SECOND as f64;
    endpoints.retain(|endpoint| is_sought(view, &endpoint.id));
    endpoints.sort_by(|a, b| {
        let [a_is_over, b_is_over] = [a, b].map(|it| it.budget == "over");
        b_is_over.cmp(&a_is_over).then(Figures::of(b).compare_trouble(&Figures::of(a)))
    });
    let headings =
        [&["endpoint", "budget now"], &Figures::HEADINGS[..], &["p99 over time", "longest at p99"]];
    let rows = endpoints.iter().map(|endpoint| row(view, endpoint, &steps, seconds));
    let table = match endpoints.is_empty() {
        true => html! { p { "No endpoint has those words in its name." } },
        false => html! { div.endpoints { (prose::table_of_markup(&headings.concat(), rows)) } },
    };
    let caption =
        "Those over budget come first, then those that fail, then those with the longest tails.";
    let search =
        field("Search", SEARCH, asked.get(SEARCH).unwrap_or_default(), "endpoint or service");
    let to_request = View { app, asked, range: range.clone(), path: request::PATH };
    let trace = field("Trace id", "request", "", "from any time");
    Ok(html! {
        div.finders {
            (view.form("times search", &asked.only(&[RANGE]), search, "Find"))
            (to_request.form("times search", &asked.only(&[RANGE]), trace, "Open"))
        }
        (card("endpoints", "Endpoints", caption, table))
        (services::render(view, seconds))
        @if app.budget.is_none() { p.quiet {
            "For alerts, propose a budget from a healthy time with "
            code {
                "tailsight check --init --budget budget.toml " (text(&shell_word(&app.url)))
                " --since 1h"
            }
            " and start the server with " code { "--budget budget.toml" } "."
        } }
    })
}

fn without_requests(view: &View) -> Result<Html, Unanswered> {
    let Some(extent) = view.app.source.extent()? else {
        let scraped = view.app.window(view.asked, &view.range).and_then(|window| {
            let report = questions::analyze(&window)?;
            let is_of_metrics = matches!(report, AnalyzeReport::OfMetrics(_));
            Ok(is_of_metrics.then(|| prose::of_report(&report, &window.arguments.selection())))
        });
        return Ok(html! { (join(scraped.ok().flatten())) (welcome::render(view.app)) });
    };
    let all = extent.start..extent.end + SECOND;
    let link = view.link(&view.asked.clone().during(&all));
    let content = html! {
        p {
            "The store has spans from " time { (show_time(extent.start)) }
            " to " time { (show_time(extent.end)) } ". "
            a href=(text(&link)) { "Show all of them" } ". New ones take a few seconds to appear."
        }
    };
    Ok(card("nothing", "No requests in this range", "", content))
}

fn row(view: &View, endpoint: &Endpoint, steps: &[Step], seconds: f64) -> TableRow {
    let (class, state) = match endpoint.budget.as_str() {
        "over" => ("firing", "over budget"),
        "within" => ("within", "within budget"),
        "not_checked" => ("", "not checked"),
        _ => ("", "no budget"),
    };
    let link = view.asked.only(&[RANGE]).with("endpoint", &endpoint.id).link(diagnosis::PATH);
    let mut cells = vec![html! { span.state.(class) { (state) } }];
    cells.extend(Figures::of(endpoint).cells(seconds));
    cells.push(sparkline(view, endpoint, steps));
    cells.push(html! { @if let Some(stage) = &endpoint.tail_stage { (name(stage)) } });
    let name = html! {
        a href=(text(&link)) {
            @if let Some(service) = &endpoint.service { small { (name(service)) } " " }
            (name(&endpoint.name))
        }
    };
    TableRow { class: "", name, cells }
}

fn sparkline(view: &View, endpoint: &Endpoint, steps: &[Step]) -> Html {
    let service = endpoint.service.as_deref().unwrap_or_default();
    let p99 = |step: &Step| {
        Some(to_ms(step.summary.total_of(service, &endpoint.name)?.latency.quantile(0.99)))
    };
    let highest = steps.iter().filter_map(p99).fold(f64::MIN_POSITIVE, f64::max);
    let range = &view.range;
    let x = |time: i64| {
        100.0 * (time.clamp(range.start, range.end) - range.start) as f64
            / (range.end - range.start) as f64
    };
    let bar = |step: &Step| {
        let (height, [from, to]) =
            (100.0 * p99(step)? / highest, [step.range.start, step.range.end].map(x));
        let (y, width) = (100.0 - height, to - from);
        Some(html! { rect x=(pct(from)) width=(pct(width)) y=(pct(y)) height=(pct(height)) {} })
    };
    html! {
        svg.sparkline.c1 role="img" aria-label={ "p99 over time, up to " (duration(highest)) } {
            (join(steps.iter().filter_map(bar)))
        }
    }
}
