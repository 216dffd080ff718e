//! What an endpoint's chart shows besides its requests: the limit, alerts, and new versions.

use std::ops::Range;

use maud::html;
use tailsight_analysis::services::{VersionChange, version_changes};
use tailsight_model::Nanos;
use tailsight_model::time::to_ms;
use tailsight_report::html::Html;
use tailsight_report::html::markup::{name, pct, shortened, text};
use tailsight_report::html::scale::Scale;
use tailsight_report::number::duration;

use super::alerts::{is_about, time_of};
use super::is_named;
use crate::app::App;
use crate::health::locked;
use crate::questions::overlap;

/// A limit this far above the highest bar would flatten the bars, and is only written.
const MAX_LIMIT_OF_HIGHEST: f64 = 3.0;
const MAX_VERSIONS: usize = 12;
const MAX_VERSION_CHARS: usize = 16;

pub(super) struct Marks {
    limit_ms: Option<f64>,
    /// Each with its summary.
    alerts: Vec<(Range<Nanos>, String)>,
    versions: Vec<VersionChange>,
}

impl Marks {
    /// Without a percentile, the chart is of the mean.
    pub(super) fn of(
        app: &App,
        endpoint: &str,
        shown: &Range<Nanos>,
        percentile: Option<f64>,
    ) -> Marks {
        let names = [endpoint, endpoint.split_once(": ").map_or(endpoint, |it| it.1)];
        let limit = app.budget.as_ref().and_then(|it| it.latency_limit(&names, percentile));
        let alerts = {
            let board = locked(&app.board);
            let own = board.firing().chain(&board.resolved).filter(|it| is_about(it, endpoint));
            let marked = own.filter_map(|alert| {
                Some((overlap(&time_of(alert)?, shown), alert.annotations.get("summary")?.clone()))
            });
            marked.filter(|(time, _)| !time.is_empty()).collect()
        };
        // The chart is worth having without them.
        let mut versions = app.sketch(shown).map_or(Vec::new(), |study| {
            let groups = study.groups().iter();
            version_changes(
                &study,
                groups.filter(|it| is_named(endpoint, &it.name, it.service.as_deref())),
            )
        });
        versions.truncate(MAX_VERSIONS);
        Marks { limit_ms: limit.map(to_ms), alerts, versions }
    }

    /// What the upright axis must reach.
    pub(super) fn with_limit(&self, highest: f64) -> f64 {
        self.limit_ms.filter(|it| *it <= MAX_LIMIT_OF_HIGHEST * highest).unwrap_or(0.0).max(highest)
    }

    /// `x` places a time, from 0 to 100.
    pub(super) fn draw(&self, x: impl Fn(Nanos) -> f64, y: &Scale) -> Html {
        html! {
            @for (time, summary) in &self.alerts {
                @let (from, width) = (pct(x(time.start)), pct((x(time.end) - x(time.start)).max(0.3)));
                g.alerted {
                    title { (text(summary)) }
                    rect x=(from) width=(width) y="-6" height="5" {}
                    text x=(from) y="-9" { "alert" }
                }
            }
            @for (nth, VersionChange { at, service, version }) in self.versions.iter().enumerate() {
                g.version.late[x(*at) > 70.0] {
                    title { (name(service)) " changed to version " (name(version)) }
                    line x1=(pct(x(*at))) x2=(pct(x(*at))) y2="100%" {}
                    text x=(pct(x(*at))) y=(30 + 13 * (nth % 3)) {
                        (text(&shortened(service, MAX_VERSION_CHARS))) " "
                        (text(&shortened(version, MAX_VERSION_CHARS)))
                    }
                }
            }
            @if let Some(ms) = self.limit_ms {
                @let is_drawn = y.percent(ms) < 100.0;
                @let level = pct(if is_drawn { 100.0 - y.percent(ms) } else { 6.0 });
                g.limit {
                    @if is_drawn { line x2="100%" y1=(level) y2=(level) {} }
                    text x="4" y=(level) dy="-4" {
                        "limit " (duration(ms)) @if !is_drawn { ", above the chart" }
                    }
                }
            }
        }
    }
}
