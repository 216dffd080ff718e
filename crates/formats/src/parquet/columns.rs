//! The leaf columns of a row group, a batch of rows at a time, whatever their physical types.

use std::borrow::Cow;

use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::{ByteArray, DataType};
use parquet::errors::Result;
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};
use tailsight_model::Nanos;

use super::File;
use super::pages::CheckedPages;

const ROWS_PER_BATCH: usize = 4096;

#[derive(Clone, Debug, Default)]
pub(super) enum Cell {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// Since the epoch.
    Instant(Nanos),
    Bytes(ByteArray),
}

impl Cell {
    /// Empty for a null.
    pub(super) fn text(&self) -> Cow<'_, [u8]> {
        let written = match self {
            Cell::Null => return Cow::Borrowed(&[]),
            Cell::Bytes(bytes) => return bytes.data().into(),
            Cell::Bool(truth) => truth.to_string(),
            Cell::Int(int) => int.to_string(),
            Cell::Float(float) => float.to_string(),
            Cell::Instant(time) => jiff::Timestamp::from_nanosecond((*time).into())
                .map_or_else(|_| String::new(), |time| format!("{time:.9}")),
        };
        written.into_bytes().into()
    }

    /// As [`Cell::text`], but 8 or 16 raw bytes become hex.
    pub(super) fn id(&self) -> Cow<'_, [u8]> {
        let text = self.text();
        let is_raw = matches!(text.len(), 8 | 16) && !text.iter().all(u8::is_ascii_graphic);
        match is_raw {
            true => text.iter().flat_map(|byte| format!("{byte:02x}").into_bytes()).collect(),
            false => text,
        }
    }
}

pub(super) struct Column {
    reader: ColumnReader,
    description: ColumnDescPtr,
    cells: Vec<Cell>,
    /// Where each row's cells begin, and where the last row's end.
    starts: Vec<usize>,
}

impl Column {
    /// One for each entry of a list or map, so that sibling columns line up; a null if it has none.
    pub(super) fn entries(&self, row: usize) -> &[Cell] {
        &self.cells[self.starts[row]..self.starts[row + 1]]
    }

    pub(super) fn cell(&self, row: usize) -> &Cell {
        &self.cells[self.starts[row]]
    }

    /// Moves on to the next batch, and says how many rows it has.
    fn advance(&mut self) -> Result<usize> {
        let description = &*self.description;
        let (unit, scale) = (nanos_per_tick(description), description.type_scale().max(0));
        let number = |int: i64| match (unit, scale) {
            (Some(unit), _) => int.checked_mul(unit).map_or(Cell::Null, Cell::Instant),
            (None, 0) => Cell::Int(int),
            (None, scale) => Cell::Float(int as f64 / 10f64.powi(scale)),
        };
        let is_decimal = description.converted_type() == ConvertedType::DECIMAL;
        let bytes = |bytes: ByteArray| match is_decimal {
            true => decimal(bytes.data()).map_or(Cell::Null, number),
            false => Cell::Bytes(bytes),
        };
        let is_unsigned = description.converted_type() == ConvertedType::UINT_32;
        let small = |int: i32| number(if is_unsigned { (int as u32).into() } else { int.into() });
        let mut batch = Batch { description, cells: &mut self.cells, starts: &mut self.starts };
        match &mut self.reader {
            ColumnReader::BoolColumnReader(it) => batch.fill(it, Cell::Bool),
            ColumnReader::Int32ColumnReader(it) => batch.fill(it, small),
            ColumnReader::Int64ColumnReader(it) => batch.fill(it, number),
            ColumnReader::Int96ColumnReader(it) => batch.fill(it, |t| Cell::Instant(t.to_nanos())),
            ColumnReader::FloatColumnReader(it) => {
                batch.fill(it, |float| Cell::Float(float.into()))
            }
            ColumnReader::DoubleColumnReader(it) => batch.fill(it, Cell::Float),
            ColumnReader::ByteArrayColumnReader(it) => batch.fill(it, bytes),
            ColumnReader::FixedLenByteArrayColumnReader(it) => batch.fill(it, |b| bytes(b.into())),
        }?;
        Ok(self.starts.len() - 1)
    }
}

struct Batch<'a> {
    description: &'a ColumnDescriptor,
    cells: &'a mut Vec<Cell>,
    starts: &'a mut Vec<usize>,
}

impl Batch<'_> {
    fn fill<Kind: DataType>(
        &mut self,
        reader: &mut ColumnReaderImpl<Kind>,
        cell: impl Fn(Kind::T) -> Cell,
    ) -> Result<()> {
        let (mut depths, mut repeats, mut values) = (Vec::new(), Vec::new(), Vec::new());
        let (_, _, levels) = reader.read_records(
            ROWS_PER_BATCH,
            Some(&mut depths),
            Some(&mut repeats),
            &mut values,
        )?;
        let (mut values, full_depth) = (values.into_iter(), self.description.max_def_level());
        self.cells.clear();
        self.starts.clear();
        for at in 0..levels {
            if repeats.get(at).is_none_or(|&repeat| repeat == 0) {
                self.starts.push(at);
            }
            let is_there = depths.get(at).is_none_or(|&depth| depth == full_depth);
            self.cells.push(is_there.then(|| values.next()).flatten().map_or(Cell::Null, &cell));
        }
        self.starts.push(levels);
        Ok(())
    }
}

/// Some leaves of one row group, read side by side.
pub(super) struct Columns(Vec<Option<Column>>);

impl Columns {
    pub(super) fn open(file: &File, group: usize, leaves: &[usize]) -> Result<Columns> {
        let (group, schema) = (file.group(group)?, file.metadata().schema_descr());
        let mut columns: Vec<_> = (0..schema.num_columns()).map(|_| None).collect();
        for &leaf in leaves {
            let (pages, description) = (group.get_column_page_reader(leaf)?, schema.column(leaf));
            let pages = Box::new(CheckedPages { pages, column: description.clone() });
            let reader = get_column_reader(description.clone(), pages);
            columns[leaf] =
                Some(Column { reader, description, cells: Vec::new(), starts: Vec::new() });
        }
        Ok(Columns(columns))
    }

    /// Moves on to the next batch, and says how many rows it has: none at the end.
    pub(super) fn advance(&mut self) -> Result<usize> {
        let counts: Result<Vec<_>> = self.0.iter_mut().flatten().map(Column::advance).collect();
        match &counts?[..] {
            [first, rest @ ..] if rest.iter().all(|count| count == first) => Ok(*first),
            _ => Err(parquet::errors::ParquetError::General("its columns differ in length".into())),
        }
    }
}

impl std::ops::Index<usize> for Columns {
    type Output = Column;

    fn index(&self, leaf: usize) -> &Column {
        self.0[leaf].as_ref().expect("every leaf that is read was opened")
    }
}

fn nanos_per_tick(column: &ColumnDescriptor) -> Option<Nanos> {
    match (column.logical_type_ref(), column.converted_type()) {
        (Some(LogicalType::Timestamp(it)), _) if it.unit == TimeUnit::NANOS => Some(1),
        (_, ConvertedType::TIMESTAMP_MICROS) => Some(1_000),
        (_, ConvertedType::TIMESTAMP_MILLIS) => Some(1_000_000),
        _ => None,
    }
}

fn decimal(big_endian: &[u8]) -> Option<i64> {
    let (&first, rest) = big_endian.split_first().filter(|_| big_endian.len() <= 16)?;
    let number = rest.iter().fold(i128::from(first as i8), |sum, &it| sum << 8 | i128::from(it));
    number.try_into().ok()
}
