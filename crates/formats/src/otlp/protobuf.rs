//! Binary OTLP files: request bodies, Tempo's replies, and what the collector's file exporter writes
//! with `format: proto` or with `compression: zstd`.

use std::io::Read;
use std::ops::Range;

use tailsight_model::{Recording, Repair};

use super::framing::{Framing, MAX_RECORD_BYTES, PREFIX_BYTES, ZSTD_MAGIC};
use super::{Sink, json, messages};
use crate::ReadError;
use crate::chunks::{Chunk, read_chunks};
use crate::format::Format;
use crate::input::Input;
use crate::json::Cursor;
use crate::limits::MAX_EXPANSION;

pub(crate) const PROTOBUF: Format = Format {
    name: "OTLP protobuf",
    recognises: |head| framing(head).is_some(),
    read: |input, _, recording| read(input, recording),
};

type Fault = &'static str;

fn framing(mut head: &[u8]) -> Option<Framing> {
    // A body starts with a line feed, as text may, so one byte decides nothing.
    if head.starts_with(b"\n") && (Framing::Bare.surely_starts(head) || messages::has_span(head)) {
        return Some(Framing::Bare);
    }
    while let Some(after_empty_record) = head.strip_prefix(&[0; PREFIX_BYTES]) {
        head = after_empty_record;
    }
    let len = Framing::Prefixed.record_len(head)?;
    let body = &head[PREFIX_BYTES..len.min(head.len())];
    let is_record = Framing::Prefixed.surely_starts(head) || messages::has_span(body);
    is_record.then_some(Framing::Prefixed)
}

fn read(input: &mut Input, recording: &mut Recording) -> Result<(), ReadError> {
    let framing = framing(input.head()).unwrap_or(Framing::Bare);
    let before = (recording.log.spans_read, recording.log.repairs.clone());
    read_chunks(input, &mut { framing }, recording, |chunk, piece| {
        for record in &chunk.records {
            read_record(framing, chunk, record.clone(), piece);
        }
    })?;
    if before == (recording.log.spans_read, recording.log.repairs.clone()) {
        return Err(input.unusable(super::NO_SPANS));
    }
    Ok(())
}

fn read_record(framing: Framing, chunk: &Chunk, range: Range<usize>, piece: &mut Recording) {
    let record = &chunk.bytes[range.clone()];
    let is_torn = chunk.is_last && range.end == chunk.bytes.len() && framing.is_torn(record);
    let header = if framing == Framing::Prefixed { PREFIX_BYTES } else { 0 };
    let (source, start) = (chunk.source, chunk.byte(range.start));
    let outcome = match framing.record_len(record).map(|_| &record[header..]) {
        None => Err("is not OTLP"),
        Some(body) if body.starts_with(ZSTD_MAGIC) => decompress(body, is_torn).and_then(|body| {
            let place = &|_| format!("the compressed record at byte {start}");
            read_body(&body, &mut Sink { piece, source, place })
        }),
        Some(body) => {
            let place = &|at| format!("byte {}", chunk.byte(range.start + header + at));
            read_body(body, &mut Sink { piece, source, place })
        }
    };
    piece.spans.discard_pending();
    if is_torn {
        piece.log.repaired(Repair::CutShort, source, || {
            format!(
                "the file ends inside the record at byte {start}. Copy it again to get the rest"
            )
        });
    } else if let Err(fault) = outcome {
        piece.log.repaired(Repair::BadRecord, source, || {
            format!(
                "byte {start}: this record {fault}, so some or all of it was skipped. Check that \
                 the file was copied as binary and has only one writer"
            )
        });
    }
}

fn read_body(body: &[u8], sink: &mut Sink) -> Result<(), Fault> {
    if body.starts_with(b"{") {
        return json::read_record(&mut Cursor::new(body, 0), sink).or(Err("is not valid JSON"));
    }
    messages::read_body(body, sink).or(Err("is not valid protobuf"))
}

/// What comes out of a torn frame is sound as far as it goes; what comes out of a damaged one is not.
fn decompress(frame: &[u8], is_torn: bool) -> Result<Vec<u8>, Fault> {
    let most = frame.len().saturating_mul(MAX_EXPANSION as usize).min(MAX_RECORD_BYTES);
    let mut body = Vec::new();
    let read = zstd::Decoder::with_buffer(frame)
        .and_then(|decoder| decoder.take(most as u64 + 1).read_to_end(&mut body));
    match read {
        Ok(len) if len > most => Err("decompresses to over 128 MiB or 1000 times its size"),
        Err(_) if !is_torn => Err("is not valid zstd"),
        _ => Ok(body),
    }
}
