//! Works out whether a plain `timestamp` says when a request started or when it ended.
//!
//! Each reading gives another timeline, and only the true one shows how a service works:
//!
//! ```text
//! as ends      a |=========|          b waits, and works as soon as a is done
//!              b    |......|==|
//! as starts    a           |=========|
//!              b              |......|==|
//! ```

use foldhash::HashMap;
use tailsight_model::quantile::upper_median;
use tailsight_model::stage_names::kind_from_name;
use tailsight_model::{Nanos, Recording, StageKind, Sym};
use tailsight_report::Flag;

use crate::Stamp;

/// Fewer show nothing, and no finding rests on their order.
const MIN_REQUESTS: usize = 30;
/// So many around the slowest request are looked at.
const MAX_REQUESTS: usize = 20_000;
/// Two counts differ if they are this many standard deviations apart, and one is twice the other.
const MIN_DEVIATIONS: f64 = 3.0;
/// A worker takes up its next request within this share of a usual one's work.
const HANDOVER_SHARE: Nanos = 50;
/// Instants coincide if they are this many times closer than their requests' stamps.
const MIN_GAP_IN_NOISE: Nanos = 4;

struct Request {
    stamp: Nanos,
    length: Nanos,
    /// Of its main stage, from its start.
    work: Option<(Nanos, Nanos)>,
}

/// `log` was read with its stamps as starts, and each request's stages follow it. `step` is the
/// stamps' resolution. Returns a note if both readings fit.
pub(super) fn settle(log: &mut Recording, title: &str, step: Nanos) -> Option<String> {
    let requests = sample(log);
    let usual = upper_median(requests.iter().map(|it| it.length))?;
    if requests.len() < MIN_REQUESTS || step > usual {
        return None;
    }
    let found = by_rows(&requests).or_else(|| by_timeline(requests, step));
    if found != Some(Stamp::Start) {
        let (spans, mut shift) = (&mut log.spans, 0);
        for row in 0..spans.len() {
            if spans.parent[row].is_none() {
                shift = spans.end[row] - spans.start[row];
            }
            spans.start[row] -= shift;
            spans.end[row] -= shift;
        }
    }
    found.is_none().then(|| {
        format!(
            "`{title}` fits both a request's start and its end, and was taken for the end, as in \
             most logs. Give {} start or end, or name the column `start` or `end`",
            Flag::Stamp
        )
    })
}

fn sample(log: &Recording) -> Vec<Request> {
    let spans = &log.spans;
    let length = |row: usize| spans.end[row] - spans.start[row];
    let roots = Vec::from_iter((0..spans.len()).filter(|&row| spans.parent[row].is_none()));
    let slowest = (0..roots.len()).max_by_key(|&nth| length(roots[nth])).unwrap_or(0);
    let first = slowest.saturating_sub(MAX_REQUESTS / 2);
    let roots = &roots[first..roots.len().min(first + MAX_REQUESTS)];
    let stages =
        |root: usize| (root + 1..spans.len()).take_while(|&it| !spans.parent[it].is_none());

    let mut times = HashMap::<Sym, Nanos>::default();
    for stage in roots.iter().flat_map(|&root| stages(root)) {
        let time = times.entry(spans.name[stage]).or_default();
        *time = time.saturating_add(length(stage));
    }
    times.retain(|&name, _| kind_from_name(log.strings.get(name)) != Some(StageKind::Queue));
    let main = times.into_iter().max_by_key(|&(name, time)| (time, name)).map(|(name, _)| name);
    let request = |&root: &usize| {
        let stamp = spans.start[root];
        let work = main.map_or(Some(root), |main| stages(root).find(|&it| spans.name[it] == main));
        let work = work.map(|it| (spans.start[it] - stamp, spans.end[it] - stamp));
        Request { stamp, length: length(root), work }
    };
    roots.iter().map(request).collect()
}

/// A row is written when its request ends, so rows out of the stamps' order show them to be starts.
/// Rows in that order show nothing, since they may have been sorted.
fn by_rows(requests: &[Request]) -> Option<Stamp> {
    let steps_back = |time: fn(&Request) -> Nanos| {
        requests.windows(2).filter(|pair| time(&pair[1]) < time(&pair[0])).count()
    };
    let (of_stamps, of_ends) = (steps_back(|it| it.stamp), steps_back(|it| it.stamp + it.length));
    (clearly_exceeds(of_stamps, of_ends) || of_stamps >= 2 && of_ends == 0).then_some(Stamp::Start)
}

/// The reading in which work starts as other work ends, or else in which fewer requests overtake,
/// or else in which the unstamped ends coincide.
fn by_timeline(mut requests: Vec<Request>, step: Nanos) -> Option<Stamp> {
    requests.sort_by_key(|it| it.stamp);
    let usual = upper_median(requests.iter().filter_map(|it| it.work).map(|it| it.1 - it.0))?;
    let slack = step.max(usual / HANDOVER_SHARE);
    let handovers = |start_of: fn(&Request) -> Nanos| {
        let work =
            |it: &Request| it.work.map(|work| (start_of(it) + work.0, start_of(it) + work.1));
        let work =
            Vec::from_iter(requests.iter().filter_map(work).filter(|it| it.1 - it.0 > slack));
        let mut ends = Vec::from_iter(work.iter().map(|it| it.1));
        ends.sort_unstable();
        let follows = |start: Nanos| {
            let next = ends.partition_point(|&end| end < start - slack);
            ends.get(next).is_some_and(|&end| end <= start + slack)
        };
        work.iter().filter(|it| follows(it.0)).count()
    };
    let overtakings = |sign: Nanos| {
        let growth = |pair: &[Request]| sign * (pair[1].length - pair[0].length);
        requests.windows(2).filter(|it| growth(it) > it[1].stamp - it[0].stamp + step).count()
    };
    // Requests that were held up end together, and those of a burst start together.
    let changes = requests.windows(2).map(|pair| (pair[1].length - pair[0].length).abs());
    let least_gap = MIN_GAP_IN_NOISE.saturating_mul(upper_median(changes)?.max(step));
    let coincidences = |sign: Nanos| {
        let coincide = |pair: &&[Request]| {
            let gap = pair[1].stamp - pair[0].stamp;
            let apart = gap.saturating_add(sign * (pair[1].length - pair[0].length));
            gap > least_gap && apart.abs() < gap / MIN_GAP_IN_NOISE
        };
        requests.windows(2).filter(coincide).count()
    };
    let better = |as_starts: usize, as_ends: usize| {
        let start = clearly_exceeds(as_starts, as_ends).then_some(Stamp::Start);
        start.or(clearly_exceeds(as_ends, as_starts).then_some(Stamp::End))
    };
    // What would be an overtaking under one reading counts for the other.
    better(handovers(|it| it.stamp), handovers(|it| it.stamp - it.length))
        .or_else(|| better(overtakings(1), overtakings(-1)))
        .or_else(|| better(coincidences(1), coincidences(-1)))
}

fn clearly_exceeds(count: usize, other: usize) -> bool {
    let (count, other) = (count as f64, other as f64);
    count >= 2.0 * other && count - other > MIN_DEVIATIONS * (count + other).sqrt()
}
