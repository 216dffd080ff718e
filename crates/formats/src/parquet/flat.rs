//! A Parquet table as a request log: its rows go to that reader as CSV.

use std::borrow::Cow;
use std::io::{self, Read};

use tailsight_model::Recording;

use super::columns::Columns;
use super::{Fault, File, guarded};
use crate::input::Input;
use crate::{ReadError, ReadOptions, request_log};

/// Longer text is no attribute, and a dictionary could repeat it for every row.
const MAX_CELL_BYTES: usize = 1024;

pub(super) fn read(
    file: &File,
    input: &Input,
    options: &ReadOptions,
    recording: &mut Recording,
    faults: &mut Vec<Fault>,
) -> Result<(), ReadError> {
    let columns = file.metadata().schema_descr().columns();
    let leaves: Vec<usize> =
        (0..columns.len()).filter(|&leaf| columns[leaf].max_rep_level() == 0).collect();
    let titles: Vec<String> = leaves.iter().map(|&leaf| columns[leaf].path().string()).collect();
    let mut header = Vec::new();
    write_row(&mut header, titles.iter());
    let rows = Csv { file, leaves, group: 0, columns: None, text: io::Cursor::new(header), faults };
    let unknown = || {
        input.unusable(format!(
            "this Parquet table has neither spans nor requests: its columns are {:.300}. Give it \
             a row for each span, with trace_id, span_id, parent_span_id, name, start and duration_ns",
            titles.join(", ")
        ))
    };
    let mut text = Input::open(&input.name, input.source, input.chunk_bytes, Box::new(rows))
        .map_err(|_| unknown())?;
    match (request_log::DELIMITED.read)(&mut text, options, recording) {
        Err(ReadError::Unrecognised { .. }) => Err(unknown()),
        outcome => outcome,
    }
}

struct Csv<'a> {
    file: &'a File,
    leaves: Vec<usize>,
    group: usize,
    columns: Option<Columns>,
    text: io::Cursor<Vec<u8>>,
    faults: &'a mut Vec<Fault>,
}

impl Csv<'_> {
    /// Empty at the end of a row group.
    fn next_batch(&mut self) -> parquet::errors::Result<Vec<u8>> {
        let columns = match &mut self.columns {
            Some(columns) => columns,
            none => none.insert(Columns::open(self.file, self.group, &self.leaves)?),
        };
        let mut text = Vec::new();
        for row in 0..columns.advance()? {
            let cell = |&leaf: &usize| {
                let cell = columns[leaf].cell(row);
                let text = match cell.text() {
                    Cow::Borrowed(long) if long.len() > MAX_CELL_BYTES => {
                        return long[..MAX_CELL_BYTES].into();
                    }
                    text => text,
                };
                let is_text = str::from_utf8(&text).is_ok_and(|it| !it.contains(char::is_control));
                if is_text { text } else { cell.id() }
            };
            write_row(&mut text, self.leaves.iter().map(cell));
        }
        Ok(text)
    }
}

impl Read for Csv<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.text.position() == self.text.get_ref().len() as u64
            && self.group < self.file.group_count()
        {
            let batch = guarded(|| self.next_batch());
            let text = batch.map_err(|cause| self.faults.push((self.group, cause)));
            self.text = io::Cursor::new(text.unwrap_or_default());
            if self.text.get_ref().is_empty() {
                (self.group, self.columns) = (self.group + 1, None);
            }
        }
        self.text.read(buffer)
    }
}

/// Each row is one line, so that a line's number in a message is the row's, plus one.
fn write_row(text: &mut Vec<u8>, cells: impl Iterator<Item = impl AsRef<[u8]>>) {
    for (nth, cell) in cells.enumerate() {
        let cell = cell.as_ref();
        text.extend((nth > 0).then_some(b','));
        if cell.iter().all(|byte| !matches!(byte, b',' | b'"' | b'#' | b';' | b'|' | ..b' ')) {
            text.extend(cell);
            continue;
        }
        text.push(b'"');
        for &byte in cell {
            match byte {
                b'"' => text.extend(b"\"\""),
                ..b' ' => text.push(b' '),
                _ => text.push(byte),
            }
        }
        text.push(b'"');
    }
    text.push(b'\n');
}
