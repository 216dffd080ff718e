//! Opens a Parquet file. The library recurses and allocates as far as a file tells it to, and
//! neither can be caught, so what the file states is looked at first.

use bytes::Bytes;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ColumnChunkMetaData, FileMetaData};
use parquet::file::reader::{FileReader, RowGroupReader, SerializedFileReader};

use super::thrift::{Seen, walk};
use crate::limits::MAX_EXPANSION;

const MAX_SCHEMA_DEPTH: usize = 64;
/// What a value is counted as, however tightly it is encoded.
const BYTES_PER_VALUE: u64 = 8;
/// Columns of constants shrink to nearly nothing.
const ALWAYS_ALLOWED_BYTES: u64 = 32 << 20;

pub(super) struct File {
    reader: SerializedFileReader<Bytes>,
    /// For each row group, whether it is within what the file may decompress to.
    fits: Vec<bool>,
}

impl File {
    pub(super) fn open(bytes: Bytes) -> Result<File> {
        check_schema(footer(&bytes).unwrap_or_default())?;
        let reader = SerializedFileReader::new(bytes.clone())?;
        let mut room = (bytes.len() as u64).saturating_mul(MAX_EXPANSION).max(ALWAYS_ALLOWED_BYTES);
        let fits = (reader.metadata().row_groups().iter())
            .map(|group| {
                let mut chunks = group.columns().iter();
                let left = chunks.try_fold(room, |room, chunk| room_after(&bytes, chunk, room));
                left.inspect(|&left| room = left).is_some()
            })
            .collect();
        Ok(File { reader, fits })
    }

    pub(super) fn metadata(&self) -> &FileMetaData {
        self.reader.metadata().file_metadata()
    }

    pub(super) fn group_count(&self) -> usize {
        self.fits.len()
    }

    pub(super) fn group(&self, group: usize) -> Result<Box<dyn RowGroupReader + '_>> {
        if !self.fits[group] {
            return Err(fault(format!(
                "its pages are damaged, or hold over {MAX_EXPANSION} times the file's size"
            )));
        }
        self.reader.get_row_group(group)
    }
}

fn fault(message: String) -> ParquetError {
    ParquetError::General(message)
}

fn footer(bytes: &[u8]) -> Option<&[u8]> {
    let (rest, len) = bytes.strip_suffix(super::MAGIC)?.split_last_chunk()?;
    rest.get(rest.len().checked_sub(u32::from_le_bytes(*len) as usize)?..)
}

/// The schema is a list of elements, depth first, each with its number of children.
fn check_schema(mut footer: &[u8]) -> Result<()> {
    let (most_children, mut children) = (footer.len() as i64, 0);
    let (mut awaited, mut is_sound) = (Vec::<i64>::new(), true);
    let walked = walk(&mut footer, &mut |path, seen| match (path, seen) {
        ([2, 5], Seen::Int(count)) => children = count,
        ([2], Seen::EndOfStruct) if is_sound => {
            awaited.last_mut().into_iter().for_each(|siblings| *siblings -= 1);
            is_sound = (0..most_children).contains(&children) && awaited.len() < MAX_SCHEMA_DEPTH;
            awaited.push(std::mem::take(&mut children));
            while awaited.pop_if(|left| *left == 0).is_some() {}
        }
        _ => {}
    });
    match (walked, is_sound) {
        (_, false) => Err(fault(format!("its columns nest over {MAX_SCHEMA_DEPTH} deep"))),
        (None, _) => Err(fault("its footer is unreadable".to_owned())),
        _ => Ok(()),
    }
}

/// What the chunk's pages leave of `room`, by their headers.
fn room_after(bytes: &[u8], chunk: &ColumnChunkMetaData, mut room: u64) -> Option<u64> {
    let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
    let pages = bytes.get(usize::try_from(start).ok()?..)?;
    let mut pages = pages.get(..usize::try_from(chunk.compressed_size()).ok()?)?;
    room = room.checked_sub(pages.len() as u64)?;
    while !pages.is_empty() {
        let (mut stored, mut size) = (0, 0u64);
        walk(&mut pages, &mut |path, seen| match (path, seen) {
            ([2], Seen::Int(bytes)) => size = size.saturating_add(bytes as u64),
            ([3], Seen::Int(bytes)) => stored = bytes as usize,
            ([5 | 7 | 8, 1], Seen::Int(values)) => {
                size = size.saturating_add(BYTES_PER_VALUE.saturating_mul(values as u64));
            }
            _ => {}
        })?;
        (pages, room) = (pages.get(stored..)?, room.checked_sub(size)?);
    }
    Some(room)
}
