//! The web page. Every view is a URL and is rendered here; the scripts only renew it, and add
//! dragging, clicking on dots and local time.

mod alerts;
mod chart;
mod colours;
mod compare;
mod diagnosis;
mod frame;
mod links;
mod marks;
mod news;
mod overview;
mod request;
mod services;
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
use tailsight_model::{ChangeKind, Nanos};
use tailsight_report::Input;
use tailsight_report::html::{self, Html};
use tailsight_store::folds_into;

pub(crate) use self::colours::Palettes;
use crate::app::{App, Lane};
use crate::error::Unanswered;
use crate::parameters::{BASELINE, Parameters, RANGE, SELECTION};
use crate::questions::CURRENT;

/// What the views of one endpoint share, besides their range.
const SHARED: &[&[&str]] = &[&["endpoint", "split"], SELECTION, &chart::SHOWN, &BASELINE];
const SCRIPT: &str =
    concat!(include_str!("times.js"), include_str!("charts.js"), include_str!("renewal.js"));

/// One question to the page.
struct View<'a> {
    app: &'a App,
    asked: &'a Parameters,
    range: Range<Nanos>,
    /// Its own, without a slash.
    path: &'static str,
}

#[derive(Clone, Copy)]
struct Page {
    path: &'static str,
    lane: Lane,
    /// Those that no other page takes.
    parameters: &'static [&'static [&'static str]],
    /// Turns what its forms send into the question that they mean.
    prepare: fn(&App, Parameters) -> Result<Parameters, Unanswered>,
    render: fn(&View) -> Result<Html, Unanswered>,
}

pub(crate) fn routes() -> Router<Arc<App>> {
    let page = |path, render| Page {
        path,
        lane: Lane::Spans,
        parameters: &[],
        prepare: |_, asked| Ok(asked),
        render,
    };
    let pages = [
        Page {
            lane: Lane::Totals,
            parameters: &[&[overview::SEARCH]],
            ..page("", overview::render)
        },
        page(diagnosis::PATH, diagnosis::render),
        page(compare::PATH, compare::render),
        Page {
            parameters: &[&["request", request::ROWS]],
            prepare: App::at_its_request,
            ..page(request::PATH, request::render)
        },
        Page {
            lane: Lane::Search,
            parameters: &[&[CURRENT], ChangeKind::NAMES],
            prepare: |_, asked| Ok(whatif::with_targets(&asked)),
            ..page(whatif::PATH, whatif::render)
        },
    ];
    let style = format!("{}{}", html::STYLE, include_str!("page.css"));
    let files = Router::new()
        .route("/page.css", get(([(CONTENT_TYPE, "text/css; charset=utf-8")], style)))
        .route("/page.js", get(([(CONTENT_TYPE, "text/javascript; charset=utf-8")], SCRIPT)));
    pages.into_iter().fold(files, |all, page| all.route(&format!("/{}", page.path), route(page)))
}

fn route(page: Page) -> MethodRouter<Arc<App>> {
    get(async move |State(app): State<Arc<App>>, RawQuery(query)| {
        let typed = Parameters::parse(query.as_deref());
        let answer = app.answer(page.lane, move |app| page.answer(app, &typed)).await;
        let (status, body) =
            answer.unwrap_or_else(|error| (error.status(), frame::bare("./", &error)));
        (status, HtmlReply(body)).into_response()
    })
}

impl Page {
    /// A question that cannot be answered still gets the controls by which it can be put right.
    fn answer(&self, app: &App, typed: &Parameters) -> Result<(StatusCode, String), Unanswered> {
        let known = [&[RANGE], SHARED, self.parameters].concat();
        let prepared = (self.prepare)(app, typed.clone());
        let asked = of_one_subject(prepared.as_ref().unwrap_or(typed).only(&known));
        let checked = prepared.and_then(|it| it.refuse_all_but(&known));
        let own_range = app.range(&asked);
        let mistyped = own_range.is_err().then_some(typed);
        let (asked, range, checked) = match own_range {
            Ok(range) => (asked, range, checked),
            Err(error) => {
                let asked = asked.without(RANGE);
                let range = app.range(&asked)?;
                (asked, range, Err(error))
            }
        };
        let view = View { app, asked: &asked, range, path: self.path };
        Ok(match checked.and_then(|()| (self.render)(&view)) {
            Ok(body) => (StatusCode::OK, view.document(mistyped, body)),
            Err(error) => (error.status(), view.document(mistyped, view.failure(&error))),
        })
    }
}

/// An inner service's requests are not the endpoint's, and must not stand under its name.
fn of_one_subject(asked: Parameters) -> Parameters {
    match asked.get("service").zip(asked.get("endpoint")) {
        Some((service, endpoint)) if endpoint.starts_with(&format!("{service}: ")) => {
            asked.without(&["service"])
        }
        Some(_) => asked.without(&["endpoint"]),
        None => asked,
    }
}

pub(crate) fn unknown(uri: &Uri) -> Response {
    let error = Unanswered::NoData(format!("there is no page {}", uri.path()));
    let root = format!("./{}", "../".repeat(uri.path().matches('/').count().saturating_sub(1)));
    (error.status(), HtmlReply(frame::bare(&root, &error))).into_response()
}

impl View<'_> {
    /// Its range ends at the present, whenever it is asked.
    fn is_live(&self) -> bool {
        self.asked.get("to").is_none()
    }

    /// The endpoint or the service that it is about.
    fn subject(&self) -> Option<&str> {
        self.asked.get("endpoint").or(self.asked.get("service"))
    }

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
