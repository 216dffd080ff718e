//! Cuts an input into pieces that hold whole records, so that threads can parse them apart.

use std::ops::Range;
use std::sync::Mutex;

use tailsight_model::{Recording, SourceId};

use crate::ReadError;
use crate::input::Input;
use crate::limits::MAX_RECORD_BYTES;
use crate::parallel::map_in_order;

#[derive(Clone)]
pub(crate) struct Chunk {
    pub source: SourceId,
    pub bytes: Vec<u8>,
    /// Where the records lie, if the cutter had to find that out anyway.
    pub records: Vec<Range<usize>>,
    pub is_last: bool,
    first_line: u64,
    offset: u64,
}

impl Chunk {
    /// The line of the file, from 1, that holds `bytes[at]`.
    pub(crate) fn line(&self, at: usize) -> u64 {
        self.first_line + count_lines(&self.bytes[..at.min(self.bytes.len())])
    }

    /// Where `bytes[at]` is in the decompressed file, from 0.
    pub(crate) fn byte(&self, at: usize) -> u64 {
        self.offset + at as u64
    }

    pub(crate) fn place(&self, at: usize) -> String {
        format!("line {}, byte {}", self.line(at), self.byte(at))
    }
}

/// Finds the end of the last whole record.
pub(crate) trait Cutter: Send {
    /// Returns how many of `bytes` make a chunk, or `None` to be called again with more of them.
    /// The bytes after a cut start the next call. At the end of the input the result is ignored.
    fn cut(&mut self, bytes: &[u8], at_end: bool, records: &mut Vec<Range<usize>>)
    -> Option<usize>;
}

impl<F: FnMut(&[u8]) -> Option<usize> + Send> Cutter for F {
    fn cut(&mut self, bytes: &[u8], _: bool, _: &mut Vec<Range<usize>>) -> Option<usize> {
        self(bytes)
    }
}

/// Parses the chunks of `input` on all cores, each into a recording of its own, and joins those.
pub(crate) fn read_chunks(
    input: &mut Input,
    cutter: &mut impl Cutter,
    recording: &mut Recording,
    parse: impl Fn(&Chunk, &mut Recording) + Sync,
) -> Result<(), ReadError> {
    let parse = |chunk: &Chunk| {
        let mut piece = Recording::default();
        parse(chunk, &mut piece);
        piece
    };
    map_chunks(input, cutter, parse, |piece| recording.absorb(piece))
}

/// Parses the chunks of `input` on all cores, and folds the results in the order of the file.
pub(crate) fn map_chunks<T: Send>(
    input: &mut Input,
    cutter: &mut impl Cutter,
    parse: impl Fn(&Chunk) -> T + Sync,
    fold: impl FnMut(T) + Send,
) -> Result<(), ReadError> {
    let spare = &Mutex::default();
    let mut chunks =
        Chunks { input, cutter, spare, carry: Vec::new(), line: 1, offset: 0, done: false };
    let parse = |chunk: Chunk| {
        let parsed = parse(&chunk);
        if let Ok(mut spare) = spare.lock() {
            spare.push(chunk.bytes);
        }
        parsed
    };
    map_in_order(&mut chunks, parse, fold);
    if chunks.done {
        return Ok(());
    }
    Err(chunks.input.unusable(format!(
        "the record at line {}, byte {} is larger than the limit of {} MiB. Export it in smaller \
         batches",
        chunks.line,
        chunks.offset,
        MAX_RECORD_BYTES >> 20
    )))
}

struct Chunks<'a, 'input, C> {
    input: &'a mut Input<'input>,
    cutter: &'a mut C,
    /// The buffers of parsed chunks, which need not be allocated and cleared again.
    spare: &'a Mutex<Vec<Vec<u8>>>,
    carry: Vec<u8>,
    line: u64,
    offset: u64,
    done: bool,
}

impl<C: Cutter> Iterator for Chunks<'_, '_, C> {
    type Item = Chunk;

    fn next(&mut self) -> Option<Chunk> {
        let mut records = Vec::new();
        let mut bytes =
            self.spare.lock().ok().and_then(|mut spare| spare.pop()).unwrap_or_default();
        let mut filled = self.carry.len();
        bytes.resize(bytes.len().max(filled), 0);
        bytes[..filled].copy_from_slice(&self.carry);
        while !self.done && filled < MAX_RECORD_BYTES {
            // Growing by half keeps the rescans of one huge record linear in total.
            let wanted = MAX_RECORD_BYTES.min(filled + self.input.chunk_bytes.max(filled / 2));
            bytes.resize(wanted, 0);
            filled += self.input.fill(&mut bytes[filled..]);
            self.done = filled < wanted;
            let cut = self.cutter.cut(&bytes[..filled], self.done, &mut records);
            let Some(len) = self.done.then_some(filled).or(cut.filter(|&len| len > 0)) else {
                continue;
            };
            self.carry.clear();
            self.carry.extend_from_slice(&bytes[len..filled]);
            bytes.truncate(len);
            let (first_line, offset) = (self.line, self.offset);
            self.line += count_lines(&bytes);
            self.offset += len as u64;
            let source = self.input.source;
            return Some(Chunk { source, bytes, records, is_last: self.done, first_line, offset });
        }
        None
    }
}

fn count_lines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}
