//! Figures first, right-aligned, and the name last, so that a long name cannot break the columns.

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use super::outline::{Block, Line};
use super::page::{DIM, Page};

pub(super) struct Table {
    rows: Vec<TableRow>,
    left_aligned: Vec<usize>,
}

struct TableRow {
    style: Style,
    cells: Vec<String>,
    indent: usize,
    name: String,
}

impl Table {
    /// The last heading is that of the name.
    pub(super) fn new(headings: &[&str]) -> Table {
        let mut table = Table { rows: Vec::new(), left_aligned: Vec::new() };
        if let Some((name, figures)) = headings.split_last() {
            table.row(DIM, figures.iter().map(|&heading| heading.to_owned()).collect(), name);
        }
        table
    }

    pub(super) fn left_aligning(self, columns: &[usize]) -> Table {
        Table { left_aligned: columns.to_vec(), ..self }
    }

    pub(super) fn row(&mut self, style: Style, cells: Vec<String>, name: &str) {
        self.indented_row(style, cells, 0, name);
    }

    pub(super) fn indented_row(
        &mut self,
        style: Style,
        cells: Vec<String>,
        indent: usize,
        name: &str,
    ) {
        self.rows.push(TableRow { style, cells, indent, name: name.to_owned() });
    }

    /// A column that is empty in every row but the heading is left out.
    pub(super) fn write(&self, page: &mut Page) {
        if let Some(outline) = &mut page.outline {
            let lines =
                self.rows.iter().map(|row| Line::new(row.style, row.indent, &row.name, &row.cells));
            return outline.push(Block::Table(lines.collect()));
        }
        let width_in =
            |row: &TableRow, column: usize| row.cells.get(column).map_or(0, |c| c.width());
        let widths: Vec<usize> = (0..self.rows.first().map_or(0, |row| row.cells.len()))
            .map(|column| match self.rows[1..].iter().map(|row| width_in(row, column)).max() {
                None | Some(0) => 0,
                Some(widest) => widest.max(width_in(&self.rows[0], column)),
            })
            .collect();
        for row in &self.rows {
            let mut margin = String::from("  ");
            for (column, &width) in widths.iter().enumerate().filter(|(_, width)| **width > 0) {
                let cell = row.cells.get(column).map_or("", String::as_str);
                let padding = " ".repeat(width - cell.width());
                match self.left_aligned.contains(&column) {
                    true => margin.extend([cell, &padding, "  "]),
                    false => margin.extend([&padding, cell, "  "]),
                }
            }
            margin.push_str(&" ".repeat(row.indent));
            page.hanging(&[(row.style, &margin)], row.style, &row.name);
        }
    }
}
