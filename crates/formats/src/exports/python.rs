//! The lists and dictionaries that pandas writes into a CSV cell, in Python's own notation.

use memchr::memchr2;

/// `None` unless its first string is in single quotes. A call, such as `datetime(2026, 3, 14)`,
/// becomes `null`.
pub(super) fn as_json(text: &[u8]) -> Option<Vec<u8>> {
    memchr2(b'\'', b'"', text).filter(|&at| text[at] == b'\'')?;
    let (mut json, mut rest, mut open_calls) = (Vec::with_capacity(text.len()), text, 0usize);
    while let Some(&byte) = rest.first() {
        let is_of_word = |it: &u8| it.is_ascii_alphanumeric() || matches!(it, b'_' | b'.');
        let len = match byte {
            b'\'' | b'"' => string_len(rest),
            _ => rest.iter().take_while(|it| is_of_word(it)).count().max(1),
        };
        let token;
        (token, rest) = rest.split_at(len);
        match token {
            b"(" => open_calls += 1,
            b")" if open_calls == 1 => {
                open_calls = 0;
                json.extend(b"null");
            }
            b")" => open_calls = open_calls.saturating_sub(1),
            _ if open_calls > 0 || (is_of_word(&byte) && rest.starts_with(b"(")) => {}
            b"True" => json.extend(b"true"),
            b"False" => json.extend(b"false"),
            [b'\'', inside @ .., b'\''] => requote(inside, &mut json),
            // The `b` before a string of bytes.
            b"b" => {}
            [first, ..] if first.is_ascii_alphabetic() => json.extend(b"null"),
            _ => json.extend(token),
        }
    }
    Some(json)
}

fn string_len(text: &[u8]) -> usize {
    let mut at = 1;
    while let Some(offset) = text.get(at..).and_then(|rest| memchr2(text[0], b'\\', rest)) {
        if text[at + offset] != b'\\' {
            return at + offset + 1;
        }
        at += offset + 2;
    }
    text.len()
}

fn requote(inside: &[u8], json: &mut Vec<u8>) {
    json.push(b'"');
    for &byte in inside {
        json.extend((byte == b'"').then_some(b'\\'));
        json.push(byte);
    }
    json.push(b'"');
}
