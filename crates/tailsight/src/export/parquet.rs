//! The table of requests as Parquet, one row group in memory at a time.

use std::sync::Arc;

use anyhow::{Context, Result};
use parquet::basic::{Compression, ConvertedType, Repetition, Type as Physical};
use parquet::data_type::{ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::types::Type;
use tailsight_analysis::{RequestRow, RequestTable};
use tailsight_model::time::MICROSECOND;

use super::Out;

const CELLS_PER_ROW_GROUP: usize = 1_000_000;

const TEXT: (Physical, ConvertedType) = (Physical::BYTE_ARRAY, ConvertedType::UTF8);
const NUMBER: (Physical, ConvertedType) = (Physical::DOUBLE, ConvertedType::NONE);
/// Spark refuses nanoseconds.
const INSTANT: (Physical, ConvertedType) = (Physical::INT64, ConvertedType::TIMESTAMP_MICROS);

pub(super) fn write(table: &RequestTable, out: &mut Out) -> Result<()> {
    let headings = table.headings();
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer = SerializedFileWriter::new(out, schema(&headings)?, Arc::new(properties))?;
    let mut rows = table.rows().peekable();
    while rows.peek().is_some() {
        let batch: Vec<_> = rows.by_ref().take(CELLS_PER_ROW_GROUP / headings.len()).collect();
        let mut group = writer.next_row_group()?;
        write_rows(&mut group, &batch)?;
        group.close()?;
    }
    writer.close()?;
    Ok(())
}

fn schema(headings: &[String]) -> Result<Arc<Type>> {
    let types = [TEXT, TEXT, TEXT, INSTANT, NUMBER, NUMBER, TEXT];
    let mut fields = Vec::new();
    for (nth, heading) in headings.iter().enumerate() {
        let (physical, converted) = types.get(nth).copied().unwrap_or(NUMBER);
        let field = Type::primitive_type_builder(heading, physical)
            .with_converted_type(converted)
            .with_repetition(Repetition::OPTIONAL);
        fields.push(Arc::new(field.build()?));
    }
    Ok(Arc::new(Type::group_type_builder("requests").with_fields(fields).build()?))
}

fn write_rows(group: &mut SerializedRowGroupWriter<&mut Out>, rows: &[RequestRow]) -> Result<()> {
    let text = |text: &str| Some(ByteArray::from(text));
    column::<ByteArrayType>(group, rows, |row| text(row.group))?;
    column::<ByteArrayType>(group, rows, |row| text(&row.id))?;
    column::<ByteArrayType>(group, rows, |row| text(&row.trace_id))?;
    column::<Int64Type>(group, rows, |row| Some(row.start? / MICROSECOND))?;
    column::<DoubleType>(group, rows, |row| row.offset_ms)?;
    column::<DoubleType>(group, rows, |row| Some(row.latency_ms))?;
    column::<ByteArrayType>(group, rows, |row| text(row.outcome))?;
    column::<DoubleType>(group, rows, |row| Some(row.weight))?;
    for stage in 0..rows.first().map_or(0, |row| row.stages_ms.len()) {
        column::<DoubleType>(group, rows, |row| Some(row.stages_ms[stage]))?;
    }
    Ok(())
}

fn column<Kind: DataType>(
    group: &mut SerializedRowGroupWriter<&mut Out>,
    rows: &[RequestRow],
    cell: impl Fn(&RequestRow) -> Option<Kind::T>,
) -> Result<()> {
    let cells: Vec<_> = rows.iter().map(cell).collect();
    let is_present: Vec<i16> = cells.iter().map(|cell| cell.is_some().into()).collect();
    let values: Vec<_> = cells.into_iter().flatten().collect();
    let mut column = group.next_column()?.context("a row is wider than its headings")?;
    column.typed::<Kind>().write_batch(&values, Some(&is_present), None)?;
    Ok(column.close()?)
}
