//! Finds the spans that a model's counters also count.

use std::collections::BTreeMap;

use tailsight_model::signals::Server;
use tailsight_model::{Clock, Nanos, SpanIdx, SpanKind, Status, vocabulary};

use super::{Track, View};
use crate::traces::{Request, Traces};

/// One traced call of a model.
pub(super) struct Call {
    pub span: SpanIdx,
    pub weight: f64,
    pub has_succeeded: bool,
    pub has_several_inputs: bool,
    /// How many requests it adds to the counters.
    counted_as: f64,
    pub clock: Clock,
    pub end: Nanos,
}

pub(super) fn counted_as(calls: &[&Call]) -> f64 {
    calls.iter().map(|call| call.counted_as).sum()
}

/// The tracks of each model, all its versions and pods together, with its calls.
pub(super) fn by_model<'a>(
    traces: &Traces,
    counters: &'a View,
) -> Vec<(Vec<&'a Track>, Vec<Call>)> {
    let mut models = BTreeMap::<_, (Vec<&Track>, Vec<Call>)>::new();
    for track in counters.models() {
        // Where a server names no model, each job may serve another.
        let name = track.label("model").or(track.label("job"));
        models.entry((track.server.name, name)).or_default().0.push(track);
    }
    let mut models: Vec<_> = models.into_values().collect();
    let (recording, spans) = (&traces.recording, &traces.recording.spans);
    let inputs_key = recording.keys(&[vocabulary::INPUTS]);
    let has_metrics = !models.is_empty();
    for root in spans.indices().filter(|&span| has_metrics && traces.forest.is_root(span)) {
        let request = Request::new(traces, root);
        for span in descendants(traces, root).into_iter().filter(|&span| has_stages(traces, span)) {
            let model = spans.first_attribute(span, &traces.keys.model);
            let model = model.map(|model| model.text(&recording.strings));
            let mut fitting = models.iter_mut().filter(|(tracks, _)| {
                model.as_deref().zip(tracks[0].label("model")).is_none_or(|(a, b)| a == b)
                    && is_call_to(traces, span, model.as_deref(), tracks[0].server)
            });
            // A span that names no model can only belong to its server's only one.
            let (Some((tracks, calls)), None) = (fitting.next(), fitting.next()) else { continue };
            let inputs = spans.first_attribute(span, &inputs_key);
            let inputs = inputs.and_then(|inputs| inputs.number(&recording.strings));
            calls.push(Call {
                span,
                weight: request.weight,
                has_succeeded: request.status == Status::Ok,
                has_several_inputs: inputs.is_some(),
                counted_as: inputs.filter(|_| tracks[0].server.counts_inputs).unwrap_or(1.0),
                clock: recording.resource_of(span).clock,
                end: spans.end[span as usize],
            });
        }
    }
    models
}

/// Whether a dialect made stages inside the span, which a caller's span of the same name lacks.
fn has_stages(traces: &Traces, span: SpanIdx) -> bool {
    let spans = &traces.recording.spans;
    spans.kind[span as usize] != SpanKind::Client
        && traces.forest.children(span).iter().any(|&child| spans.role(child).is_some())
}

fn is_call_to(traces: &Traces, span: SpanIdx, model: Option<&str>, server: &Server) -> bool {
    let recording = &traces.recording;
    let name = recording.name_of(span);
    let has = |key| recording.spans.first_attribute(span, &recording.keys(&[key])).is_some();
    match server.request_spans {
        [] => model == Some(name) && recording.spans.role(span).is_some(),
        words => {
            name.split(' ').any(|word| words.contains(&word))
                && server.request_attribute.is_none_or(has)
        }
    }
}

/// The span itself, and then the outermost first.
pub(super) fn descendants(traces: &Traces, root: SpanIdx) -> Vec<SpanIdx> {
    let (mut all, mut next) = (vec![root], 0);
    while let Some(&span) = all.get(next) {
        all.extend(traces.forest.children(span));
        next += 1;
    }
    all
}
