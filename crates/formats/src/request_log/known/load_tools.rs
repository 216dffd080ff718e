//! The results of HTTP load tools.

use tailsight_model::StageKind::{Network, Unobserved};
use tailsight_model::time::Unit;

use super::layout::Use::*;
use super::layout::{self, *};
use crate::request_log::meaning::Meaning;
use crate::request_log::outcome::OutcomeKind;
use crate::row::Row;

/// A streamed reply is still being made while it is read, so neither half is the network's.
const fn at_the_server(name: &'static str, basis: &'static str) -> layout::Stage {
    stage(name, Unobserved, basis)
}

pub(super) static K6: Layout = Layout {
    name: "k6 results",
    service: "k6",
    signature: &["metric|metric_name", "data.value|metric_value", "data.time|extra_tags"],
    keeps_others: true,
    records: Records::Metrics,
    fields: &[
        ("metric|metric_name", Other),
        ("value|data.value|metric_value", Other),
        ("time|data.time|timestamp", End),
        ("http_req_duration", Total),
        (
            "http_req_blocked",
            Outside(
                "some requests waited longer for a connection (`http_req_blocked`) than they then \
                 took. As in k6's own summary, that wait is in no latency here",
            ),
        ),
        ("http_req_sending", Stage(stage("sending", Network, "http_req_sending"))),
        ("http_req_waiting", Stage(at_the_server("waiting", "http_req_waiting"))),
        ("http_req_receiving", Stage(at_the_server("receiving", "http_req_receiving"))),
        ("method|data.tags.method", Method),
        ("name|data.tags.name|data.tags.url|url", Name),
        ("status|data.tags.status", STATUS),
        ("error|data.tags.error", ERROR),
        ("scenario|data.tags.scenario", kept("scenario")),
        ("type|error_code|data.tags.error_code|expected_response", Other),
        ("data.tags.expected_response|data.name|data.type|data.contains", Other),
    ],
    // A request that never got a connection has a duration of zero.
    amend: Some(|entry| {
        if entry.time("http_req_duration") == Some(0) && entry.count("status") == Some(0) {
            entry.unset("http_req_duration");
        }
    }),
    ..Layout::EMPTY
};

pub(super) static JMETER: Layout = Layout {
    name: "JMeter results",
    service: "JMeter",
    signature: &["timeStamp", "elapsed", "label", "threadName|grpThreads|responseMessage"],
    keeps_others: true,
    fields: &[
        ("timeStamp", Start),
        ("elapsed", Total),
        ("Connect", Milestone(stage("connect", Network, "Connect"))),
        ("Latency", Milestone(at_the_server("waiting", "Latency less Connect"))),
        ("receiving", Rest(at_the_server("receiving", "elapsed less Latency"))),
        ("label", Name),
        ("responseCode", STATUS),
        ("success", Is(Meaning::Outcome(OutcomeKind::Success))),
        ("sentBytes", REQUEST_BYTES),
        ("bytes", RESPONSE_BYTES),
        (
            "IdleTime|responseMessage|failureMessage|dataType|threadName|grpThreads|allThreads",
            Other,
        ),
    ],
    ..Layout::EMPTY
};

pub(super) static VEGETA: Layout = Layout {
    name: "vegeta results",
    service: "vegeta",
    unit: Unit::Nanoseconds,
    signature: &["seq", "code", "timestamp", "latency", "bytes_out"],
    fields: &[
        ("timestamp", Start),
        ("latency", Total),
        ("method", Method),
        ("url", Name),
        ("code", STATUS),
        ("error", ERROR),
        ("attack", kept("attack")),
        ("bytes_out", REQUEST_BYTES),
        ("bytes_in", RESPONSE_BYTES),
    ],
    ..Layout::EMPTY
};

/// The titles for a row of vegeta's CSV, which has no header.
pub(in crate::request_log) fn titles_of_headless(row: &Row) -> Option<&'static [&'static str]> {
    const TITLES: &[&str] = &[
        "timestamp",
        "code",
        "latency",
        "bytes_out",
        "bytes_in",
        "error",
        "body",
        "attack",
        "seq",
        "method",
        "url",
        "headers",
    ];
    let is_whole = |idx| tailsight_model::digits(row.cell(idx)).is_some();
    let is_vegeta = row.cell(0).len() == 19
        && matches!(row.cell(1).len(), 1 | 3)
        && [0, 1, 2, 3, 4, 8].into_iter().all(is_whole)
        && row.width() <= TITLES.len();
    is_vegeta.then_some(TITLES)
}

pub(super) static HEY: Layout = Layout {
    name: "hey results",
    service: "hey",
    unit: Unit::Seconds,
    signature: &["response-time", "DNS+dialup", "Response-delay"],
    fields: &[
        ("offset", Offset),
        ("response-time", Total),
        ("DNS", Milestone(stage("DNS", Network, "DNS"))),
        ("DNS+dialup", Milestone(stage("dialup", Network, "DNS+dialup less DNS"))),
        ("Request-write", Stage(stage("sending", Network, "Request-write"))),
        ("Response-delay", Stage(at_the_server("waiting", "Response-delay"))),
        ("Response-read", Stage(at_the_server("receiving", "Response-read"))),
        ("status-code", STATUS),
    ],
    ..Layout::EMPTY
};

pub(super) static OHA: Layout = Layout {
    name: "oha results",
    service: "oha",
    unit: Unit::Seconds,
    signature: &["request-start", "DNS+dialup", "request-duration"],
    fields: &[
        ("request-start", Offset),
        ("request-duration", Total),
        ("DNS", Milestone(stage("DNS", Network, "DNS"))),
        ("DNS+dialup", Milestone(stage("dialup", Network, "DNS+dialup less DNS"))),
        ("Response-delay", Milestone(at_the_server("waiting", "Response-delay less DNS+dialup"))),
        ("receiving", Rest(at_the_server("receiving", "request-duration less Response-delay"))),
        ("status", STATUS),
        ("bytes", RESPONSE_BYTES),
    ],
    ..Layout::EMPTY
};
