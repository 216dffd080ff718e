//! The table of requests as CSV.

use anyhow::Result;
use tailsight_analysis::RequestTable;
use tailsight_report::number::timestamp;
use tailsight_report::text::printable;

pub(super) fn write(table: &RequestTable, out: &mut super::Out) -> Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    writer.write_record(table.headings().iter().map(|heading| as_text(heading)))?;
    for row in table.rows() {
        let own = [
            as_text(row.group),
            as_text(&row.id),
            row.trace_id,
            row.start.map(timestamp).unwrap_or_default(),
            row.offset_ms.map(|ms| ms.to_string()).unwrap_or_default(),
            row.latency_ms.to_string(),
            row.outcome.to_owned(),
            row.weight.to_string(),
        ];
        writer.write_record(own.into_iter().chain(row.stages_ms.iter().map(f64::to_string)))?;
    }
    Ok(writer.flush()?)
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
fn as_text(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    // A cell may hold tabs and lines, but no escape for the terminal that shows the file.
    let cell = text.split_inclusive(['\t', '\r', '\n']).map(|piece| {
        let line = piece.trim_end_matches(['\t', '\r', '\n']);
        printable(line) + &piece[line.len()..]
    });
    format!("{}{}", if is_formula { "'" } else { "" }, String::from_iter(cell))
}
