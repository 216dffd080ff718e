//! Trace and span ids as text: hex of any length and case, base64, or anything else.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use tailsight_model::{SpanId, TraceId};

#[inline]
pub fn trace_id(text: &[u8]) -> TraceId {
    number(text).map_or_else(|| TraceId::hashed(text), TraceId)
}

/// Empty and all-zero ids are [`SpanId::NONE`].
#[inline]
pub fn span_id(text: &[u8]) -> SpanId {
    match number(text).map(u64::try_from) {
        Some(Ok(id)) => SpanId(id),
        _ => SpanId::hashed(text),
    }
}

#[inline]
fn number(text: &[u8]) -> Option<u128> {
    let digits = text.strip_prefix(b"0x").unwrap_or(text);
    let (high, low) = digits.split_at(digits.len().saturating_sub(16));
    match (hex(high), hex(low)) {
        (Some(high), Some(low)) => Some(u128::from(high) << 64 | u128::from(low)),
        _ => base64(text),
    }
}

#[inline]
fn hex(digits: &[u8]) -> Option<u64> {
    const INVALID: u8 = 0x10;
    const VALUES: [u8; 256] = {
        let mut values = [INVALID; 256];
        let mut byte = 0;
        while byte < 256 {
            if let Some(value) = (byte as u8 as char).to_digit(16) {
                values[byte] = value as u8;
            }
            byte += 1;
        }
        values
    };
    let (number, seen) = digits.iter().fold((0, 0), |(number, seen), &byte| {
        let value = VALUES[byte as usize];
        (number << 4 | u64::from(value), seen | value)
    });
    (seen < INVALID && digits.len() <= 16).then_some(number)
}

/// Hex digits are legal base64 too, but 8 and 16 bytes of base64 always end in `=`.
#[cold]
fn base64(text: &[u8]) -> Option<u128> {
    if !text.ends_with(b"=") {
        return None;
    }
    let bytes = STANDARD.decode(text).or_else(|_| URL_SAFE.decode(text)).ok()?;
    (bytes.len() <= 16).then(|| bytes.iter().fold(0, |id, &byte| id << 8 | u128::from(byte)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_an_id_is_the_same_id() {
        for text in ["00000000000000ff", "FF", "0x00ff", "AAAAAAAAAP8="] {
            assert_eq!(span_id(text.as_bytes()), SpanId(255), "{text}");
            assert_eq!(trace_id(text.as_bytes()), TraceId(255), "{text}");
        }
        assert_eq!(trace_id(b"00000000000000010000000000000002"), TraceId((1 << 64) + 2));
        assert!(span_id(b"").is_none() && span_id(b"0000000000000000").is_none());
        assert_ne!(span_id(b"left"), span_id(b"right"));
    }
}
