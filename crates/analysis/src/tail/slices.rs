//! Queues and batches in a sample of a store's traces.
//!
//! Every figure comes from the weighted sample, in which most neighbours are missing. But the store
//! also gave a few slices of time whole. So causes are sought in the slow requests of the slices,
//! and queues are rebuilt there alone.

use tailsight_model::Slice;
use tailsight_model::time::to_ms;
use tailsight_report::Flag::MaxSpans;
use tailsight_report::number::{counted, duration};

use super::{Attribution, Excess};
use crate::groups::Group;
use crate::traces::{Request, Traces, fetched_weight};

/// Fewer slow requests in the slices cannot speak for a larger tail.
const MIN_SLOW_IN_SLICES: usize = 10;
/// Nor can they if their extra time is not in the same stages as the whole tail's, to this share.
const MIN_LIKENESS: f64 = 0.7;
/// Slices that stand for less of all requests lie only in the slow moments. There the workers are
/// always busy, and whatever starts such a moment seems to be its cause.
const MIN_REPRESENTED: f64 = 1.0 / 3.0;
/// From this many separate slow moments on, what they share is taken for a pattern.
const MOMENTS_OF_A_PATTERN: usize = 4;
/// To tell one from chance, the slices must be worth this many evenly drawn requests for each.
const CONTROLS_A_MOMENT: usize = 5;
const ENOUGH_CONTROLS: usize = 50;

/// The group with the other requests of the slices, which weigh nothing. `None` if it has no
/// slices, if they lack its ordinary requests, or if their slow ones are too few or unlike the rest.
pub fn with_neighbours(traces: &Traces, group: &Group) -> Option<(Group, Attribution)> {
    let selection = traces.partial_selection_of(group.requests.first()?.root)?;
    let mut requests = [&group.requests[..], &group.neighbours].concat();
    let source = |request: &Request| traces.recording.resource_of(request.root).source;
    let has_one_source = requests.iter().all(|request| source(request) == source(&requests[0]));
    if selection.slices.is_empty()
        || !has_one_source
        || represented(traces, &requests) < MIN_REPRESENTED
    {
        return None;
    }
    requests.sort_by_key(|request| traces.recording.spans.start[request.root as usize]);
    let wide = Group { is_sliced: true, ..group.with_requests(requests) };
    let attribution = Attribution::new(traces, &wide);
    let tail = attribution.cohorts.tail();
    let slow = in_slices(traces, &wide, tail);
    let counted = tail.iter().filter(|&&request| wide.requests[request as usize].weight > 0.0);
    if slow.len() < MIN_SLOW_IN_SLICES.min(counted.count()) {
        return None;
    }
    if lacks_controls(traces, &wide, &slow) {
        return None;
    }
    let seen = Excess::new(&attribution.profile, &slow, &attribution.typical);
    (likeness(&seen, &attribution.excess) >= MIN_LIKENESS).then_some((wide, attribution))
}

/// The share of all requests that those in the slices stand for.
fn represented(traces: &Traces, requests: &[Request]) -> f64 {
    let slices = requests.iter().filter_map(|request| traces.slice_of(request.root));
    let all: f64 = requests.iter().map(|request| fetched_weight(traces, request.root)).sum();
    slices.map(|slice| slice.weight).sum::<f64>() / all
}

fn lacks_controls(traces: &Traces, group: &Group, slow: &[(u32, f64)]) -> bool {
    let slice_of = |request: &Request| traces.slice_of(request.root);
    let mut slow: Vec<&Slice> =
        slow.iter().filter_map(|&(at, _)| slice_of(&group.requests[at as usize])).collect();
    slow.sort_by_key(|slice| slice.core.start);
    let moments = slow.chunk_by(|earlier, later| later.whole.start <= earlier.whole.end).count();
    let (sum, squares) = (group.requests.iter().filter_map(slice_of))
        .fold((0.0, 0.0), |(sum, squares), it| (sum + it.weight, squares + it.weight.powi(2)));
    let needed = (CONTROLS_A_MOMENT * moments).min(ENOUGH_CONTROLS);
    moments >= MOMENTS_OF_A_PATTERN && sum * sum < needed as f64 * squares
}

/// Those of `cohort` that lie in slices, each with the weight of its slice.
pub fn in_slices(traces: &Traces, group: &Group, cohort: &[u32]) -> Vec<(u32, f64)> {
    let weighted = |&request: &u32| {
        Some((request, traces.slice_of(group.requests[request as usize].root)?.weight))
    };
    cohort.iter().filter_map(weighted).collect()
}

/// Whether a request of a store's sample lies in a slice, and its service traced every request.
pub fn is_among_all(traces: &Traces, request: &Request) -> bool {
    traces.slice_of(request.root).is_some()
        && request.weight == fetched_weight(traces, request.root)
}

/// The share of the extra time that two tails have in the same stages.
fn likeness(ours: &Excess, theirs: &Excess) -> f64 {
    let shares = |excess: &Excess| -> Vec<f64> {
        let gained: f64 = excess.stages.iter().map(|time| time.max(0.0)).sum();
        excess.stages.iter().map(|time| time.max(0.0) / gained.max(1.0)).collect()
    };
    shares(ours).into_iter().zip(shares(theirs)).map(|(ours, theirs)| ours.min(theirs)).sum()
}

pub fn caveat(traces: &Traces, group: &Group, were_used: bool) -> Option<String> {
    let selection = traces.partial_selection_of(group.requests.first()?.root)?;
    let slices = format!(
        "{} of {} in all",
        counted(selection.slices.len() as u64, "whole slice"),
        duration(to_ms(group.watched(traces)?))
    );
    let figures = match selection.drawn {
        Some(_) => "The figures come from a sample, weighted by the store's count of all requests.",
        None => "The figures are estimates from a part of the time.",
    };
    // A server chooses for itself how much it reads.
    let is_of_server = traces.recording.coverage().sources().any(|it| it.1.sample.is_some());
    Some(match were_used {
        true => format!("{figures} Causes, queues and batches come from {slices}."),
        false if is_of_server => format!("{figures} For queues and batches, take a shorter range."),
        false => {
            format!("{figures} For queues and batches, take a shorter range or raise {MaxSpans}.")
        }
    })
}
