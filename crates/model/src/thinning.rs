//! Keeps a recording under a memory limit while it is read, by dropping whole traces at random.
//!
//! Each round draws with [`keep_the_tail`], which keeps every sum unbiased whatever is read later.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use xxhash_rust::xxh3::xxh3_64;

use crate::sampler::{Candidate, keep_the_tail};
use crate::{Nanos, Recording, SourceId, Status, Sym, TraceId, vocabulary};

/// Of the limit. The rest is room for what is read next.
const SHARE_KEPT: f64 = 0.6;
/// The traces among this share of the latest spans may still lack their root or their batch.
const SHARE_RECENT: f64 = 0.1;
/// One draw may not decide the fate of more traces.
const MAX_UNIT: usize = 1000;

/// The hash of a trace id or a request id. Traces with a key in common are views of one request.
type Key = u64;

#[derive(Debug)]
pub(crate) struct Thinner {
    pub limit: u64,
    /// Above the limit, if what cannot be thinned fills it.
    pub next_at: u64,
    /// What metrics take of the limit.
    pub reserved: u64,
    pub dropped_spans: BTreeMap<SourceId, u64>,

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

impl Thinner {
    pub(crate) fn new(limit: u64) -> Thinner {
        let (dropped_spans, dropped, weights) = Default::default();
        Thinner { limit, next_at: limit, reserved: 0, dropped_spans, dropped, weights }
    }

    /// With `is_last`, returns the weights that are not one.
    pub(crate) fn thin(&mut self, recording: &mut Recording, is_last: bool) -> Vec<(TraceId, f64)> {
        let keys = keys(recording);
        let mut traces = traces(recording, if is_last { 0.0 } else { SHARE_RECENT });
        for &(key, trace) in &keys {
            let trace = &mut traces[trace as usize];
            trace.is_dropped |= self.dropped.contains(&key);
            trace.weight = trace.weight.max(self.weights.get(&key).copied().unwrap_or(1.0));
        }
        let leaders = leaders(recording, &keys, &traces);
        let ids = recording.spans.trace_ids();
        let room = SHARE_KEPT * (self.limit - self.reserved) as f64;
        let factors = draw(&traces, &leaders, ids, room as u64);
        for (trace, &leader) in traces.iter_mut().zip(&leaders) {
            trace.is_dropped |= factors[leader as usize] == 0.0;
            trace.weight *= factors[leader as usize];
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
        self.next_at = self.limit.max(recording.footprint() / 2 * 3 + self.reserved);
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

/// For each leader, what the weights of its unit are multiplied by: zero if it is dropped.
fn draw(traces: &[Trace], leaders: &[u32], ids: &[TraceId], room: u64) -> Vec<f64> {
    let mut members: Vec<u32> = (0..traces.len() as u32).collect();
    members.retain(|&it| !traces[it as usize].is_dropped);
    members.sort_by_key(|&it| leaders[it as usize]);
    let (mut factors, mut candidates) = (vec![1.0; traces.len()], Vec::new());
    let mut exempt_bytes = 0;
    for unit in members.chunk_by(|&a, &b| leaders[a as usize] == leaders[b as usize]) {
        let own = || unit.iter().map(|&it| &traces[it as usize]);
        let (place, cost) = (leaders[unit[0] as usize], own().map(|it| it.bytes).sum());
        let Some(slowest) = own().max_by_key(|it| it.length) else { continue };
        if unit.len() > MAX_UNIT || own().any(|it| it.is_recent) {
            exempt_bytes += cost;
            continue;
        }
        factors[place as usize] = 0.0;
        candidates.push(Candidate {
            place,
            trace: ids[place as usize],
            class: 2 * slowest.name.index() as u64 + u64::from(own().any(|it| it.has_failed)),
            latency: slowest.length,
            weight: traces[place as usize].weight,
            cost,
        });
    }
    // What cannot be thinned must not crowd out all the rest.
    for kept in keep_the_tail(candidates, room.saturating_sub(exempt_bytes).max(room / 4)) {
        factors[kept.place as usize] = kept.weight / traces[kept.place as usize].weight;
    }
    factors
}
