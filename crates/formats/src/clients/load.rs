//! The files of `tailsight load`: its logs of requests, and its summary.
//! docs/stored-formats.md describes them.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use tailsight_model::time::{MAX_DURATION, Unit, to_ms};
use tailsight_model::{
    Nanos, NewSpan, Recording, Repair, Resource, SourceCoverage, SpanId, SpanKind, Status, Value,
    vocabulary,
};

use super::load_stages::Timeline;
use super::load_timings::Totals;
use super::proxy::{PROXY_KEY, Relayed};
use super::request::AT_THE_CLIENT;
use super::{count, text};
use crate::chunks::Chunk;
use crate::format::Format;
use crate::ids::trace_id;
use crate::input::Input;
use crate::json::members::{first_key, unescaped};
use crate::json::{Cursor, Layout, Parsed, Scalar};
use crate::{ReadError, ReadOptions};

/// Raise it only for a change that an older reader would misread; new keys are ignored.
pub const LOAD_VERSION: u64 = 1;
/// From the start of a request to the end of its sending, where the server's part begins.
pub(crate) const SENT_MS: &str = "tailsight.sent_ms";
pub const LOAD_SUMMARY: &str = "load.json";
const VERSION_KEY: &str = "tailsight_load";
const LAYOUT: Layout = Layout { envelope: &[], openings: &[&["id", "n"]], telltale_key: None };

pub(crate) const LOAD: Format = Format {
    name: tailsight_report::recording_help::LOAD_COMMAND,
    recognises: |head| first_key(head) == Some(VERSION_KEY.as_bytes()),
    read,
};

/// What a log's first lines say of all its requests.
#[derive(Default)]
pub(super) struct Header {
    pub name: String,
    pub model: Option<String>,
    pub totals: Totals,
    /// A request's caller stays its parent, where the caller's own spans may be at hand.
    pub keeps_callers: bool,
}

fn read(input: &mut Input, _: &ReadOptions, recording: &mut Recording) -> Result<(), ReadError> {
    let mut documents = serde_json::Deserializer::from_slice(input.head()).into_iter();
    let first: serde_json::Value = documents.next().and_then(Result::ok).unwrap_or_default();
    match first[VERSION_KEY].as_u64() {
        None => return Err(input.unusable("its first record is damaged. Copy the file again")),
        Some(version) if version > LOAD_VERSION => {
            return Err(ReadError::NewerRecording { file: input.name.clone(), version });
        }
        Some(_) => {}
    }
    let is_summary = first["run"]["invalid_because"].is_array();
    let (path, coverage) = (Path::new(&input.name), recording.log.coverage.of_mut(input.source));
    if is_summary {
        coverage.invalid_because.extend(invalid_because(&first).unwrap_or_default());
    } else if is_own_log(path) {
        note_faults_of_run(path, coverage);
    }
    if is_summary {
        return Ok(());
    }
    let stated = first["settings"].as_object().into_iter().flatten();
    let stated = stated
        .map(|(name, value)| tailsight_model::Change::parse_current(&format!("{name}={value}")));
    recording.log.settings.extend(stated.flatten());
    let [name, model] = ["name", "model"].map(|key| first[key].as_str().map(str::to_owned));
    let header = Header { name: name.unwrap_or_default(), model, ..Header::default() };
    read_lines(input, recording, header)
}

pub(super) fn read_lines(
    input: &mut Input,
    recording: &mut Recording,
    header: Header,
) -> Result<(), ReadError> {
    let header = Header { totals: totals(input.head()), ..header };
    LAYOUT.read(input, recording, |cursor, chunk, piece| read_line(cursor, chunk, piece, &header))
}

fn invalid_because(summary: &serde_json::Value) -> Option<Vec<String>> {
    let reasons = summary["run"]["invalid_because"].as_array()?.iter();
    Some(reasons.filter_map(|reason| Some(reason.as_str()?.to_owned())).collect())
}

/// Whether it still has the name that `load` gave it.
fn is_own_log(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    name.starts_with("requests.") && name.ends_with(".jsonl") && path.is_file()
}

/// From the summary beside a log, which is written last.
fn note_faults_of_run(log: &Path, coverage: &mut SourceCoverage) {
    const UNFINISHED: &str = "It has no load.json beside it, so it did not finish, and the requests \
                              that were in flight are missing. Run it again.";
    let path = log.with_file_name(LOAD_SUMMARY);
    let summary =
        serde_json::from_slice(&std::fs::read(&path).unwrap_or_default()).unwrap_or_default();
    coverage
        .invalid_because
        .extend(invalid_because(&summary).unwrap_or_else(|| vec![UNFINISHED.to_owned()]));
    let folder = path.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
    let beside = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let parts = Vec::from_iter(beside.filter(|part| is_own_log(part)));
    // One part answers for all, so that each is counted once.
    if parts.iter().map(|part| part.file_name()).min() == Some(log.file_name()) {
        let files = parts.iter().filter_map(|part| File::open(part).ok());
        let lines = files.flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok));
        let sent =
            ["total", "warm_up"].map(|key| summary["run"]["requests"][key].as_u64().unwrap_or(0));
        let expected = sent[0].saturating_add(sent[1]).saturating_add(parts.len() as u64);
        coverage.is_cut_short |=
            summary["run"]["stopped_early"] == true || (lines.count() as u64) < expected;
    }
}

fn totals(head: &[u8]) -> Totals {
    let mut scratch = Recording::default();
    let request = |text: &[u8]| {
        let mut line = Line::default();
        let mut cursor = Cursor::new(text, 0);
        cursor.object(|cursor, key| line.read_member(cursor, key, &mut scratch)).ok()?;
        let wait = line.timeline.first_byte? - line.timeline.sent();
        Some((line.timeline.stated, wait))
    };
    Totals::of(&head.split(|&byte| byte == b'\n').filter_map(request).collect::<Vec<_>>())
}

#[derive(Default)]
struct Line {
    is_header: bool,
    id: Option<String>,
    start: Option<Nanos>,
    latency: Option<Nanos>,
    error: Option<String>,
    timeline: Timeline,
    asked_input_tokens: Option<i64>,
    input_tokens: Option<i64>,
    output_tokens: Option<i64>,
    chunks: i64,
    relayed: Relayed,
}

fn read_line(cursor: &mut Cursor, chunk: &Chunk, piece: &mut Recording, header: &Header) -> Parsed {
    let at = cursor.position();
    let mut line = Line::default();
    cursor.object(|cursor, key| line.read_member(cursor, key, piece))?;
    let (Some(id), Some(start), Some(latency)) = (&line.id, line.start, line.latency) else {
        piece.spans.discard_pending();
        if !line.is_header {
            piece.log.repaired(Repair::BadRecord, chunk.source, || {
                let place = chunk.place(at);
                format!("{place}: a request without id, start_ns or latency_ms was skipped. Copy the file again")
            });
        }
        return Ok(());
    };
    line.add_attributes(piece, header);
    let trace = trace_id(id.as_bytes());
    let root = NewSpan {
        trace: line.relayed.trace.unwrap_or(trace),
        // As sent in `traceparent`, so that the server's span finds its parent.
        id: SpanId(trace.0 as u64),
        parent: line.relayed.parent.filter(|_| header.keeps_callers).unwrap_or(SpanId::NONE),
        name: piece.strings.intern(line.relayed.name.as_ref().unwrap_or(&header.name)),
        resource: piece.add_resource(Resource { source: chunk.source, ..Resource::default() }),
        start: Some(start),
        end: start.checked_add(latency),
        kind: SpanKind::Server,
        status: match line.error.as_deref() {
            None => Status::Ok,
            Some("timeout" | "cancelled") => Status::TimedOut,
            Some(_) => Status::Failed,
        },
        role: Some(&AT_THE_CLIENT),
    };
    if piece.push(&root).is_some()
        && !line.timeline.push_stages(piece, &root, latency, &header.totals)
    {
        piece.log.repaired(Repair::BadValue, chunk.source, || {
            format!(
                "{}: the stages in the server's headers add up to more than the request, and were \
                 left out. Report only stages that run one after another",
                chunk.place(at)
            )
        });
    }
    Ok(())
}

impl Line {
    /// What needs no other member becomes an attribute at once.
    fn read_member(&mut self, cursor: &mut Cursor, key: &[u8], piece: &mut Recording) -> Parsed {
        let timeline = &mut self.timeline;
        let mut number = |cursor: &mut Cursor, attribute: &str| {
            let count = count(cursor)?;
            count.into_iter().for_each(|count| piece.add_attribute(attribute, Value::Int(count)));
            Ok(count)
        };
        match key {
            b"id" => self.id = text(cursor)?,
            b"error" => self.error = text(cursor)?,
            b"start_ns" => self.start = cursor.scalar()?.nanos(Unit::Nanoseconds),
            b"latency_ms" => self.latency = time(cursor)?,
            b"lag_ms" => timeline.steps[0] = time(cursor)?,
            b"connected_ms" => timeline.steps[1] = time(cursor)?,
            b"secured_ms" => timeline.steps[2] = time(cursor)?,
            b"sent_ms" => timeline.steps[3] = time(cursor)?,
            b"first_byte_ms" => timeline.first_byte = time(cursor)?,
            b"first_token_ms" => timeline.first_token = time(cursor)?,
            b"input_tokens" => self.input_tokens = count(cursor)?,
            b"asked_input_tokens" => self.asked_input_tokens = number(cursor, ASKED_TOKENS[0])?,
            b"asked_output_tokens" => drop(number(cursor, ASKED_TOKENS[1])?),
            b"output_tokens" => self.output_tokens = number(cursor, vocabulary::OUTPUT_TOKENS[0])?,
            b"status" => drop(number(cursor, vocabulary::HTTP_STATUS[0])?),
            b"first_answer_ms" => add_time(piece, super::FIRST_ANSWER_MS, time(cursor)?),
            b"chunks_ms" => {
                add_time(piece, vocabulary::STALL_MS, longest_gap(cursor, &mut self.chunks)?)
            }
            b"priority" => add_text(piece, "request.priority", text(cursor)?.as_deref()),
            b"warm_up" => {
                let reason = (cursor.scalar()? == Scalar::Bool(true)).then_some("warm-up");
                add_text(piece, vocabulary::NOT_A_REQUEST, reason);
            }
            b"stages_ms" => cursor.object(|cursor, name| {
                let name = String::from_utf8_lossy(&unescaped(name)).into_owned();
                timeline.stated.extend(time(cursor)?.map(|length| (name, length)));
                Ok(())
            })?,
            b"server" => cursor.object(|cursor, name| {
                let name = String::from_utf8_lossy(name);
                timeline.has_phases |= PHASE_FIELDS.contains(&&*name);
                let amount = cursor.scalar()?.float();
                amount.into_iter().for_each(|it| piece.add_attribute(&name, Value::Float(it)));
                Ok(())
            })?,
            _ => {
                self.is_header |= [VERSION_KEY, PROXY_KEY].iter().any(|it| key == it.as_bytes());
                self.relayed.read_member(cursor, key, piece)?;
            }
        }
        Ok(())
    }

    fn add_attributes(&self, piece: &mut Recording, header: &Header) {
        add_text(piece, vocabulary::REQUEST_ID[0], self.id.as_deref());
        add_text(piece, vocabulary::MODEL[0], header.model.as_deref());
        if self.relayed.name.is_some() {
            let uncounted = self.output_tokens.is_none().then_some(self.chunks);
            self.relayed.add_attributes(piece, self.latency.filter(|_| self.chunks > 0), uncounted);
        }
        add_text(piece, "error.type", self.error.as_deref());
        add_time(piece, vocabulary::TTFT_MS, self.timeline.first_token);
        add_time(piece, SENT_MS, self.timeline.has_own_dialect().then(|| self.timeline.sent()));
        let grpc_status = self.error.as_ref().and_then(|it| it.strip_prefix("grpc_")?.parse().ok());
        let counts = [
            (vocabulary::INPUT_TOKENS[0], self.input_tokens.or(self.asked_input_tokens)),
            ("rpc.grpc.status_code", grpc_status),
        ];
        for (key, count) in counts {
            count.into_iter().for_each(|count| piece.add_attribute(key, Value::Int(count)));
        }
    }
}

/// The lengths that a request asked for, of its input and of its output. The server's counts
/// differ by its chat template and its stop tokens.
pub const ASKED_TOKENS: [&str; 2] = ["tailsight.asked.input", "tailsight.asked.output"];
/// The length of decoding, as llama.cpp, Ollama and vLLM name it.
const PHASE_FIELDS: [&str; 3] =
    ["timings.predicted_ms", "eval_duration", "metrics.generation_time_ms"];

pub(super) fn time(cursor: &mut Cursor) -> Parsed<Option<Nanos>> {
    Ok(cursor.scalar()?.nanos(Unit::Milliseconds).filter(|time| (0..=MAX_DURATION).contains(time)))
}

fn longest_gap(cursor: &mut Cursor, chunks: &mut i64) -> Parsed<Option<Nanos>> {
    let (mut last, mut longest) = (None, None);
    cursor.array(|cursor| {
        let at = time(cursor)?;
        longest = longest.max(at.zip(last).map(|(at, last): (Nanos, Nanos)| at - last));
        (last, *chunks) = (at, *chunks + 1);
        Ok(())
    })?;
    Ok(longest)
}

fn add_time(piece: &mut Recording, key: &str, time: Option<Nanos>) {
    time.into_iter().for_each(|time| piece.add_attribute(key, Value::Float(to_ms(time))));
}

pub(super) fn add_text(piece: &mut Recording, key: &str, text: Option<&str>) {
    if let Some(value) = text.and_then(|text| piece.text_value(text.as_bytes())) {
        piece.add_attribute(key, value);
    }
}
