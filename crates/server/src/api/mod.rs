//! The JSON API. Its routes, parameters and keys are a promise to users: add, never rename.

mod overview;
mod types;

use std::ops::Range;
use std::sync::Arc;

use axum::Router;
use axum::extract::{RawQuery, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use serde::Serialize;
use serde_json::json;
use tailsight_model::{ChangeKind, Nanos};
use tailsight_report::SCHEMA_VERSION;
use tailsight_report::text::printable_json;
use tailsight_store::{Extract, Query};
pub use types::*;

pub(crate) use self::overview::{endpoints, history, usual_step};
use crate::app::Lane::{Search, Spans, Totals};
use crate::app::{App, Lane};
use crate::error::Unanswered;
use crate::health::locked;
use crate::parameters::{self, BASELINE, Parameters, RANGE, SELECTION, show_time};
use crate::questions::{self, CURRENT, MAX_SPANS};

type Answer = Result<Vec<u8>, Unanswered>;

pub(crate) fn routes() -> Router<Arc<App>> {
    let routes = [
        ("endpoints", in_turn(Totals, &[RANGE], list_endpoints)),
        (
            "history",
            in_turn(Totals, &[RANGE, &["endpoint", "step", "percentile"]], endpoint_history),
        ),
        ("analyze", in_turn(Spans, &[RANGE, SELECTION, &["endpoint", "slo"]], analyze)),
        ("explain", in_turn(Spans, &[RANGE, SELECTION, &["endpoint", "request"]], explain)),
        ("diff", in_turn(Spans, &[RANGE, SELECTION, &["endpoint"], &BASELINE], diff)),
        ("check", in_turn(Spans, &[RANGE, &["service", "by", "where"]], check)),
        (
            "whatif",
            in_turn(Search, &[RANGE, SELECTION, &["endpoint", CURRENT], ChangeKind::NAMES], whatif),
        ),
        ("extract", in_turn(Spans, &[&["from_ns", "to_ns"]], extract)),
        ("status", at_once(status)),
        ("alerts", at_once(alerts)),
        ("{*unknown}", get(async |uri: Uri| unknown(&uri))),
    ];
    let add = |router: Router<_>, (name, route)| router.route(&format!("/api/v1/{name}"), route);
    routes.into_iter().fold(Router::new(), add)
}

fn in_turn(
    lane: Lane,
    known: &'static [&[&str]],
    answer: fn(&App, &Parameters) -> Answer,
) -> MethodRouter<Arc<App>> {
    get(async move |State(app): State<Arc<App>>, RawQuery(query)| {
        let asked = Parameters::parse(query.as_deref());
        reply(
            app.answer(lane, move |app| {
                asked.refuse_all_but(known).and_then(|()| answer(app, &asked))
            })
            .await,
        )
    })
}

/// For a route that takes no parameters, and must answer while a long question has the turn.
fn at_once(answer: fn(&App) -> Answer) -> MethodRouter<Arc<App>> {
    get(async move |State(app): State<Arc<App>>, RawQuery(query)| {
        reply(Parameters::parse(query.as_deref()).refuse_all_but(&[]).and_then(|()| answer(&app)))
    })
}

fn reply(answer: Answer) -> Response {
    let (status, body) = match answer {
        Ok(body) => (StatusCode::OK, body),
        Err(error) => {
            (error.status(), printable_json(json!({"error": error.to_string()}).to_string()).into())
        }
    };
    (status, [(CONTENT_TYPE, "application/json")], body).into_response()
}

fn to_json(report: &impl Serialize) -> Answer {
    let json =
        serde_json::to_string(report).map_err(|it| Unanswered::Unavailable(it.to_string()))?;
    Ok(printable_json(json).into())
}

fn list_endpoints(app: &App, asked: &Parameters) -> Answer {
    to_json(&endpoints(app, &app.range(asked)?)?)
}

fn endpoint_history(app: &App, asked: &Parameters) -> Answer {
    let lacking = "give endpoint, as /api/v1/endpoints has it under id";
    let endpoint = asked.get("endpoint").ok_or(Unanswered::BadQuestion(lacking.to_owned()))?;
    let (range, step) = (app.range(asked)?, asked.read("step", parameters::step)?);
    let history = history(app, endpoint, &range, step, asked.percentile()?)?;
    if history.steps.is_empty() {
        let remedy = "/api/v1/endpoints lists those that have some";
        return Err(Unanswered::NoData(format!("{endpoint:?} has no requests then. {remedy}")));
    }
    to_json(&history)
}

/// The question with its `endpoint` as conditions, and its range.
fn narrowed(app: &App, asked: &Parameters) -> Result<(Parameters, Range<Nanos>), Unanswered> {
    if asked.get("endpoint").is_some() && asked.get("service").is_some() {
        let message = "give endpoint or service, not both. With service, use where=name=NAME";
        return Err(Unanswered::BadQuestion(message.to_owned()));
    }
    let range = app.range(asked)?;
    Ok((app.of_endpoint_alone(asked, &range)?, range))
}

fn analyze(app: &App, asked: &Parameters) -> Answer {
    let (asked, range) = narrowed(app, asked)?;
    to_json(&questions::analyze(&app.window(&asked, &range)?)?)
}

fn explain(app: &App, asked: &Parameters) -> Answer {
    let (asked, range) = narrowed(app, &app.at_its_request(asked.clone())?)?;
    to_json(&app.explain(&asked, &range)?)
}

fn diff(app: &App, asked: &Parameters) -> Answer {
    let (asked, range) = narrowed(app, asked)?;
    to_json(&app.diff(&asked, [questions::baseline(&asked, &range)?, range])?.0)
}

fn check(app: &App, asked: &Parameters) -> Answer {
    to_json(&app.check(&app.window(asked, &app.range(asked)?)?)?)
}

fn whatif(app: &App, asked: &Parameters) -> Answer {
    let (asked, range) = narrowed(app, asked)?;
    to_json(&questions::whatif(&asked, &app.window_to_replay(&asked, &range)?)?)
}

fn extract(app: &App, asked: &Parameters) -> Answer {
    let [from, to] = ["from_ns", "to_ns"].map(|key| asked.read(key, str::parse::<Nanos>));
    let range = from?.unwrap_or(0)..to?.unwrap_or(Nanos::MAX);
    let extract = app.source.extract(&Query { range, max_spans: MAX_SPANS, trace: None })?;
    Ok(Extract { withholds_content: !app.keeps_content, ..extract }.into_json()?)
}

fn status(app: &App) -> Answer {
    let (extent, figures) =
        (tokio::task::block_in_place(|| app.source.extent())?, &app.health.figures);
    to_json(&Status {
        schema: SCHEMA_VERSION,
        tailsight: env!("CARGO_PKG_VERSION").to_owned(),
        first_span: extent.as_ref().map(|extent| show_time(extent.start)),
        last_span: extent.as_ref().map(|extent| show_time(extent.end)),
        spans_stored: figures.spans_stored.get(),
        store_bytes: figures.store_bytes.get(),
        lag_ms: figures.lag_ms.get(),
    })
}

fn alerts(app: &App) -> Answer {
    let board = locked(&app.board);
    let evaluated_at = board.evaluated_at.map(show_time);
    let (alerts, resolved) = (board.alerts.clone(), board.resolved.clone());
    to_json(&Alerts { schema: SCHEMA_VERSION, evaluated_at, alerts, resolved })
}

pub(crate) fn unknown(uri: &Uri) -> Response {
    let message = format!("there is no route {}. docs/serve-api.md lists them", uri.path());
    reply(Err(Unanswered::NoData(message)))
}
