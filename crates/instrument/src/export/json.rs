//! OTLP's JSON encoding, written straight into the body: a tree of values would cost more than
//! marking the stages did.

use std::fmt::Display;
use std::io::Write;

use super::wire::{Export, SCOPE, STATUS_ERROR, WireSpan};
use crate::value::Scalar;
use crate::{Name, Value};

pub(super) fn encode(export: &Export, body: &mut Vec<u8>) {
    let mut json = Json(body);
    json.raw(r#"{"resourceSpans":[{"resource":{"attributes":"#).attributes(export.resource);
    json.raw(r#"},"scopeSpans":[{"scope":{"name":"#).text(SCOPE).raw(r#"},"spans":"#);
    json.list(export.spans(), Json::span).raw("}]}]}");
}

struct Json<'a>(&'a mut Vec<u8>);

impl Json<'_> {
    fn span(&mut self, span: WireSpan) {
        self.raw(r#"{"traceId":"#).hex(&span.trace_id.to_be_bytes());
        self.raw(r#","spanId":"#).hex(&span.id.to_be_bytes());
        if let Some(parent) = span.parent_id {
            self.raw(r#","parentSpanId":"#).hex(&parent.to_be_bytes());
        }
        self.raw(r#","name":"#).text(span.name).raw(r#","kind":"#).number(span.kind);
        self.raw(r#","startTimeUnixNano":""#).number(span.start);
        self.raw(r#"","endTimeUnixNano":""#).number(span.end).raw("\"");
        if !span.attributes.is_empty() {
            self.raw(r#","attributes":"#).attributes(span.attributes);
        }
        if let Some(message) = span.error {
            self.raw(r#","status":{"code":"#).number(STATUS_ERROR);
            self.raw(r#","message":"#).text(message).raw("}");
        }
        self.raw("}");
    }

    fn attributes(&mut self, attributes: &[(Name, Value)]) {
        self.list(attributes.iter(), |json, (key, value)| {
            json.raw(r#"{"key":"#).text(key).raw(r#","value":{"#);
            match &value.0 {
                Scalar::Bool(value) => json.raw(r#""boolValue":"#).number(value),
                Scalar::Int(value) => json.raw(r#""intValue":""#).number(value).raw("\""),
                Scalar::Float(value) => json.raw(r#""doubleValue":"#).float(*value),
                Scalar::Text(value) => json.raw(r#""stringValue":"#).text(value),
            };
            json.raw("}}");
        });
    }

    fn list<T>(&mut self, items: impl Iterator<Item = T>, write: fn(&mut Self, T)) -> &mut Self {
        self.raw("[");
        for (nth, item) in items.enumerate() {
            write(self.raw(if nth == 0 { "" } else { "," }), item);
        }
        self.raw("]")
    }

    fn float(&mut self, value: f64) -> &mut Self {
        match value {
            f64::INFINITY => self.text("Infinity"),
            f64::NEG_INFINITY => self.text("-Infinity"),
            _ if value.is_nan() => self.text("NaN"),
            _ => self.number(format_args!("{value:?}")),
        }
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.raw("\"");
        for byte in text.bytes() {
            match byte {
                b'"' | b'\\' => self.0.extend([b'\\', byte]),
                ..b' ' => self.0.extend(br"\u00".iter().chain(&hex_digits(byte))),
                _ => self.0.push(byte),
            }
        }
        self.raw("\"")
    }

    fn hex(&mut self, bytes: &[u8]) -> &mut Self {
        self.raw("\"").0.extend(bytes.iter().flat_map(|&byte| hex_digits(byte)));
        self.raw("\"")
    }

    fn number(&mut self, number: impl Display) -> &mut Self {
        // Writing to a vector cannot fail.
        let _ = write!(self.0, "{number}");
        self
    }

    fn raw(&mut self, text: &str) -> &mut Self {
        self.0.extend_from_slice(text.as_bytes());
        self
    }
}

fn hex_digits(byte: u8) -> [u8; 2] {
    [byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)])
}
