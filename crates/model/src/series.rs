//! Numbers over time: scraped metrics and GPU telemetry.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use crate::points::SharedTimes;
use crate::signals::Meaning;
use crate::{Nanos, Point, Points, SourceId, Sym};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SeriesId(u32);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SeriesKey {
    /// The exporter that it came from, such as a folder of scrapes, a URL or a GPU log. Two pods
    /// export the same names and labels.
    pub target: Sym,
    pub name: Sym,
    /// In any order.
    pub labels: Vec<(Sym, Sym)>,
}

impl SeriesKey {
    pub fn label(&self, key: Sym) -> Option<Sym> {
        self.labels.iter().find(|(candidate, _)| *candidate == key).map(|&(_, value)| value)
    }
}

#[derive(Clone, Debug)]
pub struct Series {
    pub key: SeriesKey,
    /// In order of time, once the recording is loaded.
    pub points: Points,
    /// The replies to queries that had it, each with the time of its first sample there.
    pub replies: Vec<(Reply, Nanos)>,
}

/// The reply to one query, which covers the same time for all of its series.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reply {
    pub source: SourceId,
    /// Where it begins in a file that may hold several, if that is known.
    pub offset: Option<u64>,
}

/// Where the times of a target's scrapes come from, the most trustworthy first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimeSource {
    #[default]
    Samples,
    FileName,
    /// Copying a file changes it.
    FileModified,
    /// The times are made up, and keep only the order of the scrapes.
    Unknown,
}

impl TimeSource {
    /// The public name, as in JSON reports.
    pub fn name(self) -> &'static str {
        match self {
            TimeSource::Samples => "samples",
            TimeSource::FileName => "file_name",
            TimeSource::FileModified => "file_modified",
            TimeSource::Unknown => "unknown",
        }
    }
}

/// How an exporter was scraped.
#[derive(Clone, Debug, Default)]
pub struct Target {
    pub time_source: TimeSource,
    /// When it listed all that it had, so that a series missing then did not exist. A query's
    /// result, and samples with times of their own, have none.
    pub scrapes: Vec<Nanos>,
    /// Those of `scrapes` that may have lost a line or a digit.
    pub damaged: Vec<Nanos>,
    /// Files with unrelated names were taken for scrapes of one exporter.
    pub is_assumed: bool,
    /// It repeats, with more detail, what the server's scrapes say.
    pub is_second_view: bool,
}

impl Target {
    fn absorb(&mut self, other: Target) {
        self.time_source = self.time_source.max(other.time_source);
        self.scrapes.extend(other.scrapes);
        self.damaged.extend(other.damaged);
        self.is_assumed |= other.is_assumed;
        self.is_second_view |= other.is_second_view;
    }
}

#[derive(Clone, Debug, Default)]
pub struct SeriesSet {
    /// Those that were read as metrics. A GPU log has no entry.
    pub targets: BTreeMap<Sym, Target>,
    /// For the series that a dialect knows, each with its index in [`SeriesSet::all`].
    pub meanings: Vec<(usize, Meaning)>,
    /// The histograms of times that got no meaning, since their names have no unit.
    pub without_unit: Vec<String>,
    all: Vec<Series>,
    ids: HashMap<SeriesKey, SeriesId>,
    times: SharedTimes,
    point_count: usize,
}

impl SeriesSet {
    pub fn all(&self) -> &[Series] {
        &self.all
    }

    pub fn into_all(self) -> Vec<Series> {
        self.all
    }

    pub fn point_count(&self) -> usize {
        self.point_count
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Finds the series, or starts it.
    pub fn id(&mut self, mut key: SeriesKey) -> SeriesId {
        key.labels.sort_unstable();
        *self.ids.entry(key).or_insert_with_key(|key| {
            self.all.push(Series {
                key: key.clone(),
                points: Points::default(),
                replies: Vec::new(),
            });
            SeriesId(self.all.len() as u32 - 1)
        })
    }

    #[inline]
    pub fn push(&mut self, id: SeriesId, point: Point) {
        self.all[id.0 as usize].points.push(point, &mut self.times);
        self.point_count += 1;
    }

    pub fn extend(&mut self, key: SeriesKey, points: impl IntoIterator<Item = Point>) {
        let id = self.id(key);
        points.into_iter().for_each(|point| self.push(id, point));
    }

    /// As [`SeriesSet::extend`], for a series in the reply to a query.
    pub fn extend_from_reply(&mut self, key: SeriesKey, points: &[Point], reply: Reply) {
        let id = self.id(key);
        points.iter().for_each(|&point| self.push(id, point));
        self.all[id.0 as usize].replies.extend(points.first().map(|first| (reply, first.time)));
    }

    /// As [`SeriesSet::extend`], but a new series keeps its points as they are packed.
    pub fn add(&mut self, Series { key, points, replies }: Series) {
        let id = self.id(key);
        self.all[id.0 as usize].replies.extend(replies);
        if !self.all[id.0 as usize].points.is_empty() {
            return points.iter().for_each(|point| self.push(id, point));
        }
        self.point_count += points.len();
        self.all[id.0 as usize].points = points;
    }

    /// Puts every series in order of time, keeping the first of several points at one instant.
    pub fn sort(&mut self) {
        self.rebuild(|series, times| series.points.sort(times));
        for target in self.targets.values_mut() {
            target.scrapes.sort_unstable();
            target.scrapes.dedup();
            target.damaged.sort_unstable();
        }
    }

    /// A target without an entry keeps all.
    pub(crate) fn retain_scrapes(&mut self, kept: &HashMap<Sym, HashSet<Nanos>>) {
        self.rebuild(|Series { key, points, .. }, times| {
            if let Some(kept) = kept.get(&key.target) {
                *points = Points::of(points.iter().filter(|it| kept.contains(&it.time)), times);
            }
        });
        for (name, target) in &mut self.targets {
            if let Some(kept) = kept.get(name) {
                target.scrapes.retain(|time| kept.contains(time));
                target.damaged.retain(|time| kept.contains(time));
            }
        }
    }

    fn rebuild(&mut self, mut change: impl FnMut(&mut Series, &mut SharedTimes)) {
        // The times of the old blocks go with them.
        self.times = SharedTimes::default();
        self.all.iter_mut().for_each(|series| change(series, &mut self.times));
        self.point_count = self.all.iter().map(|series| series.points.len()).sum();
    }

    pub fn add_target(&mut self, name: Sym, target: Target) {
        self.targets.entry(name).or_default().absorb(target);
    }

    /// Gives targets another name, and shifts their times. Those with one name become one.
    pub fn move_targets(&mut self, moves: &HashMap<Sym, (Sym, Nanos)>) {
        let old = std::mem::take(self);
        for series in old.all {
            let Some(&(target, shift)) = moves.get(&series.key.target) else {
                self.add(series);
                continue;
            };
            let shifted = |point: Point| Point { time: point.time.saturating_add(shift), ..point };
            self.extend(SeriesKey { target, ..series.key }, series.points.iter().map(shifted));
        }
        for (name, mut target) in old.targets {
            let (name, shift) = moves.get(&name).copied().unwrap_or((name, 0));
            for time in target.scrapes.iter_mut().chain(&mut target.damaged) {
                *time = time.saturating_add(shift);
            }
            self.add_target(name, target);
        }
    }

    pub(crate) fn syms(&self) -> impl Iterator<Item = Sym> {
        let of_keys = self.all.iter().flat_map(|Series { key, .. }| {
            key.labels.iter().flat_map(|&(key, value)| [key, value]).chain([key.target, key.name])
        });
        of_keys.chain(self.targets.keys().copied())
    }

    pub(crate) fn absorb(&mut self, other: SeriesSet, syms: &[Sym]) {
        let ours = |sym: Sym| syms[sym.index()];
        other.targets.into_iter().for_each(|(name, target)| self.add_target(ours(name), target));
        for Series { key, points, replies } in other.all {
            let labels = key.labels.iter().map(|&(key, value)| (ours(key), ours(value))).collect();
            let key = SeriesKey { target: ours(key.target), name: ours(key.name), labels };
            self.add(Series { key, points, replies });
        }
    }
}
