//! The first view: alerts, and each service's endpoints with their budget state.

use tailsight_model::time::{SECOND, to_ms};
use tailsight_report::html::markup::name;
use tailsight_report::html::{Html, card, prose};
use tailsight_report::number::{count, duration, figure, fine_percent};
use tailsight_report::{AnalyzeReport, html, shell_word};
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
            let hint = app.budget.is_none().then(|| {
                html!(
                    r#"<p class="quiet">For alerts, propose a budget from a healthy time with <code>tailsight check --init --budget budget.toml {} --since 1h</code> and start the server with <code>--budget budget.toml</code>.</p>"#,
                    shell_word(&app.url)
                )
            });
            html!("{}{}", services.map(|it| service(view, it, &steps)).collect::<Html>(), hint)
        }
    };
    let alerts = locked(&app.board).alerts.clone();
    let alerts = (!alerts.is_empty()).then(|| {
        let rows: Html = alerts.iter().map(|it| alert(it, &app.url)).collect();
        html!(r#"<section class="card finding" id="alerts"><h2>Alerts</h2>{}</section>"#, rows)
    });
    // Only a range that ends now has anything new to show.
    let class = if view.asked.get("to").is_none() { "live" } else { "past" };
    Ok(html!(r#"<div class="{}">{}{}</div>"#, class, alerts, body))
}

fn without_requests(view: &View) -> Result<Html, Unanswered> {
    let Some(extent) = view.app.source.extent()? else {
        let scraped = view.app.window(view.asked, &view.range).and_then(|window| {
            let report = questions::analyze(&window)?;
            let is_of_metrics = matches!(report, AnalyzeReport::OfMetrics(_));
            Ok(is_of_metrics.then(|| prose::of_report(&report, &window.arguments.selection())))
        });
        return Ok(html!("{}{}", scraped.ok().flatten(), welcome::render(view.app)));
    };
    let all = extent.start..extent.end + SECOND;
    let text = html!(
        r#"<p>The store has spans from <time>{}</time> to <time>{}</time>. <a href="{}">Show all of them</a>. New ones take a few seconds to appear.</p>"#,
        show_time(extent.start),
        show_time(extent.end),
        view.link(&view.asked.clone().during(&all))
    );
    Ok(card("nothing", "No requests in this range", "", text))
}

fn alert(alert: &Alert, url: &str) -> Html {
    let [summary, finding] = ["summary", "finding"].map(|key| alert.annotations.get(key));
    let link = alert.generator_url.strip_prefix(url).unwrap_or("/");
    html!(
        r#"<div class="alert"><span class="state {0}">{0}</span><div><a href=".{1}">{2}</a> <small>since {3}</small>{4}</div></div>"#,
        alert.status,
        link,
        summary,
        alert.starts_at.get(..19).map(|time| format!("{time}Z")),
        finding.map(|finding| html!(r#"<p class="quiet">{}</p>"#, finding))
    )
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
        let cells = [
            count(endpoint.requests.round() as u64),
            figure(endpoint.requests / seconds),
            fine_percent(endpoint.failed / endpoint.requests),
            duration(endpoint.p50_ms),
            duration(endpoint.p99_ms),
        ];
        html!(
            r#"<tr><th><a href="{}">{}</a></th><td><span class="state {}">{}</span></td>{}<td>{}</td><td>{}</td></tr>"#,
            view.asked.only(&[RANGE]).with("endpoint", &endpoint.id).link(diagnosis::PATH),
            name(&endpoint.name),
            class,
            state,
            cells.iter().map(|cell| html!("<td>{}</td>", cell)).collect::<Html>(),
            sparkline(view, endpoint, steps),
            endpoint.tail_stage.as_deref().map(name)
        )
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
    html!(
        r#"<section class="card"><h2>{}</h2><div class="scrolls"><table class="endpoints"><thead><tr>{}</tr></thead><tbody>{}</tbody></table></div></section>"#,
        name(endpoints[0].service.as_deref().unwrap_or("No service name")),
        headings.iter().map(|heading| html!("<th>{}</th>", heading)).collect::<Html>(),
        endpoints.iter().map(row).collect::<Html>()
    )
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
        let bar = html!(
            r#"x="{}%" width="{}%" y="{}%" height="{}%""#,
            from,
            to - from,
            100.0 - height,
            height
        );
        Some(html!("<rect {}/>", bar))
    };
    html!(
        r#"<svg class="sparkline c1" role="img" aria-label="p99 over time, up to {}">{}</svg>"#,
        duration(highest),
        steps.iter().filter_map(bar).collect::<Html>()
    )
}
