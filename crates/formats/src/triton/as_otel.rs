//! A trace file as the spans that Triton's OpenTelemetry mode would have sent, so that a store
//! needs to know only OTLP.

use tailsight_model::{
    NewSpan, Recording, Resource, SourceId, SpanKind, Strings, Value, vocabulary,
};

use super::file::read_with;
use super::otel::{FRONTEND_SPAN, MODEL_NAME, MODEL_VERSION, REQUEST_ID};
use super::stages::Member;
use super::trace::Stamp;
use crate::input::Input;
use crate::{ReadError, ReadOptions};

const SERVICE: &str = "triton-inference-server";
/// Ensembles nest a few deep. A longer chain is a cycle.
const MAX_DEPTH: usize = 100;

/// The times stay on the monotonic clock of Triton's host.
pub fn read_triton_file_as_otel(name: &str, bytes: &[u8]) -> Result<Recording, ReadError> {
    let chunk_bytes = ReadOptions::default().chunk_bytes;
    let mut input = Input::open(name, SourceId(0), chunk_bytes, Box::new(bytes))?;
    let mut recording = Recording::default();
    read_with(
        &mut input,
        &mut recording,
        |members, recording| write(&members, recording),
        describe,
    )?;
    Ok(recording)
}

fn describe(resource: &mut Resource, strings: &mut Strings) {
    let service = strings.intern(SERVICE);
    let described = [(vocabulary::SERVICE, service), ("service.instance.id", resource.instance)];
    resource.attributes =
        described.map(|(key, text)| (strings.intern(key), Value::Text(text))).into();
}

fn write(members: &[Member], recording: &mut Recording) {
    // A root's own id goes to its frontend.
    let model_id = |member: &Member| match member.is_root {
        true => member.span.id.derived(u64::MAX),
        false => member.span.id,
    };
    for member in members {
        let lineage = std::iter::successors(Some(member), |own| Some(&members[own.parent?]));
        let root = lineage.take(MAX_DEPTH).find(|own| own.is_root);
        let trace = &member.trace;
        let (Some(root), Some(identity), Some(_)) =
            (root, &trace.identity, trace.at(Stamp::RequestStart))
        else {
            recording.log.problem(SourceId(0), || {
                "a trace without its request, its model or REQUEST_START was left out".to_owned()
            });
            continue;
        };
        let times = || trace.stamps().map(|(_, time)| time);
        let (start, end, kind) = (times().min(), times().max(), SpanKind::Server);
        let whole = NewSpan { start, end, kind, ..root.span };
        let add_events = |recording: &mut Recording, count| {
            for (name, time) in trace.stamps().take(count) {
                let name = recording.strings.intern(name);
                recording.spans.add_event(name, time);
            }
        };
        if member.is_root {
            // A frontend is known by having an event.
            add_events(recording, 1);
            let name = recording.strings.intern(FRONTEND_SPAN);
            recording.push_derived(&NewSpan { name, ..whole });
        }
        add_events(recording, usize::MAX);
        let name = recording.strings.intern_bytes(&identity.model);
        recording.add_attribute(MODEL_NAME, Value::Text(name));
        if let Some(version) = identity.version {
            recording.add_attribute(MODEL_VERSION, Value::Int(version));
        }
        if let Some(id) = recording.text_value(&identity.request_id) {
            recording.add_attribute(REQUEST_ID, id);
        }
        let parent = member.parent.map_or(root.span.id, |parent| model_id(&members[parent]));
        recording.push_derived(&NewSpan { id: model_id(member), parent, name, ..whole });
    }
}
