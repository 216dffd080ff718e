//! What each thread of the host was doing at each moment.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;
use tailsight_model::profile::{HostEvent, HostKind, Profile};
use tailsight_model::time::MILLISECOND;
use tailsight_model::{Nanos, Sym};
use tailsight_report::DeviceActivity as Activity;

use super::{Key, NO_STEP, Segment, names};

/// A launch takes microseconds. A call this long is setting something up, or is held up.
const MAX_LAUNCH: Nanos = MILLISECOND;

pub(super) struct Host {
    /// By thread and start, with the outer of two first.
    pub events: Vec<HostEvent>,
    /// What each is by its own name.
    pub activities: Vec<Activity>,
    /// The operator that each lies in.
    pub operators: Vec<Sym>,
    /// The time of each thread's events, without overlaps, by thread and start.
    segments: Vec<Segment>,
    threads: BTreeMap<u32, Range<usize>>,
}

/// An event that has begun and not ended, with what the time directly inside it counts as.
#[derive(Clone, Copy)]
struct Open {
    end: Nanos,
    key: Key,
    call: u32,
    /// No operator inside it takes over its name.
    keeps_operator: bool,
}

impl Host {
    pub(super) fn new(profile: &Profile) -> Host {
        let mut events = profile.host.clone();
        events.sort_by_key(|it| (it.thread, it.start, std::cmp::Reverse(it.end), it.kind));
        let mut meanings = HashMap::<(Sym, HostKind), (Activity, bool)>::default();
        let (mut activities, mut operators) =
            (Vec::with_capacity(events.len()), Vec::with_capacity(events.len()));
        let (mut segments, mut threads) = (Vec::new(), BTreeMap::new());
        for own in events.chunk_by(|a, b| a.thread == b.thread) {
            let (first, mut open, mut now) = (segments.len(), Vec::<Open>::new(), own[0].start);
            for event in own {
                advance(&mut open, &mut now, event.start, &mut segments);
                let (activity, is_named) =
                    *meanings.entry((event.name, event.kind)).or_insert_with(|| {
                        let name = profile.strings.get(event.name);
                        (names::of_host(name, event.kind), names::is_called_by_name(name))
                    });
                let entered =
                    enter(open.last(), event, activity, is_named, activities.len() as u32);
                activities.push(activity);
                operators.push(entered.key.operator);
                open.push(entered);
            }
            advance(&mut open, &mut now, Nanos::MAX, &mut segments);
            threads.insert(own[0].thread, first..segments.len());
        }
        Host { events, activities, operators, segments, threads }
    }

    /// All of the stretch, in order. Time in no event is the host's own code.
    pub(super) fn during(
        &self,
        thread: u32,
        from: Nanos,
        to: Nanos,
        mut each: impl FnMut(Segment),
    ) {
        let own = self.threads.get(&thread).map_or(&[][..], |it| &self.segments[it.clone()]);
        let unnamed = |start, end| Segment {
            start,
            end,
            key: Key::bare(Activity::HostCode),
            call: u32::MAX,
            step: NO_STEP,
        };
        let mut now = from;
        for it in own[own.partition_point(|it| it.end <= from)..]
            .iter()
            .take_while(|it| it.start < to && from < to)
        {
            if it.start > now {
                each(unnamed(now, it.start));
            }
            now = it.end.min(to);
            each(Segment { start: it.start.max(from), end: now, ..*it });
        }
        if now < to {
            each(unnamed(now, to));
        }
    }

    /// The thread that spent most of the stretch in operators.
    pub(super) fn busiest(&self, from: Nanos, to: Nanos) -> Option<u32> {
        let busy = |&thread: &u32| {
            let mut sum = 0.0;
            self.during(thread, from, to, |it| {
                sum += if it.key.activity == Activity::HostCode {
                    0.0
                } else {
                    (it.end - it.start) as f64
                }
            });
            (thread, sum)
        };
        self.threads
            .keys()
            .map(busy)
            .filter(|it| it.1 > 0.0)
            .max_by(|a, b| a.1.total_cmp(&b.1))
            .map(|it| it.0)
    }

    /// Those of one thread that begin in the stretch, each with its place.
    pub(super) fn events_in(
        &self,
        thread: u32,
        from: Nanos,
        to: Nanos,
    ) -> impl Iterator<Item = (usize, &HostEvent)> {
        let first = self.events.partition_point(|it| (it.thread, it.start) < (thread, from));
        (first..)
            .zip(&self.events[first..])
            .take_while(move |(_, it)| it.thread == thread && it.start < to)
    }
}

fn advance(open: &mut Vec<Open>, now: &mut Nanos, until: Nanos, segments: &mut Vec<Segment>) {
    while let Some(&Open { end, key, call, .. }) = open.last() {
        if end.min(until) > *now {
            segments.push(Segment { start: *now, end: end.min(until), key, call, step: NO_STEP });
            *now = end.min(until);
        }
        if end > until {
            break;
        }
        open.pop();
    }
    *now = until;
}

fn enter(
    outer: Option<&Open>,
    event: &HostEvent,
    activity: Activity,
    is_named: bool,
    idx: u32,
) -> Open {
    let outside = Open {
        end: event.end,
        key: Key::bare(Activity::HostCode),
        call: idx,
        keeps_operator: false,
    };
    // Rounding can make an event outlast the one that it lies in.
    let outer = outer.map_or(outside, |it| Open { end: it.end.min(event.end), ..*it });
    let own = |activity| Key { activity, name: event.name, operator: outer.key.operator };
    match (activity, event.kind) {
        // A compiler runs operators too, to trace them.
        _ if outer.key.activity == Activity::Compilation => outer,
        (Activity::Launch, _) if event.end - event.start > MAX_LAUNCH => {
            Open { key: own(Activity::Driver), call: idx, ..outer }
        }
        (Activity::Operator | Activity::HostCode, _) if outer.keeps_operator => outer,
        (Activity::Operator, _) => Open {
            key: Key { operator: event.name, ..own(activity) },
            call: idx,
            keeps_operator: is_named,
            ..outer
        },
        (Activity::HostCode, HostKind::Frame | HostKind::Annotation)
            if !outer.key.operator.is_empty() =>
        {
            outer
        }
        _ => Open { key: own(activity), call: idx, ..outer },
    }
}
