//! Ties the time that requests spent in a stage to the steps that ran in it. No step names a
//! request, so they are joined by time.

use tailsight_model::profile::{HostEvent, HostKind};
use tailsight_model::time::MILLISECOND;
use tailsight_model::{Clock, Nanos, Recording, SpanIdx, Sym};
use tailsight_report::Inside;

use super::ranges::Ranges;
use super::{Comparison, Like, Step, Timeline};

/// A profiler's clock and a tracer's may disagree by this much.
const SLACK: Nanos = MILLISECOND;
/// Offsets that are tried for a profile without a wall clock, and the steps that each is tried on.
const MAX_OFFSETS: usize = 3000;
const MAX_TRIED_STEPS: usize = 200;
/// Fewer steps could fit by chance.
const MIN_FITTING_STEPS: usize = 5;
/// A step is of a larger input from this many times the usual size.
const LARGER: f64 = 1.5;

/// One request's time in a stage.
#[derive(Clone, Copy)]
pub struct Stay {
    pub span: SpanIdx,
    pub start: Nanos,
    pub end: Nanos,
}

pub struct Joined<'a> {
    timeline: Held<'a>,
    /// For each stay, its slow steps, added up; `None` if it ran no profiled step.
    pub stays: Vec<Option<Comparison>>,
    /// For a stay whose step is slow only by its size: that size, and the usual one.
    pub sizes: Vec<Option<[f64; 2]>>,
}

enum Held<'a> {
    Own(&'a Timeline),
    /// For a profile that marks no steps, the stage's spans stand in for them.
    CutBySpans(Box<Timeline>),
}

impl<'a> Joined<'a> {
    /// The stays are all of one stage. Of several devices, it is the one that lost most by itself.
    pub(crate) fn of(
        recording: &Recording,
        timelines: &'a [Timeline],
        stays: &[Stay],
        namesakes: impl Iterator<Item = SpanIdx>,
    ) -> Option<Joined<'a>> {
        let (spans, own) = (&recording.spans, recording.resource_of(stays.first()?.span));
        let namesakes = namesakes.map(|it| (spans.start[it as usize], spans.end[it as usize]));
        let mut namesakes = Vec::from_iter(namesakes);
        namesakes.sort_unstable();
        let join = |timeline: &'a Timeline| {
            let shares_clock = timeline.profile.has_wall_clock && own.clock == Clock::Wall;
            let (timeline, offset) = match (timeline.steps.is_empty(), shares_clock) {
                (true, true) => (Held::CutBySpans(cut_by(timeline, &namesakes)?.into()), 0),
                (false, true) => (Held::Own(timeline), 0),
                (_, false) => (Held::Own(timeline), offset(&timeline.steps, &namesakes)?),
            };
            let mut joined = Joined { timeline, stays: Vec::new(), sizes: Vec::new() };
            let like = Like::new(joined.timeline());
            let found: (Vec<_>, Vec<_>) = stays
                .iter()
                .map(|it| {
                    during(&like, it.start.saturating_sub(offset), it.end.saturating_sub(offset))
                })
                .unzip();
            (joined.stays, joined.sizes) = found;
            joined.stays.iter().any(Option::is_some).then_some(joined)
        };
        let own_loss = |it: &Joined| {
            let is_own =
                |key: &super::Key| key.activity != tailsight_report::DeviceActivity::Communication;
            it.stays.iter().flatten().map(|it| it.excess(is_own)).sum::<f64>()
        };
        timelines.iter().filter_map(join).max_by(|a, b| own_loss(a).total_cmp(&own_loss(b)))
    }

    pub fn timeline(&self) -> &Timeline {
        match &self.timeline {
            Held::Own(timeline) => timeline,
            Held::CutBySpans(timeline) => timeline,
        }
    }

    /// Over the chosen stays that ran a slow step.
    pub fn mean(&self, is_chosen: impl Fn(usize) -> bool) -> Comparison {
        let all = self.stays.iter().enumerate().filter(|it| is_chosen(it.0));
        let all = Vec::from_iter(all.filter_map(|it| it.1.as_ref()).filter(|it| it.count > 0));
        let (mut mean, weight) = (Comparison::default(), [1.0 / all.len() as f64; 2]);
        for it in all {
            mean.count += it.count;
            mean.slow.add(&it.slow, weight);
            mean.typical.add(&it.typical, weight);
        }
        mean
    }

    pub fn describe(&self, stage: &str) -> Inside {
        Inside {
            stage: stage.to_owned(),
            device: self.timeline().name.clone(),
            requests: self.stays.iter().flatten().count() as u64,
            steps: self.mean(|_| true).describe([self.timeline(); 2]),
        }
    }
}

/// The slow steps of a stretch, and the sizes if it is one step that is slow by its size alone.
fn during(like: &Like, from: Nanos, to: Nanos) -> (Option<Comparison>, Option<[f64; 2]>) {
    let timeline = like.timeline;
    let begun = timeline.steps.partition_point(|it| it.host.0 < to);
    let overlap = |step: &Step| (step.host.1.min(to) - step.host.0.max(from)) as f64;
    // A step of a request that ran beside this one lies only partly in it.
    let is_own = |step: &&Step| {
        let longer = (step.host.1 - step.host.0).max(to - from) as f64;
        (step.host.0 >= from - SLACK && step.host.1 <= to + SLACK && overlap(step) > 0.0)
            || (step.host.0 <= from + SLACK
                && step.host.1 >= to - SLACK
                && overlap(step) >= 0.8 * longer)
    };
    let mut own = Vec::from_iter(timeline.steps[..begun].iter().filter(is_own));
    // Of threads that ran steps meanwhile, the request's own has the one that fills most of it.
    let thread = own.iter().max_by(|a, b| overlap(a).total_cmp(&overlap(b))).map(|it| it.thread);
    own.retain(|it| Some(it.thread) == thread);
    let slow = Vec::from_iter(own.iter().copied().filter(|it| like.is_slow(it)));
    let sizes = match own[..] {
        [only] if slow.is_empty() && !timeline.is_of_tokens => {
            let is_larger = |&(length, size): &(f64, f64)| {
                size > 0.0 && only.size >= LARGER * size && only.length >= LARGER * length
            };
            like.usual(only).filter(is_larger).map(|it| [only.size, it.1])
        }
        _ => None,
    };
    let mut sum = Comparison::default();
    for step in if sizes.is_some() { &own } else { &slow } {
        sum.count += 1;
        sum.slow.add(&timeline.tally(step), [1.0; 2]);
        like.add_typical(step, sizes.is_some(), 1.0, &mut sum.typical);
    }
    ((!own.is_empty()).then_some(sum), sizes)
}

fn cut_by(timeline: &Timeline, spans: &[(Nanos, Nanos)]) -> Option<Timeline> {
    let host = &timeline.host;
    let range = |&(start, end): &(Nanos, Nanos)| {
        let (name, kind) = (Sym::EMPTY, HostKind::Annotation);
        let event = HostEvent {
            start,
            end,
            name,
            thread: host.busiest(start, end)?,
            kind,
            correlation: 0,
            input_sizes: [0; 2],
        };
        Some((event, (String::new(), 0.0, false)))
    };
    // One that began before the profile or outlasted it would seem to have done little.
    let (from, to) =
        (host.events.iter().map(|it| it.start).min()?, host.events.iter().map(|it| it.end).max()?);
    let inside = spans.iter().filter(|it| it.0 >= from - SLACK && it.1 <= to + SLACK);
    let mut found = Vec::from_iter(inside.filter_map(range));
    found.sort_by_key(|it| (it.0.thread, it.0.start));
    let all = Timeline::all_of(&timeline.profile, host, &Ranges::new(host, found), "");
    all.into_iter()
        .find(|it| it.device == timeline.device)
        .map(|it| Timeline { name: timeline.name.clone(), ..it })
}

/// What to add to a profile's times for the spans' clock: the offset at which its steps lie inside
/// the spans. `None` if they fit no better than they would by chance.
fn offset(steps: &[Step], spans: &[(Nanos, Nanos)]) -> Option<Nanos> {
    let (first, last) = (spans.first()?.0, spans.iter().map(|it| it.1).max()?);
    let reach = Vec::from_iter(spans.iter().scan(Nanos::MIN, |most, it| {
        *most = it.1.max(*most);
        Some(*most)
    }));
    let tried = Vec::from_iter(steps.iter().step_by(steps.len().div_ceil(MAX_TRIED_STEPS).max(1)));
    // How many steps lie inside a span, and how many others lie in the traced time.
    let fit = |offset: Nanos| {
        let times = tried
            .iter()
            .map(|it| (it.host.0.saturating_add(offset), it.host.1.saturating_add(offset)));
        times.filter(|it| it.0 >= first - SLACK && it.1 <= last + SLACK).fold(
            (0, 0),
            |(inside, outside): (usize, usize), (start, end)| {
                let begun = spans.partition_point(|it| it.0 <= start + SLACK);
                if begun > 0 && reach[begun - 1] >= end - SLACK {
                    (inside + 1, outside)
                } else {
                    (inside, outside + 1)
                }
            },
        )
    };
    // The longest steps fit the fewest spans. The very longest may be a warm-up that was not traced.
    let mut anchors = Vec::from_iter(steps.iter().map(|it| it.host));
    anchors.sort_by_key(|it| it.0 - it.1);
    let mut offsets = Vec::new();
    for step in anchors.iter().take(4).chain([&steps.get(steps.len() / 2)?.host]) {
        let room = |span: &(Nanos, Nanos)| (span.1 - span.0) - (step.1 - step.0);
        let mut holders = Vec::from_iter(spans.iter().filter(|it| room(it) >= -SLACK));
        holders.sort_by_key(|it| room(it));
        let edges = |span: &&(Nanos, Nanos)| {
            [0, room(span) / 2, room(span)].map(|it| (span.0 - step.0).saturating_add(it))
        };
        offsets.extend(holders.iter().take(MAX_OFFSETS / 15).flat_map(edges));
    }
    let score = |&offset: &Nanos| {
        let (inside, outside) = fit(offset);
        std::cmp::Reverse(inside as i64 - 2 * outside as i64)
    };
    let best = offsets.into_iter().min_by_key(score)?;
    let gap = (last - first) / spans.len() as Nanos;
    let missed =
        |(inside, outside): (usize, usize)| outside as f64 / (inside + outside).max(1) as f64;
    let by_chance =
        [gap / 3, gap / 2, -gap / 3].map(|shift| missed(fit(best.saturating_add(shift))));
    let is_clear =
        missed(fit(best)) <= 0.2 && 3.0 * missed(fit(best)) < by_chance.iter().sum::<f64>() / 3.0;
    (fit(best).0 >= MIN_FITTING_STEPS && is_clear).then_some(best)
}
