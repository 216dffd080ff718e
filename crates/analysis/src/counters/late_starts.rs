//! What to make of a counter that begins midway, where no whole page shows that it did not exist.
//!
//! Client libraries make a series when it is first used, so all of a new one's first value is an
//! increase. One that was only newly collected, or relabelled, brings the count of its whole life.
//! The series that one process adds in one scrape are judged together, so that a count and its sum
//! agree, and a large old counter gives away the small ones that came with it.
//!
//! ```text
//! status="200"   900   910    920    930
//! status="500"     -     -     53     55   new: 55 failures
//! route="/b"       -     -      -   8000   too many for one scrape, so it is left out
//! ```

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use tailsight_model::signals::{Counter, Meaning, Signal, Timing};
use tailsight_model::time::SECOND;
use tailsight_model::{Nanos, Point, Recording, Reply, Series, Sym};

use super::view::REPLICA_LABELS;

/// A new counter may start with this many times the largest increase between two scrapes.
const LARGEST_BURST: f64 = 10.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Age {
    /// Its creation time shows it.
    New,
    /// The same query had earlier samples, and its first value could be one scrape's.
    LikelyNew,
    /// Its first value is left out.
    MaybeOld,
}

#[derive(Clone, Copy)]
pub(super) struct LateStart {
    pub age: Age,
    /// The scrape before its first.
    pub absent_at: Nanos,
}

/// A series with its index in the recording.
#[derive(Clone, Copy)]
struct Member<'a> {
    idx: usize,
    series: &'a Series,
    meaning: &'a Meaning,
    first: Point,
}

/// By the series' index.
pub(super) fn find(recording: &Recording) -> HashMap<usize, LateStart> {
    let mut targets = HashMap::<Sym, Vec<Member>>::default();
    for (idx, meaning) in &recording.series.meanings {
        let series = &recording.series.all()[*idx];
        let target = recording.series.targets.get(&series.key.target);
        if target.is_none_or(|it| it.scrapes.is_empty())
            && let Some(first) = series.points.first()
        {
            let member = Member { idx: *idx, series, meaning, first };
            targets.entry(series.key.target).or_default().push(member);
        }
    }
    // Prometheus renames the labels of a process that it reaches through a collector.
    let names = REPLICA_LABELS.iter().chain(&["job", "container"]);
    let names = names.flat_map(|name| [name.to_string(), format!("exported_{name}")]);
    let process_keys = HashSet::from_iter(names.flat_map(|name| recording.keys(&[&name])));

    // Series that mean nothing here, such as `up`, still show what time was asked for.
    let mut all = HashMap::<Sym, Vec<&Series>>::default();
    for series in recording.series.all().iter().filter(|it| targets.contains_key(&it.key.target)) {
        all.entry(series.key.target).or_default().push(series);
    }

    let mut found = HashMap::default();
    for (target, members) in &targets {
        let Some(history) = History::new(&all[target], members, recording) else { continue };
        let mut processes = HashMap::<Vec<_>, Vec<Member>>::default();
        for member in members {
            let own = member.series.key.labels.iter().filter(|it| process_keys.contains(&it.0));
            processes.entry(own.collect()).or_default().push(*member);
        }
        for members in processes.values_mut() {
            members.sort_by_key(|it| it.first.time);
            let times = scrape_times(members);
            for batch in members.chunk_by(|a, b| a.first.time == b.first.time) {
                let Some(start) = history.judge(batch, &times) else { continue };
                let counters = batch.iter().filter(|it| it.meaning.signal.is_cumulative());
                found.extend(counters.map(|it| (it.idx, start)));
            }
        }
    }
    found
}

/// What the series of one target show together.
struct History {
    start: Nanos,
    /// Pods and queries start a little apart, but all by the time that a series has two samples.
    settled: Nanos,
    /// The earliest sample, from whatever reply, of the series that a reply has.
    replies: HashMap<Reply, Nanos>,
    /// The largest increase between two scrapes.
    busiest: HashMap<Work, f64>,
    job_key: Option<Sym>,
}

/// A server, its job, and what is counted. Failures are measured against all requests.
type Work = (&'static str, Option<Sym>, Signal);

impl History {
    /// `None` if there is only one scrape.
    fn new(all: &[&Series], members: &[Member], recording: &Recording) -> Option<History> {
        let nth = |nth| all.iter().filter_map(|it| Some(it.points.iter().nth(nth)?.time)).min();
        let mut history = History {
            start: nth(0)?,
            settled: nth(1)?,
            replies: HashMap::default(),
            busiest: HashMap::default(),
            job_key: recording.keys(&["job"]).pop(),
        };
        for (series, first) in all.iter().filter_map(|it| Some((it, it.points.first()?.time))) {
            for &(reply, _) in &series.replies {
                history.replies.entry(reply).and_modify(|it| *it = first.min(*it)).or_insert(first);
            }
        }
        for member in members {
            if let Some(work) = history.work(member) {
                let rises = member.series.points.pairs().map(|(a, b)| b.value - a.value);
                let busiest = history.busiest.entry(work).or_default();
                *busiest = rises.fold(*busiest, f64::max);
            }
        }
        Some(history)
    }

    fn work(&self, member: &Member) -> Option<Work> {
        let signal = match member.meaning.signal {
            Signal::Counter(Counter::Requests | Counter::Failures) => {
                Signal::Count(Timing::Request)
            }
            signal @ Signal::Count(_) => signal,
            _ => return None,
        };
        let job = self.job_key.and_then(|key| member.series.key.label(key));
        Some((member.meaning.server.name, job, signal))
    }

    /// `batch` begins at one of its process's `times`. `None` if it is not late, or if its process
    /// is an old one that had only not been reached yet.
    fn judge(&self, batch: &[Member], times: &BTreeSet<Nanos>) -> Option<LateStart> {
        let first = batch[0].first.time;
        // The samples of one push, or of queries on different grids, lie a little apart.
        let shortest = self.settled - self.start;
        let scraped_before = times.range(..first - shortest / 2).next_back().copied();
        let interval = batch[0].series.points.iter().nth(1).map_or(shortest, |it| it.time - first);
        let absent_at = scraped_before.unwrap_or(first - interval);
        let was_asked_for =
            batch.iter().flat_map(|it| &it.series.replies).any(|(reply, begins)| {
                *begins == first && self.replies.get(reply).is_some_and(|&it| it <= absent_at)
            });
        if !was_asked_for && first <= self.settled {
            return None;
        }
        let creations = batch.iter().filter(|it| it.meaning.signal == Signal::StartTime);
        let created = creations.map(|it| (it.first.value * SECOND as f64) as Nanos).min();
        // The server's clock may differ a little from that of the scrapes.
        let slack = first - absent_at;
        let is_old = created.is_some_and(|time| time < self.start - slack);
        let could_be_new = !is_old && self.fits_one_scrape(batch);
        let age = match (created, scraped_before) {
            (Some(time), _) if time >= absent_at - slack && time >= self.start => Age::New,
            // Size alone says little of a process, since a quiet one's whole life fits in a scrape.
            (Some(_), _) | (_, Some(_)) if was_asked_for && could_be_new => Age::LikelyNew,
            // It is scraped less often than the others, or missed one scrape, or is plainly old.
            (_, None) if absent_at - interval < self.start || !could_be_new => return None,
            _ => Age::MaybeOld,
        };
        Some(LateStart { age, absent_at })
    }

    fn fits_one_scrape(&self, batch: &[Member]) -> bool {
        let fits = |member: &Member| {
            Some(member.first.value <= LARGEST_BURST * self.busiest.get(&self.work(member)?)?)
        };
        batch.iter().filter_map(fits).reduce(|a, b| a && b).unwrap_or(false)
    }
}

fn scrape_times(process: &[Member]) -> BTreeSet<Nanos> {
    // Most series of a process have the same times, and need not be read.
    let mut seen = HashSet::default();
    let distinct = process.iter().filter(|it| seen.insert((it.first.time, it.series.points.len())));
    distinct.flat_map(|it| it.series.points.iter().map(|point| point.time)).collect()
}
