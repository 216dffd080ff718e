//! Turns what a layout finds into spans.

use tailsight_model::privacy::shown_text;
use tailsight_model::{
    NewSpan, Recording, Repair, SourceId, SpanId, SpanKind, Status, TraceId, vocabulary,
};

use super::attributes::Attributes;
use super::find::{Found, Span, Text, instant, is_same};
use super::layout::Tool;
use super::node::{Node, after};
use crate::dialects::agents::{CHUNK_EVENTS, FIRST_TOKEN_EVENT, is_model_call};
use crate::ids::{span_id, trace_id};
use crate::skipped::skip_span;

const UNREADABLE_EVENT: &str = "the time of a first token or an event cannot be read, and was left \
    out. Export it again, with dates that begin with the year";

impl Tool {
    pub(crate) fn read_record(
        &self,
        record: &Node,
        source: SourceId,
        place: impl Fn() -> String,
        piece: &mut Recording,
    ) {
        let found = Found::in_record(self, record, usize::MAX);
        if found.is_damaged {
            piece.log.repaired(Repair::BadRecord, source, || {
                format!(
                    "{}: part of this record is damaged, or is no span of {} with a start. Export \
                     it again, with its spans",
                    place(),
                    self.format.name
                )
            });
        }
        for span in &found.spans {
            match &span.trace {
                Some(trace) => push(span, trace, source, piece),
                None => skip_span(piece, source, &place, "has no trace id"),
            }
        }
    }
}

fn push(span: &Span, trace_text: &[u8], source: SourceId, piece: &mut Recording) {
    let layout = span.layout;
    let decimal = |text: &[u8]| {
        let text = text.strip_suffix(b".0").unwrap_or(text);
        str::from_utf8(text).ok().filter(|_| layout.has_decimal_ids)?.parse::<u64>().ok()
    };
    let id_of = |text: &[u8]| decimal(text).map_or_else(|| span_id(text), SpanId);
    let is_trace = |parent: &&[u8]| {
        layout.trace_as_parent.and_then(|it| parent.strip_prefix(it.as_bytes())) == Some(trace_text)
    };
    let trace = decimal(trace_text).map_or_else(|| trace_id(trace_text), |id| TraceId(id.into()));
    let parent = span.parent.as_deref().filter(|it| !is_trace(it)).map_or(SpanId::NONE, id_of);

    let mut attributes = attributes(span, piece);
    // Reports then name a request as the tool does, where that is not in hex.
    let is_respelled = parent.is_none()
        && (decimal(trace_text).is_some() || trace == TraceId::hashed(trace_text))
        && !vocabulary::REQUEST_ID.iter().any(|key| attributes.has(key, piece));
    if let Some(id) = is_respelled.then(|| piece.text_value(trace_text)).flatten() {
        attributes.add(vocabulary::REQUEST_ID[0], id, piece);
    }
    let resource = attributes.write(source, piece);
    if !add_events(span, piece) {
        piece.log.problem(source, || UNREADABLE_EVENT.to_owned());
    }

    let is_label = |name: &Text| shown_text("", &String::from_utf8_lossy(name)).is_some();
    let name = span.text(layout.name_if_label).filter(is_label).or_else(|| span.text(layout.name));
    let implied = layout.implied_kinds.iter().find(|it| span.shows(it.0)).map(|it| it.1);
    let [start, end] = span.times().map(|time| time?.ok());
    let row = NewSpan {
        trace,
        id: span.id.as_deref().map_or(SpanId::NONE, id_of),
        parent,
        name: piece.strings.intern_bytes(&name.unwrap_or_default()),
        resource,
        start,
        end,
        kind: (span.text(layout.span_kind).map(|it| SpanKind::from_name(&it)))
            .or(implied)
            .unwrap_or_default(),
        status: status(span),
        role: None,
    };
    piece.push(&row);
}

fn status(span: &Span) -> Status {
    let statuses = span.layout.outcome.iter().filter_map(|&(path, kind)| {
        // A traceback follows an error's first line, and may mention any time-out or limit.
        Some(kind.status(span.text(&[path])?.split(|&byte| byte == b'\n').next()?))
    });
    statuses.max().unwrap_or_default()
}

fn attributes(span: &Span, piece: &mut Recording) -> Attributes {
    let (layout, mut all) = (span.layout, Attributes::default());
    if let Some((key, paths)) = layout.kind
        && let Some(kind) = span.text(paths)
    {
        all.add_label(key, &kind, piece);
        let is_call = is_model_call(key, &String::from_utf8_lossy(&kind));
        for &(key, paths) in layout.of_model_call.iter().filter(|_| is_call) {
            // A count that was not reported is written as zero.
            let mut texts = span.values(paths).filter_map(Node::text);
            if let Some(text) = texts.find(|it| !matches!(&**it, b"0" | b"0.0")) {
                all.add_cell(key, &text, piece);
            }
        }
    }
    for &(key, paths) in layout.attributes {
        match span.text(paths) {
            Some(url) if key == "url.path" => all.add_label(key, path_of(&url), piece),
            Some(text) => all.add_cell(key, &text, piece),
            None => {}
        }
    }
    let duration = layout.duration.map_or(&[][..], |it| it.0);
    let fields = [layout.trace, layout.id, layout.parent, layout.name, layout.start, duration];
    let is_field = |key: &[u8]| {
        let stated = layout.attributes.iter().flat_map(|it| it.1).chain(layout.span_kind);
        let outcomes = layout.outcome.iter().map(|it| &it.0);
        let mut paths = fields.iter().copied().flatten().chain(stated).chain(outcomes);
        paths.any(|path| is_same(key, path))
    };
    for &path in layout.free_attributes {
        // A data frame has a column for each, such as `attributes.llm.model_name`.
        let beside = span.nodes.iter().flat_map(|node| node.members()).filter_map(|(key, node)| {
            let is_own = path.is_empty() && layout.fields.is_none_or(|it| !is_same(key, it));
            let name = if is_own { Some(&key[..]) } else { after(key, path.as_bytes()) };
            Some((name.filter(|_| !is_field(key))?, node))
        });
        let paths = [path];
        let inside = (span.values(&paths).flat_map(Node::members))
            .filter(|(key, _)| !is_field(&[path.as_bytes(), b".", key].concat()))
            .map(|(key, node)| (&key[..], node));
        for (key, node) in inside.chain(beside) {
            all.add_free(&String::from_utf8_lossy(key), node, 0, piece);
        }
    }
    all
}

fn path_of(url: &[u8]) -> &[u8] {
    let Some(scheme) = memchr::memmem::find(url, b"://") else { return url };
    let rest = &url[scheme + 3..];
    memchr::memchr(b'/', rest).map_or(b"/", |at| &rest[at..])
}

/// Under the names that the agents' dialect knows. Says whether all their times could be read.
fn add_events(span: &Span, piece: &mut Recording) -> bool {
    let mut is_whole = true;
    let mut time_of = |text: Text| {
        let time = instant(&text, None);
        is_whole &= time.is_some();
        time
    };
    let mut first_token = span.text(span.layout.first_token).and_then(&mut time_of);
    let events = span.values(&["events"]).map(Node::members).find(|it| !it.is_empty());
    for (_, event) in events.unwrap_or_default() {
        let text = |paths: &[&str]| paths.iter().find_map(|path| event.get(path)?.text());
        let time = text(&["time", "timestamp", "time_unix_nano"]).and_then(&mut time_of);
        let Some((name, time)) = text(&["name"]).zip(time) else { continue };
        let name = match span.layout.chunk_events {
            Some((first, any)) if name.starts_with(any.as_bytes()) => {
                first_token = first_token.or((*name == *first.as_bytes()).then_some(time));
                CHUNK_EVENTS[0].into()
            }
            _ => String::from_utf8_lossy(&name),
        };
        if shown_text("", &name).is_some() {
            piece.spans.add_event(piece.strings.intern(&name), time);
        }
    }
    if let Some(time) = first_token {
        piece.spans.add_event(piece.strings.intern(FIRST_TOKEN_EVENT), time);
    }
    is_whole
}
