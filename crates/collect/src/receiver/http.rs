//! OTLP over HTTP. A reply has the encoding of its request.

use axum::extract::Request;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use prost::Message;
use serde_json::json;
use tailsight_formats::OtlpEncoding;

use super::export::{Payload, Receiver, Signal, is_gzip};
use super::rejection::Rejection;

const PROTOBUF: &str = "application/x-protobuf";
const JSON: &str = "application/json";
const RETRY_SECONDS: u32 = 1;

/// `google.rpc.Status`.
#[derive(Message)]
struct Status {
    #[prost(int32, tag = "1")]
    code: i32,
    #[prost(string, tag = "2")]
    message: String,
}

pub(super) async fn export(receiver: Receiver, signal: Signal, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let encoding = encoding(&head.headers);
    let outcome = async {
        // Read even a body that will be refused, or its sender may see only a broken connection.
        let (bytes, _permit) = receiver.budget.read(body, 0).await?;
        let encoding = encoding.ok_or(Rejection::UnknownType)?;
        let is_gzip = is_gzip(&head.headers, "content-encoding")?;
        receiver.take(Payload { signal, encoding, is_gzip, bytes }).await
    };
    match outcome.await {
        Ok(response) => reply(StatusCode::OK, encoding, &response, &response.to_json()),
        Err(rejection) => {
            receiver.report(&rejection);
            reject(&rejection, encoding)
        }
    }
}

pub(super) async fn unknown_path(receiver: Receiver, request: Request) -> Response {
    // A POST is an exporter that is set up wrongly; anything else is a browser or a probe.
    if request.method() == Method::POST {
        receiver.report(&Rejection::UnknownPath);
    }
    let encoding = encoding(request.headers());
    let _ = receiver.budget.read(request.into_body(), 0).await;
    reject(&Rejection::UnknownPath, encoding)
}

fn encoding(headers: &HeaderMap) -> Option<OtlpEncoding> {
    let media_type = headers.get(CONTENT_TYPE)?.to_str().ok()?.split(';').next()?;
    match media_type.trim().to_ascii_lowercase().as_str() {
        PROTOBUF => Some(OtlpEncoding::Protobuf),
        JSON => Some(OtlpEncoding::Json),
        _ => None,
    }
}

fn reject(rejection: &Rejection, encoding: Option<OtlpEncoding>) -> Response {
    let status = match rejection {
        Rejection::Malformed(_) => StatusCode::BAD_REQUEST,
        Rejection::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Rejection::UnknownCompression | Rejection::UnknownType => {
            StatusCode::UNSUPPORTED_MEDIA_TYPE
        }
        Rejection::UnknownPath => StatusCode::NOT_FOUND,
        // Senders retry a 503, and drop the batch after a 500.
        Rejection::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        Rejection::Overloaded => StatusCode::TOO_MANY_REQUESTS,
    };
    let body = Status { code: rejection.grpc_code(), message: rejection.to_string() };
    let as_json = json!({"code": body.code, "message": body.message});
    let mut response = reply(status, encoding, &body, &as_json);
    if matches!(rejection, Rejection::Unavailable | Rejection::Overloaded) {
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from(RETRY_SECONDS));
    }
    response
}

fn reply(
    status: StatusCode,
    encoding: Option<OtlpEncoding>,
    as_protobuf: &impl Message,
    as_json: &serde_json::Value,
) -> Response {
    let (content_type, body) = match encoding {
        Some(OtlpEncoding::Protobuf) => (PROTOBUF, as_protobuf.encode_to_vec()),
        Some(OtlpEncoding::Json) | None => (JSON, as_json.to_string().into_bytes()),
    };
    (status, [(CONTENT_TYPE, content_type)], body).into_response()
}
