//! One row of a log as cells of text, whether it came as CSV or as JSON.

use std::borrow::Cow;
use std::ops::Range;

/// Reused from row to row, so that reading allocates nothing.
#[derive(Clone, Debug, Default)]
pub(crate) struct Row {
    text: Vec<u8>,
    cells: Vec<Range<usize>>,
}

impl Row {
    pub(crate) fn clear(&mut self) {
        self.text.clear();
        self.cells.clear();
    }

    /// Trims the cell.
    #[inline]
    pub(crate) fn set(&mut self, column: usize, cell: &[u8]) {
        let start = self.text.len();
        match cell.trim_ascii() {
            cell if cell.is_ascii() => self.text.extend_from_slice(cell),
            cell => {
                let text = String::from_utf8_lossy(cell);
                self.text.extend(with_plain_digits(text.trim()).as_bytes());
            }
        }
        if self.text.len() > start {
            if self.cells.len() <= column {
                self.cells.resize(column + 1, 0..0);
            }
            self.cells[column] = start..self.text.len();
        }
    }

    pub(crate) fn unset(&mut self, column: usize) {
        self.cells.get_mut(column).into_iter().for_each(|cell| *cell = 0..0);
    }

    pub(crate) fn copy_from(&mut self, other: &Row) {
        self.text.clone_from(&other.text);
        self.cells.clone_from(&other.cells);
    }

    /// Replaces the row by the trimmed cells of `line`, and says how many those are.
    #[inline]
    pub(crate) fn split_ascii(&mut self, line: &[u8], delimiter: u8) -> usize {
        const ONES: u64 = u64::from_le_bytes([1; 8]);
        self.clear();
        self.text.extend_from_slice(line);
        // One delimiter ends the last cell, and what is none fills the last word.
        self.text.push(delimiter);
        self.text.extend_from_slice(b"xxxxxxx");
        let (mut start, mut all_visible) = (0, u64::MAX);
        for (nth, word) in self.text.as_chunks::<8>().0.iter().enumerate() {
            let word = u64::from_le_bytes(*word);
            all_visible &= word + ONES * (0x7f - u64::from(b' '));
            let others = word ^ (ONES * u64::from(delimiter));
            let mut delimiters = !(others + ONES * 0x7f) & (ONES << 7);
            while delimiters != 0 {
                let end = 8 * nth + delimiters.trailing_zeros() as usize / 8;
                self.cells.push(start..end);
                (start, delimiters) = (end + 1, delimiters & (delimiters - 1));
            }
        }
        if !all_visible & (ONES << 7) != 0 {
            for range in &mut self.cells {
                range.start = range.end - line[range.clone()].trim_ascii_start().len();
                range.end = range.start + line[range.clone()].trim_ascii_end().len();
            }
        }
        let n_cells = self.cells.len();
        self.cells
            .truncate(self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |at| at + 1));
        n_cells
    }

    #[inline]
    pub(crate) fn cell(&self, column: usize) -> &[u8] {
        self.cells.get(column).map_or(&[], |range| &self.text[range.clone()])
    }

    /// The cell, unless it is empty or a marker such as `N/A`.
    #[inline]
    pub(crate) fn value(&self, column: usize) -> Option<&[u8]> {
        Some(self.cell(column)).filter(|cell| !is_missing(cell))
    }

    /// Counts up to the last cell that is not empty.
    pub(crate) fn width(&self) -> usize {
        self.cells.len()
    }

    pub(crate) fn cells(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.width()).map(|column| self.cell(column))
    }

    /// Equal for rows that repeat each other.
    pub(crate) fn content(&self) -> Vec<u8> {
        let mut content = Vec::with_capacity(self.text.len() + self.cells.len());
        for cell in self.cells().filter(|cell| !cell.is_empty()) {
            content.extend_from_slice(cell);
            content.push(0);
        }
        content
    }
}

/// A Japanese or Chinese keyboard types `１２．５`.
fn with_plain_digits(text: &str) -> Cow<'_, str> {
    const WIDE_OFFSET: u32 = '０' as u32 - '0' as u32;
    let plain = |c: char| match c {
        '，'..='：' => char::from_u32(c as u32 - WIDE_OFFSET),
        _ => c.is_ascii().then_some(c),
    };
    let has_wide_digit = text.contains(|c| ('０'..='９').contains(&c));
    let converted = has_wide_digit.then(|| text.chars().map(plain).collect::<Option<String>>());
    converted.flatten().map_or(text.into(), Cow::Owned)
}

#[inline]
fn is_missing(cell: &[u8]) -> bool {
    const MARKERS: &[&str] = &[
        "-", "--", "–", "—", "?", "na", "n/a", "#n/a", "[n/a]", "<na>", "nan", "nat", "nil",
        "<nil>", "null", "(null)", "none", "\\n",
    ];
    match cell {
        [] => true,
        [b'0'..=b'9', ..] => false,
        _ => cell.len() <= "(null)".len() && is_one_of(cell, MARKERS),
    }
}

/// Ignores case.
#[inline]
pub(crate) fn is_one_of(cell: &[u8], words: &[&str]) -> bool {
    words.iter().any(|word| cell.eq_ignore_ascii_case(word.as_bytes()))
}

/// A cell as a message shows it.
pub(crate) fn quoted(cell: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(&cell[..cell.len().min(40)]))
}
