//! An export as CSV: each row is a record, with the header for its keys.

use bytes::Bytes;
use tailsight_model::{Recording, Repair};

use super::{Node, SAMPLE, Tool};
use crate::ReadError;
use crate::chunks::{Chunk, read_chunks};
use crate::csv_rows::{CsvRows, Line, LineFeeds, last_row_end, with_quotes_first};
use crate::input::Input;
use crate::row::Row;

const DELIMITERS: [u8; 4] = *b",\t;|";
const MAX_LINES_ABOVE: usize = 10;

pub(super) struct Table {
    pub tool: &'static Tool,
    header: Header,
}

struct Header {
    titles: Vec<Bytes>,
    delimiter: u8,
    /// Where the rows start in the file.
    end: usize,
}

impl Table {
    pub(super) fn find(head: &[u8]) -> Option<Table> {
        if matches!(head.trim_ascii_start(), [b'{' | b'[', ..]) {
            return None;
        }
        let mut end = 0;
        let lines = head.split_inclusive(|byte| matches!(byte, b'\n' | b'\r'));
        lines.take(MAX_LINES_ABOVE).find_map(|line| {
            end += line.len();
            DELIMITERS.into_iter().filter(|it| line.contains(it)).find_map(|delimiter| {
                let mut row = Row::default();
                CsvRows::new(&with_quotes_first(line, delimiter), 0, delimiter).next(&mut row)?;
                let titles = Vec::from_iter(row.cells().map(Bytes::copy_from_slice));
                let header = Header { titles, delimiter, end };
                let sample = Tool::may_have_columns(&header.titles).then(|| header.sample(head))?;
                Some(Table { tool: Tool::of(&sample)?, header })
            })
        })
    }

    pub(super) fn read(&self, input: &mut Input, all: &mut Recording) -> Result<(), ReadError> {
        if !input.head().contains(&b'\n') {
            input.decode(|raw| Ok(Box::new(LineFeeds(raw))));
        }
        let mut cutter = |bytes: &[u8]| last_row_end(bytes, self.header.delimiter);
        read_chunks(input, &mut cutter, all, |chunk, piece| self.read_chunk(chunk, piece))
    }

    fn read_chunk(&self, chunk: &Chunk, piece: &mut Recording) {
        let Header { delimiter, end, .. } = self.header;
        let bytes = with_quotes_first(&chunk.bytes, delimiter);
        let start = (end as u64).saturating_sub(chunk.byte(0)) as usize;
        let (mut rows, mut row) = (CsvRows::new(&bytes, start, delimiter), Row::default());
        while let Some((at, line)) = rows.next(&mut row) {
            let place = || format!("line {}", chunk.line(at));
            match self.header.record(&row, line) {
                Ok(record) => self.tool.read_record(&record, chunk.source, place, piece),
                Err(repair) => piece.log.repaired(repair, chunk.source, || {
                    format!("{}: this row does not fit the header, and was skipped. Export the table again", place())
                }),
            }
        }
    }
}

impl Header {
    fn sample(&self, head: &[u8]) -> Vec<Node> {
        let bytes = with_quotes_first(head, self.delimiter);
        let (mut rows, mut row) = (CsvRows::new(&bytes, self.end, self.delimiter), Row::default());
        let records = std::iter::from_fn(|| {
            let (_, line) = rows.next(&mut row)?;
            Some(self.record(&row, line))
        });
        records.take(SAMPLE).flatten().collect()
    }

    /// Empty for a blank row, and for the header where files were joined.
    fn record(&self, row: &Row, line: Line) -> Result<Node, Repair> {
        let n_titles = self.titles.len();
        match line {
            _ if row.cells().eq(self.titles.iter().map(|it| &it[..])) => Ok(Node::default()),
            Line::Cells { n_cells, is_ended: false } if n_cells < n_titles => Err(Repair::CutShort),
            Line::Cells { .. } if row.width() <= n_titles => {
                let cells = self.titles.iter().zip(row.cells());
                let filled = cells.filter(|(title, cell)| !title.is_empty() && !cell.is_empty());
                let member = |(title, cell): (&Bytes, _)| {
                    (title.clone(), Node::new(Bytes::copy_from_slice(cell)))
                };
                Ok(Node::of(filled.map(member).collect()))
            }
            _ => Err(Repair::BadRecord),
        }
    }
}
