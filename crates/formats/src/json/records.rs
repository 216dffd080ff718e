//! Finds the records of a JSON file, whether they stand one after another or inside one document.

use std::ops::Range;

use memchr::memmem;
use tailsight_model::{Recording, Repair};

use super::elements::{Elements, first_record};
use super::{Cursor, Parsed, has_key};
use crate::ReadError;
use crate::chunks::{Chunk, read_chunks};
use crate::input::Input;

/// In JSON lines, and in indented objects back to back, only a record starts a line with `{`.
const OBJECT_LINE: &[u8] = b"\n{";
const ARRAY_LINE: &[u8] = b"\n[";
/// A first line longer than this is taken for a whole document.
const MAX_FIRST_LINE_BYTES: usize = 16 << 20;
/// How often, on average, a byte may be read again after a fault. This keeps reading linear.
const MAX_REREADS: usize = 4;

/// How a format arranges its records.
#[derive(Clone, Copy, Default)]
pub(crate) struct Layout<'a> {
    /// The keys that records stand under.
    pub envelope: &'a [&'a str],
    /// The keys that a record opens with, by which it is found in the middle of a line.
    pub openings: &'a [&'a [&'a str]],
    /// Set if records share the file with a program's other output. Unreadable text then counts as
    /// a lost record only if it has this key.
    pub telltale_key: Option<&'a str>,
}

/// As [`Layout::read`], for a format that is known by its envelope alone.
pub(crate) fn read_records(
    input: &mut Input,
    envelope: &[&str],
    recording: &mut Recording,
    parse: impl Fn(&mut Cursor, &Chunk, &mut Recording) -> Parsed + Sync,
) -> Result<(), ReadError> {
    Layout { envelope, ..Layout::default() }.read(input, recording, parse)
}

impl Layout<'_> {
    /// Calls `parse` at the start of every record, on all cores. A malformed record is counted, and
    /// reading goes on with the next.
    ///
    /// One large document is cut inside its arrays and under its envelope keys, while small ones
    /// are handed over whole. So `parse` must take both an envelope and what it holds.
    pub(crate) fn read(
        &self,
        input: &mut Input,
        recording: &mut Recording,
        parse: impl Fn(&mut Cursor, &Chunk, &mut Recording) -> Parsed + Sync,
    ) -> Result<(), ReadError> {
        let line_start = self.telltale_key.map(|_| OBJECT_LINE).or_else(|| line_start(input));
        if let Some(line_start) = line_start {
            // A search for one byte is vectorised backwards too; one for several is not.
            let starts_line = |bytes: &[u8], at: usize| bytes[at..].starts_with(line_start);
            let mut cutter = |bytes: &[u8]| {
                memchr::memrchr_iter(b'\n', bytes)
                    .find(|&at| starts_line(bytes, at))
                    .map(|at| at + 1)
            };
            return read_chunks(input, &mut cutter, recording, |chunk, piece| {
                let mut start = 0;
                let breaks = memchr::memchr_iter(b'\n', &chunk.bytes)
                    .filter(|&at| starts_line(&chunk.bytes, at))
                    .map(|at| at + 1);
                for end in breaks.chain([chunk.bytes.len()]) {
                    self.parse_range(chunk, start..end, piece, &parse);
                    start = end;
                }
            });
        }
        let mut cutter = Elements::new(input.head(), self.envelope);
        read_chunks(input, &mut cutter, recording, |chunk, piece| {
            for record in &chunk.records {
                self.parse_range(chunk, record.clone(), piece, &parse);
            }
        })?;
        if cutter.is_left_open() {
            recording.log.repaired(Repair::CutShort, input.source, || {
                "the file ends before its closing bracket. Copy it again to get the rest".to_owned()
            });
        }
        Ok(())
    }

    /// Parses the objects in `range`, inside arrays or not.
    fn parse_range(
        &self,
        chunk: &Chunk,
        range: Range<usize>,
        piece: &mut Recording,
        parse: impl Fn(&mut Cursor, &Chunk, &mut Recording) -> Parsed,
    ) {
        let bytes = &chunk.bytes[..range.end];
        let mut cursor = Cursor::new(bytes, range.start);
        let mut open_arrays = 0usize;
        let mut reread_budget = range.len() * MAX_REREADS;
        while let Some(token) = cursor.peek() {
            let (start, spans_before) = (cursor.position(), piece.log.spans_read);
            let is_sound = match token {
                b'{' => parse(&mut cursor, chunk, piece).is_ok(),
                b',' => cursor.eat(token),
                b'[' => {
                    open_arrays += 1;
                    cursor.eat(token)
                }
                b']' => {
                    open_arrays = open_arrays.saturating_sub(1);
                    cursor.eat(token)
                }
                _ => open_arrays > 0 && cursor.skip().is_ok(),
            };
            if is_sound {
                continue;
            }
            piece.spans.discard_pending();
            open_arrays = 0;
            let fault = cursor.position();
            // A writer that was killed and restarted carries on in the middle of a line, and the
            // torn record may have swallowed the start of the next.
            reread_budget = reread_budget.saturating_sub(fault - start);
            let from = match reread_budget {
                0 => fault,
                _ => first_record(Cursor::new(&bytes[..fault], start), self.envelope).1,
            };
            let unread = if piece.log.spans_read == spans_before { start } else { fault };
            let restart = self.next_record(bytes, from.max(start + 1), unread);
            let lost = &bytes[start..restart.unwrap_or(bytes.len())];
            let is_cut = token == b'{' && restart.is_none() && ends_file(chunk, fault);
            if is_cut || self.telltale_key.is_none_or(|key| has_key(lost, key)) {
                let at = if is_cut { start } else { fault.min(bytes.trim_ascii_end().len()) };
                report(chunk, at, is_cut, piece);
            }
            cursor = Cursor::new(bytes, restart.unwrap_or(bytes.len()));
        }
        if open_arrays > 0 && self.telltale_key.is_none() {
            report(chunk, range.start, ends_file(chunk, range.end), piece);
        }
    }

    /// The first envelope from `from` on, or the first record that is also `unread`.
    fn next_record(&self, bytes: &[u8], from: usize, unread: usize) -> Option<usize> {
        memchr::memchr_iter(b'{', &bytes[from..]).map(|offset| from + offset).find(|&at| {
            let opens_with = |keys: &[&str]| opens_with(Cursor::new(bytes, at + 1), keys);
            self.envelope.iter().any(|key| opens_with(&[key]))
                || (at >= unread && self.openings.iter().any(|keys| opens_with(keys)))
        })
    }
}

/// Whether an object's first members have these keys, all but the last with text for a value.
fn opens_with(mut cursor: Cursor, keys: &[&str]) -> bool {
    keys.iter().enumerate().all(|(idx, key)| {
        let is_at_key =
            idx == 0 || (cursor.peek() == Some(b'"') && cursor.skip().is_ok() && cursor.eat(b','));
        is_at_key && cursor.key() == Ok(key.as_bytes())
    })
}

fn ends_file(chunk: &Chunk, at: usize) -> bool {
    chunk.is_last && chunk.bytes[at..].trim_ascii().is_empty()
}

fn report(chunk: &Chunk, at: usize, is_cut: bool, piece: &mut Recording) {
    if is_cut {
        return piece.log.repaired(Repair::CutShort, chunk.source, || {
            let place = chunk.place(at);
            format!("the file ends inside the record at {place}. Copy it again to get the rest")
        });
    }
    piece.log.repaired(Repair::BadRecord, chunk.source, || {
        format!(
            "{}: not valid JSON, so the rest of this record was skipped. Check that nothing else \
             writes to the file",
            chunk.place(at)
        )
    });
}

/// What starts a record's line, or `None` if the input is one document.
fn line_start(input: &mut Input) -> Option<&'static [u8]> {
    let mut start = input.head().iter().filter(|byte| !byte.is_ascii_whitespace());
    let line_start = match (start.next(), start.next()) {
        (Some(b'['), Some(b'[' | b'{' | b']')) => ARRAY_LINE,
        (Some(b'{'), _) => OBJECT_LINE,
        _ => return Some(OBJECT_LINE),
    };
    let mut len = input.head().len();
    loop {
        let head = input.peek(len);
        let text = head.trim_ascii_start();
        if let Some(at) = memmem::find(text, line_start) {
            let key_after = |at| Cursor::new(text, at).key();
            let is_inside = matches!(text[..at].trim_ascii_end(), [.., b',' | b'[' | b':']);
            let repeats = key_after(1).is_ok() && key_after(1) == key_after(at + line_start.len());
            return (!is_inside || repeats).then_some(line_start);
        }
        if head.len() < len || len >= MAX_FIRST_LINE_BYTES {
            return None;
        }
        len = (len * 2).min(MAX_FIRST_LINE_BYTES);
    }
}
