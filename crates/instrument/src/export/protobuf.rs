//! OTLP's protobuf encoding. The numbers are those of the fields in `trace.proto` and
//! `common.proto`; so few are needed that a code generator would not repay its build time.

use super::wire::{Export, SCOPE, STATUS_ERROR, WireSpan};
use crate::value::Scalar;
use crate::{Name, Value};

const VARINT: u8 = 0;
const FIXED_64: u8 = 1;
const DELIMITED: u8 = 2;

pub(super) fn encode(export: &Export, body: &mut Vec<u8>) {
    Message(body).nested(1, |resource_spans| {
        resource_spans.nested(1, |resource| resource.attributes(1, export.resource));
        resource_spans.nested(2, |scope_spans| {
            scope_spans.nested(1, |scope| scope.bytes(1, SCOPE.as_bytes()));
            export.spans().for_each(|span| scope_spans.nested(2, |message| message.span(&span)));
        });
    });
}

struct Message<'a>(&'a mut Vec<u8>);

impl Message<'_> {
    fn span(&mut self, span: &WireSpan) {
        self.bytes(1, &span.trace_id.to_be_bytes());
        self.bytes(2, &span.id.to_be_bytes());
        if let Some(parent) = span.parent_id {
            self.bytes(4, &parent.to_be_bytes());
        }
        self.bytes(5, span.name.as_bytes());
        self.integer(6, span.kind);
        self.fixed(7, span.start);
        self.fixed(8, span.end);
        self.attributes(9, span.attributes);
        if let Some(message) = span.error {
            self.nested(15, |status| {
                status.bytes(2, message.as_bytes());
                status.integer(3, STATUS_ERROR);
            });
        }
    }

    fn attributes(&mut self, field: u8, attributes: &[(Name, Value)]) {
        for (key, value) in attributes {
            self.nested(field, |pair| {
                pair.bytes(1, key.as_bytes());
                pair.nested(2, |any| match &value.0 {
                    Scalar::Text(text) => any.bytes(1, text.as_bytes()),
                    Scalar::Bool(value) => any.integer(2, u64::from(*value)),
                    Scalar::Int(value) => any.integer(3, value.cast_unsigned()),
                    Scalar::Float(value) => any.fixed(4, value.to_bits()),
                });
            });
        }
    }

    fn nested(&mut self, field: u8, write: impl FnOnce(&mut Self)) {
        self.key(field, DELIMITED);
        let start = self.0.len();
        write(self);
        // The length is known only now: append it, and turn it round to the front.
        let length = self.0.len() - start;
        self.varint(length as u64);
        self.0[start..].rotate_left(length);
    }

    fn bytes(&mut self, field: u8, bytes: &[u8]) {
        self.key(field, DELIMITED);
        self.varint(bytes.len() as u64);
        self.0.extend_from_slice(bytes);
    }

    fn integer(&mut self, field: u8, value: u64) {
        self.key(field, VARINT);
        self.varint(value);
    }

    fn fixed(&mut self, field: u8, value: u64) {
        self.key(field, FIXED_64);
        self.0.extend(value.to_le_bytes());
    }

    /// One byte holds the fields up to 15.
    fn key(&mut self, field: u8, wire_type: u8) {
        self.0.push(field << 3 | wire_type);
    }

    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }
}
