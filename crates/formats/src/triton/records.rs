//! The records of one chunk of a trace file, and how to go on after a damaged one.

use memchr::memmem;
use tailsight_model::time::Unit;
use tailsight_model::{Nanos, ReadLog, Repair};

use super::array::Run;
use super::trace::{Identity, Text, Trace};
use crate::chunks::Chunk;
use crate::json::{Cursor, Expected, Parsed};

const USUAL_TRACE_BYTES: usize = 900;

/// What one chunk holds. The first array continues the previous chunk's last.
pub(super) struct Piece {
    pub arrays: Vec<Vec<Run>>,
    pub is_open: Option<bool>,
    pub log: ReadLog,
}

fn record_start(bytes: &[u8], id_key: usize) -> Option<usize> {
    let before = bytes[..id_key].trim_ascii_end();
    before.ends_with(b"{").then(|| before.len() - 1)
}

pub(super) fn record_starts(bytes: &[u8]) -> impl Iterator<Item = usize> + '_ {
    memmem::find_iter(bytes, b"\"id\"").filter_map(|at| record_start(bytes, at))
}

pub(super) fn last_record_start(bytes: &[u8]) -> Option<usize> {
    memmem::rfind_iter(bytes, b"\"id\"").find_map(|at| record_start(bytes, at))
}

pub(super) fn parse_chunk(chunk: &Chunk) -> Piece {
    let mut piece = Piece { arrays: Vec::new(), is_open: None, log: ReadLog::default() };
    let mut runs: Vec<Run> = Vec::with_capacity(chunk.bytes.len() / USUAL_TRACE_BYTES);
    let mut cursor = Cursor::new(&chunk.bytes, 0);
    while cursor.peek().is_some() {
        let start = cursor.position();
        if let Some((id, name, time)) = cursor.expecting(usual_timestamp) {
            let last = runs.last_mut().filter(|last| last.id == id);
            if !last.is_some_and(|last| last.trace.stamp_if_new(name, time)) {
                start_run(&mut runs, id).trace.stamp(name, time);
            }
        } else if let Some((id, identity)) = cursor.expecting(usual_identity) {
            let last = runs.last_mut().filter(|it| it.id == id && it.trace.identity.is_none());
            let run = match last {
                Some(last) => last,
                None => start_run(&mut runs, id),
            };
            run.trace.identity = Some(identity);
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

#[inline(always)]
fn start_run(runs: &mut Vec<Run>, id: i64) -> &mut Run {
    let at = runs.len();
    runs.push(Run { id, ..Run::default() });
    &mut runs[at]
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

/// The thirteenth.
#[inline(always)]
fn usual_identity(text: &mut Expected) -> Option<(i64, Identity)> {
    text.exactly(br#",{"id":"#)?;
    let id = text.int()?;
    text.exactly(br#","model_name":""#)?;
    let model = text.text();
    text.exactly(br#"","model_version":"#)?;
    let version = Some(text.int()?);
    let request_id = text.exactly(br#","request_id":""#).map(|()| text.text());
    request_id.map_or(Some(()), |_| text.exactly(b"\""))?;
    text.exactly(b"}")?;
    // A client's id is not escaped, so this may have been a part of it.
    text.is_before(br#",{"id":"#).then(|| {
        let [model, request_id] = [model, request_id.unwrap_or_default()].map(Text::from_slice);
        (id, Identity { model, version, request_id })
    })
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

fn text(cursor: &mut Cursor) -> Parsed<Text> {
    Ok(Text::from_slice(cursor.scalar()?.bytes()))
}

/// Triton writes the client's id without escaping it. Where that breaks the JSON, the id runs to
/// the quote that is followed by what Triton writes next.
fn request_id(cursor: &mut Cursor, chunk: &Chunk, log: &mut ReadLog) -> Parsed<Text> {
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
    Ok(Text::from_slice(&bytes[start..end]))
}
