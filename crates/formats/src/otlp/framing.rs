//! Where the records of a binary OTLP file begin and end.

use std::ops::Range;

use super::wire::varint;
use crate::chunks::Cutter;

pub(super) const PREFIX_BYTES: usize = 4;
/// Collectors write batches of a few megabytes. Text, read as a length, is always above this.
pub(super) const MAX_RECORD_BYTES: usize = 128 << 20;
pub(super) const ZSTD_MAGIC: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];
/// Field 1, with a length: how a request starts, and each of its resources. Also a line feed.
const FIRST_FIELD: u8 = 0x0a;
const SECOND_FIELD: u8 = 0x12;
/// Enough to hold a tag, a length and the start of what follows.
const HEADER_BYTES: usize = 16;
/// Tempo's counters and status message are short; a long one is damage.
const MAX_TRAILER_BYTES: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Framing {
    /// Request bodies back to back, which is again one request. A record is a top-level field.
    Bare,
    /// The collector's file exporter: each record follows its length, in four bytes, big-endian.
    Prefixed,
}

impl Framing {
    /// The length that the record at the start of `bytes` claims, header included, or `None` if no
    /// record starts like that.
    pub(super) fn record_len(self, bytes: &[u8]) -> Option<usize> {
        if self == Framing::Prefixed {
            let (prefix, body) = bytes.split_first_chunk::<PREFIX_BYTES>()?;
            let len = u32::from_be_bytes(*prefix) as usize;
            let is_body = matches!(body, [] | [FIRST_FIELD | b'{' | 0x28, ..]);
            return (len == 0 || is_body && len <= MAX_RECORD_BYTES).then(|| len + PREFIX_BYTES);
        }
        let (&tag, mut rest) = bytes.split_first()?;
        let number = usize::try_from(varint(&mut rest)?).ok()?;
        let header = bytes.len() - rest.len();
        match (tag, rest) {
            (FIRST_FIELD, _) if number == 0 => Some(header),
            (FIRST_FIELD, [] | [FIRST_FIELD | SECOND_FIELD | 0x1a | 0xc2, ..]) => {
                header.checked_add(number)
            }
            // Fields 2 to 4 of a Tempo v2 reply.
            (SECOND_FIELD | 0x22, _) if number <= MAX_TRAILER_BYTES => Some(header + number),
            (0x18, _) => Some(header),
            _ => None,
        }
    }

    /// Whether a record starts here beyond reasonable doubt.
    pub(super) fn surely_starts(self, bytes: &[u8]) -> bool {
        let Some(len) = self.record_len(bytes) else { return false };
        let record = &bytes[..len.min(bytes.len())];
        match self {
            Framing::Bare => opens_resource(record),
            Framing::Prefixed => {
                let body = &record[PREFIX_BYTES..];
                body.starts_with(ZSTD_MAGIC)
                    || body.starts_with(b"{\"resource")
                    || opens_resource(body)
            }
        }
    }

    /// Whether `record` is all there is of one that should be longer.
    pub(super) fn is_torn(self, record: &[u8]) -> bool {
        self.record_len(record).map_or(record.len() < HEADER_BYTES, |len| len > record.len())
    }
}

/// Whether `bytes` go down through resource list, resource and attribute to a key and its value.
fn opens_resource(mut bytes: &[u8]) -> bool {
    let mut room = u64::MAX;
    // Tempo v2 adds a fifth level.
    for depth in 1..=5 {
        let Some(mut rest) = bytes.strip_prefix(&[FIRST_FIELD]) else { return false };
        let Some(len) = varint(&mut rest).filter(|len| (1..room).contains(len)) else {
            return false;
        };
        if depth >= 4
            && let Some((key, [SECOND_FIELD, ..])) = rest.split_at_checked(len as usize)
            && key.iter().all(u8::is_ascii_graphic)
        {
            return true;
        }
        (bytes, room) = (rest, len);
    }
    false
}

impl Cutter for Framing {
    /// Damage between two records becomes a record of its own, for the parser to report.
    fn cut(
        &mut self,
        bytes: &[u8],
        at_end: bool,
        records: &mut Vec<Range<usize>>,
    ) -> Option<usize> {
        let mut at = 0;
        while at < bytes.len() && (at_end || bytes.len() - at >= HEADER_BYTES) {
            let end = match self.record_len(&bytes[at..]) {
                Some(len) => at.checked_add(len).filter(|&end| end <= bytes.len()),
                None => (at + 1..bytes.len()).find(|&next| self.surely_starts(&bytes[next..])),
            };
            let Some(end) = end.or(at_end.then_some(bytes.len())) else { break };
            records.push(at..end);
            at = end;
        }
        Some(at)
    }
}
