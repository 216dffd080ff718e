//! The timeline of a model that runs on the CPU, where the operators are the work.

use tailsight_model::Sym;
use tailsight_report::DeviceActivity as Activity;

use super::host::Host;
use super::ranges::Ranges;
use super::{Key, NO_STEP, Segment};
use crate::intervals::merge;

/// Of each step's own thread. Without steps, of the busiest thread from its first event to its last.
pub(super) fn segments(host: &Host, ranges: &Ranges) -> Vec<Segment> {
    let mut stretches =
        Vec::from_iter((0..).zip(&ranges.all).map(|(nth, it)| (nth, it.thread, it.start, it.end)));
    if stretches.is_empty() {
        let from = host.events.iter().map(|it| it.start).min().unwrap_or(0);
        let to = host.events.iter().map(|it| it.end).max().unwrap_or(0);
        stretches.extend(host.busiest(from, to).map(|thread| (NO_STEP, thread, from, to)));
    }
    // A collective runs on a thread of its own, while the step's thread waits in no operator.
    let collectives =
        host.events.iter().zip(&host.activities).filter(|it| *it.1 == Activity::Communication);
    let name = collectives
        .clone()
        .max_by_key(|it| it.0.end - it.0.start)
        .map_or(Sym::EMPTY, |it| it.0.name);
    let mut collectives = Vec::from_iter(collectives.map(|it| (it.0.start, it.0.end)));
    merge(&mut collectives);

    let mut segments = Vec::new();
    for (step, thread, from, to) in stretches {
        let own_name =
            host.events_in(thread, from, from + 1).find(|it| it.1.end == to).map(|it| it.1.name);
        host.during(thread, from, to, |segment| {
            let mut rest = Segment { step, ..segment };
            match rest.key.activity {
                Activity::Operator => rest.key.activity = Activity::Compute,
                Activity::HostCode => {
                    // The step's own name says nothing of where in it the time went.
                    rest.key.name = Some(rest.key.name)
                        .filter(|&it| Some(it) != own_name)
                        .unwrap_or(Sym::EMPTY);
                    let first = collectives.partition_point(|it| it.1 <= segment.start);
                    for (nth, it) in
                        (first..).zip(&collectives[first..]).take_while(|it| it.1.0 < segment.end)
                    {
                        let (start, end) = (it.0.max(rest.start), it.1.min(rest.end));
                        let key =
                            Key { activity: Activity::Communication, name, operator: Sym::EMPTY };
                        segments.extend([
                            Segment { end: start, ..rest },
                            Segment { start, end, key, call: nth as u32, step },
                        ]);
                        rest.start = end;
                    }
                }
                _ => {}
            }
            segments.push(rest);
        });
    }
    segments.retain(|it| it.start < it.end);
    segments
}
