//! The web page. Every view is a URL and is rendered here; the script only adds dragging.

mod chart;
mod compare;
mod diagnosis;
mod frame;
mod overview;
mod request;
mod welcome;
mod whatif;

use std::ops::Range;
use std::sync::Arc;

use axum::Router;
use axum::extract::{RawQuery, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{StatusCode, Uri};
use axum::response::{Html as HtmlReply, IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use tailsight_model::Nanos;
use tailsight_report::Input;
use tailsight_report::html::{self, Html};
use tailsight_store::folds_into;

use crate::app::{App, Lane};
use crate::error::Unanswered;
use crate::parameters::Parameters;

/// One question to the page.
struct View<'a> {
    app: &'a App,
    asked: &'a Parameters,
    range: Range<Nanos>,
    /// Its own, without a slash.
    path: &'static str,
}

type Render = fn(&View) -> Result<Html, Unanswered>;

pub(crate) fn routes() -> Router<Arc<App>> {
    let views: [(&str, Lane, Render); 5] = [
        ("", Lane::Totals, overview::render),
        (diagnosis::PATH, Lane::Spans, diagnosis::render),
        (compare::PATH, Lane::Spans, compare::render),
        (request::PATH, Lane::Spans, request::render),
        (whatif::PATH, Lane::Search, whatif::render),
    ];
    let style = format!("{}{}", html::STYLE, include_str!("page.css"));
    let files = Router::new()
        .route("/page.css", get(([(CONTENT_TYPE, "text/css; charset=utf-8")], style)))
        .route("/page.js", get(([(CONTENT_TYPE, "text/javascript")], include_str!("page.js"))));
    (views.into_iter())
        .fold(files, |all, (path, lane, it)| all.route(&format!("/{path}"), route(path, lane, it)))
}

fn route(path: &'static str, lane: Lane, render: Render) -> MethodRouter<Arc<App>> {
    get(async move |State(app): State<Arc<App>>, RawQuery(query)| {
        let asked = Parameters::parse(query.as_deref());
        let page = app.answer(lane, move |app| {
            let view = View { app, asked: &asked, range: app.range(&asked)?, path };
            // With the controls, by which the question can be put right.
            Ok(match render(&view) {
                Ok(body) => (StatusCode::OK, view.document(body)),
                Err(error) => (error.status(), view.document(view.failure(&error))),
            })
        });
        let (status, page) =
            page.await.unwrap_or_else(|error| (error.status(), frame::bare("./", &error)));
        (status, HtmlReply(page)).into_response()
    })
}

pub(crate) fn unknown(uri: &Uri) -> Response {
    let error = Unanswered::NoData(format!("there is no page {}", uri.path()));
    let root = format!("./{}", "../".repeat(uri.path().matches('/').count().saturating_sub(1)));
    (error.status(), HtmlReply(frame::bare(&root, &error))).into_response()
}

impl View<'_> {
    /// The seconds around a range are read too, and are left out by no filter of the user's.
    fn hide_context(&self, input: &mut Input) {
        if ["where", "metric"].iter().all(|key| self.asked.get(key).is_none()) {
            input.filtered_out = 0;
        }
    }
}

/// Whether `endpoint`, which may have its service before it, means this group of a report.
fn is_named(endpoint: &str, group: &str, service: Option<&str>) -> bool {
    let bare = service.and_then(|service| endpoint.strip_prefix(service)?.strip_prefix(": "));
    [endpoint].into_iter().chain(bare).any(|name| {
        // `by` adds its values in brackets.
        group.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with(" ["))
            || folds_into(group, name)
    })
}
