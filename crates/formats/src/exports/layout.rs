//! The terms in which an export is described.

use tailsight_model::SpanKind;
use tailsight_model::time::Unit;

use crate::format::Format;
use crate::request_log::OutcomeKind;

/// Dotted paths from a span's object, of which the first that has a value is used.
pub(super) type Paths = &'static [&'static str];
/// Holds if all tests of one list do. `path` has a value, `path=text` has one that starts so, and
/// `!` before either denies it.
pub(super) type Condition = &'static [&'static [&'static str]];

pub(crate) struct Tool {
    pub(super) format: Format,
    /// Holds for some span at the start of the tool's files, and of no others.
    pub(super) signature: Condition,
    /// The keys under which its API lists records. A large reply is cut up there.
    pub(super) envelope: Paths,
    /// The keys whose text is JSON with spans in it.
    pub(super) embedded: Paths,
    /// Records that are no spans, and no loss.
    pub(super) passed_over: Condition,
    /// An object has the first whose marks it shows. One among a span's children has the last.
    pub(super) layouts: &'static [Layout],
}

pub(super) struct Layout {
    pub marks: Condition,
    /// A member that holds the fields, or some of them.
    pub fields: Option<&'static str>,
    pub trace: Paths,
    /// A record of a whole trace has none, and holds the trace's spans as any wrapper does.
    pub id: Paths,
    pub parent: Paths,
    pub has_decimal_ids: bool,
    /// A parent whose id is this and the trace's id stands for the trace itself.
    pub trace_as_parent: Option<&'static str>,
    /// Lists of spans, whose trace and parent go without saying.
    pub children: Paths,
    pub name: Paths,
    /// A better name, unless it looks like content, as SQL does.
    pub name_if_label: Paths,
    pub start: Paths,
    pub end: Paths,
    /// Of a start or an end that is a number. Without one its size tells, since pandas changes it.
    pub clock: Option<Unit>,
    /// It outranks the end.
    pub duration: Option<(Paths, Unit)>,
    /// OpenTelemetry's name for the span's kind, and the kinds that go without one.
    pub span_kind: Paths,
    pub implied_kinds: &'static [(Condition, SpanKind)],
    /// The worst counts.
    pub outcome: &'static [(&'static str, OutcomeKind)],
    /// The attribute that tells calls of models and tools to the agents' dialect, and its value.
    pub kind: Option<(&'static str, Paths)>,
    /// Attributes for a call of a model alone: the spans above it may repeat or add up its figures.
    pub of_model_call: &'static [(&'static str, Paths)],
    pub attributes: &'static [(&'static str, Paths)],
    /// Objects of attributes that the user chose. The empty path is the span's own other keys.
    pub free_attributes: Paths,
    pub first_token: Paths,
    /// Among its `events`: the name of the first piece of a stream, and how those of all start.
    pub chunk_events: Option<(&'static str, &'static str)>,
}

impl Tool {
    pub(super) const fn named(name: &'static str) -> Tool {
        let recognises = |head: &[u8]| super::recognise(head).is_some();
        Tool {
            format: Format { name, recognises, read: super::read },
            signature: &[],
            envelope: &[],
            embedded: &[],
            passed_over: &[],
            layouts: &[],
        }
    }
}

impl Layout {
    pub(super) const USUAL: Layout = Layout {
        marks: &[&["start_time"]],
        fields: None,
        trace: &["trace_id"],
        id: &["id"],
        parent: &["parent_id"],
        has_decimal_ids: false,
        trace_as_parent: None,
        children: &[],
        name: &["name"],
        name_if_label: &[],
        start: &["start_time"],
        end: &["end_time"],
        clock: None,
        duration: None,
        span_kind: &[],
        implied_kinds: &[],
        outcome: &[],
        kind: None,
        of_model_call: &[],
        attributes: &[],
        free_attributes: &[],
        first_token: &[],
        chunk_events: None,
    };
}
