//! Keeps a recording under a memory limit while it is read, by dropping whole traces at random.
//!
//! Traces are classed by operation and by how slow they are. Each class gets the same room, so the
//! slow, the failed and the rare stay whole long after the ordinary are thinned. A trace that
//! survives a draw with chance `q` has its weight divided by `q`, which keeps every sum unbiased
//! whatever is read later.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{Nanos, Recording, SourceId, Status, Sym, TraceId, vocabulary};

/// Of the limit. The rest is room for what is read next.
const SHARE_KEPT: f64 = 0.6;
/// The traces among this share of the latest spans may still lack their root or their batch.
const SHARE_RECENT: f64 = 0.1;
/// The classes of an operation end at these shares of its traces, counted from the slowest.
const SLOW_SHARES: [f64; 2] = [0.001, 0.02];
/// No class is thinned to fewer traces, and operations with fewer share their classes.
const MIN_CLASS: f64 = 100.0;
/// One draw may not decide the fate of more traces.
const MAX_UNIT: u32 = 1000;

/// The hash of a trace id or a request id. Traces with a key in common are views of one request.
type Key = u64;

#[derive(Debug)]
pub(crate) struct Thinner {
    pub limit: u64,
    /// Above the limit, if what cannot be thinned fills it.
    pub next_at: u64,
    pub dropped_spans: BTreeMap<SourceId, u64>,
    round: u64,
    /// More spans of these may come.
    dropped: HashSet<Key>,
    weights: HashMap<Key, f64>,
}

#[derive(Clone, Copy)]
struct Trace {
    /// Of its longest span.
    name: Sym,
    length: Nanos,
    has_failed: bool,
    is_recent: bool,
    is_dropped: bool,
    bytes: u64,
    weight: f64,
}

/// Traces that are tied by ids or links, and so are kept or dropped together.
#[derive(Clone, Copy, Default)]
struct Unit {
    traces: u32,
    bytes: f64,
    /// Its chance to stay, for each trace that a class may keep.
    claim: f64,
}

impl Thinner {
    pub(crate) fn new(limit: u64) -> Thinner {
        let (dropped_spans, dropped, weights) = Default::default();
        Thinner { limit, next_at: limit, dropped_spans, round: 0, dropped, weights }
    }

    /// With `is_last`, returns the weights that are not one.
    pub(crate) fn thin(&mut self, recording: &mut Recording, is_last: bool) -> Vec<(TraceId, f64)> {
        self.round += 1;
        let keys = keys(recording);
        let mut traces = traces(recording, if is_last { 0.0 } else { SHARE_RECENT });
        for &(key, trace) in &keys {
            let trace = &mut traces[trace as usize];
            trace.is_dropped |= self.dropped.contains(&key);
            trace.weight = trace.weight.max(self.weights.get(&key).copied().unwrap_or(1.0));
        }
        let leaders = leaders(recording, &keys, &traces);
        let units = units(&traces, &leaders);
        let class_size = class_size(&units, SHARE_KEPT * self.limit as f64);

        let ids = recording.spans.trace_ids();
        for (trace, &leader) in traces.iter_mut().zip(&leaders) {
            let chance = (class_size * units[leader as usize].claim).min(1.0);
            let draw = xxh3_64_with_seed(&ids[leader as usize].0.to_le_bytes(), self.round);
            trace.is_dropped |= draw as f64 > chance * u64::MAX as f64;
            trace.weight /= chance;
        }
        for &(key, trace) in &keys {
            let Trace { is_dropped, weight, .. } = traces[trace as usize];
            if is_dropped {
                self.dropped.insert(key);
                self.weights.remove(&key);
            } else if weight > 1.0 {
                self.weights.insert(key, weight);
            }
        }
        let weighted = (ids.iter().zip(&traces))
            .filter(|(_, trace)| is_last && !trace.is_dropped && trace.weight > 1.0)
            .map(|(&id, trace)| (id, trace.weight))
            .collect();

        for (span, &trace) in recording.spans.indices().zip(&recording.spans.trace) {
            if traces[trace as usize].is_dropped {
                *self.dropped_spans.entry(recording.resource_of(span).source).or_default() += 1;
            }
        }
        recording.retain_traces(&Vec::from_iter(traces.iter().map(|trace| !trace.is_dropped)));
        self.next_at = self.limit.max(recording.footprint() / 2 * 3);
        weighted
    }
}

/// Each with its trace, in order.
fn keys(recording: &Recording) -> Vec<(Key, u32)> {
    let (spans, id_keys) = (&recording.spans, recording.keys(vocabulary::REQUEST_ID));
    let of_traces = spans.trace_ids().iter().map(|id| xxh3_64(&id.0.to_le_bytes())).zip(0..);
    let of_requests = spans.indices().filter_map(|span| {
        let id = spans.first_attribute(span, &id_keys)?.text(&recording.strings);
        (!id.is_empty()).then(|| (xxh3_64(id.as_bytes()), spans.trace[span as usize]))
    });
    let mut keys: Vec<_> = of_traces.chain(of_requests).collect();
    keys.sort_unstable();
    keys
}

fn traces(recording: &Recording, share_recent: f64) -> Vec<Trace> {
    let spans = &recording.spans;
    let unseen = Trace {
        name: Sym::EMPTY,
        length: -1,
        has_failed: false,
        is_recent: false,
        is_dropped: false,
        bytes: 0,
        weight: 1.0,
    };
    let mut traces = vec![unseen; spans.trace_ids().len()];
    let first_recent = (spans.len() as f64 * (1.0 - share_recent)) as usize;
    let bytes_a_span = recording.footprint() / spans.len().max(1) as u64;
    for span in spans.indices() {
        let (at, length) = (span as usize, spans.duration(span));
        let trace = &mut traces[spans.trace[at] as usize];
        if length > trace.length {
            (trace.name, trace.length) = (spans.name[at], length);
        }
        trace.has_failed |= spans.status[at] != Status::Ok;
        trace.is_recent = at >= first_recent;
        trace.bytes += bytes_a_span;
    }
    traces
}

/// For each trace, the first of its unit.
fn leaders(recording: &Recording, keys: &[(Key, u32)], traces: &[Trace]) -> Vec<u32> {
    let spans = &recording.spans;
    let namesakes = keys.windows(2).filter(|it| it[0].0 == it[1].0).map(|it| [it[0].1, it[1].1]);
    let linked = (spans.all_links().iter()).filter_map(|link| {
        Some([spans.trace[link.span as usize], spans.find_trace(link.to_trace)?])
    });
    let mut leaders: Vec<u32> = (0..traces.len() as u32).collect();
    for pair in namesakes.chain(linked) {
        let [a, b] = pair.map(|mut trace| {
            while leaders[trace as usize] != trace {
                leaders[trace as usize] = leaders[leaders[trace as usize] as usize];
                trace = leaders[trace as usize];
            }
            trace
        });
        leaders[a.max(b) as usize] = a.min(b);
    }
    (0..leaders.len()).for_each(|trace| leaders[trace] = leaders[leaders[trace] as usize]);
    leaders
}

/// By their leaders.
fn units(traces: &[Trace], leaders: &[u32]) -> Vec<Unit> {
    let mut ranked: Vec<u32> =
        (0..traces.len() as u32).filter(|&it| !traces[it as usize].is_dropped).collect();
    let mut totals = HashMap::<Sym, f64>::default();
    for trace in ranked.iter().map(|&it| &traces[it as usize]) {
        *totals.entry(trace.name).or_default() += trace.weight;
    }
    let operations: Vec<_> = (traces.iter())
        .map(|it| {
            let is_common = totals.get(&it.name).is_some_and(|&total| total >= MIN_CLASS);
            (if is_common { it.name } else { Sym::EMPTY }, it.has_failed)
        })
        .collect();
    ranked.sort_unstable_by_key(|&it| (operations[it as usize], -traces[it as usize].length, it));

    let weight = |of: &[u32]| of.iter().map(|&it| traces[it as usize].weight).sum::<f64>();
    let mut units = vec![Unit::default(); traces.len()];
    for operation in ranked.chunk_by(|&a, &b| operations[a as usize] == operations[b as usize]) {
        let (total, mut slower) = (weight(operation), 0.0);
        for &at in operation {
            let trace = &traces[at as usize];
            let share = SLOW_SHARES.into_iter().find(|share| slower < share * total).unwrap_or(1.0);
            slower += trace.weight;
            let unit = &mut units[leaders[at as usize] as usize];
            unit.traces += 1;
            unit.bytes += trace.bytes as f64;
            unit.claim = match trace.is_recent || unit.traces > MAX_UNIT {
                true => 1.0,
                false => unit.claim.max(trace.weight / (share * total)),
            };
        }
    }
    units
}

/// The most traces that each class may keep for all to fit into `room`.
fn class_size(units: &[Unit], room: f64) -> f64 {
    let kept =
        |size: f64| units.iter().map(|it| it.bytes * (size * it.claim).min(1.0)).sum::<f64>();
    let (mut low, mut high) = (MIN_CLASS, 1e12f64);
    while high > 1.01 * low {
        let middle = (low * high).sqrt();
        *if kept(middle) <= room { &mut low } else { &mut high } = middle;
    }
    low
}
