//! The alerts that are firing, and those that did.

use std::ops::Range;

use maud::html;
use tailsight_model::Nanos;
use tailsight_model::time::to_ms;
use tailsight_report::html::Html;
use tailsight_report::html::markup::{join, text};
use tailsight_report::number::{counted, duration};

use super::{View, is_named};
use crate::alerts::RESOLVED;
use crate::api::Alert;
use crate::health::locked;
use crate::parameters;
use crate::questions::present;

/// Older ones are folded away.
const RECENT: usize = 3;

pub(super) fn current(view: &View) -> Html {
    let alerts = locked(&view.app.board).alerts.clone();
    html! {
        @if !alerts.is_empty() {
            section.card.finding #alerts { h2 { "Alerts" } (join(alerts.iter().map(alert))) }
        }
    }
}

/// Those that fire now, if the view is of now.
pub(super) fn of_endpoint(view: &View) -> Html {
    let endpoint = view.asked.get("endpoint").filter(|_| view.is_live());
    let board = locked(&view.app.board);
    join(board.firing().filter(|it| endpoint.is_some_and(|own| is_about(it, own))).map(alert))
}

pub(super) fn history(view: &View) -> Html {
    let resolved = locked(&view.app.board).resolved.clone();
    let (recent, older) = resolved.split_at(resolved.len().min(RECENT));
    html! {
        @if !recent.is_empty() {
            section.card #past-alerts {
                h2 { "Earlier alerts" }
                (join(recent.iter().map(alert)))
                @if !older.is_empty() {
                    details {
                        summary { (counted(older.len() as u64, "older alert")) }
                        (join(older.iter().map(alert)))
                    }
                }
            }
        }
    }
}

pub(super) fn is_about(alert: &Alert, endpoint: &str) -> bool {
    let service = alert.labels.get("service").map(String::as_str);
    alert.labels.get("endpoint").is_some_and(|name| is_named(endpoint, name, service))
}

/// Until now, if it has not ended.
pub(super) fn time_of(alert: &Alert) -> Option<Range<Nanos>> {
    let [start, end] = [&alert.starts_at, &alert.ends_at].map(|it| parameters::time(it).ok());
    Some(start?..end.filter(|_| alert.status == RESOLVED).unwrap_or_else(present))
}

fn alert(alert: &Alert) -> Html {
    let [summary, finding, cause] =
        ["summary", "finding", "cause"].map(|it| alert.annotations.get(it));
    // The server may have had another address when it fired.
    let link = alert.generator_url.split_once("/endpoint?").map(|it| format!("endpoint?{}", it.1));
    let length = time_of(alert).filter(|_| alert.status == RESOLVED).map(|it| it.end - it.start);
    html! {
        div.alert {
            span.state.(alert.status) { (alert.status) }
            div {
                a href={ "./" (text(&link.unwrap_or_default())) } {
                    @if let Some(it) = summary { (text(it)) }
                } " "
                small {
                    @if length.is_some() { "from " } @else { "since " }
                    @if let Some(start) = alert.starts_at.get(..19) { time { (start) "Z" } }
                    @if let Some(length) = length { " for " (duration(to_ms(length))) }
                }
                @if let Some(why) = finding.or(cause) { p.quiet { (text(why)) } }
            }
        }
    }
}
