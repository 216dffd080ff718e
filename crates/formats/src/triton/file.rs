//! Triton's trace file: one JSON array of small records, several to a trace, usually on one line.

use foldhash::HashMap;
use memchr::memmem;
use tailsight_model::time::Unit;
use tailsight_model::{
    Clock, Nanos, NewSpan, ReadLog, Recording, Repair, Resource, SpanId, TraceId,
};

use super::stages::{Families, Member};
use super::trace::{Activity, Identity, Stamp, Trace};
use crate::chunks::{Chunk, map_chunks};
use crate::format::Format;
use crate::input::Input;
use crate::json::{Cursor, Expected, Parsed, has_key};
use crate::{ReadError, ReadOptions};

pub(crate) const FILE: Format = Format {
    name: "Triton trace",
    recognises: |head| {
        let has_records = ["timestamps", "ns"].iter().all(|key| has_key(head, key))
            || ["model_name", "model_version", "activity"].iter().all(|key| has_key(head, key));
        has_records && record_starts(head).next().is_some()
    },
    read,
};

/// Consecutive records with one id.
#[derive(Default)]
struct Run {
    id: i64,
    parent_id: Option<i64>,
    trace: Trace,
}

impl Run {
    fn try_absorb(&mut self, other: Run) -> Option<Run> {
        if self.id != other.id || self.trace.conflicts_with(&other.trace) {
            return Some(other);
        }
        self.parent_id = self.parent_id.or(other.parent_id);
        self.trace.absorb(other.trace);
        None
    }
}

/// What one chunk holds. The first array continues the previous chunk's last.
struct Piece {
    arrays: Vec<Vec<Run>>,
    is_open: Option<bool>,
    log: ReadLog,
}

/// The traces of one array, which is all or part of one run of the server.
#[derive(Default)]
struct Array {
    runs: Vec<Run>,
    /// Ids start again after a restart, so a file that was merged by hand can reuse one.
    latest_by_id: HashMap<i64, usize>,
}

fn read(input: &mut Input, _: &ReadOptions, recording: &mut Recording) -> Result<(), ReadError> {
    read_with(input, recording, |members, recording| Families::new(members).write(recording))
}

/// `write` gets the traces of each run of the server.
pub(super) fn read_with(
    input: &mut Input,
    recording: &mut Recording,
    write: impl Fn(Vec<Member>, &mut Recording),
) -> Result<(), ReadError> {
    let mut arrays = vec![Array::default()];
    let mut is_open = false;
    let mut cutter = |bytes: &[u8]| last_record_start(bytes);
    map_chunks(input, &mut cutter, parse_chunk, |piece| {
        for (nth, runs) in piece.arrays.into_iter().enumerate() {
            if nth > 0 && arrays.last().is_some_and(|array| !array.runs.is_empty()) {
                arrays.push(Array::default());
            }
            if let Some(array) = arrays.last_mut() {
                runs.into_iter().for_each(|run| array.add(run));
            }
        }
        is_open = piece.is_open.unwrap_or(is_open);
        recording.log.absorb(&piece.log);
    })?;
    if is_open {
        recording.log.repaired(Repair::CutShort, input.source, || {
            "the file ends before its closing bracket, so the last requests are missing. Start \
             Triton with `--trace-config triton,log-frequency=1000` to have whole files as it runs"
                .to_owned()
        });
    }
    let array_count = arrays.len();
    for (nth, array) in arrays.into_iter().enumerate() {
        let instance = match array_count {
            1 => file_set(&input.name).to_owned(),
            _ => format!("{} #{}", file_set(&input.name), nth + 1),
        };
        let resource = Resource {
            source: input.source,
            instance: recording.strings.intern(&instance),
            clock: Clock::Monotonic,
            ..Resource::default()
        };
        let resource = recording.add_resource(resource);
        let before = recording.spans.len();
        let is_cut = is_open && nth + 1 == array_count;
        write(array.members(NewSpan { resource, ..NewSpan::default() }, is_cut), recording);
        recording.log.spans_read += (recording.spans.len() - before) as u64;
    }
    Ok(())
}

/// `trace.json.3.gz` is a part of `trace.json`, as `log-frequency` writes it.
fn file_set(name: &str) -> &str {
    let name = name.trim_end_matches(".gz").trim_end_matches(".zst");
    name.rsplit_once('.').filter(|(_, part)| part.parse::<u64>().is_ok()).map_or(name, |cut| cut.0)
}

impl Array {
    fn add(&mut self, run: Run) {
        let latest = self.latest_by_id.entry(run.id).or_insert(self.runs.len());
        let unmerged = match self.runs.get_mut(*latest) {
            Some(namesake) => namesake.try_absorb(run),
            None => Some(run),
        };
        if let Some(run) = unmerged {
            *latest = self.runs.len();
            self.runs.push(run);
        }
    }

    fn members(self, template: NewSpan, is_cut: bool) -> Vec<Member> {
        let runs = self.runs;
        let mut ids: Vec<(i64, usize)> = runs.iter().map(|run| run.id).zip(0..).collect();
        ids.sort_unstable();
        let last = runs.len().saturating_sub(1);
        let member = |(idx, run): (usize, Run)| {
            // A family is written in one piece, so the nearest trace with that id is the parent.
            let parent = run.parent_id.filter(|&id| id != 0).map(|id| {
                let after = ids.partition_point(|&other| other < (id, idx));
                let nearby = ids[after.saturating_sub(1)..(after + 1).min(ids.len())].iter();
                let namesakes = nearby.filter(|other| other.0 == id).map(|other| other.1);
                namesakes.min_by_key(|other| other.abs_diff(idx))
            });
            let start = run.trace.frontend_start().or(run.trace.at(Stamp::RequestStart));
            // Two servers reuse each other's ids, but not at the same nanosecond.
            let key = [run.id, start.unwrap_or(0)].map(i64::to_le_bytes);
            let (trace, id) = (TraceId::hashed(key.as_flattened()), SpanId::hashed(&key[0]));
            let is_torn = is_cut && idx == last && run.trace.all(Activity::SendEnd).count() == 0;
            Member {
                span: NewSpan { trace, id, ..template },
                is_root: parent.is_none() && !is_torn,
                parent: parent.flatten(),
                trace: run.trace,
            }
        };
        runs.into_iter().enumerate().map(member).collect()
    }
}

fn record_start(bytes: &[u8], id_key: usize) -> Option<usize> {
    let before = bytes[..id_key].trim_ascii_end();
    before.ends_with(b"{").then(|| before.len() - 1)
}

fn record_starts(bytes: &[u8]) -> impl Iterator<Item = usize> + '_ {
    memmem::find_iter(bytes, b"\"id\"").filter_map(|at| record_start(bytes, at))
}

fn last_record_start(bytes: &[u8]) -> Option<usize> {
    memmem::rfind_iter(bytes, b"\"id\"").find_map(|at| record_start(bytes, at))
}

fn parse_chunk(chunk: &Chunk) -> Piece {
    let mut piece = Piece { arrays: Vec::new(), is_open: None, log: ReadLog::default() };
    let mut runs: Vec<Run> = Vec::new();
    let mut cursor = Cursor::new(&chunk.bytes, 0);
    while cursor.peek().is_some() {
        let start = cursor.position();
        if let Some((id, name, time)) = cursor.expecting(usual_timestamp) {
            let last = runs.last_mut().filter(|last| last.id == id);
            if !last.is_some_and(|last| last.trace.stamp_if_new(name, time)) {
                let mut trace = Trace::default();
                trace.stamp(name, time);
                runs.push(Run { id, parent_id: None, trace });
            }
        } else if cursor.eat(b',') {
            continue;
        } else if cursor.eat(b'[') {
            piece.arrays.push(std::mem::take(&mut runs));
            piece.is_open = Some(true);
        } else if cursor.eat(b']') {
            piece.is_open = Some(false);
        } else if let Ok(Some(run)) = record(&mut cursor, chunk, &mut piece.log) {
            let unmerged = match runs.last_mut() {
                Some(last) => last.try_absorb(run),
                None => Some(run),
            };
            runs.extend(unmerged);
        } else {
            let next = record_starts(&chunk.bytes[start + 1..]).next().map(|at| start + 1 + at);
            let is_cut = chunk.is_last && next.is_none() && cursor.peek().is_none();
            if !is_cut {
                piece.log.repaired(Repair::BadRecord, chunk.source, || {
                    format!("{}: not a Triton trace record. It was skipped", chunk.place(start))
                });
            }
            let resume = next.unwrap_or(chunk.bytes.len());
            // Keep the bracket of an array that starts, or of the file's end, after the damage.
            let skipped = chunk.bytes[start..resume].trim_ascii_end();
            let has_bracket = skipped.len() > 1 && matches!(skipped, [.., b'[' | b']']) && !is_cut;
            let resume = if has_bracket { start + skipped.len() - 1 } else { resume };
            cursor = Cursor::new(&chunk.bytes, resume);
        }
    }
    piece.arrays.push(runs);
    piece
}

/// Twelve of a request's thirteen records are like this.
#[inline(always)]
fn usual_timestamp<'a>(text: &mut Expected<'a>) -> Option<(i64, &'a [u8], Nanos)> {
    text.exactly(br#",{"id":"#)?;
    let id = text.int()?;
    text.exactly(br#","timestamps":[{"name":""#)?;
    let name = text.text();
    text.exactly(br#"","ns":"#)?;
    let time = text.int()?;
    text.exactly(b"}]}").map(|()| (id, name, time))
}

/// `None` for a value without an id.
fn record(cursor: &mut Cursor, chunk: &Chunk, log: &mut ReadLog) -> Parsed<Option<Run>> {
    let (mut id, mut run) = (None, Run::default());
    let mut identity: Option<Identity> = None;
    cursor.object(|cursor, key| {
        match key {
            b"id" => id = cursor.scalar()?.int(),
            b"timestamps" => cursor.array(|cursor| timestamp(cursor, &mut run.trace))?,
            b"parent_id" => run.parent_id = cursor.scalar()?.int(),
            b"model_name" => identity.get_or_insert_default().model = text(cursor)?,
            b"model_version" => identity.get_or_insert_default().version = cursor.scalar()?.int(),
            b"request_id" => {
                identity.get_or_insert_default().request_id = request_id(cursor, chunk, log)?;
            }
            _ => cursor.skip()?,
        }
        Ok(())
    })?;
    run.trace.identity = identity;
    Ok(id.map(|id| Run { id, ..run }))
}

fn timestamp(cursor: &mut Cursor, trace: &mut Trace) -> Parsed {
    let (mut name, mut time) = (None, None);
    cursor.object(|cursor, key| match key {
        b"name" => cursor.scalar().map(|text| name = Some(text)),
        b"ns" => cursor.scalar().map(|number| time = number.nanos(Unit::Nanoseconds)),
        _ => cursor.skip(),
    })?;
    if let (Some(name), Some(time)) = (name, time) {
        trace.stamp(name.bytes(), time);
    }
    Ok(())
}

fn text(cursor: &mut Cursor) -> Parsed<String> {
    Ok(String::from_utf8_lossy(cursor.scalar()?.bytes()).into_owned())
}

/// Triton writes the client's id without escaping it. Where that breaks the JSON, the id runs to
/// the quote that is followed by what Triton writes next.
fn request_id(cursor: &mut Cursor, chunk: &Chunk, log: &mut ReadLog) -> Parsed<String> {
    let ends_record = |rest: &[u8]| {
        let mut cursor = Cursor::new(rest, 0);
        if cursor.eat(b',') {
            return matches!(
                cursor.key(),
                Ok(b"parent_id" | b"model_name" | b"model_version" | b"id")
            );
        }
        cursor.eat(b'}') && {
            let is_closed = cursor.eat(b']');
            cursor.eat(if is_closed { b'[' } else { b',' });
            cursor.peek().is_none() || (cursor.eat(b'{') && cursor.key().is_ok())
        }
    };
    let bytes = &chunk.bytes[..];
    let has_quote = cursor.peek() == Some(b'"');
    let start = cursor.position() + 1;
    let strict = text(cursor);
    if !has_quote || (strict.is_ok() && ends_record(&bytes[cursor.position()..])) {
        return strict;
    }
    let next_record = record_starts(&bytes[start..]).next().map_or(bytes.len(), |at| start + at);
    let mut quotes = memchr::memchr_iter(b'"', &bytes[start..next_record]).map(|at| start + at);
    let Some(end) = quotes.find(|&at| ends_record(&bytes[at + 1..])) else { return strict };
    log.repairs.count(Repair::UnescapedText);
    cursor.seek(end + 1);
    Ok(String::from_utf8_lossy(&bytes[start..end]).into_owned())
}
