//! Spans that arrived together, compressed, with an index of their traces.

use std::cell::RefCell;
use std::io;
use std::ops::Range;

use rusqlite::{Transaction, params};
use tailsight_formats::Encoder;
use tailsight_formats::encode::Request;
use tailsight_model::time::SECOND;
use tailsight_model::{Nanos, Recording, SpanIdx};
use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};
use zstd::bulk::Compressor;

use crate::index::IndexBuilder;
use crate::otlp::Span;

/// A larger export is split, since a batch is decompressed whole for any one trace in it.
const MAX_SPANS: usize = 4096;
/// A span of more bytes than this counts as several, so that limits on spans bound memory too.
pub(crate) const BYTES_PER_SPAN: u64 = 256;
const ZSTD_LEVEL: i32 = 1;

/// Whole seconds since the epoch.
pub(crate) type Second = i64;

pub(crate) fn second_of(time: Nanos) -> Second {
    (time / SECOND).clamp(0, u32::MAX.into())
}

/// What these spans count for against a limit.
pub(crate) fn cost(spans: u64, bytes: usize) -> u64 {
    spans.max(bytes as u64 / BYTES_PER_SPAN)
}

pub struct Batch {
    /// An exporter that missed its answer sends the same batch again.
    fingerprint: u128,
    spans: u64,
    cost: u64,
    first_start: Nanos,
    last_end: Nanos,
    index: Vec<u8>,
    body: Vec<u8>,
}

impl Batch {
    /// The spans must be on the wall clock, and no dialect may have changed them. They are known
    /// again by their content, or else by `origin`, from which they were made.
    pub fn all_of(recording: &Recording, origin: Option<&[u8]>) -> Vec<Batch> {
        let (spans, mut encoder) = (&recording.spans, Encoder::new(recording));
        let origin = origin.map(|bytes| xxh3_128(bytes).to_le_bytes());
        let batch = |first: usize| {
            let rows = first..spans.len().min(first + MAX_SPANS);
            let (mut request, mut index) = (Request::default(), IndexBuilder::default());
            for row in rows.clone() {
                let (resource, span) = encoder.encode(row as SpanIdx);
                request.add(resource, span);
                Span::new(resource, span).iter().for_each(|it| index.add(it, spans.start[row]));
            }
            let request = request.finish();
            Batch {
                fingerprint: match origin {
                    Some(origin) => xxh3_128_with_seed(&origin, first as u64),
                    None => xxh3_128(&request),
                },
                spans: rows.len() as u64,
                cost: cost(rows.len() as u64, request.len()),
                first_start: spans.start[rows.clone()].iter().copied().min().unwrap_or(0),
                last_end: spans.end[rows].iter().copied().max().unwrap_or(0),
                index: index.finish(),
                body: compress(&request),
            }
        };
        (0..spans.len()).step_by(MAX_SPANS).map(batch).collect()
    }

    pub fn spans(&self) -> u64 {
        self.spans
    }

    pub fn bytes(&self) -> usize {
        self.index.len() + self.body.len()
    }

    /// Those in which its spans start, and maybe more.
    pub(crate) fn seconds(&self) -> Range<Second> {
        second_of(self.first_start)..second_of(self.last_end) + 1
    }

    pub(crate) fn request(&self) -> io::Result<Vec<u8>> {
        decompress(&self.body)
    }

    /// Says whether it was new.
    pub(crate) fn insert(&self, transaction: &Transaction, now: Nanos) -> rusqlite::Result<bool> {
        let mut insert = transaction.prepare_cached(
            "INSERT INTO batches
                 (fingerprint, received, spans, cost, bytes, first_start, last_end, traces, body)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (fingerprint) DO NOTHING",
        )?;
        let rows = insert.execute(params![
            self.fingerprint.to_le_bytes(),
            now,
            self.spans as i64,
            self.cost as i64,
            self.bytes() as i64,
            self.first_start,
            self.last_end,
            self.index,
            self.body,
        ])?;
        Ok(rows == 1)
    }
}

pub(crate) fn compress(bytes: &[u8]) -> Vec<u8> {
    thread_local! {
        // Setting one up takes as long as compressing a small batch.
        static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::default();
    }
    let mut compressed = COMPRESSOR.with_borrow_mut(|compressor| {
        let settings = compressor.set_compression_level(ZSTD_LEVEL);
        (settings.and(compressor.include_checksum(true)).and_then(|()| compressor.compress(bytes)))
            .expect("zstd fails only without memory")
    });
    compressed.shrink_to_fit();
    compressed
}

pub(crate) fn decompress(bytes: &[u8]) -> io::Result<Vec<u8>> {
    /// Far above what was written, in case the header that states the length is damaged.
    const MAX_BYTES: usize = 2 << 30;
    let stated = zstd::zstd_safe::get_frame_content_size(bytes).ok().flatten();
    zstd::bulk::decompress(bytes, stated.map_or(0, |len| MAX_BYTES.min(len as usize)))
}
