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

#[inline(always)]
fn number(text: &[u8]) -> Option<u128> {
    let usual = match text.as_chunks() {
        ([only], []) => sixteen_hex_digits(only).map(u128::from),
        ([high, low], []) => (sixteen_hex_digits(high).zip(sixteen_hex_digits(low)))
            .map(|(high, low)| u128::from(high) << 64 | u128::from(low)),
        _ => None,
    };
    usual.or_else(|| any_number(text))
}

fn any_number(text: &[u8]) -> Option<u128> {
    let digits = text.strip_prefix(b"0x").unwrap_or(text);
    let (high, low) = digits.split_at(digits.len().saturating_sub(16));
    match (hex(high), hex(low)) {
        (Some(high), Some(low)) => Some(u128::from(high) << 64 | u128::from(low)),
        _ => base64(text),
    }
}

#[inline]
fn hex(digits: &[u8]) -> Option<u64> {
    if let Ok(whole) = digits.try_into() {
        return sixteen_hex_digits(whole);
    }
    let add =
        |number: u64, &digit: &u8| Some(number << 4 | u64::from(char::from(digit).to_digit(16)?));
    digits.iter().try_fold(0, add).filter(|_| digits.len() < 16)
}

#[inline(always)]
pub(crate) fn sixteen_hex_digits(digits: &[u8; 16]) -> Option<u64> {
    let both = u128::from_be_bytes(*digits);
    Some(eight_hex_digits((both >> 64) as u64)? << 32 | eight_hex_digits(both as u64)?)
}

/// All bytes at once, the first digit being the highest.
#[inline(always)]
fn eight_hex_digits(bytes: u64) -> Option<u64> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    // For ASCII, the top bit of each byte says whether it lies in the range.
    let within = |bytes: u64, first: u8, last: u8| {
        let reaches = |least: u8| bytes.wrapping_add(ONES * u64::from(0x80 - least));
        reaches(first) & !reaches(last + 1)
    };
    let letters = within(bytes | (ONES * 0x20), b'a', b'f');
    if (within(bytes, b'0', b'9') | letters) & !bytes & (ONES << 7) != ONES << 7 {
        return None;
    }
    let nibbles = (bytes & (ONES * 0x0f)) + 9 * (letters >> 7 & ONES);
    let pairs = (nibbles | nibbles >> 4) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs | pairs >> 8) & 0x0000_ffff_0000_ffff;
    Some((fours | fours >> 16) & 0xffff_ffff)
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

    #[test]
    fn any_byte_in_any_place_reads_as_the_standard_library_reads_it() {
        for (place, byte) in (0..16).flat_map(|place| (0..=255).map(move |byte| (place, byte))) {
            let mut digits = *b"09afAF1e5Cb7d2E8";
            digits[place] = byte;
            let text = str::from_utf8(&digits).ok().filter(|_| byte != b'+');
            let expected = text.and_then(|text| u64::from_str_radix(text, 16).ok());
            assert_eq!(sixteen_hex_digits(&digits), expected, "{byte} at {place}");
        }
    }
}
