//! What happens to an export request, whichever transport brought it.

use std::borrow::Cow;
use std::io::Read;
use std::sync::Arc;

use axum::body::Bytes;
use axum::http::HeaderMap;
use flate2::read::MultiGzDecoder;
use prost::Message;
use serde_json::json;
use tailsight_formats::{OtlpEncoding, read_otlp_export};
use tailsight_model::Repair;
use tokio::sync::Semaphore;

use super::body::{MAX_BODY_BYTES, Room};
use super::{Export, Receipt, TraceSink};

/// Each may hold a whole decompressed body, so this bounds the memory that small requests can claim.
const MAX_DECODING: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Signal {
    Traces,
    Metrics,
    Logs,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("{0}")]
    Malformed(String),
    #[error("the body is over 64 MiB, as sent or once decompressed. Export smaller batches")]
    TooLarge,
    #[error("the compression is not supported. Use gzip or none")]
    UnknownCompression,
    #[error("the content type is not supported. Use application/x-protobuf or application/json")]
    UnknownType,
    #[error("nothing is received at this path. Send traces to /v1/traces")]
    UnknownPath,
    #[error("the spans could not be stored. Try again later")]
    Unavailable,
    #[error("too many spans are waiting to be stored. Try again later")]
    Overloaded,
}

impl Refusal {
    pub(super) fn grpc_code(&self) -> i32 {
        match self {
            Refusal::Malformed(_) => 3,
            Refusal::TooLarge => 8,
            Refusal::UnknownCompression | Refusal::UnknownType | Refusal::UnknownPath => 12,
            // RESOURCE_EXHAUSTED is retried only with details attached, UNAVAILABLE always.
            Refusal::Unavailable | Refusal::Overloaded => 14,
        }
    }

    fn kind(&self) -> &'static str {
        match self {
            Refusal::Malformed(_) => "malformed",
            Refusal::TooLarge => "too_large",
            Refusal::UnknownCompression | Refusal::UnknownType | Refusal::UnknownPath => {
                "unsupported"
            }
            Refusal::Unavailable => "unavailable",
            Refusal::Overloaded => "overloaded",
        }
    }
}

/// The three signals' responses have the same shape in protobuf.
#[derive(Message)]
pub(super) struct ExportResponse {
    #[prost(message, optional, tag = "1")]
    partial_success: Option<PartialSuccess>,
}

#[derive(Message)]
struct PartialSuccess {
    #[prost(int64, tag = "1")]
    rejected: i64,
    #[prost(string, tag = "2")]
    error_message: String,
}

impl ExportResponse {
    pub(super) fn to_json(&self) -> serde_json::Value {
        let Some(PartialSuccess { rejected, error_message }) = &self.partial_success else {
            return json!({});
        };
        let mut partial = json!({"errorMessage": error_message});
        if *rejected > 0 {
            partial["rejectedSpans"] = rejected.to_string().into();
        }
        json!({"partialSuccess": partial})
    }
}

pub(super) struct Payload {
    pub signal: Signal,
    pub encoding: OtlpEncoding,
    pub is_gzip: bool,
    pub bytes: Bytes,
}

#[derive(Clone)]
pub(super) struct Intake {
    sink: Arc<dyn TraceSink>,
    decoding: Arc<Semaphore>,
    pub room: Room,
}

impl Intake {
    pub(super) fn new(sink: Arc<dyn TraceSink>) -> Intake {
        Intake { sink, decoding: Arc::new(Semaphore::new(MAX_DECODING)), room: Room::new() }
    }

    pub(super) async fn take(&self, payload: Payload) -> Result<ExportResponse, Refusal> {
        // Success with a warning: an error would have the sender log or retry for ever.
        match payload.signal {
            Signal::Traces => {}
            Signal::Metrics => {
                return Ok(self.partly(0, "OTLP metrics are not kept. Scrape /metrics instead"));
            }
            Signal::Logs => return Ok(self.partly(0, "OTLP logs are not kept")),
        }
        let turn = self.decoding.clone().acquire_owned().await;
        let intake = self.clone();
        let keep = move || {
            let _turn = turn;
            intake.keep_traces(&payload)
        };
        let kept = tokio::task::spawn_blocking(keep).await;
        let (receipt, response) = kept.unwrap_or(Err(Refusal::Unavailable))?;
        if receipt.await { Ok(response) } else { Err(Refusal::Unavailable) }
    }

    pub(super) fn report(&self, refusal: &Refusal) {
        self.sink.turned_away(refusal.kind(), &format!("an OTLP request was refused: {refusal}"));
    }

    fn keep_traces(&self, payload: &Payload) -> Result<(Receipt, ExportResponse), Refusal> {
        let body = match payload.is_gzip {
            true => Cow::Owned(gunzip(&payload.bytes)?),
            false => Cow::Borrowed(&payload.bytes[..]),
        };
        let read = &read_otlp_export(&body, payload.encoding).map_err(Refusal::Malformed)?;
        let receipt = match read.log.spans_read {
            0 => Box::pin(std::future::ready(true)),
            _ => self.sink.keep(&Export { encoding: payload.encoding, body: &body, read }),
        };
        let untimed = read.log.spans_read - read.spans.len() as u64;
        let response = match read.log.repairs.get(Repair::BadRecord) {
            0 if untimed == 0 => ExportResponse::default(),
            0 => self.partly(untimed, "some spans have no usable start or end"),
            bad => self.partly(bad + untimed, "some spans are malformed or have no trace id"),
        };
        Ok((receipt, response))
    }

    fn partly(&self, rejected: u64, reason: &str) -> ExportResponse {
        self.sink.turned_away(if rejected > 0 { "bad_spans" } else { "not_traces" }, reason);
        let partial = PartialSuccess { rejected: rejected as i64, error_message: reason.into() };
        ExportResponse { partial_success: Some(partial) }
    }
}

/// Reads the header that names the compression.
pub(super) fn is_gzip(headers: &HeaderMap, name: &str) -> Result<bool, Refusal> {
    let value = headers.get(name).map(|value| value.as_bytes().to_ascii_lowercase());
    match value.as_deref() {
        None | Some(b"" | b"identity") => Ok(false),
        Some(b"gzip") => Ok(true),
        Some(_) => Err(Refusal::UnknownCompression),
    }
}

fn gunzip(compressed: &[u8]) -> Result<Vec<u8>, Refusal> {
    let mut body = Vec::new();
    match MultiGzDecoder::new(compressed).take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut body) {
        Ok(len) if len > MAX_BODY_BYTES => Err(Refusal::TooLarge),
        Err(_) if !compressed.is_empty() => {
            Err(Refusal::Malformed("the body is not valid gzip".to_owned()))
        }
        _ => Ok(body),
    }
}
