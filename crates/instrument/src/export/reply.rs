//! What a collector says of an export that it took only in part.

/// From OTLP's `partial_success`, in either encoding. Zero if the reply has none.
pub(super) fn rejected_spans(reply: &[u8]) -> usize {
    in_protobuf(reply).or_else(|| in_json(reply)).unwrap_or(0)
}

fn in_json(reply: &[u8]) -> Option<usize> {
    let text = std::str::from_utf8(reply).ok()?;
    let (_, rest) =
        text.split_once("\"rejectedSpans\"").or(text.split_once("\"rejected_spans\""))?;
    let number = rest.trim_start_matches(|c: char| c.is_whitespace() || matches!(c, ':' | '"'));
    number.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// The count is the first field of the first field, and encoders write fields in order.
fn in_protobuf(reply: &[u8]) -> Option<usize> {
    let (_, partial_success) = varint(reply.strip_prefix(&[0x0a])?)?;
    Some(varint(partial_success.strip_prefix(&[0x08])?)?.0)
}

/// With the bytes after it. No export has 2^28 spans, so four bytes are enough.
fn varint(bytes: &[u8]) -> Option<(usize, &[u8])> {
    let (own, rest) = bytes.split_at(bytes.iter().take(4).position(|byte| *byte < 0x80)? + 1);
    Some((own.iter().rfold(0, |value, byte| (value << 7) | usize::from(byte & 0x7f)), rest))
}

#[cfg(test)]
mod tests {
    use super::rejected_spans;

    #[test]
    fn rejected_spans_are_read_in_either_encoding() {
        assert_eq!(rejected_spans(b"\n\x07\x08\xac\x02\x12\x02no"), 300);
        assert_eq!(rejected_spans(br#"{"partialSuccess": {"rejectedSpans": "7"}}"#), 7);
        assert_eq!(rejected_spans(br#"{"partial_success":{"rejected_spans":7}}"#), 7);
        for whole in [&b""[..], b"\n\0", b"\n\x04\x12\x02no", b"\n\x07\x08\xac", b"{}", b"OK"] {
            assert_eq!(rejected_spans(whole), 0);
        }
    }
}
