//! Request logs: tables of timings, as delimited text or as JSON objects.
//!
//! Both encodings are turned into [`Row`](crate::row::Row)s. The first rows make a [`table::Table`], from which
//! the layout is settled once: a row is a request with a column for each stage, or it is a span.
//! Names propose what a column means and the sampled cells confirm it. What stays in doubt is
//! refused, or left out with a note.

mod csv_header;
mod delimited;
mod durations;
mod fields;
mod header;
mod instants;
mod json_lines;
mod json_rows;
mod meaning;
mod nesting;
mod numbers;
mod outcome;
mod place;
mod reader;
mod request_layout;
mod request_rows;
mod span_rows;
mod statistics;
mod table;
mod time_column;
mod timeline;

pub(crate) use outcome::OutcomeKind;

use crate::format::Format;

pub(crate) const DELIMITED: Format = Format {
    name: "request log",
    recognises: |head| csv_header::CsvHeader::find(head).is_some(),
    read: delimited::read,
};

pub(crate) const JSON_LINES: Format =
    Format { name: "request log", recognises: json_lines::recognises, read: json_lines::read };
