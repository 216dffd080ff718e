//! Looks into each page on its way to the decoder, which would allocate for as many lengths of text
//! as a delta-encoded page claims to hold.

use parquet::basic::Encoding;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::schema::types::ColumnDescPtr;

use crate::otlp::wire::varint;

pub(super) struct CheckedPages {
    pub pages: Box<dyn PageReader>,
    pub column: ColumnDescPtr,
}

impl CheckedPages {
    fn check(&self, page: &Page) -> Option<()> {
        let lists = match page.encoding() {
            Encoding::DELTA_LENGTH_BYTE_ARRAY => 1,
            Encoding::DELTA_BYTE_ARRAY => 2,
            _ => return Some(()),
        };
        let mut values = self.after_levels(page)?;
        (0..lists).try_for_each(|_| skip_deltas(&mut values, page.num_values().into()))
    }

    fn after_levels<'a>(&self, page: &'a Page) -> Option<&'a [u8]> {
        match page {
            Page::DataPage { buf, rep_level_encoding, def_level_encoding, .. } => {
                let levels = [
                    (self.column.max_rep_level(), rep_level_encoding),
                    (self.column.max_def_level(), def_level_encoding),
                ];
                levels.iter().filter(|(most, _)| *most > 0).try_fold(&buf[..], |rest, level| {
                    let (len, rest) =
                        rest.split_first_chunk().filter(|_| *level.1 == Encoding::RLE)?;
                    rest.get(u32::from_le_bytes(*len) as usize..)
                })
            }
            Page::DataPageV2 { buf, rep_levels_byte_len, def_levels_byte_len, .. } => {
                buf.get(*rep_levels_byte_len as usize..)?.get(*def_levels_byte_len as usize..)
            }
            Page::DictionaryPage { .. } => None,
        }
    }
}

/// Takes one list of at most `most` numbers from the front of `bytes`.
fn skip_deltas(bytes: &mut &[u8], most: u64) -> Option<()> {
    let [block, parts, count, _first] = [(); 4].map(|()| varint(bytes));
    let part = block?.checked_div(parts?).filter(|&part| part > 0)?;
    let mut left = count.filter(|&count| count <= most)?.saturating_sub(1);
    while left > 0 {
        varint(bytes)?;
        for &width in bytes.split_off(..usize::try_from(parts?).ok()?)? {
            if left > 0 {
                bytes.split_off(..usize::try_from(part.checked_mul(width.into())? / 8).ok()?)?;
            }
            left = left.saturating_sub(part);
        }
    }
    Some(())
}

impl PageReader for CheckedPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        match self.pages.get_next_page()? {
            Some(page) if self.check(&page).is_none() => {
                Err(ParquetError::General("a page of text is damaged".to_owned()))
            }
            page => Ok(page),
        }
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.pages.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        self.pages.at_record_boundary()
    }
}

impl Iterator for CheckedPages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Result<Page>> {
        self.get_next_page().transpose()
    }
}
