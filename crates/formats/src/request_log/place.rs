//! Where a row starts, which gives an id to a request that has none.

use tailsight_model::{SourceId, TraceId};

#[derive(Clone, Copy)]
pub(super) struct Place {
    pub source: SourceId,
    pub byte: u64,
}

impl Place {
    pub(super) fn unique_id(self) -> TraceId {
        self.id_within_file(&self.byte.to_le_bytes())
    }

    /// Another file gets another id for the same text.
    #[inline]
    pub(super) fn id_within_file(self, text: &[u8]) -> TraceId {
        TraceId(TraceId::hashed(text).0 ^ TraceId::hashed(&self.source.0.to_le_bytes()).0)
    }
}
