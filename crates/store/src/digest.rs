//! From the batches to the cells of some seconds. It can be done again at any time, which is how
//! spans that arrive late, twice or out of order come to be counted once, in the right place.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use tailsight_analysis::{KindRules, Options, Study, Timings, timings};
use tailsight_formats::encode::Request;
use tailsight_formats::{InMemory, ReadOptions, load_with};
use tailsight_model::{Nanos, Recording, Status, TraceId};
use xxhash_rust::xxh3::xxh3_64;

use crate::batch::{Second, cost, second_of};
use crate::cells::{Cell, MAX_SAMPLE_COST, sample_cost};
use crate::gather::{MAX_REACH, TraceSelection};
use crate::otlp;
use crate::sample::{Pick, thin};
use crate::summary::{MAX_ENDPOINTS, MAX_STAGES, OTHER, shortened};
use crate::{EndpointSummary, Error, StageSummary, Store, Summary};

/// More spans than this are taken in several passes, each over a share of the traces.
const MAX_PASS_COST: u64 = 300_000;

type Cells = BTreeMap<Second, Cell>;

pub(crate) struct Digested {
    pub cells: Cells,
    /// Those of the batches that could not be read.
    pub damaged_spans: u64,
}

/// A cell for each of `seconds`, which should lie close together.
pub(crate) fn digest(
    store: &Store,
    seconds: &BTreeSet<Second>,
    kinds: &KindRules,
) -> Result<Digested, Error> {
    let empty = |&second: &Second| (second, Cell { reach: second, ..Cell::default() });
    let mut digested = Digested { cells: seconds.iter().map(empty).collect(), damaged_spans: 0 };
    let Some((&first, &last)) = seconds.first().zip(seconds.last()) else { return Ok(digested) };
    let selection =
        store.read(|it| TraceSelection::of(it, &(first..last + 1), u64::MAX, |_| true))?;
    let Some(selection) = selection else { return Ok(digested) };
    let passes = selection.cost.div_ceil(MAX_PASS_COST) as u32;
    for pass in 0..passes {
        let gather = |connection: &_| {
            selection.gather(connection, 2 * MAX_PASS_COST, |key| key % passes == pass)
        };
        let (bytes, damaged) = store.read(gather)?;
        digested.damaged_spans = digested.damaged_spans.max(damaged);
        let input = [InMemory { name: String::new(), bytes }];
        if input[0].bytes.is_empty() {
            continue;
        }
        let recording = load_with(&[], &input, &ReadOptions::default(), &())?;
        let rootless = rootless_traces(&recording);
        let options = Options { kinds: kinds.clone(), ..Options::default() };
        let study = Study::new(recording, options).map_err(|it| Error::Damaged(it.to_string()))?;
        let starts = summarise(&study, &rootless, &mut digested.cells);
        drop(study);
        sample(&input[0].bytes, starts, passes.into(), &mut digested.cells);
    }
    Ok(digested)
}

fn rootless_traces(recording: &Recording) -> HashSet<TraceId> {
    let spans = &recording.spans;
    let mut has_root = vec![false; spans.trace_ids().len()];
    for (&trace, parent) in spans.trace.iter().zip(&spans.parent) {
        has_root[trace as usize] |= parent.is_none();
    }
    let traces = spans.trace_ids().iter().zip(has_root);
    traces.filter_map(|(&trace, has_root)| (!has_root).then_some(trace)).collect()
}

/// For each trace, the start of its first request, and what it would be as a pick.
type TraceStarts = HashMap<TraceId, (Nanos, Pick)>;

fn summarise(study: &Study, rootless: &HashSet<TraceId>, cells: &mut Cells) -> TraceStarts {
    let mut starts = TraceStarts::default();
    for (rank, group) in timings(study).filter(|group| !group.is_probe()).enumerate() {
        let has_name = rank < MAX_ENDPOINTS;
        let [service, name] = if has_name {
            [group.endpoint.service, group.endpoint.name].map(shortened)
        } else {
            ["", OTHER].map(String::from)
        };
        let class = xxh3_64(format!("{service}\0{name}").as_bytes());
        let blank = EndpointSummary { service, name, ..EndpointSummary::default() };
        let (slot_of, blank_stages) = if has_name { slots(&group) } else { Default::default() };
        let mut by_second = BTreeMap::new();
        for (nth, request) in group.requests().enumerate() {
            let has_failed = request.status != Status::Ok;
            let pick = Pick {
                trace_high: (request.trace.0 >> 64) as u64,
                trace_low: request.trace.0 as u64,
                class: class ^ u64::from(has_failed),
                latency: request.latency,
                stated_weight: request.weight,
                factor: 1.0,
                ..Pick::default()
            };
            let first = starts.entry(request.trace).or_insert((request.start, pick));
            if request.start < first.0 {
                *first = (request.start, pick);
            }
            let second = second_of(request.start);
            let Some(cell) = cells.get_mut(&second) else { continue };
            let reach = second_of(request.start + request.latency).min(second + MAX_REACH);
            cell.reach = cell.reach.max(reach);
            let (endpoint, stages) =
                by_second.entry(second).or_insert_with(|| (blank.clone(), blank_stages.clone()));
            endpoint.latency.add(request.latency, request.weight);
            endpoint.failed += if has_failed { request.weight } else { 0.0 };
            endpoint.served += if request.is_served { request.weight } else { 0.0 };
            if !request.is_served && rootless.contains(&request.trace) {
                endpoint.unfinished += request.weight;
            }
            for (stage, time) in group.critical_path(nth).filter(|_| has_name) {
                stages[slot_of[stage]].add(time, request.latency, request.weight);
            }
        }
        for (second, (mut endpoint, stages)) in by_second {
            let used = stages.into_iter().filter(|stage| stage.critical.sum > 0.0);
            used.for_each(|stage| endpoint.add(stage));
            let summary = Summary { endpoints: vec![endpoint] };
            cells.entry(second).or_default().summary.absorb(summary);
        }
    }
    cells.values_mut().for_each(|cell| cell.has_orphans |= study.has_orphan_requests());
    starts
}

/// For each stage of the group its place in the second list, where the smallest share the first.
fn slots(group: &Timings) -> (Vec<usize>, Vec<StageSummary>) {
    let mut totals: Vec<(Nanos, usize)> = (0..group.stages.len()).map(|at| (0, at)).collect();
    if totals.len() > MAX_STAGES {
        let paths = (0..group.requests().count()).flat_map(|nth| group.critical_path(nth));
        paths.for_each(|(stage, time)| totals[stage].0 = totals[stage].0.saturating_sub(time));
        totals.sort_unstable();
    }
    let (mut slot_of, mut slots) = (vec![0; totals.len()], vec![StageSummary::other()]);
    for &(_, stage) in totals.iter().take(MAX_STAGES) {
        let label = &group.stages[stage];
        slot_of[stage] = slots.len();
        slots.push(StageSummary::new(&label.id, &label.name, label.kind.name()));
    }
    (slot_of, slots)
}

/// A trace belongs to the cell in which its first request starts.
fn sample(spans: &[u8], mut starts: TraceStarts, passes: u64, cells: &mut Cells) {
    for span in otlp::spans(spans) {
        if let Some((_, pick)) = starts.get_mut(&span.trace) {
            // In a sample, each trace has a copy of its resource.
            let resource = if pick.cost == 0 { span.resource.len() } else { 0 };
            pick.cost += 1;
            pick.len += (span.bytes.len() + resource) as u64;
        }
    }
    let mut candidates = BTreeMap::<Second, Vec<(Pick, ())>>::new();
    for (start, pick) in starts.into_values() {
        let Some(cell) = cells.get_mut(&second_of(start)) else { continue };
        cell.sample.spans += pick.cost;
        let pick = Pick { cost: cost(pick.cost, pick.len as usize), ..pick };
        if pick.cost <= MAX_SAMPLE_COST {
            candidates.entry(second_of(start)).or_default().push((pick, ()));
        }
    }
    let mut chosen = HashMap::<TraceId, Request>::default();
    for picks in candidates.values_mut() {
        thin(picks, sample_cost(picks) / passes);
        picks.sort_unstable_by_key(|(pick, ())| pick.trace());
        chosen.extend(picks.iter().map(|(pick, ())| (pick.trace(), Request::default())));
    }
    // A batch that is one span goes with its requests, whichever links to the other.
    let mut linked_from = HashMap::<TraceId, BTreeSet<TraceId>>::default();
    for span in otlp::spans(spans) {
        for target in span.linked_traces().filter(|_| chosen.contains_key(&span.trace)) {
            linked_from.entry(target).or_default().insert(span.trace);
        }
    }
    for span in otlp::spans(spans) {
        let is_own = chosen.contains_key(&span.trace);
        let linking = linked_from.get(&span.trace).into_iter().flatten().copied();
        let others = linking.chain(span.linked_traces()).filter(|_| !is_own);
        for trace in [span.trace].into_iter().chain(others) {
            let has_room = |it: &&mut Request| cost(0, it.size()) <= MAX_SAMPLE_COST;
            if let Some(request) = chosen.get_mut(&trace).filter(has_room) {
                request.add(span.resource, span.bytes);
            }
        }
    }
    for (second, picks) in candidates {
        let sample = &mut cells.entry(second).or_default().sample;
        for (pick, ()) in picks {
            let trace = chosen.remove(&pick.trace()).unwrap_or_default().finish();
            sample.picks.push(Pick { len: trace.len() as u64, ..pick });
            sample.traces.extend(trace);
        }
    }
}
