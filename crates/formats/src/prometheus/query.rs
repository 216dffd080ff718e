//! The reply of Prometheus's `query_range`, and of `query` for a range or an instant.

use tailsight_model::time::{MAX_INSTANT, Unit};
use tailsight_model::{Point, Recording, Repair, Reply, SeriesKey, Sym, Target};

use super::origin::split_path;
use crate::chunks::Chunk;
use crate::format::Format;
use crate::input::Input;
use crate::json::members::{has_member, unescaped};
use crate::json::{Cursor, Parsed, has_key, read_records};
use crate::{ReadError, ReadOptions};

pub(crate) const QUERY_RESULT: Format = Format { name: "Prometheus query", recognises, read };

fn recognises(head: &[u8]) -> bool {
    let is_result =
        ["\"matrix\"", "\"vector\""].map(|kind| has_member(head, "resultType", &[kind]));
    let is_series = has_member(head, "metric", &["{"])
        && ["values", "value"].iter().any(|key| has_member(head, key, &["["]));
    matches!(head.trim_ascii_start().first(), Some(b'{' | b'['))
        && (is_result.contains(&true) || is_series || is_error(head))
}

fn is_error(head: &[u8]) -> bool {
    has_member(head, "status", &["\"error\""]) && has_key(head, "errorType")
}

fn read(input: &mut Input, _: &ReadOptions, recording: &mut Recording) -> Result<(), ReadError> {
    if is_error(input.head()) {
        let mut reason = String::new();
        // A reply that is cut short still says that the query failed.
        let _ = Cursor::new(input.head(), 0).object(|cursor, key| {
            let value = cursor.scalar()?;
            if key == b"error" {
                reason = String::from_utf8_lossy(value.bytes()).into_owned();
            }
            Ok(())
        });
        return Err(
            input.unusable(format!("the query failed ({reason}). Mend it and run it again"))
        );
    }
    // Labels tell pods apart here, and one file often holds one metric of several.
    let target = split_path(&input.name).0.to_owned();
    let name = recording.strings.intern(&target);
    recording.series.add_target(name, Target::default());
    read_records(input, &["data", "result"], recording, |cursor, chunk, piece| {
        let target = piece.strings.intern(&target);
        object(cursor, chunk, target, piece, (0, None))
    })
}

/// The reply, its `data`, or one series. A file may hold several replies, so `reply` is where the
/// one around it begins.
fn object(
    cursor: &mut Cursor,
    chunk: &Chunk,
    target: Sym,
    piece: &mut Recording,
    (depth, reply): (usize, Option<u64>),
) -> Parsed {
    let start = cursor.position();
    let inside = reply.or(Some(chunk.byte(start)));
    let mut key = None;
    let mut points = Vec::new();
    cursor.object(|cursor, member| match member {
        b"data" if depth == 0 => object(cursor, chunk, target, piece, (1, inside)),
        b"result" if depth < 2 => cursor.array(|cursor| object(cursor, chunk, target, piece, (2, inside))),
        b"metric" => series_key(cursor, target, piece).map(|found| key = Some(found)),
        b"values" => cursor.array(|cursor| point(cursor, chunk, piece, &mut points)),
        b"value" => point(cursor, chunk, piece, &mut points),
        b"histograms" | b"histogram" => {
            piece.log.repaired(Repair::BadRecord, chunk.source, || {
                format!("{}: a native histogram was skipped. Query the classic _bucket, _sum and _count series", chunk.place(start))
            });
            cursor.skip()
        }
        _ => cursor.skip(),
    })?;
    match key {
        Some(key) if key.name.is_empty() => piece.log.repaired(Repair::BadRecord, chunk.source, || {
            format!("{}: a series without a name, as rate() and sum() return, was skipped. Query the raw metrics, such as {{__name__=~\"nv_.*\"}}", chunk.place(start))
        }),
        Some(key) => piece.series.extend_from_reply(key, &points, Reply { source: chunk.source, offset: reply }),
        None => {}
    }
    Ok(())
}

fn series_key(cursor: &mut Cursor, target: Sym, piece: &mut Recording) -> Parsed<SeriesKey> {
    let mut key = SeriesKey { target, ..SeriesKey::default() };
    cursor.object(|cursor, label| {
        let value = piece.strings.intern_bytes(cursor.scalar()?.bytes());
        match label {
            b"__name__" => key.name = value,
            _ if value.is_empty() => {}
            _ => key.labels.push((piece.strings.intern_bytes(&unescaped(label)), value)),
        }
        Ok(())
    })?;
    Ok(key)
}

fn point(
    cursor: &mut Cursor,
    chunk: &Chunk,
    piece: &mut Recording,
    points: &mut Vec<Point>,
) -> Parsed {
    let (start, mut nth, mut time, mut value) = (cursor.position(), 0, None, None);
    cursor.array(|cursor| {
        let element = cursor.scalar()?;
        match nth {
            0 => time = element.nanos(Unit::Seconds),
            _ => value = element.float(),
        }
        nth += 1;
        Ok(())
    })?;
    match (time.filter(|time| (0..=MAX_INSTANT).contains(time)), value) {
        (Some(time), Some(value)) => points.push(Point { time, value }),
        _ => piece.log.repaired(Repair::BadValue, chunk.source, || {
            format!("{}: a point that is not [seconds, \"value\"] was left out. Save the reply unchanged", chunk.place(start))
        }),
    }
    Ok(())
}
