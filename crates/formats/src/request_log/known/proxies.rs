//! The access logs of proxies and gateways.

use tailsight_model::StageKind::{Downstream, Network, Unobserved};
use tailsight_model::time::Unit;
use tailsight_model::{digits, vocabulary};

use super::layout::Use::*;
use super::layout::*;
use crate::request_log::meaning::Meaning;
use crate::request_log::outcome::OutcomeKind;

/// Its format is the user's, so the fields go by nginx's variables and their usual labels.
pub(super) static NGINX: Layout = Layout {
    name: "nginx access log",
    service: "nginx",
    unit: Unit::Seconds,
    signature: &[
        "request_time",
        "upstream_response_time|upstream_addr|body_bytes_sent|time_local|time_iso8601|msec",
    ],
    is_total: is_nginx_time,
    keeps_others: true,
    lines: &[
        // ingress-nginx
        "<time>] \"<method> <uri> <>\" <status> <body_bytes_sent> \"<>\" \"<>\" <request_length> \
         <request_time> [<proxy_upstream_name>] [<>] <upstream_addr> <> <upstream_response_time> \
         <upstream_status> <request_id> <*>",
        "<time>\"<method> <uri> <>\" <status> <*>",
        "<time>]<>\" \"<method> <uri> <>\" <status> <*>",
        "<?upstream_><*>",
        "<?urt=><*>",
    ],
    telltale: Some("] \""),
    fields: &[
        ("msec", End),
        ("time|time_iso8601|time_local|timestamp|@timestamp|ts", End),
        ("request_time|rt|req_time", Total),
        (
            "outside",
            Rest(stage("nginx and client", Unobserved, "request_time less the upstream's")),
        ),
        (
            "upstream_response_time|urt|upstream_time|ut",
            Attempts(stage("upstream", Downstream, "upstream_response_time")),
        ),
        ("upstream_connect_time|uct", Connected),
        ("upstream_header_time|uht", HeadersCame),
        ("upstream_addr|upstream|uaddr|ua", Peer),
        ("upstream_status|ustatus|us", PeerStatus),
        ("method|request_method", Method),
        ("uri|request_uri|path|request", Name),
        ("status", STATUS),
        ("request_id|req_id|rid|http_x_request_id", REQUEST_ID),
        ("request_length", REQUEST_BYTES),
        ("body_bytes_sent|bytes_sent", RESPONSE_BYTES),
        ("upstream_cache_status|cs", kept("cache.status")),
        ("proxy_upstream_name", kept("proxy_upstream_name")),
        ("host|http_host|server_name", kept("http.host")),
        ("remote_addr|remote_user|remote_port|http_referer|upstream_response_length", Other),
    ],
    ..Layout::EMPTY
};

/// Seconds, to the millisecond. A JSON tool may have dropped the last zeros.
fn is_nginx_time(cell: &[u8]) -> bool {
    let point = cell.iter().position(|byte| matches!(byte, b'.' | b','));
    point.is_some_and(|at| {
        let (whole, fraction) = (&cell[..at], &cell[at + 1..]);
        whole.len() < 7 && fraction.len() <= 3 && digits(whole).and(digits(fraction)).is_some()
    })
}

pub(super) static ENVOY: Layout = Layout {
    name: "Envoy access log",
    service: "Envoy",
    signature: &["duration", "response_flags", "response_code"],
    keeps_others: true,
    lines: &[
        // Istio
        "<start_time>] \"<method> <path> <>\" <response_code> <response_flags> <> <> \"<>\" \
         <bytes_received> <bytes_sent> <duration> <upstream_service_time> \"<>\" \"<>\" \
         \"<request_id>\" \"<>\" \"<upstream_host>\" <upstream_cluster> <>",
        "<start_time>] \"<method> <path> <>\" <response_code> <response_flags> <bytes_received> \
         <bytes_sent> <duration> <upstream_service_time> \"<>\" \"<>\" \"<request_id>\" \"<>\" \
         \"<upstream_host>\"<>",
    ],
    telltale: Some(" HTTP/"),
    fields: &[
        ("start_time|timestamp|@timestamp", Start),
        ("duration", Total),
        (
            "upstream_service_time|x-envoy-upstream-service-time",
            Attempts(stage("upstream", Downstream, "upstream_service_time")),
        ),
        ("bodies", Rest(stage("bodies and proxy", Unobserved, "duration less the upstream's"))),
        ("upstream_host", Peer),
        ("method", Method),
        ("path|x-envoy-origin-path", Name),
        ("response_code", STATUS),
        ("response_flags", kept("response_flags")),
        ("request_id|x-request-id", REQUEST_ID),
        ("bytes_received", REQUEST_BYTES),
        ("bytes_sent", RESPONSE_BYTES),
        ("upstream_cluster", kept("upstream_cluster")),
        ("upstream_local_address|downstream_local_address|downstream_remote_address", Other),
    ],
    // A TCP connection is logged in the same form.
    amend: Some(|entry| {
        if entry.text("path").is_none() && entry.count("response_code") == Some(0) {
            entry.discard();
        }
    }),
    ..Layout::EMPTY
};

/// A time is -1 where the target never answered.
pub(super) static ALB: Layout = Layout {
    name: "ALB access log",
    service: "ALB",
    unit: Unit::Seconds,
    signature: &["request_processing_time", "target_processing_time", "elb_status_code"],
    lines: &["<time> app/<> <> <target> <request_processing_time> <target_processing_time> \
         <response_processing_time> <elb_status_code> <target_status_code> <received_bytes> \
         <sent_bytes> \"<request_verb> <request_url> <>\" \"<>\" <> <> <> \"<trace_id>\" \"<>\" \
         \"<>\" <> <request_creation_time> <>"],
    telltale: Some(" app/"),
    fields: &[
        ("request_creation_time", Start),
        ("time", End),
        ("request_processing_time", Stage(stage("receive", Network, "request_processing_time"))),
        ("target_processing_time", Attempts(stage("target", Downstream, "target_processing_time"))),
        ("response_processing_time", Stage(stage("send", Network, "response_processing_time"))),
        ("target|target_port_list|target_ip", Peer),
        ("target_status_code", PeerStatus),
        ("request_verb", Method),
        ("request_url|request", Name),
        ("elb_status_code", STATUS),
        ("trace_id", REQUEST_ID),
        ("received_bytes", REQUEST_BYTES),
        ("sent_bytes", RESPONSE_BYTES),
    ],
    sums_stages: true,
    ..Layout::EMPTY
};

/// Its spend logs, and the payload that it gives to logging callbacks.
pub(super) static LITELLM: Layout = Layout {
    name: "LiteLLM spend log",
    service: "LiteLLM",
    signature: &["startTime", "endTime", "call_type", "spend|response_cost"],
    fields: &[
        ("startTime", Start),
        ("endTime", End),
        ("completionStartTime", FirstToken),
        ("model_group|model", Name),
        ("model", kept(vocabulary::MODEL[0])),
        ("status", Is(Meaning::Outcome(OutcomeKind::Unspecified))),
        ("request_id|id", REQUEST_ID),
        ("api_base", kept(vocabulary::PEER_ADDRESS[0])),
        ("prompt_tokens", INPUT_TOKENS),
        ("completion_tokens", OUTPUT_TOKENS),
        ("cache_hit", kept(vocabulary::CACHE_HIT)),
        ("call_type", kept("call_type")),
        ("custom_llm_provider", kept("provider")),
        ("team_id", kept("team_id")),
    ],
    ..Layout::EMPTY
};
