//! Queues and batches in a sample of a store's traces.
//!
//! Every figure comes from the weighted sample, in which most neighbours are missing. But the store
//! also gave a few slices of time whole. So causes are sought in the slow requests of the slices,
//! and queues are rebuilt there alone.

use tailsight_model::time::to_ms;
use tailsight_model::{Excerpt, Nanos, Slice, SpanIdx};
use tailsight_report::number::{counted, duration};

use crate::Study;
use crate::analyze::Attribution;
use crate::path::union_length;
use crate::requests::{Group, Request, fetched_weight};
use crate::tail::Excess;

/// Fewer slow requests in the slices cannot speak for a larger tail.
const MIN_WITNESSES: usize = 10;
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

impl Study {
    pub(crate) fn excerpt_of(&self, span: SpanIdx) -> Option<&Excerpt> {
        let excerpts = &self.recording.excerpts;
        excerpts.iter().find(|it| it.source == self.recording.resource_of(span).source)
    }

    pub(crate) fn thinned_excerpt_of(&self, span: SpanIdx) -> Option<&Excerpt> {
        self.excerpt_of(span).filter(|excerpt| excerpt.is_thinned())
    }

    /// Whether nothing that started beside `span` was left in a store.
    pub(crate) fn has_neighbours_of(&self, span: SpanIdx) -> bool {
        (self.thinned_excerpt_of(span))
            .is_none_or(|excerpt| excerpt.is_whole_at(self.recording.spans.start[span as usize]))
    }

    pub(crate) fn has_slice_around(&self, span: SpanIdx) -> bool {
        self.thinned_excerpt_of(span).is_some() && self.has_neighbours_of(span)
    }

    /// The slice that `span` started well inside.
    pub(crate) fn slice_of(&self, span: SpanIdx) -> Option<&Slice> {
        self.thinned_excerpt_of(span)?.slice_at(self.recording.spans.start[span as usize])
    }
}

impl Group {
    /// For how long all of its requests were recorded.
    pub(crate) fn watched(&self, study: &Study) -> Option<Nanos> {
        let Some(excerpt) = study.thinned_excerpt_of(self.requests.first()?.root) else {
            return self.recorded;
        };
        Some(union_length(excerpt.slices.iter().map(|it| (it.whole.start, it.whole.end))))
    }
}

/// The group with the other requests of the slices, which weigh nothing. `None` if it has no
/// slices, if they lack its ordinary requests, or if their slow ones are too few or unlike the rest.
pub(crate) fn with_neighbours(study: &Study, group: &Group) -> Option<(Group, Attribution)> {
    let excerpt = study.thinned_excerpt_of(group.requests.first()?.root)?;
    let mut requests = [&group.requests[..], &group.neighbours].concat();
    let has_one_source = requests
        .iter()
        .all(|request| study.recording.resource_of(request.root).source == excerpt.source);
    if excerpt.slices.is_empty()
        || !has_one_source
        || represented(study, &requests) < MIN_REPRESENTED
    {
        return None;
    }
    requests.sort_by_key(|request| study.recording.spans.start[request.root as usize]);
    let wide = Group {
        name: group.name.clone(),
        service: group.service.clone(),
        labels: group.labels.clone(),
        requests,
        neighbours: Vec::new(),
        is_sliced: true,
        ..*group
    };
    let attribution = Attribution::new(study, &wide);
    let tail = attribution.cohorts.tail();
    let witnesses = witnesses(study, &wide, tail);
    let counted = tail.iter().filter(|&&request| wide.requests[request as usize].weight > 0.0);
    if witnesses.len() < MIN_WITNESSES.min(counted.count()) {
        return None;
    }
    if lacks_controls(study, &wide, &witnesses) {
        return None;
    }
    let seen = Excess::new(&attribution.profile, &witnesses, &attribution.typical);
    (likeness(&seen, &attribution.excess) >= MIN_LIKENESS).then_some((wide, attribution))
}

/// The share of all requests that those in the slices stand for.
fn represented(study: &Study, requests: &[Request]) -> f64 {
    let slices = requests.iter().filter_map(|request| study.slice_of(request.root));
    let all: f64 = requests.iter().map(|request| fetched_weight(study, request.root)).sum();
    slices.map(|slice| slice.weight).sum::<f64>() / all
}

fn lacks_controls(study: &Study, group: &Group, witnesses: &[(u32, f64)]) -> bool {
    let slice_of = |request: &Request| study.slice_of(request.root);
    let slow = witnesses.iter().filter_map(|&(at, _)| slice_of(&group.requests[at as usize]));
    let mut slow: Vec<&Slice> = slow.collect();
    slow.sort_by_key(|slice| slice.core.start);
    let moments = slow.chunk_by(|earlier, later| later.whole.start <= earlier.whole.end).count();
    let (sum, squares) = (group.requests.iter().filter_map(slice_of))
        .fold((0.0, 0.0), |(sum, squares), it| (sum + it.weight, squares + it.weight.powi(2)));
    let needed = (CONTROLS_A_MOMENT * moments).min(ENOUGH_CONTROLS);
    moments >= MOMENTS_OF_A_PATTERN && sum * sum < needed as f64 * squares
}

/// Those of `cohort` that lie in slices, each with the weight of its slice.
pub(crate) fn witnesses(study: &Study, group: &Group, cohort: &[u32]) -> Vec<(u32, f64)> {
    let weighted = |&request: &u32| {
        Some((request, study.slice_of(group.requests[request as usize].root)?.weight))
    };
    cohort.iter().filter_map(weighted).collect()
}

/// Whether a request of a store's sample lies in a slice, and its service traced every request.
pub(crate) fn is_among_all(study: &Study, request: &Request) -> bool {
    study.slice_of(request.root).is_some() && request.weight == fetched_weight(study, request.root)
}

/// The share of the extra time that two tails have in the same stages.
fn likeness(ours: &Excess, theirs: &Excess) -> f64 {
    let shares = |excess: &Excess| -> Vec<f64> {
        let gained: f64 = excess.stages.iter().map(|time| time.max(0.0)).sum();
        excess.stages.iter().map(|time| time.max(0.0) / gained.max(1.0)).collect()
    };
    shares(ours).into_iter().zip(shares(theirs)).map(|(ours, theirs)| ours.min(theirs)).sum()
}

pub(crate) fn caveat(study: &Study, group: &Group, were_used: bool) -> Option<String> {
    let excerpt = study.thinned_excerpt_of(group.requests.first()?.root)?;
    let slices = format!(
        "{} of {} in all",
        counted(excerpt.slices.len() as u64, "whole slice"),
        duration(to_ms(group.watched(study)?))
    );
    let figures = match excerpt.drawn {
        Some(_) => "The figures come from a sample, weighted by the store's count of all requests.",
        None => "The figures are estimates from a part of the time.",
    };
    Some(match were_used {
        true => format!("{figures} Causes, queues and batches come from {slices}."),
        false => {
            format!("{figures} For queues and batches, take a shorter range or raise --max-spans.")
        }
    })
}
