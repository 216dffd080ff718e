//! What happens to an export request, whichever transport brought it.

use std::borrow::Cow;
use std::io::Read;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::http::HeaderMap;
use flate2::read::MultiGzDecoder;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use prost::Message;
use serde_json::json;
use tailsight_formats::{OtlpEncoding, count_otlp_spans};
use tokio::sync::Semaphore;

use super::{Export, TraceSink};

/// The specification's suggestion. It holds before and after decompression.
const MAX_BODY_BYTES: usize = 64 << 20;
/// Each may hold a whole decompressed body, so this bounds the memory that small requests can claim.
const MAX_DECODING: usize = 4;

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
}

impl Refusal {
    pub(super) fn grpc_code(&self) -> i32 {
        match self {
            Refusal::Malformed(_) => 3,
            Refusal::TooLarge => 8,
            Refusal::UnknownCompression | Refusal::UnknownType | Refusal::UnknownPath => 12,
            Refusal::Unavailable => 14,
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
}

impl Intake {
    pub(super) fn new(sink: Arc<dyn TraceSink>) -> Intake {
        Intake { sink, decoding: Arc::new(Semaphore::new(MAX_DECODING)) }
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
        tokio::task::spawn_blocking(keep).await.unwrap_or(Err(Refusal::Unavailable))
    }

    pub(super) fn report(&self, refusal: &Refusal) {
        self.sink.turned_away(&format!("an OTLP request was refused: {refusal}"));
    }

    fn keep_traces(&self, payload: &Payload) -> Result<ExportResponse, Refusal> {
        let body = match payload.is_gzip {
            true => Cow::Owned(gunzip(&payload.bytes)?),
            false => Cow::Borrowed(&payload.bytes[..]),
        };
        let counts = count_otlp_spans(&body, payload.encoding).map_err(Refusal::Malformed)?;
        let export = Export { encoding: payload.encoding, body: &body, spans: counts.readable };
        if export.spans > 0 && !self.sink.keep(&export) {
            return Err(Refusal::Unavailable);
        }
        Ok(match counts.unreadable {
            0 => ExportResponse::default(),
            rejected => self.partly(rejected, "some spans are malformed or have no trace id"),
        })
    }

    fn partly(&self, rejected: u64, reason: &str) -> ExportResponse {
        self.sink.turned_away(reason);
        let partial = PartialSuccess { rejected: rejected as i64, error_message: reason.into() };
        ExportResponse { partial_success: Some(partial) }
    }
}

/// `framing_bytes` do not count towards the limit.
pub(super) async fn read_body(body: Body, framing_bytes: usize) -> Result<Bytes, Refusal> {
    match Limited::new(body, MAX_BODY_BYTES + framing_bytes).collect().await {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(Refusal::TooLarge),
        Err(_) => Err(Refusal::Malformed("the body was cut short".to_owned())),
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
