//! JSON for files that are large, and sometimes broken.

mod cursor;
mod elements;
mod expected;
pub(crate) mod members;
mod records;
mod scalar;

pub(crate) use cursor::{Cursor, Parsed};
pub(crate) use expected::Expected;
pub(crate) use records::{Layout, read_records};
pub(crate) use scalar::Scalar;

/// Whether `"key"` stands as an object's key somewhere in `text`.
pub(crate) fn has_key(text: &[u8], key: &str) -> bool {
    let quoted = format!("\"{key}\"");
    memchr::memmem::find_iter(text, &quoted)
        .any(|at| text[at + quoted.len()..].trim_ascii_start().starts_with(b":"))
}
