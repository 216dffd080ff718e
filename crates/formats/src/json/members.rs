//! Members of JSON objects that several trace formats look for, or write alike.

use std::borrow::Cow;

use memchr::memmem;
use tailsight_model::{Recording, Sym, TraceId, Value};

use super::{Cursor, Parsed};
use crate::ids::trace_id;

/// The first key of the object that `text` starts with.
pub(crate) fn first_key(text: &[u8]) -> Option<&[u8]> {
    let mut cursor = Cursor::new(text, 0);
    cursor.eat(b'{').then(|| cursor.key().ok())?
}

/// Whether some `key` in `text` has a value that starts with these tokens. Spaces may part them.
pub(crate) fn has_member(text: &[u8], key: &str, tokens: &[&str]) -> bool {
    let quoted = format!("\"{key}\"");
    memmem::find_iter(text, &quoted).any(|at| {
        let rest = &text[at + quoted.len()..];
        let mut tokens = [":"].iter().chain(tokens);
        tokens
            .try_fold(rest, |rest, token| rest.trim_ascii_start().strip_prefix(token.as_bytes()))
            .is_some()
    })
}

/// `None` for an empty id or `null`.
#[inline]
pub(crate) fn trace(cursor: &mut Cursor) -> Parsed<Option<TraceId>> {
    let text = cursor.scalar()?;
    Ok((!text.bytes().is_empty()).then(|| trace_id(text.bytes())))
}

/// A key that the user chose, which unlike a format's own may hold escapes.
pub(crate) fn unescaped(key: &[u8]) -> Cow<'_, [u8]> {
    if !key.contains(&b'\\') {
        return key.into();
    }
    let quoted = [b"\"", key, b"\""].concat();
    Cursor::new(&quoted, 0).scalar().map_or(key.into(), |text| text.bytes().to_vec().into())
}

/// One member of a plain object of attributes. `None` for arrays, objects, null and long text.
pub(crate) fn attribute(
    cursor: &mut Cursor,
    key: &[u8],
    recording: &mut Recording,
) -> Parsed<Option<(Sym, Value)>> {
    let value = cursor.scalar()?.value(recording);
    Ok(value.map(|value| (recording.strings.intern_bytes(&unescaped(key)), value)))
}
