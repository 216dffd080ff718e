//! A timeline as the report tells it.

use tailsight_model::profile::HostKind;
use tailsight_report::{ActivityTime, Device, DeviceActivity as Activity, NamedTime, StepKind};

use super::{Like, Tally, Timeline, pictures};
use crate::stats::{mean_to_ms, median};

const MAX_TOP: usize = 15;

pub fn describe_device(timeline: &Timeline) -> Device {
    let (whole, profile) = (timeline.whole(), &timeline.profile);
    let ms =
        |counts: &dyn Fn(Activity) -> bool| mean_to_ms(whole.sum(|key| counts(key.activity)).nanos);
    let events = match timeline.device {
        Some(id) => profile.work.iter().filter(|it| it.device == id).count(),
        None => profile.host.iter().filter(|it| it.kind == HostKind::Operator).count(),
    };
    let busy = whole.by(|key| {
        let operator = Some(key.operator).filter(|it| !it.is_empty() && *it != key.name);
        key.activity
            .is_busy()
            .then(|| (timeline.text(key.name), operator.map(|it| timeline.text(it))))
    });
    let named = busy.into_iter().map(|((name, operator), it)| NamedTime {
        name,
        operator,
        ms: mean_to_ms(it.nanos),
        calls: it.calls,
    });
    let mut top = Vec::from_iter(named);
    top.sort_by(|a, b| b.ms.total_cmp(&a.ms));
    top.truncate(MAX_TOP);
    let model =
        timeline.device.and_then(|id| profile.device_names.get(&id)).filter(|it| !it.is_empty());
    Device {
        name: timeline.name.clone(),
        model: model.map(|it| super::names::shown(it)),
        file: profile.file.clone(),
        events: events as u64,
        total_ms: ms(&|_| true),
        busy_ms: ms(&Activity::is_busy),
        compute_ms: ms(&|it| it == Activity::Compute),
        exposed_communication_ms: ms(&|it| it == Activity::Communication),
        exposed_copy_ms: ms(&|it| it == Activity::Copy),
        idle_ms: ms(&|it| !it.is_busy() && it != Activity::Unobserved),
        unobserved_ms: ms(&|it| it == Activity::Unobserved),
        parts: parts(&whole),
        top,
    }
}

/// Those with most time first.
pub fn describe_kinds(like: &Like) -> Vec<StepKind> {
    let timeline = like.timeline;
    let mut by_kind = vec![Vec::new(); timeline.kinds.len()];
    timeline.steps.iter().for_each(|step| by_kind[step.kind].push(step));
    let mut kinds = Vec::new();
    for (own, name) in by_kind.iter().zip(&timeline.kinds) {
        let slow = Vec::from_iter(own.iter().copied().filter(|it| like.is_slow(it)));
        let candidates = if slow.is_empty() { own } else { &slow };
        let Some(&slowest) = candidates.iter().max_by(|a, b| a.length.total_cmp(&b.length)) else {
            continue;
        };
        let mut mean = Tally::default();
        own.iter().for_each(|step| mean.add(&timeline.tally(step), [1.0 / own.len() as f64; 2]));
        let typical = like.typical_step(slowest).filter(|it| !std::ptr::eq(*it, slowest));
        kinds.push(StepKind {
            device: timeline.name.clone(),
            name: name.clone(),
            count: own.len() as u64,
            p50_ms: mean_to_ms(median(own.iter().map(|it| it.length))),
            max_ms: mean_to_ms(own.iter().fold(0.0, |most, it| it.length.max(most))),
            mean_ms: mean_to_ms(mean.total()),
            parts: parts(&mean),
            slow: (!slow.is_empty())
                .then(|| like.compare(slow.iter().copied()).describe([timeline; 2])),
            pictures: [slowest]
                .into_iter()
                .chain(typical)
                .map(|it| pictures::of(timeline, it))
                .collect(),
        });
    }
    kinds.sort_by(|a, b| (b.mean_ms * b.count as f64).total_cmp(&(a.mean_ms * a.count as f64)));
    kinds
}

fn parts(tally: &Tally) -> Vec<ActivityTime> {
    let parts = tally.by(|key| Some(key.activity)).into_iter();
    parts.map(|(activity, it)| ActivityTime { activity, ms: mean_to_ms(it.nanos) }).collect()
}
