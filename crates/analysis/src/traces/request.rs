//! One request: its root span, how many it stands for, and how it ended.

use std::borrow::Cow;

use tailsight_model::vocabulary::GRPC_FAILURES;
use tailsight_model::{SpanIdx, Status, Sym, Value};

use super::Traces;

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub root: SpanIdx,
    pub weight: f64,
    pub is_weighted: bool,
    pub status: Status,
}

/// No sampler keeps less than this, and a wilder figure would drown every other request.
const MAX_WEIGHT: f64 = 1e9;

impl Request {
    pub fn new(traces: &Traces, root: SpanIdx) -> Request {
        // With `--service`, the sampler's decision may be written only on the trace's root.
        let joins = &traces.forest.joins;
        let mut lineage =
            std::iter::successors(Some(joins.innermost(root)), |&span| traces.forest.parent(span));
        let weight = lineage.find_map(|span| stated_weight(traces, span));
        let thinned =
            traces.recording.coverage().trace_weights.get(&traces.recording.spans.trace_id(root));
        let weight = thinned.map(|factor| factor * weight.unwrap_or(1.0)).or(weight);
        let status =
            joins.views_of(root).map(|view| status(traces, view)).max().unwrap_or_default();
        let share = fetched_weight(traces, root);
        let is_weighted = weight.is_some() || share != 1.0;
        Request { root, weight: share * weight.unwrap_or(1.0), is_weighted, status }
    }

    /// It is no failure of the service, but was not served either.
    pub fn is_client_error(&self, traces: &Traces) -> bool {
        let recording = &traces.recording;
        let code = recording.spans.first_attribute(self.root, &traces.keys.http_status);
        self.status == Status::Ok
            && code
                .and_then(|it| it.number(&recording.strings))
                .is_some_and(|it| (400.0..500.0).contains(&it))
    }

    /// The id that a client or the server gave it, or else its trace's.
    pub fn id(&self, traces: &Traces) -> String {
        match self.stated_ids(traces).next() {
            Some(id) => id.into_owned(),
            None => traces.recording.spans.trace_id(self.root).to_string(),
        }
    }

    /// The client's first, then the server's.
    pub fn stated_ids<'a>(
        &self,
        traces: &'a Traces,
    ) -> impl Iterator<Item = Cow<'a, str>> + use<'a> {
        let recording = &traces.recording;
        (traces.forest.joins.views_of(self.root))
            .filter_map(|view| recording.spans.first_attribute(view, &traces.keys.request_id))
            .map(|id| id.text(&recording.strings))
    }
}

pub fn status_name(status: Status) -> &'static str {
    match status {
        Status::Ok => "ok",
        Status::Failed => "error",
        Status::TimedOut => "timed_out",
        Status::Rejected => "rejected",
    }
}

/// How many of a store's requests this one was fetched for: none, if it is only context.
pub fn fetched_weight(traces: &Traces, root: SpanIdx) -> f64 {
    let spans = &traces.recording.spans;
    let of_view = |view: SpanIdx| {
        let selection = traces.selection_of(view)?;
        let weight_of = |span: SpanIdx| {
            let id = (spans.trace_id(span), spans.id[span as usize]);
            selection.weight_of(id, spans.start[span as usize])
        };
        // `--service` may pick requests inside those that were drawn.
        let service = |span| traces.recording.resource_of(span).service;
        let caller = Some(traces.root_of(view))
            .filter(|&caller| selection.drawn.is_some() && service(caller) != service(view));
        Some(caller.and_then(weight_of).or_else(|| weight_of(view)).unwrap_or(0.0))
    };
    traces.forest.joins.views_of(root).find_map(of_view).unwrap_or(1.0)
}

pub fn stated_weight(traces: &Traces, span: SpanIdx) -> Option<f64> {
    let (recording, keys) = (&traces.recording, &traces.keys);
    let find = |keys: &[Sym]| -> Option<Value> {
        let of_resource =
            || keys.iter().find_map(|&key| recording.resource_of(span).attribute(key));
        recording.spans.first_attribute(span, keys).or_else(of_resource)
    };
    let from_jaeger = || {
        find(&keys.sampler_type).filter(|kind| kind.text(&recording.strings) == "probabilistic")?;
        Some(1.0 / find(&keys.sampler_param)?.number(&recording.strings)?)
    };
    let weight = find(&keys.weight).and_then(|weight| weight.number(&recording.strings));
    weight.or_else(from_jaeger).filter(|weight| (1.0..=MAX_WEIGHT).contains(weight))
}

fn status(traces: &Traces, root: SpanIdx) -> Status {
    let recording = &traces.recording;
    let stated = |keys: &[Sym]| recording.spans.first_attribute(root, keys);
    let code = |value: Value| Some(value.number(&recording.strings)? as i64);
    let from_http = match stated(&traces.keys.http_status).and_then(code) {
        Some(408 | 504) => Status::TimedOut,
        Some(429 | 503) => Status::Rejected,
        Some(500..600) => Status::Failed,
        _ => Status::Ok,
    };
    let from_grpc = stated(&traces.keys.grpc_status).and_then(|value| {
        let is_it = |(number, name, _): &&(i64, &str, Status)| match code(value) {
            Some(code) => code == *number,
            None => value.text(&recording.strings).eq_ignore_ascii_case(name),
        };
        GRPC_FAILURES.iter().find(is_it).map(|failure| failure.2)
    });
    from_http.max(from_grpc.unwrap_or_default()).max(recording.spans.status[root as usize])
}
