//! OTLP JSON lines, as the collector's file exporter writes them.

use std::io::{self, Write};

use super::{HOST, SERVICE, SPANS_PER_EXPORT, Span, Value};

pub(super) fn write(out: &mut impl Write, span: &Span, nth: u64, is_last: bool) -> io::Result<()> {
    if nth.is_multiple_of(SPANS_PER_EXPORT) {
        let resource = [("service.name", Value::Text(SERVICE)), ("host.name", Value::Text(HOST))];
        write!(
            out,
            "{{\"resourceSpans\":[{{\"resource\":{{\"attributes\":[{}]}},\
             \"scopeSpans\":[{{\"scope\":{{\"name\":\"{SERVICE}\"}},\"spans\":[",
            list(&resource)
        )?;
    } else {
        out.write_all(b",")?;
    }
    let Span { trace, id, parent, name, start, end, attributes } = span;
    let (parent, kind) = parent.map_or((String::new(), 2), |id| (format!("{id:016x}"), 1));
    write!(
        out,
        "{{\"traceId\":\"{trace:032x}\",\"spanId\":\"{id:016x}\",\
         \"parentSpanId\":\"{parent}\",\"name\":\"{name}\",\"kind\":{kind},\
         \"startTimeUnixNano\":\"{start}\",\"endTimeUnixNano\":\"{end}\",\
         \"attributes\":[{}],\"status\":{{}}}}",
        list(attributes)
    )?;
    if is_last || (nth + 1).is_multiple_of(SPANS_PER_EXPORT) {
        out.write_all(b"]}]}]}\n")?;
    }
    Ok(())
}

fn list(attributes: &[(&str, Value)]) -> String {
    let attribute = |(key, value): &(&str, Value)| match value {
        Value::Int(value) => format!(r#"{{"key":"{key}","value":{{"intValue":"{value}"}}}}"#),
        Value::Text(value) => format!(r#"{{"key":"{key}","value":{{"stringValue":"{value}"}}}}"#),
    };
    attributes.iter().map(attribute).collect::<Vec<_>>().join(",")
}
