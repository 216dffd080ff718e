//! OTLP over gRPC. The call is unary and its bytes are stored as they came, so a five-byte frame
//! and a status are all of gRPC that is needed here.

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use http_body_util::{BodyExt, Full};
use tailsight_formats::OtlpEncoding;
use tailsight_net::grpc::{PREFIX_BYTES, frame};

use super::export::{ExportResponse, Payload, Receiver, Signal, is_gzip};
use super::rejection::Rejection;

const STATUS: HeaderName = HeaderName::from_static("grpc-status");
const REPLY_HEADERS: [(&str, &str); 2] =
    [("content-type", "application/grpc"), ("grpc-accept-encoding", "gzip,identity")];

pub(super) fn is_grpc(headers: &HeaderMap) -> bool {
    let content_type = headers.get(CONTENT_TYPE).map(HeaderValue::as_bytes);
    matches!(content_type, Some(b"application/grpc" | b"application/grpc+proto"))
}

pub(super) async fn export(receiver: Receiver, signal: Signal, request: Request) -> Response {
    let (head, body) = request.into_parts();
    if !is_grpc(&head.headers) {
        return StatusCode::UNSUPPORTED_MEDIA_TYPE.into_response();
    }
    let outcome = async {
        let (frame, _permit) = receiver.budget.read(body, PREFIX_BYTES).await?;
        let (is_compressed, bytes) = unframe(&frame)?;
        if is_compressed && !is_gzip(&head.headers, "grpc-encoding")? {
            return Err(Rejection::Malformed("a compressed message has no grpc-encoding".into()));
        }
        let encoding = OtlpEncoding::Protobuf;
        receiver.take(Payload { signal, encoding, is_gzip: is_compressed, bytes }).await
    };
    match outcome.await {
        Ok(response) => reply(&response),
        Err(rejection) => {
            receiver.report(&rejection);
            reject(&rejection)
        }
    }
}

pub(super) fn unknown_method() -> Response {
    reject(&Rejection::UnknownPath)
}

fn unframe(body: &Bytes) -> Result<(bool, Bytes), Rejection> {
    match body.split_first_chunk::<PREFIX_BYTES>() {
        Some((&[flag @ (0 | 1), ref len @ ..], message))
            if u32::from_be_bytes(*len) as usize == message.len() =>
        {
            Ok((flag == 1, body.slice(PREFIX_BYTES..)))
        }
        _ => Err(Rejection::Malformed("the body is not exactly one gRPC message".to_owned())),
    }
}

fn reply(response: &ExportResponse) -> Response {
    let trailers = HeaderMap::from_iter([(STATUS, HeaderValue::from(0))]);
    let body = Full::new(Bytes::from(frame(response))).with_trailers(async { Some(Ok(trailers)) });
    (REPLY_HEADERS, Body::new(body)).into_response()
}

/// A failed call has no message, and its status goes with the headers.
fn reject(rejection: &Rejection) -> Response {
    let status = [(STATUS, rejection.grpc_code().to_string())];
    (REPLY_HEADERS, status, [("grpc-message", rejection.to_string())]).into_response()
}
