//! The timeline of an accelerator: its work, and for each gap what kept the next work back.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;
use tailsight_model::profile::{DeviceWork, HostEvent, HostKind, Profile};
use tailsight_model::time::{MICROSECOND, MILLISECOND};
use tailsight_model::{Nanos, Sym};
use tailsight_report::DeviceActivity as Activity;

use super::host::Host;
use super::ranges::Ranges;
use super::{Key, NO_STEP, Segment, names};

/// An idle device starts what it was given, and a host learns that it has finished, within this.
/// A longer delay means that it was running something which the profile lacks.
const MAX_LATENCY: Nanos = 200 * MICROSECOND;
/// The host copies pageable memory into a pinned buffer first, at up to this many times the transfer's time.
const MAX_STAGING: Nanos = 10;
/// Without steps, a host that is in no operator for this long is taken to be waiting for work.
const MIN_PAUSE: Nanos = 5 * MILLISECOND;

/// A piece of device work, joined to its launch and its step.
struct Launched {
    work: DeviceWork,
    launch: Option<HostEvent>,
    key: Key,
    step: u32,
}

pub(super) fn segments(
    profile: &Profile,
    host: &Host,
    ranges: &Ranges,
    device: u32,
) -> Vec<Segment> {
    let all = launched(profile, host, ranges, device);
    let mut gaps = Gaps::new(host, ranges);
    let mut segments = Vec::with_capacity(2 * all.len());
    // Compute hides communication, and both hide copies. Of equals the earliest counts.
    let mut running = BinaryHeap::<Reverse<(Activity, usize)>>::new();
    let (mut now, mut next) = (all.first().map_or(0, |it| it.work.start), 0);
    loop {
        while let Some(it) = all.get(next).filter(|it| it.work.start <= now) {
            running.push(Reverse((it.key.activity, next)));
            next += 1;
        }
        while running.peek().is_some_and(|it| all[it.0.1].work.end <= now) {
            running.pop();
        }
        now = match (running.peek(), all.get(next)) {
            (Some(&Reverse((_, nth))), upcoming) => {
                let Launched { work, key, step, .. } = all[nth];
                let end = upcoming.map_or(work.end, |it| it.work.start.min(work.end));
                segments.push(Segment { start: now, end, key, call: nth as u32, step });
                end
            }
            (None, Some(upcoming)) => {
                gaps.explain(now, upcoming, &mut segments);
                upcoming.work.start
            }
            (None, None) => return segments,
        };
    }
}

/// In order of start. Work belongs to the step that launched it, however much later it ran.
fn launched(profile: &Profile, host: &Host, ranges: &Ranges, device: u32) -> Vec<Launched> {
    let calls = host
        .events
        .iter()
        .enumerate()
        .filter(|it| it.1.kind == HostKind::Call && it.1.correlation != 0);
    let launches = HashMap::from_iter(calls.map(|(idx, it)| (it.correlation, idx)));
    let mut own = Vec::from_iter(profile.work.iter().filter(|it| it.device == device).copied());
    own.sort_by_key(|it| it.start);
    let (mut activities, mut step) = (HashMap::<(Sym, bool), Activity>::default(), NO_STEP);
    let join = |work: DeviceWork| {
        let idx = launches.get(&work.correlation).copied();
        let launch = idx.map(|idx| host.events[idx]);
        // Without a launch record, it is taken for more of the step before it.
        step = launch.map_or(step, |it| ranges.at(it.thread, it.start));
        let activity = *(activities.entry((work.name, work.is_copy)))
            .or_insert_with(|| names::of_work(profile.strings.get(work.name), work.is_copy));
        let operator = idx.map_or(Sym::EMPTY, |idx| host.operators[idx]);
        Launched { work, launch, key: Key { activity, name: work.name, operator }, step }
    };
    own.into_iter().map(join).collect()
}

struct Gaps<'a> {
    host: &'a Host,
    ranges: &'a Ranges,
    /// The calls that can block, by thread and end.
    blocking: Vec<usize>,
    /// How far ahead of the device the host would be, had it not waited in that call.
    lead: Option<(Nanos, Key, u32)>,
    /// The end of the last gap.
    busy_since: Nanos,
}

impl<'a> Gaps<'a> {
    fn new(host: &'a Host, ranges: &'a Ranges) -> Gaps<'a> {
        let can_block =
            |&idx: &usize| matches!(host.activities[idx], Activity::Sync | Activity::HostCopy);
        let mut blocking = Vec::from_iter((0..host.events.len()).filter(can_block));
        blocking.sort_by_key(|&idx| (host.events[idx].thread, host.events[idx].end));
        Gaps { host, ranges, blocking, lead: None, busy_since: Nanos::MIN }
    }

    /// The gap from `from` to the start of `next`.
    fn explain(&mut self, from: Nanos, next: &Launched, segments: &mut Vec<Segment>) {
        let to = next.work.start;
        let launched = next.launch.map_or(from, |it| it.end.clamp(from, to));
        if let Some(launch) = next.launch.filter(|_| launched > from) {
            // A later gap that no lead would have bridged has a cause of its own.
            self.lead.take_if(|lead| lead.0 < launched - from);
            self.note_wait(launch.thread, from);
            let begins = self
                .ranges
                .all
                .get(next.step as usize)
                .map(|it| if it.continues { from } else { it.start });
            let begins = begins.unwrap_or(launched).clamp(from, launched);
            // What is left of an earlier step, the time between the two, and the next one's own.
            let earlier = self.ranges.at(launch.thread, from);
            let ends =
                self.ranges.all.get(earlier as usize).map_or(from, |it| it.end.clamp(from, begins));
            self.on_host(launch.thread, (from, ends), earlier, next, segments);
            if self.ranges.all.is_empty() {
                self.on_host(launch.thread, (ends, begins), NO_STEP, next, segments);
            } else if ends < begins {
                self.lead = None;
                let key = Key::bare(Activity::BetweenSteps);
                segments.push(Segment { start: ends, end: begins, key, call: 0, step: NO_STEP });
            }
            self.on_host(launch.thread, (begins, launched), next.step, next, segments);
        }
        if launched < to {
            let key = Key::bare(if to - launched <= MAX_LATENCY {
                Activity::Queued
            } else {
                Activity::Unobserved
            });
            segments.push(Segment { start: launched, end: to, key, call: 0, step: next.step });
        }
        self.busy_since = to;
    }

    /// A wait's own length is the device working. Its cost is the idle time that follows, as far as
    /// a host that had not waited would have been ahead.
    fn note_wait(&mut self, thread: u32, drained: Nanos) {
        let events = &self.host.events;
        let first = self
            .blocking
            .partition_point(|&idx| (events[idx].thread, events[idx].end) < (thread, drained));
        let Some(&idx) = self.blocking.get(first) else { return };
        let waited = drained - events[idx].start.max(self.busy_since);
        if events[idx].thread == thread && waited > 0 {
            let key = Key {
                activity: Activity::Sync,
                name: events[idx].name,
                operator: self.host.operators[idx],
            };
            self.lead = Some((waited, key, idx as u32));
        }
    }

    fn on_host(
        &mut self,
        thread: u32,
        (from, to): (Nanos, Nanos),
        step: u32,
        next: &Launched,
        segments: &mut Vec<Segment>,
    ) {
        let own_range = self.ranges.all.get(step as usize);
        let own_name = own_range
            .and_then(|range| {
                self.host
                    .events_in(range.thread, range.start, range.start + 1)
                    .find(|it| it.1.end == range.end)
            })
            .map(|it| it.1.name);
        let (is_unstepped, lead) = (self.ranges.all.is_empty(), &mut self.lead);
        self.host.during(thread, from, to, |segment| {
            let (mut rest, length) = (Segment { step, ..segment }, segment.end - segment.start);
            let staging = if next.work.is_copy {
                MAX_STAGING.saturating_mul(next.work.end - next.work.start)
            } else {
                0
            };
            match rest.key.activity {
                Activity::Sync if length > MAX_LATENCY => {
                    rest.key = Key::bare(Activity::Unobserved)
                }
                Activity::HostCopy if length > MAX_LATENCY.max(staging) => {
                    rest.key = Key::bare(Activity::Unobserved)
                }
                Activity::HostCode if is_unstepped && length > MIN_PAUSE => {
                    (rest.key, *lead) = (Key::bare(Activity::BetweenSteps), None);
                }
                Activity::Communication => rest.key.activity = Activity::Operator,
                Activity::HostCode if Some(rest.key.name) == own_name => rest.key.name = Sym::EMPTY,
                _ => {}
            }
            let could_run_ahead = matches!(
                rest.key.activity,
                Activity::Launch | Activity::Operator | Activity::HostCode
            );
            if let Some((left, key, call)) = lead.as_mut().filter(|it| could_run_ahead && it.0 > 0)
            {
                let end = rest.start + length.min(*left);
                segments.push(Segment { end, key: *key, call: *call, ..rest });
                (*left, rest.start) = (*left - (end - rest.start), end);
            }
            segments.extend((rest.start < rest.end).then_some(rest));
        });
    }
}
