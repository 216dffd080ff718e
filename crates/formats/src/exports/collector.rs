//! What the OpenTelemetry Collector's debug exporter prints with `verbosity: detailed`.
//!
//! Lines are known by what they hold, wherever it starts, so any prefix may stand before them.

use std::io::{BufRead, BufReader, Read};

use memchr::{memchr, memmem};
use tailsight_model::{NewSpan, Recording, Repair, ResourceId, SourceId, SpanKind, Status};

use super::attributes::Attributes;
use super::find::instant;
use crate::format::Format;
use crate::ids::{span_id, trace_id};
use crate::input::Input;
use crate::json::Cursor;
use crate::limits::MAX_RECORD_BYTES;
use crate::sampling::add_tracestate_weight;
use crate::skipped::skip_span;
use crate::{ReadError, ReadOptions};

pub(crate) const FORMAT: Format = Format {
    name: "Collector debug output",
    // Metrics and logs may fill the start of the file.
    recognises: |head| {
        ["    Trace ID       : ", "ResourceMetrics #0", "ResourceLog #0", "\"resource spans\":"]
            .iter()
            .any(|mark| memmem::find(head, mark.as_bytes()).is_some())
    },
    read,
};

/// In the order in which they are printed. One that ends in another comes before it.
const FIELDS: [&str; 9] = [
    "Trace ID",
    "Parent ID",
    "ID",
    "Name",
    "Kind",
    "TraceState",
    "Start time",
    "End time",
    "Status code",
];
/// Where Docker's files, the Collector's JSON encoding and journald put a line's text.
const MESSAGE_KEYS: [&[u8]; 3] = [b"log", b"msg", b"MESSAGE"];
/// The Collector's JSON inside Docker's.
const MAX_WRAPPINGS: usize = 2;
const MAX_WRITERS: usize = 256;
/// Longer values are not kept.
const MAX_ITEM_BYTES: usize = 512;
const SPANS_PER_PIECE: usize = 4096;

type Items = Vec<(String, Vec<u8>)>;

#[derive(Clone, Copy, Default, PartialEq)]
enum Section {
    #[default]
    Other,
    Resource,
    Span,
    Event,
    Link,
}

/// One Collector of those whose lines are mixed in the file.
#[derive(Default)]
struct Writer {
    prefix: Vec<u8>,
    section: Section,
    resource: Option<Items>,
    /// Of `resource` in the current piece.
    resource_id: Option<ResourceId>,
    span: Option<Span>,
}

#[derive(Default)]
struct Span {
    line: u64,
    fields: [Option<Vec<u8>>; FIELDS.len()],
    attributes: Items,
    events: Vec<Items>,
    links: Vec<Items>,
}

struct Reader {
    source: SourceId,
    line: u64,
    /// The first is for lines that name no other.
    writers: Vec<Writer>,
    piece: Recording,
    has_spans: bool,
}

fn read(input: &mut Input, _: &ReadOptions, recording: &mut Recording) -> Result<(), ReadError> {
    let (source, piece, writers) = (input.source, Recording::default(), vec![Writer::default()]);
    let mut reader = Reader { source, line: 0, writers, piece, has_spans: false };
    let (mut lines, mut line) = (BufReader::with_capacity(64 << 10, &mut *input), Vec::new());
    while let Ok(1..) = (&mut lines).take(MAX_RECORD_BYTES as u64).read_until(b'\n', &mut line) {
        reader.line += 1;
        reader.take(&line, reader.writer_of(&line), 0);
        line.clear();
        if reader.piece.spans.len() >= SPANS_PER_PIECE {
            recording.absorb(std::mem::take(&mut reader.piece));
            reader.writers.iter_mut().for_each(|writer| writer.resource_id = None);
        }
    }
    (0..reader.writers.len()).for_each(|writer| reader.end_span(writer, Repair::CutShort));
    if !reader.has_spans {
        let message = "this Collector's log has no spans with their times. Give the traces \
                       pipeline the debug exporter with `verbosity: detailed`, or the file exporter";
        return Err(ReadError::Untimed { file: input.name.clone(), message });
    }
    recording.absorb(reader.piece);
    Ok(())
}

/// The pod that `kubectl logs` names in brackets, or the container that Compose names before a bar.
fn writer_prefix(line: &[u8]) -> &[u8] {
    let (word, rest) = line.split_at(memchr(b' ', line).unwrap_or(0));
    let is_pod = word.starts_with(b"[") && word.ends_with(b"]");
    if is_pod || rest.trim_ascii_start().starts_with(b"|") { word } else { &[] }
}

impl Reader {
    fn writer_of<'a>(&self, line: &'a [u8]) -> (usize, &'a [u8]) {
        let prefix = writer_prefix(line);
        (self.writers.iter().position(|it| it.prefix == prefix).unwrap_or(0), prefix)
    }

    fn take(&mut self, line: &[u8], (writer, prefix): (usize, &[u8]), wrappings: usize) {
        let line = line.trim_ascii_end();
        let arrow = memchr::memchr_iter(b'>', line).find(|&at| line[..at].ends_with(b"  -"));
        let brace = memchr(b'{', &line[..arrow.unwrap_or(line.len())]);
        if let Some(text) =
            brace.filter(|_| wrappings < MAX_WRAPPINGS).and_then(|at| message(line, at))
        {
            for line in text.split(|&byte| byte == b'\n') {
                let writer = self.writers.iter().position(|it| it.prefix == prefix).unwrap_or(0);
                self.take(line, (writer, prefix), wrappings + 1);
            }
        } else if let Some(arrow) = arrow {
            self.writers[writer].add_item(&line[arrow + 1..]);
        } else if !self.writers[writer].add_field(line)
            && let Some(title) = heading(line)
        {
            self.begin(title, writer, prefix);
        }
    }

    fn begin(&mut self, title: &[u8], mut writer: usize, prefix: &[u8]) {
        let section = match title {
            b"ResourceSpans" => Section::Resource,
            b"Span" => Section::Span,
            b"SpanEvent" => Section::Event,
            b"SpanLink" => Section::Link,
            b"ScopeSpans" | b"ResourceMetrics" | b"ResourceLog" => Section::Other,
            _ => return,
        };
        let is_new = section == Section::Resource && self.writers[writer].prefix != prefix;
        if is_new && self.writers.len() < MAX_WRITERS {
            writer = self.writers.len();
            self.writers.push(Writer { prefix: prefix.to_vec(), ..Writer::default() });
        }
        if !matches!(section, Section::Event | Section::Link) {
            self.end_span(writer, Repair::BadRecord);
        }
        let writer = &mut self.writers[writer];
        writer.section = section;
        match (section, &mut writer.span) {
            (Section::Resource, _) => (writer.resource, writer.resource_id) = (Some(vec![]), None),
            (Section::Span, span) => *span = Some(Span { line: self.line, ..Span::default() }),
            (Section::Event, Some(span)) => span.events.push(Items::new()),
            (Section::Link, Some(span)) => span.links.push(Items::new()),
            _ => {}
        }
    }

    /// `if_torn` is what it counts as if it lacks a field.
    fn end_span(&mut self, writer: usize, if_torn: Repair) {
        let (writer, piece, source) = (&mut self.writers[writer], &mut self.piece, self.source);
        let Some(span) = writer.span.take() else { return };
        let place = || format!("line {}", span.line);
        self.has_spans = true;
        let [
            Some(trace),
            Some(parent),
            Some(id),
            Some(name),
            kind,
            state,
            start,
            end,
            Some(status),
        ] = &span.fields
        else {
            return piece.log.repaired(if_torn, source, || {
                format!(
                    "{}: a span that lacks some of its lines was skipped. Copy the log again",
                    place()
                )
            });
        };
        let Some(resource) = &writer.resource else {
            return skip_span(piece, source, place, "comes before any `ResourceSpans` line");
        };
        let resource = *(writer.resource_id)
            .get_or_insert_with(|| attributes(resource, piece).into_resource(source, piece));
        attributes(&span.attributes, piece).give_to_span(piece);
        add_tracestate_weight(piece, state.as_deref().unwrap_or_default());
        for (name, time) in span.events.iter().filter_map(|it| pair(it, "Name", "Timestamp")) {
            if let Some(time) = instant(time, None) {
                piece.spans.add_event(piece.strings.intern_bytes(name), time);
            }
        }
        for (trace, id) in span.links.iter().filter_map(|it| pair(it, "Trace ID", "ID")) {
            piece.spans.add_link(trace_id(trace), span_id(id));
        }
        let [start, end] = [start, end].map(|time| instant(time.as_deref()?, None));
        let row = NewSpan {
            trace: trace_id(trace),
            id: span_id(id),
            parent: span_id(parent),
            name: piece.strings.intern_bytes(name),
            resource,
            start,
            end,
            kind: SpanKind::from_name(kind.as_deref().unwrap_or_default()),
            status: if status.ends_with(b"Error") { Status::Failed } else { Status::Ok },
            role: None,
        };
        piece.push(&row);
    }
}

impl Writer {
    /// `Name           : text`. Says whether the line was one.
    fn add_field(&mut self, line: &[u8]) -> bool {
        let Some(Span { fields: fields @ [.., None], .. }) = &mut self.span else { return false };
        let colon = memchr::memchr_iter(b':', line).find(|&at| line[..at].ends_with(b" "));
        let Some((label, value)) = colon.map(|at| (line[..at].trim_ascii_end(), &line[at + 1..]))
        else {
            return false;
        };
        let field = FIELDS.iter().position(|name| label.ends_with(name.as_bytes()));
        field.map(|field| fields[field] = Some(value.trim_ascii().to_vec())).is_some()
    }

    /// `key: text`, after an arrow.
    fn add_item(&mut self, text: &[u8]) {
        let items = match (self.section, &mut self.span) {
            (Section::Resource, _) => self.resource.as_mut(),
            (Section::Span, Some(span)) => Some(&mut span.attributes),
            (Section::Event, Some(span)) => span.events.last_mut(),
            (Section::Link, Some(span)) => span.links.last_mut(),
            _ => None,
        };
        let colon = memchr::memchr_iter(b':', text).find(|&at| text.get(at + 1) == Some(&b' '));
        if let Some((items, at)) = items.zip(colon).filter(|_| text.len() <= MAX_ITEM_BYTES) {
            let key = String::from_utf8_lossy(text[..at].trim_ascii()).into_owned();
            items.push((key, text[at + 2..].to_vec()));
        }
    }
}

fn message(line: &[u8], at: usize) -> Option<Vec<u8>> {
    let mut text = None;
    let parsed = Cursor::new(line, at).object(|cursor, key| match MESSAGE_KEYS.contains(&key) {
        true => cursor.scalar().map(|value| text = Some(value.bytes().to_vec())),
        false => cursor.skip(),
    });
    parsed.ok().and(text)
}

/// The word before the number in `Span #3`.
fn heading(line: &[u8]) -> Option<&[u8]> {
    let digits = line.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    let before = line[..line.len() - digits].strip_suffix(b" #").filter(|_| digits > 0)?;
    before.rsplit(|byte| !byte.is_ascii_alphabetic()).next()
}

fn pair<'a>(items: &'a Items, first: &str, second: &str) -> Option<(&'a [u8], &'a [u8])> {
    let value = |key: &str| items.iter().find(|it| it.0 == key).map(|it| &it.1[..]);
    value(first).zip(value(second))
}

/// Each value stands in the name of its type. Text of several lines does not close on its first.
fn attributes(items: &Items, piece: &mut Recording) -> Attributes {
    let mut all = Attributes::default();
    for (key, value) in items {
        let Some((open, value)) = memchr(b'(', value).zip(value.strip_suffix(b")")) else {
            continue;
        };
        match (&value[..open], &value[open + 1..]) {
            (b"Str", text) => all.add_label(key, text, piece),
            (b"Int" | b"Double" | b"Bool", text) => all.add_cell(key, text, piece),
            _ => {}
        }
    }
    all
}
