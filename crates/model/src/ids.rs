//! Trace and span identifiers.

use std::fmt;

use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

/// A 64-bit id from Jaeger or Zipkin is the same trace as its zero-padded 128-bit form.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TraceId(pub u128);

/// Unique within a trace. Zero means "no span", as it does in OTLP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SpanId(pub u64);

impl TraceId {
    /// An id for input that has none, or has free text in its place. The same on every run.
    pub fn hashed(bytes: &[u8]) -> TraceId {
        TraceId(xxh3_128(bytes))
    }
}

impl SpanId {
    pub const NONE: SpanId = SpanId(0);

    pub fn is_none(self) -> bool {
        self == SpanId::NONE
    }

    /// As [`TraceId::hashed`]; never [`SpanId::NONE`].
    pub fn hashed(bytes: &[u8]) -> SpanId {
        SpanId(xxh3_64(bytes).max(1))
    }

    /// The id of the `nth` span that a reader or dialect makes under this one.
    pub fn derived(self, nth: u64) -> SpanId {
        SpanId::hashed(&(u128::from(self.0) << 64 | u128::from(nth)).to_le_bytes())
    }
}

impl fmt::Display for TraceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match u64::try_from(self.0) {
            Ok(short) => write!(f, "{short:016x}"),
            Err(_) => write!(f, "{:032x}", self.0),
        }
    }
}

impl fmt::Display for SpanId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}
