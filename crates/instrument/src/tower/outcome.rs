//! What a reply's status says about its request.

use http::{HeaderMap, StatusCode};

use crate::Span;

pub(super) const ROUTE: &str = "http.route";

pub(super) fn note_status(request: &Span, status: StatusCode, is_routed: bool) {
    request.tag("http.response.status_code", status.as_u16());
    match status.as_u16() {
        500.. => request.fail(status),
        408 | 429 => note_refusal(request),
        // The path may be anything that a scanner tried, and each name costs memory.
        404 if !is_routed => request.edit(|span| {
            span.name = span.name.split(' ').next().unwrap_or("").to_owned().into();
            span.tags.retain(|(key, _)| key != ROUTE);
        }),
        _ => {}
    }
}

/// gRPC answers 200, and puts its own status into the trailers or, if it fails early, the headers.
pub(super) fn note_grpc_status(request: &Span, headers: &HeaderMap) {
    let code = headers.get("grpc-status").and_then(|code| code.to_str().ok()?.parse::<u8>().ok());
    let Some(code) = code else { return };
    request.tag("rpc.grpc.status_code", code);
    match code {
        // Those that OpenTelemetry counts as the server's errors.
        2 | 4 | 12..=15 => request.fail(format_args!("gRPC status {code}")),
        8 => note_refusal(request),
        _ => {}
    }
}

fn note_refusal(request: &Span) {
    request.update(|state| state.is_refused = true);
}
