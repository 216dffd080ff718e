//! What happens to an export request, whichever transport brought it.

use std::borrow::Cow;
use std::io::Read;
use std::pin::Pin;
use std::sync::Arc;

use axum::body::Bytes;
use axum::http::HeaderMap;
use flate2::read::MultiGzDecoder;
use prost::Message;
use serde_json::json;
use tailsight_formats::{OtlpEncoding, read_otlp_export};
use tailsight_model::{Recording, Repair};
use tokio::sync::Semaphore;

use super::body::{MAX_BODY_BYTES, MemoryBudget};
use super::rejection::Rejection;

/// Each may hold a whole decompressed body, so this bounds the memory that small requests can claim.
const MAX_DECODING: usize = 2;

/// One request's spans, decompressed and checked.
pub struct Export<'a> {
    pub encoding: OtlpEncoding,
    /// As it was sent, secrets included.
    pub body: &'a [u8],
    /// What the sink may keep of it, as the readers take it and before any dialect.
    pub read: &'a Recording,
}

/// Says in the end how many of the spans came too late to count, or `None` if none was kept.
pub type Receipt = Pin<Box<dyn Future<Output = Option<u64>> + Send>>;

pub trait TraceSink: Send + Sync + 'static {
    /// Keeps the spans, and may block. The sender is answered only after the receipt, and is asked
    /// to try again if that says `None`.
    fn keep(&self, export: &Export) -> Receipt;
    /// Whether the user has asked for prompts and secrets to be kept.
    fn keeps_content(&self) -> bool;
    /// Hears why something that was sent is not kept. There are only a few of `kind`.
    fn turned_away(&self, kind: &'static str, reason: &str);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Signal {
    Traces,
    Metrics,
    Logs,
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
pub(super) struct Receiver {
    sink: Arc<dyn TraceSink>,
    decoding: Arc<Semaphore>,
    pub budget: MemoryBudget,
}

impl Receiver {
    pub(super) fn new(sink: Arc<dyn TraceSink>) -> Receiver {
        Receiver {
            sink,
            decoding: Arc::new(Semaphore::new(MAX_DECODING)),
            budget: MemoryBudget::new(),
        }
    }

    pub(super) async fn take(&self, payload: Payload) -> Result<ExportResponse, Rejection> {
        // Success with a warning: an error would have the sender log or retry for ever.
        match payload.signal {
            Signal::Traces => {}
            Signal::Metrics => {
                return Ok(self.partial_success(
                    "not_traces",
                    0,
                    "OTLP metrics are not kept. Scrape /metrics instead",
                ));
            }
            Signal::Logs => {
                return Ok(self.partial_success("not_traces", 0, "OTLP logs are not kept"));
            }
        }
        let permit = self.decoding.clone().acquire_owned().await;
        let receiver = self.clone();
        let keep = move || {
            let _permit = permit;
            receiver.keep_traces(&payload)
        };
        let kept = tokio::task::spawn_blocking(keep).await;
        let (receipt, response) = kept.unwrap_or(Err(Rejection::Unavailable))?;
        Ok(match receipt.await.ok_or(Rejection::Unavailable)? {
            0 => response,
            late => {
                let bad = response.partial_success.map_or(0, |it| it.rejected as u64);
                let reason = "some spans came too late, for a time that has been thinned, and are \
                              in no figure. Check the sender's clock and its queue";
                self.partial_success("late", bad + late, reason)
            }
        })
    }

    pub(super) fn report(&self, rejection: &Rejection) {
        self.sink
            .turned_away(rejection.kind(), &format!("an OTLP request was refused: {rejection}"));
    }

    fn keep_traces(&self, payload: &Payload) -> Result<(Receipt, ExportResponse), Rejection> {
        let body = match payload.is_gzip {
            true => Cow::Owned(gunzip(&payload.bytes)?),
            false => Cow::Borrowed(&payload.bytes[..]),
        };
        let read = &mut read_otlp_export(&body, payload.encoding).map_err(Rejection::Malformed)?;
        if !self.sink.keeps_content() {
            read.withhold_content();
        }
        let receipt = match read.log.spans_read {
            0 => Box::pin(std::future::ready(Some(0))),
            _ => self.sink.keep(&Export { encoding: payload.encoding, body: &body, read }),
        };
        let untimed = read.log.spans_read - read.spans.len() as u64;
        let response = match read.log.repairs.get(Repair::BadRecord) {
            0 if untimed == 0 => ExportResponse::default(),
            0 => {
                self.partial_success("bad_spans", untimed, "some spans have no usable start or end")
            }
            bad => self.partial_success(
                "bad_spans",
                bad + untimed,
                "some spans are malformed or have no trace id",
            ),
        };
        Ok((receipt, response))
    }

    fn partial_success(&self, kind: &'static str, rejected: u64, reason: &str) -> ExportResponse {
        self.sink.turned_away(kind, reason);
        let partial = PartialSuccess { rejected: rejected as i64, error_message: reason.into() };
        ExportResponse { partial_success: Some(partial) }
    }
}

/// Reads the header that names the compression.
pub(super) fn is_gzip(headers: &HeaderMap, name: &str) -> Result<bool, Rejection> {
    let value = headers.get(name).map(|value| value.as_bytes().to_ascii_lowercase());
    match value.as_deref() {
        None | Some(b"" | b"identity") => Ok(false),
        Some(b"gzip") => Ok(true),
        Some(_) => Err(Rejection::UnknownCompression),
    }
}

fn gunzip(compressed: &[u8]) -> Result<Vec<u8>, Rejection> {
    let mut body = Vec::new();
    match MultiGzDecoder::new(compressed).take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut body) {
        Ok(len) if len > MAX_BODY_BYTES => Err(Rejection::TooLarge),
        Err(_) if !compressed.is_empty() => {
            Err(Rejection::Malformed("the body is not valid gzip".to_owned()))
        }
        _ => Ok(body),
    }
}
