//! Request logs: tables of timings, as delimited text or as JSON objects.
//!
//! Both encodings are turned into [`Row`](crate::row::Row)s. The first rows make a [`table::Table`], from which
//! the layout is settled once: a row is a request with a column for each stage, or it is a span.
//! Names propose what a column means and the sampled cells confirm it. What stays in doubt is
//! refused, or left out with a note. Where a tool fixes the layout, [`known`] has it instead.

mod clocks;
mod csv_header;
mod delimited;
mod durations;
mod fields;
mod header;
mod holding;
mod instants;
mod json_lines;
mod json_rows;
mod known;
mod lines;
mod meaning;
mod nesting;
mod numbers;
mod outcome;
mod pattern;
mod place;
mod reader;
mod request_layout;
mod request_rows;
mod span_rows;
mod stamp_edge;
mod stamps;
mod statistics;
mod table;
mod time_column;
mod timeline;
mod wrapped;

pub(crate) use known::{TEXT_LOG, join_logs, resembled_log};
pub(crate) use outcome::OutcomeKind;
pub use pattern::LogPattern;

use crate::format::Format;

pub(crate) const DELIMITED: Format = Format {
    name: "request log",
    recognises: |head| csv_header::CsvHeader::find(head).is_some(),
    read: delimited::read,
};

pub(crate) const JSON_LINES: Format =
    Format { name: "request log", recognises: json_lines::recognises, read: json_lines::read };

pub(crate) const WRAPPED_JSON: Format = Format {
    name: "request log",
    recognises: |head| json_lines::wrapped_rows(head).is_some(),
    read: json_lines::read_wrapped,
};

pub(crate) const PREFIXED_JSON: Format = Format {
    name: "request log",
    recognises: json_lines::recognises_prefixed,
    read: json_lines::read_prefixed,
};

/// It is chosen by [`LogPattern::matches_a_line_of`].
pub(crate) const BY_PATTERN: Format =
    Format { name: "request log", recognises: |_| false, read: pattern::read };
