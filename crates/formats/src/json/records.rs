//! Finds the records of a JSON file, whether they stand one after another or inside one document.

use std::ops::Range;

use memchr::memmem;
use tailsight_model::{Recording, Repair};

use super::cursor::next_string_stop;
use super::{Cursor, Parsed};
use crate::ReadError;
use crate::chunks::{Chunk, Cutter, read_chunks};
use crate::input::Input;

/// In JSON lines, and in indented objects back to back, only a record starts a line with `{`.
const RECORD_START: &[u8] = b"\n{";
/// A first line longer than this is taken for a whole document.
const MAX_FIRST_LINE_BYTES: usize = 16 << 20;

/// Calls `parse` at the start of every record, on all cores. A malformed record is counted, and
/// reading goes on with the next.
///
/// One large document is cut inside its arrays and under its `envelope` keys, while small ones are
/// handed over whole. So `parse` must take both an envelope and what it holds.
pub(crate) fn read_records(
    input: &mut Input,
    envelope: &[&str],
    recording: &mut Recording,
    parse: impl Fn(&mut Cursor, &Chunk, &mut Recording) -> Parsed + Sync,
) -> Result<(), ReadError> {
    if is_record_per_line(input) {
        let mut cutter = |bytes: &[u8]| memmem::rfind(bytes, RECORD_START).map(|at| at + 1);
        return read_chunks(input, &mut cutter, recording, |chunk, piece| {
            let mut start = 0;
            let breaks = memmem::find_iter(&chunk.bytes, RECORD_START).map(|at| at + 1);
            for end in breaks.chain([chunk.bytes.len()]) {
                parse_range(chunk, start..end, envelope, piece, &parse);
                start = end;
            }
        });
    }
    let mut cutter = Elements::new(record_depth(input.head(), envelope));
    read_chunks(input, &mut cutter, recording, |chunk, piece| {
        for record in &chunk.records {
            parse_range(chunk, record.clone(), envelope, piece, &parse);
        }
    })?;
    if (1..=cutter.record_depth).contains(&cutter.depth) {
        recording.log.repaired(Repair::CutShort, input.source, || {
            "the file ends before its closing bracket. Later records may be missing".to_owned()
        });
    }
    Ok(())
}

fn parse_range(
    chunk: &Chunk,
    range: Range<usize>,
    envelope: &[&str],
    piece: &mut Recording,
    parse: impl Fn(&mut Cursor, &Chunk, &mut Recording) -> Parsed,
) {
    let bytes = &chunk.bytes[..range.end];
    let mut cursor = Cursor::new(bytes, range.start);
    // Whatever else follows a record, up to the next one, is a program's other output.
    while cursor.peek() == Some(b'{') {
        let start = cursor.position();
        if parse(&mut cursor, chunk, piece).is_ok() {
            cursor.eat(b',');
            continue;
        }
        piece.spans.discard_pending();
        let at = cursor.position();
        if chunk.is_last && chunk.bytes[at..].trim_ascii().is_empty() {
            return piece.log.repaired(Repair::CutShort, chunk.source, || {
                let place = chunk.place(start);
                format!("the file ends inside the record at {place}. Its rest is missing")
            });
        }
        piece.log.repaired(Repair::BadRecord, chunk.source, || {
            let place = chunk.place(at.min(bytes.trim_ascii_end().len()));
            format!("{place}: not valid JSON. The rest of this record was skipped")
        });
        // A writer that was killed and restarted carries on in the middle of a line.
        let restart = |key| memmem::find(&bytes[start + 1..], format!("{{\"{key}\"").as_bytes());
        let Some(offset) = envelope.iter().filter_map(restart).min() else { return };
        cursor = Cursor::new(bytes, start + 1 + offset);
    }
}

fn is_record_per_line(input: &mut Input) -> bool {
    let mut start = input.head().iter().filter(|byte| !byte.is_ascii_whitespace());
    match (start.next(), start.next()) {
        (Some(b'['), Some(b'[' | b'{' | b']')) => return false,
        (Some(b'{'), _) => {}
        _ => return true,
    }
    let mut len = input.head().len();
    loop {
        let head = input.peek(len);
        let text = head.trim_ascii_start();
        if let Some(at) = memmem::find(text, RECORD_START) {
            let key_after = |at| Cursor::new(text, at).key();
            let is_inside = matches!(text[..at].trim_ascii_end(), [.., b',' | b'[' | b':']);
            return !is_inside || key_after(1) == key_after(at + RECORD_START.len());
        }
        if head.len() < len || len >= MAX_FIRST_LINE_BYTES {
            return false;
        }
        len = (len * 2).min(MAX_FIRST_LINE_BYTES);
    }
}

/// How many brackets are open where the first record starts.
fn record_depth(head: &[u8], envelope: &[&str]) -> usize {
    let mut cursor = Cursor::new(head, 0);
    let mut depth = 0;
    while cursor.eat(b'[') || enter_envelope(&mut cursor, envelope) {
        depth += 1;
    }
    depth
}

fn enter_envelope(cursor: &mut Cursor, envelope: &[&str]) -> bool {
    let mut has_member = cursor.eat(b'{');
    while has_member && let Ok(key) = cursor.key() {
        let is_container = matches!(cursor.peek(), Some(b'[' | b'{'));
        if is_container && envelope.iter().any(|known| known.as_bytes() == key) {
            return true;
        }
        has_member = cursor.skip().is_ok() && cursor.eat(b',');
    }
    false
}

/// Cuts a document between the values at one depth, by counting brackets outside strings.
struct Elements {
    record_depth: usize,
    depth: usize,
    in_string: bool,
    scanned: usize,
    record_start: usize,
}

impl Elements {
    fn new(record_depth: usize) -> Elements {
        Elements { record_depth, depth: 0, in_string: false, scanned: 0, record_start: 0 }
    }
}

impl Cutter for Elements {
    fn cut(
        &mut self,
        bytes: &[u8],
        at_end: bool,
        records: &mut Vec<Range<usize>>,
    ) -> Option<usize> {
        let mut at = self.scanned;
        while at < bytes.len() {
            if self.in_string {
                at = next_string_stop(bytes, at);
                match bytes.get(at) {
                    Some(b'\\') => at += 1,
                    Some(_) => self.in_string = false,
                    None => break,
                }
            } else {
                match bytes[at] {
                    b'"' => self.in_string = true,
                    b'{' | b'[' => {
                        if self.depth == self.record_depth {
                            self.record_start = at;
                        }
                        self.depth += 1;
                    }
                    b'}' | b']' if self.depth > 0 => {
                        self.depth -= 1;
                        if self.depth == self.record_depth {
                            records.push(self.record_start..at + 1);
                        }
                    }
                    _ => {}
                }
            }
            at += 1;
        }
        if at_end && self.depth > self.record_depth {
            records.push(self.record_start..bytes.len());
        }
        let cut = records.last().map_or(0, |record| record.end);
        self.scanned = at - cut;
        self.record_start = self.record_start.saturating_sub(cut);
        Some(cut)
    }
}
