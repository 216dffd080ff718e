//! Rows that stand in an array inside a JSON object, as an API's reply has them.

use std::io::{self, Read};

use crate::json::Cursor;

/// The rows are this many objects deep at most, as in `{"data": {"rows": [...]}}`.
const MAX_DEPTH: usize = 2;

/// The keys of the arrays of objects in the object that `head` starts with, each with its depth.
pub(super) fn arrays(head: &[u8]) -> Vec<(Vec<u8>, usize)> {
    fn search(
        cursor: &mut Cursor,
        depth: usize,
        found: &mut Vec<(Vec<u8>, usize)>,
    ) -> crate::json::Parsed {
        cursor.object(|cursor, key| {
            let mut inside = cursor.clone();
            if inside.eat(b'[') && inside.peek() == Some(b'{') {
                found.push((key.to_vec(), depth));
            }
            if depth < MAX_DEPTH { search(cursor, depth + 1, found) } else { cursor.skip() }
        })
    }
    let mut found = Vec::new();
    // The head mostly ends inside the array.
    search(&mut Cursor::new(head, 0), 1, &mut found).ok();
    found
}

/// Blanks all but the arrays under one key, so that every byte keeps its place and its line.
pub(super) struct OnlyArrays<R> {
    bytes: R,
    key: Vec<u8>,
    key_depth: usize,
    depth: usize,
    is_inside: bool,
    in_string: bool,
    is_escaped: bool,
    /// The last string outside the arrays, as far as it could be the key.
    last_string: Vec<u8>,
}

impl<R> OnlyArrays<R> {
    pub(super) fn new(bytes: R, (key, key_depth): (Vec<u8>, usize)) -> OnlyArrays<R> {
        OnlyArrays {
            bytes,
            key,
            key_depth,
            depth: 0,
            is_inside: false,
            in_string: false,
            is_escaped: false,
            last_string: Vec::new(),
        }
    }

    /// Whether the next byte is kept.
    #[inline]
    fn keeps(&mut self, byte: u8) -> bool {
        if self.in_string {
            self.in_string = byte != b'\n' && (self.is_escaped || byte != b'"');
            self.is_escaped = byte == b'\\' && !self.is_escaped;
            if self.in_string && !self.is_inside && self.last_string.len() <= self.key.len() {
                self.last_string.push(byte);
            }
            return self.is_inside;
        }
        match byte {
            b'"' => {
                self.in_string = true;
                self.last_string.clear();
            }
            b'{' | b'[' => {
                self.is_inside |=
                    byte == b'[' && self.depth == self.key_depth && self.last_string == self.key;
                self.depth += 1;
            }
            b'}' | b']' => {
                self.depth = self.depth.saturating_sub(1);
                if self.is_inside && self.depth == self.key_depth {
                    self.is_inside = false;
                    return true;
                }
            }
            _ => {}
        }
        self.is_inside
    }
}

impl<R: Read> Read for OnlyArrays<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(buffer)?;
        for byte in &mut buffer[..count] {
            if !self.keeps(*byte) && *byte != b'\n' {
                *byte = b' ';
            }
        }
        Ok(count)
    }
}
