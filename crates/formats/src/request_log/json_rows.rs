//! Flattens JSON objects into rows, with a column for each key.

use std::io::Write;

use foldhash::HashMap;
use tailsight_model::Nanos;
use tailsight_model::time::{Unit, to_ms};

use super::csv_header::MAX_COLUMNS;
use super::header::Header;
use super::meaning::STALL_KEY;
use super::table::Column;
use crate::json::{Cursor, Parsed, Scalar};
use crate::row::Row;

/// Objects nested deeper are passed over.
const MAX_DEPTH: usize = 4;

#[derive(Clone, Default)]
pub(super) struct Flattener {
    pub columns: Vec<Column>,
    /// Some keys found no room among the columns.
    pub is_full: bool,
    by_path: HashMap<Vec<u8>, usize>,
    /// For each array seen, its unit if it lists when the chunks of a reply arrived.
    arrays: HashMap<Vec<u8>, Option<Unit>>,
    path: Vec<u8>,
}

impl Flattener {
    pub(super) fn flatten(&mut self, cursor: &mut Cursor, row: &mut Row) -> Parsed {
        row.clear();
        self.path.clear();
        self.object(cursor, row, 0)
    }

    fn object(&mut self, cursor: &mut Cursor, row: &mut Row, depth: usize) -> Parsed {
        let parent_len = self.path.len();
        cursor.object(|cursor, key| {
            self.path.truncate(parent_len);
            self.path.extend_from_slice(key);
            match cursor.peek() {
                Some(b'{') if depth < MAX_DEPTH => {
                    self.path.push(b'.');
                    return self.object(cursor, row, depth + 1);
                }
                Some(b'[') => return self.array(cursor, row),
                _ => {}
            }
            let scalar = cursor.scalar()?;
            let cell = match scalar {
                Scalar::Bool(true) => b"true",
                Scalar::Bool(false) => &b"false"[..],
                _ => scalar.bytes(),
            };
            if let Some(column) = self.column(parent_len) {
                row.set(column, cell);
            }
            Ok(())
        })
    }

    /// Keeps the longest wait between the chunks of a reply, and nothing of other arrays.
    fn array(&mut self, cursor: &mut Cursor, row: &mut Row) -> Parsed {
        if !self.arrays.contains_key(&self.path) && self.arrays.len() < MAX_COLUMNS {
            self.arrays.insert(self.path.clone(), arrival_unit(&self.path));
        }
        let Some(&Some(unit)) = self.arrays.get(&self.path) else { return cursor.skip() };
        let (mut previous, mut longest, mut is_rising) = (None::<Nanos>, None, true);
        cursor.array(|cursor| {
            let time = cursor.scalar()?.nanos(unit);
            let gap = time.zip(previous).map(|(time, previous)| time.saturating_sub(previous));
            is_rising &= time.is_some() && gap.is_none_or(|gap| gap >= 0);
            (previous, longest) = (time, longest.max(gap));
            Ok(())
        })?;
        if let Some(longest) = longest.filter(|_| is_rising) {
            let parent_len = self.path.len();
            self.path.extend(STALL_KEY.as_bytes());
            let mut text = std::io::Cursor::new([0; 32]);
            if let (Some(column), Ok(())) =
                (self.column_of(parent_len, 0), write!(text, "{}", to_ms(longest)))
            {
                row.set(column, &text.get_ref()[..text.position() as usize]);
            }
        }
        Ok(())
    }

    #[inline]
    fn column(&mut self, parent_len: usize) -> Option<usize> {
        self.column_of(0, parent_len)
    }

    /// The column for the key at `self.path[start..]`.
    #[inline]
    fn column_of(&mut self, start: usize, parent_len: usize) -> Option<usize> {
        let path = &self.path[start..];
        if let Some(&column) = self.by_path.get(path) {
            return Some(column);
        }
        let idx = self.columns.len();
        self.is_full |= idx == MAX_COLUMNS;
        if self.is_full {
            return None;
        }
        // Elasticsearch puts each row inside an object of its own.
        let title = path.strip_prefix(b"_source.").unwrap_or(path);
        let parent_len = parent_len.saturating_sub(path.len() - title.len());
        self.columns
            .push(Column::new(idx, Header::nested(&String::from_utf8_lossy(title), parent_len)));
        self.by_path.insert(path.to_vec(), idx);
        Some(idx)
    }
}

fn arrival_unit(path: &[u8]) -> Option<Unit> {
    let header = Header::new(&String::from_utf8_lossy(path));
    let lists_arrivals = header.has_any(&["chunk", "chunks", "token", "tokens"])
        && !header.has_any(&[
            "inter",
            "per",
            "gap",
            "gaps",
            "latency",
            "latencies",
            "delta",
            "deltas",
        ]);
    header.unit.filter(|_| lists_arrivals)
}
