//! Tells the files of one run from those of another, by when their spans lie.

use std::collections::BTreeMap;

use tailsight_model::time::SECOND;
use tailsight_model::{Clock, Nanos, Recording, SourceId};

/// Two runs are at least this far apart, and this many of their own requests.
const MIN_PAUSE: Nanos = 2 * SECOND;
const MIN_MISSING_REQUESTS: Nanos = 30;

struct Stretch {
    clock: Clock,
    start: Nanos,
    end: Nanos,
    requests: Nanos,
    inputs: Vec<usize>,
}

/// The inputs of each run, by their places; the first input's run comes first. An input without
/// spans goes with that run.
pub fn separate_runs(
    recording: &Recording,
    inputs: usize,
    input_of: impl Fn(SourceId) -> usize,
) -> Vec<Vec<usize>> {
    let owners: Vec<usize> = recording.resources().iter().map(|it| input_of(it.source)).collect();
    let (spans, mut by_input) = (&recording.spans, BTreeMap::<(usize, Clock), Stretch>::new());
    let mut last_trace = None;
    for span in spans.indices() {
        let (at, clock) = (span as usize, recording.resource_of(span).clock);
        let (input, start, end) =
            (owners[spans.resource[at].index()], spans.start[at], spans.end[at]);
        let new = || Stretch { clock, start, end, requests: 0, inputs: vec![input] };
        let stretch = by_input.entry((input, clock)).or_insert_with(new);
        (stretch.start, stretch.end) = (stretch.start.min(start), stretch.end.max(end));
        let trace = Some(spans.trace_id(span));
        stretch.requests += Nanos::from(std::mem::replace(&mut last_trace, trace) != trace);
    }
    let mut stretches: Vec<Stretch> = by_input.into_values().collect();
    stretches.sort_by_key(|stretch| (stretch.clock, stretch.start));
    stretches.dedup_by(|next, run| {
        let usual_gap = (run.end - run.start) / run.requests.max(1);
        let is_same = next.clock == run.clock
            && next.start - run.end < MIN_PAUSE.max(usual_gap.saturating_mul(MIN_MISSING_REQUESTS));
        if is_same {
            (run.end, run.requests) = (run.end.max(next.end), run.requests + next.requests);
            run.inputs.append(&mut next.inputs);
        }
        is_same
    });
    stretches.sort_by_key(|stretch| stretch.inputs.iter().min().copied());

    // A client's log and its server's trace may lie on two clocks: they were typed together.
    let mut runs: Vec<(Vec<Clock>, Vec<usize>)> = Vec::new();
    for Stretch { clock, inputs, .. } in stretches {
        let shares = |run: &(_, Vec<usize>)| inputs.iter().any(|input| run.1.contains(input));
        let last = runs.len().checked_sub(1).filter(|&last| !runs[last].0.contains(&clock));
        let at = runs.iter().position(shares).or(last).unwrap_or(runs.len());
        runs.resize_with(runs.len().max(at + 1), Default::default);
        runs[at].0.push(clock);
        runs[at].1.extend(inputs);
    }
    let run_of = |input: &usize| runs.iter().position(|run| run.1.contains(input)).unwrap_or(0);
    (0..runs.len().max(1)).map(|run| (0..inputs).filter(|it| run_of(it) == run).collect()).collect()
}
