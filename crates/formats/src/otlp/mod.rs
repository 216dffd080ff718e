//! OTLP traces, as collectors, SDKs, Tempo and Jaeger's v3 API write them.

pub mod encode;
mod export;
mod framing;
mod json;
mod messages;
mod protobuf;
mod usual_json;
pub mod wire;
pub mod write;

pub use export::{OtlpEncoding, read_otlp_export};
pub(crate) use json::JSON;
pub(crate) use protobuf::PROTOBUF;
use tailsight_model::vocabulary::{TAIL_SAMPLED, TAIL_SAMPLER_MARKS};
use tailsight_model::{Nanos, NewSpan, Recording, ResourceId, SourceId, Sym, TraceId, Value};

use crate::skipped::skip_span;

const NO_SPANS: &str = "this OTLP file holds no spans; it may be metrics or logs. Pass the file \
                        that the collector's traces pipeline writes";

/// Zero is how OTLP leaves a time out. A test's clock may well start there, but cannot end there.
fn blank_span(resource: ResourceId) -> NewSpan {
    NewSpan { resource, start: Some(0), ..NewSpan::default() }
}

/// Where both encodings put what they read, so that they agree on what is left out.
struct Sink<'a> {
    piece: &'a mut Recording,
    source: SourceId,
    /// Describes a position in the bytes being read.
    place: &'a dyn Fn(usize) -> String,
}

impl Sink<'_> {
    fn add_resource(&mut self, attributes: Vec<(Sym, Value)>) -> ResourceId {
        self.piece.add_described_resource(self.source, attributes)
    }

    /// Scopes are not kept, so a tail sampler's mark on one goes to a copy of its resource.
    fn scoped(&mut self, resource: ResourceId, of_scope: &[(Sym, Value)]) -> ResourceId {
        let is_mark =
            |(key, _): &(Sym, Value)| TAIL_SAMPLER_MARKS.contains(&self.piece.strings.get(*key));
        if !of_scope.iter().any(is_mark) {
            return resource;
        }
        let mut marked = self.piece.resources()[resource.index()].clone();
        marked.attributes.push((self.piece.strings.intern(TAIL_SAMPLED), Value::Bool(true)));
        self.piece.add_resource(marked)
    }

    fn add_event(&mut self, name: Sym, time: Option<Nanos>) {
        if let Some(time) = time.filter(|&time| time != 0) {
            self.piece.spans.add_event(name, time);
        }
    }

    #[inline]
    fn push_span(&mut self, trace: Option<TraceId>, span: NewSpan, at: usize) {
        let Some(trace) = trace else { return self.skip_span(at, "has no trace id") };
        self.piece.push(&NewSpan { trace, end: span.end.filter(|&end| end != 0), ..span });
    }

    fn skip_span(&mut self, at: usize, fault: &str) {
        skip_span(self.piece, self.source, || (self.place)(at), fault);
    }
}
