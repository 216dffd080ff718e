//! Tempo's API: a search lists traces, and each is then fetched by its id.

use std::ops::Range;

use serde_json::Value;
use tailsight_model::Nanos;
use tailsight_model::time::{MILLISECOND, SECOND};
use tailsight_net::Call;

use super::hit::{Hit, integer, otlp_traces};
use crate::caller::Caller;
use crate::{Error, widened};

/// Given times, Tempo looks only in the blocks that they touch, and a trace may lie in several.
const BLOCK_MARGIN: Nanos = 1800 * SECOND;
/// Tempo 3 moves a search's times out of its newest 30 s, and then answers another question or
/// none. The rest is for its clock being behind ours.
const UNSEARCHABLE: Nanos = 35 * SECOND;
pub(super) const CANNOT_SEARCH: &str = "cannot search the newest 35 s";

/// A whole second, since a search's times are rounded outwards.
pub(super) fn horizon() -> Nanos {
    (crate::now() - UNSEARCHABLE) / SECOND * SECOND
}

pub(super) async fn answers(caller: &Caller) -> bool {
    let reply = caller.probe(Call { path: "api/echo", ..Call::default() }).await;
    reply.is_some_and(|reply| reply.trim_ascii() == b"echo")
}

pub(super) async fn search(
    caller: &Caller,
    service: Option<&str>,
    window: &Range<Nanos>,
    limit: usize,
) -> Result<Vec<Hit>, Error> {
    // TraceQL reads the escapes of JSON.
    let traceql = service
        .map_or("{}".to_owned(), |it| format!("{{resource.service.name={}}}", Value::from(it)));
    let ([start, end], limit) = (seconds(window), limit.to_string());
    let query =
        [("q", &*traceql), ("start", &start), ("end", &end), ("limit", &limit), ("spss", "1")];
    let reply = caller.get("api/search", &query, |_| false).await?;
    let reply = document(caller, reply.unwrap_or_default())?;
    let hit = |summary: &Value| {
        Some(Hit {
            id: u128::from_str_radix(summary["traceID"].as_str()?, 16).ok()?,
            start: integer(&summary["startTimeUnixNano"]).unwrap_or(window.start),
            duration: integer(&summary["durationMs"]).unwrap_or(0).saturating_mul(MILLISECOND),
            matches: 1,
            trace: None,
        })
    };
    let hits: Option<_> = reply["traces"].as_array().into_iter().flatten().map(hit).collect();
    hits.ok_or_else(|| caller.bad_reply())
}

/// Version 1 of this call fails on a trace that is too large, where version 2 gives a part of it.
pub(super) async fn trace(
    caller: &Caller,
    id: u128,
    window: &Range<Nanos>,
) -> Result<Option<Hit>, Error> {
    let [start, end] = seconds(&widened(window, BLOCK_MARGIN, BLOCK_MARGIN));
    let (path, query) = (format!("api/traces/{id:032x}"), [("start", &*start), ("end", &*end)]);
    let Some(reply) = caller.get(&path, &query, |_| true).await? else { return Ok(None) };
    Ok(otlp_traces(vec![document(caller, reply)?], window).pop())
}

fn document(caller: &Caller, reply: Vec<u8>) -> Result<Value, Error> {
    serde_json::from_slice(&reply).ok().filter(Value::is_object).ok_or_else(|| caller.bad_reply())
}

/// Rounded outwards. A start of zero would mean "recent traces only".
fn seconds(window: &Range<Nanos>) -> [String; 2] {
    let start = (window.start / SECOND).max(1);
    [start, ((window.end - 1) / SECOND + 1).max(start + 1)].map(|time| time.to_string())
}
