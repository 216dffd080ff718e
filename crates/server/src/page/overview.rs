//! The first view: alerts, and each service's endpoints with their budget state.

use maud::html;
use tailsight_model::time::{SECOND, to_ms};
use tailsight_report::html::markup::{join, name, pct, text};
use tailsight_report::html::{Html, card, prose};
use tailsight_report::number::{count, duration, figure, fine_percent};
use tailsight_report::{AnalyzeReport, shell_word};
use tailsight_store::{Detail, Step};

use super::{View, diagnosis, welcome};
use crate::api::{self, Alert, Endpoint};
use crate::error::Unanswered;
use crate::health::locked;
use crate::parameters::{RANGE, show_time};
use crate::questions;

const SPARKLINE_STEPS: i64 = 45;

pub(super) fn render(view: &View) -> Result<Html, Unanswered> {
    let View { app, range, .. } = view;
    let endpoints = api::endpoints(app, range)?.endpoints;
    let body = match endpoints.is_empty() {
        true => without_requests(view)?,
        false => {
            let step = api::usual_step(range, SPARKLINE_STEPS);
            let steps = app.source.history(range.clone(), step, Detail::Endpoints)?;
            let services = endpoints.chunk_by(|a, b| a.service == b.service);
            html! {
                @for endpoints in services { (service(view, endpoints, &steps)) }
                @if app.budget.is_none() { p.quiet {
                    "For alerts, propose a budget from a healthy time with "
                    code {
                        "tailsight check --init --budget budget.toml " (text(&shell_word(&app.url)))
                        " --since 1h"
                    }
                    " and start the server with " code { "--budget budget.toml" } "."
                } }
            }
        }
    };
    let alerts = locked(&app.board).alerts.clone();
    // Only a range that ends now has anything new to show.
    let class = if view.asked.get("to").is_none() { "live" } else { "past" };
    Ok(html! {
        div.(class) {
            @if !alerts.is_empty() {
                section.card.finding #alerts {
                    h2 { "Alerts" } @for it in &alerts { (alert(it, &app.url)) }
                }
            }
            (body)
        }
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

fn alert(alert: &Alert, url: &str) -> Html {
    let [summary, finding] = ["summary", "finding"].map(|key| alert.annotations.get(key));
    let link = alert.generator_url.strip_prefix(url).unwrap_or("/");
    html! {
        div.alert {
            span.state.(alert.status) { (alert.status) }
            div {
                a href={ "." (text(link)) } { @if let Some(it) = summary { (text(it)) } } " "
                small { "since " @if let Some(time) = alert.starts_at.get(..19) { (time) "Z" } }
                @if let Some(finding) = finding { p.quiet { (text(finding)) } }
            }
        }
    }
}

fn service(view: &View, endpoints: &[Endpoint], steps: &[Step]) -> Html {
    let seconds = (view.range.end - view.range.start) as f64 / SECOND as f64;
    let row = |endpoint: &Endpoint| {
        let (class, state) = match endpoint.budget.as_str() {
            "over" => ("firing", "over budget"),
            "within" => ("within", "within budget"),
            "not_checked" => ("", "not checked"),
            _ => ("", "no budget"),
        };
        let link = view.asked.only(&[RANGE]).with("endpoint", &endpoint.id).link(diagnosis::PATH);
        let cells = [
            count(endpoint.requests.round() as u64),
            figure(endpoint.requests / seconds),
            fine_percent(endpoint.failed / endpoint.requests),
            duration(endpoint.p50_ms),
            duration(endpoint.p99_ms),
        ];
        html! {
            tr {
                th { a href=(text(&link)) { (name(&endpoint.name)) } }
                td { span.state.(class) { (state) } }
                @for cell in cells { td { (cell) } }
                td { (sparkline(view, endpoint, steps)) }
                td { @if let Some(stage) = &endpoint.tail_stage { (name(stage)) } }
            }
        }
    };
    let headings = [
        "endpoint",
        "now",
        "requests",
        "a second",
        "failed",
        "p50",
        "p99",
        "p99 over time",
        "longest at p99",
    ];
    html! {
        section.card {
            h2 { (name(endpoints[0].service.as_deref().unwrap_or("No service name"))) }
            div.scrolls { table.endpoints {
                thead { tr { @for heading in headings { th { (heading) } } } }
                tbody { (join(endpoints.iter().map(row))) }
            } }
        }
    }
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
