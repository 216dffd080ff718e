//! Whole slices of time to go with a sample, which alone cannot show queues and batches.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use rusqlite::Connection;
use tailsight_analysis::stats::Distribution;
use tailsight_model::time::SECOND;
use tailsight_model::timeline::{Cell, MAX_SLICES, MIN_ENDPOINT_SHARE, SHORTEST_SLICE, Timeline};
use tailsight_model::{Nanos, Selection, Slice, SpanId, TraceId};

use crate::batch::Second;
use crate::cells::{Place, SampledTraces};
use crate::gather::TraceSelection;
use crate::index::trace_key;
use crate::sample::Pick;
use crate::{Error, otlp};

/// The slices hold about this many spans, unless one alone needs more.
const USUAL_SPANS: f64 = 120_000.0;
/// A slice costs the reading of about a second's batches, however short it is.
const MAX_SPANS_SCANNED: f64 = 800_000.0;

/// The traces of the slices that are not in `sample`, and what tells the two apart. `None` if not
/// even one slice fits in `max_spans`. From the second `unsettled` on, spans may be yet to come.
pub(crate) fn read(
    connection: &Connection,
    (sample, tiles): (&SampledTraces, &[Place]),
    unsettled: Second,
    max_spans: u64,
) -> Result<Option<(Vec<u8>, Selection)>, Error> {
    let mut starts = HashMap::<TraceId, Nanos>::default();
    for span in otlp::spans(&sample.traces) {
        let start = starts.entry(span.trace).or_insert(Nanos::MAX);
        *start = span.start().min(*start);
    }
    let slices = choose(sample, tiles, &starts, unsettled, max_spans as f64).unwrap_or_default();
    let picked: HashSet<u32> = sample.picks.iter().map(|it| trace_key(it.trace())).collect();
    let (mut traces, mut known, mut cost) = (Vec::new(), picked, 0);
    for Slice { whole, .. } in &slices {
        let selection = TraceSelection::exactly(connection, whole, |key| known.insert(key))?;
        cost += selection.cost;
        if cost > 2 * max_spans {
            return Ok(None);
        }
        match selection.gather(connection, u64::MAX, |_| true)? {
            (spans, 0) => traces.extend(spans),
            // Without its damaged batches a slice is not whole.
            _ => return Ok(None),
        }
    }
    Ok((!slices.is_empty()).then(|| (traces, Selection { drawn: Some(drawn(sample)), slices })))
}

fn choose(
    sample: &SampledTraces,
    tiles: &[Place],
    starts: &HashMap<TraceId, Nanos>,
    unsettled: Second,
    max_spans: f64,
) -> Option<Vec<Slice>> {
    let range = tiles.first()?.start * SECOND..tiles.last()?.seconds().end * SECOND;
    let requests: f64 = sample.picks.iter().map(|pick| pick.factor).sum();
    let thresholds = thresholds(&sample.picks, requests);
    let slow_latency = *thresholds.values().max()?;
    let tile_of = |time: Nanos| {
        let at = tiles.partition_point(|tile| tile.seconds().end * SECOND <= time);
        tiles.get(at).filter(|tile| tile.start * SECOND <= time).map(|_| at)
    };
    let dated = || sample.picks.iter().filter_map(|pick| Some((pick, *starts.get(&pick.trace())?)));
    let mut per_second = vec![0.0; tiles.len()];
    for (at, pick) in dated().filter_map(|(pick, start)| Some((tile_of(start)?, pick))) {
        per_second[at] += pick.factor / tiles[at].width as f64;
    }
    let (spans_each, peak) =
        (sample.spans as f64 / requests, per_second.iter().copied().fold(0.0, f64::max));
    let one_slice = peak * (SHORTEST_SLICE * slow_latency) as f64 / SECOND as f64;
    let affordable = (USUAL_SPANS / spans_each).max(one_slice).min(max_spans / spans_each);

    let mut timeline = Timeline::new(range.clone(), requests, slow_latency, affordable);
    let step = timeline.step;
    // A slow pick is one request of its own cell. The others that it stands for are anywhere in its tile.
    let (mut slow, mut slow_per_second) =
        (HashMap::<Nanos, f64>::default(), vec![0.0; tiles.len()]);
    for (pick, start) in dated() {
        let is_slow = thresholds.get(&pick.class).is_some_and(|least| pick.latency >= *least);
        if let Some(at) = tile_of(start).filter(|_| is_slow) {
            *slow.entry((start - range.start) / step).or_default() += 1.0;
            slow_per_second[at] += (pick.factor - 1.0) / tiles[at].width as f64;
        }
    }
    // Most cells have no request in the sample, so each gets its tile's rate.
    let cell = |nth: Nanos| {
        let (at, seconds) = (tile_of(range.start + nth * step)?, step as f64 / SECOND as f64);
        let slow = slow.get(&nth).unwrap_or(&0.0) + slow_per_second[at] * seconds;
        (per_second[at] > 0.0).then(|| Cell { nth, requests: per_second[at] * seconds, slow })
    };
    let settled = range.end.min(unsettled.saturating_mul(SECOND)) - range.start;
    timeline.cells = (0..settled / step).filter_map(cell).collect();
    let most = (MAX_SPANS_SCANNED / (peak * spans_each)) as usize;
    Some(timeline.slices(most.clamp(1, MAX_SLICES), None))
}

/// The p99 of each class that is not small.
fn thresholds(picks: &[Pick], requests: f64) -> BTreeMap<u64, Nanos> {
    let mut classes = BTreeMap::<u64, Vec<(Nanos, f64)>>::new();
    picks.iter().for_each(|it| classes.entry(it.class).or_default().push((it.latency, it.factor)));
    let size = |own: &[(Nanos, f64)]| own.iter().map(|it| it.1).sum::<f64>();
    let largest = classes.values().map(|own| size(own)).fold(0.0, f64::max);
    classes.retain(|_, own| size(own) >= largest.min(MIN_ENDPOINT_SHARE * requests));
    classes.into_iter().map(|(class, own)| (class, Distribution::new(own).quantile(0.99))).collect()
}

/// The weight of each span of the sample that has no parent in it.
fn drawn(sample: &SampledTraces) -> HashMap<(TraceId, SpanId), f64> {
    let factors: HashMap<_, _> = sample.picks.iter().map(|it| (it.trace(), it.factor)).collect();
    let spans = Vec::from_iter(otlp::spans(&sample.traces).map(|span| (span.trace, span.ids())));
    let all: HashSet<_> = spans.iter().map(|&(trace, [id, _])| (trace, id)).collect();
    let outermost = spans.iter().filter(|&&(trace, [_, parent])| !all.contains(&(trace, parent)));
    outermost.filter_map(|&(trace, [id, _])| Some(((trace, id?), *factors.get(&trace)?))).collect()
}
