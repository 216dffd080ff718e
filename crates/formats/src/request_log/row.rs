//! One row of a log as cells of text, whatever its encoding.

use std::ops::Range;

use encoding_rs::WINDOWS_1252;

/// Reused from row to row, so that reading allocates nothing.
#[derive(Clone, Debug, Default)]
pub(super) struct Row {
    text: Vec<u8>,
    cells: Vec<Range<usize>>,
}

impl Row {
    pub(super) fn clear(&mut self) {
        self.text.clear();
        self.cells.clear();
    }

    /// Trims the cell. One that is not UTF-8 is taken for Windows-1252, which Excel writes.
    #[inline]
    pub(super) fn set(&mut self, column: usize, cell: &[u8]) {
        let start = self.text.len();
        match cell.trim_ascii() {
            cell if cell.is_ascii() => self.text.extend_from_slice(cell),
            cell => match str::from_utf8(cell) {
                Ok(text) => self.text.extend(text.trim().as_bytes()),
                Err(_) => {
                    let (text, _) = WINDOWS_1252.decode_without_bom_handling(cell);
                    self.text.extend(text.trim().as_bytes());
                }
            },
        }
        if self.text.len() > start {
            self.cells.resize(self.cells.len().max(column + 1), 0..0);
            self.cells[column] = start..self.text.len();
            self.text.push(0);
        }
    }

    #[inline]
    pub(super) fn cell(&self, column: usize) -> &[u8] {
        self.cells.get(column).map_or(&[], |range| &self.text[range.clone()])
    }

    /// The cell, unless it is empty or a marker such as `N/A`.
    #[inline]
    pub(super) fn value(&self, column: usize) -> Option<&[u8]> {
        Some(self.cell(column)).filter(|cell| !is_missing(cell))
    }

    /// Counts up to the last cell that is not empty.
    pub(super) fn width(&self) -> usize {
        self.cells.len()
    }

    pub(super) fn cells(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.width()).map(|column| self.cell(column))
    }

    /// Equal for rows that repeat each other.
    pub(super) fn content(&self) -> &[u8] {
        &self.text
    }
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
        _ => is_one_of(cell, MARKERS),
    }
}

/// Ignores case.
#[inline]
pub(super) fn is_one_of(cell: &[u8], words: &[&str]) -> bool {
    words.iter().any(|word| cell.eq_ignore_ascii_case(word.as_bytes()))
}

/// A cell as a message shows it.
pub(super) fn quoted(cell: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(&cell[..cell.len().min(40)]))
}
