//! A server that times nothing still shows its slots to a client: no more replies stream at once
//! than it has, and one that waited begins only after another has ended.
//!
//! ```text
//! |-|=====|
//!  |. . . |-|=====|            . waits    - works on the prompt    = streams
//!   |. . . . . . .|-|=====|
//! ```

use tailsight_analysis::path::stated_ttft;
use tailsight_analysis::stats::{mean_to_ms as ms, quantile_of};
use tailsight_model::time::MILLISECOND;
use tailsight_model::{Nanos, StageKind};
use tailsight_report::{CauseId, Evidence, Strength};

use crate::case::{Case, Claims, Item, Part, View};
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause =
    Cause::new(CauseId::Saturation, Rank::Waiting, examine).also_typical();

/// One may have followed another by chance.
const MIN_WAITERS: usize = 2;
/// The requests that were quickest to their first token show the work without a queue.
pub(crate) const UNQUEUED: f64 = 0.1;
/// Prompts differ, and several slots slow each other.
const MAX_WORK_FACTOR: f64 = 4.0;
/// How far from a request, in order of arrival, those that it waited for are sought.
const REACH: usize = 2000;

#[derive(Clone, Copy)]
struct Stream {
    arrival: Nanos,
    first_token: Nanos,
    end: Nanos,
}

/// The stage that ends at the first token, where nothing divides that time.
pub(crate) fn until_first_token<'a>(case: &'a Case) -> Option<&'a View> {
    let stages = &case.attribution.profile.catalog().stages;
    let is_divided =
        stages.iter().any(|it| matches!(it.kind, StageKind::Prefill | StageKind::Queue));
    let ends_there = |(_, item): (usize, &Item)| {
        stream(case, item.row.request)
            .is_some_and(|it| (it.first_token - item.row.end).abs() <= MILLISECOND)
    };
    let mut views = case.open_views().filter(|it| case.kind(it.stage) == StageKind::Unobserved);
    views.find(|view| !is_divided && case.items_in(view).any(ends_there))
}

fn stream(case: &Case, request: usize) -> Option<Stream> {
    let (spans, root) = (&case.study.recording.spans, case.group.requests[request].root);
    let (arrival, end) = (spans.start[root as usize], spans.end[root as usize]);
    Some(Stream { arrival, first_token: arrival + stated_ttft(case.study, root)?, end })
}

fn examine(case: &Case) -> Verdict {
    let sees_everyone = case.has_clock() && !case.is_sampled && case.group.timelines == 1;
    let view = until_first_token(case).filter(|_| sees_everyone);
    view.and_then(|view| waits(case, view)).unwrap_or(Verdict::Silent)
}

fn waits(case: &Case, view: &View) -> Option<Verdict> {
    let streams = Vec::from_iter((0..case.group.requests.len()).map(|it| stream(case, it)));
    let edges = streams.iter().flatten().flat_map(|it| [(it.first_token, 1), (it.end, -1)]);
    let mut edges = Vec::from_iter(edges);
    edges.sort_unstable();
    let at_once = edges.iter().scan(0, |open, (_, step)| {
        *open += step;
        Some(*open)
    });
    let slots = at_once.max().filter(|most| *most > 0)? as usize;
    let work = quantile_of(view.rows.iter().map(|row| row.time), UNQUEUED);
    // Until a slot became free, if the reply then began as soon as any does.
    let waited = |item: &Item| {
        let (nth, own) = (item.row.request, streams[item.row.request]?);
        let near =
            streams[nth.saturating_sub(REACH)..streams.len().min(nth + REACH)].iter().flatten();
        // Of those that arrive together, any may be served first.
        let is_ahead = |it: &&Stream| {
            it.arrival <= own.arrival + work as Nanos
                && it.first_token < own.first_token
                && it.end > own.arrival
        };
        let mut ends = Vec::from_iter(near.filter(is_ahead).map(|it| it.end));
        ends.sort_unstable();
        let freed = ends[ends.len().checked_sub(slots)?];
        let (wait, rest) = ((freed - own.arrival) as f64, (own.first_token - freed) as f64);
        (rest >= 0.0 && rest <= MAX_WORK_FACTOR * work).then_some(wait)
    };
    let own = case.items_in(view).filter(|(_, item)| matches!(item.part, Part::Own));
    let claims: Claims =
        own.filter_map(|(idx, item)| Some((idx, (waited(item)? / item.excess).min(1.0)))).collect();
    let evidence =
        Evidence::Slots { waited: ms(case.median_of(&claims, waited)), slots: slots as u64 };
    (claims.len() >= MIN_WAITERS).then(|| Verdict::explains(Strength::Direct, claims, evidence))
}
