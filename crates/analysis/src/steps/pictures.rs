//! One step as few enough marks to draw.

use tailsight_model::Nanos;
use tailsight_model::time::to_ms;
use tailsight_report::{Mark, StepPicture};

use super::{Segment, Step, Timeline};

/// Segments that are shorter than this part of the picture are drawn with their neighbours.
const RESOLUTION: Nanos = 400;

pub(super) fn of(timeline: &Timeline, step: &Step) -> StepPicture {
    let own = &timeline.segments[step.segments.clone()];
    let from = own[0].start.min(step.host.0);
    let to = own[own.len() - 1].end.max(step.host.1);
    let (mut host, mut device) = (own.to_vec(), Vec::new());
    if timeline.device.is_some() {
        device = std::mem::take(&mut host);
        device.retain(|it| it.key.activity.is_busy());
        timeline.host.during(step.thread, step.host.0, step.host.1, |it| host.push(it));
    }
    let marks = |segments: Vec<Segment>| {
        let least = (to - from) / RESOLUTION;
        // Each with the longest segment in it, which gives it its name and its colour.
        let mut merged = Vec::<(Nanos, Nanos, Segment)>::new();
        for it in segments {
            match merged.last_mut().filter(|last| {
                it.end - last.0 < least || (it.start == last.1 && it.key == last.2.key)
            }) {
                Some((_, end, longest)) => {
                    *end = it.end;
                    *longest = std::cmp::max_by_key(*longest, it, |it| it.end - it.start);
                }
                None => merged.push((it.start, it.end, it)),
            }
        }
        let mark = |(start, end, Segment { key, .. }): (Nanos, Nanos, Segment)| Mark {
            ms: [start, end].map(|it| to_ms(it - from)),
            activity: key.activity,
            name: if key.name.is_empty() {
                "no operator".to_owned()
            } else {
                timeline.text(key.name)
            },
        };
        merged.into_iter().map(mark).collect()
    };
    StepPicture { length_ms: to_ms(to - from), host: marks(host), device: marks(device) }
}
