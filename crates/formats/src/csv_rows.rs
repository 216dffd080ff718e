//! The syntax of delimited text: where its rows end, and what their cells are.

use std::borrow::Cow;
use std::io::{self, Read};

use memchr::{memchr, memchr2, memrchr2};

use crate::row::Row;

/// A quote that stays open for longer was never meant to be closed.
const MAX_QUOTED_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Line {
    Cells {
        n_cells: usize,
        /// False for a last line with no line break.
        is_ended: bool,
    },
    /// A quote opens and never closes. Reading goes on with the next line.
    UnclosedQuote,
}

pub(crate) struct CsvRows<'a> {
    bytes: &'a [u8],
    delimiter: u8,
    /// Where the parser's input starts in `bytes`, or without one the next row.
    base: usize,
    /// ASCII without a quote needs none. With the csv crate for that too, `analyze` took 9% more
    /// instructions on a log of requests, and 33% more on a log of spans.
    parser: Option<csv::Reader<&'a [u8]>>,
    record: csv::ByteRecord,
}

impl<'a> CsvRows<'a> {
    pub(crate) fn new(bytes: &'a [u8], base: usize, delimiter: u8) -> CsvRows<'a> {
        let base = base.min(bytes.len());
        let is_plain = bytes.is_ascii() && memchr(b'"', bytes).is_none();
        let parser = (!is_plain).then(|| parser(&bytes[base..], delimiter));
        CsvRows { bytes, delimiter, base, parser, record: csv::ByteRecord::new() }
    }

    pub(crate) fn is_utf8(&self) -> bool {
        self.parser.is_none() || str::from_utf8(self.bytes).is_ok()
    }

    /// Where the next row, or the line breaks before it, start.
    pub(crate) fn position(&self) -> usize {
        self.base + self.parser.as_ref().map_or(0, |parser| parser.position().byte() as usize)
    }

    /// Fills `row`, and says where it starts.
    #[inline]
    pub(crate) fn next(&mut self, row: &mut Row) -> Option<(usize, Line)> {
        let before = self.position();
        let Some(reader) = &mut self.parser else { return self.next_plain(row) };
        reader.read_byte_record(&mut self.record).ok().filter(|&has_record| has_record)?;
        let raw = self.bytes.get(before..self.position())?;
        let start = before + raw.iter().take_while(|&&byte| is_break(byte)).count();
        let raw = &self.bytes[start..self.position()];
        row.clear();
        if memchr2(b'\n', b'\r', self.record.as_slice()).is_some()
            && !has_sound_quotes(raw, self.delimiter)
        {
            self.base = start + memchr2(b'\n', b'\r', raw)? + 1;
            self.parser = Some(parser(&self.bytes[self.base..], self.delimiter));
            return Some((start, Line::UnclosedQuote));
        }
        for (column, cell) in self.record.iter().enumerate() {
            row.set(column, cell);
        }
        let is_ended = raw.last().is_some_and(|&byte| is_break(byte));
        Some((start, Line::Cells { n_cells: self.record.len(), is_ended }))
    }

    #[inline]
    fn next_plain(&mut self, row: &mut Row) -> Option<(usize, Line)> {
        let start = self.base + self.bytes[self.base..].iter().position(|&byte| !is_break(byte))?;
        let length = memchr2(b'\n', b'\r', &self.bytes[start..]);
        self.base = length.map_or(self.bytes.len(), |length| start + length);
        let n_cells = row.split_ascii(&self.bytes[start..self.base], self.delimiter);
        Some((start, Line::Cells { n_cells, is_ended: length.is_some() }))
    }
}

fn parser(bytes: &[u8], delimiter: u8) -> csv::Reader<&[u8]> {
    let mut builder = csv::ReaderBuilder::new();
    builder.has_headers(false).flexible(true).delimiter(delimiter).from_reader(bytes)
}

/// The end of the last row that is whole, given that `bytes` start at a row.
pub(crate) fn last_row_end(bytes: &[u8], delimiter: u8) -> Option<usize> {
    let (mut at, mut cut) = (0, None);
    loop {
        let quote = memchr(b'"', &bytes[at..]).map(|offset| at + offset);
        let unquoted = &bytes[at..quote.unwrap_or(bytes.len())];
        cut = memrchr2(b'\n', b'\r', unquoted).map(|offset| at + offset + 1).or(cut);
        let Some(quote) = quote else { return cut };
        at = quote + 1;
        if starts_cell(&bytes[..quote], delimiter) {
            match closing_quote(bytes, at) {
                Some(close) if ends_cell(&bytes[close + 1..], delimiter) => at = close + 1,
                None if bytes.len() - at < MAX_QUOTED_BYTES => return cut,
                _ => {}
            }
        }
    }
}

/// Turns `a, "b"` into `a," b"`, since a quote only counts at the very start of a cell.
pub(crate) fn with_quotes_first(bytes: &[u8], delimiter: u8) -> Cow<'_, [u8]> {
    let mut moved = Cow::Borrowed(bytes);
    let mut at = 0;
    if memchr::memmem::find(bytes, b" \"").is_none() {
        return moved;
    }
    while let Some(quote) = memchr(b'"', &bytes[at..]).map(|offset| at + offset) {
        at = quote + 1;
        if starts_cell(&bytes[..quote], delimiter)
            && let Some(close) = closing_quote(bytes, at)
            && ends_cell(&bytes[close + 1..], delimiter)
        {
            let n_spaces = bytes[..quote].iter().rev().take_while(|&&byte| byte == b' ').count();
            if n_spaces > 0 {
                moved.to_mut().swap(quote - n_spaces, quote);
            }
            at = close + 1;
        }
    }
    moved
}

/// Turns the line breaks of a file that has only carriage returns into ones that are counted.
pub(crate) struct LineFeeds<R>(pub R);

impl<R: Read> Read for LineFeeds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.0.read(buffer)?;
        buffer[..len].iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        Ok(len)
    }
}

/// The csv crate lets a stray quote swallow the rows that follow, without complaint.
fn has_sound_quotes(raw: &[u8], delimiter: u8) -> bool {
    let mut at = 0;
    while let Some(quote) = memchr(b'"', &raw[at..]).map(|offset| at + offset) {
        at = quote + 1;
        if starts_cell(&raw[..quote], delimiter) {
            match closing_quote(raw, at) {
                Some(close) if ends_cell(&raw[close + 1..], delimiter) => at = close + 1,
                _ => return false,
            }
        }
    }
    true
}

fn closing_quote(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += memchr(b'"', &bytes[at..])?;
        if bytes.get(at + 1) != Some(&b'"') {
            return Some(at);
        }
        at += 2;
    }
}

fn starts_cell(before: &[u8], delimiter: u8) -> bool {
    before
        .iter()
        .rfind(|&&byte| byte != b' ')
        .is_none_or(|&byte| byte == delimiter || is_break(byte))
}

fn ends_cell(after: &[u8], delimiter: u8) -> bool {
    after.iter().find(|&&byte| byte != b' ').is_none_or(|&byte| byte == delimiter || is_break(byte))
}

fn is_break(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}
