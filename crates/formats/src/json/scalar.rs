//! One JSON value, and what readers make of it.

use std::borrow::Cow;

use tailsight_model::time::Unit;
use tailsight_model::{Nanos, Recording, Value, digits};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Scalar<'a> {
    Text(Cow<'a, [u8]>),
    Number(&'a [u8]),
    Bool(bool),
    /// Also an object or an array, which was skipped.
    Null,
}

impl Scalar<'_> {
    /// The characters of a string or a number; formats differ on which they use.
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Scalar::Text(text) => text,
            Scalar::Number(number) => number,
            Scalar::Bool(_) | Scalar::Null => b"",
        }
    }

    #[inline]
    pub(crate) fn int(&self) -> Option<i64> {
        match digits(self.bytes()) {
            Some(number) => number.try_into().ok(),
            None => str::from_utf8(self.bytes()).ok()?.parse().ok(),
        }
    }

    pub(crate) fn float(&self) -> Option<f64> {
        str::from_utf8(self.bytes()).ok()?.parse().ok()
    }

    #[inline]
    pub(crate) fn nanos(&self, unit: Unit) -> Option<Nanos> {
        match self.int() {
            Some(whole) => whole.checked_mul(unit.nanos()),
            None => unit.decimal(self.bytes()),
        }
    }

    /// As an attribute's value, typed as JSON types it.
    #[inline]
    pub(crate) fn value(&self, recording: &mut Recording) -> Option<Value> {
        match self {
            Scalar::Text(text) => recording.text_value(text),
            Scalar::Number(_) => {
                self.int().map(Value::Int).or_else(|| self.float().map(Value::Float))
            }
            Scalar::Bool(truth) => Some(Value::Bool(*truth)),
            Scalar::Null => None,
        }
    }
}
