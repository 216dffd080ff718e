//! Chooses the time to fetch: all of the range, or slices at even steps through it.

use std::ops::Range;

use tailsight_model::{Nanos, Slice};

use super::hit::Hit;
use super::scan::{SPANS_PER_CALL, Scan};
use crate::{Ask, Error, all_of, widened};

const PROBES: usize = 8;
const MAX_SLICES: Nanos = 40;
const MIN_SLICES: Nanos = 8;
const TRACES_WEIGHED: usize = 5;

struct Traffic {
    spans: f64,
    /// That of a slow trace.
    duration: Nanos,
}

pub(super) async fn slices(scan: &Scan<'_>, ask: &Ask<'_>) -> Result<Vec<Slice>, Error> {
    (ask.progress)("measuring the traffic");
    let (range, traffic) = (&ask.range, probe(scan, &ask.range).await?);
    if traffic.spans <= ask.max_spans as f64 {
        return Ok(vec![all_of(range)]);
    }
    let (length, tick) = (range.end - range.start, scan.api.tick());
    let affordable = ((length as f64 * ask.max_spans as f64 / traffic.spans) as Nanos).max(tick);
    let count = match ask.needs_one_stretch {
        true => 1,
        false => (affordable / (8 * traffic.duration).max(4 * tick)).clamp(MIN_SLICES, MAX_SLICES),
    };
    let margin = traffic.duration.min(affordable / count / 6);
    let core = (affordable / count - 3 * margin).max(1);
    let slice = |core: Range<Nanos>, weight| Slice {
        whole: widened(&core, 2 * margin, margin),
        core,
        weight,
    };
    let place = |(nth, part): (usize, Range<Nanos>)| {
        // Not at the same place in each part, which could fall in with a rhythm of the service.
        let share = (0.5 + 0.618_034 * nth as f64).fract();
        let start = part.start + ((part.end - part.start - core).max(0) as f64 * share) as Nanos;
        let weight = if count == 1 { 1.0 } else { length as f64 / (count * core) as f64 };
        slice(start..start + core, weight)
    };
    let mut slices: Vec<Slice> = parts(range, count as usize).enumerate().map(place).collect();

    if let Some(id) = ask.request.and_then(|id| u128::from_str_radix(id, 16).ok())
        && let Some(Hit { start, duration, .. }) = scan.api.trace(id, range).await?
    {
        let core = start..start.saturating_add(duration.max(1));
        let next = slices.partition_point(|other| other.core.end <= core.start);
        match slices.get_mut(next).filter(|other| other.core.start < core.end) {
            Some(other) => {
                *other = slice(other.core.start.min(start)..other.core.end, other.weight)
            }
            None => slices.insert(next, slice(core, 1.0)),
        }
    }
    Ok(slices)
}

async fn probe(scan: &Scan<'_>, range: &Range<Nanos>) -> Result<Traffic, Error> {
    let (mut traces, mut found, mut length) = (0.0, Vec::new(), range.end - range.start);
    for part in parts(range, PROBES).filter(|part| !part.is_empty()) {
        let (window, mut hits) = scan.first_window(&part, length).await?;
        hits.retain(|hit| window.contains(&hit.start));
        let watched = window.end - window.start;
        traces += hits.len() as f64 * (part.end - part.start) as f64 / watched as f64;
        length = watched.saturating_mul(if hits.is_empty() { 16 } else { 2 });
        found.extend(
            hits.iter().map(|it| (it.duration, it.id, it.trace.as_ref().map(|it| it.spans))),
        );
    }
    let mut sizes: Vec<u64> = found.iter().filter_map(|&(.., spans)| spans).collect();
    let needs_calls = sizes.is_empty();
    let weighed = found.iter().step_by(found.len().div_ceil(TRACES_WEIGHED).max(1));
    for &(_, id, _) in weighed.filter(|_| needs_calls) {
        match scan.api.trace(id, range).await {
            // The fetch itself says so, if it meets the trace.
            Err(error) if error.is_oversized_trace() => {}
            hit => sizes.extend(hit?.and_then(|hit| Some(hit.trace?.spans))),
        }
    }
    let mean = sizes.iter().sum::<u64>() as f64 / sizes.len().max(1) as f64;
    found.sort_unstable();
    Ok(Traffic {
        spans: traces * if needs_calls { mean.max(SPANS_PER_CALL) } else { mean },
        duration: found
            .get(found.len() * 99 / 100)
            .map_or(0, |slow| slow.0.clamp(0, range.end - range.start)),
    })
}

pub(super) fn parts(
    range: &Range<Nanos>,
    count: usize,
) -> impl Iterator<Item = Range<Nanos>> + use<> {
    let (start, length) = (range.start, i128::from(range.end - range.start));
    let edge = move |nth: usize| start + (length * nth as i128 / count as i128) as Nanos;
    (0..count).map(move |nth| edge(nth)..edge(nth + 1))
}
