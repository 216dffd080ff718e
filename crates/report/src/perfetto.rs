//! An explanation as Chrome trace JSON, which Perfetto opens: one process for the request and one
//! for its control, both starting at zero.

use serde_json::{Value, json};
use tailsight_model::Nanos;
use tailsight_model::time::{MICROSECOND, Unit};

use crate::number::duration;
use crate::{Explanation, Row, Timeline};

impl Explanation {
    pub fn to_perfetto(&self) -> Value {
        let mut all = events(1, "request", &self.request);
        all.extend(self.control.iter().flat_map(|control| events(2, "control", control)));
        json!({"displayTimeUnit": "ms", "traceEvents": all})
    }
}

fn events(process: u32, role: &str, timeline: &Timeline) -> Vec<Value> {
    let tracks = tracks(&timeline.rows);
    // Perfetto drops what starts before zero, as a span that began before its request does.
    let origin = timeline.rows.iter().map(|row| extent(row).0).min().unwrap_or(0);
    let micros = |nanos: Nanos| nanos as f64 / MICROSECOND as f64;
    // Perfetto takes thread ids to be unique across processes.
    let thread = |track: usize| 2 * (track as u32 + 1) + process;
    let title = format!("{role} {} ({})", timeline.id, duration(timeline.latency_ms));
    let mut events =
        vec![json!({"ph": "M", "name": "process_name", "pid": process, "args": {"name": title}})];
    events.extend((0..=tracks.iter().copied().max().unwrap_or(0)).map(|track| {
        let name = if track == 0 { role.to_owned() } else { format!("parallel {track}") };
        json!({
            "ph": "M", "name": "thread_name", "pid": process, "tid": thread(track),
            "args": {"name": name},
        })
    }));
    events.extend(timeline.rows.iter().zip(tracks).map(|(row, track)| {
        let (start, end) = extent(row);
        json!({
            "ph": "X", "name": row.name, "cat": row.kind, "pid": process, "tid": thread(track),
            "ts": micros(start.saturating_sub(origin)), "dur": micros(end.saturating_sub(start)),
            "args": {
                "stage": row.stage, "service": row.service, "critical_ms": row.critical_ms,
                "is_blocking": row.is_blocking, "origin": row.origin, "note": row.note,
                "attributes": row.attributes,
            },
        })
    }));
    events
}

fn extent(row: &Row) -> (Nanos, Nanos) {
    [row.start_ms, row.end_ms].map(|ms| Unit::Milliseconds.times(ms).unwrap_or(0)).into()
}

/// A row whose children are being placed.
struct Parent {
    track: usize,
    free_from: Nanos,
    end: Nanos,
}

/// The slices of a track must nest. So a row goes under its parent if it fits there after its
/// siblings, and otherwise on the first other track that is free.
fn tracks(depth_first: &[Row]) -> Vec<usize> {
    let mut parents: Vec<Parent> = Vec::new();
    let mut free_from: Vec<Nanos> = Vec::new();
    let place = |row: &Row| {
        let (start, end) = extent(row);
        parents.truncate(row.depth as usize);
        let track = match parents.last_mut() {
            None => 0,
            Some(parent) if parent.free_from <= start && end <= parent.end => {
                parent.free_from = end;
                parent.track
            }
            Some(_) => {
                let free = free_from.iter().position(|&from| from <= start);
                let other = free.unwrap_or(free_from.len());
                free_from.resize(free_from.len().max(other + 1), end);
                free_from[other] = end;
                other + 1
            }
        };
        parents.push(Parent { track, free_from: start, end });
        track
    };
    depth_first.iter().map(place).collect()
}
