//! Cuts one large JSON document into its records.

use std::ops::Range;

use super::Cursor;
use super::scan::next_string_stop;
use crate::chunks::Cutter;

/// Cuts a document between the values at one depth, by counting brackets outside strings.
pub(crate) struct Elements {
    record_depth: usize,
    depth: usize,
    in_string: bool,
    scanned: usize,
    record_start: usize,
}

impl Elements {
    pub(crate) fn new(head: &[u8], envelope: &[&str]) -> Elements {
        let (record_depth, _) = first_record(Cursor::new(head, 0), envelope);
        Elements { record_depth, depth: 0, in_string: false, scanned: 0, record_start: 0 }
    }

    /// Whether the input ended between two records, with the document still open.
    pub(crate) fn is_left_open(&self) -> bool {
        (1..=self.record_depth).contains(&self.depth)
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

/// How many brackets are open where the first record starts, and where that is.
pub(crate) fn first_record(mut cursor: Cursor, envelope: &[&str]) -> (usize, usize) {
    let (mut depth, mut at) = (0, cursor.position());
    while cursor.eat(b'[') || enter_envelope(&mut cursor, envelope) {
        (depth, at) = (depth + 1, cursor.position());
    }
    (depth, at)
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
