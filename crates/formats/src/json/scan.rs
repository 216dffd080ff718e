//! Searches in the bytes of JSON that need no parser.

/// The next quote, backslash or line feed from `at`, or the end. Strings are short, so eight bytes
/// a step in a register beats a call to a vector routine.
#[inline(always)]
pub(super) fn next_string_stop(bytes: &[u8], mut at: usize) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    while let Some(word) = bytes[at..].first_chunk::<8>() {
        let word = u64::from_le_bytes(*word);
        let borrows = |byte: u8| (word ^ (ONES * u64::from(byte))).wrapping_sub(ONES);
        let stops = (borrows(b'"') | borrows(b'\\') | borrows(b'\n')) & !word & (ONES << 7);
        if stops != 0 {
            return at + stops.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    at + bytes[at..].iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | b'\n')).count()
}

/// Whether `"key"` stands as an object's key somewhere in `text`.
pub(crate) fn has_key(text: &[u8], key: &str) -> bool {
    let quoted = format!("\"{key}\"");
    memchr::memmem::find_iter(text, &quoted)
        .any(|at| text[at + quoted.len()..].trim_ascii_start().starts_with(b":"))
}
