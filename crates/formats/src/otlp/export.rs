//! Reads one export request for a receiver, with the code that will later read it from a file.

use serde::de::IgnoredAny;
use tailsight_model::{Recording, SourceId};

use super::{Sink, json, messages};
use crate::json::Cursor;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OtlpEncoding {
    Protobuf,
    Json,
}

/// The spans of an `ExportTraceServiceRequest` before any dialect, or why `body` is none.
pub fn read_otlp_export(body: &[u8], encoding: OtlpEncoding) -> Result<Recording, String> {
    let mut piece = Recording::default();
    let sink = &mut Sink { piece: &mut piece, source: SourceId(0), place: &|_| String::new() };
    match encoding {
        _ if body.is_empty() => {}
        OtlpEncoding::Protobuf => {
            messages::read_body(body, sink).or(Err("the body is not valid OTLP protobuf"))?;
        }
        OtlpEncoding::Json => {
            // The reader forgives damage, as a file needs; a sender should hear of it.
            serde_json::from_slice::<IgnoredAny>(body)
                .map_err(|error| format!("the body is not valid JSON: {error}"))?;
            let is_object = body.trim_ascii_start().starts_with(b"{");
            if !is_object || json::read_record(&mut Cursor::new(body, 0), sink).is_err() {
                return Err("the body is not an OTLP export request".to_owned());
            }
        }
    }
    piece.spans.discard_pending();
    Ok(piece)
}
