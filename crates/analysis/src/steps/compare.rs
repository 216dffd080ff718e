//! Steps against typical steps of their kind and size.

use std::collections::BTreeMap;

use tailsight_report::{ContrastRow, DeviceActivity as Activity, StepContrast};

use super::{Amount, Key, Step, Tally, Timeline};
use crate::stats::{mean_to_ms, median};

/// Sizes within this factor are alike.
const LIKE_SIZE: f64 = 1.25;
/// Fewer steps have no typical one.
const MIN_PEERS: usize = 3;
/// So many typical steps are averaged.
const MAX_PEERS: usize = 50;
/// A slow step is this many times the typical one, and this many median deviations above it.
const SLOW: (f64, f64) = (1.5, 6.0);
const MAX_ROWS: usize = 12;

/// Steps of one kind and of like size.
struct Class {
    size: f64,
    length: f64,
    deviation: f64,
    /// The one in the middle, and the mean of those around it.
    middle: usize,
    tally: Tally,
}

/// What is typical for each step of a timeline.
pub struct Like<'a> {
    pub timeline: &'a Timeline,
    /// By kind and size. Under no size are all the steps of a kind.
    classes: BTreeMap<(usize, Option<i32>), Class>,
}

/// Two means.
#[derive(Clone, Default)]
pub struct Comparison {
    pub count: usize,
    pub slow: Tally,
    pub typical: Tally,
}

fn size_class(step: &Step) -> i32 {
    step.size.max(1.0).log(LIKE_SIZE).round() as i32
}

impl<'a> Like<'a> {
    pub fn new(timeline: &'a Timeline) -> Like<'a> {
        let (steps, mut members) = (&timeline.steps, BTreeMap::<_, Vec<usize>>::new());
        for (nth, step) in steps.iter().enumerate() {
            for size in [None, Some(size_class(step))] {
                members.entry((step.kind, size)).or_default().push(nth);
            }
        }
        let class = |mut own: Vec<usize>| {
            own.sort_by(|&a, &b| steps[a].length.total_cmp(&steps[b].length));
            let middle = own[(own.len() - 1) / 2];
            let deviation =
                median(own.iter().map(|&nth| (steps[nth].length - steps[middle].length).abs()));
            // The middle third, so that no slow step is among them.
            let typical = &own[own.len() / 3..own.len() - own.len() / 3];
            let typical = Vec::from_iter(typical.iter().step_by(typical.len().div_ceil(MAX_PEERS)));
            let mut tally = Tally::default();
            typical.iter().for_each(|&&nth| {
                tally.add(&timeline.tally(&steps[nth]), [1.0 / typical.len() as f64; 2])
            });
            Class {
                size: median(own.iter().map(|&nth| steps[nth].size)),
                length: steps[middle].length,
                deviation,
                middle,
                tally,
            }
        };
        let classes = members
            .into_iter()
            .filter(|it| it.1.len() >= MIN_PEERS)
            .map(|(key, own)| (key, class(own)));
        Like { timeline, classes: classes.collect() }
    }

    /// With the factor by which the step is larger. One of a rare size gets the nearest common size,
    /// and is expected to take longer in proportion.
    fn class_of(&self, step: &Step) -> Option<(&Class, f64)> {
        let sized = self.classes.range((step.kind, Some(i32::MIN))..=(step.kind, Some(i32::MAX)));
        let nearest = sized
            .min_by_key(|it| it.0.1.map(|size| size.abs_diff(size_class(step))))
            .map(|it| it.1);
        let class = nearest.or(self.classes.get(&(step.kind, None)))?;
        Some((class, (step.size.max(1.0) / class.size.max(1.0)).max(1.0)))
    }

    pub fn is_slow(&self, step: &Step) -> bool {
        let compiled =
            || self.timeline.tally(step).sum(|it| it.activity == Activity::Compilation).nanos;
        self.class_of(step).is_some_and(|(class, factor)| {
            step.length > factor * (SLOW.0 * class.length).max(class.length + SLOW.1 * class.deviation)
                // Each step of a rare size may have compiled, and then they are all alike.
                || self.usual(step).is_some_and(|usual| step.length > SLOW.0 * usual.0 && 2.0 * compiled() > step.length - usual.0)
        })
    }

    /// The median length and size of all the steps of its kind.
    pub fn usual(&self, step: &Step) -> Option<(f64, f64)> {
        self.classes.get(&(step.kind, None)).map(|it| (it.length, it.size))
    }

    pub(super) fn typical_step(&self, step: &Step) -> Option<&'a Step> {
        Some(&self.timeline.steps[self.class_of(step)?.0.middle])
    }

    /// Adds what a typical step of its size holds, or with `any_size` one of its kind.
    pub(super) fn add_typical(&self, step: &Step, any_size: bool, weight: f64, sum: &mut Tally) {
        let of_kind = self.classes.get(&(step.kind, None)).map(|it| (it, 1.0));
        let has_compiled = |it: &(&Class, f64)| {
            2.0 * it.0.tally.sum(|it| it.activity == Activity::Compilation).nanos > it.0.length
        };
        if let Some((class, factor)) =
            self.class_of(step).filter(|it| !any_size && !has_compiled(it)).or(of_kind)
        {
            sum.add(&class.tally, [weight * factor, weight]);
        }
    }

    pub fn slow_steps(&self, kind: usize) -> impl Iterator<Item = &'a Step> + Clone {
        self.timeline.steps.iter().filter(move |it| it.kind == kind && self.is_slow(it))
    }

    pub fn compare<'b>(&self, steps: impl Iterator<Item = &'b Step> + Clone) -> Comparison {
        let mut comparison = Comparison { count: steps.clone().count(), ..Comparison::default() };
        let weight = 1.0 / comparison.count as f64;
        for step in steps {
            comparison.slow.add(&self.timeline.tally(step), [weight; 2]);
            self.add_typical(step, false, weight, &mut comparison.typical);
        }
        comparison
    }
}

impl Comparison {
    pub fn excess(&self, counts: impl Fn(&Key) -> bool) -> f64 {
        self.slow.sum(&counts).nanos - self.typical.sum(&counts).nanos
    }

    /// `timelines` are those that the slow side and the typical one come from.
    pub fn describe(&self, timelines: [&Timeline; 2]) -> StepContrast {
        let rows = |name: &dyn Fn(&Timeline, &Key) -> Option<String>| {
            let slow = self.slow.by(|key| name(timelines[0], key));
            let mut both =
                BTreeMap::from_iter(slow.into_iter().map(|it| (it.0, [it.1, Amount::default()])));
            for (name, amount) in self.typical.by(|key| name(timelines[1], key)) {
                both.entry(name).or_default()[1] = amount;
            }
            let row = |(name, [slow, typical]): (String, [Amount; 2])| ContrastRow {
                name,
                slow_ms: mean_to_ms(slow.nanos),
                typical_ms: mean_to_ms(typical.nanos),
                slow_calls: slow.calls,
                typical_calls: typical.calls,
            };
            let mut rows = Vec::from_iter(both.into_iter().map(row));
            let size = |it: &ContrastRow| (it.slow_ms - it.typical_ms).abs();
            rows.sort_by(|a, b| size(b).total_cmp(&size(a)));
            rows.truncate(MAX_ROWS);
            rows
        };
        StepContrast {
            count: self.count as u64,
            slow_ms: mean_to_ms(self.slow.total()),
            typical_ms: mean_to_ms(self.typical.total()),
            parts: rows(&|_, key| Some(key.activity.words().to_owned())),
            kernels: rows(&|own, key| {
                (own.device.is_some() && key.activity.is_busy()).then(|| own.text(key.name))
            }),
            operators: rows(&|own, key| match key.place() {
                _ if own.device.is_some() && key.activity.is_busy() && key.operator.is_empty() => {
                    Some("(no operator)".to_owned())
                }
                place if place.is_empty() => Some("(no operator)".to_owned()),
                place => Some(own.text(place)),
            }),
        }
    }
}
