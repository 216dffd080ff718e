//! Triton's OpenTelemetry mode, where the timestamps are events and the queue has no span.
//!
//! ```text
//! InferRequest       the frontend's events
//! └ model            REQUEST_START, QUEUE_START, REQUEST_END
//!   ├ compute        the four COMPUTE events
//!   └ another model  a step of an ensemble, or a BLS call
//! ```

use foldhash::HashMap;
use tailsight_model::{Recording, Repair, SpanId, SpanIdx, Sym};

use super::stages::{Families, Member};
use super::trace::{Identity, Trace};

pub(super) const MODEL_NAME: &str = "triton.model_name";
pub(super) const MODEL_VERSION: &str = "triton.model_version";
pub(super) const REQUEST_ID: &str = "triton.request_id";
pub(super) const FRONTEND_SPAN: &str = "InferRequest";

pub(crate) fn rewrite_otel_spans(recording: &mut Recording) {
    let Some(model_key) = recording.strings.find(MODEL_NAME) else { return };
    let originals = retire_originals(recording, model_key);
    let spans = &recording.spans;
    let parent_of = |span: SpanIdx| {
        originals.get(&(spans.trace[span as usize], spans.parent[span as usize])).copied()
    };
    let is_model = |span: SpanIdx| spans.attribute(span, model_key).is_some();
    let is_frontend = |span: SpanIdx| recording.name_of(span) == FRONTEND_SPAN && !is_model(span);

    let mut ordered: Vec<SpanIdx> = originals.values().copied().collect();
    ordered.sort_unstable();
    let (models, others): (Vec<_>, Vec<_>) = ordered.iter().partition(|&&span| is_model(span));
    let mut member_of: HashMap<SpanIdx, usize> = models.iter().copied().zip(0..).collect();
    let mut orphans = 0;
    for &span in others.iter().filter(|&&span| !is_frontend(span)) {
        match parent_of(span).and_then(|model| member_of.get(&model).copied()) {
            Some(member) => drop(member_of.insert(span, member)),
            None => orphans += 1,
        }
    }
    let mut members: Vec<Member> = (models.iter())
        .map(|&span| {
            let frontend = parent_of(span).filter(|&parent| is_frontend(parent));
            let mut trace = Trace::default();
            trace.identity = Some(identity(recording, span));
            frontend.into_iter().for_each(|frontend| add_events(recording, frontend, &mut trace));
            Member {
                trace,
                span: spans.row(frontend.unwrap_or(span)),
                is_root: frontend.is_some(),
                parent: parent_of(span).and_then(|parent| member_of.get(&parent).copied()),
            }
        })
        .collect();
    for span in ordered {
        if let Some(&member) = member_of.get(&span) {
            add_events(recording, span, &mut members[member].trace);
        }
    }
    let frontends = others.iter().filter(|&&span| is_frontend(span)).count();
    let bare_frontends = frontends.saturating_sub(members.iter().filter(|m| m.is_root).count());
    recording.log.repairs.add(Repair::OrphanDropped, orphans + bare_frontends as u64);
    Families::new(members).write(recording);
}

/// Takes Triton's spans out of the recording and returns them by trace and id, each once.
fn retire_originals(recording: &mut Recording, model_key: Sym) -> HashMap<(u32, SpanId), SpanIdx> {
    let markers = recording.keys(&["QUEUE_START", "REQUEST_START", "COMPUTE_START"]);
    let frontend = recording.strings.find(FRONTEND_SPAN);
    let spans = &mut recording.spans;
    // A user's own span may name a Triton model too, but has none of its events.
    let mut found: Vec<SpanIdx> = (spans.all_events().iter())
        .filter(|event| {
            markers.contains(&event.name) || Some(spans.name[event.span as usize]) == frontend
        })
        .map(|event| event.span)
        .collect();
    found.dedup();
    if !found.iter().any(|&span| spans.attribute(span, model_key).is_some()) {
        found.clear();
    }
    let mut originals = HashMap::default();
    for span in found {
        spans.retired[span as usize] = true;
        if originals.insert((spans.trace[span as usize], spans.id[span as usize]), span).is_some() {
            recording.log.repairs.count(Repair::Duplicate);
        }
    }
    originals
}

fn identity(recording: &Recording, span: SpanIdx) -> Identity {
    let strings = &recording.strings;
    let value = |key| recording.spans.attribute(span, strings.find(key)?);
    let text =
        |key| value(key).map(|value| value.text(strings).as_bytes().into()).unwrap_or_default();
    Identity {
        model: text(MODEL_NAME),
        version: value(MODEL_VERSION).and_then(|v| v.number(strings)).map(|v| v as i64),
        request_id: text(REQUEST_ID),
    }
}

fn add_events(recording: &Recording, span: SpanIdx, trace: &mut Trace) {
    for event in recording.spans.events(span) {
        trace.stamp(recording.strings.get(event.name).as_bytes(), event.time);
    }
}
