//! What one span is made of.

use super::SpanIdx;
use crate::{Nanos, ResourceId, Role, SpanId, Sym, TraceId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum SpanKind {
    /// Also where the source gives no kind.
    #[default]
    Internal,
    Server,
    Client,
    Producer,
    Consumer,
    /// Follows from its parent, which does not wait for it.
    Detached,
}

impl SpanKind {
    /// Reads `server`, `SPAN_KIND_SERVER`, `SpanKind.SERVER` and the like.
    pub fn from_name(name: &[u8]) -> SpanKind {
        let last = name.rsplit(|&byte| byte == b'_' || byte == b'.').next().unwrap_or(name);
        let kinds = [
            ("server", SpanKind::Server),
            ("client", SpanKind::Client),
            ("producer", SpanKind::Producer),
            ("consumer", SpanKind::Consumer),
        ];
        let found = kinds.iter().find(|(name, _)| last.eq_ignore_ascii_case(name.as_bytes()));
        found.map_or(SpanKind::Internal, |&(_, kind)| kind)
    }

    /// Reads OTLP's numbering.
    pub fn from_number(number: u64) -> SpanKind {
        match number {
            2 => SpanKind::Server,
            3 => SpanKind::Client,
            4 => SpanKind::Producer,
            5 => SpanKind::Consumer,
            _ => SpanKind::Internal,
        }
    }

    pub fn is_awaited(self) -> bool {
        matches!(self, SpanKind::Internal | SpanKind::Server | SpanKind::Client)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Status {
    /// No failure was reported.
    #[default]
    Ok,
    Failed,
    TimedOut,
    /// Refused without being served.
    Rejected,
}

/// One span on its way into a recording.
#[derive(Clone, Copy, Debug, Default)]
pub struct NewSpan {
    pub trace: TraceId,
    pub id: SpanId,
    pub parent: SpanId,
    pub name: Sym,
    pub resource: ResourceId,
    pub start: Option<Nanos>,
    pub end: Option<Nanos>,
    pub kind: SpanKind,
    pub status: Status,
    pub role: Option<&'static Role>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub span: SpanIdx,
    pub name: Sym,
    pub time: Nanos,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    pub span: SpanIdx,
    pub to_trace: TraceId,
    pub to_span: SpanId,
}
