//! A table with one row for each span.

use std::io::{self, Write};

use super::{Span, Value};

const ATTRIBUTES: [&str; 4] = ["gen_ai.usage.input_tokens", "batch.id", "batch.size", "tenant"];

pub(super) fn write(out: &mut impl Write, span: &Span, nth: u64) -> io::Result<()> {
    if nth == 0 {
        let own = "trace_id,span_id,parent_span_id,name,start_ns,end_ns";
        writeln!(out, "{own},{}", ATTRIBUTES.join(","))?;
    }
    let Span { trace, id, parent, name, start, end, attributes } = span;
    let parent = parent.map_or(String::new(), |id| format!("{id:016x}"));
    write!(out, "{trace:032x},{id:016x},{parent},{name},{start},{end}")?;
    for column in ATTRIBUTES {
        match attributes.iter().find(|(key, _)| *key == column) {
            Some((_, Value::Int(int))) => write!(out, ",{int}")?,
            Some((_, Value::Text(text))) => write!(out, ",{text}")?,
            None => out.write_all(b",")?,
        }
    }
    writeln!(out)
}
