//! The value of a tag.

use crate::Name;

/// With the limits on stages and tags, this bounds a request's memory.
const MAX_TEXT_BYTES: usize = 256;

/// The value of a tag: text, a number or a `bool`. Text is cut to 256 bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct Value(pub(crate) Scalar);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Scalar {
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(Name),
}

impl Value {
    pub(crate) fn constant(text: &'static str) -> Value {
        Value(Scalar::Text(text.into()))
    }
}

pub(crate) fn shorten(text: Name) -> Name {
    if text.len() <= MAX_TEXT_BYTES { text } else { start_of(&text).to_owned().into() }
}

fn start_of(text: &str) -> &str {
    (0..=text.len().min(MAX_TEXT_BYTES)).rev().find_map(|end| text.get(..end)).unwrap_or("")
}

impl From<bool> for Value {
    fn from(value: bool) -> Value {
        Value(Scalar::Bool(value))
    }
}

impl From<f64> for Value {
    fn from(value: f64) -> Value {
        Value(Scalar::Float(value))
    }
}

impl From<f32> for Value {
    fn from(value: f32) -> Value {
        f64::from(value).into()
    }
}

impl From<&str> for Value {
    fn from(value: &str) -> Value {
        start_of(value).to_owned().into()
    }
}

impl From<&String> for Value {
    fn from(value: &String) -> Value {
        value.as_str().into()
    }
}

impl From<String> for Value {
    fn from(value: String) -> Value {
        Value(Scalar::Text(shorten(value.into())))
    }
}

macro_rules! from_integers {
    ($($integer:ty)*) => {$(
        impl From<$integer> for Value {
            /// OpenTelemetry's integers are signed: one too large for that becomes text.
            fn from(value: $integer) -> Value {
                match i64::try_from(value as i128) {
                    Ok(number) => Value(Scalar::Int(number)),
                    Err(_) => value.to_string().into(),
                }
            }
        }
    )*};
}

from_integers!(i8 i16 i32 i64 isize u8 u16 u32 u64 usize);
