//! What every trace reader does with a span that it cannot use.

use tailsight_model::{Recording, Repair, SourceId};

/// Forgets what was read of the span and counts it. `fault` completes "a span that ...".
#[cold]
pub(crate) fn skip_span(
    recording: &mut Recording,
    source: SourceId,
    place: impl FnOnce() -> String,
    fault: &str,
) {
    recording.spans.discard_pending();
    recording.log.repaired(Repair::BadRecord, source, || {
        format!("{}: a span that {fault} was skipped. Check the exporter that wrote it", place())
    });
}
