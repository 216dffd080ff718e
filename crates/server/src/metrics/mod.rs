//! `/metrics`, in Prometheus's text format. Names and labels are a promise to users.

mod counts;
mod histograms;
mod series;

use std::fmt::{Display, Write};
use std::sync::Arc;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
pub(crate) use histograms::Histograms;

use crate::app::App;
use crate::health::locked;

/// Listed from the start, so that the first of a kind shows as an increase.
const REFUSALS: [&str; 9] = [
    "bad_spans",
    "denied",
    "late",
    "malformed",
    "not_traces",
    "overloaded",
    "too_large",
    "unavailable",
    "unsupported",
];

pub(crate) async fn expose(State(app): State<Arc<App>>) -> impl IntoResponse {
    let (mut page, figures) = (Exposition::default(), &app.health.figures);
    locked(&app.histograms).write(&mut page);
    page.family("build_info", "gauge", "The version of Tailsight.");
    page.sample("build_info", &labels(&[("version", env!("CARGO_PKG_VERSION"))]), 1);
    let firing = locked(&app.board).firing().count() as f64;
    let lag = figures.lag_ms.get() as f64 / 1e3;
    for (name, value, help) in [
        ("alerts_firing", firing, "Alerts that are firing."),
        ("store_bytes", figures.store_bytes.get() as f64, "The size of the stored data."),
        ("lag_seconds", lag, "How long the oldest span has waited to be summarised."),
    ] {
        page.family(name, "gauge", help);
        page.sample(name, "", value);
    }
    for (name, figure, help) in [
        ("spans_stored_total", &figures.spans_stored, "Spans written to disk."),
        ("spans_repeated_total", &figures.spans_repeated, "Spans of exports that came again."),
        (
            "late_updates_total",
            &figures.late_seconds,
            "Times that spans came for a thinned second.",
        ),
        ("store_failures_total", &figures.store_failures, "Failed reads and writes of the store."),
        ("scrape_failures_total", &figures.scrape_failures, "Failed scrapes."),
        ("notification_failures_total", &figures.notification_failures, "Failed notifications."),
    ] {
        page.family(name, "counter", help);
        page.sample(name, "", figure.get());
    }
    page.family("refusals_total", "counter", "Exports that were refused, whole or in part.");
    for reason in REFUSALS {
        let count = locked(&figures.refusals).get(reason).copied().unwrap_or(0);
        page.sample("refusals_total", &labels(&[("reason", reason)]), count);
    }
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page.0)
}

/// Every name gets `tailsight_` before it.
#[derive(Default)]
struct Exposition(String);

impl Exposition {
    fn family(&mut self, name: &str, kind: &str, help: &str) {
        let _ = writeln!(self.0, "# HELP tailsight_{name} {help}\n# TYPE tailsight_{name} {kind}");
    }

    fn sample(&mut self, name: &str, labels: &str, value: impl Display) {
        let _ = match labels {
            "" => writeln!(self.0, "tailsight_{name} {value}"),
            _ => writeln!(self.0, "tailsight_{name}{{{labels}}} {value}"),
        };
    }
}

fn labels(pairs: &[(&str, &str)]) -> String {
    let pair = |(name, value): &(&str, &str)| {
        let line =
            |it| tailsight_report::text::printable(it).replace('\\', "\\\\").replace('"', "\\\"");
        let escaped = Vec::from_iter(value.split('\n').map(line)).join("\\n");
        format!("{name}=\"{escaped}\"")
    };
    pairs.iter().map(pair).collect::<Vec<_>>().join(",")
}
