//! A profile as a timeline for each device, cut into steps.
//!
//! ```text
//! host    | op | launch |  op  | launch |   sync    | Python | launch |
//! device                |kernel|        | kernel    |                 |kernel|
//! segments              compute  launch   compute     sync     sync    compute
//! ```
//!
//! Every moment of a device is one [`Segment`]: its work, or else what kept the next work back.

mod compare;
mod cpu;
mod device;
mod host;
mod join;
mod names;
mod pictures;
mod ranges;
mod ranks;
mod summary;
mod tally;

use std::ops::Range;
use std::sync::Arc;

pub use compare::{Comparison, Like};
use host::Host;
pub use join::{Joined, Stay};
pub use ranks::rank_waits;
pub use summary::{describe_device, describe_kinds};
use tailsight_model::profile::Profile;
use tailsight_model::{Nanos, Sym};
use tailsight_report::DeviceActivity as Activity;
pub use tally::{Amount, Key, Tally};

const NO_STEP: u32 = u32::MAX;

#[derive(Clone, Copy, Debug)]
struct Segment {
    start: Nanos,
    end: Nanos,
    key: Key,
    /// The same for the segments of one kernel, or of one call of an operator.
    call: u32,
    step: u32,
}

pub struct Step {
    /// Its place in [`Timeline::kinds`].
    pub kind: usize,
    /// In tokens or in the elements of an input; zero if unknown.
    pub size: f64,
    /// The sum of its segments. On a GPU that is the device's time, which may lie well after the host's.
    pub length: f64,
    /// When the host ran it.
    host: (Nanos, Nanos),
    thread: u32,
    segments: Range<usize>,
}

pub struct Timeline {
    pub name: String,
    pub profile: Arc<Profile>,
    /// `None` for the CPU.
    pub device: Option<u32>,
    pub kinds: Vec<String>,
    /// Its steps are those of a server that generates tokens, which serve many requests each.
    pub is_of_tokens: bool,
    /// In order of start.
    pub steps: Vec<Step>,
    /// By step, and then by time.
    segments: Vec<Segment>,
    host: Arc<Host>,
}

/// For each device of each profile. `step` names the ranges that are steps, in place of our choice.
pub fn timelines(profiles: &[Arc<Profile>], step: Option<&str>) -> Vec<Timeline> {
    use rayon::prelude::*;
    let of_profile = |(nth, profile): (usize, &Arc<Profile>)| {
        let host = Arc::new(Host::new(profile));
        let is_unique =
            |rank: &u32| profiles.iter().filter(|it| it.rank == Some(*rank)).count() == 1;
        let owner = match profile.rank.filter(is_unique) {
            _ if profiles.len() == 1 => String::new(),
            Some(rank) => format!("rank {rank} "),
            None => format!("profile {} ", nth + 1),
        };
        Timeline::all_of(profile, &host, &ranges::find(profile, &host, step), &owner)
    };
    profiles.par_iter().enumerate().flat_map_iter(of_profile).collect()
}

impl Timeline {
    /// The time of the unbroken stretches of what `counts` that last at least so long.
    pub fn time_in_stretches(&self, least: Nanos, counts: impl Fn(&Key) -> bool) -> f64 {
        let joined =
            |a: &Segment, b: &Segment| a.end == b.start && counts(&a.key) && counts(&b.key);
        let stretches = self.segments.chunk_by(joined).filter(|it| counts(&it[0].key));
        let lengths = stretches.map(|it| it[it.len() - 1].end - it[0].start);
        lengths.filter(|&length| length >= least).map(|length| length as f64).sum()
    }

    fn all_of(
        profile: &Arc<Profile>,
        host: &Arc<Host>,
        ranges: &ranges::Ranges,
        owner: &str,
    ) -> Vec<Timeline> {
        let devices =
            std::collections::BTreeSet::from_iter(profile.work.iter().map(|it| Some(it.device)));
        let of_device = |device: Option<u32>| {
            let (name, mut segments) = match device {
                Some(id) => {
                    (format!("{owner}GPU {id}"), device::segments(profile, host, ranges, id))
                }
                None => (format!("{owner}CPU"), cpu::segments(host, ranges)),
            };
            segments.sort_by_key(|it| it.step);
            let steps = Timeline::steps_of(&mut segments, ranges);
            let (kinds, is_of_tokens) = (ranges.kinds.clone(), ranges.is_of_tokens);
            Timeline {
                name,
                profile: profile.clone(),
                device,
                kinds,
                is_of_tokens,
                steps,
                segments,
                host: host.clone(),
            }
        };
        let cpu = devices.is_empty().then_some(None);
        devices.into_iter().chain(cpu).map(of_device).filter(|it| !it.segments.is_empty()).collect()
    }

    /// A range in which a GPU got no work is no step of its own.
    fn steps_of(segments: &mut [Segment], ranges: &ranges::Ranges) -> Vec<Step> {
        let (mut steps, mut done) = (Vec::new(), 0);
        for own in segments.chunk_by_mut(|a, b| a.step == b.step) {
            let places = done..done + own.len();
            done = places.end;
            let Some(range) = ranges.all.get(own[0].step as usize) else { continue };
            if own
                .iter()
                .all(|it| !it.key.activity.is_busy() && it.key.activity != Activity::Compilation)
            {
                own.iter_mut().for_each(|it| it.key = Key::bare(Activity::BetweenSteps));
                continue;
            }
            steps.push(Step {
                kind: range.kind,
                size: range.size,
                length: own.iter().map(|it| (it.end - it.start) as f64).sum(),
                host: (range.start, range.end),
                thread: range.thread,
                segments: places,
            });
        }
        steps
    }

    pub fn whole(&self) -> Tally {
        Tally::of(self.segments.iter().copied())
    }

    pub fn tally(&self, step: &Step) -> Tally {
        Tally::of(self.segments[step.segments.clone()].iter().copied())
    }

    /// Short, and without anything that may be a secret.
    pub fn text(&self, name: Sym) -> String {
        names::shown(self.profile.strings.get(name))
    }
}
