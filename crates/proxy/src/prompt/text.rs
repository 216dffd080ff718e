//! Two kinds of hash of a prompt's text, taken byte by byte so that no cut in the stream matters.
//!
//! A *mark* is the hash of a part up to a set length, which finds a shared beginning. A *passage*
//! ends where its own text decides, so it is found again wherever it has moved to.

use std::hint::select_unpredictable;
use std::ops::Range;

/// A random number for each byte.
pub(crate) type Key = [u64; 256];

/// Marks lie this far apart, and then an eighth of the way so far.
const FIRST_STEP: u32 = 8;
/// A passage ends when its highest hash has stood for so many bytes. Unlike a test of the hash's
/// bits, that also cuts a text which repeats one sentence.
const PASSAGE_WINDOW: u32 = 32;
/// Of either kind, for a part of a few thousand characters.
const USUAL_HASHES: usize = 48;
/// These bound the memory and the time for a request. Beyond them only the ends of parts are marked.
const MAX_MARKS: usize = 2048;
const MAX_PASSAGES: usize = 2048;
const MAX_PARTS: usize = 1024;
/// Of a part, so that the sum of all fits its type.
const MAX_CHARS: u32 = u32::MAX / MAX_PARTS as u32 / 2;

pub(super) struct Part {
    pub name: &'static str,
    /// Chat templates put the tools and the instructions first, wherever a request has them.
    rank: u8,
    pub chars: u32,
    pub marks: Range<usize>,
    pub passages: Range<usize>,
}

#[derive(Default)]
pub(super) struct Text {
    pub parts: Vec<Part>,
    /// Each with where in its part it ends.
    pub marks: Vec<(u32, u64)>,
    pub passages: Vec<(u32, u64)>,
    open: Option<Open>,
}

#[derive(Default)]
struct Open {
    chars: u32,
    next_mark: u32,
    so_far: u64,
    /// Of the last 32 bytes.
    rolling: u32,
    highest: u32,
    since_highest: u32,
    highest_before: u32,
}

pub(super) fn mix(hash: u64, more: u64) -> u64 {
    (hash.rotate_left(23) ^ more).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Text {
    pub(super) fn begin_part(&mut self, name: &'static str, rank: u8) {
        if self.parts.len() < MAX_PARTS {
            self.end_part();
            self.marks.reserve(USUAL_HASHES);
            self.passages.reserve(USUAL_HASHES);
            let (marks, passages) = (self.marks.len(), self.passages.len());
            let (marks, passages) = (marks..marks, passages..passages);
            self.parts.push(Part { name, rank, chars: 0, marks, passages });
            self.open = Some(Open { next_mark: FIRST_STEP, ..Open::default() });
        }
    }

    pub(super) fn rename_part(&mut self, name: &'static str) {
        self.parts.last_mut().into_iter().for_each(|part| part.name = name);
    }

    /// `is_rest` says that the bytes finish a character which has been counted, as in an escape.
    pub(super) fn add(&mut self, bytes: &[u8], is_rest: bool, key: &Key) {
        let Some(mut it) = self.open.take() else { return };
        for &byte in bytes {
            if !is_rest && byte & 0xc0 != 0x80 {
                if it.chars == it.next_mark && self.marks.len() < MAX_MARKS {
                    self.marks.push((it.chars, it.so_far));
                    it.next_mark += FIRST_STEP.max(it.chars / 8);
                }
                it.chars = (it.chars + 1).min(MAX_CHARS);
            }
            let number = key[byte as usize];
            // Each byte waits for the last one's result, and a small factor is quicker than `mix`.
            it.so_far = (it.so_far ^ number).wrapping_mul(9).rotate_left(23);
            it.rolling = (it.rolling << 1).wrapping_add(number as u32);
            it.since_highest =
                select_unpredictable(it.rolling > it.highest, 0, it.since_highest + 1);
            it.highest = it.highest.max(it.rolling);
            if it.since_highest == PASSAGE_WINDOW {
                // With the one before it, so that passages in another order are not taken for one.
                let pair = u64::from(it.highest_before) << 32 | u64::from(it.highest);
                if self.passages.len() < MAX_PASSAGES {
                    self.passages.push((it.chars, pair));
                }
                (it.highest_before, it.highest, it.since_highest) = (it.highest, 0, 0);
            }
        }
        self.open = Some(it);
    }

    /// With the parts in the order in which the model gets them. `None` if there is no text.
    pub(super) fn finish(mut self) -> Option<Text> {
        self.end_part();
        self.parts.retain(|part| part.chars > 0);
        self.parts.sort_by_key(|part| part.rank);
        (!self.parts.is_empty()).then_some(self)
    }

    fn end_part(&mut self) {
        if let (Some(open), Some(part)) = (self.open.take(), self.parts.last_mut()) {
            self.marks.push((open.chars, open.so_far));
            (part.marks.end, part.passages.end) = (self.marks.len(), self.passages.len());
            part.chars = open.chars;
        }
    }
}
