//! Moves spans from a monotonic clock to the wall clock, where an anchor ties the two.

use std::collections::BTreeMap;

use tailsight_model::time::{MAX_INSTANT, SECOND};
use tailsight_model::{Anchor, Clock, Nanos, Recording, Repair, SavedAnchor, SourceId, Sym};
use tailsight_report::Flag;

use crate::triton::contradicts_scrapes;

/// A recorder that is killed has last renewed its manifest up to this long before.
const MANIFEST_LAG: Nanos = SECOND;

/// What one instance recorded on its monotonic clock.
struct Timeline {
    source: SourceId,
    spans: u64,
    first: Nanos,
    last: Nanos,
    /// For each saved anchor, the spans that start while it holds.
    covered: Vec<u64>,
}

/// An anchor given by hand holds for every monotonic clock, and wins over the saved ones.
pub(crate) fn apply(recording: &mut Recording, by_hand: Option<Anchor>) {
    if by_hand.is_none() && recording.anchors.is_empty() {
        return;
    }
    let mut shifts = BTreeMap::new();
    for (instance, timeline) in timelines(recording) {
        let best = timeline.covered.iter().zip(&recording.anchors).max_by_key(|(count, _)| **count);
        let saved = best.filter(|(count, _)| **count > 0).map(|(_, saved)| saved.anchor);
        let shift = by_hand.or(saved).and_then(|anchor| timeline.shift(anchor));
        match shift.filter(|&it| by_hand.is_some() || !contradicts_scrapes(recording, instance, it)) {
            Some(shift) => {
                shifts.insert(instance, shift);
                recording.log.repairs.add(Repair::Anchored, timeline.spans);
            }
            None => recording.log.problem(timeline.source, || {
                format!("no clock anchor covers these times, so they stay off the wall clock. If they are \
                 from another host or boot, give one of its moments with {}", Flag::Anchor)
            }),
        }
    }
    recording.move_to_wall_clock(|instance| shifts.get(&instance).copied());
}

fn timelines(recording: &Recording) -> BTreeMap<Sym, Timeline> {
    let mut timelines = BTreeMap::new();
    for span in recording.spans.indices() {
        let resource = recording.resource_of(span);
        if resource.clock != Clock::Monotonic {
            continue;
        }
        let (start, end) =
            (recording.spans.start[span as usize], recording.spans.end[span as usize]);
        let timeline = timelines.entry(resource.instance).or_insert_with(|| Timeline {
            source: resource.source,
            spans: 0,
            first: start,
            last: end,
            covered: vec![0; recording.anchors.len()],
        });
        timeline.spans += 1;
        (timeline.first, timeline.last) = (timeline.first.min(start), timeline.last.max(end));
        for (count, saved) in timeline.covered.iter_mut().zip(&recording.anchors) {
            *count += u64::from(covers(saved, start));
        }
    }
    timelines
}

fn covers(saved: &SavedAnchor, time: Nanos) -> bool {
    (saved.anchor.monotonic..=saved.until.saturating_add(MANIFEST_LAG)).contains(&time)
}

impl Timeline {
    /// `None` if the anchor would put a span beyond any date.
    fn shift(&self, anchor: Anchor) -> Option<Nanos> {
        let shift = anchor.wall.checked_sub(anchor.monotonic)?;
        let fits =
            |time: Nanos| time.checked_add(shift).is_some_and(|t| (0..=MAX_INSTANT).contains(&t));
        (fits(self.first) && fits(self.last)).then_some(shift)
    }
}
