//! `--where`, `--from` and `--to`.

use std::borrow::Cow;
use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use tailsight_model::time::{SECOND, to_ms};
use tailsight_model::{Clock, Nanos, SpanIdx, Status, Sym, privacy};
use tailsight_report::number;

use super::attributes::Attribute;
use super::endpoint::Endpoint;
use crate::path::Tree;
use crate::traces::{Request, Traces};
use crate::{Error, Instant, Metric};

/// Instants on one timeline can be compared: all wall clocks, or one instance's monotonic clock.
pub(super) type Timeline = (Clock, Sym);

/// A few requests that lie this far from all the others, and ten times as far as those last, have a
/// wrong clock.
const STRAY_GAP: Nanos = 600 * SECOND;
const STRAY_GAP_IN_LENGTHS: Nanos = 10;
/// At most one request, or one in this many, is a stray. More are a run of their own.
const STRAY_PARTS: usize = 100;

/// The first start and the last end on each timeline, without strays. `requests` are in order.
pub(super) fn extents(traces: &Traces, requests: &[Request]) -> HashMap<Timeline, (Nanos, Nanos)> {
    let spans = &traces.recording.spans;
    let mut extents = HashMap::<Timeline, (Nanos, Nanos)>::default();
    let resource = |request: &Request| spans.resource[request.root as usize];
    for run in requests.chunk_by(|a, b| resource(a) == resource(b)) {
        let extent = extents.entry(timeline(traces, &run[0])).or_insert((Nanos::MAX, Nanos::MIN));
        for root in run.iter().map(|request| request.root as usize) {
            *extent = (extent.0.min(spans.start[root]), extent.1.max(spans.end[root]));
        }
    }
    for (own, extent) in extents.iter_mut().filter(|(_, it)| it.1.saturating_sub(it.0) > STRAY_GAP)
    {
        let roots =
            requests.iter().filter(|it| timeline(traces, it) == *own).map(|it| it.root as usize);
        let (first, last) =
            without_strays(&Vec::from_iter(roots.clone().map(|root| spans.start[root])));
        let ends = roots.filter(|&root| spans.start[root] <= last).map(|root| spans.end[root]);
        *extent = (first, ends.max().unwrap_or(last));
    }
    extents
}

pub(super) fn strays(traces: &Traces, requests: &[Request]) -> Vec<SpanIdx> {
    let (extents, starts) = (extents(traces, requests), &traces.recording.spans.start);
    let common =
        extents.values().fold((Nanos::MIN, Nanos::MAX), |a, b| (a.0.max(b.0), a.1.min(b.1)));
    let is_outside = |request: &Request, (first, last): (Nanos, Nanos)| {
        !(first..=last).contains(&starts[request.root as usize])
    };
    let is_stray =
        |it: &&Request| is_outside(it, common) && is_outside(it, extents[&timeline(traces, it)]);
    requests.iter().filter(is_stray).map(|it| it.root).collect()
}

/// The first and the last of `times`, which is in order and has at least one.
fn without_strays(times: &[Nanos]) -> (Nanos, Nanos) {
    let most = (times.len() / STRAY_PARTS).max(1).min(times.len() / 10);
    let (mut first, mut last) = (most, times.len() - 1 - most);
    let length = times[last].saturating_sub(times[first]);
    let gap = length.saturating_mul(STRAY_GAP_IN_LENGTHS).max(STRAY_GAP);
    let is_near = |earlier: usize| times[earlier + 1].saturating_sub(times[earlier]) <= gap;
    while first > 0 && is_near(first - 1) {
        first -= 1;
    }
    while last + 1 < times.len() && is_near(last) {
        last += 1;
    }
    (times[first], times[last])
}

fn timeline(traces: &Traces, request: &Request) -> Timeline {
    match traces.recording.resource_of(request.root) {
        resource if resource.clock == Clock::Wall => (Clock::Wall, Sym::EMPTY),
        resource => (resource.clock, resource.instance),
    }
}

pub(super) fn apply<'a>(traces: &Traces, all: &'a [Request]) -> Result<Cow<'a, [Request]>, Error> {
    let mut kept = within_times(traces, all)?;
    if kept.is_empty() && !all.is_empty() {
        let (start, end) = extents(traces, all)
            .into_values()
            .max_by_key(|(start, end)| end - start)
            .unwrap_or_default();
        let length = number::duration(to_ms(end - start));
        let hint = match traces.recording.resource_of(all[0].root).clock {
            Clock::Wall => {
                format!("The recording starts at {} and lasts {length}", number::timestamp(start))
            }
            _ => format!("The recording lasts {length}"),
        };
        return Err(Error::NothingSelected { requests: all.len(), hint });
    }
    if traces.options.metric == Metric::Ttft {
        keep_streams(traces, kept.to_mut())?;
    }
    for condition in &traces.options.conditions {
        let attribute = Attribute::resolve(traces, &condition.key)?;
        let holds = |request: &Request| attribute.satisfies(traces, request, condition);
        kept.to_mut().retain(holds);
        if !kept.is_empty() || all.is_empty() {
            continue;
        }
        if all.iter().any(holds) {
            let hint = format!("Some have {condition}, but fail another one");
            return Err(Error::NothingSelected { requests: all.len(), hint });
        }
        let values = all.iter().filter_map(|request| attribute.find(traces, request, |_| true));
        let known: BTreeSet<String> = values
            .filter_map(|it| Some(privacy::shown_text(&condition.key, &it)?.into()))
            .collect();
        return Err(Error::NoSuchValue {
            condition: condition.to_string(),
            value: condition.value.clone(),
            known: known.into_iter().collect(),
        });
    }
    Ok(kept)
}

/// A request that failed before its first token stays in, with the time that it took to fail.
fn keep_streams(traces: &Traces, requests: &mut Vec<Request>) -> Result<(), Error> {
    let mut tree = Tree::default();
    let mut is_stream = |request: &Request| {
        tree.lay_out_whole(traces, request.root);
        tree.first_token(traces).is_some()
    };
    let streams = requests.iter().filter(|request| is_stream(request));
    let streaming: HashSet<Endpoint> =
        streams.map(|request| Endpoint::of(traces, request.root)).collect();
    requests.retain(|request| {
        streaming.contains(&Endpoint::of(traces, request.root))
            && (request.status != Status::Ok || is_stream(request))
    });
    if requests.is_empty() { Err(Error::NoFirstToken) } else { Ok(()) }
}

fn within_times<'a>(traces: &Traces, all: &'a [Request]) -> Result<Cow<'a, [Request]>, Error> {
    let (from, to) = (traces.options.from, traces.options.to);
    if from.is_none() && to.is_none() {
        return Ok(all.into());
    }
    let recording = &traces.recording;
    let extents = extents(traces, all);
    let mut kept = Vec::new();
    for request in all {
        let timeline = timeline(traces, request);
        let file = || recording.source_name(recording.resource_of(request.root).source).to_owned();
        let (first, last) = extents[&timeline];
        let resolve = |instant| match (instant, timeline.0) {
            (_, Clock::Absent) => Err(Error::NoClock { file: file() }),
            (Instant::Wall(_), Clock::Monotonic) => Err(Error::NoWallClock { file: file() }),
            (Instant::Wall(time), Clock::Wall) => Ok(time),
            (Instant::AfterFirst(offset), _) => Ok(first.saturating_add(offset)),
            (Instant::BeforeLast(offset), _) => Ok(last.saturating_sub(offset)),
        };
        // The last stretch ends with the last request that is no stray.
        let end = if matches!(from, Some(Instant::BeforeLast(_))) {
            last.saturating_add(1)
        } else {
            Nanos::MAX
        };
        let window = from.map_or(Ok(Nanos::MIN), resolve)?..to.map_or(Ok(end), resolve)?;
        if window.contains(&recording.spans.start[request.root as usize]) {
            kept.push(*request);
        }
    }
    Ok(kept.into())
}
